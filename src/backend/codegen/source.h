/* The source text and arguments of one generated GPU kernel, in any C-like language.
 *
 * Sizes, strides, offsets, constants and parameters are all arguments: 32-bit fields of a struct
 * named `args`. So the text depends only on the kernel's structure, and one compiled kernel serves
 * every shape. Addresses are unsigned 32-bit numbers, in which a negative stride wraps. */
#ifndef KILN_BACKEND_CODEGEN_SOURCE_H
#define KILN_BACKEND_CODEGEN_SOURCE_H

#include "base/dtype.h"
#include "base/memory.h"
#include "base/text.h"
#include "kernel/kernel.h"

/* A language's spellings. In a pattern, $T stands for a type and $0, $1, $2 for operands.
 *
 * The language's prelude defines the types bool, i32, u32, i64, u64 and f32, the pair of words
 * `wide`, and these functions:
 *   OP_T(...)                    each op without a pattern, named by kn_op_name
 *   narrow_D(value)              for each type D that is narrower than its compute type
 *   pack_T(value), unpack_T(w)   a number to and from a `wide`
 *   is_true_T(value), clamp_index_T(index, last)
 *   wide_add(a, b), wide_scale(a, factor), philox(address, key, stream) */
typedef struct kn_dialect {
    const char *field;    /* of the argument struct: $0 */
    const char *value;    /* declares $0 as $1 */
    const char *variable; /* likewise, assignable */
    const char *function; /* opens $0, which takes the u32 `p` and returns a $T */
    const char *convert;  /* $0 to $T */
    const char *float_ops[KN_OP_COUNT], *integer_ops[KN_OP_COUNT], *bool_ops[KN_OP_COUNT];
} kn_dialect;

typedef enum kn_word_kind {
    KN_WORD_LOW,
    KN_WORD_HIGH,
    KN_WORD_SATURATED_SIGNED,
    KN_WORD_SATURATED_UNSIGNED
} kn_word_kind;

uint32_t kn_word_of(uint64_t bits, kn_word_kind kind);

/* An argument that changes from run to run, such as a learning rate or a seed: each run patches it
 * in from one of its parameters. */
typedef struct kn_run_argument {
    size_t word;
    int parameter;
    kn_word_kind kind;
} kn_run_argument;

/* Zero it, then set the first four fields. */
typedef struct kn_source {
    const kn_dialect *dialect;
    const kn_kernel *kernel;
    bool has_int64;    /* If not, i64 and u64 are computed and stored in 32 bits. */
    bool converts_f16; /* Buffers of f16 have that type, and the dialect converts to it. */

    kn_text fields, functions, body;
    KN_VECTOR(uint32_t) words;
    KN_VECTOR(kn_run_argument) patches;
    uint8_t *written_accesses;
    bool is_out_of_memory;
} kn_source;

/* A short expression. */
typedef struct kn_term {
    char text[160];
} kn_term;

kn_term kn_term_of(const char *format, ...) KN_PRINTF(1, 2);

/* Operands that the pattern does not use may be NULL. */
void kn_source_expand(kn_text *text, const char *pattern, const char *type, const char *first,
                      const char *second, const char *third);

/* The type in which the kernel computes values of `dtype`. */
kn_dtype kn_source_dtype(const kn_source *source, kn_dtype dtype);

/* Each adds an argument. The first is for templates, which know it as `args.NAME`. */
void kn_source_named(kn_source *source, const char *name, int64_t value);
kn_term kn_source_word(kn_source *source, int64_t value);
kn_term kn_source_parameter(kn_source *source, int parameter, kn_word_kind kind);

/* Fails if memory ran out at any point while the source was written. */
kn_status kn_source_status(const kn_source *source);
void kn_source_free(kn_source *source);

#endif
