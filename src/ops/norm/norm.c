/* The public normalisation ops: their argument checks, axes and running statistics. The batch
 * statistics and their gradient are in standardize.c. */
#include "ops/norm/standardize.h"

#include <float.h>

#define DEFAULT_EPSILON 1e-5
#define DEFAULT_MOMENTUM 0.1
#define CHANNEL_AXIS (1U << 1)

const char *kn_norm_options_fault(kn_optional epsilon, kn_optional momentum) {
    if (!(kn_value_or(epsilon, 0) >= 0)) return "epsilon must be 0 or more";
    const double share = kn_value_or(momentum, 0);
    return share >= 0 && share <= 1 ? NULL : "the momentum must be from 0 to 1";
}

/* The node of a floating-point `x` with at least so many axes, or NULL. */
static const kn_node *checked_input(const char *op, kn_tensor x, int least_rank,
                                    kn_optional epsilon, kn_optional momentum) {
    const kn_node *node = kn_input(op, x);
    if (!node || !kn_check_floating(op, node)) return NULL;
    const char *fault = kn_norm_options_fault(epsilon, momentum);
    if (fault) {
        kn_report(op, KN_ERROR_ARGUMENT, "%s", fault);
        return NULL;
    }
    if (node->shape->count >= least_rank) return node;
    kn_report(op, KN_ERROR_SHAPE, "the input has shape %s, but needs [batch, channels, %s...]",
              KN_NODE_SHAPE_TEXT(node), least_rank > 2 ? "length, " : "");
    return NULL;
}

static bool check_part(const char *op, const char *name, kn_tensor part, const kn_node *x,
                       const kn_shape *shape) {
    if (kn_is_absent(part)) return true;
    const kn_node *node = kn_input(op, part);
    if (!node || !kn_check_floating(op, node) || !kn_same_device(op, x, node)) return false;
    if (kn_shape_equal(kn_ints_shape(node->shape), *shape)) return true;
    kn_report(op, KN_ERROR_SHAPE, "the %s has shape %s, but an input of shape %s needs %s", name,
              KN_NODE_SHAPE_TEXT(node), KN_NODE_SHAPE_TEXT(x), KN_SHAPE_TEXT(*shape));
    return false;
}

static bool check_affine(const char *op, kn_tensor weight, kn_tensor bias, const kn_node *x,
                         const kn_shape *shape) {
    return check_part(op, "weight", weight, x, shape) && check_part(op, "bias", bias, x, shape);
}

static unsigned axes_from(int first, int rank) {
    return (1U << rank) - (1U << first);
}

static kn_tensor over_last_axes(const char *op, kn_standardization use, const kn_shape *shape,
                                const kn_norm_options *options) {
    const kn_optional epsilon = options ? options->epsilon : (kn_optional){0};
    const kn_node *node = checked_input(op, use.x, 0, epsilon, (kn_optional){0});
    if (!node || !kn_check_shape(op, shape)) return kn_failed();
    const int rank = node->shape->count, first = rank - shape->rank;
    if (shape->rank == 0 || first < 0 ||
        !kn_shape_equal(*shape, kn_shape_of(node->shape->items + first, (size_t)shape->rank))) {
        return KN_REFUSE(op, KN_ERROR_SHAPE,
                         "%s must list one or more last sizes of the input, which has shape %s",
                         KN_SHAPE_TEXT(*shape), KN_NODE_SHAPE_TEXT(node));
    }
    if (!check_affine(op, use.weight, use.bias, node, shape)) return kn_failed();
    const double smallest = node->dtype == KN_F64 ? DBL_EPSILON : (double)FLT_EPSILON;
    use.epsilon = kn_value_or(epsilon, use.is_uncentered ? smallest : DEFAULT_EPSILON);
    use.axes = use.weight_axes = axes_from(first, rank);
    if (!use.is_uncentered) use.x = kn_autocast_wide(use.x);
    const kn_scope scope = kn_enter_op(op);
    return kn_scope_return(scope, kn_standardize(&use).y);
}

kn_tensor kn_layer_norm(kn_tensor x, kn_shape shape, kn_tensor weight, kn_tensor bias,
                        const kn_norm_options *options) {
    return over_last_axes(__func__, (kn_standardization){.x = x, .weight = weight, .bias = bias},
                          &shape, options);
}

kn_tensor kn_rms_norm(kn_tensor x, kn_shape shape, kn_tensor weight,
                      const kn_norm_options *options) {
    return over_last_axes(__func__,
                          (kn_standardization){.x = x, .weight = weight, .is_uncentered = true},
                          &shape, options);
}

kn_tensor kn_group_norm(kn_tensor x, int64_t groups, kn_tensor weight, kn_tensor bias,
                        const kn_norm_options *options) {
    const kn_optional epsilon = options ? options->epsilon : (kn_optional){0};
    const kn_node *node = checked_input(__func__, x, 2, epsilon, (kn_optional){0});
    if (!node) return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape), channels = KN_SHAPE(shape.dims[1]);
    if (groups < 1 || shape.dims[1] % groups) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "the channels of shape %s do not make %lld equal groups",
                         KN_SHAPE_TEXT(shape), (long long)groups);
    }
    if (!check_affine(__func__, weight, bias, node, &channels)) return kn_failed();
    const int64_t area = kn_shape_count(kn_shape_of(shape.dims + 2, (size_t)shape.rank - 2));
    x = kn_autocast_wide(x);
    const kn_scope scope = kn_enter_op(__func__);
    const kn_standardization use = {
        .x = kn_reshape(x, KN_SHAPE(shape.dims[0], groups, shape.dims[1] / groups, area)),
        .weight = weight,
        .bias = bias,
        .axes = axes_from(2, 4),
        .weight_axes = axes_from(1, 3),
        .epsilon = kn_value_or(epsilon, DEFAULT_EPSILON)};
    return kn_scope_return(scope, kn_reshape(kn_standardize(&use).y, shape));
}

/* Inputs: the running statistic, the batch's with one row for each item, its share, and a factor
 * for it. */
static void decompose_running(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor *in = call->inputs;
    const kn_dtype dtype = kn_tensor_dtype(in[1]);
    const kn_tensor batch = kn_reshape(kn_mean(in[1], KN_AXES(0), NULL), kn_tensor_shape(in[0]));
    const kn_tensor share = kn_cast(in[2], dtype), rest = kn_sub(kn_number_like(share, 1), share);
    outputs[0] =
        kn_cast(kn_add(kn_mul(kn_cast(in[0], dtype), rest), kn_mul(kn_mul(batch, in[3]), share)),
                kn_tensor_dtype(in[0]));
}

static kn_status update_running(kn_tensor running, kn_tensor batch, kn_tensor share,
                                double factor) {
    static const kn_composite definition = {.name = "running statistic",
                                            .decompose = decompose_running};
    const kn_tensor inputs[] = {running, batch, share, kn_number_like(batch, factor)};
    return kn_assign(running, kn_composite_result((kn_composite_use){
                                  .definition = &definition, .inputs = inputs, .input_count = 4}));
}

static kn_tensor by_own_statistics(const char *op, kn_tensor x, const kn_shape *shape,
                                   const kn_channel_norm *norm) {
    const unsigned axes = axes_from(2, shape->rank) | !norm->is_per_item;
    double extent = 1;
    for (int i = 0; i < shape->rank; i++) extent *= axes & (1U << i) ? (double)shape->dims[i] : 1;
    if (extent == 1) {
        return KN_REFUSE(op, KN_ERROR_SHAPE,
                         "an input of shape %s has one value for each channel, which is too few "
                         "for statistics",
                         KN_SHAPE_TEXT(*shape));
    }
    const bool updates = !kn_is_absent(norm->running_mean) && kn_shape_count(*shape) > 0;
    if (updates && !(kn_is_variable(norm->running_mean) && kn_is_variable(norm->running_var))) {
        return KN_REFUSE(op, KN_ERROR_ARGUMENT,
                         "in training, the running statistics must be variables");
    }
    const kn_standardized result = kn_standardize(
        &(kn_standardization){.x = x,
                              .weight = norm->weight,
                              .bias = norm->bias,
                              .axes = axes,
                              .weight_axes = CHANNEL_AXIS,
                              .epsilon = kn_value_or(norm->options.epsilon, DEFAULT_EPSILON)});
    if (!updates) return result.y;
    const double momentum = kn_value_or(norm->options.momentum, DEFAULT_MOMENTUM);
    const kn_tensor share =
        kn_is_absent(norm->share) ? kn_number_like(result.mean, momentum) : norm->share;
    return update_running(norm->running_mean, result.mean, share, 1) == KN_OK &&
                   update_running(norm->running_var, result.variance, share,
                                  extent / (extent - 1)) == KN_OK
               ? result.y
               : kn_failed();
}

/* Inputs: x, the mean, the variance, the weight and the bias. The setting is epsilon. */
static void decompose_fixed(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor x = call->inputs[0];
    const kn_dtype dtype = kn_compute_dtype(kn_tensor_dtype(x));
    const kn_shape along = {kn_tensor_rank(x) - 1, {kn_tensor_size(x, 1), 1, 1, 1, 1, 1, 1}};
    kn_tensor parts[4];
    for (int i = 0; i < 4; i++) parts[i] = kn_reshape(kn_cast(call->inputs[i + 1], dtype), along);
    const kn_tensor scale =
        kn_mul(kn_rsqrt(kn_add_scalar(kn_detach(parts[1]), call->settings[0])), parts[2]);
    const kn_tensor deviations = kn_sub(kn_cast(x, dtype), kn_detach(parts[0]));
    outputs[0] = kn_cast(kn_add(kn_mul(deviations, scale), parts[3]), kn_tensor_dtype(x));
}

static kn_tensor by_running_statistics(kn_tensor x, const kn_channel_norm *norm) {
    static const kn_composite definition = {
        .name = "norm by running statistics", .is_elementwise = true, .decompose = decompose_fixed};
    const kn_tensor inputs[] = {
        x, norm->running_mean, norm->running_var,
        kn_is_absent(norm->weight) ? kn_ones_like(norm->running_mean) : norm->weight,
        kn_is_absent(norm->bias) ? kn_zeros_like(norm->running_mean) : norm->bias};
    const double epsilon = kn_value_or(norm->options.epsilon, DEFAULT_EPSILON);
    return kn_composite_result((kn_composite_use){.definition = &definition,
                                                  .inputs = inputs,
                                                  .input_count = 5,
                                                  .settings = &epsilon,
                                                  .setting_count = 1});
}

kn_tensor kn_apply_channel_norm(kn_tensor x, const kn_channel_norm *norm) {
    const char *op = norm->is_per_item ? "kn_instance_norm" : "kn_batch_norm";
    const kn_node *node =
        checked_input(op, x, 2 + norm->is_per_item, norm->options.epsilon, norm->options.momentum);
    if (!node) return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape), channels = KN_SHAPE(shape.dims[1]);
    if (!check_affine(op, norm->weight, norm->bias, node, &channels) ||
        !check_part(op, "running mean", norm->running_mean, node, &channels) ||
        !check_part(op, "running variance", norm->running_var, node, &channels))
        return kn_failed();
    if (kn_is_absent(norm->running_mean) != kn_is_absent(norm->running_var))
        return KN_REFUSE(op, KN_ERROR_ARGUMENT, "give both running statistics, or neither");
    const kn_scope scope = kn_enter_op(op);
    return kn_scope_return(scope, kn_is_training() || kn_is_absent(norm->running_mean)
                                      ? by_own_statistics(op, x, &shape, norm)
                                      : by_running_statistics(x, norm));
}

kn_tensor kn_batch_norm(kn_tensor x, kn_tensor running_mean, kn_tensor running_var,
                        kn_tensor weight, kn_tensor bias, const kn_batch_norm_options *options) {
    const kn_batch_norm_options chosen = options ? *options : (kn_batch_norm_options){0};
    return kn_apply_channel_norm(
        x, &(kn_channel_norm){running_mean, running_var, weight, bias, chosen, KN_ABSENT, false});
}

kn_tensor kn_instance_norm(kn_tensor x, kn_tensor running_mean, kn_tensor running_var,
                           kn_tensor weight, kn_tensor bias, const kn_batch_norm_options *options) {
    const kn_batch_norm_options chosen = options ? *options : (kn_batch_norm_options){0};
    return kn_apply_channel_norm(
        x, &(kn_channel_norm){running_mean, running_var, weight, bias, chosen, KN_ABSENT, true});
}

kn_tensor kn_local_response_norm(kn_tensor x, int64_t size,
                                 const kn_local_response_options *options) {
    const kn_local_response_options chosen = options ? *options : (kn_local_response_options){0};
    const kn_node *node = checked_input(__func__, x, 3, (kn_optional){0}, (kn_optional){0});
    if (!node) return kn_failed();
    if (size < 1) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "the size is %lld, but must be at least 1",
                         (long long)size);
    }
    const kn_dtype dtype = node->dtype;
    const int64_t channels = node->shape->items[1];
    const int64_t reach = node->shape->product ? channels - 1 : 0;
    const int64_t before = KN_MIN(size / 2, reach), after = KN_MIN((size - 1) / 2, reach);
    const kn_scope scope = kn_enter_op(__func__);
    x = kn_cast(x, kn_compute_dtype(dtype));
    const kn_tensor squares = kn_pad(kn_square(x), 1, before, after, NULL);
    kn_tensor sum = kn_narrow(squares, 1, 0, channels);
    for (int64_t i = 1; i <= before + after; i++)
        sum = kn_add(sum, kn_narrow(squares, 1, i, channels));
    const kn_tensor base =
        kn_add_scalar(kn_mul_scalar(sum, kn_value_or(chosen.alpha, 1e-4) / (double)size),
                      kn_value_or(chosen.k, 1));
    return kn_scope_return(
        scope, kn_cast(kn_div(x, kn_pow_scalar(base, kn_value_or(chosen.beta, 0.75))), dtype));
}
