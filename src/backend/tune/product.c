/* Builds the autotuning cache's key for a matmul or a convolution, and chooses trial inputs on
 * which every correct candidate gives the same bits. */
#include "backend/tune/product.h"

#include "base/dtype.h"
#include "base/hash.h"
#include "base/memory.h"

#include <math.h>

/* bf16 holds the integers up to 256, which is 16 of these standard deviations of a sum. */
#define SUM_DEVIATION 16.0

double kn_product_terms(const kn_kernel *kernel) {
    if (kernel->kind == KN_KERNEL_MATMUL) return (double)kernel->count * (double)kernel->matmul.k;
    const kn_conv_shape *shape = &kernel->conv;
    const int64_t group_channels = shape->input_channels / shape->groups;
    double terms = (double)(shape->batch * shape->output_channels) * (double)group_channels;
    for (int i = 0; i < 3; i++) terms *= (double)(shape->output_size[i] * shape->kernel_size[i]);
    return terms;
}

static uint64_t add_size(kn_text *key, uint64_t problem, const char *name, int64_t size) {
    kn_text_append(key, " %s~%lld", name, (long long)kn_size_class(size));
    return kn_hash_word(problem, (uint64_t)size);
}

uint64_t kn_describe_product(const kn_kernel *kernel, kn_text *key) {
    kn_text_append(key, "%s %s", kn_kernel_kinds[kernel->kind].name,
                   kn_dtype_name(kernel->product_dtype));
    if (kernel->kind == KN_KERNEL_MATMUL) {
        const kn_matmul_shape *shape = &kernel->matmul;
        uint64_t problem = add_size(key, 0, "batches", shape->batches);
        problem = add_size(key, problem, "m", shape->m);
        problem = add_size(key, problem, "n", shape->n);
        return add_size(key, problem, "k", shape->k);
    }
    const kn_conv_shape *shape = &kernel->conv;
    uint64_t problem = add_size(key, 0, "batch", shape->batch);
    kn_text_append(key, " channels %lld,%lld/%lld", (long long)shape->input_channels,
                   (long long)shape->output_channels, (long long)shape->groups);
    for (int i = 0; i < 3; i++) {
        problem = add_size(key, problem, "size", shape->input_size[i]);
        kn_text_append(key, ",%lld,%lld,%lld,%lld", (long long)shape->kernel_size[i],
                       (long long)shape->stride[i], (long long)shape->padding[i],
                       (long long)shape->dilation[i]);
    }
    return problem;
}

static int operands_in(const kn_kernel *kernel, int buffer) {
    if (kernel->kind == KN_KERNEL_MATMUL)
        return (kernel->matmul.a.buffer == buffer) + (kernel->matmul.b.buffer == buffer);
    const kn_conv_shape *shape = &kernel->conv;
    return (shape->input == buffer) + (shape->output == buffer) + (shape->weight == buffer);
}

kn_trial_input kn_trial_input_for(const kn_kernel *kernel, int buffer) {
    const int operands = operands_in(kernel, buffer);
    /* The epilogue's floats suit roots and divisions, and its integers suit indices. */
    if (!operands)
        return (kn_trial_input){{1, kn_dtype_is_float(kernel->buffers[buffer].dtype) ? 2 : 0}, 1};
    const double depth = kn_product_terms(kernel) / (double)kernel->count;
    /* In a product of a matrix with itself, some sums have no negative term. */
    const double share = operands == 2 ? 8 * SUM_DEVIATION / depth : SUM_DEVIATION / sqrt(depth);
    return (kn_trial_input){{1, -1}, fmin(share, 1)};
}
