/* The SIMD layer under the micro-kernels: vectors of LANES 32-bit elements, on GCC's vector
 * extensions. What differs between instruction sets is in this file, and for dot products in
 * dots.h and gemms.h. */
#ifndef KILN_BACKEND_CPU_MICRO_VECTOR_H
#define KILN_BACKEND_CPU_MICRO_VECTOR_H

#include "backend/cpu/isa.h"
#include "base/dtype.h"

#include <math.h>
#include <string.h>

#if LANES == 16
#include <immintrin.h>
#define X86(name) _mm512_##name
typedef __m512i native_integers;
#elif LANES == 8
#include <immintrin.h>
#define X86(name) _mm256_##name
typedef __m256i native_integers;
#elif defined(__aarch64__)
#include <arm_neon.h>
#define NEON
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#define WASM
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

/* These may point at any element of any buffer. */
#define VECTOR_OF(bytes) __attribute__((vector_size(bytes), aligned(1), may_alias))
typedef float floats VECTOR_OF(4 * LANES);
typedef double doubles VECTOR_OF(8 * LANES);
typedef int32_t ints VECTOR_OF(4 * LANES);
typedef uint32_t words VECTOR_OF(4 * LANES);
typedef int16_t wide_i16s VECTOR_OF(4 * LANES);
typedef uint64_t longs VECTOR_OF(4 * LANES);

/* Copies and reductions use at most 8 lanes, since their runs are often that short. */
#define SHORT_LANES (LANES < 8 ? LANES : 8)
typedef float short_floats VECTOR_OF(4 * SHORT_LANES);
typedef int32_t short_ints VECTOR_OF(4 * SHORT_LANES);
typedef int16_t i16s VECTOR_OF(4 * SHORT_LANES);
typedef uint16_t u16s VECTOR_OF(4 * SHORT_LANES);
typedef uint32_t short_words VECTOR_OF(4 * SHORT_LANES);

#define SIGN_BIT INT32_MIN

INLINE floats splat(float value) {
#ifdef X86
    return X86(set1_ps)(value);
#else
    return (floats){value, value, value, value};
#endif
}

/* Rounds once where the processor can. */
INLINE floats multiply_add(floats a, floats b, floats c) {
#ifdef X86
    return X86(fmadd_ps)(a, b, c);
#elif defined(NEON)
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
    return a * b + c;
#endif
}

/* multiply_add, here and in the register of `sum`. Left to itself, gcc reorders an unrolled GEMM
 * loop and copies or spills its accumulators. */
INLINE floats accumulate(floats a, floats b, floats sum) {
#ifdef X86
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return multiply_add(a, b, sum);
#endif
}

/* Each lane of `mask` is 0 or -1. */
INLINE ints pick_ints(ints mask, ints yes, ints no) {
#if LANES == 8
    return (ints)_mm256_blendv_ps((__m256)no, (__m256)yes, (__m256)mask);
#elif defined(NEON)
    return (ints)vbslq_s32((uint32x4_t)mask, (int32x4_t)yes, (int32x4_t)no);
#else
    return (mask & yes) | (~mask & no);
#endif
}

INLINE floats pick(ints mask, floats yes, floats no) {
    return (floats)pick_ints(mask, (ints)yes, (ints)no);
}

INLINE short_ints pick_short(short_ints mask, short_ints yes, short_ints no) {
    return (mask & yes) | (~mask & no);
}

INLINE bool all_set(ints mask) {
#if LANES == 16
    return _mm512_movepi32_mask((__m512i)mask) == 0xFFFF;
#elif LANES == 8
    return _mm256_movemask_ps((__m256)mask) == 0xFF;
#elif defined(NEON)
    return vminvq_u32((uint32x4_t)mask);
#elif defined(WASM)
    return wasm_i32x4_all_true((v128_t)mask);
#else
    return mask[0] & mask[1] & mask[2] & mask[3];
#endif
}

/* A bit for each lane of a mask, the first lane's lowest. */
INLINE uint32_t bits_of_mask(ints mask) {
#if LANES == 16
    return _mm512_movepi32_mask((__m512i)mask);
#elif LANES == 8
    return (uint32_t)_mm256_movemask_ps((__m256)mask);
#else
    return (uint32_t)((mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8));
#endif
}

INLINE ints mask_of_bits(uint32_t bits) {
    ints each = {0};
    UNROLLED for (int i = 0; i < LANES; i++) each[i] = 1 << i;
    return (each & (int32_t)bits) != 0;
}

INLINE float sum_of_lanes(floats x) {
    short_floats sums = ((const short_floats *)&x)[0];
    if (LANES > SHORT_LANES) sums += ((const short_floats *)&x)[LANES / SHORT_LANES - 1];
    float total = 0;
    UNROLLED for (int i = 0; i < SHORT_LANES; i += 2) total += sums[i] + sums[i + 1];
    return total;
}

INLINE uint32_t sum_of_words(words x) {
#if LANES == 16
    short_words sums = (short_words)_mm512_castsi512_si256((__m512i)x) +
                       (short_words)_mm512_extracti64x4_epi64((__m512i)x, 1);
#else
    short_words sums = x;
#endif
#if SHORT_LANES == 8
    sums += (short_words)_mm256_permute2x128_si256((__m256i)sums, (__m256i)sums, 1);
#endif
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

/* Both give `x` if either is NaN. */
INLINE floats at_most(floats x, floats limit) {
#ifdef X86
    return X86(min_ps)(limit, x);
#else
    return pick(limit < x, limit, x);
#endif
}

INLINE floats at_least(floats x, floats limit) {
#ifdef X86
    return X86(max_ps)(limit, x);
#else
    return pick(limit > x, limit, x);
#endif
}

INLINE floats square_root(floats x) {
#ifdef X86
    return X86(sqrt_ps)(x);
#elif defined(NEON)
    return (floats)vsqrtq_f32((float32x4_t)x);
#elif defined(WASM)
    return (floats)wasm_f32x4_sqrt((v128_t)x);
#else
    return (floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
#endif
}

/* The full products of the lanes' low halves. */
INLINE longs multiply_halves(longs a, longs b) {
#ifdef X86
    return (longs)X86(mul_epu32)((native_integers)a, (native_integers)b);
#elif defined(NEON)
    return (longs)vmull_u32(vmovn_u64((uint64x2_t)a), vmovn_u64((uint64x2_t)b));
#else
    return (a & UINT32_MAX) * (b & UINT32_MAX);
#endif
}

/* The low halves of a's lanes, then of b's. */
INLINE ints low_halves(longs a, longs b) {
#if LANES == 16
    const ints even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return (ints)_mm512_permutex2var_epi32((__m512i)a, (__m512i)even, (__m512i)b);
#elif LANES == 8
    return (ints)_mm256_permute4x64_epi64((__m256i)_mm256_shuffle_ps((__m256)a, (__m256)b, 0x88),
                                          0xD8);
#elif defined(NEON)
    return (ints)vuzp1q_s32((int32x4_t)a, (int32x4_t)b);
#else
    return (ints){(int32_t)a[0], (int32_t)a[1], (int32_t)b[0], (int32_t)b[1]};
#endif
}

/* The address need not be valid. */
INLINE void prefetch(const void *data, size_t ahead) {
    __builtin_prefetch(
        (const void *)((uintptr_t)data + ahead)); // NOLINT(performance-no-int-to-ptr)
}

INLINE i16s load_i8(const int8_t *from) {
#ifdef X86
    return (i16s)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
#else
    typedef int8_t bytes VECTOR_OF(2 * SHORT_LANES);
    return __builtin_convertvector(*(const bytes *)from, i16s);
#endif
}

/* In each lane, the sum of the two products. */
INLINE short_ints multiply_pairs(i16s a, i16s b) {
#ifdef X86
    return (short_ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
    return (short_ints)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(WASM)
    return (short_ints)wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b);
#elif defined(NEON)
    return (short_ints)vpaddq_s32(vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b)),
                                  vmull_high_s16((int16x8_t)a, (int16x8_t)b));
#else
    return (short_ints){a[0] * b[0] + a[1] * b[1], a[2] * b[2] + a[3] * b[3],
                        a[4] * b[4] + a[5] * b[5], a[6] * b[6] + a[7] * b[7]};
#endif
}

INLINE short_floats load_splat(const float *from) {
#ifdef X86
    return _mm256_broadcast_ss(from);
#else
    return splat(*from);
#endif
}

INLINE short_floats multiply_add_short(short_floats a, short_floats b, short_floats c) {
#ifdef X86
    return _mm256_fmadd_ps(a, b, c);
#else
    return multiply_add(a, b, c);
#endif
}

INLINE float sum_of_short(short_floats x) {
    typedef float four VECTOR_OF(16);
    four sums = {x[0], x[1], x[2], x[3]};
#if SHORT_LANES == 8
    sums += (four){x[4], x[5], x[6], x[7]};
#endif
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

INLINE float sum_of_vector(floats x) {
#if LANES == 16
    return sum_of_short(_mm512_castps512_ps256(x) + _mm512_extractf32x8_ps(x, 1));
#else
    return sum_of_short(x);
#endif
}

/* Lane i gets from[i / 4]. */
INLINE floats spread_fourfold(const float *from) {
#if LANES == 16
    const ints places = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3};
    return _mm512_permutexvar_ps((__m512i)places, _mm512_castps128_ps512(_mm_loadu_ps(from)));
#elif LANES == 8
    return _mm256_blend_ps(_mm256_broadcast_ss(from), _mm256_broadcast_ss(from + 1), 0xF0);
#else
    return splat(*from);
#endif
}

INLINE ints load_u8(const uint8_t *from) {
#if LANES == 16
    return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
#elif LANES == 8
    return (ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
#else
    return (ints){from[0], from[1], from[2], from[3]};
#endif
}

INLINE ints load_signed_bytes(const int8_t *from) {
#if LANES == 16
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from));
#elif LANES == 8
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from));
#else
    return (ints){from[0], from[1], from[2], from[3]};
#endif
}

/* These two take any bits, as floats. */
INLINE void store_low_bytes(uint8_t *to, floats x) {
#if LANES == 16
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)x));
#elif LANES == 8
    const __m256i bytes = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0C080400));
    _mm_storel_epi64((void *)to, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes),
                                                    _mm256_extracti128_si256(bytes, 1)));
#else
    typedef uint8_t bytes VECTOR_OF(LANES);
    *(bytes *)to = __builtin_convertvector((words)x, bytes);
#endif
}

/* Each value must fit. */
INLINE void store_low_halves(uint16_t *to, floats x) {
#if LANES == 16
    _mm256_storeu_si256((void *)to, _mm512_cvtepi32_epi16((__m512i)x));
#elif LANES == 8
    _mm_storeu_si128((void *)to, _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                                                  _mm256_extracti128_si256((__m256i)x, 1)));
#else
    typedef uint16_t narrow VECTOR_OF(2 * LANES);
    *(narrow *)to = __builtin_convertvector((words)x, narrow);
#endif
}

INLINE short_ints load_short_u8(const uint8_t *from) {
#ifdef X86
    return (short_ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
#else
    return load_u8(from);
#endif
}

/* Each value must fit. */
INLINE void store_short_u8(uint8_t *to, short_ints values) {
#ifdef X86
    const __m128i packed = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values),
                                           _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storel_epi64((void *)to, _mm_packus_epi16(packed, packed));
#else
    UNROLLED for (int i = 0; i < SHORT_LANES; i++) to[i] = (uint8_t)values[i];
#endif
}

INLINE floats load_f16(const uint16_t *from) {
#if LANES == 16
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
#elif LANES == 8
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
#elif defined(NEON)
    return (floats)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8((const void *)from)));
#else
    return (floats){kn_f16_to_f32(from[0]), kn_f16_to_f32(from[1]), kn_f16_to_f32(from[2]),
                    kn_f16_to_f32(from[3])};
#endif
}

INLINE floats load_bf16(const uint16_t *from) {
#if LANES == 16
    return (floats)((words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from)) << 16);
#elif LANES == 8
    return (floats)((words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from)) << 16);
#else
    typedef uint16_t narrow VECTOR_OF(2 * LANES);
    return (floats)(__builtin_convertvector(*(const narrow *)from, words) << 16);
#endif
}

/* 2 * LANES bytes, as 16-bit integers. */
INLINE wide_i16s load_wide_bytes(const char *from, const bool is_signed) {
#if LANES == 16
    const __m256i bytes = _mm256_loadu_si256((const void *)from);
    return (wide_i16s)(is_signed ? _mm512_cvtepi8_epi16(bytes) : _mm512_cvtepu8_epi16(bytes));
#elif LANES == 8
    const __m128i bytes = _mm_loadu_si128((const void *)from);
    return (wide_i16s)(is_signed ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes));
#else
    const i16s bytes = load_i8((const int8_t *)from);
    return bytes & (int16_t)(is_signed ? -1 : 0xFF);
#endif
}

INLINE void store_f16(uint16_t *to, floats x) {
#if LANES == 16
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif LANES == 8
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(NEON)
    vst1_u8((void *)to, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)x)));
#else
    for (int i = 0; i < LANES; i++) to[i] = kn_f32_to_f16(x[i]);
#endif
}

INLINE short_ints load_strided(const int32_t *from, int64_t stride) {
#if SHORT_LANES == 8
    return (short_ints){from[0],          from[stride],     from[2 * stride], from[3 * stride],
                        from[4 * stride], from[5 * stride], from[6 * stride], from[7 * stride]};
#else
    return (short_ints){from[0], from[stride], from[2 * stride], from[3 * stride]};
#endif
}

/* to[i][j] = from[j][i], for 4 rows of SHORT_LANES columns. */
INLINE void transpose_four(int32_t *to, int64_t to_stride, const int32_t *from,
                           int64_t from_stride) {
#ifdef X86
    __m256 rows[4];
    UNROLLED for (int j = 0; j < 4; j++) {
        const __m128 low = _mm_loadu_ps((const void *)(from + j * from_stride));
        const __m128 high = _mm_loadu_ps((const void *)(from + (j + 4) * from_stride));
        rows[j] = _mm256_insertf128_ps(_mm256_castps128_ps256(low), high, 1);
    }
    const __m256 front01 = _mm256_unpacklo_ps(rows[0], rows[1]);
    const __m256 back01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    const __m256 front23 = _mm256_unpacklo_ps(rows[2], rows[3]);
    const __m256 back23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    *(short_floats *)to = _mm256_shuffle_ps(front01, front23, 0x44);
    *(short_floats *)(to + to_stride) = _mm256_shuffle_ps(front01, front23, 0xEE);
    *(short_floats *)(to + 2 * to_stride) = _mm256_shuffle_ps(back01, back23, 0x44);
    *(short_floats *)(to + 3 * to_stride) = _mm256_shuffle_ps(back01, back23, 0xEE);
#elif defined(NEON)
    int32x4_t rows[4];
    UNROLLED for (int j = 0; j < 4; j++) rows[j] = *(const ints *)(from + j * from_stride);
    const int32x4x2_t even = vzipq_s32(rows[0], rows[2]), odd = vzipq_s32(rows[1], rows[3]);
    UNROLLED for (int i = 0; i < 4; i++) {
        *(ints *)(to + i * to_stride) = vzipq_s32(even.val[i / 2], odd.val[i / 2]).val[i % 2];
    }
#else
    UNROLLED for (int i = 0; i < 4; i++) {
        *(short_ints *)(to + i * to_stride) = load_strided(from + i, from_stride);
    }
#endif
}

#endif
