/* Weights as small integers, with one scale for each block of a row. They take a quarter or an
 * eighth of the memory, and a matmul with a few rows is faster by nearly as much. */
#ifndef KILN_QUANTIZE_H
#define KILN_QUANTIZE_H

#include <kiln/module.h>

KN_BEGIN_DECLS

/** The integers that stand for a weight. */
typedef enum kn_quantization {
    KN_QUANTIZE_INT8 = 1, /**< -128 to 127, four in a word. */
    KN_QUANTIZE_INT4 = 2  /**< -8 to 7, eight in a word. */
} kn_quantization;

/** A matrix [rows, columns] whose elements are each an integer times the scale of its block. */
typedef struct kn_quantized {
    kn_quantization format;
    /** i32 [rows, columns / 4 or 8]: two's complement, the first column in the lowest bits. */
    kn_tensor words;
    kn_tensor scales; /**< f32 [rows, columns / block size]. */
} kn_quantized;

/** Options of kn_quantize, kn_module_quantize and kn_weights_quantize. The last two choose weights
 *  by patterns, which are those of kn_parameter_filter. */
typedef struct kn_quantize_options {
    int64_t block_size;  /**< Columns that share a scale: a multiple of 32. Default 32. */
    const char *include; /**< Only weights whose names match, such as "blocks.*". */
    const char *exclude; /**< None whose names match. */
} kn_quantize_options;

/** Quantizes a floating-point matrix whose columns are a positive multiple of the block size. The
 *  element of a block that is furthest from 0 becomes the most negative integer, and the others
 *  round to the nearest one. A block that holds NaN or an infinity becomes all NaN. No gradient
 *  flows through it. On failure both tensors carry the cause. */
KN_API kn_quantized kn_quantize(kn_tensor weight, kn_quantization format,
                                const kn_quantize_options *options);

/** The matrix in f32. Tensors that are not as kn_quantized says are KN_ERROR_TYPE or
 *  KN_ERROR_SHAPE, here and below. */
KN_API kn_tensor kn_dequantize(kn_quantized weight);

/** kn_linear of floating-point x [..., columns]; gives [..., rows] in the type of `x`. `bias` is
 *  floating-point [rows], or absent. With few rows in `x`, a kernel reads the words as they are;
 *  the CPU's rounds `x` to 2^-16 of the largest of each 32 elements. `x`, the scales and the bias
 * have gradients. */
KN_API kn_tensor kn_quantized_linear(kn_tensor x, kn_quantized weight, kn_tensor bias);

/** kn_embedding of integer `indices` [...]; gives f32 [..., columns]. */
KN_API kn_tensor kn_quantized_embedding(kn_tensor indices, kn_quantized weight);

/** Quantizes the weights of the linear and embedding layers at and below `module`, and the
 *  "in_proj_weight" of attention layers. The parameter "weight" is freed, so handles to it go
 *  stale, and the buffers "weight.int8_v1" or "weight.int4_v1" and "weight.scales" take its place.
 *
 *  It leaves alone a weight that is quantized already, or whose columns are not a multiple of the
 *  block size. Tied weights stay tied: all of them are quantized, or if one cannot be, none.
 *  If that leaves no weight, it is KN_ERROR_ARGUMENT. On failure nothing changes. No other thread
 *  may use the tree meanwhile, and inside a step it is KN_ERROR_STATE. */
KN_API kn_status kn_module_quantize(kn_module *module, kn_quantization format,
                                    const kn_quantize_options *options);

KN_END_DECLS

#endif
