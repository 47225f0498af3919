/* The nodes of a loop's body, and copies of them on other inputs: for its gradient, and to unroll
 * it.
 */
#ifndef KILN_OPS_LOOP_BODY_H
#define KILN_OPS_LOOP_BODY_H

#include "ops/loop/loop.h"

typedef enum kn_body_role {
    KN_BODY_TRIP,  /* the KN_LOOP node */
    KN_BODY_STATE, /* of this loop, as is the next */
    KN_BODY_ITEM,
    KN_BODY_OUTER, /* it does not vary in this loop */
    KN_BODY_COMPUTED
} kn_body_role;

typedef struct kn_body_node {
    kn_node *node;
    kn_body_role role;
    kn_node *image; /* what stands for it in the copy; counted */
} kn_body_node;

/* A zeroed one is empty. */
typedef struct kn_loop_body {
    KN_VECTOR(kn_body_node) nodes; /* sources first */
    kn_pointer_map places;
    int depth;
} kn_loop_body;

/* Adds a node of the loop with this KN_LOOP node, and all of the body that it needs. */
bool kn_body_add(kn_loop_body *body, kn_node *trip, kn_node *node);
void kn_body_free(kn_loop_body *body);

static inline kn_body_node *kn_body_entry(const kn_loop_body *body, const kn_node *node) {
    return &body->nodes.items[kn_pointer_map_get(&body->places, node)];
}

/* Sets the entry's image from a handle. False, with the error set, if that has failed. */
bool kn_body_set_image(kn_body_node *entry, kn_tensor image);

/* Sets the image of a computed entry to its op on the images of its sources. `is_taped` is false to
 * pass no gradient. The image of the trip may be NULL, for a copy that is in no loop. */
bool kn_body_copy(const kn_loop_body *body, kn_body_node *entry, bool is_taped);

/* Ends a loop by recording its body once for each trip. */
kn_status kn_loop_unroll(const kn_open_loop *loop);

#endif
