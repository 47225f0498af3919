/* Triangular solves and the Cholesky factorisation, recursive over blocks, with their gradients. */
#include "ops/linalg/matrix.h"

#include <math.h>

/* Each round takes one solved row out of the rows that still depend on it. */
static kn_tensor substitute_block(kn_tensor a, kn_tensor x, int form) {
    const int64_t size = kn_tensor_size(a, -1);
    const bool divides = !(form & KN_UNIT_DIAGONAL);
    const kn_tensor diagonal = kn_unsqueeze(kn_main_diagonal(a), -1);
    if (divides) a = kn_div(a, kn_flipped(diagonal));
    a = form & KN_UPPER ? kn_triu(a, 1) : kn_tril(a, -1);
    for (int64_t round = 0; round + 1 < size; round++) {
        const int64_t j = form & KN_UPPER ? size - 1 - round : round;
        const kn_tensor ratio = kn_spread_over(kn_columns(a, j, j + 1), x);
        /* A NaN in row j must not reach the rows that are done. */
        x = kn_where(kn_equal_scalar(ratio, 0), x, kn_sub(x, kn_mul(ratio, kn_rows(x, j, j + 1))));
    }
    return divides ? kn_div(x, diagonal) : x;
}

static kn_tensor substitute(kn_tensor a, kn_tensor b, int form) {
    const int64_t size = kn_tensor_size(a, -1);
    const kn_scope scope = kn_scope_open();
    if (size <= KN_MATRIX_BLOCK) return kn_scope_return(scope, substitute_block(a, b, form));
    const int64_t cuts[] = {0, kn_first_half(size), size};
    const int early = form & KN_UPPER;
    const int64_t *first = cuts + early, *second = cuts + !early;
    const kn_tensor first_rows = kn_rows(a, first[0], first[1]),
                    second_rows = kn_rows(a, second[0], second[1]);
    kn_tensor x[2];
    x[early] = substitute(kn_columns(first_rows, first[0], first[1]),
                          kn_rows(b, first[0], first[1]), form);
    const kn_tensor known = kn_times(kn_columns(second_rows, first[0], first[1]), x[early]);
    x[!early] = substitute(kn_columns(second_rows, second[0], second[1]),
                           kn_sub(kn_rows(b, second[0], second[1]), known), form);
    return kn_scope_return(scope, kn_cat(x, 2, -2));
}

static void substitute_backward(const kn_composite_call *call, const kn_tensor *outputs,
                                const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    const int form = (int)call->settings[1], skipped = form & KN_UNIT_DIAGONAL ? 1 : 0;
    input_gradients[1] =
        kn_substitute(kn_flipped(call->inputs[0]), output_gradients[0], form ^ KN_UPPER);
    if (!(call->wanted & 1U)) return;
    const kn_tensor whole = kn_neg(kn_exact_product(input_gradients[1], outputs[0], false, true));
    input_gradients[0] = form & KN_UPPER ? kn_triu(whole, skipped) : kn_tril(whole, -skipped);
}

kn_tensor kn_substitute(kn_tensor a, kn_tensor b, int form) {
    static const kn_composite definition = {
        .name = "triangular solve", .decompose = kn_pass_results, .backward = substitute_backward};
    if (form & KN_FROM_RIGHT) {
        return kn_flipped(
            kn_substitute(kn_flipped(a), kn_flipped(b), form ^ KN_FROM_RIGHT ^ KN_UPPER));
    }
    const kn_scope untaped = kn_open_untaped();
    kn_tensor x = kn_scope_return(untaped, substitute(a, b, form));
    kn_attach_gradient(&definition, (kn_tensor[]){a, b}, 2, &x, 1, form);
    return x;
}

kn_tensor kn_solve_triangular(kn_tensor a, kn_tensor b,
                              const kn_solve_triangular_options *options) {
    const kn_solve_triangular_options chosen =
        options ? *options : (kn_solve_triangular_options){0};
    kn_shape shape;
    if (!kn_check_system(__func__, a, b, chosen.right, &shape)) return kn_failed();
    const int form = (chosen.upper ? KN_UPPER : KN_LOWER) | (chosen.right ? KN_FROM_RIGHT : 0) |
                     (chosen.unit_diagonal ? KN_UNIT_DIAGONAL : 0);
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor x = kn_substitute(kn_widened(a), kn_expand(kn_widened(b), shape), form);
    return kn_scope_return(scope, kn_cast(x, kn_tensor_dtype(a)));
}

/* The columns are divided by their pivots' roots only at the end. */
static kn_tensor cholesky_block(kn_tensor a) {
    const kn_tensor nearer = kn_minimum(kn_places(a, -2), kn_places(a, -1));
    for (int64_t j = 0; j + 1 < kn_tensor_size(a, -1); j++) {
        const kn_tensor column = kn_columns(a, j, j + 1);
        const kn_tensor ratio = kn_div(kn_spread_over(column, a), kn_rows(column, j, j + 1));
        a = kn_where(kn_greater_scalar(nearer, (double)j),
                     kn_sub(a, kn_mul(ratio, kn_flipped(column))), a);
    }
    const kn_tensor pivots = kn_unsqueeze(kn_main_diagonal(a), -2);
    const kn_tensor roots =
        kn_where(kn_greater_scalar(pivots, 0), kn_sqrt(pivots), kn_number_like(a, NAN));
    return kn_tril(kn_div(a, roots), 0);
}

static kn_tensor cholesky(kn_tensor a) {
    const int64_t size = kn_tensor_size(a, -1);
    const kn_scope scope = kn_scope_open();
    if (size <= KN_MATRIX_BLOCK) return kn_scope_return(scope, cholesky_block(a));
    const int64_t half = kn_first_half(size);
    const kn_tensor top = kn_rows(a, 0, half), bottom = kn_rows(a, half, size);
    const kn_tensor first = cholesky(kn_columns(top, 0, half));
    const kn_tensor below =
        kn_substitute(kn_flipped(first), kn_columns(bottom, 0, half), KN_UPPER | KN_FROM_RIGHT);
    const kn_tensor second = cholesky(
        kn_sub(kn_columns(bottom, half, size), kn_exact_product(below, below, false, true)));
    return kn_scope_return(scope, kn_joined(kn_pad(first, -1, 0, size - half, NULL),
                                            kn_joined(below, second, -1), -2));
}

static void cholesky_backward(const kn_composite_call *call, const kn_tensor *outputs,
                              const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)call;
    const kn_tensor l = outputs[0], inner = kn_inner_products(l, kn_tril(output_gradients[0], 0));
    const kn_tensor symmetric =
        kn_mul_scalar(kn_add(kn_tril(inner, 0), kn_flipped(kn_tril(inner, -1))), 0.5);
    input_gradients[0] = kn_substitute(l, kn_substitute(kn_flipped(l), symmetric, KN_UPPER),
                                       KN_LOWER | KN_FROM_RIGHT);
}

kn_tensor kn_cholesky(kn_tensor a, const kn_cholesky_options *options) {
    static const kn_composite definition = {
        .name = "cholesky", .decompose = kn_pass_results, .backward = cholesky_backward};
    kn_shape shape;
    if (!kn_check_matrices(__func__, a, true, &shape)) return kn_failed();
    const bool is_upper = options && options->upper;
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor wide = kn_widened(is_upper ? kn_flipped(a) : a);
    const kn_scope untaped = kn_open_untaped();
    kn_tensor l = cholesky(wide);
    if (!(options && options->unchecked)) {
        l = kn_failing_where(__func__, l, kn_isnan(kn_main_diagonal(l)),
                             "a matrix is not positive definite; its place in the batch is");
    }
    l = kn_scope_return(untaped, l);
    kn_attach_gradient(&definition, &wide, 1, &l, 1, 0);
    return kn_scope_return(scope, kn_cast(is_upper ? kn_flipped(l) : l, kn_tensor_dtype(a)));
}
