/* The interface of a back end. It sees buffers and kernels, never the graph.
 *
 * Any thread may call any function at any time. Failures go through kn_fail. */
#ifndef KILN_KERNEL_BACKEND_H
#define KILN_KERNEL_BACKEND_H

#include "base/dtype.h"
#include "kernel/program.h"
#include "kernel/queue.h"

/* The limits of a device as created. The compiler splits kernels until each one fits. */
typedef struct kn_limits {
    int max_bindings; /* buffers in a kernel, hidden ones included */
    /* Bindings that the back end adds to kernels of each kind: 0 or 1, and 0 for elementwise
     * kernels and scatter. A sorted scatter counts as a reduction. */
    int hidden_bindings[KN_KERNEL_KIND_COUNT];
    size_t max_argument_bytes; /* as kn_kernel_argument_bytes counts them */
    uint64_t max_binding_bytes;
    uint64_t max_region_bytes;
    /* If not 0, scratch is packed into regions of this size. A larger slot gets one of its own. */
    uint64_t scratch_region_bytes;
    int64_t max_positions;          /* of one kernel */
    size_t alignment;               /* of a slot's offset */
    int64_t max_row_extent;         /* of KN_KERNEL_ROW */
    int64_t max_lone_row_extent;    /* the same for one of a single row, if not 0 */
    int max_row_reductions;         /* KN_OP_REDUCE instructions in one kernel, of either kind */
    uint32_t most_unsorted_sources; /* of a scatter; 0 if the back end has no sorted one */
    uint32_t max_workgroups, shared_memory_bytes;
    /* Bytes of an element in device memory, where types may be widened; 0 if it is refused. */
    uint8_t storage_bytes[KN_DTYPE_COUNT];
    uint32_t narrow_products; /* bit `1 << dtype` for f16 and bf16, if GEMMs read them as stored */
    /* Its products take kn_encoded_operands, and a matmul's may each be any of f32, f16 and bf16.
     */
    bool has_encoded_operands;
    bool is_interpreter;           /* of kernels' scalar programs */
    bool has_grouped_matmuls;      /* as matmul kernels, with an epilogue, and not as claims */
    bool has_atomic_scatter;       /* so one of single elements or distinct indices needs no sort */
    bool computes_scatter_sources; /* also of a scatter that is not sorted */
    /* Above so many positions, a pass over memory costs more than a launch: a kernel may then have
     * column sums, and a matmul may run in a library. 0 on a device with neither. */
    uint32_t least_large_count;
    bool has_strided_attention_gradients; /* which may also share a buffer */
} kn_limits;

/* An upper bound on the launch arguments of a kernel: 512 bytes, and 8 for each size, stride,
 * offset and parameter that its instructions and stores use. */
size_t kn_kernel_argument_bytes(const kn_kernel *kernel);

/* An adapter, before it is opened. */
typedef struct kn_adapter {
    char description[160];
    bool is_software;
    int speed_class; /* software 0, CPU 1, integrated GPU 2, or KN_DISCRETE_GPU */
} kn_adapter;

#define KN_MAX_ADAPTERS 16
#define KN_DISCRETE_GPU 3 /* only such a one replaces the CPU as the default device */

/* `device` is what `open` gave; devices stay open for the life of the process. */
typedef struct kn_backend {
    const char *name;
    /* Memory is host memory with the host's element sizes, and `run` returns when it is done. */
    bool is_host;
    bool times_kernels;

    /* Optional, and loads nothing: if false, `enumerate` is not called to choose the default. */
    bool (*may_have_discrete_gpu)(void);
    /* Called once. Lists at least one adapter, fastest first, or fails with the reason: with
     * KN_ERROR_UNSUPPORTED if there is a discrete GPU that it cannot drive. */
    kn_status (*enumerate)(kn_adapter adapters[KN_MAX_ADAPTERS], int *count);
    /* Called once for an adapter. Obeys kn_max_bindings(). */
    kn_status (*open)(int adapter, void **device, kn_limits *limits);

    /* Optional: the names of the libraries that would make it faster and are missing, or "". */
    const char *(*missing_libraries)(void *device);

    /* Uninitialised memory; `bytes` is a positive multiple of 64. The runtime pools it, and may
     * release or reuse it while work that was queued earlier still uses it. */
    kn_status (*allocate)(void *device, size_t bytes, void **memory);
    void (*release)(void *device, void *memory);

    /* Both take effect in order with runs, and convert between host and device storage. `upload`
     * has copied `data` when it returns; `download` waits. `count` is positive. */
    kn_status (*upload)(void *device, void *memory, kn_dtype dtype, const void *data, size_t count);
    kn_status (*download)(void *device, void *memory, kn_dtype dtype, void *data, size_t count);

    /* Optional: whether it has a kernel for this composite. What it declines is offered again
     * with dense row-major tensors, and then decomposed. */
    bool (*claims)(void *device, const kn_claim *claim);

    /* Compiles a program, which outlives the executable. Several threads may run one executable at
     * once, each with its own workspace. A change of kn_threads() makes the runtime prepare anew,
     * but an older executable must still run. */
    kn_status (*prepare)(void *device, const kn_program *program, void **executable,
                         size_t *workspace_bytes);
    void (*discard)(void *device, void *executable);

    /* Queues the run's calls. It runs all of them, or fails and runs none, unless the device is
     * lost. */
    kn_status (*run)(void *device, void *executable, const kn_run *run);
    kn_status (*wait)(void *device);

    /* Optional. With it, uploads, downloads, runs and `wait` concern the thread's own queue, and
     * this makes that queue's later work follow all that the others hold now. */
    kn_status (*follow_queues)(void *device, kn_queue_set others);

    /* Optional. As `download`, for what the `early_calls` of a run on the thread's queue wrote: it
     * need not wait for the rest of that run. */
    kn_status (*download_early)(void *device, void *memory, kn_dtype dtype, void *data,
                                size_t count);

    /* Optional. What an executable holds beyond a few times its program's size. */
    size_t (*extra_bytes)(const void *executable);
} kn_backend;

extern const kn_backend kn_cpu_backend;

/* In a build without WebGPU, its `enumerate` fails and says so. */
extern const kn_backend kn_webgpu_backend;

/* Likewise in a build without CUDA. */
extern const kn_backend kn_cuda_backend;

#endif
