/* A kernel in a few words, for logs and profiles. */
#include "base/shape.h"
#include "kernel/custom.h"
#include "kernel/kernel.h"

#include <stdio.h>

typedef struct clause {
    char text[80];
} clause;

/* Such as ", stride [2, 2]"; empty where all are 1. */
static clause unless_ones(const char *name, const int64_t *steps, int count) {
    clause result = {""};
    for (int i = 0; i < count; i++) {
        if (steps[i] == 1) continue;
        snprintf(result.text, sizeof result.text, ", %s %.64s", name,
                 kn_describe_dims(steps, count).text);
        break;
    }
    return result;
}

static void describe_conv(const kn_kernel *kernel, char *text, size_t capacity) {
    const kn_conv_shape *conv = &kernel->conv;
    int unused = 0;
    while (unused < 2 && conv->input_size[unused] == 1 && conv->kernel_size[unused] == 1) unused++;
    const int axes = 3 - unused;
    clause groups = {""};
    if (conv->groups > 1)
        snprintf(groups.text, sizeof groups.text, ", %lld groups", (long long)conv->groups);
    snprintf(text, capacity, "%s %lldx%s %lld>%lld by %s%s%s%s", kn_kernel_kind_name(kernel),
             (long long)conv->batch, kn_describe_dims(conv->input_size + unused, axes).text,
             (long long)conv->input_channels, (long long)conv->output_channels,
             kn_describe_dims(conv->kernel_size + unused, axes).text, groups.text,
             unless_ones("stride", conv->stride + unused, axes).text,
             unless_ones("dilation", conv->dilation + unused, axes).text);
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
    case KN_CLAIM_RECURRENCE: return "recurrent layer";
    case KN_CLAIM_RECURRENCE_GRADIENT: return "recurrent layer gradient";
    case KN_CLAIM_QUANTIZED_PRODUCT: return "quantized product";
    case KN_CLAIM_GROUPED_MATMUL: return "grouped matmul";
    case KN_CLAIM_GROUPED_OUTER_PRODUCT: return "grouped outer product";
    case KN_CLAIM_CUSTOM: return ((const kn_custom_kernels *)claim->definition)->name;
    default: return "claim";
    }
}

const char *kn_kernel_kind_name(const kn_kernel *kernel) {
    return kernel->kind == KN_KERNEL_CLAIM ? claim_name(kernel->claim)
                                           : kn_kernel_kinds[kernel->kind].name;
}

void kn_kernel_describe(const kn_kernel *kernel, char *text, size_t capacity) {
    const char *kind = kn_kernel_kind_name(kernel);
    switch (kernel->kind) {
    case KN_KERNEL_MAP:
    case KN_KERNEL_SCATTER:
        snprintf(text, capacity, "%s %lld, %s%d buffers", kind, (long long)kernel->count,
                 kn_is_sorted_scatter(kernel) ? "sorted, " : "", kernel->buffer_count);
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
        snprintf(text, capacity, "%s %s", kind, KN_SHAPE_TEXT(kernel->claim->tensors[0]));
        break;
    default: describe_conv(kernel, text, capacity);
    }
}
