/* What warpgroup.cu gives Hopper's kernels, for the host, on top of emulated_warp.h. A warp runs
 * until it must wait. A product is computed only when it is waited for, so a slot or a register
 * that is reused too early spoils the result. Include this once. */
#ifndef KILN_TESTS_CUDA_LIBRARIES_EMULATED_WARPGROUP_H
#define KILN_TESTS_CUDA_LIBRARIES_EMULATED_WARPGROUP_H

#include "backend/cuda/attention/hopper.h"
#include "emulated_warp.h"

#define MAX_WARPS (MAX_THREADS / 32)
#define MAX_PRODUCTS 64

typedef struct emulated_product {
    float (*sums)[4];
    uint16_t a[2][16]; /* this lane's two rows */
    unsigned b;
    int columns, batch;
    bool has_row_major_b, accumulates;
} emulated_product;

static struct {
    int grid, idle_turns;
    int resumed_thread[MAX_WARPS], batches[MAX_THREADS], product_counts[MAX_THREADS];
    emulated_product products[MAX_THREADS][MAX_PRODUCTS];
    int signals[8], awaited_signals[MAX_THREADS];
} hopper;

typedef struct __attribute__((may_alias)) {
    unsigned x, y;
} uint2;

typedef struct __attribute__((may_alias)) {
    int32_t bytes;
    uint8_t arrivals, missing, phase;
} emulated_barrier;

#define GRID (hopper.grid)
#define uniform(value) (value)
#define reciprocal(x) (1 / (x))
#define __logf logf
#define keep_only_registers(count)
#define take_registers(count)
#define show_barriers_to_copies()
#define prefetch_map(map) (void)(map)
#define await_earlier_kernels()
#define open_products()
#define pin_float(value) (void)(value)
#define pin_word(value) (void)(value)

static void let_next_warp_run(void) {
    if (++hopper.idle_turns > 4 * MAX_THREADS) fail_msg("all warps wait");
    const int warp = THREAD / 32;
    hopper.resumed_thread[warp] = THREAD % 32;
    const int next = (warp + 1) % WARPS;
    switch_to(32 * next + hopper.resumed_thread[next]);
}

/* After the kernel's body. emulated_warp.h then ends the threads in their order. */
static void await_other_warps(void) {
    static int finished;
    synchronize_warp();
    finished += THREAD % 32 == 0;
    hopper.idle_turns = 0;
    while (THREAD % 32 == 0 && finished && (finished < WARPS || THREAD > 0)) let_next_warp_run();
    finished = 0;
}

static inline bool any_lane(bool condition) {
    lane_words *all = exchange((lane_words){condition});
    for (int lane = 0; lane < 32; lane++) condition |= all[lane][0];
    return condition;
}

static inline void store_if(bool condition, char *to, uint4 words) {
    assert_true(!condition || (uintptr_t)to % 16 == 0);
    if (condition) memcpy(to, &words, sizeof words);
}

static inline int take_number(unsigned *counter, int last) {
    const int number = (int)*counter;
    *counter = number < last ? number + 1 : 0;
    return number;
}

static inline void send_signal(int number) {
    hopper.signals[number]++;
    hopper.idle_turns = 0;
    synchronize_warp();
}

static inline void await_signal(int number) {
    const int needed = hopper.awaited_signals[THREAD] += 128;
    while (hopper.signals[number] < needed) let_next_warp_run();
}

static inline void create_barrier(int barrier, int arrivals) {
    *(emulated_barrier *)(shared_memory + barrier) = (emulated_barrier){0, arrivals, arrivals, 0};
}

static inline void change_barrier(int barrier, int arrivals, int bytes) {
    emulated_barrier *state = (emulated_barrier *)(shared_memory + barrier);
    assert_true(state->missing >= arrivals && state->bytes + bytes >= 0);
    state->missing -= arrivals;
    state->bytes += bytes;
    hopper.idle_turns = 0;
    if (state->missing || state->bytes) return;
    state->missing = state->arrivals;
    state->phase++;
}

#define arrive_if(condition, barrier) ((condition) ? change_barrier(barrier, 1, 0) : (void)0)
#define arrive_and_expect(barrier, bytes) change_barrier(barrier, 1, bytes)

static inline void await_phase(int barrier, unsigned phase) {
    while (((const emulated_barrier *)(shared_memory + barrier))->phase % 2 == phase % 2)
        let_next_warp_run();
}

static inline uint16_t *swizzled(int address) {
    return (uint16_t *)(shared_memory + (address ^ (address >> 3 & 0x70)));
}

static kn_status encode_plainly(tensor_map *map, const kn_tensor_panels *panels) {
    memcpy(map, panels, sizeof *panels);
    return KN_OK;
}

static inline void start_panel(int to, const void *map, int column, int row, int head, int batch,
                               int barrier) {
    kn_tensor_panels t;
    memcpy(&t, map, sizeof t);
    assert_true(to % 1024 == 0 && (uint64_t)head < t.sizes[2] && (uint64_t)batch < t.sizes[3]);
    const char *start = t.data + head * t.strides[1] + batch * t.strides[2];
    for (int i = 0; i < 64 * t.panel_rows; i++) {
        const uint64_t r = row + i / 64, c = column + i % 64;
        *swizzled(to + 2 * i) = r < t.sizes[1] && c < t.sizes[0]
                                    ? ((const uint16_t *)(start + r * t.strides[0]))[c]
                                    : 0;
    }
    change_barrier(barrier, 0, -128 * t.panel_rows);
}

static inline void start_bytes(int to, const void *from, int bytes, int barrier) {
    assert_int_equal((to | (uintptr_t)from | bytes) % 16, 0);
    memcpy(shared_memory + to, from, (size_t)bytes);
    change_barrier(barrier, 0, -bytes);
}

#define describe_matrix(start, panel_bytes) ((unsigned)((start) / 16 + ((panel_bytes) / 16 << 16)))

static inline emulated_product *add_product(float (*sums)[4], unsigned b, int columns,
                                            bool has_row_major_b, bool accumulates) {
    assert_true(hopper.product_counts[THREAD] < MAX_PRODUCTS);
    emulated_product *product = &hopper.products[THREAD][hopper.product_counts[THREAD]++];
    *product = (emulated_product){
        sums, {{0}}, b, columns, hopper.batches[THREAD], has_row_major_b, accumulates};
    return product;
}

static inline void take_a_from_registers(emulated_product *product, const unsigned a[4]) {
    lane_words *quad = exchange((lane_words){a[0], a[1], a[2], a[3]}) + THREAD % 32 / 4 * 4;
    for (int i = 0; i < 32; i++) {
        const int half = i / 16, k = i % 16;
        product->a[half][k] = (uint16_t)(quad[k / 2 % 4][half + k / 8 * 2] >> k % 2 * 16);
    }
}

static inline void take_a_from_shared(emulated_product *product, unsigned a) {
    for (int i = 0; i < 32; i++) {
        const int row = THREAD / 32 % 4 * 16 + THREAD % 32 / 4 + i / 16 * 8;
        product->a[i / 16][i % 16] = *swizzled((int)(a & 0x3FFF) * 16 + 128 * row + i % 16 * 2);
    }
}

static inline void close_products(void) {
    hopper.batches[THREAD]++;
}

static inline void compute_product(const emulated_product *p) {
    const int start = (int)(p->b & 0x3FFF) * 16, panel_bytes = (int)(p->b >> 16) * 16;
    for (int i = 0; i < p->columns / 2; i++) {
        const int n = i / 4 * 8 + THREAD % 4 * 2 + i % 2;
        float sum = p->accumulates ? p->sums[i / 4][i % 4] : 0;
        for (int k = 0; k < 16; k++) {
            const int place =
                p->has_row_major_b ? n / 64 * panel_bytes + 128 * k + n % 64 * 2 : 128 * n + 2 * k;
            sum += widen(p->a[i / 2 % 2][k]) * widen(*swizzled(start + place));
        }
        p->sums[i / 4][i % 4] = sum;
    }
}

static inline void await_products_but(int latest) {
    emulated_product *products = hopper.products[THREAD];
    int *count = &hopper.product_counts[THREAD], done = 0;
    while (done < *count && products[done].batch < hopper.batches[THREAD] - latest)
        compute_product(&products[done++]);
    *count -= done;
    memmove(products, products + done, (size_t)*count * sizeof *products);
}

static void run_persistent_block(emulated_launch launch, int block, int grid) {
    memset(hopper.resumed_thread, 0, sizeof hopper.resumed_thread);
    memset(hopper.signals, 0, sizeof hopper.signals);
    memset(hopper.awaited_signals, 0, sizeof hopper.awaited_signals);
    hopper.grid = grid;
    run_blocks(launch, block, 1);
}

#endif
