/* What follows from the LU factors of a square matrix: solutions, inverses and determinants.
 * Their composites take a, its packed factors and their order, so gradients reuse the factors. */
#include "ops/linalg/matrix.h"

#include <float.h>

typedef struct factored {
    kn_tensor a, packed, order;
} factored;

static factored factor(kn_tensor a) {
    const kn_tensor wide = kn_widened(a);
    const kn_elimination found = kn_eliminate(wide);
    return (factored){wide, found.packed, found.order};
}

static factored factored_in(const kn_composite_call *call) {
    return (factored){call->inputs[0], call->inputs[1], call->inputs[2]};
}

static factored regular(const char *op, factored matrix) {
    const kn_scope scope = kn_open_untaped();
    const kn_tensor is_zero = kn_equal_scalar(kn_main_diagonal(matrix.packed), 0);
    matrix.packed =
        kn_scope_return(scope, kn_failing_where(op, matrix.packed, is_zero,
                                                "a matrix is singular; its place in the batch is"));
    return matrix;
}

static kn_tensor solve(const factored *matrix, kn_tensor b, bool transposes);

static void solve_backward(const kn_composite_call *call, const kn_tensor *outputs,
                           const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    const factored matrix = factored_in(call);
    const bool transposes = call->settings[1] != 0;
    const kn_tensor of_b = input_gradients[3] = solve(&matrix, output_gradients[0], !transposes);
    if (!(call->wanted & 1U)) return;
    const kn_tensor of_a = kn_neg(kn_exact_product(of_b, outputs[0], false, true));
    input_gradients[0] = transposes ? kn_flipped(of_a) : of_a;
}

/* The x with a x = b, or with a' x = b. `b` is already broadcast to the full batch. */
static kn_tensor solve(const factored *matrix, kn_tensor b, bool transposes) {
    static const kn_composite definition = {
        .name = "solve", .decompose = kn_pass_results, .backward = solve_backward};
    const kn_scope scope = kn_open_untaped();
    kn_tensor x;
    if (transposes) {
        const kn_tensor flipped = kn_flipped(matrix->packed);
        x = kn_substitute(flipped, b, KN_LOWER);
        x = kn_take_rows(kn_substitute(flipped, x, KN_UPPER | KN_UNIT_DIAGONAL),
                         kn_sorting_order(matrix->order, -2, false));
    } else {
        x = kn_take_rows(b, matrix->order);
        x = kn_substitute(matrix->packed, x, KN_LOWER | KN_UNIT_DIAGONAL);
        x = kn_substitute(matrix->packed, x, KN_UPPER);
    }
    x = kn_scope_return(scope, x);
    const kn_tensor inputs[] = {matrix->a, matrix->packed, matrix->order, b};
    kn_attach_gradient(&definition, inputs, 4, &x, 1, transposes);
    return x;
}

static bool holds_vectors(kn_tensor a, kn_tensor b) {
    kn_shape rows = kn_tensor_shape(a);
    rows.rank--;
    return kn_tensor_rank(b) == 1 || (rows.rank > 0 && kn_shape_equal(rows, kn_tensor_shape(b)));
}

kn_tensor kn_solve(kn_tensor a, kn_tensor b, const kn_solve_options *options) {
    const kn_solve_options chosen = options ? *options : (kn_solve_options){0};
    const kn_scope scope = kn_enter_op(__func__);
    const bool is_vector = holds_vectors(a, b);
    if (is_vector) b = kn_unsqueeze(b, -1);
    if (is_vector && chosen.right) {
        return kn_scope_return(
            scope, KN_REFUSE(__func__, KN_ERROR_SHAPE, "with `right`, `b` may not hold vectors"));
    }
    kn_shape shape;
    if (!kn_check_system(__func__, a, b, chosen.right, &shape))
        return kn_scope_return(scope, kn_failed());
    const factored matrix = chosen.unchecked ? factor(a) : regular(__func__, factor(a));
    b = kn_expand(kn_widened(b), shape);
    const kn_tensor x =
        chosen.right ? kn_flipped(solve(&matrix, kn_flipped(b), true)) : solve(&matrix, b, false);
    return kn_scope_return(scope, kn_cast(is_vector ? kn_squeeze(x, -1) : x, kn_tensor_dtype(a)));
}

static kn_tensor inverse(const factored *matrix) {
    return solve(matrix, kn_identity_like(matrix->a), false);
}

static void inverse_backward(const kn_composite_call *call, const kn_tensor *outputs,
                             const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)call;
    input_gradients[0] = kn_neg(kn_inner_products(
        outputs[0], kn_exact_product(output_gradients[0], outputs[0], false, true)));
}

kn_tensor kn_inverse(kn_tensor a, const kn_inverse_options *options) {
    static const kn_composite definition = {
        .name = "inverse", .decompose = kn_pass_results, .backward = inverse_backward};
    kn_shape shape;
    if (!kn_check_matrices(__func__, a, true, &shape)) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    const factored matrix =
        options && options->unchecked ? factor(a) : regular(__func__, factor(a));
    const kn_scope untaped = kn_open_untaped();
    kn_tensor y = kn_scope_return(untaped, inverse(&matrix));
    kn_attach_gradient(&definition, &matrix.a, 1, &y, 1, 0);
    return kn_scope_return(scope, kn_cast(y, kn_tensor_dtype(a)));
}

/* The diagonal of u, with signs that make its product the determinant: each element changes its
 * sign once for each later row that the permutation has moved it past. */
static kn_tensor signed_pivots(const factored *matrix) {
    const kn_tensor inverted = kn_triu(kn_greater(matrix->order, kn_flipped(matrix->order)), 1);
    const kn_tensor count = kn_sum(inverted, KN_AXES(-1), NULL);
    const kn_tensor pivots = kn_main_diagonal(matrix->packed);
    return kn_where(kn_cast(kn_bitwise_and(count, kn_number_like(count, 1)), KN_BOOL),
                    kn_neg(pivots), pivots);
}

static kn_tensor times_inverse_transposed(const factored *matrix, kn_tensor weight) {
    return kn_mul(kn_unsqueeze(kn_unsqueeze(weight, -1), -1), kn_flipped(inverse(matrix)));
}

static kn_signed_log signed_log_of_product(kn_tensor pivots) {
    return (kn_signed_log){kn_prod(kn_sign(pivots), KN_AXES(-1), NULL),
                           kn_sum(kn_log(kn_abs(pivots)), KN_AXES(-1), NULL)};
}

/* A partial product may leave the type's range although the whole does not. Logarithms, which lose
 * more digits, take over then. */
static kn_tensor product_of(kn_tensor pivots) {
    const kn_tensor product = kn_prod(pivots, KN_AXES(-1), NULL);
    const kn_signed_log parts = signed_log_of_product(pivots);
    return kn_where(kn_logical_and(kn_isfinite(product), kn_not_equal_scalar(product, 0)), product,
                    kn_mul(parts.sign, kn_exp(parts.log_abs)));
}

static kn_tensor determinant(const factored *matrix);

/* The cofactors are continuous, so those of a singular matrix are taken from a neighbour whose
 * pivots of 0 are instead a rounding error of the least other pivot. */
static void determinant_backward(const kn_composite_call *call, const kn_tensor *outputs,
                                 const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)outputs;
    factored near = factored_in(call);
    if (kn_tensor_count(near.a) == 0) return;
    const kn_scope scope = kn_open_untaped();
    const double rounding = kn_tensor_dtype(near.a) == KN_F64 ? DBL_EPSILON : FLT_EPSILON;
    const kn_tensor sizes = kn_unsqueeze(kn_abs(kn_main_diagonal(near.packed)), -1);
    const kn_tensor least =
        kn_min(kn_where(kn_equal_scalar(sizes, 0), kn_scale_of(near.a, KN_AXES(-2, -1)), sizes),
               KN_AXES(-2), &(kn_reduce_options){.keep_dims = true});
    const kn_tensor nudge = kn_mul_scalar(least, rounding);
    const kn_tensor is_zero_pivot =
        kn_logical_and(kn_identity_like(near.a), kn_equal_scalar(near.packed, 0));
    near.packed = kn_scope_return(scope, kn_where(is_zero_pivot, nudge, near.packed));
    input_gradients[0] =
        times_inverse_transposed(&near, kn_mul(output_gradients[0], determinant(&near)));
}

static kn_tensor determinant(const factored *matrix) {
    static const kn_composite definition = {
        .name = "determinant", .decompose = kn_pass_results, .backward = determinant_backward};
    const kn_scope scope = kn_open_untaped();
    kn_tensor y = kn_scope_return(scope, product_of(signed_pivots(matrix)));
    kn_attach_gradient(&definition, (kn_tensor[]){matrix->a, matrix->packed, matrix->order}, 3, &y,
                       1, 0);
    return y;
}

kn_tensor kn_det(kn_tensor a) {
    kn_shape shape;
    if (!kn_check_matrices(__func__, a, true, &shape)) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    const factored matrix = factor(a);
    return kn_scope_return(scope, kn_cast(determinant(&matrix), kn_tensor_dtype(a)));
}

static void logarithm_backward(const kn_composite_call *call, const kn_tensor *outputs,
                               const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)outputs;
    const factored matrix = factored_in(call);
    input_gradients[0] = times_inverse_transposed(&matrix, output_gradients[0]);
}

kn_signed_log kn_slogdet(kn_tensor a) {
    static const kn_composite definition = {
        .name = "log determinant", .decompose = kn_pass_results, .backward = logarithm_backward};
    kn_shape shape;
    if (!kn_check_matrices(__func__, a, true, &shape)) {
        const kn_tensor failed = kn_failed();
        return (kn_signed_log){failed, failed};
    }
    const kn_scope scope = kn_enter_op(__func__);
    const factored matrix = factor(a);
    const kn_scope untaped = kn_open_untaped();
    const kn_signed_log found = signed_log_of_product(signed_pivots(&matrix));
    kn_tensor parts[] = {found.sign, found.log_abs};
    kn_scope_return_many(untaped, parts, 2);
    kn_attach_gradient(&definition, (kn_tensor[]){matrix.a, matrix.packed, matrix.order}, 3,
                       &parts[1], 1, 0);
    kn_return_factors(scope, kn_tensor_dtype(a), parts, 2);
    return (kn_signed_log){parts[0], parts[1]};
}
