/* Writes the functions that start one wgmma instruction, whose operand lists grow with its size. */
#ifndef KILN_BACKEND_CUDA_WARP_WGMMA_H
#define KILN_BACKEND_CUDA_WARP_WGMMA_H

#include "backend/cuda/warp/source.h"

/* sums [64, columns] = a [64, 16] times b [16, columns], of f16 or bf16. */
typedef struct kn_wgmma {
    const char *name;
    int columns;
    bool has_a_in_registers;
    bool has_row_major_b; /* else shared memory holds it transposed */
} kn_wgmma;

/* Defines name(sums, a, b, accumulates), to follow cu/warpgroup.cu. `sums` are a warp's fragments,
 * and a matrix in shared memory is the result of describe_matrix. */
void kn_write_wgmma(kn_text *source, kn_warp_format format, const kn_wgmma *product);

#endif
