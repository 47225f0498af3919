/* The composite behind layer, RMS, group, batch and instance norm, and its gradient. Both
 * decompositions are arranged to fuse into few passes over memory. */
#include "ops/norm/standardize.h"

#include "ops/reduce/reduce.h"

/* Batch statistics start from the mean of the first 1 / SAMPLE_STEP of the items. */
#define SAMPLE_STEP 16

enum { AXES, WEIGHT_AXES, EPSILON, IS_UNCENTERED, HAS_WEIGHT, HAS_BIAS, SETTING_COUNT };
enum { Y, MEAN, VARIANCE, OUTPUT_COUNT };

/* The composite's inputs in the compute type, with a weight and a bias that broadcast to x. */
typedef struct operands {
    kn_tensor x, weight, bias;
    kn_shape shape;
    unsigned axes, weight_axes;
    unsigned shared_axes; /* along which neither the statistics nor the weight change */
    double extent;
    bool is_centered;
    int count; /* of the inputs that these came from */
} operands;

static kn_shape with_ones(kn_shape shape, unsigned axes) {
    for (int i = 0; i < shape.rank; i++) {
        if (axes & (1U << i)) shape.dims[i] = 1;
    }
    return shape;
}

/* At least 1, so that an empty input gives its weight a gradient of 0 and not NaN. */
static double extent_of(const kn_shape *shape, unsigned axes) {
    const int64_t extent = kn_shape_count(with_ones(*shape, ~axes));
    return (double)KN_MAX(extent, 1);
}

static kn_tensor sum_over(kn_tensor x, unsigned axes) {
    const kn_shape shape = with_ones(kn_tensor_shape(x), axes);
    return kn_sum_to_shape(x, &shape);
}

/* A group's channels are summed last: in a channels-last layout they make very short rows. */
static kn_tensor average(const operands *in, kn_tensor x) {
    return kn_div_scalar(sum_over(sum_over(x, in->shared_axes), in->axes), in->extent);
}

static kn_tensor times_weight(const operands *in, kn_tensor x) {
    return kn_is_absent(in->weight) ? x : kn_mul(x, in->weight);
}

static operands read_call(const kn_composite_call *call) {
    const kn_dtype dtype = kn_compute_dtype(kn_tensor_dtype(call->inputs[0]));
    operands in = {.x = kn_cast(call->inputs[0], dtype),
                   .shape = kn_tensor_shape(call->inputs[0]),
                   .axes = (unsigned)call->settings[AXES],
                   .weight_axes = (unsigned)call->settings[WEIGHT_AXES],
                   .is_centered = call->settings[IS_UNCENTERED] == 0,
                   .count = 1};
    in.shared_axes = in.axes & ~in.weight_axes;
    in.extent = extent_of(&in.shape, in.axes);
    const kn_shape along = with_ones(in.shape, ~in.weight_axes);
    if (call->settings[HAS_WEIGHT] != 0)
        in.weight = kn_reshape(kn_cast(call->inputs[in.count++], dtype), along);
    if (call->settings[HAS_BIAS] != 0)
        in.bias = kn_reshape(kn_cast(call->inputs[in.count++], dtype), along);
    return in;
}

/* Whether one weight serves all the elements that share their statistics. */
static bool has_outer_weight(const operands *in) {
    return !(in->axes & in->weight_axes);
}

/* Gives each channel of a group its own copy of a statistic. In a channels-last layout, an
 * elementwise kernel then reads it contiguously, rather than repeat each element a few times. */
static kn_tensor spread(const operands *in, kn_tensor statistic) {
    if (!in->shared_axes || has_outer_weight(in)) return statistic;
    return kn_mul_scalar(kn_expand(statistic, with_ones(in->shape, in->shared_axes)), 1);
}

static kn_tensor centered(const operands *in, kn_tensor mean) {
    return in->is_centered ? kn_sub(in->x, spread(in, mean)) : in->x;
}

static kn_tensor inverse_deviation(const kn_composite_call *call, kn_tensor variance) {
    return kn_rsqrt(kn_add_scalar(variance, call->settings[EPSILON]));
}

/* Columns do not stay in a cache as a row does, so over a batch the first estimate of the mean is
 * that of a sample. It lies within sqrt(SAMPLE_STEP) deviations of the true mean, whatever the
 * data, so correcting the variance cancels at most four bits. */
static kn_tensor estimated_mean(const operands *in, kn_tensor stored) {
    if (!(in->axes & 1U) || !has_outer_weight(in)) return average(in, in->x);
    const kn_tensor sample =
        kn_cast(kn_narrow(stored, 0, 0, (in->shape.dims[0] + SAMPLE_STEP - 1) / SAMPLE_STEP),
                kn_tensor_dtype(in->x));
    const kn_shape sizes = kn_tensor_shape(sample);
    return kn_div_scalar(sum_over(sample, in->axes), extent_of(&sizes, in->axes));
}

/* Sets the mean and the variance by the corrected two-pass method. Returns what the mean lost in
 * its last rounding, which counts where the deviations are as small as that. */
static kn_tensor take_statistics(const operands *in, kn_tensor stored, kn_tensor *outputs) {
    if (!in->is_centered) {
        outputs[MEAN] = kn_expand(kn_number_like(in->x, 0), with_ones(in->shape, in->axes));
        outputs[VARIANCE] = average(in, kn_square(in->x));
        return KN_ABSENT;
    }
    const kn_tensor estimate = estimated_mean(in, stored);
    const kn_tensor offsets = centered(in, estimate), error = average(in, offsets);
    outputs[MEAN] = kn_add(estimate, error);
    outputs[VARIANCE] = kn_corrected_variance(average(in, kn_square(offsets)), error);
    return kn_masked_fill(kn_add(kn_sub(estimate, outputs[MEAN]), error),
                          kn_equal_scalar(outputs[VARIANCE], 0), 0);
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const operands in = read_call(call);
    const kn_tensor lost = take_statistics(&in, call->inputs[0], outputs);
    const kn_tensor scale = inverse_deviation(call, outputs[VARIANCE]);
    kn_tensor y = centered(&in, outputs[MEAN]), bias = in.bias;
    if (in.shared_axes) {
        const kn_tensor factor = times_weight(&in, scale);
        y = kn_mul(y, spread(&in, factor));
        if (!kn_is_absent(lost)) {
            const kn_tensor shift = kn_mul(lost, factor);
            bias = spread(&in, kn_is_absent(bias) ? kn_neg(shift) : kn_sub(bias, shift));
        }
    } else {
        y = times_weight(&in, kn_mul(kn_is_absent(lost) ? y : kn_sub(y, lost), scale));
    }
    outputs[Y] =
        kn_cast(kn_is_absent(bias) ? y : kn_add(y, bias), kn_tensor_dtype(call->inputs[0]));
}

/* Its inputs are those of the forward composite, then the mean, the variance and the gradient of y.
 * Its outputs are the gradients of the forward composite's inputs. */
static void decompose_gradient(const kn_composite_call *call, kn_tensor *outputs) {
    const operands in = read_call(call);
    const kn_tensor *saved = call->inputs + in.count;
    const kn_tensor deviations = centered(&in, saved[0]), scale = inverse_deviation(call, saved[1]),
                    g = kn_cast(saved[2], kn_tensor_dtype(in.x));

    /* Sums along the shared axes serve all three gradients. */
    const unsigned shared = in.shared_axes;
    const kn_tensor total = sum_over(g, shared);
    const kn_tensor alignment = shared ? kn_mul(sum_over(kn_mul(g, deviations), shared), scale)
                                       : kn_mul(g, kn_mul(deviations, scale));
    const bool is_outer = has_outer_weight(&in);
    const kn_tensor weighted = is_outer ? g : times_weight(&in, g);
    /* Without such sums, a product that the weight's gradient also used would be stored. */
    const kn_tensor along = is_outer ? alignment
                            : shared ? times_weight(&in, alignment)
                                     : kn_mul(kn_mul(weighted, deviations), scale);
    const kn_tensor slope = spread(&in, kn_mul(average(&in, along), scale));
    kn_tensor change = kn_sub(weighted, kn_mul(deviations, slope));
    if (in.is_centered) {
        const kn_tensor level = average(&in, is_outer ? total : times_weight(&in, total));
        change = kn_sub(change, spread(&in, level));
    }
    outputs[0] = kn_mul(change, is_outer ? times_weight(&in, scale) : spread(&in, scale));

    int count = 1;
    if (!kn_is_absent(in.weight)) outputs[count++] = sum_over(alignment, ~in.weight_axes);
    if (!kn_is_absent(in.bias)) outputs[count++] = sum_over(total, ~in.weight_axes);
    for (int i = 0; i < count; i++) {
        outputs[i] = kn_cast(kn_reshape(outputs[i], kn_tensor_shape(call->inputs[i])),
                             kn_tensor_dtype(call->inputs[i]));
    }
}

/* Only a second derivative reaches the saved statistics. */
static kn_tensor add_through_statistics(const kn_composite_call *call, kn_tensor mean,
                                        const kn_tensor *output_gradients, kn_tensor gradient) {
    const operands in = read_call(call);
    if (kn_is_absent(gradient)) gradient = kn_zeros_like(in.x);
    if (in.is_centered && !kn_is_absent(output_gradients[MEAN]))
        gradient = kn_add(gradient, kn_div_scalar(output_gradients[MEAN], in.extent));
    if (kn_is_absent(output_gradients[VARIANCE])) return gradient;
    return kn_add(gradient, kn_mul(centered(&in, mean),
                                   kn_div_scalar(output_gradients[VARIANCE], in.extent / 2)));
}

static kn_output_type type_of(kn_tensor x) {
    return (kn_output_type){kn_tensor_dtype(x), kn_tensor_shape(x)};
}

static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    static const kn_composite definition = {.name = "norm gradient",
                                            .decompose = decompose_gradient};
    if (!kn_is_absent(output_gradients[Y])) {
        kn_tensor inputs[6];
        kn_output_type types[3];
        int count = 0;
        for (; count < call->input_count; count++) {
            inputs[count] = call->inputs[count];
            types[count] = type_of(inputs[count]);
        }
        inputs[count++] = outputs[MEAN];
        inputs[count++] = outputs[VARIANCE];
        inputs[count++] = output_gradients[Y];
        kn_apply_composite(&(kn_composite_use){.definition = &definition,
                                               .inputs = inputs,
                                               .input_count = count,
                                               .settings = call->settings,
                                               .setting_count = SETTING_COUNT,
                                               .output_count = call->input_count,
                                               .types = types},
                           input_gradients);
    }
    if (!kn_is_absent(output_gradients[MEAN]) || !kn_is_absent(output_gradients[VARIANCE])) {
        input_gradients[0] =
            add_through_statistics(call, outputs[MEAN], output_gradients, input_gradients[0]);
    }
}

kn_standardized kn_standardize(const kn_standardization *use) {
    static const kn_composite definition = {
        .name = "norm", .decompose = decompose, .backward = backward};
    const bool has_weight = !kn_is_absent(use->weight), has_bias = !kn_is_absent(use->bias);
    const kn_tensor inputs[] = {use->x, has_weight ? use->weight : use->bias, use->bias};
    const kn_output_type type = type_of(use->x), statistic = {kn_compute_dtype(type.dtype),
                                                              with_ones(type.shape, use->axes)};
    const double settings[] = {use->axes,          use->weight_axes, use->epsilon,
                               use->is_uncentered, has_weight,       has_bias};
    kn_tensor outputs[OUTPUT_COUNT];
    kn_apply_composite(&(kn_composite_use){.definition = &definition,
                                           .inputs = inputs,
                                           .input_count = 1 + has_weight + has_bias,
                                           .settings = settings,
                                           .setting_count = SETTING_COUNT,
                                           .output_count = OUTPUT_COUNT,
                                           .types = (kn_output_type[]){type, statistic, statistic}},
                       outputs);
    return (kn_standardized){outputs[Y], outputs[MEAN], outputs[VARIANCE]};
}
