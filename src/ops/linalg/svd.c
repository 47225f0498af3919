/* The singular value decomposition, and the matrix norms. After a QR factorisation, one-sided
 * Jacobi rotations make the rows of r orthogonal. Their lengths are then the singular values, and
 * their directions the rows of vh. */
#include "ops/linalg/matrix.h"

#include <float.h>
#include <math.h>

#define MAX_SWEEPS 60

static double rounding_of(kn_tensor a) {
    return kn_tensor_dtype(a) == KN_F64 ? DBL_EPSILON : FLT_EPSILON;
}

/* Whether two rows, with these squared lengths and this product, are further from orthogonal than
 * so many roundings. In a matrix that is scaled to 1, a row far below rounding counts as 0. */
static kn_tensor are_oblique(kn_tensor first, kn_tensor second, kn_tensor product,
                             double roundings) {
    const double rounding = rounding_of(product);
    const kn_tensor limit = kn_mul_scalar(kn_sqrt(kn_mul(first, second)), roundings * rounding);
    return kn_bitwise_and(kn_greater(kn_abs(product), limit),
                          kn_greater_scalar(kn_minimum(first, second), rounding * rounding / 64));
}

/* The tangent of the smaller angle that makes each row orthogonal to `other`'s. */
static kn_tensor tangents(kn_tensor rows, kn_tensor other) {
    const kn_tensor own_square = kn_sum_along(kn_square(rows), -1);
    const kn_tensor other_square = kn_sum_along(kn_square(other), -1);
    const kn_tensor product = kn_sum_along(kn_mul(rows, other), -1);
    const kn_tensor half_gap = kn_mul_scalar(kn_sub(own_square, other_square), 0.5);
    const kn_tensor scale = kn_maximum(kn_abs(half_gap), kn_abs(product));
    const kn_tensor x = kn_div(kn_abs(half_gap), scale), y = kn_div(product, scale);
    const kn_tensor tangent = kn_div(y, kn_add(x, kn_sqrt(kn_add(kn_square(x), kn_square(y)))));
    return kn_or_zero(are_oblique(own_square, other_square, product, 1),
                      kn_where(kn_less_scalar(half_gap, 0), kn_neg(tangent), tangent));
}

/* One round of rotations, in which row i pairs with row (round - i) mod n. All `count` matrices are
 * rotated by the angles of the first. */
static void rotate(kn_tensor *matrices, int count, int64_t round) {
    const kn_tensor row = kn_places(kn_columns(matrices[0], 0, 1), -2);
    const kn_tensor mirrored = kn_sub(kn_number_like(row, (double)round), row);
    const kn_tensor partner =
        kn_where(kn_less_scalar(mirrored, 0),
                 kn_add_scalar(mirrored, (double)kn_tensor_size(matrices[0], -2)), mirrored);
    kn_tensor other = kn_take_rows(matrices[0], partner);
    /* Both rows of a pair go by the angle of the first, so that rounding cannot part them. */
    const kn_tensor first = kn_take_rows(tangents(matrices[0], other), kn_minimum(row, partner));
    const kn_tensor tangent =
        kn_where(kn_less(row, partner), first, kn_or_zero(kn_greater(row, partner), kn_neg(first)));
    const kn_tensor secant = kn_sqrt(kn_add_scalar(kn_square(tangent), 1));
    const kn_tensor sine = kn_div(tangent, secant);
    /* A cosine would round to 1 for small angles, and let the rows grow. */
    const kn_tensor half_tangent = kn_div(tangent, kn_add_scalar(secant, 1));
    for (int i = 0; i < count; i++) {
        if (i > 0) other = kn_take_rows(matrices[i], partner);
        matrices[i] =
            kn_add(matrices[i], kn_mul(sine, kn_sub(other, kn_mul(half_tangent, matrices[i]))));
    }
}

enum { ORTHOGONAL, OBLIQUE, NOT_FINITE };

static kn_tensor state_of(kn_tensor rows) {
    const kn_tensor gram = kn_exact_product(rows, rows, false, true);
    const kn_tensor squares = kn_unsqueeze(kn_main_diagonal(gram), -1);
    const double roundings = 4 + sqrt((double)kn_tensor_size(rows, -1));
    const kn_tensor oblique =
        kn_cast(kn_triu(are_oblique(squares, kn_flipped(squares), gram, roundings), 1), KN_I32);
    return kn_max_all(kn_where(kn_isnan(gram), kn_number_like(oblique, NOT_FINITE), oblique));
}

/* On failure, the first matrix carries the error. */
static void orthogonalise(const char *op, kn_tensor *matrices, int count) {
    const int64_t size = kn_tensor_size(matrices[0], -2);
    const kn_scope scope = kn_scope_open();
    int64_t state = OBLIQUE;
    for (int sweep = 0; sweep < MAX_SWEEPS && state == OBLIQUE; sweep++) {
        const kn_scope inner = kn_scope_open();
        for (int64_t round = 0; sweep > 0 && round < size; round++) {
            const kn_scope innermost = kn_scope_open();
            kn_tensor turned[] = {matrices[0], matrices[count - 1]};
            rotate(turned, count, round);
            kn_scope_return_many(innermost, turned, (size_t)count);
            memcpy(matrices, turned, (size_t)count * sizeof *turned);
        }
        kn_tensor results[] = {state_of(matrices[0]), matrices[0], matrices[count - 1]};
        kn_scope_return_many(inner, results, 3);
        memcpy(matrices, results + 1, (size_t)count * sizeof *results);
        if (kn_eval_many(results, 3) != KN_OK || kn_read_i64(results[0], &state, 1) != KN_OK) {
            matrices[0] = kn_failed();
            state = ORTHOGONAL;
        }
    }
    if (state != ORTHOGONAL) {
        matrices[0] = KN_REFUSE(op, KN_ERROR_ARGUMENT, "%s",
                                state == NOT_FINITE ? "a matrix holds NaN or an infinity"
                                                    : "the iteration does not converge");
    }
    kn_scope_return_many(scope, matrices, (size_t)count);
}

enum { U, S, V, EXTRA };

/* Gives u [..., m, n], s, v, and the `extra` columns that complete u. With a `count` of 1 it leaves
 * the vectors out. */
static void decompose_tall(const char *op, kn_tensor a, int64_t extra, int count,
                           kn_tensor *parts) {
    const int64_t size = kn_tensor_size(a, -1);
    const bool is_empty = kn_tensor_count(a) == 0;
    const kn_tensor scale = is_empty ? kn_number_like(a, 1) : kn_scale_of(a, KN_AXES(-2, -1));
    const kn_scope scope = kn_scope_open();
    const kn_qr_factors start = kn_householder(kn_div(a, scale), size + extra);
    const kn_tensor r = kn_rows(start.r, 0, size);
    kn_tensor state[] = {r, kn_identity_like(r), start.q};
    kn_scope_return_many(scope, state, count > 1 ? 3 : 1);
    if (!is_empty) orthogonalise(op, state, count);

    const kn_tensor lengths = kn_sqrt(kn_sum_along(kn_square(state[0]), -1));
    const kn_tensor order = kn_sorting_order(lengths, -2, true);
    parts[S] = kn_squeeze(kn_mul(kn_take_rows(lengths, order), scale), -1);
    if (count == 1) return;
    parts[U] =
        kn_exact_product(kn_columns(state[2], 0, size), kn_take_rows(state[1], order), false, true);
    parts[EXTRA] = kn_columns(state[2], size, size + extra);
    /* Unlike dividing by the lengths, this also finds directions for rows of 0. */
    const kn_qr_factors unit = kn_householder(kn_flipped(kn_take_rows(state[0], order)), size);
    const kn_tensor is_negated = kn_less_scalar(kn_unsqueeze(kn_main_diagonal(unit.r), -2), 0);
    parts[V] = kn_where(is_negated, kn_neg(unit.q), unit.q);
}

/* The part of the gradient that rotates the singular vectors among themselves. */
static kn_tensor turning(kn_tensor along, kn_tensor s) {
    const kn_tensor gaps = kn_mul(kn_sub(s, kn_flipped(s)), kn_add(s, kn_flipped(s)));
    const kn_tensor is_diagonal = kn_cast(kn_identity_like(gaps), KN_BOOL);
    return kn_div(kn_sub(along, kn_flipped(along)),
                  kn_where(is_diagonal, kn_number_like(s, 1), gaps));
}

static void svd_backward(const kn_composite_call *call, const kn_tensor *outputs,
                         const kn_tensor *of, kn_tensor *input_gradients) {
    const kn_tensor u = outputs[U], s = kn_unsqueeze(outputs[S], -2), v = outputs[V];
    kn_tensor left = kn_is_absent(of[S]) ? kn_zeros_like(u) : kn_mul(u, kn_unsqueeze(of[S], -2));
    if (!kn_is_absent(of[V])) {
        const kn_tensor inner = kn_mul(kn_flipped(s), turning(kn_inner_products(v, of[V]), s));
        left = kn_add(left, kn_times(u, inner));
    }
    if (!kn_is_absent(of[U])) {
        const kn_tensor along = kn_inner_products(u, of[U]);
        left = kn_add(left, kn_times(u, kn_mul(turning(along, s), s)));
        if (kn_tensor_size(u, -2) > kn_tensor_size(u, -1))
            left = kn_add(left, kn_div(kn_sub(of[U], kn_times(u, along)), s));
    }
    /* The extra vectors turn just enough to stay orthogonal to the others. */
    if (call->settings[1] != 0 && !kn_is_absent(of[EXTRA]))
        left = kn_sub(left, kn_div(kn_times(outputs[EXTRA], kn_inner_products(of[EXTRA], u)), s));
    input_gradients[0] = kn_exact_product(left, v, false, true);
}

typedef enum extent { VALUES_ONLY, REDUCED, FULL } extent;

static kn_svd_factors svd(const char *op, kn_tensor a, extent wanted) {
    static const kn_composite definition = {
        .name = "svd", .decompose = kn_pass_results, .backward = svd_backward};
    kn_shape shape;
    if (!kn_check_matrices(op, a, false, &shape)) {
        const kn_tensor failed = kn_failed();
        return (kn_svd_factors){failed, failed, failed};
    }
    const int64_t excess = shape.dims[shape.rank - 2] - shape.dims[shape.rank - 1];
    const int64_t extra = wanted == FULL ? KN_MAX(excess, -excess) : 0;
    const int count = wanted == VALUES_ONLY && !kn_is_recording() ? 1 : 2;
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor tall = kn_widened(excess < 0 ? kn_flipped(a) : a);
    const kn_scope untaped = kn_open_untaped();
    kn_tensor parts[4];
    decompose_tall(op, tall, extra, count, parts);
    if (count == 1) parts[U] = parts[V] = parts[EXTRA] = parts[S];
    kn_scope_return_many(untaped, parts, 4);
    kn_attach_gradient(&definition, &tall, 1, parts, extra ? 4 : 3, extra != 0);
    if (extra) parts[U] = kn_joined(parts[U], parts[EXTRA], -1);
    kn_tensor factors[] = {parts[S], parts[excess < 0 ? V : U], parts[excess < 0 ? U : V]};
    if (wanted != VALUES_ONLY) factors[2] = kn_flipped(factors[2]);
    kn_return_factors(scope, kn_tensor_dtype(a), factors, wanted == VALUES_ONLY ? 1 : 3);
    return (kn_svd_factors){factors[1], factors[0], factors[2]};
}

kn_svd_factors kn_svd(kn_tensor a, const kn_svd_options *options) {
    return svd(__func__, a, options && options->reduced ? REDUCED : FULL);
}

kn_tensor kn_svdvals(kn_tensor a) {
    return svd(__func__, a, VALUES_ONLY).s;
}

kn_tensor kn_matrix_norm(kn_tensor a, const kn_matrix_norm_options *options) {
    const kn_matrix_norm_options chosen = options ? *options : (kn_matrix_norm_options){0};
    const double order = chosen.order.value, size = fabs(order);
    kn_shape shape;
    if (!kn_check_matrices(__func__, a, false, &shape)) return kn_failed();
    if (kn_is_set(chosen.order) && (chosen.nuclear || !(size == 1 || size == 2 || isinf(size)))) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                         "the order is %g, but must be 1, 2, infinity or their negative, and not "
                         "come with `nuclear`",
                         order);
    }
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor wide = kn_widened(a);
    kn_tensor y;
    if (chosen.nuclear) {
        y = kn_sum(kn_svdvals(wide), KN_AXES(-1), NULL);
    } else if (kn_is_set(chosen.order)) {
        y = size == 2 ? kn_svdvals(wide) : kn_sum(kn_abs(wide), KN_AXES(size == 1 ? -2 : -1), NULL);
        y = (order > 0 ? kn_max : kn_min)(y, KN_AXES(-1), NULL);
    } else {
        y = kn_vector_norm(wide, KN_AXES(-2, -1), NULL);
    }
    if (chosen.keep_dims) y = kn_unsqueeze(kn_unsqueeze(y, -1), -1);
    return kn_scope_return(scope, kn_cast(y, kn_tensor_dtype(a)));
}
