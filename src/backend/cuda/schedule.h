/* Which steps share a launch (horizontal fusion), and which must wait for which, so that the others
 * can be parallel branches of a CUDA graph. */
#ifndef KILN_BACKEND_CUDA_SCHEDULE_H
#define KILN_BACKEND_CUDA_SCHEDULE_H

#include "backend/cuda/step.h"

/* Links neighbouring elementwise kernels that have the same text and do not depend on each
 * other. */
void kn_cuda_form_batches(const kn_program *program, kn_cuda_step *steps);

/* Gives neighbouring steps different pieces of workspace and counters, so that they may run at
 * once. Returns the bytes of workspace that a run needs. */
size_t kn_cuda_share_workspace(const kn_program *program, kn_cuda_step *steps);

/* Step i waits for steps[first[i]] to steps[first[i + 1] - 1], none of which waits for another of
 * them. The first step of a batch stands for all of it. */
typedef struct kn_cuda_order {
    size_t *first;
    KN_VECTOR(int) steps;
} kn_cuda_order;

/* Free the order even if this fails. */
kn_status kn_cuda_find_order(const kn_program *program, const kn_cuda_step *steps,
                             kn_cuda_order *order);
void kn_cuda_free_order(kn_cuda_order *order);

#endif
