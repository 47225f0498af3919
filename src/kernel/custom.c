/* Describes a custom op's claim in the terms that the user's kernel sees, and says whether a
 * back end can run it. */
#include "kernel/custom.h"

#include "base/shape.h"

kn_custom_work kn_custom_work_of(const kn_claim *claim,
                                 kn_custom_type types[KN_MAX_CLAIM_TENSORS]) {
    const kn_custom_kernels *kernels = claim->definition;
    for (int i = 0; i < claim->input_count + claim->output_count; i++) {
        const kn_claim_tensor *tensor = &claim->tensors[i];
        types[i] = (kn_custom_type){tensor->dtype, kn_shape_of(tensor->dims, (size_t)tensor->rank)};
    }
    kn_custom_work work = {.input_types = types,
                           .output_types = types + claim->input_count,
                           .input_count = (size_t)claim->input_count,
                           .output_count = (size_t)claim->output_count,
                           .settings = claim->settings,
                           .setting_count = (size_t)claim->setting_count,
                           .user = kernels->options.user};
    work.end = kernels->options.count_items ? kernels->options.count_items(&work)
                                            : kn_shape_count(work.output_types->shape);
    return work;
}

bool kn_custom_fits(const kn_claim *claim, bool is_for_gpu) {
    kn_custom_type types[KN_MAX_CLAIM_TENSORS];
    const kn_custom_work work = kn_custom_work_of(claim, types);
    const int64_t most = is_for_gpu ? INT32_MAX : INT64_MAX;
    for (int i = 0; i < claim->input_count + claim->output_count; i++) {
        const kn_dtype dtype = types[i].dtype;
        if (!kn_claim_tensor_is_dense(&claim->tensors[i]) ||
            kn_shape_count(types[i].shape) > most ||
            (is_for_gpu && dtype != KN_F32 && dtype != KN_I32 && dtype != KN_U32)) {
            return false;
        }
    }
    return work.end > 0 && work.end <= most;
}
