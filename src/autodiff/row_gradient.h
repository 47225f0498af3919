/* The gradient of a table that was only looked up, as a few rows in place of the whole. The
 * backward pass records it as scatters into zeros, which are never run if only their operands are
 * used. */
#ifndef KILN_AUTODIFF_ROW_GRADIENT_H
#define KILN_AUTODIFF_ROW_GRADIENT_H

#include <kiln/tensor.h>

/* A row is a slice along the first axis. The dense gradient sums the rows at their indices. */
typedef struct kn_row_gradient {
    kn_tensor indices; /* [lookups] */
    kn_tensor rows;    /* [lookups, ...], in at least f32 */
} kn_row_gradient;

/* Both are absent unless `gradient` is only that of lookups, and there are 1 to `most` of them. */
kn_row_gradient kn_as_row_gradient(kn_tensor gradient, int64_t most);

/* Where an index repeats, gives the last of its rows their sum and the others zeros. So the
 * elements other than 0 are those of the dense gradient, and if the rows are written in order, the
 * sum stays. It reorders the list. */
kn_status kn_coalesce(kn_row_gradient **gradients, size_t count);

#endif
