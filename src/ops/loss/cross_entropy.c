/* Softmax and negative log-likelihood as one composite. It saves only a few numbers for each row,
 * so the gradient is one elementwise kernel over the logits, and the probabilities are never
 * stored. */
#include "ops/loss/cross_entropy.h"

#include "ops/elementwise/zero_factor.h"

enum { SMOOTHING, IGNORED, HAS_WEIGHTS, SETTING_COUNT };

/* A log-probability is logit - largest - log sum. The total is the sum of a row's targets. */
enum { LOSSES, LARGEST, LOG_SUM, TOTAL, OUTPUT_COUNT };

/* The composite's inputs and settings, in the compute type. */
typedef struct loss_operands {
    kn_tensor logits, target, weights, zero;
    double smoothing, share;
    bool is_soft;
    int count; /* of the inputs that these came from */
} loss_operands;

static loss_operands read_call(const kn_composite_call *call) {
    const kn_dtype dtype = kn_compute_dtype(kn_tensor_dtype(call->inputs[0]));
    loss_operands in = {.logits = kn_cast(call->inputs[0], dtype),
                        .target = call->inputs[1],
                        .smoothing = call->settings[SMOOTHING],
                        .share =
                            call->settings[SMOOTHING] / (double)kn_tensor_size(call->inputs[0], 1),
                        .is_soft = kn_dtype_is_float(kn_tensor_dtype(call->inputs[1])),
                        .count = 2};
    in.zero = kn_number_like(in.logits, 0);
    if (in.is_soft) in.target = kn_cast(in.target, dtype);
    if (call->settings[HAS_WEIGHTS] != 0) in.weights = call->inputs[in.count++];
    return in;
}

static kn_tensor row_sum(kn_tensor x) {
    return kn_sum(x, KN_AXES(1), &(kn_reduce_options){.keep_dims = true});
}

static kn_tensor weighted(const loss_operands *in, kn_tensor x) {
    return kn_is_absent(in->weights) ? x : kn_mul(x, in->weights);
}

static kn_tensor if_counted(const kn_composite_call *call, const loss_operands *in, kn_tensor x) {
    if (in->is_soft) return x;
    return kn_where(kn_equal_scalar(in->target, call->settings[IGNORED]), in->zero, x);
}

/* How much each class's log-probability counts. */
static kn_tensor targets_of(const loss_operands *in) {
    if (in->is_soft) {
        if (in->smoothing == 0) return weighted(in, in->target);
        return weighted(in, kn_add_scalar(kn_mul_scalar(in->target, 1 - in->smoothing), in->share));
    }
    const kn_tensor classes =
        kn_positions(kn_tensor_device(in->logits).id, KN_MAX(kn_tensor_rank(in->logits), 2), 1,
                     kn_tensor_size(in->logits, 1));
    return weighted(in, kn_where(kn_equal(classes, kn_cast(in->target, kn_tensor_dtype(classes))),
                                 kn_number_like(in->zero, 1 - in->smoothing + in->share),
                                 kn_number_like(in->zero, in->share)));
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const loss_operands in = read_call(call);
    outputs[LARGEST] = kn_max(in.logits, KN_AXES(1), &(kn_reduce_options){.keep_dims = true});
    const kn_tensor shifted = kn_sub(in.logits, outputs[LARGEST]);
    outputs[LOG_SUM] = kn_log(row_sum(kn_exp(shifted)));
    const kn_shape rows = kn_tensor_shape(outputs[LARGEST]);
    const bool is_dense = in.is_soft || in.smoothing > 0;
    if (!in.is_soft && kn_is_absent(in.weights)) {
        outputs[TOTAL] = kn_expand(kn_number_like(in.zero, 1), rows);
    } else if (is_dense) {
        outputs[TOTAL] = row_sum(targets_of(&in));
    } else {
        outputs[TOTAL] =
            kn_gather_unchecked(kn_expand(in.weights, kn_tensor_shape(in.logits)), 1, in.target);
    }
    kn_tensor reached;
    if (is_dense) {
        /* A class that does not count may have a logit of -infinity. */
        const kn_tensor targets = targets_of(&in);
        reached = row_sum(kn_where(kn_equal_scalar(targets, 0), in.zero, kn_mul(targets, shifted)));
    } else {
        /* Not a sum of products: another class's logit may be -infinity. */
        const kn_tensor picked =
            kn_cast(kn_gather_unchecked(call->inputs[0], 1, in.target), kn_tensor_dtype(in.zero));
        reached = kn_sub(picked, outputs[LARGEST]);
        if (!kn_is_absent(in.weights)) reached = kn_mul_zero_wins(reached, outputs[TOTAL]);
    }
    outputs[LOSSES] =
        if_counted(call, &in, kn_sub(kn_mul(outputs[LOG_SUM], outputs[TOTAL]), reached));
}

/* The largest logit is only a shift, which the log sum makes up for. */
static kn_tensor log_probabilities(const loss_operands *in, const kn_tensor *saved) {
    return kn_sub(kn_sub(in->logits, kn_detach(saved[LARGEST])), saved[LOG_SUM]);
}

/* Its inputs are those of the forward composite and then that one's outputs, with the losses'
 * gradient in place of the losses. */
static void decompose_gradient(const kn_composite_call *call, kn_tensor *outputs) {
    const loss_operands in = read_call(call);
    const kn_tensor *saved = call->inputs + in.count;
    kn_tensor expected = kn_exp(log_probabilities(&in, saved));
    if (in.is_soft || !kn_is_absent(in.weights)) expected = kn_mul(expected, saved[TOTAL]);
    const kn_tensor gradient = kn_mul(kn_sub(expected, targets_of(&in)), saved[LOSSES]);
    outputs[0] = kn_cast(if_counted(call, &in, gradient), kn_tensor_dtype(call->inputs[0]));
}

static kn_tensor logits_gradient(const kn_composite_call *call, const kn_tensor *outputs,
                                 kn_tensor g) {
    static const kn_composite definition = {.name = "kn_cross_entropy gradient",
                                            .decompose = decompose_gradient};
    kn_tensor inputs[3 + OUTPUT_COUNT];
    memcpy(inputs, call->inputs, (size_t)call->input_count * sizeof *inputs);
    memcpy(inputs + call->input_count, outputs, OUTPUT_COUNT * sizeof *inputs);
    inputs[call->input_count + LOSSES] = g;
    return kn_composite_result((kn_composite_use){.definition = &definition,
                                                  .inputs = inputs,
                                                  .input_count = call->input_count + OUTPUT_COUNT,
                                                  .settings = call->settings,
                                                  .setting_count = SETTING_COUNT});
}

static kn_tensor plus(kn_tensor sum, kn_tensor term) {
    return kn_is_absent(sum) ? term : kn_add(sum, term);
}

/* Only a second derivative gives the log sum and the total a gradient. */
static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    const kn_tensor *g = output_gradients;
    const bool wants_target = call->wanted & 2U;
    if (!kn_is_absent(g[LOSSES])) input_gradients[0] = logits_gradient(call, outputs, g[LOSSES]);
    if (!wants_target && kn_is_absent(g[LOG_SUM])) return;

    const loss_operands in = read_call(call);
    const kn_tensor logarithms = log_probabilities(&in, outputs);
    if (!kn_is_absent(g[LOG_SUM]))
        input_gradients[0] = plus(input_gradients[0], kn_mul(kn_exp(logarithms), g[LOG_SUM]));
    if (!wants_target) return;
    kn_tensor change = g[TOTAL];
    if (!kn_is_absent(g[LOSSES])) change = plus(change, kn_mul(logarithms, kn_neg(g[LOSSES])));
    if (kn_is_absent(change)) return;
    input_gradients[1] = kn_expand(weighted(&in, kn_mul_scalar(change, 1 - in.smoothing)),
                                   kn_tensor_shape(in.logits));
}

kn_tensor kn_cross_entropies(kn_tensor logits, kn_tensor target, kn_tensor weights,
                             double smoothing, double ignored) {
    static const kn_composite definition = {
        .name = "kn_cross_entropy", .decompose = decompose, .backward = backward};
    const kn_node *node = kn_input(definition.name, logits);
    if (!node) return kn_failed();
    kn_output_type rows = {kn_compute_dtype(node->dtype), kn_ints_shape(node->shape)};
    rows.shape.dims[1] = 1;
    const bool has_weights = !kn_is_absent(weights);
    kn_tensor outputs[OUTPUT_COUNT];
    kn_apply_composite(&(kn_composite_use){.definition = &definition,
                                           .inputs = (kn_tensor[]){logits, target, weights},
                                           .input_count = 2 + has_weights,
                                           .settings = (double[]){smoothing, ignored, has_weights},
                                           .setting_count = SETTING_COUNT,
                                           .output_count = OUTPUT_COUNT,
                                           .types = (kn_output_type[]){rows, rows, rows, rows}},
                       outputs);
    return outputs[LOSSES];
}
