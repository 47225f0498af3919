/* Views that keep every element (reshape, permute and expand), and their gradient rule. */
#include "ops/gradient.h"

static kn_tensor view(int primitive, kn_node *node, const kn_shape *shape) {
    if (kn_shape_equal(*shape, kn_ints_shape(node->shape))) return kn_handle_for(node);
    return kn_emit(&(kn_node_spec){.primitive = primitive,
                                   .dtype = node->dtype,
                                   .shape = shape,
                                   .sources = &node,
                                   .source_count = 1});
}

kn_tensor kn_reshape(kn_tensor x, kn_shape shape) {
    kn_node *node = kn_input(__func__, x);
    if (!node) return kn_failed();
    kn_shape sized = shape;
    int free_axis = -1;
    for (int i = 0; i < KN_MIN(shape.rank, KN_MAX_RANK) && free_axis < 0; i++) {
        if (kn_is_bad_size(shape.dims[i])) return kn_failed();
        if (shape.dims[i] == -1) sized.dims[free_axis = i] = 1;
    }
    const int64_t known = kn_shape_count(sized), count = node->shape->product;
    if (free_axis >= 0 && known > 0) sized.dims[free_axis] = count / known;
    if (kn_shape_count(sized) != count || (free_axis >= 0 && known == 0)) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "shape %s, which is %lld elements, cannot become %s",
                         KN_NODE_SHAPE_TEXT(node), (long long)count, KN_SHAPE_TEXT(shape));
    }
    return view(KN_RESHAPE, node, &sized);
}

kn_tensor kn_flatten(kn_tensor x, int first, int last) {
    kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_axis(__func__, node->shape->count, first, &first) ||
        !kn_check_axis(__func__, node->shape->count, last, &last)) {
        return kn_failed();
    }
    if (first > last)
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "axis %d comes after axis %d", first, last);
    kn_shape shape = {KN_MAX(node->shape->count, 1) - (last - first), {1, 1, 1, 1, 1, 1, 1, 1}};
    for (int i = 0; i < node->shape->count; i++)
        shape.dims[i <= last ? KN_MIN(i, first) : i - (last - first)] *= node->shape->items[i];
    return view(KN_RESHAPE, node, &shape);
}

kn_tensor kn_squeeze(kn_tensor x, int axis) {
    kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_axis(__func__, node->shape->count, axis, &axis)) return kn_failed();
    kn_shape shape = {0};
    for (int i = 0; i < node->shape->count; i++) {
        if (i != axis || node->shape->items[i] != 1)
            shape.dims[shape.rank++] = node->shape->items[i];
    }
    return view(KN_RESHAPE, node, &shape);
}

kn_tensor kn_unsqueeze(kn_tensor x, int axis) {
    kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_axis(__func__, node->shape->count + 1, axis, &axis)) return kn_failed();
    if (node->shape->count == KN_MAX_RANK)
        return KN_REFUSE(__func__, KN_ERROR_SHAPE, "a tensor has at most %d axes", KN_MAX_RANK);
    kn_shape shape = {.rank = node->shape->count + 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? 1 : node->shape->items[i - (i > axis)];
    return view(KN_RESHAPE, node, &shape);
}

static kn_tensor permuted(kn_node *node, const int64_t *axes) {
    kn_shape shape = {.rank = node->shape->count};
    bool moves = false;
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = node->shape->items[axes[i]];
        moves |= axes[i] != i;
    }
    if (!moves) return kn_handle_for(node);
    return kn_emit(&(kn_node_spec){.primitive = KN_PERMUTE,
                                   .dtype = node->dtype,
                                   .shape = &shape,
                                   .attributes = axes,
                                   .attribute_count = shape.rank,
                                   .sources = &node,
                                   .source_count = 1});
}

kn_tensor kn_permute(kn_tensor x, kn_axes axes) {
    unsigned listed;
    kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_axes(__func__, node->shape->count, &axes, &listed)) return kn_failed();
    if (axes.count != node->shape->count) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "%d axes are listed for shape %s", axes.count,
                         KN_NODE_SHAPE_TEXT(node));
    }
    for (int i = 0; i < axes.count; i++) axes.items[i] += axes.items[i] < 0 ? axes.count : 0;
    return permuted(node, axes.items);
}

kn_tensor kn_transpose(kn_tensor x, int first, int second) {
    kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_axis(__func__, node->shape->count, first, &first) ||
        !kn_check_axis(__func__, node->shape->count, second, &second)) {
        return kn_failed();
    }
    int64_t axes[KN_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    axes[first] = second;
    axes[second] = first;
    return permuted(node, axes);
}

kn_tensor kn_movedim(kn_tensor x, int from, int to) {
    kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_axis(__func__, node->shape->count, from, &from) ||
        !kn_check_axis(__func__, node->shape->count, to, &to)) {
        return kn_failed();
    }
    int64_t axes[KN_MAX_RANK];
    for (int i = 0; i < KN_MAX_RANK; i++) {
        const int other = i - (i > to);
        axes[i] = i == to ? from : other + (other >= from);
    }
    return permuted(node, axes);
}

kn_tensor kn_expand(kn_tensor x, kn_shape shape) {
    kn_node *node = kn_input(__func__, x);
    if (!node) return kn_failed();
    const int added = shape.rank - node->shape->count;
    bool fits = added >= 0 && shape.rank <= KN_MAX_RANK;
    for (int i = added; fits && i < shape.rank; i++) {
        const int64_t size = node->shape->items[i - added];
        if (kn_is_bad_size(shape.dims[i])) return kn_failed();
        if (shape.dims[i] == -1) shape.dims[i] = size;
        fits = size == 1 || size == shape.dims[i];
    }
    if (!fits)
        return KN_REFUSE(__func__, KN_ERROR_SHAPE, "shape %s does not broadcast to %s",
                         KN_NODE_SHAPE_TEXT(node), KN_SHAPE_TEXT(shape));
    return kn_check_shape(__func__, &shape) ? view(KN_EXPAND, node, &shape) : kn_failed();
}

/* Stacked parts do not say where the new axis belongs in memory. Permuting them one by one puts it
 * where it was before the forward pass took them apart. */
static kn_tensor permuted_stack(const kn_node *stack, kn_axes axes) {
    kn_context *context = kn_current_context();
    if (!KN_RESERVE(context->pieces, stack->listed_sources)) return kn_failed();
    for (int i = 0; i < (int)stack->listed_sources; i++)
        context->pieces.items[i] = kn_permute(kn_source_handle(stack, i), axes);
    int axis = 0;
    while (axes.items[axis] != kn_node_attribute(stack, 0)) axis++;
    return kn_cat(context->pieces.items, stack->listed_sources, axis);
}

static bool is_pending_stack(const kn_node *node) {
    return node && node->primitive == KN_CONCAT && !node->stored &&
           node->listed_sources == node->shape->items[kn_node_attribute(node, 0)];
}

kn_tensor kn_view_gradient(kn_node *node, int index, kn_tensor g) {
    if (node->primitive == KN_RESHAPE)
        return kn_reshape(g, kn_ints_shape(kn_node_sources(node)[index]->shape));
    if (node->primitive != KN_PERMUTE) return g;
    kn_axes inverse = {.count = node->shape->count};
    for (int i = 0; i < inverse.count; i++) inverse.items[kn_node_attribute(node, i)] = i;
    const kn_node *given = kn_input("kn_backward", g);
    return is_pending_stack(given) ? permuted_stack(given, inverse) : kn_permute(g, inverse);
}
