/* Writes the matmul of a few rows by an int8 or int4 weight (KN_CLAIM_QUANTIZED_PRODUCT), as in
 * decoding a token. cu/quantized.cu is the template. */
#include "kernel/quantized.h"
#include "backend/cuda/codegen/code.h"

#define WARP 32

void kn_cuda_write_quantized(kn_cuda_code *code) {
    const kn_claim_tensor *tensors = code->source.kernel->claim->tensors;
    const kn_quantized_shape shape = kn_quantized_shape_of(code->source.kernel->claim);
    kn_cuda_define(code, "BITS", shape.bits);
    kn_cuda_divisor(code, "m", shape.m);
    kn_cuda_index(code, "n", shape.n);
    kn_cuda_index(code, "words", shape.k * shape.bits / 32);
    kn_cuda_divisor(code, "block_words", shape.block * shape.bits / 32);
    KN_EMIT(code,
            "#define X args.b%d\n#define WORDS args.b%d\n#define SCALES args.b%d\n"
            "#define Y args.b%d\n%s",
            tensors[KN_QUANTIZED_X].buffer, tensors[KN_QUANTIZED_WORDS].buffer,
            tensors[KN_QUANTIZED_SCALES].buffer, tensors[KN_QUANTIZED_Y].buffer, kn_cu_quantized);
    code->blocks = (uint32_t)kn_ceil_div(shape.m * shape.n, KN_CUDA_THREADS / WARP);
}
