/* The state of an open WebGPU device, and the functions that the files of this back end share. */
#ifndef KILN_BACKEND_WEBGPU_DEVICE_H
#define KILN_BACKEND_WEBGPU_DEVICE_H

#include "backend/webgpu/library.h"
#include "backend/webgpu/shader.h"
#include "backend/webgpu/variant.h"
#include "base/error.h"
#include "base/threads.h"

#define KN_WEBGPU_MAX_PIPELINES 1024
#define KN_WEBGPU_MAX_IN_FLIGHT 16
#define KN_WEBGPU_WORD_BYTES 4 /* bindings and copies take whole ones */

typedef struct kn_webgpu_memory {
    WGPUBuffer buffer;
    uint64_t serial; /* never reused, unlike the addresses of this struct and the buffer */
} kn_webgpu_memory;

/* Copies go in pieces, so that a large tensor is never held twice in host memory. */
#define KN_WEBGPU_PIECE_BYTES ((size_t)16 << 20)

/* Host memory for one piece of an upload. It is mapped while the GPU does not need it. */
typedef struct kn_webgpu_staging {
    WGPUBuffer buffer;
    bool is_mapped;
} kn_webgpu_staging;

typedef struct kn_webgpu_pipeline {
    char *text;
    uint64_t hash, last_use;
    WGPUComputePipeline handle;
} kn_webgpu_pipeline;

/* `lock` is held around every call into wgpu. Its callbacks run inside those calls, so an error
 * always reaches the thread that caused it. */
typedef struct kn_webgpu {
    struct kn_webgpu *next;
    kn_mutex lock;
    WGPUDevice device;
    WGPUQueue queue;
    kn_limits limits;
    kn_shader_target target;
    size_t argument_alignment;
    double least_tuned_terms;   /* multiply-adds from which a GEMM is autotuned */
    double most_submitted_work; /* in one submission; see kn_shader */
    char description[sizeof(kn_adapter){0}.description];

    kn_error_slot error; /* the first since the last kn_webgpu_check */
    bool is_lost;

    WGPUSubmissionIndex in_flight[KN_WEBGPU_MAX_IN_FLIGHT];
    uint64_t submissions, last_serial;
    size_t queued_bytes; /* written through the queue since the last submission */
    kn_webgpu_staging staging[KN_WEBGPU_MAX_IN_FLIGHT + 1]; /* made as they are needed */
    WGPUBuffer readback;
    size_t readback_bytes;
    bool is_readback_mapped;
    kn_webgpu_memory no_workspace; /* fills the binding where a kernel needs none */

    kn_text prelude;
    WGPUBindGroupLayout layouts[KN_MAX_BUFFERS + 1]; /* by the number of storage buffers */
    kn_webgpu_pipeline pipelines[KN_WEBGPU_MAX_PIPELINES];
    uint64_t pipeline_uses, pipelines_built;
} kn_webgpu;

/* The type in which the device holds elements of `dtype`. */
kn_status kn_webgpu_stored_dtype(const kn_webgpu *gpu, kn_dtype dtype, kn_dtype *stored);

/* These need the lock. */

/* Fails with what wgpu reported since the last check, or if the device is lost. */
kn_status kn_webgpu_check(kn_webgpu *gpu, const char *activity);
/* Asks wgpu, which otherwise reports a loss only in the next call that fails. */
bool kn_webgpu_is_lost(kn_webgpu *gpu);
/* Finishes and releases the encoder. */
WGPUCommandBuffer kn_webgpu_finish(WGPUCommandEncoder encoder);
/* Makes a submission of each, and releases them. Submits none if an error is waiting. */
kn_status kn_webgpu_submit(kn_webgpu *gpu, const WGPUCommandBuffer *commands, size_t count);
/* Runs the callbacks of finished work, without waiting. */
kn_status kn_webgpu_poll(kn_webgpu *gpu);
kn_status kn_webgpu_drain(kn_webgpu *gpu);
kn_status kn_webgpu_create_buffer(kn_webgpu *gpu, size_t bytes, WGPUBufferUsage usage,
                                  WGPUBuffer *buffer);
/* Gives a new reference, and makes sure that `layouts[storage_count]` exists. */
kn_status kn_webgpu_find_pipeline(kn_webgpu *gpu, const char *text, int storage_count,
                                  WGPUComputePipeline *pipeline);

/* These take the lock; kn_backend describes them. */

kn_status kn_webgpu_allocate(void *device, size_t bytes, void **memory);
void kn_webgpu_release(void *device, void *memory);
kn_status kn_webgpu_upload(void *device, void *memory, kn_dtype dtype, const void *data,
                           size_t count);
kn_status kn_webgpu_download(void *device, void *memory, kn_dtype dtype, void *data, size_t count);
kn_status kn_webgpu_prepare(void *device, const kn_program *program, void **executable,
                            size_t *workspace_bytes);
size_t kn_webgpu_extra_bytes(const void *executable);
void kn_webgpu_discard(void *device, void *executable);
kn_status kn_webgpu_run(void *device, void *executable, const kn_run *run);
kn_status kn_webgpu_wait(void *device);

/* As kn_webgpu_prepare, but it tunes nothing: each kernel is written for its entry of `targets`. */
kn_status kn_webgpu_prepare_for(kn_webgpu *gpu, const kn_program *program,
                                const kn_shader_target *targets, void **executable,
                                size_t *workspace_bytes);

#endif
