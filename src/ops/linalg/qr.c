/* Blocked Householder QR factorisation, with LAPACK's signs, and its gradient. */
#include "ops/linalg/matrix.h"

/* Columns are scaled to about 1. Below its diagonal, one with a smaller sum of squares counts as
 * 0, since those squares have lost digits to underflow. */
static double negligible(kn_tensor a) {
    return kn_tensor_dtype(a) == KN_F64 ? 1e-280 : 1e-28;
}

/* Reflects column j onto the diagonal. The reflection's vector has 1 there, and the rest of it
 * takes the place of the zeros. */
static kn_tensor reflect(kn_tensor a, int64_t j) {
    const kn_tensor row = kn_places(a, -2), here = kn_number_like(row, (double)j);
    const kn_tensor is_below = kn_greater(row, here);
    const kn_tensor tail = kn_or_zero(is_below, kn_spread_over(kn_columns(a, j, j + 1), a));
    const kn_tensor products = kn_sum_along(kn_mul(tail, a), -2), top = kn_rows(a, j, j + 1);

    /* What is the same for every row. */
    const kn_tensor head = kn_spread_over(kn_columns(top, j, j + 1), top);
    const kn_tensor tail_square = kn_spread_over(kn_columns(products, j, j + 1), top);
    const kn_tensor length = kn_sqrt(kn_add(kn_square(head), tail_square));
    const kn_tensor image = kn_where(kn_less_scalar(head, 0), length, kn_neg(length));
    const kn_tensor gap = kn_sub(head, image), column = kn_places(top, -1);
    const kn_tensor change = kn_div(kn_add(kn_mul(gap, top), products), image);
    const kn_tensor acts = kn_logical_not(kn_less_scalar(tail_square, negligible(a)));
    const kn_tensor is_later = kn_greater(column, here), is_own = kn_equal(column, here);
    const kn_tensor new_top =
        kn_where(acts, kn_where(is_own, image, kn_add(top, kn_or_zero(is_later, change))), top);
    const kn_tensor weights = kn_or_zero(
        acts, kn_div(kn_where(is_later, change, kn_cast(is_own, kn_tensor_dtype(a))), gap));

    const kn_tensor kept = kn_or_zero(kn_not_equal(kn_places(a, -1), here), a);
    return kn_where(is_below, kn_add(kept, kn_mul(tail, weights)),
                    kn_where(kn_equal(row, here), new_top, a));
}

/* The compact WY form: the product of a block's reflections is 1 - v t v'. */
typedef struct reflections {
    kn_tensor v, t;
} reflections;

static reflections reflections_of(kn_tensor reflected) {
    const kn_tensor tails = kn_tril(reflected, -1);
    const kn_tensor acts = kn_any(tails, KN_AXES(-2), &(kn_reduce_options){.keep_dims = true});
    const kn_tensor v = kn_add(tails, kn_or_zero(acts, kn_identity_like(tails)));
    const kn_tensor gram = kn_inner_products(v, v), identity = kn_identity_like(gram);
    const kn_tensor diagonal = kn_where(acts, kn_mul_scalar(gram, 0.5), identity);
    return (reflections){
        v, kn_substitute(kn_where(kn_cast(identity, KN_BOOL), diagonal, gram), identity, KN_UPPER)};
}

static kn_tensor apply(const reflections *block, kn_tensor x, bool transposes) {
    const kn_tensor along =
        kn_exact_product(block->t, kn_inner_products(block->v, x), transposes, false);
    return kn_sub(x, kn_times(block->v, along));
}

/* Reflects the first block of columns, and factorises what remains below and beside it. */
static kn_qr_factors factorise(kn_tensor a, int64_t k) {
    const int64_t rows = kn_tensor_size(a, -2), columns = kn_tensor_size(a, -1);
    const int64_t width = KN_MIN(KN_MATRIX_BLOCK, KN_MIN(rows, columns));
    if (width < 0) return (kn_qr_factors){a, a};
    if (width == 0) {
        return (kn_qr_factors){kn_identity_like(kn_zero_matrices(a, rows, k)),
                               kn_zero_matrices(a, k, columns)};
    }
    const kn_scope scope = kn_scope_open();
    kn_tensor first = kn_columns(a, 0, width);
    for (int64_t j = 0; j < KN_MIN(width, rows - 1); j++) first = reflect(first, j);
    const reflections block = reflections_of(first);
    const kn_tensor others = apply(&block, kn_columns(a, width, columns), true);
    const kn_qr_factors rest = factorise(kn_rows(others, width, rows), k - width);
    const kn_tensor unreflected = kn_joined(kn_identity_like(kn_zero_matrices(a, rows, width)),
                                            kn_pad(rest.q, -2, width, 0, NULL), -1);
    const kn_tensor top =
        kn_joined(kn_triu(kn_rows(first, 0, width), 0), kn_rows(others, 0, width), -1);
    kn_tensor both[] = {apply(&block, unreflected, false),
                        kn_joined(top, kn_pad(rest.r, -1, width, 0, NULL), -2)};
    kn_scope_return_many(scope, both, 2);
    return (kn_qr_factors){both[0], both[1]};
}

kn_qr_factors kn_householder(kn_tensor a, int64_t k) {
    const kn_scope scope = kn_open_untaped();
    const kn_tensor scale = kn_tensor_count(a) ? kn_scale_of(a, KN_AXES(-2)) : kn_number_like(a, 1);
    const kn_qr_factors scaled = factorise(kn_div(a, scale), k);
    kn_tensor both[] = {scaled.q, kn_mul(scaled.r, scale)};
    kn_scope_return_many(scope, both, 2);
    return (kn_qr_factors){both[0], both[1]};
}

static void qr_backward(const kn_composite_call *call, const kn_tensor *outputs,
                        const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)call;
    const kn_tensor q = outputs[0], r = outputs[1];
    const kn_tensor of_q =
        kn_is_absent(output_gradients[0]) ? kn_zeros_like(q) : output_gradients[0];
    const kn_tensor of_r =
        kn_is_absent(output_gradients[1]) ? kn_zeros_like(r) : output_gradients[1];
    const int64_t k = kn_tensor_size(r, -2), columns = kn_tensor_size(r, -1);
    if (k > columns) {
        input_gradients[0] = KN_REFUSE("kn_qr", KN_ERROR_ARGUMENT,
                                       "the complete kn_qr of a tall matrix has no gradient");
        return;
    }
    const kn_tensor inner =
        kn_sub(kn_exact_product(of_r, r, false, true), kn_inner_products(q, of_q));
    const kn_tensor square = kn_flipped(kn_columns(r, 0, k));
    if (k == columns) {
        const kn_tensor symmetric = kn_add(kn_triu(inner, 0), kn_flipped(kn_triu(inner, 1)));
        input_gradients[0] =
            kn_substitute(square, kn_add(of_q, kn_times(q, symmetric)), KN_LOWER | KN_FROM_RIGHT);
        return;
    }
    const kn_tensor turn = kn_times(q, kn_tril(kn_sub(kn_flipped(inner), inner), -1));
    const kn_tensor leading = kn_substitute(square, turn, KN_LOWER | KN_FROM_RIGHT);
    input_gradients[0] = kn_add(kn_pad(leading, -1, 0, columns - k, NULL), kn_times(q, of_r));
}

kn_qr_factors kn_qr(kn_tensor a, const kn_qr_options *options) {
    static const kn_composite definition = {
        .name = "qr", .decompose = kn_pass_results, .backward = qr_backward};
    kn_shape shape;
    if (!kn_check_matrices(__func__, a, false, &shape)) {
        const kn_tensor failed = kn_failed();
        return (kn_qr_factors){failed, failed};
    }
    const int64_t rows = shape.dims[shape.rank - 2], columns = shape.dims[shape.rank - 1];
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor wide = kn_widened(a);
    const kn_qr_factors found =
        kn_householder(wide, options && options->complete ? rows : KN_MIN(rows, columns));
    kn_tensor factors[] = {found.q, found.r};
    kn_attach_gradient(&definition, &wide, 1, factors, 2, 0);
    kn_return_factors(scope, kn_tensor_dtype(a), factors, 2);
    return (kn_qr_factors){factors[0], factors[1]};
}
