/* Finds the indices and rows that a gradient is made of, and coalesces repeated indices without
 * changing a shape. */
#include "autodiff/row_gradient.h"

#include "ops/composed.h"
#include "ops/gradient.h"
#include "ops/index/indexing.h"
#include "ops/reduce/reduce.h"

/* Up to so many indices, comparing every pair is quicker than sorting. On a GPU it is one kernel.
 */
#define MOST_COMPARED_ON_HOST 32
#define MOST_COMPARED_ON_GPU 2048

static kn_tensor last_equals_by_comparing(kn_tensor indices) {
    const kn_tensor others = kn_unsqueeze(indices, 0), places = kn_positions_along(others, 1);
    return kn_max(
        kn_where(kn_equal(kn_unsqueeze(indices, 1), others), places, kn_number_like(places, 0)),
        KN_AXES(1), NULL);
}

/* A binary search in a stable sort. */
static kn_tensor last_equals_by_sorting(kn_tensor indices) {
    const int64_t count = kn_tensor_count(indices);
    const kn_tensor order = kn_sorting_order(indices, 0, false);
    const kn_tensor sorted = kn_rows_at(indices, order);
    const kn_tensor last = kn_number_like(order, (double)(count - 1));
    int64_t step = 1;
    while (2 * step < count) step *= 2;
    kn_tensor found = kn_zeros_like(order);
    for (; step > 0; step /= 2) {
        const kn_tensor further = kn_minimum(kn_add_scalar(found, (double)step), last);
        found = kn_where(kn_less_equal(kn_rows_at(sorted, further), indices), further, found);
    }
    return kn_rows_at(order, found);
}

static void decompose_coalescing(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor rows = call->inputs[0];
    /* An index that this changes is out of range, and fails the step. */
    const kn_tensor indices = kn_cast(call->inputs[1], KN_I32);
    const bool is_host = kn_device_by_id(kn_tensor_device(rows).id)->backend->is_host;
    const kn_tensor targets =
        kn_tensor_count(indices) <= (is_host ? MOST_COMPARED_ON_HOST : MOST_COMPARED_ON_GPU)
            ? last_equals_by_comparing(indices)
            : last_equals_by_sorting(indices);
    outputs[0] = kn_scatter_add_unchecked(
        kn_zeros_like(rows), 0, kn_lanes_of_list(targets, kn_tensor_shape(rows), 0), rows);
}

static kn_tensor coalesced(kn_tensor rows, kn_tensor indices) {
    static const kn_composite definition = {.name = "coalescing",
                                            .decompose = decompose_coalescing};
    return kn_composite_result((kn_composite_use){
        .definition = &definition, .inputs = (kn_tensor[]){rows, indices}, .input_count = 2});
}

/* The index [lookups, 1, ...] of a scatter that adds whole rows to zeros; NULL for any other node.
 */
static kn_node *list_of_rows(const kn_node *node) {
    if (node->primitive != KN_SCATTER || kn_node_attribute(node, 0) != 0 ||
        kn_node_attribute(node, 1) != KN_OP_ADD)
        return NULL;
    const kn_node *base = node->fixed_sources[0];
    if (base->primitive != KN_SCALAR || base->stored || base->words[0] != 0) return NULL;
    kn_node *list = node->fixed_sources[1];
    const int64_t lookups = list->shape->items[0];
    if (list->primitive == KN_EXPAND && !list->stored) list = list->first_source;
    const bool is_list = list->shape->count == node->shape->count &&
                         list->shape->items[0] == lookups && list->shape->product == lookups;
    return is_list ? list : NULL;
}

/* Lists the scatters that `gradient` is the sum of. Gives their lookups, or 0 if there is any other
 * term, or too many, or no memory. */
static int64_t find_scatters(kn_node *gradient, int64_t most, kn_node_list *scatters) {
    kn_node_list waiting = {0};
    int64_t lookups = 0;
    bool fits = kn_node_list_push(&waiting, gradient);
    while (fits && waiting.count) {
        kn_node *node = waiting.items[--waiting.count];
        fits = !node->stored && node->shape == gradient->shape && kn_dtype_is_float(node->dtype);
        if (fits && (node->primitive == KN_OP_ADD || node->primitive == KN_OP_CAST ||
                     node->primitive == KN_IDENTITY)) {
            for (int i = kn_node_source_count(node); fits && i-- > 0;)
                fits = kn_node_list_push(&waiting, node->fixed_sources[i]);
        } else if (fits) {
            const kn_node *list = list_of_rows(node);
            lookups += list ? list->shape->product : 0;
            fits = list && lookups <= most && (int64_t)scatters->count < most &&
                   kn_node_list_push(scatters, node);
        }
    }
    kn_free(waiting.items);
    return fits ? lookups : 0;
}

static kn_row_gradient joined(const kn_node_list *scatters, kn_dtype dtype) {
    const size_t count = scatters->count;
    kn_tensor *indices = kn_alloc(2 * count, sizeof *indices);
    if (!indices) return (kn_row_gradient){KN_ABSENT, kn_failed()};
    kn_tensor *rows = indices + count;
    for (size_t i = 0; i < count; i++) {
        indices[i] = kn_flatten(kn_handle_for(list_of_rows(scatters->items[i])), 0, -1);
        if (count > 1) indices[i] = kn_cast(indices[i], KN_I64);
        rows[i] = kn_cast(kn_source_handle(scatters->items[i], 2), dtype);
    }
    const kn_tensor all = count > 1 ? kn_cat(indices, count, 0) : indices[0];
    const kn_row_gradient result = {all,
                                    coalesced(count > 1 ? kn_cat(rows, count, 0) : rows[0], all)};
    kn_free(indices);
    return result;
}

kn_row_gradient kn_as_row_gradient(kn_tensor gradient, int64_t most) {
    kn_node *node = kn_input(__func__, gradient);
    if (!node) return (kn_row_gradient){KN_ABSENT, kn_failed()};
    kn_row_gradient result = {0};
    if (!node->shape->count || node->shape->items[0] > INT32_MAX) return result;
    kn_node_list scatters = {0};
    if (find_scatters(node, KN_MIN(most, KN_MOST_SORTED), &scatters))
        result = joined(&scatters, kn_compute_dtype(node->dtype));
    kn_free(scatters.items);
    return result;
}
