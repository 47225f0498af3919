/* Stable argsort and top-k along the last axis, by radix sort. A lane is one line along that axis,
 * and each is one thread's. */
#include "backend/cpu/kernel.h"
#include "base/dtype.h"

#include <math.h>

#define SORT_CYCLES 30.0

/* A thread's scratch holds items, spare items and keys. */
#define SORT_ARRAYS 3

/* Up to this length, counting each item's rank beats the radix sort's fixed cost. */
#define MAX_RANKED 80

/* A top-k that wants at most one in so many elements first filters out those that cannot be among
 * them. */
#define MIN_SELECTIVITY 8

static int64_t lane_length(const kn_claim *claim) {
    return claim->tensors->dims[claim->tensors->rank - 1];
}

static int64_t lane_count(const kn_claim *claim) {
    int64_t count = 1;
    for (int axis = 0; axis < claim->tensors->rank - 1; axis++) count *= claim->tensors->dims[axis];
    return count;
}

static int64_t lane_offset(const kn_claim_tensor *tensor, int64_t lane) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 2; axis > 0; axis--) {
        offset += lane % tensor->dims[axis] * tensor->strides[axis];
        lane /= tensor->dims[axis];
    }
    return offset + lane * tensor->strides[0];
}

static int64_t lane_stride(const kn_claim_tensor *tensor) {
    return tensor->strides[tensor->rank - 1];
}

/* Bits whose unsigned order is that of the sort. Those of a 32-bit type are in the high half. */
static inline uint64_t key_at(const char *data, kn_dtype dtype, int64_t index) {
    const uint64_t sign = (uint64_t)1 << 63;
    const uint64_t bits = dtype == KN_F32 || dtype == KN_I32 || dtype == KN_U32
                              ? (uint64_t)((const uint32_t *)data)[index] << 32
                              : ((const uint64_t *)data)[index];
    if (!kn_dtype_is_float(dtype)) return kn_dtype_is_unsigned(dtype) ? bits : bits ^ sign;
    const double value =
        dtype == KN_F32 ? ((const float *)data)[index] : ((const double *)data)[index];
    if (isnan(value)) return UINT64_MAX;
    return value == 0 ? sign : bits ^ ((0 - (bits >> 63)) | sign);
}

typedef int32_t four_ints __attribute__((vector_size(16)));

static inline int32_t signed_key(uint64_t item) {
    return (int32_t)((uint32_t)(item >> 32) ^ 0x80000000U);
}

/* Counts what comes before each item, for four items at a time and with no branch on the data. */
static void place_by_rank(uint64_t *to, const uint64_t *items, int length) {
    for (int first = 0, last = length - 1; first < length; first += 4) {
        const four_ints places = {first, KN_MIN(first + 1, last), KN_MIN(first + 2, last),
                                  KN_MIN(first + 3, last)};
        const four_ints keys = {signed_key(items[places[0]]), signed_key(items[places[1]]),
                                signed_key(items[places[2]]), signed_key(items[places[3]])};
        four_ints ranks = {0};
        int j = 0;
        for (; j < first; j++) ranks -= signed_key(items[j]) <= keys;
        for (; j < places[3]; j++)
            ranks -=
                (signed_key(items[j]) < keys) | ((signed_key(items[j]) == keys) & (j < places));
        for (; j < length; j++) ranks -= signed_key(items[j]) < keys;
        for (int i = 0; i < 4; i++) to[ranks[i]] = items[places[i]];
    }
}

/* Sorts stably by the high halves, and returns whichever array has the result. */
static uint64_t *sort_items(uint64_t *items, uint64_t *spare, int64_t length) {
    if (length <= MAX_RANKED) {
        place_by_rank(spare, items, (int)length);
        return spare;
    }
    uint32_t counts[4][256] = {{0}};
    for (int64_t i = 0; i < length; i++) {
        for (int digit = 0; digit < 4; digit++)
            counts[digit][(items[i] >> (32 + 8 * digit)) & 255]++;
    }
    for (int digit = 0; digit < 4; digit++) {
        const int shift = 32 + 8 * digit;
        uint32_t *next = counts[digit];
        if (next[(items[0] >> shift) & 255] == length) continue;
        for (uint32_t value = 0, start = 0; value < 256; value++) {
            const uint32_t count = next[value];
            next[value] = start;
            start += count;
        }
        for (int64_t i = 0; i < length; i++) spare[next[(items[i] >> shift) & 255]++] = items[i];
        uint64_t *sorted = spare;
        spare = items;
        items = sorted;
    }
    return items;
}

static inline void list_keys(uint64_t *keys, const char *data, kn_dtype dtype, int64_t step,
                             int64_t length, uint64_t flip) {
    for (int64_t i = 0; i < length; i++) keys[i] = key_at(data, dtype, i * step) ^ flip;
}

/* A key that at least `wanted` do not exceed: the largest of the least keys of so many parts. */
static uint64_t bound_of_first(const uint64_t *keys, int64_t length, int64_t wanted) {
    if (length < MIN_SELECTIVITY * wanted) return UINT64_MAX;
    const int64_t part = length / wanted;
    uint64_t bound = 0;
    for (const uint64_t *end = keys + wanted * part; keys < end; keys += part) {
        uint64_t least = UINT64_MAX;
        for (int64_t i = 0; i < part; i++) least = KN_MIN(least, keys[i]);
        bound = KN_MAX(bound, least);
    }
    return bound;
}

static void write_order(int32_t *order, int64_t step, const uint64_t *items, int64_t count) {
    for (int64_t i = 0; i < count; i++) order[i * step] = (int32_t)(uint32_t)items[i];
}

/* An item is half of a key above a position. A 64-bit key takes two sorts, the low half first. */
static void sort_lane(const kn_claim *claim, const char *data, int32_t *order, uint64_t *scratch) {
    const kn_claim_tensor *x = &claim->tensors[0], *y = &claim->tensors[1];
    const int64_t length = lane_length(claim), wanted = (int64_t)claim->settings[1];
    const uint64_t flip = claim->settings[0] != 0 ? UINT64_MAX : 0;
    uint64_t *keys = scratch + 2 * length, *items = scratch;
    if (x->dtype == KN_F32 && length < MIN_SELECTIVITY * wanted) {
        for (int64_t i = 0; i < length; i++)
            items[i] = (key_at(data, KN_F32, i * lane_stride(x)) ^ flip) >> 32 << 32 | (uint64_t)i;
        write_order(order, lane_stride(y), sort_items(items, scratch + length, length), wanted);
        return;
    }
    if (x->dtype == KN_F32)
        list_keys(keys, data, KN_F32, lane_stride(x), length, flip);
    else
        list_keys(keys, data, x->dtype, lane_stride(x), length, flip);
    const uint64_t bound = bound_of_first(keys, length, wanted);
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++) {
        items[count] = (uint64_t)i;
        count += keys[i] <= bound;
    }
    for (int shift = kn_register_size(x->dtype) == 8 ? 32 : 0; shift >= 0; shift -= 32) {
        for (int64_t i = 0; i < count; i++) {
            const uint32_t position = (uint32_t)items[i];
            items[i] = (keys[position] << shift & ~(uint64_t)UINT32_MAX) | position;
        }
        items = sort_items(items, items == scratch ? scratch + length : scratch, count);
    }
    write_order(order, lane_stride(y), items, wanted);
}

static uint64_t sort_scratch_bytes(const kn_claim *claim) {
    return (uint64_t)lane_length(claim) * SORT_ARRAYS * sizeof(uint64_t) + KN_SCRATCH_GAP;
}

static void sort_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_claim *claim = launch->plan->kernel->claim;
    uint64_t *scratch =
        (uint64_t *)(launch->shared + sort_scratch_bytes(claim) * (size_t)worker->index);
    const char *data = kn_claim_data(launch, 0);
    int32_t *order = (int32_t *)kn_claim_data(launch, 1);
    const int64_t size = (int64_t)kn_dtype_size(claim->tensors->dtype);
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run lanes = kn_piece(task, launch->plan->task_size, lane_count(claim));
        for (int64_t lane = lanes.start; lane < lanes.start + lanes.count; lane++) {
            sort_lane(claim, data + lane_offset(&claim->tensors[0], lane) * size,
                      order + lane_offset(&claim->tensors[1], lane), scratch);
        }
    }
}

static void run_sort(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    kn_launch_job(launch, plan->threads,
                  kn_ceil_div(lane_count(plan->kernel->claim), plan->task_size), sort_tasks);
}

static bool accepts_sort(const kn_claim *claim) {
    const kn_dtype dtype = claim->tensors->dtype;
    return dtype != KN_BOOL && dtype == kn_compute_dtype(dtype);
}

/* The scratch is in the shared part, so that threads without a lane need none. */
static kn_status plan_sort(kn_cpu_kernel *plan) {
    const int64_t lanes = lane_count(plan->kernel->claim);
    const double cycles = SORT_CYCLES * (double)lanes * (double)lane_length(plan->kernel->claim);
    plan->max_threads = (int)KN_MIN(plan->max_threads, lanes);
    plan->task_size = kn_task_size(lanes, cycles, kn_plan_threads(plan, cycles));
    plan->shared_bytes = (uint64_t)plan->threads * sort_scratch_bytes(plan->kernel->claim);
    plan->run = run_sort;
    return KN_OK;
}

const kn_cpu_claimant kn_cpu_sort = {accepts_sort, plan_sort};
