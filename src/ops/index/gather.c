/* Gathers, and the bounds check of all indexing ops. Kernels clamp an index; a separate reduction
 * finds out whether one was out of range. */
#include "ops/index/indexing.h"

#include <stdio.h>

bool kn_check_source(const char *op, kn_tensor x, kn_tensor source) {
    const kn_node *base = kn_input(op, x), *given = base ? kn_input(op, source) : NULL;
    if (!given || !kn_same_device(op, base, given)) return false;
    if (base->dtype == given->dtype) return true;
    kn_report(op, KN_ERROR_TYPE, "the tensor is %s and the source %s; use kn_cast",
              kn_dtype_name(base->dtype), kn_dtype_name(given->dtype));
    return false;
}

bool kn_is_known_in_range(const kn_node *index, int64_t limit) {
    while (!index->stored && kn_node_form(index) == KN_FORM_VIEW &&
           index->primitive != KN_PADDED_SLICE)
        index = index->first_source;
    const kn_buffer *buffer = index->stored;
    return buffer && buffer->has_range && buffer->lowest >= 0 && buffer->highest < limit;
}

kn_tensor kn_under_check(kn_tensor x, const int64_t *message, kn_tensor flag) {
    kn_node *sources[] = {kn_input(__func__, x), kn_input(__func__, flag)};
    if (!sources[0] || !sources[1]) return kn_failed();
    kn_node *node = kn_record(&(kn_node_spec){.primitive = KN_CHECKED,
                                              .dtype = sources[0]->dtype,
                                              .attributes = message,
                                              .attribute_count = KN_CHECK_WORDS,
                                              .sources = sources,
                                              .source_count = 2});
    const kn_tensor result = kn_adopt(node);
    kn_node_list *noted = kn_current_context()->noted_checks;
    if (!noted || kn_tensor_status(result) != KN_OK) return result;
    if (!kn_node_list_push(noted, node)) return kn_failed();
    kn_node_retain(node);
    return result;
}

static kn_tensor with_check(const char *op, const char *name, kn_tensor index, int64_t limit,
                            kn_optional ignored) {
    kn_tensor is_bad =
        kn_bitwise_or(kn_less_scalar(index, 0), kn_greater_equal_scalar(index, (double)limit));
    if (kn_is_set(ignored))
        is_bad = kn_bitwise_and(is_bad, kn_not_equal_scalar(index, ignored.value));
    const kn_tensor shown = kn_cast(kn_clamp(index, KN_NO_BAD_INDEX + 1, INT32_MAX), KN_I32);
    const kn_tensor worst =
        kn_max_all(kn_where(is_bad, shown, kn_number_like(shown, KN_NO_BAD_INDEX)));
    int64_t description[KN_CHECK_WORDS] = {limit};
    char *text = (char *)(description + 1);
    const size_t capacity = sizeof description - sizeof *description;
    kn_describe_place(op, text, capacity);
    const size_t length = strlen(text);
    if (name) snprintf(text + length, capacity - length, ": in %s", name);
    return kn_under_check(index, description, worst);
}

static kn_tensor checked(const char *op, const char *name, kn_tensor index, int64_t limit,
                         kn_optional ignored) {
    const kn_node *node = kn_input(op, index);
    if (!node) return kn_failed();
    if (!kn_dtype_is_integer(node->dtype))
        return KN_REFUSE(op, KN_ERROR_TYPE, "%s must be integers, not %s", name ? name : "indices",
                         kn_dtype_name(node->dtype));
    const bool is_safe = node->shape->product == 0 || kn_is_known_in_range(node, limit);
    if (!is_safe && limit == 0)
        return KN_REFUSE(op, KN_ERROR_INDEX, "no index is valid on an axis of size 0");
    index = kn_cast(index, kn_compute_dtype(node->dtype) == KN_I32 ? KN_I32 : KN_I64);
    return is_safe ? index : with_check(op, name, index, limit, ignored);
}

kn_tensor kn_checked_indices(const char *op, kn_tensor index, int64_t limit, kn_optional ignored) {
    return checked(op, NULL, index, limit, ignored);
}

kn_tensor kn_checked_argument(const char *op, const char *name, kn_tensor integers, int64_t limit) {
    return checked(op, name, integers, limit, (kn_optional){0});
}

static kn_tensor gathered(kn_tensor x, int axis, kn_tensor index, bool is_distinct) {
    kn_node *data = kn_input("kn_gather", x), *lanes = data ? kn_input("kn_gather", index) : NULL;
    if (!lanes || !kn_same_device("kn_gather", data, lanes)) return kn_failed();
    const kn_shape shape = kn_ints_shape(lanes->shape);
    return kn_emit(&(kn_node_spec){.primitive = KN_GATHER,
                                   .dtype = data->dtype,
                                   .shape = &shape,
                                   .attributes = (int64_t[]){axis, is_distinct},
                                   .attribute_count = 2,
                                   .sources = (kn_node *[]){data, lanes},
                                   .source_count = 2});
}

kn_tensor kn_gather_unchecked(kn_tensor x, int axis, kn_tensor index) {
    return gathered(x, axis, index, false);
}

kn_tensor kn_gather_distinct(kn_tensor x, int axis, kn_tensor index) {
    return gathered(x, axis, index, true);
}

bool kn_check_within(const char *op, const kn_shape *index, const kn_shape *shape, int axis) {
    bool fits = index->rank == shape->rank;
    for (int i = 0; fits && i < shape->rank; i++)
        fits = i == axis || index->dims[i] <= shape->dims[i];
    if (!fits)
        kn_report(op, KN_ERROR_SHAPE, "an index of shape %s does not fit a tensor of shape %s",
                  KN_SHAPE_TEXT(*index), KN_SHAPE_TEXT(*shape));
    return fits;
}

bool kn_resolve_indexing(const char *op, kn_tensor x, int axis, kn_tensor index,
                         kn_indexing *result) {
    const kn_node *data = kn_input(op, x), *lanes = data ? kn_input(op, index) : NULL;
    if (!lanes || !kn_same_device(op, data, lanes)) return false;
    *result = (kn_indexing){kn_shape_with_axis(data), kn_shape_with_axis(lanes), 0};
    return kn_check_axis(op, data->shape->count, axis, &result->axis);
}

kn_tensor kn_gather(kn_tensor x, int axis, kn_tensor index) {
    kn_indexing at;
    if (!kn_resolve_indexing(__func__, x, axis, index, &at) ||
        !kn_check_within(__func__, &at.index, &at.shape, at.axis))
        return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    x = kn_reshape(x, at.shape);
    for (int i = 0; i < at.shape.rank; i++)
        x = i == at.axis ? x : kn_narrow(x, i, 0, at.index.dims[i]);
    const kn_tensor lanes = kn_checked_indices(__func__, kn_reshape(index, at.index),
                                               at.shape.dims[at.axis], (kn_optional){0});
    return kn_scope_return(
        scope, kn_reshape(kn_gather_unchecked(x, at.axis, lanes), kn_tensor_shape(index)));
}

kn_tensor kn_lanes_of_list(kn_tensor list, kn_shape shape, int axis) {
    if (kn_tensor_status(list) != KN_OK) return list;
    kn_shape along = {shape.rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    along.dims[axis] = shape.dims[axis] = kn_tensor_count(list);
    return kn_expand(kn_reshape(list, along), shape);
}

kn_tensor kn_rows_at(kn_tensor x, kn_tensor list) {
    if (kn_tensor_status(x) != KN_OK) return x;
    return kn_gather_unchecked(x, 0, kn_lanes_of_list(list, kn_tensor_shape(x), 0));
}

kn_tensor kn_checked_list(const char *op, kn_tensor index, const kn_indexing *at) {
    if (at->index.rank > 1) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "the index has shape %s, but must have one axis",
                         KN_SHAPE_TEXT(at->index));
    }
    return kn_checked_indices(op, index, at->shape.dims[at->axis], (kn_optional){0});
}

kn_tensor kn_index_select(kn_tensor x, int axis, kn_tensor index) {
    kn_indexing at;
    if (!kn_resolve_indexing(__func__, x, axis, index, &at)) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor lanes =
        kn_lanes_of_list(kn_checked_list(__func__, index, &at), at.shape, at.axis);
    const kn_tensor y = kn_gather_unchecked(kn_reshape(x, at.shape), at.axis, lanes);
    return kn_scope_return(scope, kn_tensor_rank(x) ? y : kn_reshape(y, (kn_shape){0}));
}

bool kn_resolve_points(const char *op, kn_tensor x, kn_tensor index, kn_points *points) {
    const kn_node *data = kn_input(op, x), *list = data ? kn_input(op, index) : NULL;
    if (!list || !kn_same_device(op, data, list)) return false;
    const kn_shape shape = kn_ints_shape(data->shape);
    const int last = list->shape->count - 1, device = data->device;
    const int64_t depth = last < 0 ? 0 : list->shape->items[last];
    if (depth < 1 || depth > shape.rank || last + shape.rank - depth > KN_MAX_RANK) {
        kn_report(op, KN_ERROR_SHAPE, "an index of shape %s does not list places in shape %s",
                  KN_NODE_SHAPE_TEXT(list), KN_SHAPE_TEXT(shape));
        return false;
    }
    *points = (kn_points){.table = {2, {1, 1}}, .picked = kn_ints_shape(list->shape)};
    points->picked.rank = last;
    for (int i = 0; i < shape.rank; i++) {
        points->table.dims[i >= depth] *= shape.dims[i];
        if (i >= depth) points->picked.dims[points->picked.rank++] = shape.dims[i];
    }
    const kn_dtype dtype = points->table.dims[0] <= INT32_MAX ? KN_I32 : KN_I64;
    kn_tensor row = kn_zeros((kn_shape){0}, &(kn_tensor_options){dtype, {device}});
    for (int i = 0; i < depth; i++) {
        const kn_tensor digit =
            kn_checked_indices(op, kn_select(index, -1, i), shape.dims[i], (kn_optional){0});
        row = kn_add(kn_mul_scalar(row, (double)shape.dims[i]), kn_cast(digit, dtype));
    }
    points->lanes = kn_lanes_of_list(row, points->table, 0);
    return kn_tensor_status(points->lanes) == KN_OK;
}

kn_tensor kn_gather_nd(kn_tensor x, kn_tensor index) {
    kn_points points;
    const kn_scope scope = kn_enter_op(__func__);
    if (!kn_resolve_points(__func__, x, index, &points)) return kn_scope_return(scope, kn_failed());
    const kn_tensor rows = kn_gather_unchecked(kn_reshape(x, points.table), 0, points.lanes);
    return kn_scope_return(scope, kn_reshape(rows, points.picked));
}
