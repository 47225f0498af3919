/* The host's work at every submission: liveness, aliasing of inputs, and the key for the plan
 * cache, which holds all that a plan depends on. */
#include "base/settings.h"
#include "runtime/execute.h"

static void count_uses(kn_request *request) {
    kn_request_node *facts = request->facts.items;
    for (size_t i = 0; i < request->nodes.count; i++) {
        const kn_node *node = request->nodes.items[i];
        if (node->stored) continue;
        kn_node *const *sources = kn_node_sources(node);
        facts[i].is_checked = node->primitive == KN_CHECKED;
        for (int j = kn_node_source_count(node); j-- > 0;) {
            facts[sources[j]->mark].uses++;
            facts[i].is_checked |= facts[sources[j]->mark].is_checked;
        }
    }
}

static void find_liveness(kn_request *request) {
    kn_request_node *facts = request->facts.items;
    for (size_t i = 0; i < request->commits.count; i++) {
        const int value = request->commits.items[i].value;
        /* It cannot stay pending on a variable that is about to change. */
        if (request->nodes.items[value]->references > facts[value].uses)
            facts[value].roles |= KN_ROLE_ROOT;
    }
    for (size_t i = request->nodes.count; i-- > 0;) {
        const kn_node *node = request->nodes.items[i];
        const bool is_live = node->references > facts[i].uses;
        facts[i].is_held |= is_live;
        if (node->stored || !facts[i].is_held || (facts[i].roles & KN_ROLE_ROOT)) continue;
        facts[i].roles |=
            (is_live ? KN_ROLE_LIVE : 0) | (node->flags & KN_NODE_PASSED ? KN_ROLE_PASSED : 0);
        if (!kn_node_is_cheap(node)) continue;
        for (int j = kn_node_source_count(node); j-- > 0;)
            facts[kn_node_sources(node)[j]->mark].is_held = true;
    }
}

static kn_status key_binding_ranges(kn_request *request, kn_words *key, const kn_target *target) {
    kn_request_node *facts = request->facts.items;
    for (size_t i = 0; i < request->nodes.count; i++) {
        const kn_node *node = request->nodes.items[i];
        const bool is_view = node->primitive == KN_OP_CAST || kn_node_form(node) == KN_FORM_ALIAS ||
                             kn_node_form(node) == KN_FORM_VIEW;
        if (node->stored || !is_view) continue;
        const kn_node *source = node->first_source;
        facts[i].views_oversize = facts[source->mark].views_oversize ||
                                  kn_is_oversize(target, source->dtype, source->shape->product);
        const bool has_offset = node->primitive == KN_SLICE || node->primitive == KN_PADDED_SLICE;
        if (facts[i].views_oversize && has_offset && !KN_PUSH(*key, node->words[0]))
            return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

static bool number_input(kn_request *request, kn_execution *execution, int index) {
    const kn_node *node = request->nodes.items[index];
    int input = kn_pointer_map_get(&execution->input_of_buffer, node->stored);
    const kn_node *first = input < 0 ? NULL : request->nodes.items[request->inputs.items[input]];
    if (!first || first->shape != node->shape || first->dtype != node->dtype) {
        input = (int)request->inputs.count;
        if (!KN_PUSH(request->inputs, index) || !KN_PUSH(execution->dying_holders, 0) ||
            (!first && !kn_pointer_map_put(&execution->input_of_buffer, node->stored, input))) {
            return false;
        }
    }
    request->facts.items[index].input = input;
    execution->dying_holders.items[input] += !request->facts.items[index].is_held;
    return true;
}

static bool describe_node(kn_request *request, kn_execution *execution, int index) {
    const kn_node *node = request->nodes.items[index];
    const kn_request_node *facts = &request->facts.items[index];
    kn_graph_key *key = &execution->key;
    if (!kn_graph_key_add(key, node, 0, node->stored ? 0 : facts->roles)) return false;
    if (node->stored) {
        return number_input(request, execution, index) &&
               KN_PUSH(key->structure, (uint64_t)facts->input << 32 | node->stored->layout);
    }
    if (node->primitive == KN_CHECKED && kn_node_is_storable(node) &&
        !KN_PUSH(request->checks, index))
        return false;
    for (int i = 0; i < kn_primitives[node->primitive].words; i++) {
        if (!KN_PUSH(execution->parameters, node->words[i])) return false;
    }
    return true;
}

kn_status kn_analyse_request(kn_request *request, kn_execution *execution,
                             const kn_target *target) {
    kn_words *key = &execution->key.structure;
    kn_graph_key_clear(&execution->key);
    execution->parameters.count = execution->dying_holders.count = 0;
    request->inputs.count = request->checks.count = 0;
    kn_pointer_map_clear(&execution->input_of_buffer);
    count_uses(request);
    find_liveness(request);

    const uint64_t settings =
        (uint64_t)target->fuses | (uint64_t)target->allows_tf32 << 1 |
        (uint64_t)target->notes_origins << 2 | (uint64_t)kn_autotune_enabled() << 3 |
        (uint64_t)target->limits.max_bindings << 8 | (uint64_t)kn_threads() << 40;
    if (!KN_PUSH(*key, settings) || !KN_PUSH(*key, target->limits.max_binding_bytes) ||
        !KN_PUSH(*key, request->nodes.count))
        return KN_ERROR_MEMORY;
    for (int i = 0; i < (int)request->nodes.count; i++) {
        if (!describe_node(request, execution, i)) return KN_ERROR_MEMORY;
    }
    if (target->limits.max_binding_bytes < PTRDIFF_MAX)
        KN_TRY(key_binding_ranges(request, key, target));
    for (size_t i = 0; target->notes_origins && i < request->nodes.count; i++) {
        const kn_node *node = request->nodes.items[i];
        if (!node->stored && !KN_PUSH(*key, (uint64_t)kn_origin_of(request, node)))
            return KN_ERROR_MEMORY;
    }
    for (size_t i = 0; i < request->commits.count; i++) {
        kn_request_commit *commit = &request->commits.items[i];
        const kn_buffer *old = request->nodes.items[commit->old]->stored;
        /* A thread that comes to hold it later is noticed by `begin_overwriting`. */
        const int holders = atomic_load_explicit(&old->references, memory_order_acquire);
        commit->owns_old &=
            !old->is_borrowed &&
            holders == 1 + execution->dying_holders.items[request->facts.items[commit->old].input];
        if (!KN_PUSH(*key,
                     (uint64_t)commit->value << 33 | (uint64_t)commit->old << 1 | commit->owns_old))
            return KN_ERROR_MEMORY;
    }
    return KN_OK;
}
