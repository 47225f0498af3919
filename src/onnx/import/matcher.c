/* Offers each node in order to a search for patterns. */
#include "onnx/import/matcher.h"
#include "onnx/import/import.h"

kn_status kn_onnx_replace(const kn_onnx_matcher *work, kn_onnx_node *node,
                          const kn_onnx_operator *row, const int *inputs, int count) {
    int *copy = kn_onnx_take_copy(&work->model->arena, inputs, (size_t)count, sizeof *inputs);
    if (!copy) return KN_ERROR_MEMORY;
    node->row = row;
    node->inputs = copy;
    node->input_count = count;
    return KN_OK;
}

void kn_onnx_imitate(kn_onnx_node *node, const kn_onnx_node *model) {
    node->opset = model->opset;
    node->attributes = model->attributes;
    node->attribute_count = model->attribute_count;
}

static kn_status recognise(void *user, kn_onnx_node *node) {
    const kn_onnx_matcher *work = user;
    KN_TRY(work->find(work, node));
    if (node->output_count && node->outputs[0]) work->producers[node->outputs[0]] = node;
    return KN_OK;
}

kn_status kn_onnx_recognise(kn_onnx_model *model, kn_onnx_search *find) {
    kn_onnx_matcher work = {model, (kn_onnx_node **)kn_alloc(model->slots.count, sizeof(void *)),
                            kn_onnx_count_uses(model), find};
    const kn_status status = work.producers && work.uses
                                 ? kn_onnx_each_node(&model->graph, recognise, &work)
                                 : KN_ERROR_MEMORY;
    kn_free((void *)work.producers);
    kn_free(work.uses);
    return status;
}
