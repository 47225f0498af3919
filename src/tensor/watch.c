/* Gives each recorded node its origin, and for NaN detection runs each op as it is called. */
#include "tensor/watch.h"

#include "base/settings.h"
#include "base/shape.h"
#include "runtime/host_time.h"
#include "runtime/profile.h"
#include "runtime/queue_order.h"
#include "tensor/call.h"
#include "tensor/submit.h"

uint8_t kn_default_watches(void) {
    if (kn_detects_nan()) return KN_WATCH_ORIGINS | KN_WATCH_NAN;
    return kn_times_kernels() ? KN_WATCH_ORIGINS : 0;
}

static int current_origin(const kn_context *context, const kn_node *node) {
    if (context->backward_origin != KN_NO_ORIGIN) return context->backward_origin;
    if (context->imported_origin != KN_NO_ORIGIN) return context->imported_origin;
    const kn_frame *frame = kn_innermost_frame(context);
    char op[64], place[KN_MODULE_PATH_CAPACITY + 72];
    kn_node_name(node, op, sizeof op);
    kn_describe_place(op, place, sizeof place);
    return kn_origin_number(frame->op ? frame->op : op, place);
}

bool kn_note_origin(kn_context *context, const kn_node *node) {
    /* Naming a node takes longer than recording it, so the profile leaves that time out. */
    const kn_host_phase outer = kn_enter_host_phase(KN_HOST_UNTIMED);
    const bool is_noted =
        kn_pointer_map_put(&context->request.origins, node, current_origin(context, node));
    kn_enter_host_phase(outer == KN_HOST_UNTIMED ? KN_HOST_RECORDING : outer);
    return is_noted;
}

kn_node *kn_without_origin(kn_context *context, kn_node *node) {
    kn_pointer_map *origins = &context->request.origins;
    if (!node || kn_pointer_map_get(origins, node) < 0 ||
        kn_pointer_map_put(origins, node, KN_NO_ORIGIN))
        return node;
    kn_node_release(&context->graph, node);
    return NULL;
}

/* Takes the reference to `source` over. */
static kn_node *derive(kn_context *context, kn_node *source, kn_node_spec spec) {
    kn_node *const sources[] = {source, source};
    spec.sources = sources;
    spec.source_count = (size_t)kn_primitives[spec.primitive].sources;
    kn_node *node = source ? kn_record(&spec) : NULL;
    kn_node_release(&context->graph, source);
    return node;
}

static kn_status find_nan(kn_context *context, kn_node *node, int32_t *has_nan) {
    const kn_shape ones = {node->shape->count, {1, 1, 1, 1, 1, 1, 1, 1}};
    kn_node *flag = kn_node_retain(node);
    flag = derive(context, flag, (kn_node_spec){.primitive = KN_OP_NE, .dtype = KN_BOOL});
    flag = derive(context, flag, (kn_node_spec){.primitive = KN_OP_CAST, .dtype = KN_I32});
    flag = derive(context, flag,
                  (kn_node_spec){.primitive = KN_REDUCE,
                                 .dtype = KN_I32,
                                 .shape = &ones,
                                 .attributes = (int64_t[]){KN_OP_MAX},
                                 .attribute_count = 1});
    if (!flag) return KN_ERROR_MEMORY;
    kn_status status = kn_submit(context, &flag, 1, KN_SUBMIT_WAITS);
    if (status == KN_OK) status = kn_download_buffer(flag->stored, KN_I32, has_nan, 1);
    kn_node_release(&context->graph, flag);
    return status;
}

kn_status kn_check_for_nan(kn_context *context, kn_node *node, int origin) {
    if (!kn_dtype_is_float(node->dtype) || node->primitive == KN_PADDED_SLICE ||
        !kn_node_is_storable(node) || !node->shape->product ||
        (node->flags & KN_NODE_WITHOUT_NAN)) {
        return KN_OK;
    }
    int32_t has_nan = 0;
    KN_TRY(find_nan(context, node, &has_nan));
    if (!has_nan) {
        node->flags |= KN_NODE_WITHOUT_NAN;
        return KN_OK;
    }
    return kn_fail(KN_ERROR_NAN, "%s: the first NaN is in its result, of shape %s",
                   node->primitive == KN_LEAF && !origin ? "stored data" : kn_origin_text(origin),
                   kn_describe_dims(node->shape->items, node->shape->count).text);
}
