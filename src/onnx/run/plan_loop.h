/* Records the body of a Loop or Scan once, as a loop of the plan, where the body allows that. */
#ifndef KILN_ONNX_RUN_PLAN_LOOP_H
#define KILN_ONNX_RUN_PLAN_LOOP_H

#include "onnx/run/run.h"

/* Fewer trips run faster unrolled. */
#define KN_ONNX_MIN_TRIPS 4

typedef struct kn_onnx_plan_loop {
    const kn_onnx_graph *body;
    int64_t trips;
    int state_count;
    /* The first states; for a Scan, then its sequences, in the order of reading along axis 0. */
    const kn_onnx_value *inputs;
    const kn_onnx_value *condition; /* what a Loop's body gets as one; NULL for a Scan */
    bool obeys_condition;
} kn_onnx_plan_loop;

/* The last states, and then each other output of all trips along axis 0. NULL if the loop has to
 * run step by step, which leaves no error behind, or if the call has failed. */
kn_tensor *kn_onnx_try_plan_loop(kn_onnx_call *call, const kn_onnx_plan_loop *loop);

#endif
