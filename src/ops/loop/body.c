/* Lists a body without recursion, copies its nodes, and unrolls it. */
#include "ops/loop/body.h"

static kn_body_role role_of(const kn_loop_body *body, const kn_node *node) {
    const int depth = kn_node_loop_depth(node);
    if (depth != body->depth) return depth < body->depth ? KN_BODY_OUTER : KN_BODY_COMPUTED;
    switch (node->primitive) {
    case KN_LOOP: return KN_BODY_TRIP;
    case KN_LOOP_STATE: return KN_BODY_STATE;
    case KN_LOOP_ITEM: return KN_BODY_ITEM;
    default: return KN_BODY_COMPUTED;
    }
}

static bool has(const kn_loop_body *body, const kn_node *node) {
    return kn_pointer_map_get(&body->places, node) >= 0;
}

bool kn_body_add(kn_loop_body *body, kn_node *trip, kn_node *node) {
    body->depth = kn_node_loop_depth(trip);
    kn_walk_stack stack = {0};
    bool fits = has(body, node) || KN_PUSH(stack, (kn_walk_frame){node, 0});
    while (fits && stack.count) {
        kn_walk_frame *top = &stack.items[stack.count - 1];
        const kn_body_role role = role_of(body, top->node);
        if (role == KN_BODY_COMPUTED && top->next_source < kn_node_source_count(top->node)) {
            kn_node *source = kn_node_sources(top->node)[top->next_source++];
            fits = has(body, source) || KN_PUSH(stack, (kn_walk_frame){source, 0});
            continue;
        }
        fits = kn_pointer_map_put(&body->places, top->node, (int)body->nodes.count) &&
               KN_PUSH(body->nodes, (kn_body_node){top->node, role, NULL});
        stack.count--;
    }
    kn_free(stack.items);
    return fits;
}

static void replace_image(kn_body_node *entry, kn_node *image) {
    kn_node_release(&kn_current_context()->graph, entry->image);
    entry->image = image;
}

void kn_body_free(kn_loop_body *body) {
    for (size_t i = 0; i < body->nodes.count; i++) replace_image(&body->nodes.items[i], NULL);
    kn_free(body->nodes.items);
    kn_pointer_map_free(&body->places);
}

bool kn_body_set_image(kn_body_node *entry, kn_tensor image) {
    kn_node *node = kn_input("kn_scan", image);
    if (node) replace_image(entry, kn_node_retain(node));
    return node != NULL;
}

bool kn_body_copy(const kn_loop_body *body, kn_body_node *entry, bool is_taped) {
    kn_context *context = kn_current_context();
    kn_node_list *sources = &context->operands;
    sources->count = 0;
    for (int i = 0; i < kn_node_source_count(entry->node); i++) {
        kn_node *image = kn_body_entry(body, kn_node_sources(entry->node)[i])->image;
        if (image && !kn_node_list_push(sources, image)) return false;
    }
    if (entry->node->primitive == KN_LOOP && sources->count &&
        kn_check_loop_depth("kn_scan", sources->items[0]) != KN_OK)
        return false;
    kn_frame *frame = kn_innermost_frame(context);
    const bool records = frame->records;
    frame->records &= is_taped;
    kn_node *copy = kn_record_like(entry->node, sources->items, sources->count);
    frame->records = records;
    replace_image(entry, copy);
    return copy != NULL;
}

static int64_t position_of(const kn_open_loop *loop, kn_loop_axis along, int64_t trip) {
    return along.is_reversed ? loop->trips - 1 - trip : trip;
}

static kn_body_node *entry_of(const kn_loop_body *body, kn_tensor x) {
    return kn_body_entry(body, kn_input("kn_scan", x));
}

static bool record_trip(const kn_open_loop *loop, const kn_loop_body *body, int64_t trip) {
    bool fits = true;
    for (size_t i = 0; fits && i < body->nodes.count; i++) {
        kn_body_node *entry = &body->nodes.items[i];
        kn_node *node = entry->node;
        if (entry->role == KN_BODY_COMPUTED) {
            fits = kn_body_copy(body, entry, node->flags & KN_NODE_TAPED);
        } else if (entry->role == KN_BODY_ITEM) {
            const kn_loop_axis along = kn_loop_axis_of(node);
            fits = kn_body_set_image(entry, kn_select(kn_handle_for(node->fixed_sources[1]),
                                                      along.axis, position_of(loop, along, trip)));
        } else if (trip == 0 && entry->role != KN_BODY_TRIP) {
            replace_image(entry, kn_node_retain(
                                     entry->role == KN_BODY_OUTER ? node : node->fixed_sources[1]));
        } else if (trip == 0 && node->listed_sources) {
            replace_image(entry, kn_node_retain(node->source_list[0]));
        }
    }
    return fits;
}

/* `values` gets each result's value in each trip. */
static bool record_trips(const kn_open_loop *loop, kn_loop_body *body, kn_tensor *values) {
    const kn_loop_result *results = loop->results.items;
    kn_node *trip_node = kn_input(loop->op, loop->trip);
    bool fits = true;
    for (size_t i = 0; fits && i < loop->results.count; i++) {
        fits = kn_body_add(body, trip_node, kn_input(loop->op, results[i].value)) &&
               (kn_is_absent(results[i].state) ||
                kn_body_add(body, trip_node, kn_input(loop->op, results[i].state)));
    }
    for (int64_t trip = 0; fits && trip < loop->trips; trip++) {
        if (!record_trip(loop, body, trip)) return false;
        for (size_t i = 0; i < loop->results.count; i++) {
            values[(int64_t)i * loop->trips + position_of(loop, results[i].along, trip)] =
                kn_handle_for(entry_of(body, results[i].value)->image);
        }
        for (size_t i = 0; fits && i < loop->results.count; i++) {
            fits = kn_is_absent(results[i].state) ||
                   kn_body_set_image(entry_of(body, results[i].state),
                                     values[(int64_t)i * loop->trips + trip]);
        }
    }
    return fits;
}

kn_status kn_loop_unroll(const kn_open_loop *loop) {
    const size_t trips = kn_clamp_to_size((uint64_t)loop->trips);
    kn_tensor *values = kn_alloc(trips, loop->results.count * sizeof *values);
    kn_loop_body body = {0};
    const bool fits = values && record_trips(loop, &body, values);
    for (size_t i = 0; fits && i < loop->results.count; i++) {
        const kn_loop_result *result = &loop->results.items[i];
        if (!result->place) continue;
        *result->place = kn_is_absent(result->state)
                             ? kn_stack(values + i * trips, trips, result->along.axis)
                             : values[(i + 1) * trips - 1];
    }
    kn_body_free(&body);
    kn_free(values);
    return fits ? KN_OK : kn_error_status();
}
