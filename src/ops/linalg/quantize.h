/* What layers and files need to know about quantized matrices. */
#ifndef KILN_OPS_LINALG_QUANTIZE_H
#define KILN_OPS_LINALG_QUANTIZE_H

#include "ops/support.h"

typedef struct kn_quantized_sizes {
    int64_t rows, columns, block;
    int bits;
} kn_quantized_sizes;

/* Both are false, with the error set, if the arguments are not valid. The first fills in defaults.
 */
bool kn_resolve_quantize_options(const char *op, kn_quantization format,
                                 const kn_quantize_options *options, kn_quantize_options *result);
bool kn_measure_quantized(const char *op, kn_quantized weight, kn_quantized_sizes *sizes);

/* Whether resolved options choose the tensor of this name, and it can be quantized. */
bool kn_is_chosen_matrix(const kn_quantize_options *options, const char *name, kn_tensor x);

#endif
