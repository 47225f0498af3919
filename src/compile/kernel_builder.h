/* Building the kernel for a set of fusion roots. It is also the test of whether they may be
 * fused, so no kernel can exceed the device's limits. */
#ifndef KILN_COMPILE_KERNEL_BUILDER_H
#define KILN_COMPILE_KERNEL_BUILDER_H

#include "compile/value.h"

typedef struct kn_kernel_builder {
    kn_kernel kernel; /* points into the arrays below */
    kn_instruction instructions[KN_MAX_INSTRUCTIONS];
    kn_access accesses[KN_MAX_INSTRUCTIONS + KN_MAX_STORES];
    kn_store stores[KN_MAX_STORES];
    kn_kernel_buffer buffers[KN_MAX_BUFFERS];
    kn_value *buffer_values[KN_MAX_BUFFERS];

    kn_kernel_origins origins;

    kn_compiler *compiler;
    uint32_t stamp;
    int reductions, depth;
    bool is_refused, has_ranges;
    bool sums_columns; /* reductions over rows ride along in a row kernel or a matmul */
} kn_kernel_builder;

/* `members` are in rising order of their numbers. False if they cannot be one kernel. */
bool kn_build_kernel(kn_kernel_builder *builder, kn_compiler *compiler, kn_value *const *members,
                     size_t count);

/* The kernel's buffer for this value, added if it is new. */
int kn_builder_buffer(kn_kernel_builder *builder, kn_value *value, bool is_written);

/* Fills in the kind and shape of a matmul, convolution, scatter or claim, and the buffers that
 * it reads. */
void kn_builder_set_operands(kn_kernel_builder *builder, kn_value *value);

#endif
