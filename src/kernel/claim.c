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

static int64_t reach_within(double window, int64_t length) {
    return (window > 0 && window < (double)length ? (int64_t)window : length) - 1;
}

kn_attention_band kn_claimed_attention_band(const kn_claim *claim) {
    const double window = claim->settings[KN_ATTENTION_WINDOW];
    const int64_t queries = claim->tensors[0].dims[2], keys = claim->tensors[1].dims[2];
    const bool is_causal = claim->settings[KN_ATTENTION_IS_CAUSAL] != 0;
    return (kn_attention_band){reach_within(window, queries),
                               is_causal ? 0 : reach_within(window, keys)};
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
                                  claim->settings[KN_ATTENTION_DROPOUT]);
}
