#include "ops/support.h"

kn_tensor kn_detach(kn_tensor x) {
    kn_node *node = kn_input(__func__, x);
    if (!node) return kn_failed();
    node->shape->references++;
    return kn_adopt(kn_node_new(&kn_current_context()->graph, KN_IDENTITY, node->dtype,
                                node->device, node->shape, NULL, &node, 1));
}
