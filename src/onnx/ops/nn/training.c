/* ONNX operators that matter in training: the classification losses, and dropout. */
#include "onnx/run/checked.h"

/* NegativeLogLikelihoodLoss, and as variant 1 SoftmaxCrossEntropyLoss. */
static kn_tensor class_loss(kn_onnx_call *call) {
    kn_onnx_ranked_shape(call, 0, 2, KN_MAX_RANK);
    const kn_tensor x = kn_onnx_input(call, 0), labels = kn_onnx_integer_input(call, 1);
    const kn_nll_options options = {
        .reduction = (kn_reduction)KN_ONNX_CHOICE(call, "reduction", "mean", "sum", "none"),
        .weight = kn_onnx_optional_input(call, 2),
        .ignore_index = {.value = (double)kn_onnx_int(call, "ignore_index", 0),
                         .is_set = kn_onnx_has(call, "ignore_index")}};
    if (!kn_onnx_row(call)->variant) return kn_nll_loss(x, labels, &options);
    if (kn_onnx_wants_output(call, 1)) kn_onnx_set_output(call, 1, kn_log_softmax(x, 1));
    return kn_cross_entropy(x, labels,
                            &(kn_cross_entropy_options){.reduction = options.reduction,
                                                        .weight = options.weight,
                                                        .ignore_index = options.ignore_index});
}

/* The node's seed is mixed into the context's random stream, which advances, so each run gets a new
 * mask. */
static kn_tensor random_mask(kn_onnx_call *call, kn_shape shape, double probability) {
    const kn_random_state state = kn_get_random_state();
    const uint64_t seed = (uint64_t)kn_onnx_int(call, "seed", 0);
    kn_set_random_state((kn_random_state){state.seed ^ seed, state.draws});
    const kn_tensor mask = kn_random_bernoulli(shape, probability, KN_ONNX_PLACE(call, KN_BOOL));
    kn_set_random_state((kn_random_state){state.seed, kn_get_random_state().draws});
    return mask;
}

/* Before opset 12 the node has no training_mode, so the scope's mode decides. */
static kn_tensor dropout(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_floating_input(call, 0);
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const bool is_early = call->opset < 12;
    const bool trains = is_early ? kn_is_training() : kn_onnx_input_int(call, 2, 0);
    const double ratio = !trains    ? 0
                         : is_early ? kn_onnx_float(call, "ratio", 0.5)
                                    : kn_onnx_input_float(call, 1, 0.5);
    if (!(ratio >= 0 && ratio < 1))
        return kn_onnx_invalid(call, "the ratio is %g, but must be from 0 to below 1", ratio);
    const kn_tensor kept = ratio > 0 ? random_mask(call, shape, 1 - ratio)
                                     : kn_ones(shape, KN_ONNX_PLACE(call, KN_BOOL));
    kn_onnx_set_output(call, 1, call->opset < 10 ? kn_cast(kept, kn_tensor_dtype(x)) : kept);
    return ratio > 0 ? kn_mul(kn_mul_scalar(x, 1 / (1 - ratio)), kept) : x;
}

const kn_onnx_operator kn_onnx_training_operators[] = {
    {"NegativeLogLikelihoodLoss", 12, .run = class_loss, .settings = KN_INPUT(2)},
    {"SoftmaxCrossEntropyLoss", 12, .run = class_loss, .settings = KN_INPUT(2), .variant = 1},
    {"Dropout", 7, .run = dropout, .settings = KN_INPUT(1), .varies = true},
    {0}};
