/* Records a loop: its body once, as nodes that vary from trip to trip. Whatever the body computes
 * from other tensors alone does not vary, and runs once. A failure travels in the handles. */
#ifndef KILN_OPS_LOOP_LOOP_H
#define KILN_OPS_LOOP_LOOP_H

#include "ops/support.h"

/* How a sequence's items meet the trips. */
typedef struct kn_loop_axis {
    int axis;
    bool is_reversed;
} kn_loop_axis;

typedef struct kn_loop_result {
    kn_tensor state; /* absent for one that is stacked */
    kn_tensor value;
    kn_loop_axis along;
    kn_tensor *place; /* may be NULL */
} kn_loop_result;

/* Begin and end it in one scope. */
typedef struct kn_open_loop {
    struct kn_open_loop *outer;
    const char *op;
    kn_tensor trip; /* the KN_LOOP node */
    int64_t trips;
    int device;
    KN_VECTOR(kn_loop_result) results;
    bool lacks_memory;
    bool is_oversize; /* a sequence is more than the device can bind, so the loop is unrolled */
} kn_open_loop;

/* `trips` is positive. */
void kn_loop_begin(kn_open_loop *loop, const char *op, int device, int64_t trips);

/* What each trip gets from the one before. It needs a kn_loop_carry. */
kn_tensor kn_loop_state(kn_open_loop *loop, kn_tensor first);
kn_tensor kn_loop_item(kn_open_loop *loop, kn_tensor sequence, kn_loop_axis along);

/* These say what kn_loop_end is to set: a state after the last trip, for which `next` has its type
 * and shape; and the values of all trips, along a new axis. */
void kn_loop_carry(kn_open_loop *loop, kn_tensor state, kn_tensor next, kn_tensor *last);
void kn_loop_stack(kn_open_loop *loop, kn_tensor value, kn_loop_axis along, kn_tensor *stacked);

/* On failure each result carries it. */
kn_status kn_loop_end(kn_open_loop *loop);

/* In how many loops ops are being recorded. */
int kn_open_loop_depth(void);

/* Fails if no loop can be nested in the one with this KN_LOOP node. */
kn_status kn_check_loop_depth(const char *op, const kn_node *outer);

/* Whether the device can bind the node's values of so many trips at once. */
bool kn_can_stack(const kn_node *node, int64_t trips);

/* One more result of a loop that has ended. `value` is a node of its body that can be stacked. */
kn_tensor kn_stacked(kn_node *end, kn_node *value, kn_loop_axis along);

static inline kn_loop_axis kn_loop_axis_of(const kn_node *node) {
    return (kn_loop_axis){(int)kn_node_attribute(node, 0), kn_node_attribute(node, 1) != 0};
}

#endif
