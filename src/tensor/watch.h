/* What the profile and the NaN detector need of each node as it is recorded. */
#ifndef KILN_TENSOR_WATCH_H
#define KILN_TENSOR_WATCH_H

#include "tensor/context.h"

enum kn_watch { KN_WATCH_ORIGINS = 1, KN_WATCH_NAN = 2 };

/* What an outermost scope watches, by the settings. */
uint8_t kn_default_watches(void);

/* False when memory ran out. */
bool kn_note_origin(kn_context *context, const kn_node *node);

/* Computes the node now, and fails if it holds a NaN, blaming `origin`. */
kn_status kn_check_for_nan(kn_context *context, kn_node *node, int origin);

/* For a new node that was not recorded, and may have the address of one that was. NULL stays NULL.
 */
kn_node *kn_without_origin(kn_context *context, kn_node *node);

#endif
