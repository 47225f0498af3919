/* A step is what one kernel of a program becomes on CUDA: perhaps a routine (see routine.h), and
 * then up to two generated kernels. It is not a training step. */
#ifndef KILN_BACKEND_CUDA_STEP_H
#define KILN_BACKEND_CUDA_STEP_H

#include "backend/cuda/codegen/code.h"
#include "backend/cuda/routine.h"

#define KN_CUDA_ARGUMENT_BYTES 4096
#define KN_CUDA_MOST_LAUNCHES 2

typedef struct kn_cuda_launch {
    kn_cuda_code code;
    /* For one call, and for a batch of elementwise calls; each only if some call needs it. */
    CUfunction function, batch_function;
    bool runs_only_in_batches, runs_in_batches;
} kn_cuda_launch;

typedef struct kn_cuda_step {
    const kn_kernel *kernel;
    kn_cuda_routine *routine;
    int result_buffer; /* where a routine's result goes; one past the last is in the workspace */
    kn_cuda_launch launches[KN_CUDA_MOST_LAUNCHES];
    int launch_count;
    /* The workspace has the routine's part, a buffer that is staged, and the launches' part. */
    size_t workspace_bytes, staged_bytes, counter_count;
} kn_cuda_step;

/* The addresses and parameters of one call. */
typedef struct kn_cuda_frame {
    CUdeviceptr buffers[KN_MAX_BUFFERS + 1]; /* the kernel's, and then the staged one */
    CUdeviceptr workspace;
    CUdeviceptr scratch[2]; /* the launches' part of the workspace, and the counters */
    uint64_t parameters[KN_MAX_PARAMETERS];
} kn_cuda_frame;

/* A launch's function, its one argument and its number of blocks. */
typedef struct kn_cuda_arguments {
    uint32_t words[KN_CUDA_ARGUMENT_BYTES / sizeof(uint32_t)];
    size_t word_count;
    uint32_t blocks;
    CUfunction function;
} kn_cuda_arguments;

/* Writes the step's code, and borrows the routine. Free the step even if this fails. */
kn_status kn_cuda_write_step(kn_cuda_step *step, const kn_cuda *cuda, const kn_kernel *kernel,
                             bool allows_tf32, kn_cuda_choice choice);
void kn_cuda_free_step(kn_cuda_step *step);

/* Gives each launch its function. */
kn_status kn_cuda_compile_steps(kn_cuda *cuda, kn_cuda_step *steps, int count, bool is_trial);

/* How many elementwise kernels like this one fit into a launch. */
int kn_cuda_batch_capacity(const kn_cuda_launch *launch);

/* Completes a frame that has the kernel's buffers. */
void kn_cuda_set_workspace(const kn_cuda_step *step, CUdeviceptr workspace, CUdeviceptr counters,
                           kn_cuda_frame *frame);

/* For one call. */
void kn_cuda_fill_arguments(const kn_cuda_step *step, int launch, uint32_t pass,
                            const kn_cuda_frame *frame, kn_cuda_arguments *arguments);

/* For a batch: it begins empty, and its members have the text of `first`. */
void kn_cuda_begin_batch(const kn_cuda_step *first, kn_cuda_arguments *arguments);
void kn_cuda_add_to_batch(const kn_cuda_step *step, int member, const kn_cuda_frame *frame,
                          kn_cuda_arguments *arguments);

/* These queue work. `overlaps` lets a kernel be set up on the GPU while the one before it still
 * runs (programmatic dependent launch). */
kn_status kn_cuda_queue_routine(const kn_cuda_step *step, const kn_cuda_frame *frame,
                                CUstream stream);
kn_status kn_cuda_queue_launch(const kn_cuda_launch *launch, kn_cuda_arguments *arguments,
                               CUstream stream, bool overlaps);
kn_status kn_cuda_queue_step(const kn_cuda_step *step, const kn_cuda_frame *frame, CUstream stream,
                             bool overlaps);

#endif
