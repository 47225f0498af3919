/* What warp.cu gives the hand-written kernels, for the host. Each thread is a coroutine. A warp
 * runs as far ahead of the others as barriers allow, a block as far as counters do, and a copy
 * holds NaN until it is waited for, so that a missing barrier spoils the result. Include this once.
 */
#ifndef KILN_TESTS_CUDA_LIBRARIES_EMULATED_WARP_H
#define KILN_TESTS_CUDA_LIBRARIES_EMULATED_WARP_H

#include "arrays.h"
#include "backend/cuda/warp/source.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define MAX_THREADS 640
#define MAX_COPIES 256
#define STACK_BYTES 65536

typedef struct emulated_block {
    int thread;
    bool has_ended;
    char *shared;
    struct {
        ucontext_t context;
        int exchanges, copy_count;
        struct {
            int to;
            char data[16];
        } copies[MAX_COPIES];
        char stack[STACK_BYTES];
    } threads[MAX_THREADS];
    unsigned exchanged[MAX_THREADS / 32][2][32][6];
} emulated_block;

typedef struct emulated_launch {
    void (*body)(void);
    kn_warp_format format;
    int warps, shared_bytes;
} emulated_launch;

static struct {
    emulated_launch launch;
    int block;
    emulated_block *present;
    long arrivals;
    ucontext_t caller;
} gpu;

/* The constants of a kernel's source are variables here, and its arrays have variable lengths. */
#define FORMAT (gpu.launch.format)
#define FORMAT_F32 KN_WARP_F32
#define FORMAT_TF32 KN_WARP_TF32
#define FORMAT_F16 KN_WARP_F16
#define FORMAT_BF16 KN_WARP_BF16
#define WARPS (gpu.launch.warps)
#define shared_memory (gpu.present->shared)
#define DEVICE static
#define RARELY_CALLED static
#define KERNEL static
#define UNROLL
#define KEEP_ROLLED
#define THREAD (gpu.present->thread)
#define BLOCK (gpu.block)
#define min KN_MIN
#define max KN_MAX
#define power_of_two exp2f
#define hyperbolic_tangent tanhf

typedef struct __attribute__((may_alias)) {
    float x, y;
} float2;
typedef struct __attribute__((may_alias)) {
    float x, y, z, w;
} float4;
typedef struct __attribute__((may_alias)) {
    unsigned x, y, z, w;
} uint4;

static inline unsigned __float_as_uint(float value) {
    unsigned bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float __uint_as_float(unsigned bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline void switch_to(int thread) {
    const int from = gpu.present->thread;
    gpu.present->thread = thread;
    swapcontext(&gpu.present->threads[from].context, &gpu.present->threads[thread].context);
}

static inline void synchronize_block(void) {
    switch_to((THREAD + 1) % (32 * WARPS));
}

static inline void synchronize_warp(void) {
    switch_to(THREAD / 32 * 32 + (THREAD + 1) % 32);
}

typedef unsigned lane_words[6];

/* Returns the words of every lane. */
static inline lane_words *exchange(const lane_words words) {
    lane_words *all =
        gpu.present->exchanged[THREAD / 32][gpu.present->threads[THREAD].exchanges++ % 2];
    memcpy(all[THREAD % 32], words, sizeof(lane_words));
    synchronize_warp();
    return all;
}

static inline float from_lane(float value, int lane) {
    return __uint_as_float(exchange((lane_words){__float_as_uint(value)})[lane][0]);
}

static inline void start_copy(int to, const char *from, bool exists) {
    const int bytes = 16;
    const int slot = gpu.present->threads[THREAD].copy_count++;
    assert_true(slot < MAX_COPIES && to % bytes == 0 && (!exists || (uintptr_t)from % bytes == 0));
    __typeof__(gpu.present->threads[0].copies[0]) *copy =
        &gpu.present->threads[THREAD].copies[slot];
    *copy = (__typeof__(*copy)){.to = to};
    if (exists) memcpy(copy->data, from, (size_t)bytes);
    memset(shared_memory + to, 0xFF, (size_t)bytes);
}

static inline void finish_copies(void) {
    __typeof__(gpu.present->threads[0]) *self = &gpu.present->threads[THREAD];
    for (int i = 0; i < self->copy_count; i++)
        memcpy(shared_memory + self->copies[i].to, self->copies[i].data, 16);
    self->copy_count = 0;
}

static inline float widen(unsigned short bits) {
    return FORMAT == FORMAT_F16 ? kn_f16_to_f32(bits) : kn_bf16_to_f32(bits);
}

static inline unsigned narrow_pair(float low, float high) {
    uint16_t (*const narrow)(float) = FORMAT == FORMAT_F16 ? kn_f32_to_f16 : kn_f32_to_bf16;
    return narrow(low) | (unsigned)narrow(high) << 16;
}

#define TF32_BITS (~0x1FFFU) /* tensor cores ignore the others */

static inline unsigned round_to_tf32(unsigned bits) {
    return FORMAT == FORMAT_TF32 && !isnan(__uint_as_float(bits)) ? (bits + 0x1000) & TF32_BITS
                                                                  : bits;
}

static inline void load_either_way(unsigned words[4], int row, bool transposes) {
    assert_int_equal(row % 16, 0);
    lane_words *rows = exchange((lane_words){(unsigned)row});
    for (int i = 0; i < 4; i++) {
        uint16_t halves[2];
        for (int half = 0; half < 2; half++) {
            const int r = THREAD % 32 / 4, c = THREAD % 4 * 2 + half;
            const unsigned start = rows[8 * i + (transposes ? c : r)][0];
            memcpy(&halves[half], shared_memory + start + 2 * (transposes ? r : c), 2);
        }
        words[i] = halves[0] | (unsigned)halves[1] << 16;
    }
}

#define load_matrices(words, row) load_either_way(words, row, false)
#define load_transposed_matrices(words, row) load_either_way(words, row, true)

/* Word k of a's row r is in lane 4 (r % 8) + k % 4, as a[r / 8 + 2 (k / 4)]. Word k of b's column
 * c is in lane 4 c + k % 4, as b0 or b1. */
static inline void multiply_fragments(float sums[4], const unsigned a[4], unsigned b0,
                                      unsigned b1) {
    lane_words *all = exchange((lane_words){a[0], a[1], a[2], a[3], b0, b1});
    for (int i = 0; i < 4; i++) {
        for (int k = 0; k < 8; k++) {
            const unsigned x = all[THREAD % 32 / 4 * 4 + k % 4][i / 2 + 2 * (k / 4)];
            const unsigned y = all[4 * (THREAD % 4 * 2 + i % 2) + k % 4][4 + k / 4];
            sums[i] +=
                FORMAT == FORMAT_TF32
                    ? __uint_as_float(x & TF32_BITS) * __uint_as_float(y & TF32_BITS)
                    : widen(x & 0xFFFF) * widen(y & 0xFFFF) + widen(x >> 16) * widen(y >> 16);
        }
    }
}

static inline void count_arrival(unsigned *counter) {
    ++*counter;
    gpu.arrivals++;
}

static inline void await_arrivals(const volatile unsigned *counter, unsigned count) {
    while (*counter < count) swapcontext(&gpu.present->threads[THREAD].context, &gpu.caller);
}

static inline uint4 read_past_cache(const char *address) {
    assert_int_equal((uintptr_t)address % 16, 0);
    return *(const uint4 *)address;
}

static void run_thread(void) {
    gpu.launch.body();
    /* The context's link resumes the next one. */
    gpu.present->has_ended = ++THREAD == 32 * WARPS;
}

static void start_thread(emulated_block *block, int thread) {
    ucontext_t *context = &block->threads[thread].context;
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = block->threads[thread].stack, .ss_size = STACK_BYTES};
    context->uc_link = thread + 1 < 32 * WARPS ? &block->threads[thread + 1].context : &gpu.caller;
    makecontext(context, run_thread, 0);
}

static void skip_under_sanitizers(void) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    print_message("skipped: sanitizers do not follow a switch of stacks\n");
    skip();
#endif
}

/* Runs `count` blocks that are resident together. */
static void run_blocks(emulated_launch launch, int first, int count) {
    const size_t bytes = (size_t)launch.shared_bytes;
    emulated_block *blocks = calloc((size_t)count, sizeof *blocks);
    gpu.launch = launch;
    for (int i = 0; i < count; i++) {
        blocks[i].shared = memset(aligned_alloc(16, bytes + 16), 0xFF, bytes + 16);
        for (int thread = 0; thread < 32 * WARPS; thread++) start_thread(&blocks[i], thread);
    }
    for (int running = count; running;) {
        const long arrivals = gpu.arrivals;
        const int ran = running;
        for (gpu.block = first; gpu.block < first + count; gpu.block++) {
            gpu.present = &blocks[gpu.block - first];
            if (gpu.present->has_ended) continue;
            swapcontext(&gpu.caller, &gpu.present->threads[THREAD].context);
            running -= gpu.present->has_ended;
        }
        if (running == ran && gpu.arrivals == arrivals) fail_msg("all blocks wait");
    }
    for (int i = 0; i < count; i++) {
        assert_int_equal((unsigned char)blocks[i].shared[bytes], 0xFF);
        free(blocks[i].shared);
    }
    free(blocks);
}

#endif
