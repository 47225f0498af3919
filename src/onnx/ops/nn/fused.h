/* The fused operators that import/patterns.c puts in place of a subgraph. Each falls back to the
 * original ops where Kiln's composite would give another result, so fusing at load is always
 * safe. */
#ifndef KILN_ONNX_OPS_NN_FUSED_H
#define KILN_ONNX_OPS_NN_FUSED_H

#include "onnx/run/run.h"

/* The inputs of the two norms. The axis is a constant; weight and bias are optional. */
enum { KN_NORM_X, KN_NORM_EPSILON, KN_NORM_AXIS, KN_NORM_WEIGHT, KN_NORM_BIAS, KN_NORM_INPUTS };

/* softmax(where(mask, (q * factor) (k' * factor) * factor / divisor, fill) + bias) v, with the
 * attributes and opset of the Softmax. Only the first three inputs are required. */
enum {
    KN_ATTEND_QUERY,
    KN_ATTEND_TRANSPOSED_KEY,
    KN_ATTEND_VALUE,
    KN_ATTEND_QUERY_FACTOR,
    KN_ATTEND_KEY_FACTOR,
    KN_ATTEND_FACTOR,
    KN_ATTEND_DIVISOR,
    KN_ATTEND_SEEN,   /* a mask that is true where a score stays */
    KN_ATTEND_HIDDEN, /* or one that is true where it is replaced */
    KN_ATTEND_FILL,
    KN_ATTEND_BIAS,
    KN_ATTEND_STEPS, /* a constant that holds the flags below */
    /* Where an Expand and a Reshape repeat the heads of the keys and of the values: the input and
     * the result of each Expand. */
    KN_ATTEND_KEY_GROUPS,
    KN_ATTEND_KEY_REPEATS,
    KN_ATTEND_VALUE_GROUPS,
    KN_ATTEND_VALUE_REPEATS,
    KN_ATTEND_INPUTS
};

enum {
    KN_ATTEND_MASKS_IN_F32 = 1,   /* the scores are cast before the mask */
    KN_ATTEND_SOFTMAX_IN_F32 = 2, /* or after the bias */
    KN_ATTEND_ZEROES_NAN = 4      /* a weight that is NaN becomes 0 */
};

extern const kn_onnx_operator kn_onnx_fused_gelu, kn_onnx_fused_gelu_tanh, kn_onnx_fused_layer_norm,
    kn_onnx_fused_rms_norm, kn_onnx_fused_attention, kn_onnx_fused_atan2;

/* Applies `function` along the call's `axis`, with the meaning that Softmax has in its opset. */
kn_tensor kn_onnx_along_axis(kn_onnx_call *call, kn_tensor x,
                             kn_tensor (*function)(kn_tensor, int));

#endif
