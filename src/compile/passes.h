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

/* One reduction for each run of reduced axes that are neighbours in memory, innermost first. */
kn_value *kn_lower_reduction(kn_compiler *compiler, kn_op combine, kn_value *value,
                             const kn_shape *shape);

/* A matmul or convolution of operands that are not empty. */
kn_value *kn_lower_product(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                           const kn_shape *shape);

/* Whether a composite is an integer or quantized product that the device runs as a matmul or
 * convolution with kn_encoded_operands; and that. */
bool kn_is_encoded_product(const kn_compiler *compiler, const kn_node *node,
                           kn_value *const *sources, const kn_shape *shape);
kn_value *kn_lower_encoded_product(kn_compiler *compiler, const kn_node *node,
                                   kn_value *const *sources, const kn_shape *shape);

/* Whether one kernel can bind all of a composite's tensors, of which none is empty. */
bool kn_fits_one_kernel(const kn_compiler *compiler, const kn_node *node, kn_value *const *sources);

/* KN_CLAIM_GROUPED_MATMUL or KN_CLAIM_GROUPED_OUTER_PRODUCT, of tensors that are not empty, on a
 * device that `has_grouped_matmuls`. */
kn_value *kn_lower_grouped_matmul(kn_compiler *compiler, const kn_node *node,
                                  kn_value *const *sources, const kn_shape *shape);

/* The result has the shape of `index`. */
kn_value *kn_lower_gather(kn_compiler *compiler, kn_value *table, int axis, kn_value *index);

kn_value *kn_lower_scatter(kn_compiler *compiler, const kn_node *node, kn_value *const *operands);

/* A scatter that is this one while the bool `guard` holds, and else leaves its base as it is. */
kn_value *kn_guard_scatter(kn_compiler *compiler, const kn_value *scatter, kn_value *guard);

/* Sets the `sorting_order` of dense keys, unless the back end has no sort for them. */
kn_status kn_lower_sort(kn_compiler *compiler, kn_value *keys);

kn_value *kn_lower_concat(kn_compiler *compiler, kn_value *const *parts, size_t count, int axis,
                          const kn_shape *shape);

/* Gives a concatenation's writes their slices of it, in its present order. */
void kn_place_writes(kn_value *whole);

/* KN_LOOP, or one of the primitives that refer to it. */
kn_value *kn_lower_loop_node(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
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

/* The claim whose outputs are all the parts of this concatenation, if it might write them there. */
kn_value *kn_claim_of_parts(const kn_compiler *compiler, const kn_value *whole);

/* Lets those claims write there, where nothing else needs the parts. */
kn_status kn_join_claim_outputs(kn_compiler *compiler);

/* Chooses the remaining roots, so that each one's expression fits a kernel. */
kn_status kn_choose_fusion_roots(kn_compiler *compiler);

/* Lists the roots in the order of running, with those of a loop side by side. It needs their
 * `reads` and `is_late`. */
bool kn_schedule_roots(const kn_compiler *compiler, kn_value_list *schedule);

/* Groups the roots into kernels, and places those in order. */
kn_status kn_fuse(kn_compiler *compiler);
void kn_free_groups(kn_compiler *compiler);

/* Gives each stored value a slot, and each slot a lifetime. */
kn_status kn_plan_memory(kn_compiler *compiler);

/* Sets each loop's range of calls from the placed kernels. It is empty for a loop that has none. */
void kn_measure_loops(const kn_compiler *compiler);

/* Makes the program's distinct kernels, calls and loops from the placed kernels. */
kn_status kn_link(kn_compiler *compiler);
void kn_free_placed_kernels(kn_placed_kernels *kernels);

/* Under an open trace: the plan with symbols for numbers, and what packing its slots takes. On
 * failure both must still be freed. */
kn_status kn_compile_symbolic(kn_request *request, const kn_target *target, kn_plan *plan,
                              kn_memory_needs *needs);

void kn_log_plan(const kn_request *request, const kn_target *target, const kn_plan *plan);

#endif
