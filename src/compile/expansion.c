/* Runs a decomposition, lists its nodes, and checks that it used only its inputs. */
#include "compile/expansion.h"

/* The key does not say what a decomposition took from outside, so a later hit would be wrong. */
static kn_status require_own(const kn_request *request, const kn_node *node, uint32_t births) {
    if (node->birth - births < request->graph->births - births) return KN_OK;
    return kn_fail(KN_ERROR_UNSUPPORTED, "a decomposition may use only its own inputs");
}

kn_status kn_expansion_open(kn_open_expansion *open, kn_request *request,
                            const kn_node *composite) {
    kn_node_list *nodes = &request->nodes;
    const uint32_t births = request->graph->births;
    *open = (kn_open_expansion){.first_node = nodes->count};
    KN_TRY(request->expand(composite, &open->nodes));
    for (uint32_t i = 0; i < composite->listed_sources; i++) {
        if (!kn_node_enlist(nodes, open->nodes.placeholders[i])) return KN_ERROR_MEMORY;
    }
    const size_t first_computed = nodes->count;
    for (uint32_t i = 0; i < composite->output_count; i++) {
        KN_TRY(require_own(request, open->nodes.outputs[i], births));
        KN_TRY(kn_graph_walk(open->nodes.outputs[i], nodes, &request->walk));
    }
    for (size_t i = first_computed; i < nodes->count; i++) {
        for (int j = 0; j < kn_node_source_count(nodes->items[i]); j++)
            KN_TRY(require_own(request, kn_node_sources(nodes->items[i])[j], births));
    }
    return KN_OK;
}

void kn_expansion_close(kn_open_expansion *open, kn_request *request) {
    request->nodes.count = open->first_node;
    for (size_t i = 0; i < KN_MAX_COMPOSITE_INPUTS; i++)
        kn_node_release(request->graph, open->nodes.placeholders[i]);
    for (size_t i = 0; i < KN_MAX_COMPOSITE_OUTPUTS; i++)
        kn_node_release(request->graph, open->nodes.outputs[i]);
}
