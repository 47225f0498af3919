/* Choosing the order of each value's axes in memory. */
#ifndef KILN_COMPILE_LAYOUT_H
#define KILN_COMPILE_LAYOUT_H

#include "compile/value.h"

kn_order kn_row_major(void);
kn_order kn_channels_last(int rank);

/* Orders that differ only in axes of size 1 give the same layout. */
kn_layout kn_layout_of(const kn_order *order, const kn_shape *shape);
kn_order kn_order_from_layout(kn_layout layout);

/* The order in which reading `value` is fastest, and how much that matters. */
kn_order kn_order_of(const kn_value *value, kn_preference *preference);

/* Gives `value` the most wanted order among `operands`, and passes it back to the others. */
void kn_adopt_order(kn_value *value, kn_value *const *operands, size_t count);

/* Reorders a map, and the maps that it is computed from, unless they have a stronger reason. */
void kn_suggest_order(kn_value *value, const kn_order *order, kn_preference preference);

#endif
