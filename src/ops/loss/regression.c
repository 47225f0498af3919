/* Losses that compare each element with its own target, such as MSE, Huber and binary
 * cross-entropy. */
#include "ops/elementwise/zero_factor.h"
#include "ops/linalg/matrix.h"
#include "ops/loss/loss.h"

#include <math.h>

#define LEAST_LOGARITHM (-100)
#define LEAST_BINARY_VARIANCE 1e-12

#define OPEN_PAIR(loss, reduction, a, b)                                                           \
    kn_loss_open_on(loss, __func__, reduction, (kn_tensor *[]){&(a), &(b)}, 2)

static kn_tensor complement(kn_tensor x) {
    return kn_sub(kn_number_like(x, 1), x);
}

/* `x` times a 1 that carries a deferred check, so that both the loss and its gradient fail if
 * `is_bad` holds anywhere. */
static kn_tensor checked(const kn_loss *loss, kn_tensor x, kn_tensor is_bad, const char *problem) {
    const kn_tensor flags = kn_unsqueeze(kn_flatten(is_bad, 0, -1), 1);
    return kn_mul(x, kn_failing_where(loss->op, kn_number_like(x, 1), flags, problem));
}

kn_tensor kn_mse_loss(kn_tensor prediction, kn_tensor target, const kn_loss_options *options) {
    kn_loss loss;
    if (!OPEN_PAIR(&loss, options ? options->reduction : KN_REDUCTION_MEAN, prediction, target))
        return kn_failed();
    return kn_loss_close(&loss, kn_square(kn_sub(prediction, target)));
}

kn_tensor kn_l1_loss(kn_tensor prediction, kn_tensor target, const kn_loss_options *options) {
    kn_loss loss;
    if (!OPEN_PAIR(&loss, options ? options->reduction : KN_REDUCTION_MEAN, prediction, target))
        return kn_failed();
    return kn_loss_close(&loss, kn_abs(kn_sub(prediction, target)));
}

static kn_tensor huber(const kn_loss *loss, kn_tensor difference, const char *name, double delta) {
    if (!(delta > 0))
        return KN_REFUSE(loss->op, KN_ERROR_ARGUMENT, "%s is %g, but must not be negative", name,
                         delta);
    const kn_tensor slope = kn_clamp(difference, -delta, delta);
    return kn_mul(slope, kn_sub(difference, kn_mul_scalar(slope, 0.5)));
}

kn_tensor kn_huber_loss(kn_tensor prediction, kn_tensor target, const kn_huber_options *options) {
    const kn_huber_options chosen = options ? *options : (kn_huber_options){0};
    kn_loss loss;
    if (!OPEN_PAIR(&loss, chosen.reduction, prediction, target)) return kn_failed();
    return kn_loss_close(&loss, huber(&loss, kn_sub(prediction, target), "delta",
                                      chosen.delta != 0 ? chosen.delta : 1));
}

kn_tensor kn_smooth_l1_loss(kn_tensor prediction, kn_tensor target,
                            const kn_smooth_l1_options *options) {
    const kn_smooth_l1_options chosen = options ? *options : (kn_smooth_l1_options){0};
    kn_loss loss;
    if (!OPEN_PAIR(&loss, chosen.reduction, prediction, target)) return kn_failed();
    const double beta = kn_value_or(chosen.beta, 1);
    const kn_tensor difference = kn_sub(prediction, target);
    return kn_loss_close(&loss, beta == 0
                                    ? kn_abs(difference)
                                    : kn_div_scalar(huber(&loss, difference, "beta", beta), beta));
}

/* `x` times a weight, if there is one, that broadcasts to it. */
static kn_tensor weighted(const kn_loss *loss, kn_tensor x, kn_tensor weight) {
    if (kn_is_absent(weight)) return x;
    const kn_shape shape = kn_tensor_shape(x);
    const kn_node *node = shape.rank < 0 ? NULL : kn_input(loss->op, weight);
    if (!node) return kn_failed();
    const kn_shape given = kn_ints_shape(node->shape);
    kn_shape joined;
    if (!kn_broadcast_shapes(&shape, &given, &joined) || !kn_shape_equal(joined, shape)) {
        return KN_REFUSE(loss->op, KN_ERROR_SHAPE, "a weight of shape %s does not broadcast to %s",
                         KN_SHAPE_TEXT(given), KN_SHAPE_TEXT(shape));
    }
    return kn_mul_zero_wins(x, kn_cast(kn_detach(weight), loss->wide));
}

static void decompose_binary(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor p = call->inputs[0], target = call->inputs[1];
    const kn_tensor least = kn_number_like(p, LEAST_LOGARITHM);
    outputs[0] = kn_sub(kn_mul(kn_sub_scalar(target, 1), kn_maximum(kn_log1p(kn_neg(p)), least)),
                        kn_mul(target, kn_maximum(kn_log(p), least)));
}

/* A probability of 0 or 1 must still be drawn toward its target. */
static void binary_backward(const kn_composite_call *call, const kn_tensor *outputs,
                            const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)outputs;
    const kn_tensor p = call->inputs[0], g = output_gradients[0];
    const kn_tensor variance =
        kn_maximum(kn_mul(p, complement(p)), kn_number_like(p, LEAST_BINARY_VARIANCE));
    input_gradients[0] = kn_div(kn_mul(g, kn_sub(p, call->inputs[1])), variance);
    if (call->wanted & 2U) input_gradients[1] = kn_mul(g, kn_sub(kn_log1p(kn_neg(p)), kn_log(p)));
}

kn_tensor kn_binary_cross_entropy(kn_tensor probabilities, kn_tensor target,
                                  const kn_binary_cross_entropy_options *options) {
    static const kn_composite definition = {.name = "kn_binary_cross_entropy",
                                            .is_elementwise = true,
                                            .decompose = decompose_binary,
                                            .backward = binary_backward};
    const kn_binary_cross_entropy_options chosen =
        options ? *options : (kn_binary_cross_entropy_options){0};
    kn_loss loss;
    if (!OPEN_PAIR(&loss, chosen.reduction, probabilities, target)) return kn_failed();
    const kn_tensor is_bad =
        kn_logical_or(kn_less_scalar(probabilities, 0), kn_greater_scalar(probabilities, 1));
    const kn_tensor inputs[] = {
        checked(&loss, probabilities, is_bad, "the probability is outside [0, 1] at element"),
        target};
    const kn_tensor losses = kn_composite_result(
        (kn_composite_use){.definition = &definition, .inputs = inputs, .input_count = 2});
    return kn_loss_close(&loss, weighted(&loss, losses, chosen.weight));
}

kn_tensor kn_binary_cross_entropy_with_logits(kn_tensor logits, kn_tensor target,
                                              const kn_binary_logits_options *options) {
    const kn_binary_logits_options chosen = options ? *options : (kn_binary_logits_options){0};
    kn_loss loss;
    if (!OPEN_PAIR(&loss, chosen.reduction, logits, target)) return kn_failed();
    const kn_tensor positive =
        kn_mul_zero_wins(weighted(&loss, target, chosen.positive_weight), kn_log_sigmoid(logits));
    const kn_tensor losses =
        kn_sub(kn_mul_zero_wins(complement(target), kn_softplus(logits)), positive);
    return kn_loss_close(&loss, weighted(&loss, losses, chosen.weight));
}

kn_tensor kn_kl_div(kn_tensor log_probabilities, kn_tensor target,
                    const kn_kl_div_options *options) {
    const kn_kl_div_options chosen = options ? *options : (kn_kl_div_options){0};
    kn_loss loss;
    if (!OPEN_PAIR(&loss, chosen.reduction, log_probabilities, target)) return kn_failed();
    if (chosen.log_target) {
        const kn_tensor gap = kn_masked_fill(kn_sub(target, log_probabilities),
                                             kn_equal_scalar(target, -INFINITY), 0);
        return kn_loss_close(&loss, kn_mul(kn_exp(target), gap));
    }
    const kn_tensor logarithm =
        kn_log(kn_where(kn_equal_scalar(target, 0), kn_number_like(target, 1), target));
    return kn_loss_close(&loss, kn_mul_zero_wins(target, kn_sub(logarithm, log_probabilities)));
}

/* log(n!) for n above 1, else 0. */
static kn_tensor stirling(kn_tensor n) {
    const kn_tensor is_small = kn_less_equal_scalar(n, 1);
    n = kn_where(is_small, kn_number_like(n, 1), n);
    const kn_tensor estimate = kn_sub(kn_mul(kn_add_scalar(n, 0.5), kn_log(n)), n);
    return kn_where(is_small, kn_number_like(n, 0), kn_add_scalar(estimate, log(2 * M_PI) / 2));
}

kn_tensor kn_poisson_nll_loss(kn_tensor prediction, kn_tensor target,
                              const kn_poisson_nll_options *options) {
    const kn_poisson_nll_options chosen = options ? *options : (kn_poisson_nll_options){0};
    kn_loss loss;
    if (!OPEN_PAIR(&loss, chosen.reduction, prediction, target)) return kn_failed();
    const kn_tensor rate = chosen.is_rate ? prediction : kn_exp(prediction);
    const kn_tensor logarithm = chosen.is_rate
                                    ? kn_log(kn_add_scalar(rate, kn_value_or(chosen.epsilon, 1e-8)))
                                    : prediction;
    const kn_tensor losses = kn_sub(rate, kn_mul_zero_wins(target, logarithm));
    return kn_loss_close(&loss, chosen.full ? kn_add(losses, stirling(target)) : losses);
}

/* The variance in a shape that broadcasts to `shape`. */
static kn_tensor fitted_variance(const kn_loss *loss, kn_tensor variance, const kn_shape *shape) {
    const kn_node *node = shape->rank < 0 ? NULL : kn_input(loss->op, variance);
    if (!node) return kn_failed();
    kn_shape given = kn_ints_shape(node->shape);
    if (given.rank == shape->rank - 1) given.dims[given.rank++] = 1;
    bool fits = given.rank == shape->rank || given.rank == 0;
    for (int i = 0; fits && i < given.rank; i++)
        fits = given.dims[i] == 1 || given.dims[i] == shape->dims[i];
    if (fits) return kn_reshape(kn_cast(variance, loss->wide), given);
    return KN_REFUSE(loss->op, KN_ERROR_SHAPE,
                     "a variance of shape %s does not fit a mean of shape %s",
                     KN_NODE_SHAPE_TEXT(node), KN_SHAPE_TEXT(*shape));
}

kn_tensor kn_gaussian_nll_loss(kn_tensor mean, kn_tensor target, kn_tensor variance,
                               const kn_gaussian_nll_options *options) {
    const kn_gaussian_nll_options chosen = options ? *options : (kn_gaussian_nll_options){0};
    kn_loss loss;
    if (!OPEN_PAIR(&loss, chosen.reduction, mean, target)) return kn_failed();
    const kn_shape shape = kn_tensor_shape(mean);
    variance = fitted_variance(&loss, variance, &shape);
    variance = checked(&loss, variance, kn_less_scalar(variance, 0),
                       "the variance is negative at element");
    const double epsilon = kn_value_or(chosen.epsilon, 1e-6);
    /* The value epsilon, with the gradient of the variance. */
    const kn_tensor raised = kn_add_scalar(kn_sub(variance, kn_detach(variance)), epsilon);
    variance = kn_where(kn_less_scalar(variance, epsilon), raised, variance);
    kn_tensor twice = kn_add(kn_log(variance), kn_div(kn_square(kn_sub(mean, target)), variance));
    if (chosen.full) twice = kn_add_scalar(twice, log(2 * M_PI));
    return kn_loss_close(&loss, kn_mul_scalar(twice, 0.5));
}
