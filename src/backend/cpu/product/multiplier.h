/* One thread's state while it computes the tiles of a contraction. */
#ifndef KILN_BACKEND_CPU_PRODUCT_MULTIPLIER_H
#define KILN_BACKEND_CPU_PRODUCT_MULTIPLIER_H

#include "backend/cpu/product/contraction.h"

/* Where a block of `b` begins. */
typedef struct kn_block_start {
    const char *matrix;
    int64_t depth, column;
} kn_block_start;

typedef struct kn_multiplier {
    const kn_contraction *c;
    const kn_isa *isa;
    int64_t size; /* of a result */
    const kn_cpu_launch *launch;
    char *scratch, *tile;
    int64_t *row_offsets, *depth_offsets, *more_offsets;
    int64_t listed_depth;          /* where `depth_offsets` starts; -1 for nowhere */
    kn_block_start packed, summed; /* whose panels, and column sums or scales, the scratch holds */
    bool has_factors;              /* the summed columns have a zero point that is not 0 */

    /* The task. */
    const char *a, *b;
    int64_t batch;
    kn_position_run rows, columns;
    int64_t tile_stride;
    int64_t first; /* the position of the tile's first column in row 0 of its matrix */
} kn_multiplier;

/* Notes in `known` the task's block of `b` at this depth. False if that was there already. */
static inline bool kn_moves_to_block(kn_block_start *known, const kn_multiplier *m, int64_t depth) {
    const bool is_same =
        known->matrix == m->b && known->depth == depth && known->column == m->columns.start;
    *known = (kn_block_start){m->b, depth, m->columns.start};
    return !is_same;
}

/* The task's tile and that block, which is packed if need be. It has no `a` yet. */
kn_product_block kn_begin_block(kn_multiplier *m, kn_position_run depth, bool adds,
                                kn_lookahead *ahead);

/* Each computes the tile over a run of the depth that is not empty: from `row_offsets` as they are;
 * for a contraction that has a `tap_depth`; and as the first, for one that has a `gemm`. */
void kn_multiply_listed_rows(kn_multiplier *m, kn_position_run depth);
void kn_multiply_inside_border(kn_multiplier *m, kn_position_run depth);
void kn_multiply_encoded(kn_multiplier *m, kn_position_run depth);

#endif
