/* Coalesces the repeated indices of row gradients without changing a shape. Small gradients of one
 * shape, as of a recommender's many tables, are stacked and share their kernels. */
#include "autodiff/row_gradient.h"
#include "ops/reduce/reduce.h"

/* Up to so many indices, comparing every pair is quicker than sorting. On a GPU it is one kernel.
 */
#define MOST_COMPARED_ON_HOST 32
#define MOST_COMPARED_ON_GPU 2048

/* Stacking copies the rows, which for more elements costs more than the kernels that it saves. */
#define MOST_STACKED_ELEMENTS (1 << 20)
#define MOST_STACKED 64

/* These two give, for each of the indices [tables, lookups], the last place in its table that has
 * the same one. */
static kn_tensor last_equals_by_comparing(kn_tensor indices) {
    const kn_tensor others = kn_unsqueeze(indices, 1), places = kn_positions_along(others, 2);
    return kn_max(
        kn_where(kn_equal(kn_unsqueeze(indices, 2), others), places, kn_number_like(places, 0)),
        KN_AXES(2), NULL);
}

/* A binary search in a stable sort. */
static kn_tensor last_equals_by_sorting(kn_tensor indices) {
    const int64_t count = kn_tensor_size(indices, 1);
    const kn_tensor order = kn_sorting_order(indices, 1, false);
    const kn_tensor sorted = kn_gather_unchecked(indices, 1, order);
    const kn_tensor last = kn_number_like(order, (double)(count - 1));
    int64_t step = 1;
    while (2 * step < count) step *= 2;
    kn_tensor found = kn_zeros_like(order);
    for (; step > 0; step /= 2) {
        const kn_tensor further = kn_minimum(kn_add_scalar(found, (double)step), last);
        found = kn_where(kn_less_equal(kn_gather_unchecked(sorted, 1, further), indices), further,
                         found);
    }
    return kn_gather_unchecked(order, 1, found);
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor rows = call->inputs[0], indices = call->inputs[1];
    const bool is_host = kn_device_by_id(kn_tensor_device(rows).id)->backend->is_host;
    const kn_tensor targets =
        kn_tensor_size(indices, 1) <= (is_host ? MOST_COMPARED_ON_HOST : MOST_COMPARED_ON_GPU)
            ? last_equals_by_comparing(indices)
            : last_equals_by_sorting(indices);
    const kn_tensor lanes = kn_expand(kn_unsqueeze(targets, 2), kn_tensor_shape(rows));
    outputs[0] = kn_scatter_add_unchecked(kn_zeros_like(rows), 1, lanes, rows);
}

static kn_tensor stacked(const kn_tensor *tensors, size_t count) {
    return count == 1 ? kn_unsqueeze(tensors[0], 0) : kn_stack(tensors, count, 0);
}

static kn_status coalesce_alike(kn_row_gradient *const *gradients, size_t count) {
    static const kn_composite definition = {.name = "coalescing", .decompose = decompose};
    const kn_shape shape = kn_tensor_shape(gradients[0]->rows);
    kn_tensor rows[MOST_STACKED], indices[MOST_STACKED];
    for (size_t i = 0; i < count; i++) {
        rows[i] = kn_reshape(gradients[i]->rows, KN_SHAPE(shape.dims[0], -1));
        /* An index that this changes is out of range, and fails the step. */
        indices[i] = kn_cast(gradients[i]->indices, KN_I32);
    }
    const kn_tensor inputs[] = {stacked(rows, count), stacked(indices, count)};
    const kn_tensor sums = kn_composite_result(
        (kn_composite_use){.definition = &definition, .inputs = inputs, .input_count = 2});
    for (size_t i = 0; i < count; i++) {
        gradients[i]->rows = kn_reshape(count == 1 ? sums : kn_select(sums, 0, (int64_t)i), shape);
        KN_TRY(kn_tensor_status(gradients[i]->rows));
    }
    return KN_OK;
}

static bool can_stack(kn_tensor a, kn_tensor b) {
    const kn_node *first = kn_input(__func__, a), *second = kn_input(__func__, b);
    return first && second && first->shape == second->shape && first->dtype == second->dtype &&
           first->device == second->device && first->shape->product <= MOST_STACKED_ELEMENTS;
}

kn_status kn_coalesce(kn_row_gradient **gradients, size_t count) {
    for (size_t first = 0, end; first < count; first = end) {
        end = first + 1;
        for (size_t i = end; i < count && end - first < MOST_STACKED; i++) {
            kn_row_gradient *alike = gradients[i];
            if (!can_stack(gradients[first]->rows, alike->rows)) continue;
            gradients[i] = gradients[end];
            gradients[end++] = alike;
        }
        KN_TRY(coalesce_alike(gradients + first, end - first));
    }
    return KN_OK;
}
