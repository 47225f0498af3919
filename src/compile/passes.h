/* The compiler's passes, in the order that they run. */
#ifndef KILN_COMPILE_PASSES_H
#define KILN_COMPILE_PASSES_H

#include "compile/value.h"

/* Decomposes composites and turns each node of the request into a value. */
kn_status kn_lower(kn_compiler *compiler);

/* A reduction, matmul, convolution, gather or scatter of these values, split to fit the binding
 * size. */
kn_value *kn_split_oversize(kn_compiler *compiler, const kn_node *node, kn_value *const *sources);

/* One piece of that, whose result has this shape. */
kn_value *kn_lower_structured(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                              const kn_shape *shape);

kn_value *kn_lower_concat(kn_compiler *compiler, kn_value *const *parts, size_t count, int axis,
                          const kn_shape *shape);

/* Sets `kernel` to the claim that computes a composite, or to NULL if it must be decomposed. */
kn_status kn_lower_claim(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                         kn_value **kernel);

/* Decides which nodes get stored: the plan's results, commits and checks. */
kn_status kn_choose_results(kn_compiler *compiler);

/* A matmul or convolution accumulates in f32, so a cast to half precision belongs in its
 * epilogue. If its readers did the cast, the result would be stored in f32. */
bool kn_narrows_a_product(const kn_value *value);

/* Dead-code elimination: sets `is_needed` on what the results need, and `is_root` on what cannot
 * be inlined. */
void kn_mark_needed(kn_compiler *compiler);

/* Chooses the remaining roots, so that each one's expression fits a kernel. */
kn_status kn_choose_fusion_roots(kn_compiler *compiler);

/* Groups the roots into kernels, and writes the program's kernels in order. */
kn_status kn_fuse(kn_compiler *compiler);
void kn_free_groups(kn_compiler *compiler);

/* Gives each stored value a slot, and the plan its regions. */
kn_status kn_plan_memory(kn_compiler *compiler);

#endif
