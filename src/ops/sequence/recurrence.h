/* The maths of recurrent layers, for arguments that are known to fit. */
#ifndef KILN_OPS_SEQUENCE_RECURRENCE_H
#define KILN_OPS_SEQUENCE_RECURRENCE_H

#include "ops/support.h"

#define KN_MAX_GATES 4

/* One time step, with what its gradient needs. */
typedef struct kn_gate_values {
    kn_recurrent_state before, after;
    kn_tensor gates[KN_MAX_GATES];
    kn_tensor recurrent_candidate; /* of a GRU: what the reset gate scales */
} kn_gate_values;

typedef struct kn_gate_gradients {
    /* Of each gate's part of the two matmuls. They differ only for a GRU's candidate. */
    kn_tensor from_input[KN_MAX_GATES], from_hidden[KN_MAX_GATES];
    kn_recurrent_state before; /* without what flows through W_hh; may be absent */
} kn_gate_gradients;

/* The matmuls W_ih x + b_ih and W_hh h + b_hh have the gates side by side on their last axis.
 * Except for a GRU, `from_hidden` may be the sum of both, and `from_input` absent. */
kn_gate_values kn_apply_gates(kn_recurrence kind, kn_tensor from_input, kn_tensor from_hidden,
                              kn_recurrent_state before);
kn_gate_gradients kn_differentiate_gates(kn_recurrence kind, const kn_gate_values *step,
                                         kn_recurrent_state after_gradient);

/* In the type that arithmetic on it is done in; absent if `x` is. */
static inline kn_tensor kn_widened_or_absent(kn_tensor x) {
    return kn_is_absent(x) ? x : kn_cast(x, kn_compute_dtype(kn_tensor_dtype(x)));
}

/* kn_apply_gates as one node. */
kn_recurrent_state kn_gated_step(kn_recurrence kind, kn_tensor from_input, kn_tensor from_hidden,
                                 kn_recurrent_state before);

/* All directions of one layer. Each direction has its steps in the order that it reads them. */
typedef struct kn_recurrent_sequence {
    kn_recurrence kind;
    kn_tensor from_input;       /* [directions, batch, steps, gates * hidden], steps > 0 */
    kn_tensor weight;           /* [directions, gates * hidden, hidden] */
    kn_tensor bias;             /* [directions, 1, gates * hidden]; only a GRU has one */
    kn_tensor is_real;          /* [directions, batch, steps, 1]: not padding; may be absent */
    kn_recurrent_state initial; /* [directions, batch, hidden] */
} kn_recurrent_sequence;

/* As one node: `hidden` after every step, [directions, batch, steps, hidden], and `cell` after the
 * last. A step that is padding leaves the state as it was. */
kn_recurrent_state kn_run_recurrence(const kn_recurrent_sequence *layer);

#endif
