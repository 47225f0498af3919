/* Facts about element types, and conversion between them on the host. */
#ifndef KILN_BASE_DTYPE_H
#define KILN_BASE_DTYPE_H

#include <kiln/base.h>

#include <float.h>

#define KN_DTYPE_COUNT (KN_F64 + 1)

static inline bool kn_dtype_is_valid(kn_dtype dtype) {
    return dtype > 0 && dtype < KN_DTYPE_COUNT;
}

static inline bool kn_dtype_is_half(kn_dtype dtype) {
    return dtype == KN_F16 || dtype == KN_BF16;
}

static inline bool kn_dtype_is_float(kn_dtype dtype) {
    return kn_dtype_is_half(dtype) || dtype == KN_F32 || dtype == KN_F64;
}

static inline bool kn_dtype_is_unsigned(kn_dtype dtype) {
    return dtype == KN_U8 || dtype == KN_U16 || dtype == KN_U32 || dtype == KN_U64;
}

/* Bool is not an integer. */
static inline bool kn_dtype_is_integer(kn_dtype dtype) {
    return kn_dtype_is_unsigned(dtype) || dtype == KN_I8 || dtype == KN_I16 || dtype == KN_I32 ||
           dtype == KN_I64;
}

/* The type that arithmetic happens in: bool, i32, u32, i64, u64, f32 or f64. */
static inline kn_dtype kn_compute_dtype(kn_dtype dtype) {
    if (kn_dtype_is_half(dtype)) return KN_F32;
    if (dtype == KN_I8 || dtype == KN_I16 || dtype == KN_U8 || dtype == KN_U16) return KN_I32;
    return dtype;
}

kn_dtype kn_promote_dtypes(kn_dtype a, kn_dtype b);

/* Of a floating-point type. */
static inline double kn_largest_finite(kn_dtype dtype) {
    if (dtype == KN_F16) return 0x1.ffcp15;
    if (dtype == KN_BF16) return 0x1.fep127;
    return dtype == KN_F32 ? FLT_MAX : DBL_MAX;
}

/* Narrowing rounds to nearest, ties to even. */
float kn_f16_to_f32(uint16_t bits);
uint16_t kn_f32_to_f16(float value);
float kn_bf16_to_f32(uint16_t bits);
uint16_t kn_f32_to_bf16(float value);

/* Neither side needs alignment. Integers wrap; a float out of a 64-bit range saturates. */
void kn_convert(void *to, kn_dtype to_dtype, const void *from, kn_dtype from_dtype, size_t count);

/* A number as `dtype` holds it, in the bits of its compute type; a 32-bit type is in the low half.
 */
uint64_t kn_scalar_bits(double number, kn_dtype dtype);

#endif
