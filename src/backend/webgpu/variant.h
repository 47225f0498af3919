/* Lets tests reach, on one adapter, the paths that other adapters take. */
#ifndef KILN_BACKEND_WEBGPU_VARIANT_H
#define KILN_BACKEND_WEBGPU_VARIANT_H

#include "kernel/backend.h"

/* A zeroed one is the adapter as it is. */
typedef struct kn_webgpu_variant {
    bool lacks_int64, lacks_f16;
    bool plans_as_discrete; /* splits work as for a large GPU */
    uint32_t max_workgroups;
    bool tunes;        /* although it is software, and small products too */
    bool widens_tiles; /* of every GEMM that fills one */
    double most_submitted_work;
    uint64_t most_saved_bytes;
} kn_webgpu_variant;

/* Like the back end's `open`, but may be called many times. */
kn_status kn_webgpu_open(int adapter, kn_webgpu_variant variant, void **device, kn_limits *limits);

uint64_t kn_webgpu_pipelines_built(void *device);

#endif
