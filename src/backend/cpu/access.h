/* Iterates over the addresses of a strided access (kn_access) a rectangle at a time, so that copies
 * run as plain two-level loops with no division for each element. */
#ifndef KILN_BACKEND_CPU_ACCESS_H
#define KILN_BACKEND_CPU_ACCESS_H

#include "base/memory.h"
#include "kernel/kernel.h"

/* Consecutive positions whose addresses form a grid, row after row. */
typedef struct kn_address_grid {
    int64_t address, rows, columns, row_stride, column_stride;
} kn_address_grid;

typedef struct kn_walk {
    const kn_access *access;
    int64_t address, left;
    int64_t digit[KN_MAX_PARTS];
} kn_walk;

/* Consecutive positions. */
typedef struct kn_position_run {
    int64_t start, count;
} kn_position_run;

static inline int64_t kn_access_origin(const kn_access *access, const uint64_t *parameters) {
    if (access->offset_parameter == KN_NO_PARAMETER) return access->offset;
    return access->offset + (int64_t)parameters[access->offset_parameter];
}

/* `origin` is the address of position 0. */
static inline void kn_walk_begin(kn_walk *walk, const kn_access *access, int64_t origin,
                                 kn_position_run span) {
    int64_t rest = span.start;
    for (int i = access->rank - 1; i > 0; i--) {
        const int64_t size = access->size[i], above = rest < size ? 0 : rest / size;
        walk->digit[i] = rest - above * size;
        origin += walk->digit[i] * access->stride[i];
        rest = above;
    }
    walk->digit[0] = rest;
    walk->access = access;
    walk->address = origin + rest * access->stride[0];
    walk->left = span.count;
}

static inline bool kn_walk_next(kn_walk *walk, kn_address_grid *patch) {
    if (!walk->left) return false;
    const kn_access *access = walk->access;
    int part = access->rank - 1;
    int64_t step = KN_MIN(walk->left, access->size[part] - walk->digit[part]);
    *patch = (kn_address_grid){walk->address, 1, step, 0, access->stride[part]};
    if (part > 0 && step == access->size[part]) {
        part--;
        step = access->size[part] - walk->digit[part];
        if (step * patch->columns > walk->left) step = walk->left / patch->columns;
        patch->rows = step;
        patch->row_stride = access->stride[part];
    }
    walk->left -= patch->rows * patch->columns;
    if (!walk->left) return true;
    walk->digit[part] += step;
    walk->address += step * access->stride[part];
    while (part > 0 && walk->digit[part] == access->size[part]) {
        walk->address += access->stride[part - 1] - access->size[part] * access->stride[part];
        walk->digit[part] = 0;
        walk->digit[--part]++;
    }
    return true;
}

static inline int64_t kn_access_address(const kn_access *access, int64_t origin, int64_t position) {
    kn_walk walk;
    kn_walk_begin(&walk, access, origin, (kn_position_run){position, 1});
    return walk.address;
}

/* An access of one position, to be extended by kn_access_append. */
static inline kn_access kn_access_at(int64_t offset) {
    return (kn_access){
        .rank = 1, .offset_parameter = KN_NO_PARAMETER, .offset = offset, .size = {1}};
}

/* Adds an innermost axis, merged with the one before where the strides allow. */
static inline void kn_access_append(kn_access *access, int64_t size, int64_t stride) {
    if (size == 1) return;
    int last = access->rank - 1;
    if (access->size[last] == 1 || access->stride[last] == size * stride) {
        size *= access->size[last];
    } else {
        last = access->rank++;
    }
    access->size[last] = size;
    access->stride[last] = stride;
}

/* Whether each run of so many positions has its addresses `stride` apart. */
static inline bool kn_access_has_runs(const kn_access *access, int64_t run, int64_t stride) {
    const int last = access->rank - 1;
    return !access->guarded && access->stride[last] == stride && access->size[last] % run == 0;
}

/* From the number of such a run to its first address. */
static inline kn_access kn_access_by_run(const kn_access *access, int64_t run) {
    kn_access starts = kn_access_at(access->offset);
    starts.offset_parameter = access->offset_parameter;
    starts.guarded = access->guarded;
    for (int i = 0; i < access->rank - 1; i++)
        kn_access_append(&starts, access->size[i], access->stride[i]);
    const int last = access->rank - 1;
    kn_access_append(&starts, access->size[last] / run, access->stride[last] * run);
    return starts;
}

/* How many positions of a gather share an index that it can read from memory, and lie evenly apart
 * in its table. */
static inline int64_t kn_gathered_run(const kn_kernel *kernel, const kn_instruction *gather) {
    const kn_instruction *load = &kernel->instructions[gather->operands[0]];
    if (load->op != KN_OP_LOAD || load->level != gather->level ||
        kernel->buffers[load->buffer].dtype != load->type)
        return 1;
    const kn_access *index = &kernel->accesses[load->access],
                    *table = &kernel->accesses[gather->access];
    const int64_t run = KN_MIN(index->size[index->rank - 1], table->size[table->rank - 1]);
    return kn_access_has_runs(index, run, 0) &&
                   kn_access_has_runs(table, run, table->stride[table->rank - 1])
               ? run
               : 1;
}

static inline int64_t kn_clamp_index(int64_t index, int64_t limit) {
    return index < 0 ? 0 : KN_MIN(index, limit - 1);
}

/* An i32 or i64 index, clamped. */
static inline int64_t kn_load_index(const void *index, size_t size, int64_t limit) {
    return kn_clamp_index(size == 8 ? *(const int64_t *)index : *(const int32_t *)index, limit);
}

/* From this many neighbouring elements with one index, as in an embedding's row, it pays to gather
 * or scatter them together. */
#define KN_MIN_INDEX_RUN 8

/* Rows at random places of a larger table are seldom in the cache. Asking for several before using
 * the first lets their misses overlap. */
#define KN_MIN_PREFETCHED_TABLE_BYTES (1 << 20)

/* The hardware prefetcher follows a longer row by itself. */
static inline void kn_prefetch_row(const char *row, size_t bytes) {
    const size_t line = 64;
    for (size_t at = 0; at < bytes && at < 4 * line; at += line) __builtin_prefetch(row + at);
}

#endif
