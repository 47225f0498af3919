/* Matrix factorisations and solvers.
 *
 * A matrix is the last two axes of a floating-point tensor, and the other axes are a batch. Its
 * shorter side has at most 65,536 elements. f16 and bf16 are computed in f32, and autocast and
 * TF32 have no effect. Only the SVD reads from the device. If a call with several results fails,
 * each of them carries the error. */
#ifndef KILN_DECOMPOSITION_H
#define KILN_DECOMPOSITION_H

#include <kiln/reduce.h>

KN_BEGIN_DECLS

/** a = p l u for a [..., m, n], with k = min(m, n). */
typedef struct kn_lu_factors {
    kn_tensor p; /**< [..., m, m]: a permutation. It has no gradient. */
    kn_tensor l; /**< [..., m, k]: lower triangular, with 1 on its diagonal. */
    kn_tensor u; /**< [..., k, n]: upper triangular. */
} kn_lu_factors;

/** Gaussian elimination in which each pivot is the largest left in its column. Any matrix has
 *  these factors, but only one of full rank has a finite gradient. */
KN_API kn_lu_factors kn_lu(kn_tensor a);

/** The determinant [...] of a [..., n, n]. Its gradient holds the cofactors, also if `a` is
 *  singular. */
KN_API kn_tensor kn_det(kn_tensor a);

/** A determinant in a form that does not overflow. */
typedef struct kn_signed_log {
    kn_tensor sign;    /**< -1, 0 or 1. It has no gradient. */
    kn_tensor log_abs; /**< The logarithm of the magnitude; -infinity for 0. */
} kn_signed_log;

/** kn_det as a sign and a logarithm. */
KN_API kn_signed_log kn_slogdet(kn_tensor a);

/** Options of kn_solve. */
typedef struct kn_solve_options {
    bool right;     /**< Solve x a = b, for b [..., k, n]; it may not be a vector. */
    bool unchecked; /**< A singular matrix gives infinities or NaN, and no error. */
} kn_solve_options;

/** The x with a x = b, for a [..., n, n] and b [..., n, k] of one type; the batches broadcast.
 *  A `b` of shape [n], or of the shape of `a` without its last axis, holds vectors, and so does x.
 *  A pivot of exactly 0 is KN_ERROR_ARGUMENT once the work runs. */
KN_API kn_tensor kn_solve(kn_tensor a, kn_tensor b, const kn_solve_options *options);

/** Options of kn_solve_triangular. */
typedef struct kn_solve_triangular_options {
    bool upper;         /**< `a` is upper triangular. Default: lower. */
    bool right;         /**< Solve x a = b, for b [..., k, n]. */
    bool unit_diagonal; /**< Take the diagonal as 1, whatever it holds. */
} kn_solve_triangular_options;

/** The x with a x = b, for a triangular a [..., n, n] and b [..., n, k] of one type; the batches
 *  broadcast. The other triangle is not read. A 0 on the diagonal gives infinities or NaN. */
KN_API kn_tensor kn_solve_triangular(kn_tensor a, kn_tensor b,
                                     const kn_solve_triangular_options *options);

/** Options of kn_inverse. */
typedef struct kn_inverse_options {
    bool unchecked; /**< A singular matrix gives infinities or NaN, and no error. */
} kn_inverse_options;

/** The inverse of a [..., n, n]. A singular matrix is an error as in kn_solve. */
KN_API kn_tensor kn_inverse(kn_tensor a, const kn_inverse_options *options);

/** Options of kn_cholesky. */
typedef struct kn_cholesky_options {
    bool upper;     /**< Read the upper triangle, and give the u with a = u' u. */
    bool unchecked; /**< A matrix that is not positive definite gets NaN, and no error. */
} kn_cholesky_options;

/** The lower triangular l with a = l l', for a symmetric a [..., n, n] of which it reads the lower
 *  triangle. The gradient is symmetric. A matrix that is not positive definite is
 *  KN_ERROR_ARGUMENT once the work runs. */
KN_API kn_tensor kn_cholesky(kn_tensor a, const kn_cholesky_options *options);

/** a = q r for a [..., m, n], with k = min(m, n). */
typedef struct kn_qr_factors {
    kn_tensor q; /**< [..., m, k], with orthonormal columns. */
    kn_tensor r; /**< [..., k, n]: upper triangular. Its diagonal may be negative. */
} kn_qr_factors;

/** Options of kn_qr. */
typedef struct kn_qr_options {
    bool complete; /**< k = m. If that is more than n, asking for a gradient is an error. */
} kn_qr_options;

/** Householder's factorisation. The gradient is finite if the first k columns are independent. */
KN_API kn_qr_factors kn_qr(kn_tensor a, const kn_qr_options *options);

/** a = u[..., :k] diag(s) vh[..., :k, :] for a [..., m, n], with k = min(m, n). */
typedef struct kn_svd_factors {
    kn_tensor u;  /**< [..., m, m], with orthonormal columns. */
    kn_tensor s;  /**< [..., k]: not negative, and descending. */
    kn_tensor vh; /**< [..., n, n], with orthonormal rows. */
} kn_svd_factors;

/** Options of kn_svd. */
typedef struct kn_svd_options {
    bool reduced; /**< Only k columns of u and k rows of vh: PyTorch's full_matrices=False. */
} kn_svd_options;

/** The singular value decomposition. It iterates, and waits for the device about ten times to see
 *  whether it is done. NaN or an infinity is KN_ERROR_ARGUMENT. The sign of each pair of vectors
 *  is arbitrary. The gradient of the vectors is finite if the values differ and are not 0. That of
 *  the vectors past the first k follows the space that they span, in which any basis is as good. */
KN_API kn_svd_factors kn_svd(kn_tensor a, const kn_svd_options *options);

/** The `s` of kn_svd. Its gradient is always finite. */
KN_API kn_tensor kn_svdvals(kn_tensor a);

/** Options of kn_matrix_norm. Set at most one of `order` and `nuclear`. */
typedef struct kn_matrix_norm_options {
    bool keep_dims; /**< Leave the last two axes in place, with size 1. */
    /** 1: the largest sum of |a| over a column; infinity: over a row; 2: the largest singular
     *  value. Their negatives take the smallest. With no elements these are errors. */
    kn_optional order;
    bool nuclear; /**< The sum of the singular values. */
} kn_matrix_norm_options;

/** A norm [...] of a [..., m, n]; by default Frobenius's, the root of the sum of squares. */
KN_API kn_tensor kn_matrix_norm(kn_tensor a, const kn_matrix_norm_options *options);

KN_END_DECLS

#endif
