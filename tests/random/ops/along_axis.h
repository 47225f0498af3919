/* What the rows share whose op works along an axis of its first operand. */
#ifndef KILN_TESTS_RANDOM_ALONG_AXIS_H
#define KILN_TESTS_RANDOM_ALONG_AXIS_H

#include "random/generator.h"

static inline kn_shape pick_operand(generator *g, instruction *in, int min_rank, int max_rank) {
    add_operand(in, pick(g, ANY, min_rank, max_rank));
    return array_at(g, in->operands[0]).shape;
}

/* Picks an operand and an axis, and returns the size along it. */
static inline int64_t pick_with_axis(generator *g, instruction *in) {
    const kn_shape shape = pick_operand(g, in, 1, KN_MAX_RANK);
    in->axis = any_axis(g, shape.rank);
    return shape.dims[positive_axis(in->axis, shape.rank)];
}

static inline int axis_of(const call *c) {
    return positive_axis(c->in->axis, c->x[0].shape.rank);
}

static inline int64_t size_along_axis(const call *c) {
    return c->x[0].shape.dims[axis_of(c)];
}

#endif
