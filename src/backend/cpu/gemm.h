/* The GEMM configurations that an instruction set lists, and the encodings of their operands. */
#ifndef KILN_BACKEND_CPU_GEMM_H
#define KILN_BACKEND_CPU_GEMM_H

#include "base/dtype.h"
#include "base/memory.h"

/* How an operand's elements are stored, or packed for a micro-kernel. */
typedef enum kn_encoding {
    KN_AS_F32,
    KN_AS_F64,
    KN_AS_F16,
    KN_AS_BF16,
    KN_AS_U8, /* recoded as each other, u8 and i8 shift by 128 */
    KN_AS_I8,
    KN_AS_I16,
    KN_AS_I4, /* recoded, a group of 32 is in four planes: element 4 i + t is at 8 t + i */
    KN_ENCODING_COUNT
} kn_encoding;

static inline int kn_encoding_bits(kn_encoding encoding) {
    static const uint8_t bits[KN_ENCODING_COUNT] = {
        [KN_AS_F32] = 32, [KN_AS_F64] = 64, [KN_AS_F16] = 16, [KN_AS_BF16] = 16,
        [KN_AS_U8] = 8,   [KN_AS_I8] = 8,   [KN_AS_I16] = 16, [KN_AS_I4] = 4};
    return bits[encoding];
}

static inline int64_t kn_encoded_bytes(kn_encoding encoding, int64_t elements) {
    return elements * kn_encoding_bits(encoding) / 8;
}

/* A dot-product instruction takes a 32-bit word of each operand: so many elements of the depth. */
static inline int kn_elements_in_word(kn_encoding encoding) {
    return 32 / kn_encoding_bits(encoding);
}

/* Line i has `count` elements at from[offsets[i] + p * step], and goes to `to + i * to_stride`
 * bytes, dense and in another encoding. */
typedef struct kn_recoding {
    char *to;
    const char *from;
    const int64_t *offsets;
    int64_t lines, count, step, to_stride;
} kn_recoding;

typedef void kn_recode_function(const kn_recoding *recoding);

/* to[w][j] is the word of the elements from[offsets[p] + j] for the p of word w. Those from `depth`
 * on are 0. */
typedef struct kn_interleaving {
    char *to;
    const char *from;
    const int64_t *offsets;
    int64_t depth, count, to_stride; /* the stride is in words */
    int in_word;
} kn_interleaving;

#define KN_MAX_PACKED_LINES 64 /* at a time: the columns of the widest panel */

/* c[i][j] += column_terms[j] + row_terms[i] * factors[j], in whole vectors. Each row term is a
 * vector after the last. Without `factors` they are left out. */
typedef struct kn_integer_terms {
    uint32_t *c;
    const uint32_t *column_terms, *row_terms, *factors;
    int64_t rows, vectors, c_stride;
} kn_integer_terms;

/* The most rows of a GEMM that a micro-kernel holds in vector registers, and in any. */
#define KN_MAX_STRIP 8
#define KN_MAX_TILE_ROWS 32

#define KN_MAX_FETCHED_BUFFERS 4

/* The same rows of a few buffers, which are prefetched little by little. */
typedef struct kn_lookahead {
    const char *buffers[KN_MAX_FETCHED_BUFFERS];
    int count;
    int64_t rows, row_stride, row_bytes, lines_each;
    int64_t row, done; /* where the present row starts, and its bytes so far */
} kn_lookahead;

static inline void kn_look_ahead(kn_lookahead *ahead) {
    for (int64_t line = 0; line < ahead->lines_each && ahead->rows; line++) {
        for (int i = 0; i < ahead->count; i++)
            __builtin_prefetch(ahead->buffers[i] + ahead->row + ahead->done, 0, 2);
        ahead->done += KN_ALIGNMENT;
        if (ahead->done < ahead->row_bytes) continue;
        ahead->done = 0;
        ahead->row += ahead->row_stride;
        ahead->rows--;
    }
}

/* Weights that will soon be needed from main memory. While a strip meets a panel, it prefetches
 * `step` bytes for each word of the depth, or nothing if that is 0. */
typedef struct kn_next_weights {
    uintptr_t address;
    int64_t panel_bytes, step;
} kn_next_weights;

/* The work of one call of a GEMM micro-kernel, in which each float may stand for any word:
 *   c[i][j] = sum over p of a[row_offsets[i] + depth_offsets[p]] * b[p][j], in the order of p.
 * There are no edges: `row_offsets` and `c` have room for a strip more of rows, and `b` and `c`
 * for whole vectors. `b` is cut into panels of the configuration's `panel_vectors` vectors. */
typedef struct kn_product_block {
    const float *a, *b;
    float *c;
    const int64_t *row_offsets, *depth_offsets;
    int64_t b_row_stride, b_panel_stride, c_row_stride;
    int64_t rows, vectors, depth;
    int strip;           /* rows at a time: kn_strip_rows */
    bool adds_to_c;      /* rather than overwriting it */
    kn_lookahead *ahead; /* or NULL; `multiply` advances it once for each strip and panel */
    kn_next_weights next;
    /* Of quantized operands, for each KN_GROUP_WORDS of the depth. Those of `a` follow its words'
     * offsets, and those of `b` are [group][vectors]. */
    const float *a_scales, *b_scales;
} kn_product_block;

/* Where the strip at `row` starts to prefetch. */
static inline uintptr_t kn_first_fetch(const kn_product_block *block, int64_t row, int64_t panel) {
    const int64_t strip = (uint32_t)row / (uint32_t)block->strip;
    return block->next.address +
           (uintptr_t)(panel * block->next.panel_bytes + strip * block->depth * block->next.step);
}

/* Into the L2 cache. The address need not be valid. */
static inline void kn_fetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

#define KN_GROUP_WORDS 16 /* KN_QUANTIZED_GROUP integers of 16 bits */

/* Instructions beyond those that an instruction set's table is built for. */
typedef enum kn_cpu_feature {
    KN_HAS_BYTE_DOTS = 1, /* VNNI, or Arm's dot product */
    KN_HAS_BF16_DOTS = 2,
    KN_HAS_MATRIX_UNIT = 4 /* AMX, or Arm's i8mm */
} kn_cpu_feature;

typedef enum kn_gemm_kind {
    KN_GEMM_F32,
    KN_GEMM_BF16,     /* with f32 sums */
    KN_GEMM_INT8,     /* with exact i32 sums */
    KN_GEMM_QUANTIZED /* integers with a scale for each group, and f32 sums */
} kn_gemm_kind;

typedef struct kn_gemm_config {
    kn_gemm_kind kind;
    unsigned features;
    kn_encoding a, b; /* as `multiply` reads them */
    void (*multiply)(const kn_product_block *block);
    int panel_vectors;
    double speed; /* roughly, vectors of words multiplied in a cycle */
    /* If not 0, `a` is packed into rows whose words are a multiple of this, and a strip more of
     * rows is readable. */
    int depth_unit;
    int strip; /* 0 for kn_strip_rows */
    /* The most words in the depth of a block of `b`, and in all of it; 0 for those of f32. */
    int deepest_block, block_words;
    /* Optional: whether the system lets it run, and what a thread calls around its tasks. */
    bool (*enable)(void);
    void (*begin)(void), (*end)(void);
} kn_gemm_config;

extern const kn_gemm_config kn_amx_bf16, kn_amx_int8;

#endif
