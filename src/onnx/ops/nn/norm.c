/* ONNX's normalisations: batch, instance, group, layer, RMS, Lp, mean-variance and local
 * response. */
#include "onnx/run/checked.h"
#include "ops/norm/standardize.h"

#define CHANNEL_AXIS (1U << 1)

static unsigned bits_from(int first, int rank) {
    return (1U << rank) - (1U << first);
}

static double epsilon_of(kn_onnx_call *call) {
    const double epsilon = kn_onnx_float(call, "epsilon", (double)1e-5F);
    if (!(epsilon >= 0)) kn_onnx_invalid(call, "epsilon is %g, but must be 0 or more", epsilon);
    return epsilon;
}

/* Only validates and returns stash_type: statistics are always computed in f32, or f64 for f64. */
static kn_dtype stash_type(kn_onnx_call *call) {
    const kn_dtype dtype = kn_onnx_dtype(call, "stash_type", KN_F32);
    if (!kn_dtype_is_float(dtype)) kn_onnx_invalid(call, "stash_type is not floating-point");
    return dtype;
}

static kn_tensor channel_input(kn_onnx_call *call, int index, kn_shape shape) {
    kn_onnx_shaped_input(call, index, shape);
    return kn_onnx_floating_input(call, index);
}

static kn_tensor running_statistic(kn_tensor before, kn_tensor batch, double momentum) {
    const kn_tensor share = kn_mul_scalar(kn_flatten(kn_detach(batch), 0, -1), 1 - momentum);
    return kn_cast(kn_add(kn_mul_scalar(before, momentum), share), kn_tensor_dtype(before));
}

/* The node's training_mode decides, not the scope's mode: a model that was exported for inference
 * is fine-tuned with its statistics frozen. */
static kn_tensor batch_normalization(kn_onnx_call *call) {
    kn_tensor x = kn_onnx_floating_input(call, 0);
    const kn_shape shape = kn_onnx_ranked_shape(call, 0, 1, KN_MAX_RANK);
    kn_shape channels = KN_SHAPE(shape.rank == 1 ? 1 : shape.dims[1]);
    if (shape.rank == 1) x = kn_unsqueeze(x, 1);
    if (shape.rank > 2 && !kn_onnx_flag(call, "spatial", true)) {
        channels = kn_shape_of(shape.dims + 1, (size_t)shape.rank - 1);
        x = kn_flatten(x, 1, -1);
    }
    kn_tensor parts[4]; /* the scale, the bias, the mean and the variance */
    for (int i = 0; i < 4; i++) {
        parts[i] = channel_input(call, 1 + i, channels);
        if (channels.rank > 1) parts[i] = kn_flatten(parts[i], 0, -1);
    }
    const double epsilon = epsilon_of(call);
    const bool trains = kn_onnx_flag(call, "training_mode", false);
    for (int i = 1; i < call->output_count && !trains; i++) {
        if (!kn_onnx_wants_output(call, i)) continue;
        return kn_onnx_unsupported(call, "the outputs of training, without training_mode");
    }
    if (call->error) return kn_onnx_failed(call);
    if (!trains) {
        const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.mode = KN_MODE_EVAL});
        const kn_tensor y = kn_batch_norm(x, parts[2], parts[3], parts[0], parts[1],
                                          &(kn_batch_norm_options){.epsilon = KN_SET(epsilon)});
        return kn_scope_return(scope, kn_reshape(y, shape));
    }
    if (kn_tensor_status(x) != KN_OK) return x;
    const kn_standardized found = kn_standardize(&(kn_standardization){
        x, parts[0], parts[1], bits_from(0, kn_tensor_rank(x)) & ~CHANNEL_AXIS, CHANNEL_AXIS,
        epsilon, false});
    const double momentum = kn_onnx_float(call, "momentum", (double)0.9F);
    kn_onnx_set_output(call, 1, running_statistic(parts[2], found.mean, momentum));
    kn_onnx_set_output(call, 2, running_statistic(parts[3], found.variance, momentum));
    return kn_reshape(found.y, shape);
}

static kn_tensor instance_normalization(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_ranked_shape(call, 0, 3, KN_MAX_RANK);
    const kn_standardization use = {.x = kn_onnx_floating_input(call, 0),
                                    .weight = channel_input(call, 1, KN_SHAPE(shape.dims[1])),
                                    .bias = channel_input(call, 2, KN_SHAPE(shape.dims[1])),
                                    .axes = bits_from(2, shape.rank),
                                    .weight_axes = CHANNEL_AXIS,
                                    .epsilon = epsilon_of(call)};
    return call->error ? kn_onnx_failed(call) : kn_standardize(&use).y;
}

static kn_tensor group_normalization(kn_onnx_call *call) {
    const int64_t channels = kn_onnx_ranked_shape(call, 0, 2, KN_MAX_RANK).dims[1];
    const int64_t groups = kn_onnx_bounded(call, "num_groups", 0, 1, KN_MAX(channels, 1));
    kn_tensor parts[2];
    for (int i = 0; i < 2; i++) {
        parts[i] = call->opset >= 21
                       ? kn_onnx_input(call, 1 + i)
                       : kn_repeat_interleave(kn_onnx_input(call, 1 + i), 0, channels / groups);
    }
    stash_type(call);
    return kn_group_norm(kn_onnx_input(call, 0), groups, parts[0], parts[1],
                         &(kn_norm_options){KN_SET(epsilon_of(call))});
}

/* LayerNormalization, and as variant 1 the RMS norms, whose output 1 is the inverse deviation. */
static kn_tensor trailing_normalization(kn_onnx_call *call) {
    const bool is_rms = kn_onnx_row(call)->variant;
    const kn_shape shape = kn_onnx_ranked_shape(call, 0, 1, KN_MAX_RANK);
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", -1), shape.rank);
    const kn_shape row = kn_shape_of(shape.dims + axis, (size_t)(shape.rank - axis));
    const kn_dtype stash = stash_type(call);
    const bool has_bias = !is_rms && kn_onnx_has_input(call, 2);
    const kn_tensor scale = kn_onnx_floating_input(call, 1);
    const kn_tensor bias = has_bias ? kn_onnx_floating_input(call, 2) : KN_ABSENT;
    const bool is_plain = kn_shape_equal(kn_tensor_shape(scale), row) &&
                          (!has_bias || kn_shape_equal(kn_tensor_shape(bias), row));
    const kn_standardization use = {.x = kn_onnx_floating_input(call, 0),
                                    .weight = is_plain ? scale : KN_ABSENT,
                                    .bias = is_plain ? bias : KN_ABSENT,
                                    .axes = bits_from(axis, shape.rank),
                                    .weight_axes = bits_from(axis, shape.rank),
                                    .epsilon = epsilon_of(call),
                                    .is_uncentered = is_rms};
    if (call->error) return kn_onnx_failed(call);
    const kn_standardized found = kn_standardize(&use);
    const int divisor = is_rms ? 1 : 2;
    if (!is_rms && kn_onnx_wants_output(call, 1))
        kn_onnx_set_output(call, 1, kn_cast(found.mean, stash));
    if (kn_onnx_wants_output(call, divisor)) {
        kn_onnx_set_output(call, divisor,
                           kn_cast(kn_rsqrt(kn_add_scalar(found.variance, use.epsilon)), stash));
    }
    kn_tensor y = found.y;
    if (!is_plain) y = kn_mul(y, kn_expand(scale, shape));
    if (!is_plain && has_bias) y = kn_add(y, kn_expand(bias, shape));
    return is_rms ? kn_cast(y, kn_tensor_dtype(scale)) : y;
}

static kn_tensor lp_normalization(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_floating_input(call, 0);
    const int axis =
        kn_onnx_axis(call, kn_onnx_int(call, "axis", -1), kn_onnx_input_shape(call, 0).rank);
    const double order = (double)kn_onnx_bounded(call, "p", 2, 1, 2);
    const kn_tensor norm =
        kn_vector_norm(x, KN_AXES(axis), &(kn_vector_norm_options){true, KN_SET(order)});
    return kn_div(x, kn_masked_fill(norm, kn_equal_scalar(norm, 0), 1));
}

static kn_tensor mean_variance_normalization(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_floating_input(call, 0);
    const kn_onnx_ints usual = {(const int64_t[]){0, 2, 3}, 3};
    const kn_axes axes =
        kn_onnx_axes(call, kn_onnx_has(call, "axes") ? kn_onnx_int_list(call, "axes") : usual,
                     kn_onnx_input_shape(call, 0).rank);
    const kn_tensor wide = kn_cast(x, kn_compute_dtype(kn_tensor_dtype(x)));
    const kn_axes used =
        axes.count ? axes : kn_onnx_axes_from(0, kn_onnx_input_shape(call, 0).rank);
    const kn_tensor centred = kn_sub(wide, kn_mean(wide, used, &(kn_reduce_options){true}));
    const kn_tensor spread = kn_std(wide, used, &(kn_var_options){true, KN_SET(0)});
    return kn_cast(kn_div(centred, kn_add_scalar(spread, kn_onnx_float(call, "epsilon", 1e-9))),
                   kn_tensor_dtype(x));
}

static kn_tensor local_response(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_input(call, 0);
    const int64_t size = kn_onnx_bounded(call, "size", 0, 1, 4096);
    const kn_local_response_options options = {KN_SET(kn_onnx_float(call, "alpha", 1e-4)),
                                               KN_SET(kn_onnx_float(call, "beta", 0.75)),
                                               KN_SET(kn_onnx_float(call, "bias", 1))};
    if (size % 2) return kn_local_response_norm(x, size, &options);
    /* With an even size, ONNX puts the extra neighbour after the channel, and Kiln before it. */
    return kn_flip(kn_local_response_norm(kn_flip(x, KN_AXES(1)), size, &options), KN_AXES(1));
}

const kn_onnx_operator kn_onnx_norm_operators[] = {
    {"BatchNormalization", 7, .run = batch_normalization, .statistics = KN_INPUT(3) | KN_INPUT(4),
     .limits = "The outputs of training before opset 14."},
    {"InstanceNormalization", 6, .run = instance_normalization},
    {"GroupNormalization", 18, .run = group_normalization},
    {"LayerNormalization", 17, .run = trailing_normalization},
    {"RMSNormalization", 23, .run = trailing_normalization, .variant = 1},
    {"SimplifiedLayerNormalization", 1, .run = trailing_normalization, .variant = 1},
    {"LpNormalization", 1, .run = lp_normalization},
    {"MeanVarianceNormalization", 9, .run = mean_variance_normalization},
    {"LRN", 1, .run = local_response},
    {0}};
