/* What gathers and scatters share. A lane is one line of a tensor along the indexed axis. Functions
 * that can refuse set the error. */
#ifndef KILN_OPS_INDEX_INDEXING_H
#define KILN_OPS_INDEX_INDEXING_H

#include "ops/shape/slicing.h"

/* The shapes of a tensor and of its index, and the axis counted from the start. */
typedef struct kn_indexing {
    kn_shape shape, index;
    int axis;
} kn_indexing;

/* The n-d index of kn_gather_nd or kn_scatter_nd, flattened to row numbers of a matrix. */
typedef struct kn_points {
    kn_shape table;  /* the tensor as [indexed axes, other axes] */
    kn_shape picked; /* the shape of what the index picks */
    kn_tensor lanes; /* [points, other axes]: checked row numbers */
} kn_points;

/* In indexing, a rank-0 tensor counts as having one axis of size 1. */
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

/* Expands a 1-D index along `axis`, so that every lane of `shape` uses the same one. */
kn_tensor kn_lanes_of_list(kn_tensor list, kn_shape shape, int axis);

/* The rows of `x` that the 1-D `list` names. An index outside them gives some row. */
kn_tensor kn_rows_at(kn_tensor x, kn_tensor list);

#endif
