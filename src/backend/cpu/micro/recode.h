/* What packs a GEMM's operands: conversions between encodings, and the interleaving of lines into
 * words. They are plain loops of fixed lengths, which compilers vectorize. */
#ifndef KILN_BACKEND_CPU_MICRO_RECODE_H
#define KILN_BACKEND_CPU_MICRO_RECODE_H

#include "backend/cpu/micro/vector.h"

/* Does `piece(at, length)` over a line, with a constant length. The last may overlap another. */
#define IN_PIECES_OF(length, count, piece)                                                         \
    for (int64_t at = 0; at < (count) - (length); at += (length)) piece(at, length);               \
    piece((count) - (length), length)

#define IN_PIECES(count, piece)                                                                    \
    if ((count) >= 4 * LANES) {                                                                    \
        IN_PIECES_OF(4 * LANES, count, piece);                                                     \
    } else if ((count) >= 16) {                                                                    \
        IN_PIECES_OF(16, count, piece);                                                            \
    } else if ((count) >= 4) {                                                                     \
        IN_PIECES_OF(4, count, piece);                                                             \
    } else {                                                                                       \
        for (int64_t at = 0; at < (count); at++) piece(at, 1);                                     \
    }

#define RECODE_PIECE(at, length) convert(to + (at), from + (at), length)

/* `name##_piece` converts a few dense elements. */
#define RECODE_BY_PIECES(name, to_type, from_type)                                                 \
    static void name(const kn_recoding *given) {                                                   \
        typedef to_type result;                                                                    \
        typedef from_type source;                                                                  \
        const kn_recoding job = *given;                                                            \
        void (*const convert)(result *, const source *, int) = name##_piece;                       \
        for (int64_t line = 0; line < job.lines; line++) {                                         \
            result *to = (result *)(job.to + line * job.to_stride);                                \
            const source *from = (const source *)job.from + job.offsets[line];                     \
            if (job.step == 1) {                                                                   \
                IN_PIECES(job.count, RECODE_PIECE)                                                 \
            } else {                                                                               \
                for (int64_t p = 0; p < job.count; p++) convert(to + p, from + p * job.step, 1);   \
            }                                                                                      \
        }                                                                                          \
    }

/* `x` is one element. */
#define RECODE(name, to_type, from_type, expression)                                               \
    static inline void name##_piece(to_type to[restrict], const from_type from[restrict],          \
                                    int length) {                                                  \
        _Pragma("GCC unroll 1") for (int i = 0; i < length; i++) {                                 \
            const from_type x = from[i];                                                           \
            to[i] = (to_type)(expression);                                                         \
        }                                                                                          \
    }                                                                                              \
    RECODE_BY_PIECES(name, to_type, from_type)

RECODE(same_bytes, uint8_t, uint8_t, x)
RECODE(same_i16s, uint16_t, uint16_t, x)
RECODE(same_words, uint32_t, uint32_t, x)
RECODE(shifted_bytes, uint8_t, uint8_t, x ^ 0x80)
RECODE(i16_from_u8, int16_t, uint8_t, x)
RECODE(i16_from_i8, int16_t, int8_t, x)
RECODE(f32_from_bf16, uint32_t, uint16_t, (uint32_t)x << 16)

static inline void f32_from_f16_piece(float *to, const uint16_t *from, int length) {
    for (int i = 0; i + LANES <= length; i += LANES) *(floats *)(to + i) = load_f16(from + i);
    for (int i = 0; length < LANES && i < length; i++) to[i] = kn_f16_to_f32(from[i]);
}
RECODE_BY_PIECES(f32_from_f16, float, uint16_t)

#define GROUP KN_QUANTIZED_GROUP
#define PLANES 4
#define PLANE (GROUP / PLANES)

/* The lines are whole groups. Plane t is field t of each 16 bits. */
static void i16_from_i4(const kn_recoding *given) {
    typedef uint16_t plane VECTOR_OF(2 * PLANE);
    typedef int16_t signed_plane VECTOR_OF(2 * PLANE);
    const kn_recoding job = *given;
    for (int64_t line = 0; line < job.lines; line++) {
        signed_plane *to = (signed_plane *)(job.to + line * job.to_stride);
        const plane *from = (const plane *)(job.from + job.offsets[line] / 2);
        for (int64_t p = 0; p < job.count; p += GROUP, from++) {
            const plane fields = *from;
            UNROLLED for (int t = 0; t < PLANES; t++) *to++ =
                (signed_plane)(fields << (12 - 4 * t)) >> 12;
        }
    }
}

INLINE void weave_pairs(uint16_t to[restrict], const uint16_t a[restrict],
                        const uint16_t b[restrict], int length) {
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < length; i++) {
        to[2 * i] = a[i];
        to[2 * i + 1] = b[i];
    }
}

INLINE void weave_bytes(uint8_t to[restrict], const uint8_t a[restrict], const uint8_t b[restrict],
                        const uint8_t c[restrict], const uint8_t d[restrict], int length) {
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < length; i++) {
        to[4 * i] = a[i];
        to[4 * i + 1] = b[i];
        to[4 * i + 2] = c[i];
        to[4 * i + 3] = d[i];
    }
}

#define LINE(type, i, at) ((const type *)lines[i] + (at))
#define COPY_WORDS(at, length)                                                                     \
    same_words_piece((uint32_t *)to + (at), LINE(uint32_t, 0, at), length)
#define WEAVE_PAIRS(at, length)                                                                    \
    weave_pairs((uint16_t *)to + 2 * (at), LINE(uint16_t, 0, at), LINE(uint16_t, 1, at), length)
#define WEAVE_BYTES(at, length)                                                                    \
    weave_bytes((uint8_t *)to + 4 * (at), LINE(uint8_t, 0, at), LINE(uint8_t, 1, at),              \
                LINE(uint8_t, 2, at), LINE(uint8_t, 3, at), length)

static void interleave(const kn_interleaving *given) {
    static const uint32_t zeros[KN_MAX_PACKED_LINES];
    const kn_interleaving job = *given;
    const int64_t size = 4 / job.in_word;
    char *to = job.to;
    for (int64_t p = 0; p < job.depth; p += job.in_word, to += 4 * job.to_stride) {
        const void *lines[4];
        for (int i = 0; i < 4; i++) {
            const bool exists = i < job.in_word && p + i < job.depth;
            lines[i] = exists ? (const void *)(job.from + job.offsets[p + i] * size) : zeros;
        }
        if (job.in_word == 1) {
            IN_PIECES(job.count, COPY_WORDS)
        } else if (job.in_word == 2) {
            IN_PIECES(job.count, WEAVE_PAIRS)
        } else {
            IN_PIECES(job.count, WEAVE_BYTES)
        }
    }
}

static void add_integer_terms(const kn_integer_terms *given) {
    const kn_integer_terms job = *given;
    const words *column_terms = (const words *)job.column_terms,
                *factors = (const words *)job.factors;
    for (int64_t i = 0; i < job.rows; i++) {
        words *c = (words *)(job.c + i * job.c_stride);
        const uint32_t row_term = factors ? job.row_terms[i * LANES] : 0;
        for (int64_t j = 0; !factors && j < job.vectors; j++) c[j] += column_terms[j];
        for (int64_t j = 0; factors && j < job.vectors; j++)
            c[j] += column_terms[j] + row_term * factors[j];
    }
}

#endif
