/* What the attention operators share: the heads of a sequence, and rotary positions. */
#ifndef KILN_ONNX_OPS_NN_HEADS_H
#define KILN_ONNX_OPS_NN_HEADS_H

#include "onnx/run/checked.h"

/* [batch, length, heads * width] to [batch, heads, length, width], and back. */
kn_tensor kn_onnx_split_heads(kn_onnx_call *call, kn_tensor x, int64_t heads);
kn_tensor kn_onnx_join_heads(kn_tensor x);

/* Fails the call unless the three are by heads, with one batch and groups that divide the heads. */
bool kn_onnx_check_heads(kn_onnx_call *call, kn_tensor query, kn_tensor key, kn_tensor value);

/* Lets query i see only the keys up to i + past. `scores` is [batch, heads, queries, keys]. */
void kn_onnx_hide_later_keys(kn_attention_options *options, const kn_shape *scores,
                             kn_device device, int64_t past);

/* Turns pairs of the leading elements of each head of `x`: one pair for each of the cosines and
 * sines, which broadcast to [batch, 1, length, pairs]. */
kn_tensor kn_onnx_rotate(kn_tensor x, kn_tensor cosines, kn_tensor sines, bool interleaves);

#endif
