/* How a generated GEMM kernel divides its work among blocks and warps. */
#ifndef KILN_BACKEND_CUDA_CODEGEN_TILING_H
#define KILN_BACKEND_CUDA_CODEGEN_TILING_H

#include "backend/codegen/gemm.h"
#include "backend/cuda/target.h"

/* A matmul, or the one that a convolution amounts to. */
typedef struct kn_cuda_product {
    kn_gemm gemm;
    bool is_f64, uses_tensor_cores;
    bool has_deep_operand; /* one that is K-major: its memory runs along the sum */
    /* What a warp reads of b at once, if that may be streamed: terms of the sum, and columns. */
    int streamed_terms, streamed_columns;
} kn_cuda_product;

typedef struct kn_cuda_tiling {
    int rows, columns, depth;    /* all 0: a thread for each result */
    int warp_rows, warp_columns; /* 0: b is streamed past a few rows, as in cu/product_skinny.cu */
    int64_t splits;              /* for split-K */
} kn_cuda_tiling;

/* The tiling that is expected to be fastest, or with a higher `rank` one of the slower ones. */
kn_cuda_tiling kn_cuda_choose_tiling(const kn_cuda_product *product, const kn_cuda_target *target,
                                     int rank);

#endif
