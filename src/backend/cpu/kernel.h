/* A kernel as the CPU has planned it (threads, task size, scratch memory), one run of it, and the
 * planners of each kind. "Scratch" is one thread's workspace, and "shared" that of all threads. */
#ifndef KILN_BACKEND_CPU_KERNEL_H
#define KILN_BACKEND_CPU_KERNEL_H

#include "backend/cpu/interpreter/program.h"
#include "base/thread_pool.h"

/* Between two threads' scratch, so that they share no cache line, prefetched ones included. */
#define KN_SCRATCH_GAP (4 * (size_t)KN_ALIGNMENT)

/* A smaller weight is packed at each use. */
#define KN_MIN_KEPT_BYTES 32768

typedef struct kn_cpu_kernel kn_cpu_kernel;
typedef struct kn_cpu_launch kn_cpu_launch;
typedef struct kn_contraction kn_contraction;
typedef struct kn_winograd kn_winograd;
typedef struct kn_scatter_plan kn_scatter_plan;

/* How a reduction is cut. A tile is [outers][rows][columns]. A task makes up to `task_outers` by
 * `columns` results, from one chunk of the extent. */
typedef struct kn_reduce_plan {
    int64_t outers, rows, columns;
    int64_t task_outers, chunk_rows, chunks;
} kn_reduce_plan;

struct kn_cpu_kernel {
    const kn_kernel *kernel;
    const kn_isa *isa;
    unsigned features; /* of kn_cpu_feature */
    void (*run)(kn_cpu_launch *launch);
    kn_vector_program program;
    int max_threads;      /* kn_threads() when it was prepared */
    int threads;          /* the most that any of its jobs uses */
    size_t scratch_bytes; /* for each thread; the program's registers come first */
    uint64_t shared_bytes;
    int64_t task_size; /* positions, rows of a row kernel, or lanes of a scatter */
    int kept_buffer;   /* a weight that it reads only through kn_kept_panels, or -1 */
    kn_reduce_plan reduce;
    kn_contraction *contraction;
    kn_winograd *winograd;
    kn_scatter_plan *scatter;
};

/* One run of one kernel. */
struct kn_cpu_launch {
    const kn_cpu_kernel *plan;
    const uint64_t *parameters;
    char *scratch, *shared;
    size_t scratch_stride;
    bool works_alone;
    void (*work)(const kn_cpu_launch *launch, kn_worker *worker);
    const void *argument; /* for `work`, as are the operands of a contraction */
    const char *left, *right;
    const float *kept_panels;
    struct kn_buffer *pinned; /* behind the plan's `kept_buffer`, if that may be kept */
    char *buffers[KN_MAX_BUFFERS];
};

/* Each fills in a plan that has its kernel, isa and max_threads. */
kn_status kn_plan_map(kn_cpu_kernel *plan);
kn_status kn_plan_row(kn_cpu_kernel *plan);
kn_status kn_plan_reduce(kn_cpu_kernel *plan);
kn_status kn_plan_matmul(kn_cpu_kernel *plan);
kn_status kn_plan_conv(kn_cpu_kernel *plan);
kn_status kn_plan_scatter(kn_cpu_kernel *plan);
kn_status kn_plan_claim(kn_cpu_kernel *plan);

/* The kernel for one kind of claim; claims/claim.c lists them. */
typedef struct kn_cpu_claimant {
    bool (*accepts)(const kn_claim *claim);
    kn_status (*plan)(kn_cpu_kernel *plan);
} kn_cpu_claimant;

extern const kn_cpu_claimant kn_cpu_custom, kn_cpu_sort, kn_cpu_scan;
extern const kn_cpu_claimant kn_cpu_attention, kn_cpu_attention_gradient, kn_cpu_taps;
extern const kn_cpu_claimant kn_cpu_grouped_product;

bool kn_cpu_claims(void *device, const kn_claim *claim);

/* The element at index 0 of one of a claim's tensors. */
static inline char *kn_claim_data(const kn_cpu_launch *launch, int index) {
    const kn_claim_tensor *tensor = &launch->plan->kernel->claim->tensors[index];
    int64_t offset = tensor->offset;
    if (tensor->offset_parameter != KN_NO_PARAMETER)
        offset += (int64_t)launch->parameters[tensor->offset_parameter];
    return launch->buffers[tensor->buffer] + offset * (int64_t)kn_dtype_size(tensor->dtype);
}

/* Builds the kernel's vector program, and reserves its registers. */
kn_status kn_plan_program(kn_cpu_kernel *plan, int64_t tile);

/* How many threads work of about `cycles` deserves. The second raises the plan's `threads` to that.
 */
int kn_threads_for(double cycles, int most);
int kn_plan_threads(kn_cpu_kernel *plan, double cycles);

/* How many of `count` items make a task, when all of them cost `cycles`. */
int64_t kn_task_size(int64_t count, double cycles, int threads);

/* Runs `work` in each thread, in the kernels' floating-point mode. */
void kn_launch_job(kn_cpu_launch *launch, int threads, int64_t tasks,
                   void (*work)(const kn_cpu_launch *launch, kn_worker *worker));

static inline char *kn_scratch_of(const kn_cpu_launch *launch, const kn_worker *worker) {
    return launch->scratch + (size_t)worker->index * launch->scratch_stride;
}

static inline void kn_launch_frame(const kn_cpu_launch *launch, const kn_worker *worker,
                                   kn_cpu_frame *frame) {
    kn_frame_begin(frame, &launch->plan->program, launch->buffers, launch->parameters,
                   kn_scratch_of(launch, worker));
}

/* The size of equal pieces of `count` that are at most about `limit`. */
static inline int64_t kn_even_piece(int64_t count, int64_t limit, int64_t multiple) {
    return kn_ceil_div(kn_ceil_div(count, kn_ceil_div(count, KN_MAX(limit, 1))), multiple) *
           multiple;
}

/* Whether few threads would idle while the last tasks run. */
static inline bool kn_is_balanced(int64_t tasks, int threads) {
    return 8 * tasks >= 7 * kn_ceil_div(tasks, threads) * threads;
}

/* Piece `index` of `count` items, cut into pieces of `size`. */
static inline kn_position_run kn_piece(int64_t index, int64_t size, int64_t count) {
    return (kn_position_run){index * size, KN_MIN(size, count - index * size)};
}

#endif
