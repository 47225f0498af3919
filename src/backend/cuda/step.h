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
    CUfunction function;
    int batch_capacity; /* if not 0, the function runs that many elementwise kernels */
} kn_cuda_launch;

typedef struct kn_cuda_step {
    const kn_kernel *kernel;
    kn_cuda_routine *routine;
    int result_buffer; /* where a routine's result goes; one past the last is in the workspace */
    kn_cuda_launch launches[KN_CUDA_MOST_LAUNCHES];
    int launch_count;

    size_t workspace_bytes, workspace_offset;
    size_t counter_count, counter_offset;

    /* Elementwise kernels that share a launch form a list, and run at the turn of the first. */
    struct kn_cuda_step *next_in_batch;
    bool follows;
} kn_cuda_step;

/* The addresses and parameters of one run. */
typedef struct kn_cuda_frame {
    const kn_slot *slots;
    void *const *regions;
    const uint64_t *parameters;
    CUdeviceptr workspace, counters;
} kn_cuda_frame;

/* A launch's one argument and its number of blocks. */
typedef struct kn_cuda_arguments {
    uint32_t words[KN_CUDA_ARGUMENT_BYTES / sizeof(uint32_t)];
    size_t word_count;
    uint32_t blocks;
} kn_cuda_arguments;

/* Writes the step's code, and borrows the routine. Free the step even if this fails. */
kn_status kn_cuda_write_step(kn_cuda_step *step, const kn_cuda *cuda, const kn_kernel *kernel,
                             bool allows_tf32, kn_cuda_choice choice);
void kn_cuda_free_step(kn_cuda_step *step);

/* Gives each launch its function. */
kn_status kn_cuda_compile_steps(kn_cuda *cuda, kn_cuda_step *steps, int count, bool is_trial);

/* How many elementwise kernels like this one fit into a launch. */
int kn_cuda_batch_capacity(const kn_cuda_launch *launch);

/* The addresses of the kernel's buffers, and after them that of the workspace which no routine
 * took. */
void kn_cuda_find_buffers(const kn_cuda_step *step, const kn_cuda_frame *frame,
                          CUdeviceptr *buffers);

/* Of the step's batch if `is_batched`, else of the step alone. */
void kn_cuda_fill_arguments(const kn_cuda_step *step, int launch, uint32_t pass,
                            const kn_cuda_frame *frame, bool is_batched,
                            kn_cuda_arguments *arguments);

/* These queue work, and need the device's lock. `overlaps` lets a kernel be set up on the GPU while
 * the one before it still runs (programmatic dependent launch). */
kn_status kn_cuda_queue_routine(const kn_cuda_step *step, const kn_cuda_frame *frame,
                                CUstream stream);
kn_status kn_cuda_queue_launch(const kn_cuda_launch *launch, kn_cuda_arguments *arguments,
                               CUstream stream, bool overlaps);
kn_status kn_cuda_queue_step(const kn_cuda_step *step, const kn_cuda_frame *frame, bool is_batched,
                             CUstream stream, bool overlaps);

#endif
