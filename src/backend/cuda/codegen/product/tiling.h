/* How a generated GEMM kernel divides its work among blocks and warps. */
#ifndef KILN_BACKEND_CUDA_CODEGEN_PRODUCT_TILING_H
#define KILN_BACKEND_CUDA_CODEGEN_PRODUCT_TILING_H

#include "backend/codegen/gemm.h"
#include "backend/cuda/target.h"

#define KN_CUDA_WIDEST_PACK 8 /* elements: 16 bytes of f16 or bf16 */

typedef struct kn_cuda_operand {
    bool is_deep; /* K-major: its memory runs along the sum */
    int width;    /* of the aligned vectors in which it can be read */
} kn_cuda_operand;

/* A matmul, or the one that a convolution amounts to. */
typedef struct kn_cuda_product {
    kn_gemm gemm;
    kn_cuda_operand a, b;
    int result_width; /* so many columns, from a multiple of it, have neighbouring positions */
    size_t element_bytes;
    bool uses_tensor_cores;
    int64_t row_groups; /* if not 0, each of so many starts a new tile */
    bool needs_tiles;   /* only the kernels of cu/product_tile.cu have groups and column sums */
    /* What a warp reads of b at once, if that may be streamed: terms of the sum, and columns. */
    int streamed_terms, streamed_columns;
} kn_cuda_product;

typedef struct kn_cuda_tiling {
    int rows, columns, depth;    /* all 0: a thread for each result */
    int warp_rows, warp_columns; /* 0: b is streamed past a few rows, as in cu/product_skinny.cu */
    int64_t splits;              /* for split-K */
    int stages;                  /* if not 0, the kernel is cu/product_pipelined.cu */
} kn_cuda_tiling;

/* How many tiles of so many rows cover the result, at worst. */
int64_t kn_cuda_row_tiles(const kn_cuda_product *product, int rows);

/* The shared memory of a pipelined kernel. */
int kn_cuda_ring_bytes(kn_cuda_tiling tiling);

/* The tiling that is expected to be fastest, or with a higher `rank` one of the slower ones. */
kn_cuda_tiling kn_cuda_choose_tiling(const kn_cuda_product *product, const kn_cuda_target *target,
                                     int rank);

#endif
