/* Kernels of matmuls and convolutions on random tensors, and their values by plain loops. */
#ifndef KILN_TESTS_CUDA_LIBRARIES_PRODUCT_CASE_H
#define KILN_TESTS_CUDA_LIBRARIES_PRODUCT_CASE_H

#include "arrays.h"

#define CASE_CAPACITY 16

/* The kernel points into the case, which must not move. */
typedef struct product_case {
    kn_kernel kernel;
    kn_instruction instructions[CASE_CAPACITY];
    kn_access accesses[CASE_CAPACITY];
    kn_store stores[CASE_CAPACITY];
    kn_kernel_buffer buffers[CASE_CAPACITY];
    void *arrays[CASE_CAPACITY];
    uint64_t parameters[1];
} product_case;

/* Each starts a case, whose only instruction is the product. Dense operands are those of a linear
 * layer; the others are drawn from all that a kernel may have. */
void start_matmul(product_case *test, kn_dtype dtype, int64_t batches, int64_t m, int64_t n,
                  int64_t k, bool is_dense);
void start_random_conv(product_case *test, kn_dtype dtype, kn_kernel_kind kind);

/* `shape` lacks the output's sizes, the weight's strides and the buffers. */
void start_conv(product_case *test, kn_dtype dtype, kn_kernel_kind kind, kn_conv_shape shape,
                bool is_dense);

/* One letter for each op on the value so far, which is stored at the end:
 * n narrow, b add a bias, B add an f32 bias, + add a residual, r ReLU, t tanh, s store it too. */
void add_epilogue(product_case *test, const char *ops);

void free_product_case(product_case *test);

int64_t plain_address(const product_case *test, const kn_access *access, int64_t position);
double plain_value(const product_case *test, int instruction, int64_t position);

#endif
