/* The table of SIMD micro-kernels that each instruction set provides, and their arguments. micro/
 * implements them once, over a vector width. */
#ifndef KILN_BACKEND_CPU_ISA_H
#define KILN_BACKEND_CPU_ISA_H

#include "backend/cpu/gemm.h"
#include "backend/cpu/step.h"

/* A copy of a grid of elements of `size` bytes. Strides are in elements. */
typedef struct kn_grid {
    int64_t rows, columns;
    int64_t to_row, to_column, from_row, from_column;
    size_t size;
} kn_grid;

/* A buffer as seen through an access. */
typedef struct kn_cpu_view {
    char *data;
    const kn_access *access;
    int64_t origin; /* address of position 0 */
    int64_t count;  /* of the buffer */
    size_t size;
} kn_cpu_view;

/* For i in order, combines the `width` elements from from[offsets[i]] on into those from
 * to[places[i] * pitch] on. KN_OP_SELECT overwrites. */
typedef struct kn_scattered_rows {
    char *to;
    const char *from;
    const int64_t *places, *offsets;
    int64_t count, width, pitch, size;
    kn_op combine;
    kn_fold_function *fold; /* NULL to add f32 */
} kn_scattered_rows;

/* y[i][j] = sum over p of x[i][p] * matrix[p][j]. Each has a dense axis, and a stride for the
 * other. For a matrix of floats, x and y are f32. For one of bytes, x is i16, y is i32, and the
 * zero point of column j, at j * zero_stride, is taken off. */
typedef struct kn_matvec_block {
    const char *x, *matrix, *zeros;
    float *y;
    int64_t x_stride, stride, y_stride, zero_stride;
    int64_t rows, columns, depth;
    /* Of a quantized matrix, whose x is as round_groups left it. */
    const float *x_scales, *scales;
    int64_t blocks; /* in the depth */
    float *room;    /* for int4: four times the groups of a row, and a vector more */
} kn_matvec_block;

typedef void kn_matvec_function(const kn_matvec_block *block);

#define KN_DEPTHWISE_PIXELS 8
#define KN_MAX_SLIDING_TAPS 7

/* A line of the image under the windows of KN_DEPTHWISE_PIXELS neighbouring results. Its pixel i is
 * at `address + i * step`, and exists if bit i of `inside` is set. The weights are [tap][channel].
 */
typedef struct kn_window_line {
    int64_t address;
    const float *weights;
    uint32_t inside;
} kn_window_line;

/* There is at least a vector of channels. The results are [pixel][channel]. */
typedef struct kn_depthwise_block {
    const float *image;
    float *results;
    const kn_window_line *lines;
    int64_t count, channels, step;
} kn_depthwise_block;

typedef void kn_depthwise_function(const kn_depthwise_block *block);

/* Winograd's F(4x4, 3x3) makes a 4x4 tile of results from a 6x6 patch of pixels and the kernel's
 * 3x3 taps. Each of those squares is transformed into 36 points. */
#define KN_TAPS_SIDE 3
#define KN_TILE_SIDE 4
#define KN_PATCH_SIDE 6
#define KN_POINTS 36

/* For the error bound, two more values of each square are multiplied and summed as its points are;
 * a plane holds one point or one such value for all channels. A square's energy is its sum of
 * squares, and the root of the product's is the scale of its rounding errors. The product of two
 * floors is at most the sum of |x| |w| of any result that the two squares give. */
#define KN_ENERGY KN_POINTS
#define KN_FLOOR (KN_POINTS + 1)
#define KN_PLANES (KN_POINTS + 2)

/* One of those three squares and its planes, for a run of channels. A plane has room for whole
 * vectors, in panels as a product's `b` has. */
typedef struct kn_square {
    int side;
    int extent[2];   /* the rows and columns of the tile that the image has */
    bool gives_taps; /* the results are taps, as in a weight gradient */
    int64_t channels;
    float *points;
    int64_t point_stride, panel_stride;
    float *pixels[KN_POINTS];     /* row after row */
    const struct kn_square *next; /* or NULL; to_points prefetches its pixels */
} kn_square;

#define KN_TAPS ((int64_t)KN_TAPS_SIDE * KN_TAPS_SIDE)

/* The widest block of a Winograd GEMM, and some of its columns as a bit for each. */
#define KN_MAX_WINOGRAD_COLUMNS 128
typedef struct kn_column_set {
    uint64_t words[KN_MAX_WINOGRAD_COLUMNS / 64];
} kn_column_set;

/* The planes of one row of such a block. */
typedef struct kn_product_row {
    float *points;
    int64_t point_stride;
    kn_column_set doubtful; /* the columns whose error may be too large */
    bool is_finite;         /* their energies are, and so their operands */
} kn_product_row;

/* What one tile adds to a row of a weight gradient. */
typedef struct kn_correlation {
    const kn_square *patch; /* whole vectors are readable */
    float tile[KN_TILE_SIDE * KN_TILE_SIDE];
    kn_column_set columns;
    bool of_magnitudes; /* add |x| |w| to the second KN_TAPS planes, and not x w to the first */
} kn_correlation;

#define KN_TILE_QUERIES 32

/* Attention scores as [keys][KN_TILE_QUERIES], before the scale, the cap, the bias and the band. */
typedef struct kn_score_tile {
    float *scores, *bias;   /* the bias may be NULL */
    float *largest, *total; /* for each query: a weight is exp(score - largest) / total */
    int keys, queries;
    int earliest, latest; /* query i sees the keys from i + earliest to i + latest */
    float scale, softcap; /* which may be 0 */
} kn_score_tile;

/* scores[i][j] = the product of query i and key j. Both are whole vectors, with zeros past `width`.
 * The queries and the scores have room for KN_MAX_STRIP more rows, and the scores for whole
 * vectors. */
typedef struct kn_key_block {
    const float *queries, *keys;
    float *scores;
    int64_t rows, key_count, width;
    int64_t pitch, key_stride, score_stride;
} kn_key_block;

/* One query's scores. The bias is -inf for a key that it does not see, and up to a whole vector. */
typedef struct kn_score_row {
    float *scores;
    const float *bias;
    int64_t keys;
    float scale, softcap;
    float largest, total;
} kn_score_row;

/* One input row that a row of a pool or a resize reads. */
typedef struct kn_tap {
    int64_t offset;
    float weight;
    int32_t label; /* how far it is from the start of its window */
} kn_tap;

#define KN_MIN_POOL_WIDTH 8
#define KN_MIN_BYTE_POOL_WIDTH 16

/* Each tap of a row stands for the `width` elements from x[offset] on. */
typedef struct kn_tap_table {
    const int64_t *starts; /* of each row's taps, and then their end */
    const kn_tap *taps;
    int64_t width;
} kn_tap_table;

struct kn_isa {
    int lanes, panel_vectors;

    /* By op; NULL where there is no vector form. Bool uses the i32 forms. */
    kn_step_function *f32[KN_OP_COUNT], *i32[KN_OP_COUNT], *u32[KN_OP_COUNT], *i64[KN_OP_COUNT];
    kn_step_function *at_least, *at_most;         /* of f32: a < b ? b : a, and b < a ? b : a */
    kn_step_function *round_trip[KN_DTYPE_COUNT]; /* KN_OP_NARROW, where that is one step */
    kn_step_function *const *linkable;            /* those that chains can have; then NULL */
    void (*run_chain)(const kn_link *links, int64_t blocks);
    kn_step_function *select, *select_long, *random;
    kn_step_function *gather_words; /* of 32 bits, and not guarded */
    kn_step_function *gather_rows;  /* of any type, with a period above 1 and no operand */
    kn_step_function *load_bytes;   /* bool or u8, widened */
    /* Casts among bool, i32, u32 and f32, and of i64 to and from i32 and f32; else NULL. */
    kn_step_function *(*find_cast)(kn_dtype to, kn_dtype from);
    /* Between a storage type and its compute type; NULL where the two are the same. */
    kn_step_function *widen[KN_DTYPE_COUNT], *narrow[KN_DTYPE_COUNT];
    kn_fold_function *fold_f32, *fold_i32;

    void (*copy_grid)(void *to, const void *from, const kn_grid *grid);
    /* Moves rows that are whole vectors apart together. */
    void (*close_gaps)(float *tile, int64_t rows, int64_t columns, int64_t stride);
    void (*read)(void *to, const kn_cpu_view *view, kn_position_run span);
    void (*write)(const kn_cpu_view *view, kn_position_run span, const void *from);
    void (*list_addresses)(int64_t *to, const kn_access *access, int64_t origin,
                           kn_position_run span);
    /* Adds to each address its i32 or i64 index, clamped below `limit`, times `stride`. */
    void (*add_indices)(int64_t *addresses, const kn_cpu_view *indices, kn_position_run span,
                        int64_t limit, int64_t stride);
    void (*scatter_rows)(const kn_scattered_rows *rows);

    void (*multiply)(const kn_product_block *block);
    /* For depthwise convolutions, the same with a[... + j]: each column has its own left
     * operand. */
    void (*multiply_channelwise)(const kn_product_block *block);
    /* For operands that are dense along the depth: b[p][j] is at p + j * b_row_stride, there are no
     * depth offsets or panels, and `vectors` counts single columns. */
    void (*multiply_by_dots)(const kn_product_block *block);
    /* For a few columns, which `vectors` counts singly, so vectors run along the depth instead:
     * b[p][j] is at p + j * depth, and each vector's worth of depth offsets is consecutive. */
    void (*multiply_narrow)(const kn_product_block *block);
    /* By the stride less 1, and by the taps of a line; NULL for most. */
    kn_depthwise_function *depthwise[2][KN_MAX_SLIDING_TAPS + 1];
    const kn_gemm_config *const *gemms;                               /* NULL after the last */
    kn_recode_function *recode[KN_ENCODING_COUNT][KN_ENCODING_COUNT]; /* to, from */
    void (*interleave)(const kn_interleaving *interleaving);
    void (*add_integer_terms)(const kn_integer_terms *terms);
    /* By the matrix's encoding, for one that is dense along p, along j, and quantized; or NULL. */
    kn_matvec_function *matvec_by_dots[KN_ENCODING_COUNT], *matvec_by_rows[KN_ENCODING_COUNT],
        *matvec_by_groups[KN_ENCODING_COUNT];
    /* For the int4 GEMV, which needs at least lanes / 4 groups: rearranges what round_groups left.
     * Each lanes / 4 groups, or fewer at the end of a row, take five vectors. */
    void (*cut_into_chunks)(char *to, const int16_t *x, const float *scales, int64_t rows,
                            int64_t groups);
    void (*round_groups)(int16_t *to, float *scales, const float *x, int64_t groups, int bits);
    /* to[strip][p][i] = a[strip's row i, p], for the block's rows. */
    void (*pack_strips)(float *to, const kn_product_block *block);

    /* Sums weight * x over each row's taps, in their order. `y` is the first of the rows. */
    void (*blend_rows)(float *y, const float *x, const kn_tap_table *table, kn_position_run rows);
    /* These two need KN_MIN_POOL_WIDTH. The last NaN or else the first largest, and its label if
     * `labels` is not NULL. */
    void (*max_rows)(float *y, uint8_t *labels, const float *x, const kn_tap_table *table,
                     kn_position_run rows);
    /* Max pooling's gradient: sums x where its label is the tap's. */
    void (*route_rows)(float *y, const float *x, const uint8_t *labels, const kn_tap_table *table,
                       kn_position_run rows);
    /* The largest of u8 or i8; needs KN_MIN_BYTE_POOL_WIDTH. */
    void (*max_byte_rows)(int8_t *y, const int8_t *x, bool is_signed, const kn_tap_table *table,
                          kn_position_run rows);

    /* Winograd's forward transform of one square. */
    void (*to_points)(const kn_square *square);
    /* The inverse transform, to taps or a tile. The pixels may be the first planes. */
    void (*from_points)(const kn_square *square);
    /* Drops the columns whose errors are small beside their floor. With `has_taps`, what the first
     * two sets of KN_TAPS planes show of each tap's sum of |x| |w| counts too. */
    void (*keep_doubtful)(kn_product_row *row, bool has_taps);
    /* Sets KN_TAPS planes to 0 in the doubtful columns. */
    void (*clear_taps)(const kn_product_row *row, int64_t first_plane);
    kn_column_set (*nonzero_channels)(const kn_square *patch);
    void (*correlate)(const kn_product_row *row, const kn_correlation *term);

    /* One step of an online softmax: takes the tile into `largest` and `total`, rescales the
     * earlier `sums` to match, and leaves exp(score - largest) in the tile. */
    void (*fold_scores)(const kn_score_tile *tile, float *sums, int64_t sum_rows);
    /* Turns the scores into weights, and the weights' gradients into those of the raw scores. */
    void (*differentiate_scores)(const kn_score_tile *tile, float *gradients, const float *means);
    /* Zeroes row i of a tile where bit i of the query's word is clear, and scales the rest. */
    void (*drop_scores)(float *tile, const uint32_t *kept, int keys, float scale);
    void (*score_keys)(const kn_key_block *block);
    /* Finds `largest`, leaves exp(score - largest) in the row, and sums those into `total`. */
    void (*weigh_keys)(kn_score_row *row);
    /* To f16 or bf16, from dense rows. */
    void (*narrow_grid)(uint16_t *to, const float *from, const kn_grid *grid, kn_dtype dtype);
};

/* Narrow GEMMs take more rows, to keep enough accumulators in flight. */
static inline int kn_strip_rows(const kn_isa *isa, int64_t vectors) {
    return 2 * vectors <= isa->panel_vectors ? KN_MAX_STRIP : 6;
}

extern const kn_isa kn_isa_portable, kn_isa_avx2, kn_isa_avx512;

/* What KILN_CPU_ISA names: a table, and which of its optional instructions may run. */
typedef struct kn_processor {
    const char *name;
    const kn_isa *isa;
    unsigned features;
} kn_processor;

#define KN_MAX_PROCESSORS 7

/* Those that this machine can stand for, slowest first. Returns their number. */
int kn_list_processors(const kn_processor *processors[KN_MAX_PROCESSORS]);

/* The fastest one that KILN_CPU_ISA allows. */
kn_status kn_choose_processor(const kn_processor **processor);

/* Returns the mode to give to kn_restore_float_mode. Kernels round to nearest, trap on
 * nothing, and take denormals as zero. */
uint64_t kn_enter_kernel_float_mode(void);
void kn_restore_float_mode(uint64_t mode);

#endif
