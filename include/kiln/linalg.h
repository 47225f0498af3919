/* Matrix products. */
#ifndef KILN_LINALG_H
#define KILN_LINALG_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** [..., m, k] by [..., k, n] gives [..., m, n]; leading axes broadcast. A 1-D `a` is a row and a
 *  1-D `b` a column, and that axis is dropped from the result. Both need one type, not bool. */
KN_API kn_tensor kn_matmul(kn_tensor a, kn_tensor b);

/** x [..., in] by the transpose of weight [out, in], plus bias [out], which may be absent. */
KN_API kn_tensor kn_linear(kn_tensor x, kn_tensor weight, kn_tensor bias);

KN_END_DECLS

#endif
