/* Writes reduce and row kernels.
 *
 * A power of two of threads, the lanes, share each output. Each folds every lanes-th position of
 * the extent, and then they exchange and combine their sums. A reduce kernel may also cut the
 * extent into chunks: a first launch saves one part for each, and a second folds the parts. The
 * order of every sum is fixed by the shape. */
#ifndef KILN_BACKEND_CODEGEN_REDUCTION_H
#define KILN_BACKEND_CODEGEN_REDUCTION_H

#include "backend/codegen/source.h"

#define KN_REDUCTION_THREADS 256

typedef struct kn_reduction_plan {
    int64_t groups; /* of KN_REDUCTION_THREADS, for each chunk */
    int64_t chunks;
    size_t workspace_bytes;
} kn_reduction_plan;

/* Adds the arguments outputs, extent, inner, lanes, lane_step, groups, chunks and chunk_extent.
 * `busy_threads` is how many threads fill the device; `coalesced_threads` is how many neighbours
 * should read neighbouring addresses. */
kn_reduction_plan kn_plan_reduction(kn_source *source, int64_t busy_threads,
                                    int64_t coalesced_threads);

/* The statements of one thread. The language's template supplies `lane`, with the fields output,
 * base, first, end, first_part, end_part, saves and finishes, and the functions
 * exchange(lane, wide, distance), load_part(lane, number, chunk) and save_part(lane, number, wide).
 */
void kn_write_reduction(kn_source *source);

#endif
