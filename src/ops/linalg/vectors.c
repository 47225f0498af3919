/* Dot, outer and cross products, and the trace: each is a few calls of other ops. */
#include "ops/support.h"

static bool check_vectors(const char *op, kn_tensor a, kn_tensor b, bool needs_one_size) {
    const kn_node *left = kn_input(op, a), *right = left ? kn_input(op, b) : NULL;
    if (!right) return false;
    if (left->shape->count == 1 && right->shape->count == 1 &&
        (!needs_one_size || left->shape->product == right->shape->product))
        return true;
    kn_report(op, KN_ERROR_SHAPE, "needs two vectors%s, not shapes %s and %s",
              needs_one_size ? " of one size" : "", KN_NODE_SHAPE_TEXT(left),
              KN_NODE_SHAPE_TEXT(right));
    return false;
}

kn_tensor kn_dot(kn_tensor a, kn_tensor b) {
    if (!check_vectors(__func__, a, b, true)) return kn_failed();
    const kn_dtype dtype = kn_tensor_dtype(a), wide = kn_compute_dtype(dtype);
    if (dtype != kn_tensor_dtype(b) || dtype == KN_BOOL) {
        return KN_REFUSE(__func__, KN_ERROR_TYPE,
                         "needs vectors of one numeric type, not %s and %s; use kn_cast",
                         kn_dtype_name(dtype), kn_dtype_name(kn_tensor_dtype(b)));
    }
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor sum = kn_sum_all(kn_mul(kn_cast(a, wide), kn_cast(b, wide)));
    return kn_scope_return(scope, kn_cast(sum, dtype));
}

kn_tensor kn_outer(kn_tensor a, kn_tensor b) {
    if (!check_vectors(__func__, a, b, false)) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, kn_mul(kn_unsqueeze(a, 1), b));
}

kn_tensor kn_cross(kn_tensor a, kn_tensor b, int axis) {
    const kn_node *left = kn_input(__func__, a), *right = left ? kn_input(__func__, b) : NULL;
    if (!right || !kn_check_axis(__func__, left->shape->count, axis, &axis)) return kn_failed();
    if (!left->shape->count || left->shape->count != right->shape->count ||
        left->shape->items[axis] != 3 || right->shape->items[axis] != 3) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "shapes %s and %s must have one rank, and size 3 on axis %d",
                         KN_NODE_SHAPE_TEXT(left), KN_NODE_SHAPE_TEXT(right), axis);
    }
    const kn_dtype dtype = kn_promote_dtypes(left->dtype, right->dtype);
    const kn_scope scope = kn_enter_op(__func__);
    a = kn_cast(a, kn_compute_dtype(dtype));
    b = kn_cast(b, kn_compute_dtype(dtype));
    kn_tensor parts[3];
    for (int i = 0; i < 3; i++) {
        const int next = (i + 1) % 3, last = (i + 2) % 3;
        const kn_tensor plus = kn_mul(kn_narrow(a, axis, next, 1), kn_narrow(b, axis, last, 1));
        parts[i] = kn_sub(plus, kn_mul(kn_narrow(a, axis, last, 1), kn_narrow(b, axis, next, 1)));
    }
    return kn_scope_return(scope, kn_cast(kn_cat(parts, 3, axis), dtype));
}

kn_tensor kn_trace(kn_tensor a) {
    const kn_node *node = kn_input(__func__, a);
    if (!node) return kn_failed();
    if (node->shape->count < 2) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE, "needs matrices [..., m, n], not shape %s",
                         KN_NODE_SHAPE_TEXT(node));
    }
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, kn_sum(kn_diagonal(a, -2, -1, 0), KN_AXES(-1), NULL));
}
