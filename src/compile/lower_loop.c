/* Lowering of loops. An item is a view whose offset follows the loop's counter. A state is two
 * buffers that change places after each trip, and what is stacked is written into its place by the
 * kernel that computes it. */
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"
#include "compile/view.h"

#define NO_AXIS KN_MAX_RANK

/* The value of a KN_LOOP and of its KN_LOOP_END: the counter, which says which loop is meant. */
static kn_value *begin_loop(kn_compiler *compiler, kn_value_loop *parent, int64_t trips) {
    const int counter = kn_derive_parameter(compiler, KN_NO_PARAMETER, KN_NO_PARAMETER, 0);
    if (counter == KN_NO_PARAMETER || !KN_RESERVE(compiler->loops, compiler->loops.count + 1))
        return NULL;
    kn_value_loop *loop = kn_alloc(1, sizeof *loop);
    if (!loop) return NULL;
    compiler->loops.items[compiler->loops.count++] = loop;
    *loop = (kn_value_loop){.parent = parent,
                            .depth = parent ? parent->depth + 1 : 1,
                            .counter = counter,
                            .trips = trips};
    compiler->parameters.items[compiler->parameters.count - 1].loop = loop;
    kn_value *value = kn_value_parameter(compiler, counter, KN_I32, &(kn_shape){0});
    if (value) value->loop = loop;
    return value;
}

static kn_value *with_axis(kn_compiler *compiler, kn_value *value, int axis) {
    kn_shape shape = {.rank = value->is.rank + 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? 1 : value->is.dims[i - (i > axis)];
    return kn_view_reshape(compiler, value, &shape);
}

/* Memory of `shape` that belongs to the loop `home`, and that the loop `writer` fills with `value`:
 * all of it, or its first slice along `new_axis`. The parts of a concatenation go straight to their
 * places, which saves a kernel in each trip. */
static kn_value *written_in(kn_compiler *compiler, kn_value_loop *home, kn_value_loop *writer,
                            kn_value *value, int new_axis, const kn_shape *shape) {
    const kn_value_list *writes = &value->writes;
    const bool is_joined = writes->count && writes->items[0]->loop == value->loop;
    kn_value_list parts = {0};
    bool fits = true;
    for (size_t i = 0; fits && i < (is_joined ? writes->count : 1); i++) {
        kn_value *part = is_joined ? writes->items[i]->is.operands[0] : value;
        fits = kn_value_list_push(&parts,
                                  new_axis == NO_AXIS ? part : with_axis(compiler, part, new_axis));
    }
    const int axis = is_joined ? value->is.axis + (value->is.axis >= new_axis) : 0;
    kn_value *whole =
        fits ? kn_lower_concat(compiler, parts.items, parts.count, axis, shape) : NULL;
    kn_free((void *)parts.items);
    if (!whole) return NULL;
    whole->loop = home;
    for (size_t i = 0; i < whole->writes.count; i++) whole->writes.items[i]->loop = writer;
    return whole;
}

static kn_value *copy_in(kn_compiler *compiler, kn_value_loop *home, kn_value_loop *writer,
                         kn_value *value) {
    const kn_shape shape = kn_value_shape(value);
    return written_in(compiler, home, writer, value, NO_AXIS, &shape);
}

/* Makes a view follow the counter along an axis with this stride. */
static bool follow_counter(kn_compiler *compiler, const kn_node *node, const kn_value_loop *loop,
                           int64_t stride, kn_view *view) {
    if (stride == 0) return true;
    if (kn_node_attribute(node, 1)) {
        view->offset = kn_size_plus(view->offset, kn_size_times(loop->trips, stride));
        stride = kn_size_negated(stride);
        view->offset = kn_size_plus(view->offset, stride);
    }
    view->offset_parameter =
        kn_derive_parameter(compiler, view->offset_parameter, loop->counter, stride);
    return view->offset_parameter != KN_NO_PARAMETER;
}

static kn_value *lower_item(kn_compiler *compiler, const kn_node *node, const kn_value_loop *loop,
                            kn_value *sequence, const kn_shape *shape) {
    const int axis = (int)kn_node_attribute(node, 0);
    /* The range of an oversize buffer that a kernel binds cannot move. */
    if (kn_value_is_oversize(compiler, kn_value_base(sequence)))
        sequence = kn_value_copy(compiler, sequence, kn_row_major());
    sequence = kn_view_unsplit(compiler, sequence, 1U << axis);
    if (!sequence) return NULL;
    const kn_view whole = kn_view_of(sequence);
    kn_view item = {.offset = whole.offset,
                    .offset_parameter = whole.offset_parameter,
                    .guarded = whole.guarded};
    for (int i = 0; i < whole.part_count; i++) {
        if (whole.axis[i] == axis) continue;
        item.axis[item.part_count] = (uint8_t)(whole.axis[i] - (whole.axis[i] > axis));
        item.size[item.part_count] = whole.size[i];
        item.stride[item.part_count++] = whole.stride[i];
    }
    if (!follow_counter(compiler, node, loop, kn_view_stride(&whole, axis), &item)) return NULL;
    return kn_view_new(compiler, kn_value_base(sequence), shape, &item);
}

/* The next value lies in memory as the state does. */
static bool connect_state(kn_compiler *compiler, kn_value_loop *loop, kn_value *state,
                          kn_value *value) {
    if (!kn_value_list_push(&loop->next_values, value)) return false;
    if (!state->count) return true;
    kn_suggest_order(value, &state->order, KN_PREFERS_AS_STORED);
    kn_value *next = copy_in(compiler, loop, loop, value);
    if (!next) return false;
    next->order = state->order;
    kn_place_writes(next);
    next->twin = state;
    state->twin = next;
    return true;
}

static kn_value *lower_stack(kn_compiler *compiler, const kn_node *node, kn_value_loop *loop,
                             kn_value *value, const kn_shape *shape) {
    const int axis = (int)kn_node_attribute(node, 0);
    kn_value *whole = written_in(compiler, loop->parent, loop, value, axis, shape);
    if (!whole) return NULL;
    const kn_view dense = kn_view_of(whole);
    kn_view trip = {.offset_parameter = KN_NO_PARAMETER};
    if (!follow_counter(compiler, node, loop, kn_view_stride(&dense, axis), &trip)) return NULL;
    for (size_t i = 0; i < whole->writes.count; i++) {
        kn_view *slice = &whole->writes.items[i]->is.view;
        slice->offset = kn_size_plus(slice->offset, trip.offset);
        slice->offset_parameter = trip.offset_parameter;
    }
    return whole;
}

kn_value *kn_lower_loop_node(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                             const kn_shape *shape) {
    if (node->primitive == KN_LOOP)
        return begin_loop(compiler, node->listed_sources ? sources[0]->loop : compiler->loop,
                          shape->dims[0]);
    kn_value_loop *loop = sources[0]->loop;
    switch (node->primitive) {
    case KN_LOOP_STATE: return copy_in(compiler, loop, loop->parent, sources[1]);
    case KN_LOOP_ITEM: return lower_item(compiler, node, loop, sources[1], shape);
    case KN_LOOP_STACK: return lower_stack(compiler, node, loop, sources[1], shape);
    case KN_LOOP_LAST:
        return copy_in(compiler, loop->parent, loop,
                       loop->next_values.items[kn_node_attribute(node, 0)]);
    default: break;
    }
    for (int64_t i = 0; i < kn_node_attribute(node, 0); i++) {
        if (!connect_state(compiler, loop, sources[1 + 2 * i], sources[2 + 2 * i])) return NULL;
    }
    return sources[0];
}
