/* What the back ends' hand-written kernels ask of a claim. */
#include "kernel/kernel.h"

bool kn_claim_tensor_is_dense(const kn_claim_tensor *tensor) {
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->dims[axis] != 1 && tensor->strides[axis] != stride) return false;
        stride *= tensor->dims[axis];
    }
    return tensor->offset == 0 && tensor->offset_parameter == KN_NO_PARAMETER;
}

kn_attention_extras kn_attention_extras_of(bool is_gradient, int input_count, double dropout) {
    const int required = is_gradient ? 6 : 3;
    const bool drops = dropout > 0;
    return (kn_attention_extras){.bias = input_count - drops > required ? required : 0,
                                 .kept = drops ? input_count - 1 : 0,
                                 .kept_scale = dropout < 1 ? 1 / (1 - dropout) : 0};
}

kn_attention_extras kn_claimed_attention_extras(const kn_claim *claim) {
    return kn_attention_extras_of(claim->kind == KN_CLAIM_ATTENTION_GRADIENT, claim->input_count,
                                  claim->settings[2]);
}
