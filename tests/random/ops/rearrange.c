/* Ops that are composed of views, sliding windows and joins. */
#include "random/ops/along_axis.h"

static kn_shape with_size(const generator *g, const instruction *in, int64_t size) {
    kn_shape shape = array_at(g, in->operands[0]).shape;
    shape.dims[positive_axis(in->axis, shape.rank)] = size;
    return shape;
}

/* `count` slices along the axis, each from the place that `origin` gives. */
static array drawn_from(const call *c, int64_t count, int64_t (*origin)(const call *, int64_t)) {
    const array x = c->x[0];
    kn_shape shape = x.shape;
    shape.dims[axis_of(c)] = count;
    const array result = array_new(x.dtype, shape);
    int64_t at[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result.count; i++) {
        coordinates_of(shape, i, at);
        at[axis_of(c)] = origin(c, at[axis_of(c)]);
        result.items[i] = x.items[position_of(x.shape, at)];
    }
    return result;
}

/* ints are the amounts before and after, and the mode. */
static bool choose_pad_mode(generator *g, instruction *in) {
    const int64_t size = pick_with_axis(g, in), most = size < 6 ? size - 1 : 5;
    if (size == 0) return false;
    in->ints[2] = between(g, KN_PAD_REFLECT, KN_PAD_CIRCULAR);
    in->ints[0] = between(g, size > 1 && in->ints[2] != KN_PAD_CIRCULAR ? -1 : 0, most);
    in->ints[1] = between(g, 0, most);
    return fits(g, with_size(g, in, size + in->ints[0] + in->ints[1]));
}

static int64_t pad_origin(const call *c, int64_t place) {
    const int64_t size = size_along_axis(c), at = place - c->in->ints[0];
    if (at >= 0 && at < size) return at;
    if (c->in->ints[2] == KN_PAD_CIRCULAR) return (at + size) % size;
    if (c->in->ints[2] == KN_PAD_EDGE) return at < 0 ? 0 : size - 1;
    return at < 0 ? -at : 2 * (size - 1) - at;
}

static array reference_pad_mode(const call *c) {
    return drawn_from(c, size_along_axis(c) + c->in->ints[0] + c->in->ints[1], pad_origin);
}

static kn_tensor run_pad_mode(const call *c) {
    return kn_pad(c->t[0], c->in->axis, c->in->ints[0], c->in->ints[1],
                  &(kn_pad_options){.mode = (kn_pad_mode)c->in->ints[2]});
}

static bool choose_roll(generator *g, instruction *in) {
    const int64_t size = pick_with_axis(g, in);
    for (int run = 0; run < RUNS; run++) in->offsets[run] = between(g, -size - 1, size + 1);
    return true;
}

static int64_t roll_origin(const call *c, int64_t place) {
    return (place - c->offset + 2 * size_along_axis(c)) % size_along_axis(c);
}

static array reference_roll(const call *c) {
    return drawn_from(c, size_along_axis(c), roll_origin);
}

static kn_tensor run_roll(const call *c) {
    return kn_roll(c->t[0], c->in->axis, c->offset);
}

/* ints[0] times; the flag interleaves. */
static bool choose_repeat(generator *g, instruction *in) {
    const int64_t size = pick_with_axis(g, in);
    in->ints[0] = between(g, chance(g, 95) ? 2 : 0, 3);
    in->flag = chance(g, 50);
    return fits(g, with_size(g, in, size * in->ints[0]));
}

static int64_t repeat_origin(const call *c, int64_t place) {
    return c->in->flag ? place / c->in->ints[0] : place % size_along_axis(c);
}

static array reference_repeat(const call *c) {
    return drawn_from(c, size_along_axis(c) * c->in->ints[0], repeat_origin);
}

static kn_tensor run_repeat(const call *c) {
    if (c->in->flag) return kn_repeat_interleave(c->t[0], c->in->axis, c->in->ints[0]);
    kn_shape times = {c->x[0].shape.rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    times.dims[axis_of(c)] = c->in->ints[0];
    return kn_repeat(c->t[0], times);
}

/* ints are the size of a window, the step, and the number of windows. */
static bool choose_unfold(generator *g, instruction *in) {
    const int64_t size = pick_with_axis(g, in);
    in->ints[0] = between(g, size > 0, size);
    in->ints[1] = between(g, 1, 3);
    in->ints[2] = (size - in->ints[0]) / in->ints[1] + 1;
    const kn_shape shape = with_size(g, in, in->ints[2] * in->ints[0]);
    return shape.rank < KN_MAX_RANK && fits(g, shape);
}

static array reference_unfold(const call *c) {
    const array x = c->x[0];
    kn_shape shape = with_axis(x.shape, x.shape.rank, c->in->ints[0]);
    shape.dims[axis_of(c)] = c->in->ints[2];
    const array result = array_new(x.dtype, shape);
    int64_t at[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result.count; i++) {
        coordinates_of(shape, i, at);
        at[axis_of(c)] = at[axis_of(c)] * c->in->ints[1] + at[x.shape.rank];
        result.items[i] = x.items[position_of(x.shape, at)];
    }
    return result;
}

static kn_tensor run_unfold(const call *c) {
    return kn_unfold(c->t[0], c->in->axis, c->in->ints[0], c->in->ints[1]);
}

/* The offset is the diagonal; the flag takes the upper triangle. */
static bool choose_triangle(generator *g, instruction *in) {
    pick_operand(g, in, 2, KN_MAX_RANK);
    in->flag = chance(g, 50);
    for (int run = 0; run < RUNS; run++) in->offsets[run] = between(g, -3, 3);
    return true;
}

static array reference_triangle(const call *c) {
    const array x = c->x[0], result = array_new(x.dtype, x.shape);
    int64_t at[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < x.count; i++) {
        coordinates_of(x.shape, i, at);
        const int64_t above = at[x.shape.rank - 1] - at[x.shape.rank - 2] - c->offset;
        const bool is_kept = c->in->flag ? above >= 0 : above <= 0;
        result.items[i] = is_kept ? x.items[i] : real_number(x.dtype, 0);
    }
    return result;
}

static kn_tensor run_triangle(const call *c) {
    return (c->in->flag ? kn_triu : kn_tril)(c->t[0], c->offset);
}

/* The offset is the start; ints are the length and the step. */
static bool choose_slice_assign(generator *g, instruction *in) {
    static const int64_t steps[] = {1, 1, 1, 2, 3, -1, -2};
    const int64_t size = pick_with_axis(g, in), step = in->ints[1] = steps[below(g, 7)];
    if (size == 0) return false;
    const int64_t stride = step < 0 ? -step : step;
    in->ints[0] = between(g, 1, (size - 1) / stride + 1);
    const int64_t span = (in->ints[0] - 1) * stride;
    for (int run = 0; run < RUNS; run++)
        in->offsets[run] = between(g, 0, size - 1 - span) + (step < 0 ? span : 0);
    kn_shape shape = with_size(g, in, in->ints[0]);
    if (chance(g, 25)) shape = any_shape_within(g, shape);
    add_operand(in, pick_shaped(g, array_at(g, in->operands[0]).dtype, shape));
    return true;
}

static array reference_slice_assign(const call *c) {
    const array x = c->x[0], result = array_new(x.dtype, x.shape);
    kn_shape shape = x.shape;
    shape.dims[axis_of(c)] = c->in->ints[0];
    const array values = array_broadcast(c->x[1], shape);
    for (int64_t i = 0; i < x.count; i++) result.items[i] = x.items[i];
    int64_t at[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < values.count; i++) {
        coordinates_of(shape, i, at);
        at[axis_of(c)] = c->offset + at[axis_of(c)] * c->in->ints[1];
        result.items[position_of(x.shape, at)] = values.items[i];
    }
    return result;
}

static kn_tensor run_slice_assign(const call *c) {
    const int64_t stop = c->offset + c->in->ints[0] * c->in->ints[1];
    return kn_slice_assign(c->t[0], c->in->axis, c->offset, stop < 0 ? INT64_MIN : stop,
                           c->in->ints[1], c->t[1]);
}

const op rearrange_ops[] = {
    OWN_ROW(pad_mode, 3, ANY | MAY_PASS),
    OWN_ROW(roll, 2, ANY | MAY_PASS),
    OWN_ROW(repeat, 3, ANY | MAY_PASS),
    OWN_ROW(unfold, 3, ANY),
    OWN_ROW(triangle, 1, ANY),
    OWN_ROW(slice_assign, 5, ANY),
    {0},
};
