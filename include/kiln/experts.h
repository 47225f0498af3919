/* A mixture of experts: feed-forward networks, of which a router chooses a few for each token. No
 * token is dropped, and the host reads nothing, so each step has the same plan. */
#ifndef KILN_EXPERTS_H
#define KILN_EXPERTS_H

#include <kiln/module.h>

KN_BEGIN_DECLS

/** Options of kn_mixture_of_experts_new. */
typedef struct kn_mixture_options {
    bool gated; /**< An expert is down(activation(gate(x)) * up(x)), not down(activation(up(x))). */
    kn_tensor (*activation)(kn_tensor); /**< Elementwise. Default kn_gelu, or if gated kn_silu. */
    /** Weigh the chosen experts by the softmax over all experts. Default: over the chosen ones,
     *  which with only one gives the router no gradient from the output. */
    bool no_renormalize;
    bool no_bias;     /**< In the router and the experts. */
    kn_dtype dtype;   /**< Default f32. */
    kn_device device; /**< Default: kn_default_device(). */
} kn_mixture_options;

/** Maps [..., width] to that shape and type. Each token goes to the `top_k` of `experts` that the
 *  router scores highest, the first of a tie, and their results are averaged with the softmax of
 *  the scores as weights. Sizes are from 1 to 2^24, and `top_k` is at most `experts`.
 *
 *  It has the linear layer "router"; "up.weight" [experts, hidden, width] and "up.bias" [experts,
 *  hidden], and if gated the same for "gate"; and "down.weight" [experts, width, hidden] and
 *  "down.bias" [experts, width]. Each expert starts as linear layers do. */
KN_API kn_module *kn_mixture_of_experts_new(kn_module *parent, const char *name, int64_t width,
                                            int64_t hidden, int64_t experts, int64_t top_k,
                                            const kn_mixture_options *options);

/** What kn_mixture_of_experts_forward gives. After a failure, all three handles carry it. */
typedef struct kn_mixture_result {
    kn_tensor output; /**< That of kn_forward. */
    /** A single number in at least f32, to add to the loss with a small weight such as 0.01: the
     *  number of experts times the sum over them of (the share of the tokens that go to it) * (its
     *  mean probability). It is `top_k` if the router treats all alike, and 0 without tokens. */
    kn_tensor balancing_loss;
    kn_tensor counts; /**< i64 [experts]: how many tokens went to each. */
} kn_mixture_result;

/** Runs a kn_mixture_of_experts_new. A result that nothing uses is not computed. */
KN_API kn_mixture_result kn_mixture_of_experts_forward(const kn_module *layer, kn_tensor x);

KN_END_DECLS

#endif
