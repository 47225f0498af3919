/* Layout propagation. An elementwise op takes the memory layout of its operands, and channels-
 * last wins if any of them comes from a convolution. */
#include "compile/layout.h"

/* A suggestion is only an optimisation, so it need not reach the start of a long chain. */
#define SUGGESTION_DEPTH 48

kn_order kn_row_major(void) {
    return kn_order_from_layout(0);
}

kn_order kn_channels_last(int rank) {
    kn_order order = kn_row_major();
    for (int i = 1; i < rank; i++) order.axes[i] = (uint8_t)(i + 1 < rank ? i + 1 : 1);
    return order;
}

kn_layout kn_layout_of(const kn_order *order, const kn_shape *shape) {
    kn_layout layout = 0;
    int next = 0;
    for (int position = 0; position < shape->rank; position++) {
        if (shape->dims[position] == 1) continue;
        while (shape->dims[order->axes[next]] == 1) next++;
        layout |= (kn_layout)(order->axes[next++] ^ position) << (4 * position);
    }
    return layout;
}

kn_order kn_order_from_layout(kn_layout layout) {
    kn_order order;
    for (int i = 0; i < KN_MAX_RANK; i++) order.axes[i] = (uint8_t)kn_layout_axis(layout, i);
    return order;
}

kn_order kn_order_of(const kn_value *value, kn_preference *preference) {
    if (value->is.kind != KN_VALUE_VIEW) {
        *preference = value->preference;
        return value->order;
    }
    const kn_view *view = &value->is.view;
    int64_t reach[KN_MAX_RANK] = {0};
    kn_order order = kn_row_major();
    *preference = KN_PREFERS_NOTHING;
    for (int i = 0; i < view->part_count; i++) {
        const int64_t step =
            view->stride[i] < 0 ? kn_size_negated(view->stride[i]) : view->stride[i];
        if (kn_size_less(reach[view->axis[i]], step)) reach[view->axis[i]] = step;
    }
    /* A broadcast axis has no place in memory; an axis whose elements are each repeated has one. */
    for (int i = 0; i < view->part_count; i++) {
        if (reach[view->axis[i]] == 0) return order;
    }
    *preference = value->is.operands[0]->preference;
    /* Sort the axes that have parts by falling stride; the others stay where they are. */
    for (int i = 0; i < value->is.rank; i++) {
        for (int j = i + 1; j < value->is.rank && reach[order.axes[i]]; j++) {
            if (!kn_size_less(reach[order.axes[i]], reach[order.axes[j]])) continue;
            const uint8_t outer = order.axes[j];
            order.axes[j] = order.axes[i];
            order.axes[i] = outer;
        }
    }
    return order;
}

static void suggest(kn_value *value, const kn_order *order, kn_preference preference, int depth) {
    if (value->is.kind != KN_VALUE_MAP || value->is_pinned || value->preference >= preference)
        return;
    value->order = *order;
    value->preference = preference;
    for (int i = 0; depth > 0 && value->is.operands[i]; i++) {
        if (kn_value_inlines(value, i))
            suggest(value->is.operands[i], order, preference, depth - 1);
    }
}

void kn_suggest_order(kn_value *value, const kn_order *order, kn_preference preference) {
    suggest(value, order, preference, SUGGESTION_DEPTH);
}

void kn_adopt_order(kn_value *value, kn_value *const *operands, size_t count) {
    for (size_t i = 0; i < count; i++) {
        kn_preference preference;
        const kn_order order = kn_order_of(operands[i], &preference);
        if (preference <= value->preference) continue;
        value->order = order;
        value->preference = preference;
    }
    for (size_t i = 0; i < count; i++)
        kn_suggest_order(operands[i], &value->order, value->preference);
}
