/* Lazy initial values. A large parameter holds a recipe until something needs its elements, so one
 * that a load or a tie replaces first never takes memory or time. */
#ifndef KILN_TENSOR_INITIAL_VALUE_H
#define KILN_TENSOR_INITIAL_VALUE_H

#include "tensor/context.h"

/* The recipe to hold in place of this value, or NULL if it is to be made now. */
kn_buffer *kn_lazy_value(const kn_node *node);

/* A variable whose initial value may be lazy. */
kn_tensor kn_lazy_variable_new(kn_tensor initial, bool is_trainable);

/* Gives a variable that is still lazy another recipe. False if it takes kn_assign instead. */
bool kn_assign_lazily(kn_tensor variable, kn_tensor value);

/* Makes the values of the context's unread and old leaves that have got a recipe. After a failure
 * those leaves carry the error. */
kn_status kn_make_initial_values(kn_context *context);

#endif
