/* Which fused attention kernels run a claim, with their source, launch shape and arguments. Nothing
 * here needs a GPU, so the tests can run it anywhere. */
#ifndef KILN_BACKEND_CUDA_ATTENTION_PLAN_H
#define KILN_BACKEND_CUDA_ATTENTION_PLAN_H

#include "backend/cuda/warp/source.h"

#include "backend/cuda/attention/cu/attention_arguments.cu"

typedef enum kn_attention_pass {
    KN_ATTENTION_FORWARD,
    KN_ATTENTION_QUERY_GRADIENT,
    KN_ATTENTION_KEY_GRADIENT
} kn_attention_pass;

/* Warps in a block, 16-row strips in a warp, and rows streamed at a time: see
 * cu/attention_tiles.cu. */
typedef struct kn_attention_tiling {
    int warps, strips, step;
    bool keeps_fragments;
    int resident_blocks; /* on one multiprocessor, which bounds the registers */
} kn_attention_tiling;

/* All that a kernel's source depends on. */
typedef struct kn_attention_kernel {
    kn_attention_pass pass;
    kn_warp_format format;
    bool splits_operands; /* f32 as three TF32 products */
    /* The head size, rounded up to a multiple of 16. */
    int head;
    bool has_bias, has_f32_bias;
    bool has_key_bias; /* the same for every query, as a padding mask is */
    bool has_dropout, has_softcap;
    bool finds_dk, finds_dv; /* of KN_ATTENTION_KEY_GRADIENT */
    kn_attention_tiling tiling;
} kn_attention_kernel;

#define KN_ATTENTION_MAX_KERNELS 3

/* The kernels in the order of their launch, and how many there are: 0 for a claim that is declined,
 * which does not depend on `allows_tf32`. */
int kn_attention_plan(const kn_claim *claim, const kn_cuda_target *target, bool allows_tf32,
                      kn_attention_kernel kernels[KN_ATTENTION_MAX_KERNELS]);

/* Defines the kernel's features and these constants of its tiling, and adds what all share. */
void kn_begin_attention_source(const kn_attention_kernel *kernel, const kn_warp_constant *tiling,
                               size_t count, kn_text *source);

void kn_attention_source(const kn_attention_kernel *kernel, kn_text *source);
int kn_attention_shared_bytes(const kn_attention_kernel *kernel);
int64_t kn_attention_blocks(const kn_attention_kernel *kernel, const kn_claim *claim);
size_t kn_attention_workspace_bytes(const kn_claim *claim);

/* `addresses` holds that of each tensor's buffer, in the claim's order. */
attention_arguments kn_attention_arguments(const kn_claim *claim, const uint64_t *addresses,
                                           const uint64_t *parameters, uint64_t workspace);

#endif
