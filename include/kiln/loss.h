/* Losses. */
#ifndef KILN_LOSS_H
#define KILN_LOSS_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** How the losses of the items are combined. */
typedef enum kn_reduction {
    KN_REDUCTION_MEAN = 0,
    KN_REDUCTION_SUM = 1,
    KN_REDUCTION_NONE = 2 /**< One loss for each item. */
} kn_reduction;

/** Options of a loss that has no others. */
typedef struct kn_loss_options {
    kn_reduction reduction;
} kn_loss_options;

/** The squared difference of two tensors of one shape. */
KN_API kn_tensor kn_mse_loss(kn_tensor prediction, kn_tensor target,
                             const kn_loss_options *options);

/** Options of kn_cross_entropy. */
typedef struct kn_cross_entropy_options {
    kn_reduction reduction;
    kn_tensor weight;         /**< [classes]: the weight of each class. Default: all 1. */
    kn_optional ignore_index; /**< A label that counts for nothing. Default -100. */
    double label_smoothing;   /**< In [0, 1]. Default 0. */
} kn_cross_entropy_options;

/** Logits [classes] or [batch, classes, ...] against integer labels without the class axis, or
 *  against probabilities of the logits' shape. A label that is neither a class nor ignored is
 *  KN_ERROR_INDEX once the work runs. The class weights get no gradient. */
KN_API kn_tensor kn_cross_entropy(kn_tensor logits, kn_tensor target,
                                  const kn_cross_entropy_options *options);

KN_END_DECLS

#endif
