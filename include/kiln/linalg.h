/* Products of matrices, vectors and tensors. */
#ifndef KILN_LINALG_H
#define KILN_LINALG_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** [..., m, k] by [..., k, n] gives [..., m, n]; leading axes broadcast. A 1-D `a` is a row and a
 *  1-D `b` a column, and that axis is dropped from the result. Both need one type, not bool. */
KN_API kn_tensor kn_matmul(kn_tensor a, kn_tensor b);

/** x [..., in] by the transpose of weight [out, in], plus bias [out], which may be absent. */
KN_API kn_tensor kn_linear(kn_tensor x, kn_tensor weight, kn_tensor bias);

/** kn_linear with weights for each group of rows. The first sizes[0] rows of x [rows, in] take
 *  weight[0] of [groups, out, in] and bias[0] of [groups, out], which may be absent; the next
 *  sizes[1] take the second, and so on. All three have one floating-point type. The integers
 *  `sizes` [groups] stay on the device, so other values need no new plan. They may be 0. One that
 *  is negative, or a sum other than `rows`, is KN_ERROR_ARGUMENT once the work runs. There are at
 *  most 2^28 rows, in 1 to 2^24 groups. */
KN_API kn_tensor kn_grouped_linear(kn_tensor x, kn_tensor weight, kn_tensor bias, kn_tensor sizes);

/** The sum of the products of two vectors of one size and one type, not bool: a single number. */
KN_API kn_tensor kn_dot(kn_tensor a, kn_tensor b);

/** The products [m, n] of each element of a [m] with each of b [n]. Types promote. */
KN_API kn_tensor kn_outer(kn_tensor a, kn_tensor b);

/** The cross products of the vectors along `axis`, whose size is 3. `a` and `b` have one rank, and
 *  their other axes broadcast. Types promote, but not to bool. */
KN_API kn_tensor kn_cross(kn_tensor a, kn_tensor b, int axis);

/** The sum [...] of each diagonal of a [..., m, n]. Integers and bool give i64. */
KN_API kn_tensor kn_trace(kn_tensor a);

/** Sums products as an equation such as "bij,bjk->bik" says, with a term for each operand and a
 *  letter for each axis. Letters that the result lacks are summed over, a letter that is twice in
 *  a term takes a diagonal, and "..." stands for any number of axes. Sizes of 1 broadcast between
 *  operands. Without "->", the result has "..." and then the letters that appear once, A to Z
 *  before a to z. Types promote to that of the result, which may not be bool. Operands meet in
 *  pairs, the smallest product first, and each product may have at most KN_MAX_RANK axes. */
KN_API kn_tensor kn_einsum(const char *equation, const kn_tensor *operands, size_t count);

KN_END_DECLS

#endif
