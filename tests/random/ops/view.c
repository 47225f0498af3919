/* Views. */
#include "random/ops/along_axis.h"

/* `count` slices along `axis`; those that lie outside `x` hold `fill`. */
static array take(array x, int axis, int64_t start, int64_t step, int64_t count, real fill) {
    kn_shape shape = x.shape;
    shape.dims[axis] = count;
    const array result = array_new(x.dtype, shape);
    int64_t at[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result.count; i++) {
        coordinates_of(shape, i, at);
        at[axis] = start + at[axis] * step;
        const bool is_inside = at[axis] >= 0 && at[axis] < x.shape.dims[axis];
        result.items[i] = is_inside ? x.items[position_of(x.shape, at)] : fill;
    }
    return result;
}

/* Deals the prime factors out anew, so that the new axes cut across the old ones. */
static bool choose_reshape(generator *g, instruction *in) {
    int64_t rest = count_of(pick_operand(g, in, 0, KN_MAX_RANK));
    const int max_rank = chance(g, 90) ? 4 : KN_MAX_RANK;
    in->shape.rank = (int)between(g, rest == 1 ? 0 : 1, max_rank);
    for (int axis = 0; axis < in->shape.rank; axis++) in->shape.dims[axis] = rest ? 1 : below(g, 4);
    if (in->shape.rank == 0) return true;
    const int special = below(g, in->shape.rank);
    if (rest == 0) in->shape.dims[special] = 0;
    const bool is_inferred = rest > 0 && chance(g, 30);
    for (int64_t factor = 2; rest > 1; factor++)
        for (; rest % factor == 0; rest /= factor)
            in->shape.dims[below(g, in->shape.rank)] *= factor;
    if (is_inferred) in->shape.dims[special] = -1;
    return true;
}

static array reference_reshape(const call *c) {
    kn_shape shape = c->in->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == -1) shape.dims[axis] = c->x[0].count / -count_of(shape);
    return array_reshape(c->x[0], shape);
}

static kn_tensor run_reshape(const call *c) {
    return kn_reshape(c->t[0], c->in->shape);
}

static bool choose_transpose(generator *g, instruction *in) {
    const int rank = pick_operand(g, in, chance(g, 90) ? 2 : 1, KN_MAX_RANK).rank;
    in->ints[0] = any_axis(g, rank);
    in->ints[1] = any_axis(g, rank);
    return true;
}

static array reference_transpose(const call *c) {
    int order[KN_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    const int first = positive_axis(c->in->ints[0], c->x[0].shape.rank);
    const int second = positive_axis(c->in->ints[1], c->x[0].shape.rank);
    order[first] = second;
    order[second] = first;
    return array_permute(c->x[0], order);
}

static kn_tensor run_transpose(const call *c) {
    return kn_transpose(c->t[0], (int)c->in->ints[0], (int)c->in->ints[1]);
}

static bool choose_flatten(generator *g, instruction *in) {
    choose_transpose(g, in);
    const int rank = array_at(g, in->operands[0]).shape.rank;
    return positive_axis(in->ints[0], rank) <= positive_axis(in->ints[1], rank);
}

static array reference_flatten(const call *c) {
    kn_shape shape = c->x[0].shape;
    const int first = positive_axis(c->in->ints[0], shape.rank);
    for (int last = positive_axis(c->in->ints[1], shape.rank); last > first; last--) {
        shape.dims[first] *= shape.dims[last];
        shape = without_axis(shape, last);
    }
    return array_reshape(c->x[0], shape);
}

static kn_tensor run_flatten(const call *c) {
    return kn_flatten(c->t[0], (int)c->in->ints[0], (int)c->in->ints[1]);
}

static bool choose_squeeze(generator *g, instruction *in) {
    return pick_with_axis(g, in) == 1 || chance(g, 30);
}

static array reference_squeeze(const call *c) {
    if (size_along_axis(c) != 1) return c->x[0];
    return array_reshape(c->x[0], without_axis(c->x[0].shape, axis_of(c)));
}

static kn_tensor run_squeeze(const call *c) {
    return kn_squeeze(c->t[0], c->in->axis);
}

static bool choose_unsqueeze(generator *g, instruction *in) {
    in->axis = any_axis(g, pick_operand(g, in, 0, KN_MAX_RANK - 1).rank + 1);
    return true;
}

static array reference_unsqueeze(const call *c) {
    const kn_shape shape = c->x[0].shape;
    return array_reshape(c->x[0], with_axis(shape, positive_axis(c->in->axis, shape.rank + 1), 1));
}

static kn_tensor run_unsqueeze(const call *c) {
    return kn_unsqueeze(c->t[0], c->in->axis);
}

static bool choose_permute(generator *g, instruction *in) {
    const int rank = pick_operand(g, in, chance(g, 90) ? 2 : 0, KN_MAX_RANK).rank;
    in->axes = any_axes(g, rank, rank);
    return true;
}

static array reference_permute(const call *c) {
    int order[KN_MAX_RANK] = {0};
    for (int i = 0; i < c->in->axes.count; i++)
        order[i] = positive_axis(c->in->axes.items[i], c->x[0].shape.rank);
    return array_permute(c->x[0], order);
}

static kn_tensor run_permute(const call *c) {
    return kn_permute(c->t[0], c->in->axes);
}

static bool choose_expand(generator *g, instruction *in) {
    kn_shape shape = pick_operand(g, in, 0, KN_MAX_RANK);
    const int rank = shape.rank;
    for (int axis = 0; axis < rank; axis++)
        if (shape.dims[axis] == 1 && chance(g, 70)) shape.dims[axis] = any_size(g, 40);
    while (shape.rank < KN_MAX_RANK && chance(g, 40)) shape = with_axis(shape, 0, any_size(g, 5));
    in->shape = shape;
    if (rank > 0 && chance(g, 25)) in->shape.dims[shape.rank - 1 - below(g, rank)] = -1;
    return fits(g, shape);
}

static array reference_expand(const call *c) {
    kn_shape shape = c->in->shape;
    const int added = shape.rank - c->x[0].shape.rank;
    for (int axis = added; axis < shape.rank; axis++)
        if (shape.dims[axis] == -1) shape.dims[axis] = c->x[0].shape.dims[axis - added];
    return array_broadcast(c->x[0], shape);
}

static kn_tensor run_expand(const call *c) {
    return kn_expand(c->t[0], c->in->shape);
}

/* The offset is the start; ints hold the distance to the stop, and the step. Ends that wrap or are
 * clipped stay the same in all runs, since moving them would change the shape. */
static bool choose_slice(generator *g, instruction *in) {
    static const int64_t steps[] = {1, 1, 1, 2, 2, 3, -1, -1, -2, -3};
    const int64_t size = pick_with_axis(g, in);
    const int64_t step = in->ints[1] = steps[below(g, 10)];
    if (size < 2 || chance(g, 25)) {
        const int64_t low = between(g, -size - 3, size / 2), high = between(g, size / 2, size + 3);
        for (int run = 0; run < RUNS; run++) in->offsets[run] = step > 0 ? low : high;
        in->ints[0] = step > 0 ? high - low : low - high;
        return true;
    }
    const int64_t span = between(g, size / 3, size - 1);
    in->ints[0] = step > 0 ? span : -span;
    for (int run = 0; run < RUNS; run++)
        in->offsets[run] = step > 0 ? between(g, 0, size - span) : between(g, span, size - 1);
    return true;
}

static int64_t slice_end(int64_t position, int64_t size, int64_t step) {
    const int64_t lowest = step > 0 ? 0 : -1, highest = lowest + size;
    if (position < 0) position += size;
    if (position < lowest) return lowest;
    return position > highest ? highest : position;
}

static array reference_slice(const call *c) {
    const int64_t size = size_along_axis(c), step = c->in->ints[1];
    const int64_t start = slice_end(c->offset, size, step);
    const int64_t stop = slice_end(c->offset + c->in->ints[0], size, step);
    int64_t count = 0;
    for (int64_t at = start; step > 0 ? at < stop : at > stop; at += step) count++;
    return take(c->x[0], axis_of(c), start, step, count, NO_REAL);
}

static kn_tensor run_slice(const call *c) {
    return kn_slice(c->t[0], c->in->axis, c->offset, c->offset + c->in->ints[0], c->in->ints[1]);
}

static void choose_starts(generator *g, instruction *in, int64_t size, int64_t length) {
    for (int run = 0; run < RUNS; run++) {
        in->offsets[run] = between(g, 0, size - length);
        if (in->offsets[run] < size && chance(g, 25)) in->offsets[run] -= size;
    }
}

static array narrowed(const call *c, int64_t length) {
    const int64_t start = c->offset < 0 ? c->offset + size_along_axis(c) : c->offset;
    return take(c->x[0], axis_of(c), start, 1, length, NO_REAL);
}

static bool choose_narrow(generator *g, instruction *in) {
    const int64_t size = pick_with_axis(g, in);
    in->ints[0] = between(g, size > 0 && chance(g, 90), size);
    choose_starts(g, in, size, in->ints[0]);
    return true;
}

static array reference_narrow(const call *c) {
    return narrowed(c, c->in->ints[0]);
}

static kn_tensor run_narrow(const call *c) {
    return kn_narrow(c->t[0], c->in->axis, c->offset, c->in->ints[0]);
}

static bool choose_select(generator *g, instruction *in) {
    const int64_t size = pick_with_axis(g, in);
    if (size > 0) choose_starts(g, in, size, 1);
    return size > 0;
}

static array reference_select(const call *c) {
    return array_reshape(narrowed(c, 1), without_axis(c->x[0].shape, axis_of(c)));
}

static kn_tensor run_select(const call *c) {
    return kn_select(c->t[0], c->in->axis, c->offset);
}

/* ints[0] pieces, of which the one at the offset is taken. */
static bool choose_chunk(generator *g, instruction *in) {
    const int64_t size = pick_with_axis(g, in);
    in->ints[0] = between(g, 1, 4);
    for (int run = 0; run < RUNS; run++)
        in->offsets[run] =
            run > 0 && size % in->ints[0] ? in->offsets[0] : between(g, 0, in->ints[0] - 1);
    return true;
}

static array reference_chunk(const call *c) {
    const int64_t size = size_along_axis(c), each = (size + c->in->ints[0] - 1) / c->in->ints[0];
    const int64_t start = slice_end(c->offset * each, size, 1);
    return take(c->x[0], axis_of(c), start, 1, slice_end(start + each, size, 1) - start, NO_REAL);
}

static kn_tensor run_chunk(const call *c) {
    kn_tensor pieces[4] = {{0}};
    const kn_status status = kn_chunk(c->t[0], c->in->axis, pieces, (size_t)c->in->ints[0]);
    return status == KN_OK ? pieces[c->offset] : kn_tensor_fail(status, "%s", kn_error_message());
}

static bool choose_flip(generator *g, instruction *in) {
    const int rank = pick_operand(g, in, 1, KN_MAX_RANK).rank;
    in->axes = any_axes(g, rank, (int)between(g, chance(g, 95), rank));
    return true;
}

static array reference_flip(const call *c) {
    array x = c->x[0];
    for (int i = 0; i < c->in->axes.count; i++) {
        const int axis = positive_axis(c->in->axes.items[i], x.shape.rank);
        x = take(x, axis, x.shape.dims[axis] - 1, -1, x.shape.dims[axis], NO_REAL);
    }
    return x;
}

static kn_tensor run_flip(const call *c) {
    return kn_flip(c->t[0], c->in->axes);
}

/* The offset is the amount before, and ints[0] the sum of both amounts. */
static bool choose_pad(generator *g, instruction *in) {
    const int64_t size = pick_with_axis(g, in);
    in->ints[0] = between(g, -1, 5);
    in->flag = chance(g, 50);
    for (int run = 0; run < RUNS; run++) {
        const int64_t before = in->offsets[run] = between(g, -1, 3), after = in->ints[0] - before;
        if (size + (before < 0 ? before : 0) + (after < 0 ? after : 0) < 0) return false;
        if (in->flag) in->numbers[run][0] = any_number(g, array_at(g, in->operands[0]).dtype);
    }
    return true;
}

static array reference_pad(const call *c) {
    return take(c->x[0], axis_of(c), -c->offset, 1, size_along_axis(c) + c->in->ints[0],
                real_number(c->x[0].dtype, c->numbers[0]));
}

static kn_tensor run_pad(const call *c) {
    const kn_pad_options options = {.value = c->numbers[0]};
    return kn_pad(c->t[0], c->in->axis, c->offset, c->in->ints[0] - c->offset,
                  c->in->flag ? &options : NULL);
}

#define VIEW(name, weight) OWN_ROW(name, weight, ANY | MAY_PASS)

const op view_ops[] = {
    VIEW(reshape, 6), VIEW(flatten, 3),
    VIEW(squeeze, 2), VIEW(unsqueeze, 2),
    VIEW(permute, 5), VIEW(transpose, 4),
    VIEW(expand, 4),  VIEW(slice, 6),
    VIEW(narrow, 3),  VIEW(select, 2),
    VIEW(chunk, 2),   VIEW(flip, 3),
    VIEW(pad, 5),     {0},
};
