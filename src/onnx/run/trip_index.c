/* Follows an index back to a loop's items, and records its arithmetic again on whole sequences. */
#include "onnx/run/trip_index.h"

#include "ops/gradient.h"

/* The most nodes that are followed, which bounds the recursion. */
#define MAX_NODES 64
#define MAX_OPERANDS 3

static const char op[] = "an index";

static kn_node *without_views(kn_node *node) {
    while (kn_node_loop_depth(node) && kn_node_form(node) == KN_FORM_VIEW &&
           node->primitive != KN_PADDED_SLICE && node->first_source->shape->product == 1)
        node = node->first_source;
    return node;
}

static bool is_known_ahead(kn_node *node, int depth, int *budget) {
    node = without_views(node);
    if (--*budget < 0 || node->shape->product != 1) return false;
    if (kn_node_loop_depth(node) < depth) return true;
    if (node->primitive == KN_LOOP_ITEM) return !kn_loop_axis_of(node).is_reversed;
    bool is_known = kn_node_is_elementwise(node) && kn_node_source_count(node) <= MAX_OPERANDS;
    for (int i = 0; is_known && i < kn_node_source_count(node); i++)
        is_known = is_known_ahead(kn_node_sources(node)[i], depth, budget);
    return is_known;
}

static bool is_trip_number(kn_node *node) {
    node = without_views(node);
    if (node->primitive == KN_OP_CAST && node->dtype == KN_I64) node = node->first_source;
    return node->primitive == KN_LOOP_ITEM && node->fixed_sources[1]->primitive == KN_IOTA;
}

static kn_tensor of_all_trips(kn_node *node, int depth, int64_t trips) {
    node = without_views(node);
    if (kn_node_loop_depth(node) < depth)
        return kn_expand(kn_reshape(kn_handle_for(node), KN_SHAPE(1)), KN_SHAPE(trips));
    if (node->primitive == KN_LOOP_ITEM)
        return kn_reshape(kn_source_handle(node, 1), KN_SHAPE(trips));
    kn_node *sources[MAX_OPERANDS];
    kn_node widened = *node;
    const int count = kn_node_source_count(node);
    for (int i = 0; i < count; i++) {
        sources[i] = kn_input(op, of_all_trips(kn_node_sources(node)[i], depth, trips));
        if (!sources[i]) return kn_failed();
        widened.shape = sources[i]->shape;
    }
    return kn_adopt(kn_record_like(&widened, sources, (size_t)count));
}

kn_onnx_trip_index kn_onnx_trip_index_of(kn_tensor index, kn_tensor data, int64_t size) {
    const kn_onnx_trip_index none = {0};
    const int open_loops = kn_open_loop_depth();
    kn_node *node = open_loops ? kn_input(op, index) : NULL;
    const kn_node *table = node ? kn_input(op, data) : NULL;
    if (!table) return none;
    const int depth = kn_node_loop_depth(node);
    if (depth <= kn_node_loop_depth(table) || depth > open_loops) return none;
    kn_open_loop *loop = kn_innermost_frame(kn_current_context())->loop;
    for (int i = open_loops; i > depth; i--) loop = loop->outer;
    if (loop->trips > size || !is_known_ahead(node, depth, &(int){MAX_NODES})) return none;
    return (kn_onnx_trip_index){
        loop, is_trip_number(node) ? KN_ABSENT : of_all_trips(node, depth, loop->trips)};
}
