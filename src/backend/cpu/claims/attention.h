/* Fused attention for the CPU, in tiles as FlashAttention is, so without the whole matrix of
 * scores: what the forward, the backward and the decoding kernel share. They compute in f32, and
 * convert f16 and bf16 as they copy.
 *
 * In the first two, a thread holds the keys and values of one group as `rows`, and one block of
 * queries at a time as `columns`: transposed, so that a vector runs over queries and no sum crosses
 * its lanes. */
#ifndef KILN_BACKEND_CPU_CLAIMS_ATTENTION_H
#define KILN_BACKEND_CPU_CLAIMS_ATTENTION_H

#include "backend/cpu/kernel.h"

#include <math.h>

#define KN_TILE_KEYS (3 * KN_KEYS_IN_WORD)

/* The first tensors of both claims. */
enum { KN_ATTENTION_Q, KN_ATTENTION_K, KN_ATTENTION_V };

/* One thread's work. Its arrays lie in the thread's scratch. */
typedef struct kn_attention {
    const kn_cpu_kernel *plan;
    const kn_cpu_launch *launch; /* NULL while the scratch is only measured */
    char *scratch;
    size_t scratch_bytes;
    const kn_claim_tensor *tensors;
    kn_attention_extras extras;
    kn_attention_band band;
    int64_t batch, heads, groups, queries, keys, width, value_width;
    int64_t query_blocks;
    int64_t pitch;                       /* of all rows: whole vectors that hold either width */
    int64_t *ones, *pitches, *tile_rows; /* the multiples of 1, `pitch` and KN_TILE_QUERIES */
    int64_t packed_group;                /* counted over the batch; -1 for none */
    float *key_rows, *value_rows, *query_columns;
    int64_t head; /* of the present block, counted over the batch */
    kn_position_run block;
    kn_score_tile tile;
} kn_attention;

/* Whether the kernels that work on tiles take it. */
bool kn_attention_suits_tiles(const kn_claim *claim);

kn_status kn_plan_decoding(kn_cpu_kernel *plan);

/* `launch` and `worker` may be NULL, to learn the sizes and `scratch_bytes`. The first reserves no
 * arrays. */
kn_attention kn_attention_describe(const kn_cpu_kernel *plan, const kn_cpu_launch *launch,
                                   const kn_worker *worker);
kn_attention kn_attention_begin(const kn_cpu_kernel *plan, const kn_cpu_launch *launch,
                                const kn_worker *worker);

/* Scratch for so many rows and the micro-kernel's spare ones. */
float *kn_attention_reserve(kn_attention *work, int64_t rows, int64_t pitch);

/* The same for offsets: 0, step, 2 * step and so on. */
int64_t *kn_attention_multiples(kn_attention *work, int64_t step, int64_t count);

/* The estimated cost of one matmul over all the scores. */
double kn_attention_cycles(const kn_attention *work);

/* A grid's copy from f32, f16 or bf16, in which `to` has dense rows or at most KN_TILE_QUERIES. */
void kn_load_floats(const kn_isa *isa, float *to, const char *from, kn_dtype dtype, kn_grid grid);

/* The start of a row of one head or group, which is counted over the batch. */
char *kn_attention_row(const kn_attention *work, int tensor, int64_t head, int64_t row);

/* A span of rows of one head or group, counted over the batch, to or from the scratch. */
typedef enum kn_attention_move {
    KN_LOAD_ROWS,
    KN_LOAD_COLUMNS,
    KN_STORE_ROWS,
    KN_STORE_COLUMNS
} kn_attention_move;
void kn_attention_copy(const kn_attention *work, kn_attention_move move, int tensor, int64_t head,
                       kn_position_run rows, float *packed);

/* Makes this the present block, with empty statistics. */
void kn_attention_enter_block(kn_attention *work, int64_t head, int64_t block);

/* The first tile with a key that the present block may see. */
int64_t kn_attention_first_tile(const kn_attention *work);

/* The keys of a tile that the present block may see; none after the last such tile. */
kn_position_run kn_attention_tile_keys(const kn_attention *work, int64_t tile);

/* Fills `work->tile` for these keys. */
void kn_attention_score(kn_attention *work, kn_position_run keys);

/* Applies dropout, if there is any, to a tile of these keys. */
void kn_attention_drop(const kn_attention *work, kn_position_run keys, float *tile);

/* The GEMM micro-kernel, for a block whose `b` and `c` have so many columns in use. */
void kn_attention_multiply(const kn_attention *work, kn_product_block *block, int64_t columns);

static inline float kn_log_sum_exp(float largest, float total) {
    return total == 0 ? INFINITY : largest + logf(total);
}

/* tile[key][query] = the product of the key's row and the query's column. */
void kn_rows_by_columns(const kn_attention *work, float *tile, const float *rows,
                        kn_position_run keys, const float *columns, int64_t width);

/* Adds to each query's column the keys' rows, weighted by the tile. */
void kn_add_to_columns(const kn_attention *work, float *columns, int64_t width, const float *rows,
                       kn_position_run keys, const float *tile);

/* Adds to each key's row the queries' rows, weighted by the tile. */
void kn_add_to_rows(const kn_attention *work, float *rows, kn_position_run keys, int64_t width,
                    const float *query_rows, const float *tile);

#endif
