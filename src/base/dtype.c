/* Type promotion, half precision in software, and conversion of host arrays between any two
 * types. */
#include "base/dtype.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
} dtypes[KN_DTYPE_COUNT] = {
    [0] = {"invalid", 0},  [KN_BOOL] = {"bool", 1}, [KN_I8] = {"i8", 1},   [KN_I16] = {"i16", 2},
    [KN_I32] = {"i32", 4}, [KN_I64] = {"i64", 8},   [KN_U8] = {"u8", 1},   [KN_U16] = {"u16", 2},
    [KN_U32] = {"u32", 4}, [KN_U64] = {"u64", 8},   [KN_F16] = {"f16", 2}, [KN_BF16] = {"bf16", 2},
    [KN_F32] = {"f32", 4}, [KN_F64] = {"f64", 8},
};

const char *kn_dtype_name(kn_dtype dtype) {
    return dtypes[kn_dtype_is_valid(dtype) ? dtype : 0].name;
}

size_t kn_dtype_size(kn_dtype dtype) {
    return dtypes[kn_dtype_is_valid(dtype) ? dtype : 0].size;
}

static kn_dtype wider(kn_dtype a, kn_dtype b) {
    return kn_dtype_size(a) >= kn_dtype_size(b) ? a : b;
}

kn_dtype kn_promote_dtypes(kn_dtype a, kn_dtype b) {
    if (a == b || b == KN_BOOL) return a;
    if (a == KN_BOOL) return b;
    if (kn_dtype_is_float(a) != kn_dtype_is_float(b)) return kn_dtype_is_float(a) ? a : b;
    if (kn_dtype_is_half(a) && kn_dtype_is_half(b)) return KN_F32;
    if (kn_dtype_is_unsigned(a) == kn_dtype_is_unsigned(b)) return wider(a, b);
    /* Signed with unsigned: the first signed type that holds both, or i64. */
    const kn_dtype positive = kn_dtype_is_unsigned(a) ? a : b;
    const kn_dtype holder = positive == KN_U8 ? KN_I16 : positive == KN_U16 ? KN_I32 : KN_I64;
    return wider(positive == a ? b : a, holder);
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float kn_f16_to_f32(uint16_t bits) {
    const uint32_t sign = (uint32_t)(bits & 0x8000U) << 16, magnitude = bits & 0x7FFFU;
    if (magnitude >= 0x7C00U) return float_of(sign | 0x7F800000U | (magnitude << 13));
    if (magnitude < 0x0400U) return float_of(sign | bits_of((float)magnitude * 0x1p-24F));
    return float_of(sign | ((magnitude << 13) + (112U << 23)));
}

uint16_t kn_f32_to_f16(float value) {
    const uint32_t sign = (bits_of(value) >> 16) & 0x8000U,
                   magnitude = bits_of(value) & 0x7FFFFFFFU;
    if (magnitude > 0x7F800000U) return (uint16_t)(sign | 0x7E00U);
    if (magnitude >= 0x477FF000U) return (uint16_t)(sign | 0x7C00U);
    if (magnitude < 0x38800000U) return (uint16_t)(sign | (uint32_t)rintf(fabsf(value) * 0x1p24F));
    const uint32_t rounded = magnitude + 0x0FFFU + ((magnitude >> 13) & 1U);
    return (uint16_t)(sign | ((rounded - (112U << 23)) >> 13));
}

float kn_bf16_to_f32(uint16_t bits) {
    return float_of((uint32_t)bits << 16);
}

uint16_t kn_f32_to_bf16(float value) {
    const uint32_t bits = bits_of(value);
    if (isnan(value)) return 0x7FC0U;
    return (uint16_t)((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

typedef union element {
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
} element;

static uint64_t saturated(double value) {
    if (isnan(value)) return 0;
    if (value >= 0x1p64) return UINT64_MAX;
    if (value >= 0) return (uint64_t)value;
    return (uint64_t)(value <= -0x1p63 ? INT64_MIN : (int64_t)value);
}

static inline uint64_t integer_of(element from, kn_dtype dtype) {
    switch (dtype) {
    case KN_BOOL: return from.u8 != 0;
    case KN_I8: return (uint64_t)(int64_t)from.i8;
    case KN_I16: return (uint64_t)(int64_t)from.i16;
    case KN_I32: return (uint64_t)(int64_t)from.i32;
    case KN_U8: return from.u8;
    case KN_U16: return from.u16;
    case KN_U32: return from.u32;
    default: return from.u64;
    }
}

static inline double real_of(element from, kn_dtype dtype) {
    switch (dtype) {
    case KN_F16: return kn_f16_to_f32(from.u16);
    case KN_BF16: return kn_bf16_to_f32(from.u16);
    case KN_F32: return from.f32;
    case KN_F64: return from.f64;
    case KN_U64: return (double)from.u64;
    default: return (double)(int64_t)integer_of(from, dtype);
    }
}

static inline element converted(element from, kn_dtype from_dtype, kn_dtype to_dtype) {
    const double real = real_of(from, from_dtype);
    switch (to_dtype) {
    case KN_BOOL: return (element){.u8 = real != 0};
    case KN_F16: return (element){.u16 = kn_f32_to_f16((float)real)};
    case KN_BF16: return (element){.u16 = kn_f32_to_bf16((float)real)};
    case KN_F32: return (element){.f32 = (float)real};
    case KN_F64: return (element){.f64 = real};
    default: break;
    }
    const uint64_t integer =
        kn_dtype_is_float(from_dtype) ? saturated(real) : integer_of(from, from_dtype);
    switch (dtypes[to_dtype].size) {
    case 1: return (element){.u8 = (uint8_t)integer};
    case 2: return (element){.u16 = (uint16_t)integer};
    case 4: return (element){.u32 = (uint32_t)integer};
    default: return (element){.u64 = integer};
    }
}

static inline __attribute__((always_inline)) void
convert_each(char *to, kn_dtype to_dtype, const char *from, kn_dtype from_dtype, size_t count) {
    const size_t to_size = dtypes[to_dtype].size, from_size = dtypes[from_dtype].size;
    for (size_t i = 0; i < count; i++) {
        element value = {.u64 = 0};
        memcpy(&value, from + i * from_size, from_size);
        value = converted(value, from_dtype, to_dtype);
        memcpy(to + i * to_size, &value, to_size);
    }
}

/* With constant types, the compiler makes a tight loop. */
#define COMMON_PAIR(to_type, from_type)                                                            \
    case (to_type)*KN_DTYPE_COUNT + (from_type):                                                   \
        convert_each(to, to_type, from, from_type, count);                                         \
        break

void kn_convert(void *to, kn_dtype to_dtype, const void *from, kn_dtype from_dtype, size_t count) {
    if (to_dtype == KN_BOOL && from_dtype == KN_BOOL) { /* any nonzero byte must become 1 */
        for (size_t i = 0; i < count; i++) ((uint8_t *)to)[i] = ((const uint8_t *)from)[i] != 0;
        return;
    }
    if (to_dtype == from_dtype) {
        if (count) memcpy(to, from, count * dtypes[to_dtype].size);
        return;
    }
    switch (to_dtype * KN_DTYPE_COUNT + from_dtype) {
        COMMON_PAIR(KN_F32, KN_U8);
        COMMON_PAIR(KN_F32, KN_F16);
        COMMON_PAIR(KN_F32, KN_BF16);
        COMMON_PAIR(KN_F32, KN_F64);
        COMMON_PAIR(KN_F64, KN_F32);
        COMMON_PAIR(KN_I64, KN_I32);
    default: convert_each(to, to_dtype, from, from_dtype, count); break;
    }
}

uint64_t kn_scalar_bits(double number, kn_dtype dtype) {
    if (dtype == KN_F32) return bits_of((float)number);
    const kn_dtype compute = kn_compute_dtype(dtype);
    const element value =
        converted(converted((element){.f64 = number}, KN_F64, dtype), dtype, compute);
    return compute == KN_BOOL ? value.u8 : dtypes[compute].size == 4 ? value.u32 : value.u64;
}
