/* Constant folding and dead-node removal. Folding runs the ordinary operators at load time, and
 * preparing runs the part of one that depends only on its constant inputs. */
#include "onnx/import/import.h"

/* A node that needs more scratch memory is not folded, so that loading a small file takes little
 * memory. */
#define FOLDING_SCRATCH_BYTES ((size_t)1 << 20)

kn_status kn_onnx_each_node(const kn_onnx_graph *graph,
                            kn_status (*visit)(void *user, kn_onnx_node *node), void *user) {
    for (kn_onnx_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (!node->row) continue;
        for (int i = 0; i < node->attribute_count; i++) {
            if (node->attributes[i].type == KN_ATTRIBUTE_GRAPH)
                KN_TRY(kn_onnx_each_node(node->attributes[i].graph, visit, user));
        }
        KN_TRY(visit(user, node));
    }
    return KN_OK;
}

static void count_outputs(int *uses, const kn_onnx_graph *graph) {
    for (int i = 0; i < graph->output_count; i++) uses[graph->outputs[i]]++;
}

static kn_status count_inputs(void *user, kn_onnx_node *node) {
    int *uses = user;
    for (int i = 0; i < node->input_count; i++) uses[node->inputs[i]]++;
    for (int i = 0; i < node->attribute_count; i++) {
        if (node->attributes[i].type == KN_ATTRIBUTE_GRAPH)
            count_outputs(uses, node->attributes[i].graph);
        if (node->attributes[i].type == KN_ATTRIBUTE_TENSOR) uses[node->attributes[i].slot]++;
    }
    return KN_OK;
}

int *kn_onnx_count_uses(const kn_onnx_model *model) {
    int *uses = kn_alloc(model->slots.count, sizeof *uses);
    if (!uses) return NULL;
    count_outputs(uses, &model->graph);
    kn_onnx_each_node(&model->graph, count_inputs, uses);
    return uses;
}

typedef struct folder {
    kn_onnx_model *model;
    size_t budget_bytes;
} folder;

static bool is_constant(const kn_onnx_value *slots, int slot) {
    return !slot || (slots[slot].kind == KN_ONNX_TENSOR && !slots[slot].is_variable);
}

static bool is_foldable(const kn_onnx_value *slots, const kn_onnx_node *node) {
    bool is_foldable = !node->row->varies;
    for (int i = 0; i < node->attribute_count; i++)
        is_foldable &= node->attributes[i].type != KN_ATTRIBUTE_GRAPH;
    for (int i = 0; i < node->input_count; i++) is_foldable &= is_constant(slots, node->inputs[i]);
    return is_foldable;
}

/* Moves a folded result into the model, if the budget allows. After false, the value owns no
 * handle. */
static bool make_lasting(folder *work, kn_onnx_value *value) {
    const void *host = kn_onnx_host_data(value);
    const size_t bytes = host ? 0 : value->count * kn_dtype_size(value->dtype);
    if (value->kind != KN_ONNX_TENSOR || bytes > work->budget_bytes) return false;
    work->budget_bytes -= bytes;
    if (host) {
        const void *copy = kn_onnx_take_copy(&work->model->arena, host, value->count, 8);
        if (!copy) return false;
        if (value->ints) value->ints = copy;
        if (value->floats) value->floats = copy;
    }
    value->tensor = kn_keep(value->tensor);
    if (kn_is_absent(value->tensor) || kn_tensor_status(value->tensor) == KN_OK) return true;
    kn_release(value->tensor);
    return false;
}

/* A node that fails here stays unfolded, since it may be in a branch that is never taken. */
static kn_status fold(void *user, kn_onnx_node *node) {
    folder *work = user;
    kn_onnx_value *slots = work->model->slots.items;
    if (!is_foldable(slots, node)) return KN_OK;
    kn_onnx_run run = {
        .slots = slots, .scratch_limit = FOLDING_SCRATCH_BYTES, .device = work->model->device};
    const kn_scope scope = kn_scope_open();
    const kn_status status = kn_onnx_run_node(&run, node);
    int lasting = 0;
    while (status == KN_OK && lasting < node->output_count &&
           (!node->outputs[lasting] || make_lasting(work, &slots[node->outputs[lasting]])))
        lasting++;
    if (status == KN_OK && lasting == node->output_count) node->row = NULL;
    for (int i = 0; node->row && i < node->output_count; i++) {
        if (i < lasting) kn_release(slots[node->outputs[i]].tensor);
        slots[node->outputs[i]] = (kn_onnx_value){0};
    }
    kn_scope_close(scope);
    kn_onnx_arena_free(&run.scratch);
    return KN_OK;
}

kn_status kn_onnx_fold(kn_onnx_model *model, size_t budget_bytes) {
    return kn_onnx_each_node(&model->graph, fold, &(folder){model, budget_bytes});
}

static bool is_prepared_from(const kn_onnx_node *node, int input) {
    return input < 32 && (node->row->prepared_from & KN_INPUT(input));
}

/* Makes a constant of a tensor. Its slot is 0 if that failed. */
static int add_constant(kn_onnx_model *model, kn_tensor x) {
    const kn_tensor kept = kn_keep(x);
    kn_onnx_value value;
    if (kn_onnx_value_of(kept, &value) && KN_PUSH(model->slots, value))
        return (int)model->slots.count - 1;
    kn_release(kept);
    return 0;
}

/* As with folding, a failure is left for the run to report. */
static kn_status prepare(void *user, kn_onnx_node *node) {
    kn_onnx_model *model = user;
    bool is_ready = node->row->prepare != NULL;
    for (int i = 0; is_ready && i < node->input_count; i++)
        is_ready = !is_prepared_from(node, i) || is_constant(model->slots.items, node->inputs[i]);
    if (!is_ready) return KN_OK;
    kn_onnx_run run = {.slots = model->slots.items, .device = model->device};
    kn_onnx_call call = {&run, node, node->opset, node->input_count, .device = model->device};
    const kn_scope scope = kn_scope_open();
    kn_tensor results[KN_ONNX_PREPARED];
    kn_onnx_prepared(&call, results);
    is_ready = !call.error && !kn_is_absent(results[0]);
    int slots[KN_ONNX_PREPARED] = {0};
    for (int i = 0; is_ready && i < KN_ONNX_PREPARED && !kn_is_absent(results[i]); i++)
        is_ready = (slots[i] = add_constant(model, results[i])) != 0;
    if (is_ready) memcpy(node->prepared, slots, sizeof slots);
    for (int i = 0; is_ready && i < node->input_count; i++) {
        if (is_prepared_from(node, i) &&
            model->slots.items[node->inputs[i]].count > KN_ONNX_HOST_COUNT)
            node->inputs[i] = 0;
    }
    kn_error_release(call.error);
    kn_scope_close(scope);
    kn_onnx_arena_free(&run.scratch);
    return KN_OK;
}

kn_status kn_onnx_prepare(kn_onnx_model *model) {
    return kn_onnx_each_node(&model->graph, prepare, model);
}

static void prune(kn_onnx_graph *graph, bool *is_needed) {
    for (int i = 0; i < graph->output_count; i++) is_needed[graph->outputs[i]] = true;
    int first_kept = graph->node_count;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const kn_onnx_node *node = &graph->nodes[n];
        bool is_kept = false;
        for (int i = 0; node->row && i < node->output_count; i++)
            is_kept |= node->outputs[i] && is_needed[node->outputs[i]];
        if (!is_kept) continue;
        for (int i = 0; i < node->input_count; i++) is_needed[node->inputs[i]] = true;
        for (int i = 0; i < KN_ONNX_PREPARED; i++) is_needed[node->prepared[i]] = true;
        for (int i = 0; i < node->attribute_count; i++) {
            const kn_onnx_attribute *attribute = &node->attributes[i];
            if (attribute->type == KN_ATTRIBUTE_TENSOR) is_needed[attribute->slot] = true;
            if (attribute->type == KN_ATTRIBUTE_GRAPH) prune(attribute->graph, is_needed);
        }
        graph->nodes[--first_kept] = *node;
    }
    graph->nodes += first_kept;
    graph->node_count -= first_kept;
}

kn_status kn_onnx_prune(kn_onnx_model *model) {
    bool *is_needed = kn_alloc(model->slots.count, sizeof *is_needed);
    if (!is_needed) return KN_ERROR_MEMORY;
    prune(&model->graph, is_needed);
    for (size_t i = 0; i < model->slots.count; i++) {
        kn_onnx_value *value = &model->slots.items[i];
        if (is_needed[i] || value->is_variable) continue;
        kn_release(value->tensor);
        *value = (kn_onnx_value){0};
    }
    kn_free(is_needed);
    return KN_OK;
}
