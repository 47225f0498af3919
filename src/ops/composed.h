/* Shorthands of the elementwise functions that are composed of others. */
#ifndef KILN_OPS_COMPOSED_H
#define KILN_OPS_COMPOSED_H

#include "ops/support.h"

/* The body of a function that is one expression. */
#define KN_COMPOSED(expression)                                                                    \
    const kn_scope scope = kn_enter_op(__func__);                                                  \
    return kn_scope_return(scope, (expression))

/* It carries the error of `like`, if that has failed. */
static inline kn_tensor kn_cast_like(kn_tensor x, kn_tensor like) {
    const kn_node *node = kn_input(__func__, like);
    return node ? kn_cast(x, node->dtype) : kn_failed();
}

static inline kn_tensor kn_in_compute_type(kn_tensor x) {
    const kn_node *node = kn_input(__func__, x);
    return node ? kn_cast(x, kn_compute_dtype(node->dtype)) : kn_failed();
}

#endif
