/* What the writers of matmuls and convolutions share. */
#ifndef KILN_BACKEND_CUDA_CODEGEN_PRODUCT_PRODUCT_H
#define KILN_BACKEND_CUDA_CODEGEN_PRODUCT_PRODUCT_H

#include "backend/cuda/codegen/code.h"
#include "backend/cuda/codegen/product/tiling.h"

/* The largest power of two, up to `most`, that divides all the numbers that were or-ed together. */
static inline int kn_cuda_common_width(int64_t numbers, int most) {
    while (numbers % most) most /= 2;
    return most;
}

/* Writes the epilogue as the function `finish`. It takes FINISHED vectors of results, a power of
 * two up to `packs`, which all have the same columns, and issues the loads for all of them first.
 */
void kn_cuda_write_epilogue(kn_cuda_code *code, int width, int packs);

/* As kn_gemm_of, but a strided input gradient leaves out the taps that miss. */
kn_gemm kn_cuda_gemm_of(const kn_kernel *kernel);

/* Writes cu/conv.cu and its arguments. */
void kn_cuda_write_conv_geometry(kn_cuda_code *code);

/* Writes a_address and b_address for a convolution as an implicit GEMM, and describes them. */
void kn_cuda_write_conv_operands(kn_cuda_code *code, kn_cuda_product *product);

/* Whether the groups have so few channels that a GEMM's tiles would be mostly empty. */
bool kn_cuda_has_narrow_groups(const kn_kernel *kernel);
void kn_cuda_write_narrow_conv(kn_cuda_code *code);

#endif
