/* What the matrix factorisations share. Each is written with ordinary ops, computes its factors off
 * the tape, and then attaches a gradient formula. Large matrices are cut into blocks that meet in
 * matmuls. Within a block, the loop over columns keeps its shapes and masks what is done, so that
 * the column is a run-time parameter and all rounds run the same kernels. */
#ifndef KILN_OPS_LINALG_MATRIX_H
#define KILN_OPS_LINALG_MATRIX_H

#include "ops/reduce/reduce.h"

#define KN_MATRIX_BLOCK 32

/* Checks for floating-point matrices, and gives their shape. */
bool kn_check_matrices(const char *op, kn_tensor a, bool must_be_square, kn_shape *shape);

/* Checks the two sides of a x = b, or x a = b, and gives the shape of x. */
bool kn_check_system(const char *op, kn_tensor a, kn_tensor b, bool is_right, kn_shape *shape);

static inline kn_scope kn_open_untaped(void) {
    return kn_scope_open_with(&(kn_scope_options){.no_grad = true});
}

static inline kn_tensor kn_flipped(kn_tensor a) {
    return kn_transpose(a, -1, -2);
}

static inline kn_tensor kn_times(kn_tensor a, kn_tensor b) {
    return kn_exact_product(a, b, false, false);
}

/* The transpose of a, times b. */
static inline kn_tensor kn_inner_products(kn_tensor a, kn_tensor b) {
    return kn_exact_product(a, b, true, false);
}

/* These two clip `start` and `stop` as a Python slice does. */
static inline kn_tensor kn_rows(kn_tensor a, int64_t start, int64_t stop) {
    return kn_slice(a, -2, start, stop, 1);
}

static inline kn_tensor kn_columns(kn_tensor a, int64_t start, int64_t stop) {
    return kn_slice(a, -1, start, stop, 1);
}

static inline kn_tensor kn_joined(kn_tensor first, kn_tensor second, int axis) {
    return kn_cat((kn_tensor[]){first, second}, 2, axis);
}

static inline kn_tensor kn_or_zero(kn_tensor condition, kn_tensor x) {
    return kn_where(condition, x, kn_number_like(x, 0));
}

static inline kn_tensor kn_sum_along(kn_tensor x, int axis) {
    return kn_sum(x, KN_AXES(axis), &(kn_reduce_options){.keep_dims = true});
}

/* [..., min(m, n)] */
static inline kn_tensor kn_main_diagonal(kn_tensor a) {
    return kn_diagonal(a, -2, -1, 0);
}

/* `x` broadcast to the shape of `like`, so that what is computed from it fuses with ops on
 * `like`. */
static inline kn_tensor kn_spread_over(kn_tensor x, kn_tensor like) {
    const kn_shape shape = kn_tensor_shape(like);
    return shape.rank < 0 ? like : kn_expand(x, shape);
}

/* Each element's i32 row index for axis -2, or column index for -1. */
kn_tensor kn_places(kn_tensor a, int axis);

/* Identity matrices with the shape, type and device of `like`. */
kn_tensor kn_identity_like(kn_tensor like);

/* Zeros [..., rows, columns] with the batch, type and device of `like`. */
kn_tensor kn_zero_matrices(kn_tensor like, int64_t rows, int64_t columns);

/* The rows that `order` [..., rows, 1] lists. Its batch broadcasts to that of `a`. */
kn_tensor kn_take_rows(kn_tensor a, kn_tensor order);

/* The largest |a| over the axes, which stay, or 1 in place of 0. `a` is not empty. */
kn_tensor kn_scale_of(kn_tensor a, kn_axes axes);

/* Where a recursion cuts a size above KN_MATRIX_BLOCK: near the middle, between two blocks. */
static inline int64_t kn_first_half(int64_t size) {
    return kn_ceil_div(size, 2 * KN_MATRIX_BLOCK) * KN_MATRIX_BLOCK;
}

/* While recording, makes `results` the outputs of a composite whose `decompose` is kn_pass_results.
 * Its inputs are `inputs` and then the results, and its settings the number of `inputs` and
 * `setting`. */
void kn_attach_gradient(const kn_composite *definition, const kn_tensor *inputs, int input_count,
                        kn_tensor *results, int result_count, double setting);
void kn_pass_results(const kn_composite_call *call, kn_tensor *outputs);

/* Passes `x` on, without a gradient, under a deferred check: the submission fails if
 * `is_bad` [..., n] holds anywhere. The message is "`problem` N", with N the first such index along
 * the leading axes. */
kn_tensor kn_failing_where(const char *op, kn_tensor x, kn_tensor is_bad, const char *problem);

/* The same, with N the least of `numbers` where `is_bad` holds. They are not negative. */
kn_tensor kn_failing_with_least(const char *op, kn_tensor x, kn_tensor is_bad, kn_tensor numbers,
                                const char *problem);

/* Casts the results to `dtype`, closes the scope and passes them outward. One that has failed
 * replaces the others. */
void kn_return_factors(kn_scope scope, kn_dtype dtype, kn_tensor *results, size_t count);

enum { KN_LOWER = 0, KN_UPPER = 1, KN_UNIT_DIAGONAL = 2, KN_FROM_RIGHT = 4 };

/* kn_solve_triangular for operands that are known to fit; `form` is a set of the above. */
kn_tensor kn_substitute(kn_tensor a, kn_tensor b, int form);

/* q [..., m, k] and r [..., k, n], with no gradient. k is min(m, n), or m. */
kn_qr_factors kn_householder(kn_tensor a, int64_t k);

/* The rows `order` [..., m, 1] of a matrix are l u, which `packed` holds without l's diagonal. */
typedef struct kn_elimination {
    kn_tensor packed, order;
} kn_elimination;

/* Neither result has a gradient. */
kn_elimination kn_eliminate(kn_tensor a);

#endif
