/* The first ops of a matmul's or a convolution's epilogue, which cuBLASLt or cuDNN can fuse. A
 * generated kernel runs the rest. */
#ifndef KILN_BACKEND_CUDA_LIBRARIES_EPILOGUE_H
#define KILN_BACKEND_CUDA_LIBRARIES_EPILOGUE_H

#include "kernel/kernel.h"

/* product + bias + residual, rounded once. cuBLASLt also has a ReLU, but it turns NaN into 0. */
typedef struct kn_epilogue {
    int last;           /* the instruction that has this value; nothing else uses those before it */
    kn_dtype dtype;     /* of the value, and of the buffers of both addends */
    int bias, residual; /* loads, or -1 */
} kn_epilogue;

/* Takes a rounding to the operands' narrow type, and with `takes_addends` a matmul's bias for each
 * column and its dense residual. */
kn_epilogue kn_leading_epilogue(const kn_kernel *kernel, bool takes_addends);

#endif
