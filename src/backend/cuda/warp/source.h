/* What the hand-written kernels on cu/warp.cu share on the host. Nothing here needs a GPU. */
#ifndef KILN_BACKEND_CUDA_WARP_SOURCE_H
#define KILN_BACKEND_CUDA_WARP_SOURCE_H

#include "backend/cuda/target.h"
#include "base/text.h"
#include "kernel/kernel.h"

/* How products are computed: all but KN_WARP_F32 on tensor cores. */
typedef enum kn_warp_format { KN_WARP_F32, KN_WARP_TF32, KN_WARP_F16, KN_WARP_BF16 } kn_warp_format;

bool kn_warp_has_format(kn_dtype dtype, const kn_cuda_target *target);
kn_warp_format kn_warp_format_of(kn_dtype dtype, const kn_cuda_target *target, bool allows_tf32);

typedef struct kn_warp_constant {
    const char *name;
    int value;
} kn_warp_constant;

void kn_define_warp_constants(kn_text *source, const kn_warp_constant *constants, size_t count);

/* Defines the format and the constants, which include WARPS and RESIDENT_BLOCKS, and adds
 * cu/warp.cu. */
void kn_begin_warp_source(kn_text *source, kn_warp_format format, const kn_warp_constant *constants,
                          size_t count);

/* Of the element whose indices are all 0, given that of the tensor's buffer. */
char *kn_claim_address(const kn_claim_tensor *tensor, uint64_t address, const uint64_t *parameters);

#endif
