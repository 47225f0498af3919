/* Begins the source of a hand-written kernel, and finds its tensors. */
#include "backend/cuda/warp/source.h"

#include "backend/cuda/pointer.h"
#include "base/memory.h"

extern const char kn_cu_warp[];

#define FIRST_WITH_MMA 80
#define USUAL_SOURCE_BYTES 65536

bool kn_warp_has_format(kn_dtype dtype, const kn_cuda_target *target) {
    const bool is_narrow = dtype == KN_F16 || dtype == KN_BF16;
    return is_narrow ? target->architecture >= FIRST_WITH_MMA : dtype == KN_F32;
}

kn_warp_format kn_warp_format_of(kn_dtype dtype, const kn_cuda_target *target, bool allows_tf32) {
    if (dtype != KN_F32) return dtype == KN_F16 ? KN_WARP_F16 : KN_WARP_BF16;
    return allows_tf32 && target->architecture >= FIRST_WITH_MMA ? KN_WARP_TF32 : KN_WARP_F32;
}

void kn_define_warp_constants(kn_text *source, const kn_warp_constant *constants, size_t count) {
    for (size_t i = 0; i < count; i++)
        kn_text_append(source, "#define %s %d\n", constants[i].name, constants[i].value);
}

void kn_begin_warp_source(kn_text *source, kn_warp_format format, const kn_warp_constant *constants,
                          size_t count) {
    const kn_warp_constant formats[] = {{"FORMAT_F32", KN_WARP_F32},
                                        {"FORMAT_TF32", KN_WARP_TF32},
                                        {"FORMAT_F16", KN_WARP_F16},
                                        {"FORMAT_BF16", KN_WARP_BF16},
                                        {"FORMAT", (int)format}};
    kn_text_reserve(source, USUAL_SOURCE_BYTES);
    kn_define_warp_constants(source, formats, KN_COUNT_OF(formats));
    kn_define_warp_constants(source, constants, count);
    kn_text_append(source, "%s", kn_cu_warp);
}

char *kn_claim_address(const kn_claim_tensor *tensor, uint64_t address,
                       const uint64_t *parameters) {
    int64_t offset = tensor->offset;
    if (tensor->offset_parameter != KN_NO_PARAMETER)
        offset += (int64_t)parameters[tensor->offset_parameter];
    return kn_device_pointer(address + (uint64_t)offset * kn_dtype_size(tensor->dtype));
}
