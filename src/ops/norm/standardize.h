/* (x - mean) / sqrt(variance + epsilon) * weight + bias over any axes: the core of the
 * normalisation ops and of their modules. */
#ifndef KILN_OPS_NORM_STANDARDIZE_H
#define KILN_OPS_NORM_STANDARDIZE_H

#include "ops/support.h"

typedef struct kn_standardization {
    kn_tensor x, weight, bias; /* the last two may be absent */
    unsigned axes;             /* a bit for each axis that the statistics run over */
    unsigned weight_axes;      /* the axes of `x` whose elements the weight and the bias list */
    double epsilon;
    bool is_uncentered; /* take the mean as 0 */
} kn_standardization;

/* The statistics have the rank of `x` and its compute type; the variance is the biased one. */
typedef struct kn_standardized {
    kn_tensor y, mean, variance;
} kn_standardized;

kn_standardized kn_standardize(const kn_standardization *use);

/* A call of batch norm or instance norm. */
typedef struct kn_channel_norm {
    kn_tensor running_mean, running_var, weight, bias;
    kn_batch_norm_options options;
    kn_tensor share; /* a rank-0 tensor that replaces the momentum, or absent */
    bool is_per_item;
} kn_channel_norm;

kn_tensor kn_apply_channel_norm(kn_tensor x, const kn_channel_norm *norm);

/* NULL, or what is wrong with these options. */
const char *kn_norm_options_fault(kn_optional epsilon, kn_optional momentum);

#endif
