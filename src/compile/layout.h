/* Choosing each value's memory layout: the order of its axes, such as row-major or channels-
 * last. */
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

/* Gives `value` the layout that matters most among `operands`, and suggests it to the others. */
void kn_adopt_order(kn_value *value, kn_value *const *operands, size_t count);

/* Changes the layout of an elementwise op, and of those that it is computed from, unless they
 * prefer their own more strongly. */
void kn_suggest_order(kn_value *value, const kn_order *order, kn_preference preference);

#endif
