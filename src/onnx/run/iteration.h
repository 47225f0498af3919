/* Runs the body of a Loop, Scan or SequenceMap. Each iteration has its own scope and scratch
 * memory, so a long loop holds only its loop-carried values and its results. */
#ifndef KILN_ONNX_RUN_ITERATION_H
#define KILN_ONNX_RUN_ITERATION_H

#include "onnx/run/run.h"

typedef struct kn_onnx_iteration {
    kn_onnx_call *call;
    const kn_onnx_graph *body;
    kn_onnx_value *carried; /* the body's first outputs, from the last iteration */
    int carried_count;
    int result_count;     /* the body's other outputs */
    kn_node_list results; /* of each iteration in turn */
    kn_onnx_arena outer;
    kn_scope scope;
} kn_onnx_iteration;

/* Call kn_onnx_end_iteration after it, whatever happens. It copies nothing: `carried` is updated in
 * place, and must outlive the iteration. */
kn_onnx_iteration kn_onnx_begin_iteration(kn_onnx_call *call, const kn_onnx_graph *body,
                                          kn_onnx_value *carried, int carried_count);

/* Runs the body, whose input slots have been set. False once the call has failed. */
bool kn_onnx_iterate(kn_onnx_iteration *iteration);

/* Moves the carried values to the caller's scope, and returns the results as [result][iteration]
 * handles, or NULL if the call has failed. */
kn_tensor *kn_onnx_end_iteration(kn_onnx_iteration *iteration, size_t *rounds);

#endif
