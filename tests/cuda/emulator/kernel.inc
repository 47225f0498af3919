/* Comes before each emulated kernel, in place of CUDA and of the first block of
 * src/backend/cuda/codegen/cu/prelude.cu. */
#include "machine.h"

typedef _Bool bool;
typedef unsigned long long word;
#define true 1
#define false 0

machine *kiln_machine;
#define threadIdx (kiln_machine->thread)
#define blockIdx (kiln_machine->block)
#define gridDim (kiln_machine->grid)
#define __syncthreads kiln_machine->meet_block
#define __syncwarp() kiln_machine->meet_warp(0)
#define from_f16 kiln_machine->from_f16
#define to_f16 kiln_machine->to_f16

#define __device__ static
#define __shared__ static __attribute__((aligned(16)))
#define __threadfence()
#define DEVICE static
#define ALIGNED(bytes)
#define UNROLLED
#define ROLLED
#define await_earlier_kernels()
#define AT(Pack, pointer) (*(Pack *)aligned_at(pointer, sizeof(Pack) < 16 ? sizeof(Pack) : 16))
#define KERNEL(Given)                                                                              \
    const unsigned long kiln_argument_bytes = sizeof(Given);                                       \
    static Given given;                                                                            \
    void kiln_set_argument(const Given *argument) {                                                \
        given = *argument;                                                                         \
    }                                                                                              \
    void kiln_kernel(void)

double fabs(double), sqrt(double), exp(double), expm1(double), log(double), log1p(double),
    sin(double), cos(double), tanh(double), erf(double), floor(double), rint(double),
    fmod(double, double), pow(double, double), atan2(double, double);
float exp2f(float), fminf(float, float), copysignf(float, float), expf(float), logf(float),
    sqrtf(float), tanhf(float), fabsf(float);
void *memcpy(void *, const void *, unsigned long);

static void *aligned_at(const void *pointer, unsigned long bytes) {
    if ((unsigned long)pointer % bytes) kiln_machine->fault("a misaligned address");
    return (void *)pointer;
}

#define REINTERPRET(name, To, From)                                                                \
    static To name(From from) {                                                                    \
        To to;                                                                                     \
        memcpy(&to, &from, sizeof to);                                                             \
        return to;                                                                                 \
    }
REINTERPRET(__uint_as_float, float, unsigned)
REINTERPRET(__float_as_uint, unsigned, float)
REINTERPRET(__longlong_as_double, double, long long)
REINTERPRET(__double_as_longlong, long long, double)

#define __fmul_rn(a, b) ((float)((a) * (b)))
#define __dmul_rn(a, b) ((a) * (b))
#define high_halves(first, second) ((first) >> 16 | ((second)&0xFFFF0000u))
#define power_of_two exp2f
#define reciprocal(a) (1 / (a))
#define __umulhi(a, b) ((unsigned)((word)(a) * (b) >> 32))

static int __ffs(unsigned bits) {
    for (int i = 0; i < 32; i++)
        if (bits >> i & 1) return i + 1;
    return 0;
}

static int __popc(unsigned bits) {
    return bits ? 1 + __popc(bits & bits - 1) : 0;
}

static unsigned atomicInc(unsigned *counter, unsigned last) {
    const unsigned old = *counter;
    *counter = old >= last ? 0 : old + 1;
    return old;
}

#define atomicAdd(place, value) ((*(place) += (value)) - (value))
#define atomicMax(place, value) (*(place) = GREATER(*(place), value))

#define SHUFFLE(name, T)                                                                           \
    static T name(T value, unsigned lane) {                                                        \
        word bits = 0;                                                                             \
        memcpy(&bits, &value, sizeof value);                                                       \
        bits = kiln_machine->meet_warp(bits)[lane % 32];                                           \
        memcpy(&value, &bits, sizeof value);                                                       \
        return value;                                                                              \
    }
SHUFFLE(shuffle_int, int)
SHUFFLE(shuffle_unsigned, unsigned)
SHUFFLE(shuffle_long, long long)
SHUFFLE(shuffle_word, word)
SHUFFLE(shuffle_float, float)
SHUFFLE(shuffle_double, double)
#define __shfl_sync(mask, value, lane)                                                             \
    _Generic((value), int                                                                          \
             : shuffle_int, unsigned                                                               \
             : shuffle_unsigned, long long                                                         \
             : shuffle_long, word                                                                  \
             : shuffle_word, float                                                                 \
             : shuffle_float, double                                                               \
             : shuffle_double)(value, lane)
#define __shfl_xor_sync(mask, value, distance) __shfl_sync(mask, value, threadIdx.x ^ (distance))

static unsigned __ballot_sync(unsigned mask, bool vote) {
    const word *votes = kiln_machine->meet_warp(vote);
    unsigned bits = 0;
    for (int i = 0; i < 32; i++) bits |= (unsigned)votes[i] << i;
    return bits;
}

static float narrow_tf32(float value) {
    return value != value ? value : __uint_as_float((__float_as_uint(value) + 0x1000u) & ~0x1FFFu);
}

static void multiply_fragments(float *c, const float *a, const float *b) {
    const unsigned quad = threadIdx.x % 32 / 4, place = threadIdx.x % 4;
    float pairs[3][32][2];
    for (int i = 0; i < 3; i++) {
        word pair;
        memcpy(&pair, i < 2 ? a + 2 * i : b, sizeof pair);
        const word *all = kiln_machine->meet_warp(pair);
        memcpy(pairs[i], all, sizeof pairs[i]);
    }
    for (int e = 0; e < 4; e++) {
        for (int k = 0; k < 8; k++)
            c[e] += pairs[k / 4][4 * quad + k % 4][e / 2] *
                    pairs[2][4 * (2 * place + e % 2) + k % 4][k / 4];
    }
}
