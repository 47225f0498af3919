/* Finds the indices and rows that a recorded gradient is made of. */
#include "autodiff/row_gradient.h"

#include "ops/gradient.h"

/* The index [lookups, 1, ...] of a scatter that adds whole rows to zeros; NULL for any other node.
 */
static kn_node *list_of_rows(const kn_node *node) {
    if (node->primitive != KN_SCATTER || kn_node_attribute(node, 0) != 0 ||
        kn_node_attribute(node, 1) != KN_OP_ADD)
        return NULL;
    const kn_node *base = node->fixed_sources[0];
    if (base->primitive != KN_SCALAR || base->stored || base->words[0] != 0) return NULL;
    kn_node *list = node->fixed_sources[1];
    const int64_t lookups = list->shape->items[0];
    if (list->primitive == KN_EXPAND && !list->stored) list = list->first_source;
    const bool is_list = list->shape->count == node->shape->count &&
                         list->shape->items[0] == lookups && list->shape->product == lookups;
    return is_list ? list : NULL;
}

/* Lists the scatters that `gradient` is the sum of. Gives their lookups, or 0 if there is any other
 * term, or too many, or no memory. */
static int64_t find_scatters(kn_node *gradient, int64_t most, kn_node_list *scatters) {
    kn_node_list waiting = {0};
    int64_t lookups = 0;
    bool fits = kn_node_list_push(&waiting, gradient);
    while (fits && waiting.count) {
        kn_node *node = waiting.items[--waiting.count];
        fits = !node->stored && node->shape == gradient->shape && kn_dtype_is_float(node->dtype);
        if (fits && (node->primitive == KN_OP_ADD || node->primitive == KN_OP_CAST ||
                     node->primitive == KN_IDENTITY)) {
            for (int i = kn_node_source_count(node); fits && i-- > 0;)
                fits = kn_node_list_push(&waiting, node->fixed_sources[i]);
        } else if (fits) {
            const kn_node *list = list_of_rows(node);
            lookups += list ? list->shape->product : 0;
            fits = list && lookups <= most && (int64_t)scatters->count < most &&
                   kn_node_list_push(scatters, node);
        }
    }
    kn_free(waiting.items);
    return fits ? lookups : 0;
}

static kn_row_gradient joined(const kn_node_list *scatters, kn_dtype dtype) {
    const size_t count = scatters->count;
    kn_tensor *indices = kn_alloc(2 * count, sizeof *indices);
    if (!indices) return (kn_row_gradient){KN_ABSENT, kn_failed()};
    kn_tensor *rows = indices + count;
    for (size_t i = 0; i < count; i++) {
        indices[i] = kn_flatten(kn_handle_for(list_of_rows(scatters->items[i])), 0, -1);
        if (count > 1) indices[i] = kn_cast(indices[i], KN_I64);
        rows[i] = kn_cast(kn_source_handle(scatters->items[i], 2), dtype);
    }
    const kn_row_gradient result = {count > 1 ? kn_cat(indices, count, 0) : indices[0],
                                    count > 1 ? kn_cat(rows, count, 0) : rows[0]};
    kn_free(indices);
    return result;
}

kn_row_gradient kn_as_row_gradient(kn_tensor gradient, int64_t most) {
    kn_node *node = kn_input(__func__, gradient);
    if (!node) return (kn_row_gradient){KN_ABSENT, kn_failed()};
    kn_row_gradient result = {0};
    if (!node->shape->count || node->shape->items[0] > INT32_MAX) return result;
    kn_node_list scatters = {0};
    if (find_scatters(node, KN_MIN(most, KN_MOST_SORTED), &scatters))
        result = joined(&scatters, kn_compute_dtype(node->dtype));
    kn_free(scatters.items);
    return result;
}
