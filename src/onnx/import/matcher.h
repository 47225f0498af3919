/* What the searches for patterns share: who produces a value, and replacing a node. Only a
 * pattern's last node is replaced; dead-node removal drops the others, unless they are needed. */
#ifndef KILN_ONNX_IMPORT_MATCHER_H
#define KILN_ONNX_IMPORT_MATCHER_H

#include "onnx/run/run.h"

typedef struct kn_onnx_matcher kn_onnx_matcher;

/* It may replace `node`, whose inputs' producers it has been offered before. */
typedef kn_status kn_onnx_search(const kn_onnx_matcher *work, kn_onnx_node *node);

struct kn_onnx_matcher {
    kn_onnx_model *model;
    kn_onnx_node **producers; /* indexed by slot; not for added constants */
    int *uses;                /* likewise: by nodes and as outputs, before the search */
    kn_onnx_search *find;
};

kn_status kn_onnx_recognise(kn_onnx_model *model, kn_onnx_search *find);

/* Whether a node, which may be NULL, is this operator and has at least `inputs` inputs. */
static inline bool kn_onnx_is(const kn_onnx_node *node, const char *name, int inputs) {
    return node && node->row && node->input_count >= inputs && *node->row->name == *name &&
           strcmp(node->row->name, name) == 0;
}

/* The node that produces `slot`, if kn_onnx_is holds for it. */
static inline const kn_onnx_node *kn_onnx_made_by(const kn_onnx_matcher *work, int slot,
                                                  const char *name, int inputs) {
    return kn_onnx_is(work->producers[slot], name, inputs) ? work->producers[slot] : NULL;
}

/* Of the kind KN_ONNX_NOTHING unless it is a constant or a variable. */
static inline const kn_onnx_value *kn_onnx_stored_in(const kn_onnx_matcher *work, int slot) {
    return &work->model->slots.items[slot];
}

/* An attribute's integer; INT64_MIN if it has another type. */
static inline int64_t kn_onnx_stated_int(const kn_onnx_node *node, const char *name,
                                         int64_t fallback) {
    const kn_onnx_attribute *attribute = kn_onnx_find_attribute(node, name);
    if (!attribute) return fallback;
    return attribute->type == KN_ATTRIBUTE_INT ? *attribute->ints.items : INT64_MIN;
}

kn_status kn_onnx_replace(const kn_onnx_matcher *work, kn_onnx_node *node,
                          const kn_onnx_operator *row, const int *inputs, int count);

/* Gives `node` the attributes and the opset of `model`. */
void kn_onnx_imitate(kn_onnx_node *node, const kn_onnx_node *model);

/* The searches of patterns.c and quantized_patterns.c. */
kn_status kn_onnx_find_composites(const kn_onnx_matcher *work, kn_onnx_node *node);
kn_status kn_onnx_find_quantized(const kn_onnx_matcher *work, kn_onnx_node *node);

/* Of quantized_patterns.c too. It goes by `uses`, so dead nodes must have been removed. */
kn_status kn_onnx_find_fake_quantization(const kn_onnx_matcher *work, kn_onnx_node *node);

#endif
