/* What the ops and the layers of attention share. Checks set the error and return false. */
#ifndef KILN_OPS_SEQUENCE_ATTENTION_H
#define KILN_OPS_SEQUENCE_ATTENTION_H

#include "ops/support.h"

/* With the shapes of KN_CLAIM_ATTENTION. */
typedef struct kn_attention_operands {
    kn_tensor q, k, v, bias;
    double scale, window, softcap;
    bool is_causal;
    kn_tensor kept; /* which weights dropout leaves, and their scale; kn_attend sets these */
    double kept_scale;
} kn_attention_operands;

/* [B, H, L, E]. */
kn_tensor kn_attend(const kn_attention_operands *at, double dropout);

/* The softmax of the scores, [B, H, L, S]. */
kn_tensor kn_weigh_keys(const kn_attention_operands *at);

/* Whether the queries at these positions see the keys at those. It is causal or has a window. */
kn_tensor kn_sees_key(kn_tensor queries, kn_tensor keys, bool is_causal, double window);

bool kn_check_attention_numbers(const char *op, double dropout, int64_t window, double softcap);

/* Absent, or a bool mask or floating-point bias that broadcasts to `scores`. */
bool kn_check_attention_mask(const char *op, kn_tensor x, bool is_bias, const kn_shape *scores);

/* Checks the options for rows of this width, and fills in the defaults. */
bool kn_resolve_rotary(const char *op, const kn_rotary_options *options, int64_t width,
                       kn_rotary_options *result);

#endif
