/* Reductions that are composed of others: any and all, variance and deviation, and vector norms. */
#include "ops/reduce/reduce.h"

#include <math.h>

/* A difference below this share of its terms is rounding. */
#define CANCELLATION 0x1p-20

static kn_tensor truth(const char *op, kn_op combine, kn_tensor x, const kn_axes *axes,
                       const kn_reduce_options *options) {
    kn_reduced reduced;
    if (!kn_check_reduced(op, x, axes, options && options->keep_dims, &reduced)) return kn_failed();
    const kn_tensor_options place = kn_options_like(reduced.node, KN_BOOL);
    const kn_scope scope = kn_enter_op(op);
    if (reduced.extent == 0)
        return kn_scope_return(scope, kn_full(reduced.shape, combine == KN_OP_MIN, &place));
    const kn_tensor y = kn_reduce_to(combine, kn_widened(kn_cast(x, KN_BOOL)), &reduced.kept);
    return kn_scope_return(scope, kn_reshape(kn_cast(y, KN_BOOL), reduced.shape));
}

kn_tensor kn_any(kn_tensor x, kn_axes axes, const kn_reduce_options *options) {
    return truth(__func__, KN_OP_MAX, x, &axes, options);
}

kn_tensor kn_any_all(kn_tensor x) {
    return truth(__func__, KN_OP_MAX, x, NULL, NULL);
}

kn_tensor kn_all(kn_tensor x, kn_axes axes, const kn_reduce_options *options) {
    return truth(__func__, KN_OP_MIN, x, &axes, options);
}

kn_tensor kn_all_all(kn_tensor x) {
    return truth(__func__, KN_OP_MIN, x, NULL, NULL);
}

/* The square root, with a gradient of 0 at 0. */
static kn_tensor sqrt_flat_at_zero(kn_tensor x) {
    if (!kn_is_recording()) return kn_sqrt(x);
    const kn_tensor is_zero = kn_equal_scalar(x, 0);
    return kn_where(is_zero, kn_number_like(x, 0),
                    kn_sqrt(kn_where(is_zero, kn_number_like(x, 1), x)));
}

kn_tensor kn_corrected_variance(kn_tensor mean_square, kn_tensor mean_deviation) {
    const kn_tensor largest =
        kn_number_like(mean_square, kn_largest_finite(kn_tensor_dtype(mean_square)) / 2);
    const kn_tensor excess = kn_minimum(kn_square(mean_deviation), largest);
    const kn_tensor is_constant =
        kn_less_equal(mean_square, kn_mul_scalar(excess, 1 + CANCELLATION));
    /* The correction is 0 but for rounding, so it has no gradient. */
    return kn_sub(mean_square, kn_detach(kn_where(is_constant, mean_square, excess)));
}

static kn_tensor mean_of(kn_tensor x, const kn_reduced *reduced) {
    return kn_div_scalar(kn_reduce_to(KN_OP_ADD, x, &reduced->kept), reduced->extent);
}

static kn_tensor spread(const char *op, bool takes_root, kn_tensor x, const kn_axes *axes,
                        const kn_var_options *options) {
    kn_reduced reduced;
    if (!kn_check_reduced(op, x, axes, options && options->keep_dims, &reduced) ||
        !kn_check_floating(op, reduced.node))
        return kn_failed();
    const double correction = options ? kn_value_or(options->correction, 1) : 1;
    if (isnan(correction)) return KN_REFUSE(op, KN_ERROR_ARGUMENT, "the correction is NaN");
    const kn_dtype dtype = kn_autocast_wide_dtype(reduced.node->dtype);
    const kn_scope scope = kn_enter_op(op);
    x = kn_widened(x);
    const kn_tensor deviations = kn_sub(x, mean_of(x, &reduced));
    const kn_tensor mean_square = mean_of(kn_square(deviations), &reduced);
    kn_tensor y = kn_mul_scalar(
        kn_corrected_variance(mean_square, mean_of(deviations, &reduced)),
        reduced.extent > correction ? reduced.extent / (reduced.extent - correction) : INFINITY);
    if (takes_root) y = sqrt_flat_at_zero(y);
    return kn_scope_return(scope, kn_reshape(kn_cast(y, dtype), reduced.shape));
}

kn_tensor kn_var(kn_tensor x, kn_axes axes, const kn_var_options *options) {
    return spread(__func__, false, x, &axes, options);
}

kn_tensor kn_var_all(kn_tensor x) {
    return spread(__func__, false, x, NULL, NULL);
}

kn_tensor kn_std(kn_tensor x, kn_axes axes, const kn_var_options *options) {
    return spread(__func__, true, x, &axes, options);
}

kn_tensor kn_std_all(kn_tensor x) {
    return spread(__func__, true, x, NULL, NULL);
}

/* x^power, with no gradient where x is `edge`, whose power is `at_edge`. */
static kn_tensor power_flat_at(kn_tensor x, double power, double edge, double at_edge) {
    const kn_tensor is_edge = kn_equal_scalar(x, edge);
    return kn_where(is_edge, kn_number_like(x, at_edge),
                    kn_pow_scalar(kn_where(is_edge, kn_number_like(x, 1), x), power));
}

static kn_tensor norm_to(kn_tensor x, double order, const kn_shape *kept) {
    if (order == 2) return sqrt_flat_at_zero(kn_reduce_to(KN_OP_ADD, kn_square(x), kept));
    if (order == 1) return kn_reduce_to(KN_OP_ADD, kn_abs(x), kept);
    if (order == 0)
        return kn_reduce_to(KN_OP_ADD, kn_cast(kn_cast(x, KN_BOOL), kn_tensor_dtype(x)), kept);
    if (isinf(order)) return kn_reduce_to(order > 0 ? KN_OP_MAX : KN_OP_MIN, kn_abs(x), kept);
    const double of_zero = order > 0 ? 0 : INFINITY;
    const kn_tensor terms = power_flat_at(kn_abs(x), order, 0, of_zero);
    return power_flat_at(kn_reduce_to(KN_OP_ADD, terms, kept), 1 / order, of_zero, 0);
}

static kn_tensor vector_norm(const char *op, kn_tensor x, const kn_axes *axes,
                             const kn_vector_norm_options *options) {
    kn_reduced reduced;
    if (!kn_check_reduced(op, x, axes, options && options->keep_dims, &reduced) ||
        !kn_check_floating(op, reduced.node))
        return kn_failed();
    const double order = options ? kn_value_or(options->order, 2) : 2;
    if (isnan(order)) return KN_REFUSE(op, KN_ERROR_ARGUMENT, "the order is NaN");
    if (reduced.extent == 0 && (order < 0 || isinf(order))) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "order %g needs an element along the axes of shape %s",
                         order, KN_NODE_SHAPE_TEXT(reduced.node));
    }
    const kn_dtype dtype = kn_autocast_wide_dtype(reduced.node->dtype);
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor y = norm_to(kn_widened(x), order, &reduced.kept);
    return kn_scope_return(scope, kn_reshape(kn_cast(y, dtype), reduced.shape));
}

kn_tensor kn_vector_norm(kn_tensor x, kn_axes axes, const kn_vector_norm_options *options) {
    return vector_norm(__func__, x, &axes, options);
}

kn_tensor kn_vector_norm_all(kn_tensor x) {
    return vector_norm(__func__, x, NULL, NULL);
}
