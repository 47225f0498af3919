/* Reshape, permute, broadcast and slice as arithmetic on sizes and strides, and the step from a
 * view to a kernel's access. */
#include "compile/view.h"

#include "compile/layout.h"

/* False if the view is full. */
static bool add_part(kn_view *view, int axis, int64_t size, int64_t stride) {
    if (size == 1) return true;
    if (view->part_count == KN_MAX_PARTS) return false;
    view->axis[view->part_count] = (uint8_t)axis;
    view->size[view->part_count] = size;
    view->stride[view->part_count++] = stride;
    return true;
}

static bool add_axis(kn_view *view, int axis, const kn_view *from, int from_axis) {
    bool fits = true;
    for (int i = 0; i < from->part_count; i++) {
        if (from->axis[i] == from_axis)
            fits &= add_part(view, axis, from->size[i], from->stride[i]);
    }
    return fits;
}

static kn_view without_parts(const kn_view *view) {
    return (kn_view){.offset = view->offset,
                     .offset_parameter = view->offset_parameter,
                     .guarded = view->guarded};
}

kn_view kn_view_of(const kn_value *value) {
    if (value->is.kind == KN_VALUE_VIEW) return value->is.view;
    int64_t strides[KN_MAX_RANK] = {0}, stride = 1;
    for (int i = value->is.rank - 1; i >= 0; i--) {
        strides[value->order.axes[i]] = stride;
        stride = kn_size_times(stride, value->is.dims[value->order.axes[i]]);
    }
    kn_view view = {.offset_parameter = KN_NO_PARAMETER};
    for (int i = 0; i < value->is.rank; i++) add_part(&view, i, value->is.dims[i], strides[i]);
    return view;
}

static bool same_view(const kn_view *a, const kn_view *b) {
    return a->part_count == b->part_count && a->offset_parameter == b->offset_parameter &&
           a->guarded == b->guarded && memcmp(a->axis, b->axis, sizeof a->axis) == 0 &&
           kn_size_equal(a->offset, b->offset) &&
           kn_sizes_equal(a->stride, b->stride, a->part_count) &&
           kn_sizes_equal(a->size, b->size, a->part_count);
}

static bool has_shape(const kn_value *value, const kn_shape *shape) {
    return shape->rank == value->is.rank &&
           kn_sizes_equal(shape->dims, value->is.dims, shape->rank);
}

static kn_value *owned_view(kn_compiler *compiler, kn_value *base, const kn_shape *shape,
                            const kn_view *view, int owner) {
    const kn_view dense = kn_view_of(base);
    base->is_pinned = true;
    if (shape->rank == base->is.rank && same_view(view, &dense) && has_shape(base, shape))
        return base;
    kn_definition definition = kn_define(KN_VALUE_VIEW, 0, (kn_dtype)base->is.dtype, shape);
    definition.operands[0] = base;
    definition.view = *view;
    definition.owner = owner;
    return kn_value_intern(compiler, &definition, NULL);
}

kn_value *kn_view_new(kn_compiler *compiler, kn_value *base, const kn_shape *shape,
                      const kn_view *view) {
    return owned_view(compiler, base, shape, view, 0);
}

kn_access kn_view_access(const kn_view *view, const kn_order *order, int rank) {
    kn_access access = {.offset_parameter = view->offset_parameter,
                        .offset = view->offset,
                        .guarded = view->guarded};
    for (int position = 0; position < rank; position++) {
        for (int i = 0; i < view->part_count; i++) {
            if (view->axis[i] != order->axes[position]) continue;
            const int last = access.rank - 1;
            if (last >= 0 &&
                kn_size_equal(access.stride[last], kn_size_times(view->size[i], view->stride[i]))) {
                access.size[last] = kn_size_times(access.size[last], view->size[i]);
            } else {
                access.size[access.rank++] = view->size[i];
            }
            access.stride[access.rank - 1] = view->stride[i];
        }
    }
    if (access.rank == 0) access.size[access.rank++] = access.stride[0] = 1;
    return access;
}

kn_access kn_value_access(const kn_value *value, const kn_order *order) {
    const kn_view view = kn_view_of(value);
    return kn_view_access(&view, order, value->is.rank);
}

bool kn_value_is_aligned(kn_value *value, const kn_order *order) {
    if (!kn_size_equal(kn_value_base(value)->count, value->count)) return false;
    if (value->is.kind != KN_VALUE_VIEW && memcmp(order, &value->order, sizeof *order) == 0)
        return true;
    const kn_access access = kn_value_access(value, order);
    return kn_access_is_identity(&access);
}

/* Deals the source's parts out to the new axes, splitting one where an axis ends inside it. */
static bool regroup(const kn_value *value, const kn_shape *shape, kn_view *result) {
    const kn_view view = kn_view_of(value);
    const kn_order row_major = kn_row_major();
    kn_access runs = kn_view_access(&view, &row_major, value->is.rank);
    *result = without_parts(&view);
    for (int axis = 0, run = 0; axis < shape->rank; axis++) {
        for (int64_t wanted = shape->dims[axis]; wanted > 1;) {
            /* Each piece takes all of the axis or all of the run, whichever divides the other. */
            const int64_t taken = kn_size_divides(wanted, runs.size[run]) ? wanted : runs.size[run];
            if (taken < 2 || !kn_size_divides(taken, wanted)) return false;
            wanted = kn_size_over(wanted, taken);
            runs.size[run] = kn_size_over(runs.size[run], taken);
            if (!add_part(result, axis, taken, kn_size_times(runs.stride[run], runs.size[run])))
                return false;
            if (runs.size[run] == 1) run++;
        }
    }
    return true;
}

kn_value *kn_view_reshape(kn_compiler *compiler, kn_value *value, const kn_shape *shape) {
    kn_view view;
    if (!value || has_shape(value, shape)) return value;
    while (!regroup(value, shape, &view)) {
        value = kn_value_copy(compiler, value, kn_row_major());
        if (!value) return NULL;
    }
    return kn_view_new(compiler, kn_value_base(value), shape, &view);
}

kn_value *kn_view_permute(kn_compiler *compiler, kn_value *value, const int64_t *axes) {
    if (!value) return NULL;
    const kn_view from = kn_view_of(value);
    kn_view view = without_parts(&from);
    kn_shape shape = {.rank = value->is.rank};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = value->is.dims[axes[i]];
        add_axis(&view, i, &from, (int)axes[i]);
    }
    return kn_view_new(compiler, kn_value_base(value), &shape, &view);
}

kn_value *kn_view_expand_for(kn_compiler *compiler, kn_value *value, const kn_shape *shape,
                             const kn_value *owner) {
    if (!value || has_shape(value, shape)) return value;
    const kn_view from = kn_view_of(value);
    kn_view view = without_parts(&from);
    bool fits = true;
    for (int axis = 0, old = value->is.rank - shape->rank; axis < shape->rank; axis++, old++) {
        fits &= old < 0 || value->is.dims[old] == 1 ? add_part(&view, axis, shape->dims[axis], 0)
                                                    : add_axis(&view, axis, &from, old);
    }
    if (!fits)
        return kn_view_expand_for(compiler, kn_view_unsplit(compiler, value, ~0U), shape, owner);
    return owned_view(compiler, kn_value_base(value), shape, &view, owner ? 1 + owner->number : 0);
}

kn_value *kn_view_expand(kn_compiler *compiler, kn_value *value, const kn_shape *shape) {
    return kn_view_expand_for(compiler, value, shape, NULL);
}

kn_value *kn_view_unsplit(kn_compiler *compiler, kn_value *value, unsigned axes) {
    if (!value || value->is.kind != KN_VALUE_VIEW) return value;
    const kn_view *view = &value->is.view;
    for (int i = 1; i < view->part_count; i++) {
        if (view->axis[i] != view->axis[i - 1] || !((axes >> view->axis[i]) & 1U)) continue;
        kn_preference preference;
        return kn_value_copy(compiler, value, kn_order_of(value, &preference));
    }
    return value;
}

int64_t kn_view_stride(const kn_view *view, int axis) {
    for (int i = 0; i < view->part_count; i++) {
        if (view->axis[i] == axis) return view->stride[i];
    }
    return 0;
}

kn_value *kn_view_slice(kn_compiler *compiler, kn_value *value, const kn_slicing *slicing) {
    const bool is_full = value && kn_view_of(value).part_count == KN_MAX_PARTS;
    value = kn_view_unsplit(compiler, value, is_full ? ~0U : 1U << slicing->axis);
    if (!value) return NULL;
    const kn_view from = kn_view_of(value);
    const int64_t stride = kn_view_stride(&from, slicing->axis);
    kn_shape shape = kn_value_shape(value);
    kn_view view = without_parts(&from);
    shape.dims[slicing->axis] = slicing->length;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (axis == slicing->axis)
            add_part(&view, axis, slicing->length,
                     kn_size_times(stride, kn_size_literal(slicing->step)));
        else
            add_axis(&view, axis, &from, axis);
    }
    view.guarded |= slicing->may_overhang && stride != 0;
    if (slicing->start_parameter == KN_NO_PARAMETER) {
        view.offset = kn_size_plus(view.offset, kn_size_times(slicing->start, stride));
    } else if (stride != 0) {
        view.offset_parameter =
            kn_derive_parameter(compiler, from.offset_parameter, slicing->start_parameter, stride);
        if (view.offset_parameter == KN_NO_PARAMETER) return NULL;
    }
    return kn_view_new(compiler, kn_value_base(value), &shape, &view);
}
