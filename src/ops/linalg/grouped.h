/* Grouped matmuls: the rows of a matrix are sorted by group, and each group has weights of its own.
 * `ends` is i32 [G], the running sums of the groups' sizes; it must end at the number of rows. */
#ifndef KILN_OPS_LINALG_GROUPED_H
#define KILN_OPS_LINALG_GROUPED_H

#include "ops/support.h"

/* With room for the padding of the decompositions in 32 bits. */
#define KN_MAX_GROUPED_ROWS (1 << 28)
#define KN_MAX_GROUPS (1 << 24)

/* kn_grouped_linear, whose errors name `op`, for `ends` that are known to be valid. */
kn_tensor kn_grouped_linear_by_ends(const char *op, kn_tensor x, kn_tensor weight, kn_tensor bias,
                                    kn_tensor ends);

/* For each of `count` positions, the first group that ends after it, or else the last group. */
kn_tensor kn_groups_of_positions(int64_t count, kn_tensor ends);

/* x [M, K] by w [G, K, N], or by the transposes of w [G, N, K], as one batched matmul. */
kn_tensor kn_tiled_grouped_matmul(kn_tensor x, kn_tensor w, bool transposes_w, kn_tensor ends);

/* For each group, a' b of its rows of a [M, P] and b [M, Q], likewise: [G, P, Q]. */
kn_tensor kn_tiled_outer_products(kn_tensor a, kn_tensor b, kn_tensor ends);

/* For each group, the sum of its rows of x [M, N]: [G, N]. */
kn_tensor kn_group_sums(kn_tensor x, kn_tensor ends);

#endif
