/* The parts of a kernel that change from size to size and from call to call, and a kernel as a list
 * of words, to compare and hash. */
#ifndef KILN_KERNEL_VISIT_H
#define KILN_KERNEL_VISIT_H

#include "base/word_table.h"
#include "kernel/kernel.h"

/* Gets sizes, strides and offsets, and the bits of constants and settings. */
typedef void kn_size_visitor(void *context, int64_t *sizes, int count);
void kn_visit_kernel_sizes(kn_kernel *kernel, kn_size_visitor *visit, void *context);
void kn_visit_claim_sizes(kn_claim *claim, kn_size_visitor *visit, void *context);

/* Gets each mention of a parameter, which stands for `count` neighbouring ones. */
typedef void kn_parameter_visitor(void *context, int *parameter, int count);
void kn_visit_kernel_parameters(kn_kernel *kernel, kn_parameter_visitor *visit, void *context);
void kn_visit_claim_parameters(kn_claim *claim, kn_parameter_visitor *visit, void *context);

/* They append, and are false when memory ran out. */
bool kn_write_kernel(const kn_kernel *kernel, kn_words *words);
bool kn_write_claim(const kn_claim *claim, kn_words *words);

#endif
