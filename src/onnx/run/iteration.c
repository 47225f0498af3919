/* Carries values from one iteration's scope to the next: their nodes are retained while the old
 * handles close, and then get new handles. */
#include "onnx/run/iteration.h"

kn_onnx_iteration kn_onnx_begin_iteration(kn_onnx_call *call, const kn_onnx_graph *body,
                                          kn_onnx_value *carried, int carried_count) {
    const kn_onnx_iteration iteration = {call,
                                         body,
                                         carried,
                                         carried_count,
                                         body->output_count - carried_count,
                                         .outer = call->run->scratch,
                                         .scope = kn_scope_open()};
    call->run->scratch = (kn_onnx_arena){0};
    return iteration;
}

static bool hold(kn_node_list *nodes, kn_tensor x) {
    kn_node *node = kn_input("a loop", x);
    return node && kn_node_list_push(nodes, node) && kn_node_retain(node);
}

static void let_go(kn_node_list *nodes) {
    while (nodes->count)
        kn_node_release(&kn_current_context()->graph, nodes->items[--nodes->count]);
    kn_free((void *)nodes->items);
}

/* Copies what values have on the host to `arena`, and holds the nodes behind their handles. */
static bool pack(kn_onnx_value *values, size_t count, kn_onnx_arena *arena, kn_node_list *nodes) {
    for (kn_onnx_value *value = values; value < values + count; value++) {
        if (value->ints && !(value->ints = kn_onnx_take_copy(arena, value->ints, value->count, 8)))
            return false;
        if (value->floats &&
            !(value->floats = kn_onnx_take_copy(arena, value->floats, value->count, 8)))
            return false;
        if (!kn_is_absent(value->tensor) && !hold(nodes, value->tensor)) return false;
        if (value->kind != KN_ONNX_SEQUENCE) continue;
        kn_onnx_value *items = kn_onnx_take_copy(arena, value->items, value->count, sizeof *items);
        value->items = items;
        if (!items || !pack(items, value->count, arena, nodes)) return false;
    }
    return true;
}

/* Undoes `pack`: gives the values new handles, and returns the node after the last that it used. */
static kn_node *const *unpack(kn_onnx_value *values, size_t count, kn_node *const *next) {
    for (kn_onnx_value *value = values; value < values + count; value++) {
        if (!kn_is_absent(value->tensor)) value->tensor = kn_handle_for(*next++);
        if (value->kind == KN_ONNX_SEQUENCE)
            next = unpack((kn_onnx_value *)value->items, value->count, next);
    }
    return next;
}

/* Closes the iteration's scope and scratch memory, and moves the carried values on to the next. */
static void carry_over(kn_onnx_iteration *iteration, kn_onnx_arena next, bool is_last) {
    kn_onnx_call *call = iteration->call;
    const size_t count = (size_t)iteration->carried_count;
    kn_node_list nodes = {0};
    if (!call->error && !pack(iteration->carried, count, &next, &nodes)) kn_onnx_failed(call);
    kn_scope_close(iteration->scope);
    kn_onnx_arena_free(&call->run->scratch);
    call->run->scratch = next;
    if (!is_last) iteration->scope = kn_scope_open();
    if (!call->error && nodes.count) unpack(iteration->carried, count, nodes.items);
    let_go(&nodes);
}

bool kn_onnx_iterate(kn_onnx_iteration *iteration) {
    kn_onnx_call *call = iteration->call;
    const kn_onnx_graph *body = iteration->body;
    if (!call->error && kn_onnx_run_graph(call->run, body) != KN_OK) kn_onnx_failed(call);
    for (int i = 0; i < body->output_count && !call->error; i++) {
        const kn_onnx_value *value = &call->run->slots[body->outputs[i]];
        if (i < iteration->carried_count)
            iteration->carried[i] = *value;
        else if (value->kind != KN_ONNX_TENSOR)
            kn_onnx_invalid(call, "output %d of its body is not a tensor", i);
        else if (!hold(&iteration->results, kn_onnx_to_device(value, call->device)))
            kn_onnx_failed(call);
    }
    carry_over(iteration, (kn_onnx_arena){0}, false);
    return !call->error;
}

kn_tensor *kn_onnx_end_iteration(kn_onnx_iteration *iteration, size_t *rounds) {
    kn_onnx_call *call = iteration->call;
    const size_t count = iteration->results.count,
                 each = (size_t)KN_MAX(iteration->result_count, 1);
    carry_over(iteration, iteration->outer, true);
    kn_tensor *results = call->error ? NULL : kn_onnx_scratch(call, count, sizeof *results);
    *rounds = count / each;
    for (size_t i = 0; results && i < count; i++)
        results[i % each * *rounds + i / each] = kn_handle_for(iteration->results.items[i]);
    let_go(&iteration->results);
    return results;
}
