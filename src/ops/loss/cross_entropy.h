/* The composite behind kn_cross_entropy. */
#ifndef KILN_OPS_LOSS_CROSS_ENTROPY_H
#define KILN_OPS_LOSS_CROSS_ENTROPY_H

#include "ops/support.h"

/* The losses [batch, 1, ...], in the compute type, of logits [batch, classes, ...]. The target is
 * labels [batch, 1, ...] that are classes or `ignored`, or probabilities
 * like the logits. The weights [1, classes, 1...] may be absent. */
kn_tensor kn_cross_entropies(kn_tensor logits, kn_tensor target, kn_tensor weights,
                             double smoothing, double ignored);

#endif
