/* Views as index arithmetic. One that strides cannot express copies its source first. */
#ifndef KILN_COMPILE_VIEW_H
#define KILN_COMPILE_VIEW_H

#include "compile/value.h"

/* How `value` addresses its base. */
kn_view kn_view_of(const kn_value *value);

kn_value *kn_view_new(kn_compiler *compiler, kn_value *base, const kn_shape *shape,
                      const kn_view *view);
kn_value *kn_view_reshape(kn_compiler *compiler, kn_value *value, const kn_shape *shape);
kn_value *kn_view_permute(kn_compiler *compiler, kn_value *value, const int64_t *axes);
kn_value *kn_view_expand(kn_compiler *compiler, kn_value *value, const kn_shape *shape);

/* A broadcast to go beside `owner`. It does not merge with another's whose shape is the same by
 * chance, which would gain nothing and tie a template to that chance. */
kn_value *kn_view_expand_for(kn_compiler *compiler, kn_value *value, const kn_shape *shape,
                             const kn_value *owner);

typedef struct kn_slicing {
    int axis;
    int64_t length, step;
    int64_t start;
    int start_parameter; /* used instead of `start` unless it is KN_NO_PARAMETER */
    bool may_overhang;
} kn_slicing;

kn_value *kn_view_slice(kn_compiler *compiler, kn_value *value, const kn_slicing *slicing);

/* The same value, with one stride for each axis in the bit set `axes`. */
kn_value *kn_view_unsplit(kn_compiler *compiler, kn_value *value, unsigned axes);

/* The stride of an axis that has at most one part. */
int64_t kn_view_stride(const kn_view *view, int axis);

/* The access that walks the first `rank` axes of `order`. */
kn_access kn_view_access(const kn_view *view, const kn_order *order, int rank);
kn_access kn_value_access(const kn_value *value, const kn_order *order);

/* Whether walking `value` in `order` walks all of its base from start to end. */
bool kn_value_is_aligned(kn_value *value, const kn_order *order);

#endif
