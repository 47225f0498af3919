/* How cuBLASLt or cuDNN sees the tensors of a matmul or a convolution: in place, or through a dense
 * copy where it cannot express their strides. */
#ifndef KILN_BACKEND_CUDA_LIBRARIES_LAYOUT_H
#define KILN_BACKEND_CUDA_LIBRARIES_LAYOUT_H

#include "backend/cuda/libraries/epilogue.h"

#define KN_OPERAND_RANK (KN_MAX_PARTS + 2)

/* Tensor cores want each row to start at a multiple of this. */
#define KN_VECTOR_BYTES 16

/* A tensor in one of the kernel's buffers, in elements. Its copy is dense, with the sizes `padded`
 * and zeros beyond `size`. */
typedef struct kn_library_operand {
    int rank; /* 0 if there is no such tensor */
    int buffer, offset_parameter;
    kn_dtype dtype;
    int64_t offset;
    int64_t size[KN_OPERAND_RANK], stride[KN_OPERAND_RANK], padded[KN_OPERAND_RANK];
    bool is_copied;
} kn_library_operand;

/* Of a convolution: its two operands in the order input, output, weight. */
enum { KN_FIRST, KN_SECOND, KN_BIAS, KN_RESIDUAL, KN_RESULT, KN_OPERAND_COUNT };

/* A matmul's operands end with two axes of which the last is contiguous, after those of the batch.
 * A convolution's have five, with channels last. The result's is dense and names no buffer. */
typedef struct kn_product_layout {
    kn_epilogue epilogue;
    kn_library_operand operands[KN_OPERAND_COUNT];
    bool sums_last_axis[2]; /* of a matmul's operands */
} kn_product_layout;

/* With `pads`, sizes grow and tensors move until every row is aligned. False if no library can
 * compute the product, or if `pads` would change nothing. */
bool kn_lay_out_product(const kn_kernel *kernel, bool takes_addends, bool pads,
                        kn_product_layout *layout);

int64_t kn_padded_count(const kn_library_operand *operand);

/* The stride of an axis in the tensor that the library sees. */
int64_t kn_library_stride(const kn_library_operand *operand, int axis);

/* Of that tensor's first element: a power of two, at most `most`. */
int kn_library_alignment(const kn_library_operand *operand, int most);

#endif
