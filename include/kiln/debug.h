/* Finding out where the time goes, and where a NaN comes from. All of it is process-wide, and
 * takes effect in a thread when it next opens an outermost scope or step. */
#ifndef KILN_DEBUG_H
#define KILN_DEBUG_H

#include <kiln/base.h>
#include <stdio.h>

KN_BEGIN_DECLS

/** KILN_DETECT_NAN=1: run each op at its call, forward and backward, and fail the first one whose
 *  result holds a NaN with KN_ERROR_NAN. The message names the op and its module. It is slow. */
KN_API void kn_set_nan_detection(bool enabled);

/** Times every kernel, and notes the ops and modules that it came from. A GPU is then waited for
 *  at each submission. KILN_PROFILE=N turns it on and prints N rows of each table to stderr at
 * exit. */
KN_API void kn_set_profiling(bool enabled);

/** KILN_TRACE: writes every kernel's run to this file, as JSON that Perfetto opens. The file is
 *  whole after each submission. Kernels are timed as for profiling. NULL ends the trace, and fails
 *  if a write has. */
KN_API kn_status kn_set_trace(const char *path);

/** The totals of all kernels with one description. Texts that are too long are cut. */
typedef struct kn_kernel_profile {
    char device[24];
    char kernel[104]; /**< Such as "map 4096, 3 buffers". */
    char origin[384]; /**< Such as "kn_linear in net.head, kn_relu in net", or `Conv "stem"` of
                         ONNX. */
    uint64_t runs;
    double seconds;
} kn_kernel_profile;

/** Fills up to `capacity` rows, the largest total first, and returns how many there are in all. */
KN_API size_t kn_profile_read(kn_kernel_profile *rows, size_t capacity);

/** How kn_profile_read_totals sums the kernels of all layers, sizes and devices. */
typedef enum kn_profile_grouping {
    KN_PROFILE_BY_KIND = 0, /**< Such as "matmul", "conv weight gradient" or "attention". */
    /** Such as "kn_linear", "backward of kn_conv2d" or ONNX's "Conv". A fused kernel counts for its
     *  first origin: the op of its matmul, convolution or reduction, if it has one. */
    KN_PROFILE_BY_OP = 1
} kn_profile_grouping;

/** The totals of all kernels of one kind, or of one op. */
typedef struct kn_profile_total {
    char name[104];
    uint64_t runs;
    double seconds;
} kn_profile_total;

/** As kn_profile_read, for totals. */
KN_API size_t kn_profile_read_totals(kn_profile_grouping grouping, kn_profile_total *rows,
                                     size_t capacity);

/** The host's time in seconds, summed over the threads that called Kiln. */
typedef struct kn_host_profile {
    /** From an op to the next submission or the end of the outermost scope: recording ops and their
     *  backward pass, and whatever the program does between them. */
    double recording;
    double planning;  /**< Finding each submission's plan in the cache, and taking its buffers. */
    double compiling; /**< Making new plans: fusion, and compiling and tuning their kernels. */
    double waiting;   /**< Launching kernels and waiting for them; on the CPU, running them. */
    double copying;   /**< Host data into tensors, and results out of them. */
} kn_host_profile;

KN_API kn_host_profile kn_profile_read_host(void);

/** Prints the first `count` rows of the kernels, of their kinds and of the ops, and then the host's
 *  time. NULL means stdout. */
KN_API kn_status kn_profile_print(FILE *stream, size_t count);

/** Forgets the totals, for instance after warming up. */
KN_API void kn_profile_reset(void);

KN_END_DECLS

#endif
