/* What reading and writing by indices share. Functions that can refuse set the error. */
#ifndef KILN_OPS_INDEX_INDEXING_H
#define KILN_OPS_INDEX_INDEXING_H

#include "ops/shape/slicing.h"

/* The shapes of a tensor and of its index, and the axis counted from the start. */
typedef struct kn_indexing {
    kn_shape shape, index;
    int axis;
} kn_indexing;

/* The places that an n-d index lists, as rows of a table. */
typedef struct kn_points {
    kn_shape table;  /* the tensor as [places, elements at each] */
    kn_shape picked; /* the shape of what the index picks */
    kn_tensor lanes; /* [points, elements at each]: checked row numbers */
} kn_points;

/* In indexing, a single number counts as an axis of size 1. */
static inline kn_shape kn_shape_with_axis(const kn_node *node) {
    return node->shape->count ? kn_ints_shape(node->shape) : (kn_shape){1, {1}};
}

bool kn_resolve_indexing(const char *op, kn_tensor x, int axis, kn_tensor index,
                         kn_indexing *result);
bool kn_resolve_points(const char *op, kn_tensor x, kn_tensor index, kn_points *points);

/* Whether `index` has the rank of `shape` and is no larger, except along `axis`. */
bool kn_check_within(const char *op, const kn_shape *index, const kn_shape *shape, int axis);

/* kn_checked_indices of an index that must have one axis. */
kn_tensor kn_checked_list(const char *op, kn_tensor index, const kn_indexing *at);

/* The same list of indices along `axis` for every lane of `shape`. */
kn_tensor kn_lanes_of_list(kn_tensor list, kn_shape shape, int axis);

#endif
