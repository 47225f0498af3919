/* Scatter without atomics, as for an embedding's gradient or a graph's messages. Each element of
 * the destination has one owner, which applies its sources in order, so runs repeat.
 *
 * A run is as many neighbouring elements as share an index: a whole row, or just one element. Runs
 * are counted in the sources, and a place is the number of a run in the destination. */
#ifndef KILN_BACKEND_CPU_SCATTER_SCATTER_H
#define KILN_BACKEND_CPU_SCATTER_SCATTER_H

#include "backend/cpu/kernel.h"

/* Where a run's values come from. */
typedef enum kn_source_kind {
    KN_SOURCE_DENSE,    /* `buffer`, at `starts` */
    KN_SOURCE_GATHERED, /* the same, moved by the gather's index */
    KN_SOURCE_STRIDED,  /* this and the next are staged: written densely to a workspace first */
    KN_SOURCE_COMPUTED
} kn_source_kind;

/* A round takes `chunks` chunks of `chunk_runs` runs. The whole destination has `buckets`. */
typedef struct kn_partition {
    int64_t chunks, chunk_runs, buckets;
    size_t chunk_bytes, scratch_bytes;
} kn_partition;

struct kn_scatter_plan {
    int64_t run, runs;
    size_t size;            /* of an element */
    kn_access index, lanes; /* from a run to its index, and to its place for the index 0 */
    kn_source_kind source;
    int buffer;
    kn_access starts; /* by run; by element for a strided source */
    const kn_instruction *gather;
    kn_access gather_index; /* by run */
    kn_partition partition;
    /* A computed source is an elementwise kernel that stores to the workspace. */
    kn_kernel map;
    kn_store store;
    kn_access accesses[];
};

/* One thread's work. */
typedef struct kn_scatter_work {
    const kn_cpu_launch *launch;
    const kn_scatter_plan *plan;
    char *scratch; /* what the interpreter leaves of it */
    kn_cpu_frame frame;
    char *buffers[KN_MAX_BUFFERS];
    uint64_t parameters[KN_MAX_PARAMETERS + 1];
} kn_scatter_work;

/* Runs and their places. Those of one element lie side by side, and have no offsets. */
typedef struct kn_scatter_batch {
    const int64_t *places, *offsets;
    const char *values;
    int64_t count;
    kn_position_run columns; /* of each run */
} kn_scatter_batch;

static inline bool kn_is_staged(const kn_scatter_plan *plan) {
    return plan->source >= KN_SOURCE_STRIDED;
}

/* Makes cpu->scatter, but for its partition, and the program of a computed source. */
kn_status kn_plan_sources(kn_cpu_kernel *cpu);

void kn_scatter_begin(kn_scatter_work *work, const kn_cpu_launch *launch, const kn_worker *worker);

void kn_find_places(const kn_cpu_launch *launch, int64_t *places, kn_position_run runs);

/* Returns a batch's values, and lists its offsets. `staging` has room for these elements. */
const char *kn_find_sources(kn_scatter_work *work, int64_t *offsets, char *staging,
                            kn_position_run runs, kn_position_run columns);

void kn_combine_batch(const kn_scatter_work *work, const kn_scatter_batch *batch);

/* Starts these elements of the destination as the base, unless it works in place. */
void kn_copy_base(const kn_scatter_work *work, kn_position_run span);

/* It has no chunks if a run is too long to stage. */
kn_partition kn_choose_partition(const kn_cpu_kernel *cpu, int threads);
void kn_run_partitioned_scatter(kn_cpu_launch *launch);

#endif
