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

#define KN_WINDOW_AXES 3

/* One axis of a convolution: tap t of row i meets pixel first + i * row_step + t * tap_step of an
 * image of this size. */
typedef struct kn_window_axis {
    int64_t rows, taps, first, row_step, tap_step, size;
} kn_window_axis;

/* The share of a convolution's terms whose pixel exists. */
double kn_share_inside(const kn_window_axis axes[KN_WINDOW_AXES]);

struct kn_contraction {
    int64_t batches, m, n, k; /* k may be 0 */
    int64_t b_column_stride, c_column_stride;
    bool is_channelwise; /* f32 only: a's address also has + j, and whole vectors are readable */
    bool is_partial;     /* other contractions give the rest of the kernel's positions */
    kn_encoding a_encoding, b_encoding;
    /* If not 0, `a` has no border, and the depth is taps of so many elements. */
    int64_t tap_depth;
    kn_window_axis window[KN_WINDOW_AXES];
    kn_grouped_axis grouped_axis;
    const int32_t *group_ends; /* set for each run, with `m` as the most rows of a group */

    /* The rest is set by kn_contraction_plan. Only `gemm`, `splits`, `depth_block`, `uses_dots` and
     * `is_narrow` affect the order of a sum, and none depends on the threads. */
    const kn_gemm_config *gemm; /* NULL if both operands are f32, or f64 */
    int64_t splits, split_depth, depth_block;
    int64_t row_block, column_block;
    int threads, strip, panel; /* the columns of a panel */
    bool packs_a, packs_b;
    bool uses_dots; /* too thin to repay packing, and dense along the depth */
    bool is_narrow; /* its columns would leave most of a vector empty */
    bool is_direct; /* the epilogue is a plain store, so tiles are computed in its buffer */
    bool is_staged; /* results wait in shared memory for kn_contraction_finish */
    size_t tile_at, b_at, a_at, offsets_at, extras_at, border_at, part_at, scratch_bytes;

    kn_access a_batch, a_rows, a_depth, b_batch, b_depth, c_batch, c_rows;
    kn_access a_words; /* `a_depth` in words, for a `gemm` that reads `a` in place */
};

/* All accesses are a single position at address 0. */
void kn_contraction_clear(kn_contraction *contraction);

/* Of the kernel's buffers `a` and `b`. */
void kn_set_encodings(kn_contraction *contraction, const kn_kernel *kernel, int a, int b);
const kn_gemm_config *kn_choose_gemm(const kn_contraction *contraction, const kn_cpu_kernel *plan);

/* Of operand 0 or 1, and its column `index`. */
int32_t kn_zero_point(const kn_kernel *kernel, char *const *buffers, int side, int64_t index);

/* The left operand of a quantized matmul: the shared memory that it needs, the job that puts it
 * there, and its scales. */
uint64_t kn_rounded_bytes(const kn_kernel *kernel);
const char *kn_round_rows(kn_cpu_launch *launch);
float *kn_rounded_scales(const kn_cpu_launch *launch);

/* The scratch that a `gemm` needs for zero points or scales. */
int64_t kn_extra_words(const kn_contraction *contraction, const kn_isa *isa);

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

/* So much of the depth, as it is packed. */
static inline int64_t kn_packed_words(const kn_contraction *contraction, int64_t depth) {
    const kn_gemm_config *gemm = contraction->gemm;
    if (!gemm) return depth;
    const int64_t unit = KN_MAX(gemm->depth_unit, 1);
    return kn_ceil_div(depth, unit * kn_elements_in_word(gemm->b)) * unit;
}

/* A block of the matrix at `b`, as [panel][word][column]. */
void kn_pack_panels(const kn_contraction *contraction, const kn_isa *isa, float *to, const char *b,
                    kn_position_run depth, kn_position_run columns);

/* Sets the plan's `kept_buffer` to `b`, if this contraction might keep that packed. Each run must
 * then call kn_kept_panels before it reads `b`. */
void kn_plan_keeping(kn_cpu_kernel *plan, const kn_contraction *contraction, int a, int b);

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
bool kn_suits_matvec(const kn_cpu_kernel *plan);
kn_status kn_plan_matvec(kn_cpu_kernel *plan);

bool kn_is_depthwise(const kn_kernel *kernel);

/* The part of kn_plan_conv for most depthwise ones. */
bool kn_suits_sliding(const kn_cpu_kernel *plan);
void kn_plan_sliding(kn_cpu_kernel *plan);

/* Rows of `a` that are packed at a time: whole strips of either height. */
#define KN_PACKED_ROWS 48

static inline int64_t kn_packed_rows(const kn_contraction *contraction) {
    return KN_PACKED_ROWS / contraction->strip * (int64_t)contraction->strip;
}

/* An odd number of cache lines, so that the rows fall into all sets of the cache. */
static inline int64_t kn_packed_row_stride(int64_t words) {
    const int64_t line = KN_ALIGNMENT / 4;
    return (kn_ceil_div(words, line) | 1) * line;
}

#endif
