/* Padding, rolling and writing into a slice, and the gradient rule of slices. Each selects from a
 * padded slice, a view that may overhang its source, so that the offset is a run-time parameter and
 * moving it needs no new plan. */
#include "ops/shape/slicing.h"

#include <stdlib.h>

/* A slice that is at most this share of so large a tensor is written by a scatter. */
#define SCATTERED_SHARE 16
#define LEAST_SCATTERED_INTO 16384

/* An axis of `length` that holds `x` from `start` on, and is undefined elsewhere. */
static kn_tensor placed(kn_tensor x, int axis, int64_t start, int64_t length) {
    kn_node *node = kn_input("kn_pad", x);
    return node ? kn_sliced(KN_PADDED_SLICE, node, axis, -start, length, 1) : kn_failed();
}

static kn_tensor is_within(kn_tensor positions, int64_t start, int64_t stop) {
    return kn_bitwise_and(kn_greater_equal_scalar(positions, (double)start),
                          kn_less_scalar(positions, (double)stop));
}

/* The inputs are a padded slice, the mask of where it is defined, and the value for elsewhere. */
static void fill_overhang(const kn_composite_call *call, kn_tensor *outputs) {
    outputs[0] = kn_where(call->inputs[1], call->inputs[0], call->inputs[2]);
}

/* The padded slice's own gradient drops the overhang, so no pass need zero it first. */
static void fill_overhang_backward(const kn_composite_call *call, const kn_tensor *outputs,
                                   const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)call;
    (void)outputs;
    input_gradients[0] = output_gradients[0];
}

static kn_tensor pad_constant(kn_tensor x, int axis, int64_t before, int64_t after, double value) {
    static const kn_composite definition = {.name = "kn_pad",
                                            .is_elementwise = true,
                                            .decompose = fill_overhang,
                                            .backward = fill_overhang_backward};
    const int64_t size = kn_tensor_size(x, axis), length = before + size + after;
    const kn_tensor slice = placed(x, axis, before, length);
    const kn_tensor positions = kn_positions_along(slice, axis);
    const kn_tensor inputs[] = {slice, is_within(positions, before, before + size),
                                kn_number_like(x, value)};
    return kn_composite_result(
        (kn_composite_use){.definition = &definition, .inputs = inputs, .input_count = 3});
}

/* `amount` elements to add at one end. */
static kn_tensor border(kn_tensor x, int axis, kn_pad_mode mode, int64_t amount, bool is_after) {
    kn_shape shape = kn_tensor_shape(x);
    const int64_t size = shape.dims[axis];
    shape.dims[axis] = amount;
    if (mode == KN_PAD_EDGE) return kn_expand(kn_narrow(x, axis, is_after ? -1 : 0, 1), shape);
    if (mode == KN_PAD_CIRCULAR) return kn_narrow(x, axis, is_after ? 0 : size - amount, amount);
    return kn_flip(kn_narrow(x, axis, is_after ? size - 1 - amount : 1, amount), KN_AXES(axis));
}

static kn_tensor pad_from_itself(kn_tensor x, int axis, int64_t before, int64_t after,
                                 kn_pad_mode mode) {
    const int64_t size = kn_tensor_size(x, axis), most = KN_MAX(before, after);
    const int64_t cut = KN_MAX(-before, 0), kept = size - cut + KN_MIN(after, 0);
    const bool fits = mode == KN_PAD_REFLECT ? most < size
                      : mode == KN_PAD_EDGE  ? size > 0
                                             : most <= kept;
    if (!fits) {
        return KN_REFUSE("kn_pad", KN_ERROR_SHAPE,
                         "an axis of size %lld is too short to add %lld and %lld in this mode",
                         (long long)size, (long long)before, (long long)after);
    }
    /* As in PyTorch, only circular padding crops first. */
    if (mode == KN_PAD_CIRCULAR) x = kn_narrow(x, axis, cut, kept);
    kn_tensor parts[3];
    size_t count = 0;
    if (before > 0) parts[count++] = border(x, axis, mode, before, false);
    parts[count++] = x;
    if (after > 0) parts[count++] = border(x, axis, mode, after, true);
    return kn_narrow(kn_cat(parts, count, axis), axis, mode == KN_PAD_CIRCULAR ? 0 : cut,
                     before + size + after);
}

kn_tensor kn_pad(kn_tensor x, int axis, int64_t before, int64_t after,
                 const kn_pad_options *options) {
    const kn_pad_options chosen = options ? *options : (kn_pad_options){0};
    kn_node *node = kn_input_with_axis(__func__, x, &axis);
    if (!node) return kn_failed();
    if ((unsigned)chosen.mode > KN_PAD_CIRCULAR)
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "%d is not a mode", (int)chosen.mode);
    kn_shape shape = kn_ints_shape(node->shape);
    before = kn_bounded(before);
    after = kn_bounded(after);
    shape.dims[axis] += before + after;
    if (!kn_check_shape(__func__, &shape)) return kn_failed();
    if (before <= 0 && after <= 0)
        return kn_sliced(KN_SLICE, node, axis, -before, shape.dims[axis], 1);
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, chosen.mode == KN_PAD_CONSTANT
                                      ? pad_constant(x, axis, before, after, chosen.value)
                                      : pad_from_itself(x, axis, before, after, chosen.mode));
}

kn_tensor kn_roll(kn_tensor x, int axis, int64_t shift) {
    kn_node *node = kn_input_with_axis(__func__, x, &axis);
    if (!node) return kn_failed();
    const int64_t size = node->shape->items[axis];
    shift = size ? (shift % size + size) % size : 0;
    if (shift == 0) return kn_handle_for(node);
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor has_wrapped = kn_less_scalar(kn_positions_along(x, axis), (double)shift);
    const kn_tensor wrapped = placed(x, axis, shift - size, size);
    return kn_scope_return(scope, kn_where(has_wrapped, wrapped, placed(x, axis, shift, size)));
}

/* Puts step - 1 zeros after each element along the axis. */
static kn_tensor spread(kn_tensor x, kn_shape shape, int axis, int64_t step) {
    const kn_shape lanes = kn_shape_around(&shape, axis, shape.dims[axis], 1);
    shape.dims[axis] *= step;
    return kn_reshape(kn_pad(kn_reshape(x, lanes), 2, 0, step - 1, NULL), shape);
}

/* Lays a slice's elements out in rising order, with zeros between them if it is strided. `run` then
 * describes the result. */
static kn_tensor laid_out(kn_tensor x, kn_shape shape, int axis, kn_span *run) {
    if (run->step < 0) {
        x = kn_flip(x, KN_AXES(axis));
        run->start += (run->length - 1) * run->step;
    }
    run->step = llabs(run->step);
    run->length *= run->step;
    return run->step > 1 ? spread(x, shape, axis, run->step) : x;
}

kn_tensor kn_slice_gradient(kn_node *node, int index, kn_tensor g) {
    const int axis = (int)kn_node_attribute(node, 0);
    const int64_t size = kn_node_sources(node)[index]->shape->items[axis];
    kn_span run = {(int64_t)node->words[0], node->shape->items[axis], kn_node_attribute(node, 1)};
    g = laid_out(g, kn_ints_shape(node->shape), axis, &run);
    return kn_pad(g, axis, run.start, size - run.start - run.length, NULL);
}

/* A scatter can overwrite its base, and then touches nothing but the slice. */
static kn_tensor scattered_run(kn_tensor x, int axis, kn_span run, kn_tensor values) {
    const kn_tensor positions = kn_cast(kn_positions_along(values, axis), KN_I64);
    const kn_tensor index =
        kn_add_scalar(kn_mul_scalar(positions, (double)run.step), (double)run.start);
    return kn_scatter_distinct(x, axis, kn_expand(index, kn_tensor_shape(values)), values);
}

static kn_tensor assign_run(const char *op, kn_tensor x, int axis, kn_span run, kn_tensor values) {
    values = kn_autocast_like(values, x);
    if (!kn_check_source(op, x, values)) return kn_failed();
    kn_shape shape = kn_tensor_shape(x);
    const int64_t size = shape.dims[axis];
    shape.dims[axis] = run.length;
    const kn_scope scope = kn_enter_op(op);
    values = kn_expand(values, shape);
    if (kn_tensor_count(x) >= LEAST_SCATTERED_INTO && run.length <= size / SCATTERED_SHARE)
        return kn_scope_return(scope, scattered_run(x, axis, run, values));
    values = laid_out(values, shape, axis, &run);
    const kn_tensor positions = kn_positions_along(x, axis);
    kn_tensor is_written = is_within(positions, run.start, run.start + run.length);
    if (run.step > 1) {
        const kn_tensor phase = kn_fmod_scalar(positions, (double)run.step);
        is_written =
            kn_bitwise_and(is_written, kn_equal_scalar(phase, (double)(run.start % run.step)));
    }
    return kn_scope_return(scope, kn_where(is_written, placed(values, axis, run.start, size), x));
}

kn_tensor kn_slice_assign(kn_tensor x, int axis, int64_t start, int64_t stop, int64_t step,
                          kn_tensor values) {
    kn_span run;
    const kn_node *node = kn_input_with_axis(__func__, x, &axis);
    if (!node || !kn_resolve_slice(__func__, node->shape->items[axis], start, stop, step, &run))
        return kn_failed();
    return assign_run(__func__, x, axis, run, values);
}

kn_tensor kn_narrow_assign(kn_tensor x, int axis, int64_t start, kn_tensor values) {
    kn_span run;
    const kn_node *node = kn_input_with_axis(__func__, x, &axis);
    const kn_node *given = node ? kn_input(__func__, values) : NULL;
    if (!given) return kn_failed();
    if (given->shape->count != node->shape->count) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE, "values of shape %s do not have the rank of %s",
                         KN_NODE_SHAPE_TEXT(given), KN_NODE_SHAPE_TEXT(node));
    }
    if (!kn_resolve_narrow(__func__, node, axis, start, given->shape->items[axis], &run))
        return kn_failed();
    return assign_run(__func__, x, axis, run, values);
}
