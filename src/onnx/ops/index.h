/* Gather's reading of its indices, which are input 1, for the operators that are like it. */
#ifndef KILN_ONNX_OPS_INDEX_H
#define KILN_ONNX_OPS_INDEX_H

#include "onnx/run/operator.h"

/* `data` with the indices' axes in place of `axis`. */
kn_shape kn_onnx_gathered_shape(kn_onnx_call *call, const kn_shape *data, int axis);

/* The indices into an axis of this size, flattened and counted from the front. */
kn_tensor kn_onnx_gathered_list(kn_onnx_call *call, int64_t size);

#endif
