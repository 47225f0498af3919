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

/* In `expression`, the operands are the vectors a, b and c, of this type. */
#define STEP(name, type, operands, expression)                                                     \
    static void name(const kn_cpu_step *step, kn_cpu_frame *frame) {                               \
        for (cursor at = cursor_begin(step, frame, operands); at.to < at.end;                      \
             cursor_next(&at, operands, 4)) {                                                      \
            ints results[BLOCK_VECTORS];                                                           \
            UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++) {                                     \
                const type a = ((const type *)at.from[0])[i],                                      \
                           b = ((const type *)at.from[(operands) / 2])[i],                         \
                           c = ((const type *)at.from[(operands)-1])[i];                           \
                (void)b, (void)c;                                                                  \
                results[i] = (ints)(expression);                                                   \
            }                                                                                      \
            UNROLLED for (int i = 0; i < BLOCK_VECTORS; i++)((ints *)at.to)[i] = results[i];       \
        }                                                                                          \
    }
#define UNARY_STEP(name, type, expression) STEP(name, type, 1, expression)
#define BINARY_STEP(name, type, expression) STEP(name, type, 2, expression)

/* Toward zero, and INT32_MIN where that is out of range. */
INLINE ints truncated(floats x) {
#ifdef X86
    return (ints)X86(cvttps_epi32)(x);
#else
    return __builtin_convertvector(pick(magnitude(x) < 0x1p31F, x, splat(-0x1p31F)), ints);
#endif
}

/* To nearest, in the top half of each lane. The bottom half is anything. */
INLINE words rounded_to_bf16(floats x) {
    const words bits = (words)x;
    return (words)pick_ints(x != x, (ints){0} + 0x7FC00000,
                            (ints)(bits + 0x7FFF + (bits >> 16 & 1)));
}

INLINE void store_bf16(uint16_t *to, floats x) {
    store_low_halves(to, (floats)(rounded_to_bf16(x) >> 16));
}

/* The ops in these four lists can also be links of a chain. */
// clang-format off
#define CHEAP_UNARY_OPS(OP) \
    OP(f32_neg, floats, -a) \
    OP(f32_abs, floats, magnitude(a)) \
    OP(f32_sqrt, floats, square_root(a)) \
    OP(f32_floor, floats, floor_of(a)) \
    OP(f32_round, floats, round_of(a)) \
    OP(i32_from_f32, floats, truncated(a)) \
    OP(f32_from_i32, ints, __builtin_convertvector(a, floats)) \
    OP(f32_from_bool, ints, (a & (ints)splat(1))) \
    OP(as_u8, ints, (a & 0xFF)) \
    OP(as_i8, words, ((ints)(a << 24) >> 24)) \
    OP(as_bf16, floats, (rounded_to_bf16(a) & 0xFFFF0000U))

#define CHEAP_BINARY_OPS(OP) \
    OP(f32_add, floats, (a + b)) \
    OP(f32_sub, floats, (a - b)) \
    OP(f32_mul, floats, (a * b)) \
    OP(f32_div, floats, (a / b)) \
    OP(f32_max, floats, pick(b != b, b, at_least(a, b))) \
    OP(f32_min, floats, pick(b != b, b, at_most(a, b))) \
    OP(f32_at_least, floats, at_least(a, b)) \
    OP(f32_at_most, floats, at_most(a, b)) \
    OP(f32_eq, floats, (a == b)) \
    OP(f32_ne, floats, (a != b)) \
    OP(f32_lt, floats, (a < b)) \
    OP(f32_le, floats, (a <= b)) \
    OP(word_add, words, (a + b)) \
    OP(word_sub, words, (a - b)) \
    OP(word_and, words, (a & b)) \
    OP(word_or, words, (a | b)) \
    OP(i32_max, ints, pick_ints(a > b, a, b))

#define WIDENINGS(OP) \
    OP(widen_u8, uint8_t, load_u8) \
    OP(widen_i8, int8_t, load_signed_bytes) \
    OP(widen_f16, uint16_t, load_f16) \
    OP(widen_bf16, uint16_t, load_bf16)

#define NARROWINGS(OP) \
    OP(narrow_to_byte, uint8_t, store_low_bytes) \
    OP(narrow_f16, uint16_t, store_f16) \
    OP(narrow_bf16, uint16_t, store_bf16)
// clang-format on

CHEAP_UNARY_OPS(UNARY_STEP)
CHEAP_BINARY_OPS(BINARY_STEP)

STEP(f32_exp, floats, 1, exp_of(a))
STEP(f32_expm1, floats, 1, expm1_of(a))
STEP(f32_log, floats, 1, log_of(a))
STEP(f32_log1p, floats, 1, log1p_of(a))
STEP(f32_sin, floats, 1, sin_or_cos(a, false))
STEP(f32_cos, floats, 1, sin_or_cos(a, true))
STEP(f32_tanh, floats, 1, tanh_of(a))
STEP(f32_sigmoid, floats, 1, sigmoid_of(a))
STEP(f32_erf, floats, 1, erf_of(a))
STEP(f32_fmod, floats, 2, fmod_of(a, b))
STEP(f32_pow, floats, 2, pow_of(a, b))
STEP(f32_atan2, floats, 2, atan2_of(a, b))

STEP(word_neg, words, 1, -a)
STEP(word_mul, words, 2, (a * b))
STEP(word_eq, words, 2, (a == b))
STEP(word_ne, words, 2, (a != b))
STEP(word_xor, words, 2, (a ^ b))
STEP(word_shl, words, 2, ((a << (b & 31)) & (words)(b < 32)))
STEP(word_select, ints, 3, pick_ints(a, b, c))
STEP(i32_min, ints, 2, pick_ints(a < b, a, b))
STEP(i32_lt, ints, 2, (a < b))
STEP(i32_le, ints, 2, (a <= b))
STEP(i32_shr, ints, 2, (a >> ((b | ((words)b > 31)) & 31)))
STEP(u32_lt, words, 2, (a < b))
STEP(u32_le, words, 2, (a <= b))
STEP(u32_shr, words, 2, ((a >> (b & 31)) & (words)(b < 32)))

STEP(u32_from_f32, floats, 1,
     pick_ints(a >= 0x1p31F, truncated(a - 0x1p31F) ^ SIGN_BIT, truncated(a)))
STEP(word_copy, words, 1, a)
STEP(bool_from_f32, floats, 1, (a != 0))
STEP(bool_from_word, words, 1, (a != 0))
STEP(word_from_bool, words, 1, (a & 1))
STEP(f32_from_u32, words, 1, __builtin_convertvector(a, floats))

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

CONVERSION(widen_bool, int32_t, uint8_t, x ? -1 : 0)
CONVERSION(widen_i16, int32_t, int16_t, x)
CONVERSION(widen_u16, int32_t, uint16_t, x)
CONVERSION(narrow_bool, uint8_t, uint32_t, x & 1)
CONVERSION(narrow_to_half, uint16_t, uint32_t, x)

#define WIDENING_STEP(name, type, load)                                                            \
    static void name(const kn_cpu_step *step, kn_cpu_frame *frame) {                               \
        for (cursor at = cursor_begin(step, frame, 1); at.to < at.end; cursor_next(&at, 1, 4)) {   \
            for (int64_t i = 0; i < BLOCK_VECTORS; i++)                                            \
                ((ints *)at.to)[i] = (ints)load((const type *)at.from[0] + i * LANES);             \
        }                                                                                          \
    }

#define NARROWING_STEP(name, type, store)                                                          \
    static void name(const kn_cpu_step *step, kn_cpu_frame *frame) {                               \
        for (cursor at = cursor_begin(step, frame, 1); at.to < at.end;                             \
             cursor_next(&at, 1, sizeof(type))) {                                                  \
            for (int64_t i = 0; i < BLOCK_VECTORS; i++)                                            \
                store((type *)at.to + i * LANES, ((const floats *)at.from[0])[i]);                 \
        }                                                                                          \
    }

WIDENINGS(WIDENING_STEP)
NARROWINGS(NARROWING_STEP)

#endif
