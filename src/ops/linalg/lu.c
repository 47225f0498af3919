/* LU factorisation with partial pivoting, recursive over blocks of columns, and its gradient. */
#include "ops/linalg/matrix.h"

/* The row permutation that swaps row j with the pivot: the largest of column j from row j on. */
static kn_tensor pivoting_order(kn_tensor a, int64_t j) {
    const kn_tensor column = kn_columns(a, j, j + 1), row = kn_places(column, -2);
    const kn_tensor here = kn_number_like(row, (double)j);
    const kn_tensor sizes = kn_where(kn_less(row, here), kn_number_like(a, -1), kn_abs(column));
    const kn_tensor largest = kn_max(sizes, KN_AXES(-2), &(kn_reduce_options){.keep_dims = true});
    const kn_tensor last = kn_number_like(row, (double)kn_tensor_size(a, -2) - 1);
    const kn_tensor best = kn_min(kn_where(kn_equal(sizes, largest), row, last), KN_AXES(-2),
                                  &(kn_reduce_options){.keep_dims = true});
    return kn_where(kn_equal(row, here), best, kn_where(kn_equal(row, best), here, row));
}

/* For at most a block of columns, and at least as many rows. */
static kn_elimination eliminate_block(kn_tensor a) {
    const kn_tensor row = kn_places(a, -2), column = kn_places(a, -1);
    kn_tensor order = kn_places(kn_zero_matrices(a, kn_tensor_size(a, -2), 1), -2);
    const int64_t rounds = KN_MIN(kn_tensor_size(a, -1), kn_tensor_size(a, -2) - 1);
    for (int64_t j = 0; j < rounds; j++) {
        const kn_tensor swap = pivoting_order(a, j), here = kn_number_like(row, (double)j);
        order = kn_take_rows(order, swap);
        a = kn_take_rows(a, swap);
        const kn_tensor pivot_row = kn_rows(a, j, j + 1);
        const kn_tensor pivot = kn_spread_over(kn_columns(pivot_row, j, j + 1), a);
        const kn_tensor ratio =
            kn_or_zero(kn_not_equal_scalar(pivot, 0), kn_div(kn_columns(a, j, j + 1), pivot));
        const kn_tensor reduced =
            kn_where(kn_equal(column, here), ratio, kn_sub(a, kn_mul(ratio, pivot_row)));
        a = kn_where(kn_bitwise_or(kn_less_equal(row, here), kn_less(column, here)), a, reduced);
    }
    return (kn_elimination){a, order};
}

/* Eliminates the first `half` of the columns, and then the Schur complement. */
static kn_elimination eliminate_halves(kn_tensor a, int64_t half) {
    const int64_t rows = kn_tensor_size(a, -2), columns = kn_tensor_size(a, -1);
    const kn_elimination first = kn_eliminate(kn_columns(a, 0, half));
    const kn_tensor rest = kn_take_rows(kn_columns(a, half, columns), first.order);
    const kn_tensor corner = kn_rows(first.packed, 0, half),
                    below = kn_rows(first.packed, half, rows);
    const kn_tensor beside =
        kn_substitute(corner, kn_rows(rest, 0, half), KN_LOWER | KN_UNIT_DIAGONAL);
    const kn_tensor top = kn_joined(corner, beside, -1);
    if (half == rows) return (kn_elimination){top, first.order};
    const kn_elimination second =
        kn_eliminate(kn_sub(kn_rows(rest, half, rows), kn_times(below, beside)));
    return (kn_elimination){
        kn_joined(top, kn_joined(kn_take_rows(below, second.order), second.packed, -1), -2),
        kn_joined(kn_rows(first.order, 0, half),
                  kn_take_rows(kn_rows(first.order, half, rows), second.order), -2)};
}

kn_elimination kn_eliminate(kn_tensor a) {
    const int64_t rows = kn_tensor_size(a, -2), columns = kn_tensor_size(a, -1);
    const kn_scope scope = kn_open_untaped();
    const kn_elimination found = rows > 0 && rows < columns ? eliminate_halves(a, rows)
                                 : rows > 0 && columns > KN_MATRIX_BLOCK
                                     ? eliminate_halves(a, kn_first_half(columns))
                                     : eliminate_block(a);
    kn_tensor both[] = {found.packed, found.order};
    kn_scope_return_many(scope, both, 2);
    return (kn_elimination){both[0], both[1]};
}

static kn_tensor unit_lower(kn_tensor packed) {
    return kn_add(kn_tril(packed, -1), kn_identity_like(packed));
}

/* From the packed factors to the permuted matrix. The part of l or u beyond the leading square is
 * a triangular solve with that square, and so adds to its gradient. */
static void lu_backward(const kn_composite_call *call, const kn_tensor *outputs,
                        const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)call;
    const kn_tensor packed = outputs[0], g = output_gradients[0];
    const int64_t rows = kn_tensor_size(packed, -2), columns = kn_tensor_size(packed, -1);
    const int64_t k = KN_MIN(rows, columns);
    const kn_tensor square = kn_rows(kn_columns(packed, 0, k), 0, k), flipped = kn_flipped(square);
    const int by_l = KN_UPPER | KN_UNIT_DIAGONAL, by_u = KN_LOWER | KN_FROM_RIGHT;
    kn_tensor of_l = kn_rows(kn_columns(g, 0, k), 0, k), of_u = of_l, beyond = KN_ABSENT;
    if (columns > k) {
        beyond = kn_substitute(flipped, kn_columns(g, k, columns), by_l);
        of_l = kn_sub(of_l, kn_exact_product(beyond, kn_columns(packed, k, columns), false, true));
    } else if (rows > k) {
        beyond = kn_substitute(flipped, kn_rows(g, k, rows), by_u);
        of_u = kn_sub(of_u, kn_inner_products(kn_rows(packed, k, rows), beyond));
    }
    const kn_tensor inner =
        kn_add(kn_tril(kn_inner_products(unit_lower(square), of_l), -1),
               kn_triu(kn_exact_product(of_u, kn_triu(square, 0), false, true), 0));
    const kn_tensor leading = kn_substitute(flipped, kn_substitute(flipped, inner, by_l), by_u);
    input_gradients[0] = rows == columns ? leading : kn_joined(leading, beyond, rows > k ? -2 : -1);
}

kn_lu_factors kn_lu(kn_tensor a) {
    static const kn_composite definition = {
        .name = "lu", .decompose = kn_pass_results, .backward = lu_backward};
    kn_shape shape;
    if (!kn_check_matrices(__func__, a, false, &shape)) {
        const kn_tensor failed = kn_failed();
        return (kn_lu_factors){failed, failed, failed};
    }
    const int64_t rows = shape.dims[shape.rank - 2], k = KN_MIN(rows, shape.dims[shape.rank - 1]);
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor wide = kn_widened(a);
    kn_elimination found = kn_eliminate(wide);
    const kn_tensor permuted = kn_take_rows(wide, found.order);
    kn_attach_gradient(&definition, &permuted, 1, &found.packed, 1, 0);
    kn_tensor factors[] = {kn_equal(kn_places(found.order, -2), kn_flipped(found.order)),
                           unit_lower(kn_columns(found.packed, 0, k)),
                           kn_triu(kn_rows(found.packed, 0, k), 0)};
    kn_return_factors(scope, kn_tensor_dtype(a), factors, 3);
    return (kn_lu_factors){factors[0], factors[1], factors[2]};
}
