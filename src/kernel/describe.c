/* A kernel in a few words, for logs and profiles. */
#include "base/shape.h"
#include "kernel/custom.h"
#include "kernel/kernel.h"

#include <stdio.h>

static void describe_conv(const kn_kernel *kernel, char *text, size_t capacity) {
    const kn_conv_shape *conv = &kernel->conv;
    size_t unused = 0;
    while (unused < 2 && conv->input_size[unused] == 1 && conv->kernel_size[unused] == 1) unused++;
    snprintf(text, capacity, "%s %lldx%s %lld>%lld by %s", kn_kernel_kinds[kernel->kind].name,
             (long long)conv->batch,
             kn_describe_dims(conv->input_size + unused, 3 - (int)unused).text,
             (long long)conv->input_channels, (long long)conv->output_channels,
             kn_describe_dims(conv->kernel_size + unused, 3 - (int)unused).text);
}

static const char *claim_name(const kn_claim *claim) {
    switch (claim->kind) {
    case KN_CLAIM_SORT: return "sort";
    case KN_CLAIM_SCAN: return "scan";
    case KN_CLAIM_RESAMPLE: return "resample";
    case KN_CLAIM_SUM_POOL: return "sum pool";
    case KN_CLAIM_MAX_POOL: return "max pool";
    case KN_CLAIM_POOL_GRADIENT: return "pool gradient";
    case KN_CLAIM_ATTENTION: return "attention";
    case KN_CLAIM_ATTENTION_GRADIENT: return "attention gradient";
    case KN_CLAIM_QUANTIZED_PRODUCT: return "quantized product";
    case KN_CLAIM_CUSTOM: return ((const kn_custom_kernels *)claim->definition)->name;
    default: return "claim";
    }
}

void kn_kernel_describe(const kn_kernel *kernel, char *text, size_t capacity) {
    const char *kind = kn_kernel_kinds[kernel->kind].name;
    switch (kernel->kind) {
    case KN_KERNEL_MAP:
    case KN_KERNEL_SCATTER:
        snprintf(text, capacity, "%s %lld, %d buffers", kind, (long long)kernel->count,
                 kernel->buffer_count);
        break;
    case KN_KERNEL_REDUCE:
    case KN_KERNEL_ROW:
        snprintf(text, capacity, "%s %lldx%lldx%lld, %d buffers", kind,
                 (long long)kernel->reduction.outer, (long long)kernel->reduction.extent,
                 (long long)kernel->reduction.inner, kernel->buffer_count);
        break;
    case KN_KERNEL_MATMUL:
        snprintf(text, capacity, "%s %lld of m %lld, n %lld, k %lld", kind,
                 (long long)kernel->matmul.batches, (long long)kernel->matmul.m,
                 (long long)kernel->matmul.n, (long long)kernel->matmul.k);
        break;
    case KN_KERNEL_CLAIM:
        snprintf(text, capacity, "%s %s", claim_name(kernel->claim),
                 KN_SHAPE_TEXT(kernel->claim->tensors[0]));
        break;
    default: describe_conv(kernel, text, capacity);
    }
}
