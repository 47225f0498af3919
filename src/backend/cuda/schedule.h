/* A program's calls on CUDA: which share a launch (horizontal fusion), which piece of the workspace
 * each has, and which must wait for which, so that the others can be parallel branches of a graph.
 */
#ifndef KILN_BACKEND_CUDA_SCHEDULE_H
#define KILN_BACKEND_CUDA_SCHEDULE_H

#include "backend/cuda/step.h"

typedef struct kn_cuda_turn {
    size_t workspace_offset, counter_offset;
    /* Elementwise calls that share a launch form a list, and run at the turn of the first. */
    int next_in_batch; /* 0 after the last */
    bool follows;
} kn_cuda_turn;

typedef struct kn_cuda_schedule {
    const kn_program *program;
    kn_cuda_step *steps; /* for each kernel */
    kn_cuda_turn *turns; /* for each call; they start zeroed */
} kn_cuda_schedule;

static inline kn_cuda_step *kn_cuda_step_of(const kn_cuda_schedule *schedule, int call) {
    return &schedule->steps[schedule->program->calls[call].kernel];
}

/* Gives neighbouring calls different pieces of workspace and counters, so that they may run at
 * once. Returns the bytes of workspace that a run needs. */
size_t kn_cuda_share_workspace(const kn_cuda_schedule *schedule);

/* Links neighbouring elementwise calls that have the same text and do not depend on each other. */
kn_status kn_cuda_form_batches(const kn_cuda_schedule *schedule);

/* The call's addresses and parameters, where the run has got to. */
void kn_cuda_find_frame(const kn_cuda_schedule *schedule, int call, const kn_run *run,
                        const kn_cuda_lane *lane, kn_cuda_frame *frame);

/* Those of one of the call's launches, with the rest of its batch. It may change the frame. */
void kn_cuda_find_arguments(const kn_cuda_schedule *schedule, int call, int launch, uint32_t pass,
                            const kn_run *run, const kn_cuda_lane *lane, kn_cuda_frame *frame,
                            kn_cuda_arguments *arguments);

#define KN_CUDA_ORDER_WINDOW 64

/* The latest turns of a run, the newest first. A zeroed one has none. */
typedef struct kn_cuda_order {
    struct {
        int call;
        uint64_t after; /* bit d: it waits, directly or not, for the one d + 1 places before it */
    } recent[KN_CUDA_ORDER_WINDOW];
    int count;
} kn_cuda_order;

/* Adds the run's next turn, which stands for all of its batch. Bit d of the result says that it
 * must wait for the turn d + 1 places before it; none of those waits for another. */
uint64_t kn_cuda_add_turn(const kn_cuda_schedule *schedule, kn_cuda_order *order, int call);

#endif
