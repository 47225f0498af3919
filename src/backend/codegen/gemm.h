/* A matmul or a convolution as a batch of GEMMs, each of A [m, k] by B [k, n].
 *
 * A convolution is an implicit GEMM for each group: the im2col matrix is never stored. With `taps`
 * for the kernel's elements, and channels counted within a group:
 *
 *                      m                n                      k
 *   forward            output pixels    output channels        taps * input channels
 *   input gradient     input pixels     input channels         taps * output channels
 *   weight gradient    output channels  taps * input channels  output pixels */
#ifndef KILN_BACKEND_CODEGEN_GEMM_H
#define KILN_BACKEND_CODEGEN_GEMM_H

#include "kernel/kernel.h"

typedef struct kn_gemm {
    int64_t batches, m, n, k;
    int a_buffer, b_buffer;
    /* The kernel's positions run over [m][batches][n], not [batches][m][n], because an image holds
     * all groups within each pixel. */
    bool has_batch_inside;
    int64_t batch_step, row_step; /* between the positions of results */
} kn_gemm;

kn_gemm kn_gemm_of(const kn_kernel *kernel);

/* Along an axis of an input gradient, one tap in each period reaches a given pixel, and those taps
 * read output pixels that are `spacing` apart. */
int64_t kn_tap_period(const kn_conv_shape *shape, int axis);
int64_t kn_tap_spacing(const kn_conv_shape *shape, int axis);

#endif
