/* The attention kernels for Hopper's wgmma and tensor memory accelerator: which claims they take,
 * and their source, launch shape and arguments. Nothing here needs a GPU. */
#ifndef KILN_BACKEND_CUDA_ATTENTION_HOPPER_H
#define KILN_BACKEND_CUDA_ATTENTION_HOPPER_H

#include "backend/cuda/attention/plan.h"

#include "backend/cuda/attention/cu/hopper_arguments.cu"

/* See cu/hopper_pipeline.cu. */
typedef struct kn_hopper_tiling {
    int warpgroups, step, own_slots, resident_blocks;
    bool overlaps, takes_turns;
} kn_hopper_tiling;

typedef struct kn_hopper_kernel {
    kn_attention_kernel plain; /* that it stands in for; its tiling does not matter */
    kn_hopper_tiling tiling;
} kn_hopper_kernel;

/* Whether these kernels can stand in for the `count` of kn_attention_plan. If so, sets them. */
bool kn_hopper_plan(const kn_claim *claim, const kn_cuda_target *target,
                    const kn_attention_kernel *plain, int count, kn_hopper_kernel *kernels);

/* They need rows that start at multiples of 16 bytes. Whether that is known only at each call: */
bool kn_hopper_may_be_misaligned(const kn_claim *claim);
bool kn_hopper_is_aligned(const attention_arguments *arguments);

void kn_hopper_source(const kn_hopper_kernel *kernel, kn_text *source);
int kn_hopper_slots(const kn_hopper_kernel *kernel);
int kn_hopper_shared_bytes(const kn_hopper_kernel *kernel);
size_t kn_hopper_workspace_bytes(const kn_claim *claim);

static inline int kn_hopper_threads(const kn_hopper_kernel *kernel) {
    return 128 * (kernel->tiling.warpgroups + 1);
}

/* What a tensor map describes: 16-bit elements, which are copied in panels of 64 columns. */
typedef struct kn_tensor_panels {
    char *data;
    uint64_t sizes[4];   /* columns, rows, heads, batches */
    uint64_t strides[3]; /* of the last three, in bytes */
    int panel_rows;
} kn_tensor_panels;

typedef kn_status kn_tensor_map_encoder(tensor_map *map, const kn_tensor_panels *panels);

/* Fills in all but `common` and `counter`, which the caller has set. */
kn_status kn_hopper_arguments(const kn_hopper_kernel *kernel, kn_tensor_map_encoder *encode,
                              hopper_arguments *arguments);

int kn_hopper_blocks(const kn_hopper_kernel *kernel, const hopper_arguments *arguments,
                     const kn_cuda_target *target);

#endif
