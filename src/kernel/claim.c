/* The test of a claim's strides that most hand-written kernels need. */
#include "kernel/kernel.h"

bool kn_claim_tensor_is_dense(const kn_claim_tensor *tensor) {
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->dims[axis] != 1 && tensor->strides[axis] != stride) return false;
        stride *= tensor->dims[axis];
    }
    return tensor->offset == 0 && tensor->offset_parameter == KN_NO_PARAMETER;
}
