/* A composite: one node that stands for many. It is expanded only when a plan is built. */
#ifndef KILN_GRAPH_COMPOSITE_H
#define KILN_GRAPH_COMPOSITE_H

#include <kiln/tensor.h>

#define KN_MAX_COMPOSITE_INPUTS 12
#define KN_MAX_COMPOSITE_OUTPUTS 6
#define KN_MAX_COMPOSITE_SETTINGS 8

typedef struct kn_composite_call {
    const kn_tensor *inputs;
    int input_count;
    const double *settings; /* part of the plan's key; what changes between steps is an input */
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
} kn_composite;

#endif
