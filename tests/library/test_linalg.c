/* Matmul, einsum, factorisations and solvers against PyTorch. */
#include "support/case_rows.h"
#include "support/values.h"

/* The same lists are in families/linalg.py. */
static const char *const equations[] = {"ij,jk",
                                        "ii",
                                        "iji->j",
                                        "...ij,...jk->...ik",
                                        "b h q d, b h k d -> b h q k",
                                        "bA",
                                        "i,j,k->kji",
                                        "ab,bc,cd,de->ea",
                                        "bn,anm,bm->ba",
                                        "i...i,...->...i",
                                        "...a,a...->",
                                        "aab,bcc,b->cb",
                                        ",ij->j"};
static const char *const malformed[] = {"ij,jk->il", "ij,jk->ii", "ij",    "ij,jk,kl", "i1,jk",
                                        "i..j,jk",   "ijk,jk",    "ii,jk", "ij,ik"};

static void call_einsum(case_call *c) {
    const int64_t number = c->ints[0];
    c->y[0] = kn_einsum(number < 0 ? malformed[-1 - number] : equations[number], c->x, c->count);
}

CASE_CALL(matmul, kn_matmul(c->x[0], c->x[1]))
CASE_CALL(linear, kn_linear(c->x[0], c->x[1], c->x[2]))
CASE_CALL(dot, kn_dot(c->x[0], c->x[1]))
CASE_CALL(outer, kn_outer(c->x[0], c->x[1]))
CASE_CALL(cross, kn_cross(c->x[0], c->x[1], (int)c->ints[0]))
CASE_CALL(trace, kn_trace(c->x[0]))
CASE_CALL(det, kn_det(c->x[0]))
CASE_CALL(inverse, kn_inverse(c->x[0], NULL))
CASE_CALL(svdvals, kn_svdvals(c->x[0]))
CASE_CALL(solve, kn_solve(c->x[0], c->x[1], &(kn_solve_options){.right = c->ints[0]}))
CASE_CALL(solve_triangular,
          kn_solve_triangular(c->x[0], c->x[1],
                              &(kn_solve_triangular_options){c->ints[0], c->ints[1], c->ints[2]}))
CASE_CALL(cholesky, kn_cholesky(c->x[0], &(kn_cholesky_options){.upper = c->ints[0]}))
CASE_CALL(matrix_norm, kn_matrix_norm(c->x[0], &(kn_matrix_norm_options){
                                                   c->ints[0], case_optional(c, 1), c->ints[2]}))
CASE_CALL(solve_own, kn_solve(c->x[0], kn_transpose(c->x[0], 0, 1), NULL))
CASE_CALL(cholesky_own, kn_cholesky(kn_linear(c->x[0], c->x[0], KN_ABSENT), NULL))

static void call_lu(case_call *c) {
    const kn_lu_factors factors = kn_lu(c->x[0]);
    c->y[0] = factors.p;
    c->y[1] = factors.l;
    c->y[2] = factors.u;
}

static void call_slogdet(case_call *c) {
    const kn_signed_log determinant = kn_slogdet(c->x[0]);
    c->y[0] = determinant.sign;
    c->y[1] = determinant.log_abs;
}

static void call_qr(case_call *c) {
    const kn_qr_factors factors = kn_qr(c->x[0], &(kn_qr_options){.complete = c->ints[0]});
    c->y[0] = factors.q;
    c->y[1] = factors.r;
}

/* Each pair of vectors is multiplied by one of its own elements, which takes its sign out. */
static void call_svd(case_call *c) {
    const kn_svd_factors factors = kn_svd(c->x[0], &(kn_svd_options){.reduced = c->ints[0]});
    const int64_t k = kn_tensor_size(factors.s, -1);
    const kn_tensor vh = kn_narrow(factors.vh, -2, 0, k), first = kn_slice(vh, -1, 0, 1, 1);
    c->y[0] = kn_mul(kn_narrow(factors.u, -1, 0, k), kn_transpose(first, -1, -2));
    c->y[1] = factors.s;
    c->y[2] = kn_mul(vh, first);
    c->y[3] = kn_detach(kn_matmul(kn_transpose(factors.u, -1, -2), factors.u));
}

/* The gradient of the sum of the cubes of another row's results. */
static void call_twice(case_call *c) {
    const case_row *first = c->data;
    first->call(c);
    kn_tensor total = kn_sum_all(kn_pow_scalar(c->y[0], 3));
    for (size_t i = 1; !kn_is_absent(c->y[i]); i++) {
        total = kn_add(total, kn_sum_all(kn_pow_scalar(c->y[i], 3)));
        c->y[i] = KN_ABSENT;
    }
    c->y[0] = kn_grad(total, c->x[0]);
}

#define TWICE(row, first)                                                                          \
    { #row "_twice", call_twice, &(case_row){.call = call_##first }, 100 }

static const case_row rows[] = {CASE_ROW(einsum, 1),     CASE_ROW(matmul, 1),
                                CASE_ROW(linear, 1),     CASE_ROW(dot, 1),
                                CASE_ROW(outer, 1),      CASE_ROW(cross, 1),
                                CASE_ROW(trace, 1),      CASE_ROW(det, 10),
                                CASE_ROW(slogdet, 10),   CASE_ROW(inverse, 10),
                                CASE_ROW(solve, 10),     CASE_ROW(solve_triangular, 10),
                                CASE_ROW(cholesky, 10),  CASE_ROW(lu, 100),
                                CASE_ROW(qr, 10),        CASE_ROW(svd, 100),
                                CASE_ROW(svdvals, 10),   CASE_ROW(matrix_norm, 10),
                                TWICE(lu, lu),           TWICE(det, det),
                                TWICE(slogdet, slogdet), TWICE(inverse, inverse),
                                TWICE(svdvals, svdvals), TWICE(qr, qr),
                                TWICE(solve, solve_own), TWICE(cholesky, cholesky_own)};

CHECK_FAMILY_TEST("linalg", rows)

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_cases_from_pytorch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
