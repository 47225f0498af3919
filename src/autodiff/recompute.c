/* Copies the nodes of a checkpointed scope when the backward pass first needs one of them. */
#include "autodiff/recompute.h"

#include "tensor/call.h"

void kn_forget_copies(kn_context *context) {
    for (size_t i = 0; i < context->recomputable.count; i++)
        context->recomputable.items[i].copy = NULL;
}

static int place_of(const kn_context *context, const kn_node *node) {
    return context->recomputable.count ? kn_pointer_map_get(&context->recomputable_places, node)
                                       : -1;
}

kn_node *kn_original_of(const kn_context *context, kn_node *node) {
    const int place = node->flags & KN_NODE_RECOMPUTED ? place_of(context, node) : -1;
    return place < 0 ? node : context->recomputable.items[place].node;
}

static int place_of_original(const kn_context *context, const kn_node *node) {
    const int place = place_of(context, node);
    /* The address of a copy that has died may be another node's now. */
    return place >= 0 && context->recomputable.items[place].node == node ? place : -1;
}

static kn_node *copy_node(kn_context *context, int own_place) {
    kn_node *node = context->recomputable.items[own_place].node;
    const uint32_t segment = context->recomputable.items[own_place].segment;
    /* A node that was stored and has let go of its sources cannot be computed again. */
    if (node->primitive == KN_LEAF || node->primitive == KN_FAILED) return node;
    kn_node_list *sources = &context->operands;
    sources->count = 0;
    for (int i = 0; i < kn_node_source_count(node); i++) {
        kn_node *source = kn_node_sources(node)[i];
        const int place = place_of_original(context, source);
        const kn_recomputable *known = place < 0 ? NULL : &context->recomputable.items[place];
        /* It has no copy yet if a backward pass put another scope between the two. */
        if (known && known->segment == segment && known->copy) source = known->copy;
        if (!kn_node_list_push(sources, source)) return NULL;
    }
    kn_node *copy = kn_record_like(node, sources->items, sources->count);
    if (!copy) return NULL;
    copy->flags |= KN_NODE_RECOMPUTED;
    copy = kn_lookup("kn_backward", kn_adopt(copy));
    return copy && kn_pointer_map_put(&context->recomputable_places, copy, own_place) ? copy : NULL;
}

kn_node *kn_recomputed(kn_context *context, kn_node *node) {
    const int place = place_of_original(context, node);
    if (place < 0) return node;
    kn_recomputable *list = context->recomputable.items;
    if (list[place].copy) return list[place].copy;
    /* The sweep runs backward, so it meets the last node that matters first. */
    int first = place;
    while (first > 0 && list[first - 1].segment == list[place].segment) first--;
    for (int i = first; i <= place; i++) {
        if (!list[i].copy) list[i].copy = copy_node(context, i);
        if (!list[i].copy) return NULL;
    }
    return list[place].copy;
}
