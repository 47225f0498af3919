/* The interpreter's SIMD steps for elementwise ops on 32-bit types, and conversions to and from
 * narrower storage such as half precision. */
#ifndef KILN_BACKEND_CPU_MICRO_ELEMENTWISE_H
#define KILN_BACKEND_CPU_MICRO_ELEMENTWISE_H

#include "backend/cpu/micro/binary_functions.h"

#define BLOCK_VECTORS (KN_BLOCK / LANES)

/* Where a step has got to in its operands and its result. */
typedef struct cursor {
    const char *from[KN_MAX_OPERANDS];
    int64_t advance[KN_MAX_OPERANDS];
    char *to, *end;
    uintptr_t ahead; /* what to prefetch, which may lie past its buffer; 0 for nothing */
} cursor;

INLINE cursor cursor_begin(const kn_cpu_step *step, const kn_cpu_frame *frame, int operands) {
    cursor at = {.to = frame->values[step->result]};
    at.end = at.to + frame->spans[step->level].count * step->size;
    UNROLLED for (int i = 0; i < operands; i++) {
        at.from[i] = frame->values[step->operands[i]];
        at.advance[i] = step->advance[i] & frame->moves[step->operands[i]];
    }
    if (step->stream) {
        const kn_position_run span = frame->spans[step->level];
        at.ahead = (uintptr_t)frame->buffers[step->stream->buffer] +
                   4 * (uintptr_t)(step->stream->access->offset + span.start + span.count);
    }
    return at;
}

INLINE void cursor_next(cursor *at, int operands, size_t result_size) {
    if (at->ahead) {
        UNROLLED for (int i = 0; i < 4 * KN_BLOCK; i += KN_ALIGNMENT) {
            __builtin_prefetch((const void *)(at->ahead + i)); // NOLINT(performance-no-int-to-ptr)
        }
        at->ahead += 4 * (uintptr_t)KN_BLOCK;
    }
    at->to += KN_BLOCK * result_size;
    UNROLLED for (int i = 0; i < operands; i++) at->from[i] += at->advance[i];
}

/* In an expression of STEP: the operands, as vectors of the step's type. */
#define A (((const operand *)at.from[0])[i])
#define B (((const operand *)at.from[1])[i])
#define C (((const operand *)at.from[2])[i])
#define D (((const operand *)at.from[3])[i])

#define STEP(name, type, operands, expression)                                                     \
    static void name(const kn_cpu_step *step, kn_cpu_frame *frame) {                               \
        typedef type operand;                                                                      \
        for (cursor at = cursor_begin(step, frame, operands); at.to < at.end;                      \
             cursor_next(&at, operands, 4)) {                                                      \
            ints results[BLOCK_VECTORS];                                                           \
            UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++) results[i] = (ints)(expression);      \
            UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++)((ints *)at.to)[i] = results[i];       \
        }                                                                                          \
    }

STEP(f32_neg, floats, 1, -A)
STEP(f32_abs, floats, 1, magnitude(A))
STEP(f32_sqrt, floats, 1, square_root(A))
STEP(f32_exp, floats, 1, exp_of(A))
STEP(f32_expm1, floats, 1, expm1_of(A))
STEP(f32_log, floats, 1, log_of(A))
STEP(f32_log1p, floats, 1, log1p_of(A))
STEP(f32_sin, floats, 1, sin_or_cos(A, false))
STEP(f32_cos, floats, 1, sin_or_cos(A, true))
STEP(f32_tanh, floats, 1, tanh_of(A))
STEP(f32_sigmoid, floats, 1, sigmoid_of(A))
STEP(f32_erf, floats, 1, erf_of(A))
STEP(f32_floor, floats, 1, floor_of(A))
STEP(f32_round, floats, 1, round_of(A))
STEP(f32_add, floats, 2, (A + B))
STEP(f32_sub, floats, 2, (A - B))
STEP(f32_mul, floats, 2, (A * B))
STEP(f32_div, floats, 2, (A / B))
STEP(f32_fmod, floats, 2, fmod_of(A, B))
STEP(f32_pow, floats, 2, pow_of(A, B))
STEP(f32_atan2, floats, 2, atan2_of(A, B))
STEP(f32_max, floats, 2, pick(B != B, B, at_least(A, B)))
STEP(f32_min, floats, 2, pick(B != B, B, at_most(A, B)))
STEP(f32_eq, floats, 2, (A == B))
STEP(f32_ne, floats, 2, (A != B))
STEP(f32_lt, floats, 2, (A < B))
STEP(f32_le, floats, 2, (A <= B))

STEP(f32_mul_add, floats, 3, (A * B + C))
STEP(f32_mul_sub, floats, 3, (A * B - C))
STEP(f32_mul_sub_from, floats, 3, (C - A * B))
STEP(f32_mul_mul, floats, 3, (A * B * C))
STEP(f32_add_mul, floats, 3, ((A + B) * C))
STEP(f32_mul_add_mul, floats, 4, (A * B + C * D))

STEP(word_neg, words, 1, -A)
STEP(word_add, words, 2, (A + B))
STEP(word_sub, words, 2, (A - B))
STEP(word_mul, words, 2, (A * B))
STEP(word_eq, words, 2, (A == B))
STEP(word_ne, words, 2, (A != B))
STEP(word_and, words, 2, (A & B))
STEP(word_or, words, 2, (A | B))
STEP(word_xor, words, 2, (A ^ B))
STEP(word_shl, words, 2, ((A << (B & 31)) & (words)(B < 32)))
STEP(word_select, ints, 3, pick_ints(A, B, C))
STEP(i32_max, ints, 2, pick_ints(A > B, A, B))
STEP(i32_min, ints, 2, pick_ints(A < B, A, B))
STEP(i32_lt, ints, 2, (A < B))
STEP(i32_le, ints, 2, (A <= B))
STEP(i32_shr, ints, 2, (A >> ((B | ((words)B > 31)) & 31)))
STEP(u32_lt, words, 2, (A < B))
STEP(u32_le, words, 2, (A <= B))
STEP(u32_shr, words, 2, ((A >> (B & 31)) & (words)(B < 32)))

/* Toward zero, and INT32_MIN where that is out of range. */
INLINE ints truncated(floats x) {
#ifdef X86
    return (ints)X86(cvttps_epi32)(x);
#else
    return __builtin_convertvector(pick(magnitude(x) < 0x1p31F, x, splat(-0x1p31F)), ints);
#endif
}

STEP(i32_from_f32, floats, 1, truncated(A))
STEP(u32_from_f32, floats, 1,
     pick_ints(A >= 0x1p31F, truncated(A - 0x1p31F) ^ SIGN_BIT, truncated(A)))
STEP(word_copy, words, 1, A)
STEP(bool_from_f32, floats, 1, (A != 0))
STEP(bool_from_word, words, 1, (A != 0))
STEP(word_from_bool, words, 1, (A & 1))
STEP(f32_from_bool, ints, 1, (A & (ints)splat(1)))
STEP(f32_from_i32, ints, 1, __builtin_convertvector(A, floats))
STEP(f32_from_u32, words, 1, __builtin_convertvector(A, floats))

static kn_step_function *find_cast(kn_dtype to, kn_dtype from) {
    const bool from_word = from == KN_I32 || from == KN_U32, to_word = to == KN_I32 || to == KN_U32;
    if (to == KN_BOOL && from == KN_F32) return bool_from_f32;
    if (to == KN_BOOL && from_word) return bool_from_word;
    if (to_word && from == KN_BOOL) return word_from_bool;
    if (to_word && from_word) return word_copy;
    if (to_word && from == KN_F32) return to == KN_I32 ? i32_from_f32 : u32_from_f32;
    if (to == KN_F32 && from == KN_BOOL) return f32_from_bool;
    if (to == KN_F32 && from_word) return from == KN_I32 ? f32_from_i32 : f32_from_u32;
    return NULL;
}

/* Plain loops, since compilers pack and unpack lanes well. `x` is one element. */
#define CONVERSION(name, to_type, from_type, expression)                                           \
    INLINE void name##_block(to_type to[restrict], const from_type from[restrict]) {               \
        _Pragma("GCC unroll 1") for (int i = 0; i < KN_BLOCK; i++) {                               \
            const from_type x = from[i];                                                           \
            to[i] = (to_type)(expression);                                                         \
        }                                                                                          \
    }                                                                                              \
    static void name(const kn_cpu_step *step, kn_cpu_frame *frame) {                               \
        for (cursor at = cursor_begin(step, frame, 1); at.to < at.end;                             \
             cursor_next(&at, 1, sizeof(to_type))) {                                               \
            name##_block((void *)at.to, (const void *)at.from[0]);                                 \
        }                                                                                          \
    }

INLINE uint32_t rounded_to_bf16(uint32_t bits) {
    const bool is_nan = (bits & INT32_MAX) > 0x7F800000U;
    return is_nan ? 0x7FC0U : (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
}

CONVERSION(widen_bool, int32_t, uint8_t, x ? -1 : 0)
CONVERSION(widen_i8, int32_t, int8_t, x)
CONVERSION(widen_u8, int32_t, uint8_t, x)
CONVERSION(widen_i16, int32_t, int16_t, x)
CONVERSION(widen_u16, int32_t, uint16_t, x)
CONVERSION(widen_bf16, uint32_t, uint16_t, (uint32_t)x << 16)
CONVERSION(narrow_bool, uint8_t, uint32_t, x & 1)
CONVERSION(narrow_to_byte, uint8_t, uint32_t, x)
CONVERSION(narrow_to_half, uint16_t, uint32_t, x)
CONVERSION(narrow_bf16, uint16_t, uint32_t, rounded_to_bf16(x))

static void widen_f16(const kn_cpu_step *step, kn_cpu_frame *frame) {
    for (cursor at = cursor_begin(step, frame, 1); at.to < at.end; cursor_next(&at, 1, 4)) {
        for (int64_t i = 0; i < BLOCK_VECTORS; i++)
            ((floats *)at.to)[i] = load_f16((const uint16_t *)at.from[0] + i * LANES);
    }
}

static void narrow_f16(const kn_cpu_step *step, kn_cpu_frame *frame) {
    for (cursor at = cursor_begin(step, frame, 1); at.to < at.end; cursor_next(&at, 1, 2)) {
        for (int64_t i = 0; i < BLOCK_VECTORS; i++)
            store_f16((uint16_t *)at.to + i * LANES, ((const floats *)at.from[0])[i]);
    }
}

#endif
