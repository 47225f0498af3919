/* What reductions, scans and sorts share. */
#ifndef KILN_OPS_REDUCE_REDUCE_H
#define KILN_OPS_REDUCE_REDUCE_H

#include "ops/support.h"

typedef struct kn_reduced {
    const kn_node *node;
    kn_shape kept;  /* with size 1 on the reduced axes */
    kn_shape shape; /* of the result */
    double extent;  /* how many elements go into each of the result's */
} kn_reduced;

/* Checks `x` and the axes; NULL lists them all. */
bool kn_check_reduced(const char *op, kn_tensor x, const kn_axes *listed, bool keeps_dims,
                      kn_reduced *result);

/* Reduces the axes whose size in `shape` is 1, in the type that `x` has. */
kn_tensor kn_reduce_to(kn_op combine, kn_tensor x, const kn_shape *shape);

/* The variance, from the mean square and the mean of the deviations from a rounded mean. It is
 * exactly 0 if they are all equal. */
kn_tensor kn_corrected_variance(kn_tensor mean_square, kn_tensor mean_deviation);

/* The first `count` of the i32 positions that sort `x` along `axis`. It has that axis. */
kn_tensor kn_first_in_order(kn_tensor x, int axis, bool descends, int64_t count);

static inline kn_tensor kn_sorting_order(kn_tensor x, int axis, bool descends) {
    return kn_first_in_order(x, axis, descends, kn_tensor_size(x, axis));
}

/* Casts bool and the narrow types to the type that they are compared and reduced in. */
static inline kn_tensor kn_widened(kn_tensor x) {
    const kn_dtype dtype = kn_tensor_dtype(x);
    return kn_cast(x, dtype == KN_BOOL ? KN_I32 : kn_compute_dtype(dtype));
}

/* Closes the scope, and passes both tensors outward. The indices become i64. */
kn_indexed kn_return_indexed(kn_scope scope, kn_tensor values, kn_tensor indices);

/* Both carry the last error. */
static inline kn_indexed kn_failed_indexed(void) {
    const kn_tensor failed = kn_failed();
    return (kn_indexed){failed, failed};
}

#endif
