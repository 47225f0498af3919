/* Code generation for reduce kernels (sum, max) and row kernels (softmax, norms), which reduce a
 * row and then use the result at each of its elements.
 *
 * A power of two of threads, the lanes, share each output. Each accumulates every lanes-th position
 * of the reduced axis, and then they exchange and combine their sums. A reduce kernel may also cut
 * that axis into chunks: a first launch saves a partial result for each, and a second combines
 * those. The order of every sum is fixed by the shape. */
#ifndef KILN_BACKEND_CODEGEN_REDUCTION_H
#define KILN_BACKEND_CODEGEN_REDUCTION_H

#include "backend/codegen/source.h"

/* The identity element of `combine`, such as 0 for a sum. */
uint64_t kn_identity_bits(kn_op combine, kn_dtype dtype);

/* Reductions that depend on each other run in rounds: softmax takes the maximum in round 1 and the
 * sum in round 2. `known_after` is the round after which each instruction can be computed. */
typedef struct kn_rounds {
    int known_after[KN_MAX_INSTRUCTIONS];
    int count;
} kn_rounds;

/* The KN_OP_REDUCE instructions of one round. */
typedef struct kn_folds {
    int items[KN_MAX_INSTRUCTIONS];
    int count;
} kn_folds;

kn_rounds kn_rounds_of(const kn_kernel *kernel);
kn_folds kn_folds_of(const kn_kernel *kernel, const kn_rounds *order, int round);

/* Marks the full-level instructions that a loop over the reduced axis needs for these reductions,
 * and with `stores` for the full-level stores too. `is_needed` starts false. What `is_kept`, if
 * that is not NULL, needs no operands. */
void kn_mark_walked(const kn_kernel *kernel, const kn_folds *open, bool stores, const bool *is_kept,
                    bool *is_needed);

/* The rest writes the kernels for a language without vector loads or warp shuffles, such as
 * WGSL. */

#define KN_REDUCTION_THREADS 256

typedef struct kn_reduction_plan {
    int64_t groups; /* workgroups of KN_REDUCTION_THREADS, for each chunk */
    int64_t chunks;
    size_t workspace_bytes;
} kn_reduction_plan;

/* Adds the arguments outputs, extent, inner, lanes, lane_step, groups, chunks and chunk_extent.
 * `busy_threads` is how many threads fill the device; `coalesced_threads` is how many neighbours
 * should read neighbouring addresses. */
kn_reduction_plan kn_plan_reduction(kn_source *source, int64_t busy_threads,
                                    int64_t coalesced_threads);

/* The statements of one thread, which takes `items` positions at a time. The language's template
 * supplies `lane`, with the fields output, base, first, end, first_part, end_part, saves and
 * finishes, and the functions exchange(lane, wide, distance), load_part(lane, number, chunk) and
 * save_part(lane, number, wide).
 */
void kn_write_reduction(kn_source *source, int items);

#endif
