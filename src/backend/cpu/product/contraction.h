/* A contraction is the CPU's general GEMM: a batch of matrix products whose operands are found
 * through strided accesses. Matmul, convolution and its two gradients are all of this form:
 *   c[batch][i][j] = sum over p of a[a_batch + a_rows(i) + a_depth(p)]
 *                                * b[b_batch + b_depth(p) + j * b_column_stride]
 * and the result's position is c_batch + c_rows(i) + j * c_column_stride. */
#ifndef KILN_BACKEND_CPU_PRODUCT_CONTRACTION_H
#define KILN_BACKEND_CPU_PRODUCT_CONTRACTION_H

#include "backend/cpu/kernel.h"

/* In a grouped GEMM, each batch has its own run of the rows or of the depth. */
typedef enum kn_grouped_axis {
    KN_NO_GROUPS,
    KN_GROUPS_OF_ROWS,
    KN_GROUPS_OF_DEPTH
} kn_grouped_axis;

struct kn_contraction {
    int64_t batches, m, n, k; /* k may be 0 */
    int64_t b_column_stride, c_column_stride;
    bool is_channelwise; /* f32 only: a's address also has + j, and whole vectors are readable */
    bool is_partial;     /* other contractions give the rest of the kernel's positions */
    kn_grouped_axis grouped_axis;
    const int32_t *group_ends; /* set for each run, with `m` as the most rows of a group */

    /* The rest is set by kn_contraction_plan. Only `splits`, `depth_block`, `uses_dots` and
     * `is_narrow` affect the order of a sum, and none depends on the threads. */
    int64_t splits, split_depth, depth_block;
    int64_t row_block, column_block;
    int threads, strip;
    bool packs_a, packs_b;
    bool uses_dots; /* too thin to repay packing, and dense along the depth */
    bool is_narrow; /* its columns would leave most of a vector empty */
    bool is_direct; /* the epilogue is a plain store, so tiles are computed in its buffer */
    bool is_staged; /* results wait in shared memory for kn_contraction_finish */
    size_t tile_at, b_at, a_at, offsets_at, scratch_bytes;

    kn_access a_batch, a_rows, a_depth, b_batch, b_depth, c_batch, c_rows;
};

/* All accesses are a single position at address 0. */
void kn_contraction_clear(kn_contraction *contraction);

/* Chooses the blocks, and raises the plan's threads, scratch and shared bytes to what they need.
 * Staged results are at the start of the shared memory. */
void kn_contraction_plan(kn_contraction *contraction, kn_cpu_kernel *plan);

/* Multiplies, and unless the results are staged runs the epilogue. `b` is a buffer of the kernel.
 */
void kn_contraction_run(const kn_contraction *contraction, kn_cpu_launch *launch, const char *a,
                        int b);

/* The same for an operand `b` anywhere in memory, with the launch's `kept_panels` as they are. */
void kn_contraction_multiply(const kn_contraction *contraction, kn_cpu_launch *launch,
                             const char *a, const char *b);

static inline kn_position_run kn_group_run(const kn_contraction *contraction, int64_t group) {
    const int64_t start = group ? contraction->group_ends[group - 1] : 0;
    return (kn_position_run){start, contraction->group_ends[group] - start};
}

static inline int64_t kn_panel_columns(const kn_contraction *contraction, const kn_isa *isa) {
    return KN_MIN((int64_t)isa->lanes * isa->panel_vectors, contraction->column_block);
}

/* A block of the matrix at `b`, as [panel][depth][column]. */
void kn_pack_panels(const kn_contraction *contraction, const kn_isa *isa, float *to, const float *b,
                    kn_position_run depth, kn_position_run columns);

/* All of `b` in that form, if it is worth keeping between runs and memory allows; else NULL. */
const float *kn_kept_panels(const kn_contraction *contraction, kn_cpu_launch *launch, int b);

/* Runs the epilogue over staged results. */
void kn_contraction_finish(const kn_contraction *contraction, kn_cpu_launch *launch);

/* The same for any GEMM whose partial sums lie one after the other in the shared memory. */
void kn_finish_partial_sums(kn_cpu_launch *launch, int64_t splits);

/* Whether the epilogue just stores the GEMM's result, dense and in f32. */
bool kn_only_stores_product(const kn_kernel *kernel);

static inline bool kn_is_same_in_every_batch(const kn_matrix *matrix) {
    for (int i = 0; i < matrix->batch.rank; i++) {
        if (matrix->batch.size[i] > 1 && matrix->batch.stride[i] != 0) return false;
    }
    return true;
}

/* The part of kn_plan_matmul for a few vectors and a matrix. */
bool kn_suits_matvec(const kn_kernel *kernel);
kn_status kn_plan_matvec(kn_cpu_kernel *plan);

/* Rows of `a` that are packed at a time: whole strips of either height. */
#define KN_PACKED_ROWS 48

#endif
