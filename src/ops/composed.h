/* Shorthands for writing an op in terms of other ops. */
#ifndef KILN_OPS_COMPOSED_H
#define KILN_OPS_COMPOSED_H

#include "ops/support.h"

/* The body of an op that is one expression. Its scope drops the intermediate handles. */
#define KN_COMPOSED(expression)                                                                    \
    const kn_scope scope = kn_enter_op(__func__);                                                  \
    return kn_scope_return(scope, (expression))

/* `x` in the type of `like`. It carries the error of `like`, if that has failed. */
static inline kn_tensor kn_cast_like(kn_tensor x, kn_tensor like) {
    const kn_node *node = kn_input(__func__, like);
    return node ? kn_cast(x, node->dtype) : kn_failed();
}

static inline kn_tensor kn_in_compute_type(kn_tensor x) {
    const kn_node *node = kn_input(__func__, x);
    return node ? kn_cast(x, kn_compute_dtype(node->dtype)) : kn_failed();
}

#endif
