/* Argument checks and batched-matrix helpers for the factorisations, and the composite that
 * attaches a gradient formula to their results. */
#include "ops/linalg/matrix.h"

#include "runtime/deferred_check.h"

#include <stdio.h>

/* Bounds the depth of the recursions; such a matrix is far beyond what can be factorised. */
#define MAX_PIVOTS 65536

bool kn_check_matrices(const char *op, kn_tensor a, bool must_be_square, kn_shape *shape) {
    const kn_node *node = kn_input(op, a);
    if (!node || !kn_check_floating(op, node)) return false;
    *shape = kn_ints_shape(node->shape);
    const int64_t *sides = shape->dims + KN_MAX(shape->rank - 2, 0);
    if (shape->rank < 2 || (must_be_square && sides[0] != sides[1])) {
        kn_report(op, KN_ERROR_SHAPE, "needs matrices [..., %s, n], not shape %s",
                  must_be_square ? "n" : "m", KN_SHAPE_TEXT(*shape));
        return false;
    }
    if (KN_MIN(sides[0], sides[1]) <= MAX_PIVOTS) return true;
    kn_report(op, KN_ERROR_SHAPE, "shape %s is too large: the shorter side may be at most %d",
              KN_SHAPE_TEXT(*shape), MAX_PIVOTS);
    return false;
}

bool kn_check_system(const char *op, kn_tensor a, kn_tensor b, bool is_right, kn_shape *shape) {
    kn_shape square;
    const kn_node *side = kn_check_matrices(op, a, true, &square) ? kn_input(op, b) : NULL;
    const kn_node *matrix = side ? kn_input(op, a) : NULL;
    if (!matrix || !kn_same_device(op, matrix, side)) return false;
    if (matrix->dtype != side->dtype) {
        kn_report(op, KN_ERROR_TYPE, "`a` is %s and `b` is %s; use kn_cast",
                  kn_dtype_name(matrix->dtype), kn_dtype_name(side->dtype));
        return false;
    }
    *shape = kn_ints_shape(side->shape);
    kn_shape batch = square;
    batch.dims[batch.rank - 1] = batch.dims[batch.rank - 2] = 1;
    if (shape->rank >= 2 &&
        shape->dims[shape->rank - 2 + is_right] == square.dims[square.rank - 1] &&
        kn_broadcast_shapes(shape, &batch, shape)) {
        return kn_check_shape(op, shape);
    }
    kn_report(op, KN_ERROR_SHAPE,
              "shapes %s and %s do not fit: they must be [..., n, n] and [..., %s]",
              KN_SHAPE_TEXT(square), KN_NODE_SHAPE_TEXT(side), is_right ? "k, n" : "n, k");
    return false;
}

kn_tensor kn_places(kn_tensor a, int axis) {
    return kn_spread_over(kn_positions_along(a, kn_tensor_rank(a) + axis), a);
}

kn_tensor kn_identity_like(kn_tensor like) {
    return kn_cast(kn_equal(kn_places(like, -2), kn_places(like, -1)), kn_tensor_dtype(like));
}

kn_tensor kn_zero_matrices(kn_tensor like, int64_t rows, int64_t columns) {
    kn_shape shape = kn_tensor_shape(like);
    if (shape.rank < 2) return kn_failed();
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    return kn_expand(kn_number_like(like, 0), shape);
}

kn_tensor kn_take_rows(kn_tensor a, kn_tensor order) {
    return kn_gather_unchecked(a, kn_tensor_rank(a) - 2, kn_spread_over(order, a));
}

kn_tensor kn_scale_of(kn_tensor a, kn_axes axes) {
    const kn_tensor largest = kn_max(kn_abs(a), axes, &(kn_reduce_options){.keep_dims = true});
    return kn_where(kn_equal_scalar(largest, 0), kn_number_like(a, 1), largest);
}

void kn_pass_results(const kn_composite_call *call, kn_tensor *outputs) {
    const int first = (int)call->settings[0];
    for (int i = first; i < call->input_count; i++) outputs[i - first] = call->inputs[i];
}

void kn_attach_gradient(const kn_composite *definition, const kn_tensor *inputs, int input_count,
                        kn_tensor *results, int result_count, double setting) {
    if (!kn_is_recording()) return;
    kn_tensor all[KN_MAX_COMPOSITE_INPUTS];
    kn_output_type types[KN_MAX_COMPOSITE_OUTPUTS];
    for (int i = 0; i < input_count; i++) all[i] = inputs[i];
    for (int i = 0; i < result_count; i++) {
        all[input_count + i] = results[i];
        types[i] = (kn_output_type){kn_tensor_dtype(results[i]), kn_tensor_shape(results[i])};
    }
    kn_apply_composite(&(kn_composite_use){.definition = definition,
                                           .inputs = all,
                                           .input_count = input_count + result_count,
                                           .settings = (double[]){input_count, setting},
                                           .setting_count = 2,
                                           .output_count = result_count,
                                           .types = types},
                       results);
}

kn_tensor kn_failing_with_least(const char *op, kn_tensor x, kn_tensor is_bad, kn_tensor numbers,
                                const char *problem) {
    const kn_tensor negated = kn_neg(kn_cast(numbers, KN_I32));
    const kn_tensor flag =
        kn_max_all(kn_where(is_bad, negated, kn_number_like(negated, KN_NO_BAD_INDEX)));
    int64_t description[KN_CHECK_WORDS] = {KN_CHECK_OF_VALUES};
    char place[96];
    kn_describe_place(op, place, sizeof place);
    snprintf((char *)(description + 1), sizeof description - sizeof *description, "%s: %s", place,
             problem);
    return kn_under_check(x, description, flag);
}

kn_tensor kn_failing_where(const char *op, kn_tensor x, kn_tensor is_bad, const char *problem) {
    if (kn_tensor_count(is_bad) == 0) return x;
    const kn_tensor flags = kn_reshape(is_bad, KN_SHAPE(-1, kn_tensor_size(is_bad, -1)));
    return kn_failing_with_least(op, x, flags, kn_places(flags, -2), problem);
}

void kn_return_factors(kn_scope scope, kn_dtype dtype, kn_tensor *results, size_t count) {
    for (size_t i = 0; i < count; i++) results[i] = kn_cast(results[i], dtype);
    for (size_t i = 0; i < count; i++) {
        if (kn_tensor_status(results[i]) == KN_OK) continue;
        for (size_t j = 0; j < count; j++) results[j] = results[i];
        break;
    }
    kn_scope_return_many(scope, results, count);
}
