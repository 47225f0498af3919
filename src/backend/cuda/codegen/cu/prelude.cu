// The types, conversions and index arithmetic that start every generated kernel. The templates keep
// to the part of CUDA that is also C, and all that needs a GPU is in the first block, so that the
// tests can run them on the host.

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16, f16, bf16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#ifdef __CUDACC_RTC__
#define DEVICE static __device__ __forceinline__
#define ALIGNED(bytes) __align__(bytes)
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define AT(Pack, pointer) (*(Pack *)(pointer))
#define high_halves(first, second) __byte_perm(first, second, 0x7632)
#define KERNEL(Given) extern "C" __global__ void __launch_bounds__(BOUNDS) kiln_kernel(const __grid_constant__ Given given)

// Programmatic dependent launch: a kernel may start while the one before it still runs. It must
// touch no memory until this returns.
DEVICE void await_earlier_kernels(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE f32 from_f16(f16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE f16 to_f16(f32 value) {
    f16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// These two are off by up to 2 units in the last place, and flush denormal results.
DEVICE f32 power_of_two(f32 value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

DEVICE f32 reciprocal(f32 value) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

#if __CUDA_ARCH__ >= 800
#define HAS_BF16
DEVICE f32 narrow_bf16(f32 value) {
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(value), "f"(0.0f));
    return __uint_as_float(bits);
}

// NaN if either is.
DEVICE f32 largest_f32(f32 a, f32 b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

DEVICE f32 narrow_tf32(f32 value) {
    u32 bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return __uint_as_float(bits);
}

// A warp adds [16, 8] by [8, 8] to [16, 8].
DEVICE void multiply_fragments(f32 *c, const f32 *a, const f32 *b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}
#endif
#endif

#define WHOLE_WARP 0xFFFFFFFFu
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define args (*arguments)

// Neighbouring elements, which one instruction moves.
#define PACK(T, count) struct ALIGNED(LESSER(sizeof(T) * (count), 16)) { T at[count]; }

#define wide(low, high) ((u64)(high) << 32 | (low))
#define unpack_i32(bits) ((i32)(bits))
#define unpack_u32(bits) ((u32)(bits))
#define unpack_i64(bits) ((i64)(bits))
#define unpack_u64(bits) (bits)
#define unpack_f32(bits) __uint_as_float((u32)(bits))
#define unpack_f64(bits) __longlong_as_double((i64)(bits))
#define is_true_u32(a) ((a) != 0)
#define is_true_i32 is_true_u32
#define is_true_i64 is_true_u32
#define is_true_u64 is_true_u32
#define is_true_f32 is_true_u32
#define is_true_f64 is_true_u32
#define clamp_index(index, last) ((idx)((index) < 0 ? 0 : LESSER((u64)(index), (u64)(last))))

// These are never contracted into a fused multiply-add, so kernel fusion does not change a result.
#define mul_f32 __fmul_rn
#define mul_f64 __dmul_rn

#define sigmoid_f32(a) reciprocal(1 + expf(-(a)))
#define sigmoid_f64(a) (1 / (1 + exp(-(a))))
#define erf_f64 erf

// As exact as CUDA's own, which spends most of its time choosing coefficients. Both polynomials are
// minimax fits: of erf(x) / x - 1 below 0.5, and of log2(1 - erf(x)) from there to 4.
DEVICE f32 erf_f32(f32 x) {
    const f32 s = x * x, t = fminf(fabsf(x), 4);
    const f32 near = (((0.00471797492f * s - 0.026757177f) * s + 0.112828225f) * s - 0.376126081f) * s + 0.128379166f;
    const f32 top = ((0.000322790031f * t - 0.00475768698f) * t + 0.0334274992f) * t - 0.152556136f;
    const f32 far = ((top * t - 0.916509271f) * t - 1.62839639f) * t + 5.25249088e-05f;
    return fabsf(x) >= 0.5f ? copysignf(1 - power_of_two(far), x) : near * x + x;
}

#define narrow_i8(a) ((i32)(i8)(a))
#define narrow_u8(a) ((i32)(u8)(a))
#define narrow_i16(a) ((i32)(i16)(a))
#define narrow_u16(a) ((i32)(u16)(a))
#define narrow_f16(a) from_f16(to_f16(a))
#define from_bf16(bits) __uint_as_float((u32)(bits) << 16)
#define to_bf16(exact) ((bf16)(__float_as_uint(exact) >> 16))

// For a pack of even width. As whole words its elements take a third of the instructions.
DEVICE f32 from_paired_bf16(const bf16 *pack, int j) {
    u32 pair;
    memcpy(&pair, pack + (j & ~1), sizeof pair);
    return __uint_as_float(j % 2 ? pair & 0xFFFF0000u : pair << 16);
}

// An even element waits in its pair's word for the odd one.
DEVICE void to_paired_bf16(bf16 *pack, int j, f32 exact) {
    u32 pair = __float_as_uint(exact), even;
    if (j % 2) {
        memcpy(&even, pack + j - 1, sizeof even);
        pair = high_halves(even, pair);
    }
    memcpy(pack + (j & ~1), &pair, sizeof pair);
}

#ifndef HAS_BF16
#define largest_f32(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))

DEVICE f32 narrow_bf16(f32 value) {
    const u32 bits = __float_as_uint(value);
    return __uint_as_float(value != value ? 0x7FC00000u : (bits + 0x7FFFu + (bits >> 16 & 1)) & 0xFFFF0000u);
}
#endif

// Addresses are unsigned, and a negative stride wraps.
#if HAS_WIDE_ADDRESSES
typedef u64 idx;
typedef struct { u64 size; } Divisor;
#define divide(n, divisor) ((n) / (divisor).size)
#else
typedef u32 idx;
typedef struct { u32 size, magic, shift; } Divisor;
#define divide(n, divisor) ((__umulhi(n, (divisor).magic) + (n)) >> (divisor).shift)
#endif

#define NOWHERE (~(idx)0)

// Divides `rest`, and gives the remainder.
#define take_digit(rest, divisor) split_off(&(rest), divide(rest, divisor), (divisor).size)
DEVICE idx split_off(idx *rest, idx quotient, idx size) {
    const idx digit = *rest - quotient * size;
    *rest = quotient;
    return digit;
}
