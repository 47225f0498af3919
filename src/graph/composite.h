/* A composite: one node that stands for many, such as softmax. It is decomposed only when a plan
 * is built, and only if the back end has no kernel for it. */
#ifndef KILN_GRAPH_COMPOSITE_H
#define KILN_GRAPH_COMPOSITE_H

#include "kernel/claim.h"
#include <kiln/tensor.h>

#define KN_MAX_COMPOSITE_INPUTS 16
#define KN_MAX_COMPOSITE_OUTPUTS 8
#define KN_MAX_COMPOSITE_SETTINGS KN_MAX_CLAIM_SETTINGS

typedef struct kn_composite_call {
    const struct kn_composite *definition;
    const kn_tensor *inputs;
    int input_count;
    const double *settings; /* part of the plan's key; what changes between steps is an input */
    int setting_count;
    unsigned wanted; /* in `backward`: bit i is set if input i needs its gradient */
} kn_composite_call;

typedef struct kn_composite {
    const char *name;
    bool is_elementwise;
    /* Computes the outputs with ops. It makes no host data, draws and index checks. */
    void (*decompose)(const kn_composite_call *call, kn_tensor *outputs);
    /* Optional: without it the decomposition is differentiated. It gets the outputs, saved ones
     * too, and their gradients, of which some may be absent; it leaves absent what has none. */
    void (*backward)(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients);
    kn_claim_kind claim; /* what a back end is offered */
    /* Of a claimed one: 1 + the input whose order in memory each output takes; 0 for row-major. */
    uint8_t order_like[KN_MAX_COMPOSITE_OUTPUTS];
    const void *claim_definition;
} kn_composite;

/* The type and shape of one output. */
typedef struct kn_output_type {
    kn_dtype dtype;
    kn_shape shape;
} kn_output_type;

#endif
