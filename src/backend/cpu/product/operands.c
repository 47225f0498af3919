/* How a kernel's operands are encoded, and which GEMM configuration multiplies them. */
#include "backend/cpu/product/contraction.h"

static kn_encoding encoding_of(kn_dtype dtype) {
    switch (dtype) {
    case KN_F64: return KN_AS_F64;
    case KN_F16: return KN_AS_F16;
    case KN_BF16: return KN_AS_BF16;
    case KN_U8: return KN_AS_U8;
    case KN_I8: return KN_AS_I8;
    default: return KN_AS_F32;
    }
}

void kn_set_encodings(kn_contraction *c, const kn_kernel *kernel, int a, int b) {
    const int bits = kernel->encoded.quantized_bits;
    c->a_encoding = bits ? KN_AS_I16 : encoding_of(kernel->buffers[a].dtype);
    c->b_encoding = !bits ? encoding_of(kernel->buffers[b].dtype) : bits == 8 ? KN_AS_I8 : KN_AS_I4;
}

const kn_gemm_config *kn_choose_gemm(const kn_contraction *c, const kn_cpu_kernel *plan) {
    const kn_encoding a = c->a_encoding, b = c->b_encoding;
    if (a == b && (a == KN_AS_F32 || a == KN_AS_F64)) return NULL;
    const kn_gemm_kind kind = a == KN_AS_I16                   ? KN_GEMM_QUANTIZED
                              : a == KN_AS_U8 || a == KN_AS_I8 ? KN_GEMM_INT8
                              : a == KN_AS_BF16 && b == a      ? KN_GEMM_BF16
                                                               : KN_GEMM_F32;
    const kn_gemm_config *widening = NULL;
    for (const kn_gemm_config *const *gemm = plan->isa->gemms; *gemm; gemm++) {
        if ((*gemm)->kind == KN_GEMM_F32) widening = *gemm;
        if ((*gemm)->kind != kind || (*gemm)->features & ~plan->features) continue;
        if (!(*gemm)->enable || (*gemm)->enable()) return *gemm;
    }
    return widening;
}

int32_t kn_zero_point(const kn_kernel *kernel, char *const *buffers, int side, int64_t index) {
    if (side >= kernel->encoded.zero_count) return 0;
    const int buffer = kernel->encoded.zeros[side];
    const uint8_t byte = (uint8_t)buffers[buffer][kernel->buffers[buffer].count > 1 ? index : 0];
    return kernel->buffers[buffer].dtype == KN_U8 ? byte : (int32_t)(byte ^ 0x80U) - 0x80;
}
