/* Records the primitives of a loop. */
#include "ops/loop/loop.h"

#include "base/settings.h"
#include "ops/loop/body.h"

int kn_open_loop_depth(void) {
    const kn_frame *frame = kn_innermost_frame(kn_current_context());
    int depth = 0;
    for (const kn_open_loop *loop = frame ? frame->loop : NULL; loop; loop = loop->outer) depth++;
    return depth;
}

kn_status kn_check_loop_depth(const char *op, const kn_node *outer) {
    if (kn_node_loop_depth(outer) < KN_MAX_LOOP_DEPTH) return KN_OK;
    return kn_report(op, KN_ERROR_UNSUPPORTED, "loops nest at most %d deep", KN_MAX_LOOP_DEPTH);
}

static bool can_bind(const kn_node *node, int64_t times) {
    const kn_limits *limits = &kn_device_by_id(node->device)->limits;
    const size_t asked = kn_max_binding_bytes();
    const uint64_t bytes = KN_MIN(limits->max_binding_bytes, asked ? asked : UINT64_MAX);
    const unsigned size = KN_MAX(limits->storage_bytes[kn_compute_dtype(node->dtype)], 1);
    return (uint64_t)node->shape->product <= bytes / size / (uint64_t)times;
}

bool kn_can_stack(const kn_node *node, int64_t trips) {
    return node->shape->count < KN_MAX_RANK && can_bind(node, trips);
}

static kn_tensor first_node(const kn_open_loop *loop) {
    kn_node *outer = loop->outer ? kn_input(loop->op, loop->outer->trip) : NULL;
    if (loop->outer &&
        (!outer || kn_check_loop_depth(loop->op, outer) != KN_OK ||
         !kn_same_device(loop->op, outer, &(kn_node){.device = (uint8_t)loop->device})))
        return kn_failed();
    return kn_emit(&(kn_node_spec){.primitive = KN_LOOP,
                                   .dtype = KN_I32,
                                   .device = loop->device,
                                   .shape = &(kn_shape){1, {loop->trips}},
                                   .sources = &outer,
                                   .source_count = outer != NULL});
}

void kn_loop_begin(kn_open_loop *loop, const char *op, int device, int64_t trips) {
    kn_frame *frame = kn_innermost_frame(kn_current_context());
    *loop = (kn_open_loop){
        .outer = frame ? frame->loop : NULL, .op = op, .trips = trips, .device = device};
    loop->trip = first_node(loop);
    if (frame) frame->loop = loop;
}

/* The loop's node and that of `x`. */
static bool look_up(const kn_open_loop *loop, kn_tensor x, kn_node *nodes[2]) {
    nodes[0] = kn_input(loop->op, loop->trip);
    nodes[1] = nodes[0] ? kn_input(loop->op, x) : NULL;
    return nodes[1] && kn_same_device(loop->op, nodes[0], nodes[1]);
}

kn_tensor kn_loop_state(kn_open_loop *loop, kn_tensor first) {
    kn_node *sources[2];
    if (!look_up(loop, first, sources)) return kn_failed();
    /* The gradient needs the state of every trip. */
    loop->is_oversize |=
        kn_is_recording() ? !kn_can_stack(sources[1], loop->trips) : !can_bind(sources[1], 1);
    const kn_shape shape = kn_ints_shape(sources[1]->shape);
    return kn_emit(&(kn_node_spec){.primitive = KN_LOOP_STATE,
                                   .dtype = sources[1]->dtype,
                                   .shape = &shape,
                                   .sources = sources,
                                   .source_count = 2});
}

static kn_tensor along_axis(int primitive, kn_node *const sources[2], const kn_shape *shape,
                            kn_loop_axis along) {
    return kn_emit(&(kn_node_spec){.primitive = primitive,
                                   .dtype = sources[1]->dtype,
                                   .shape = shape,
                                   .attributes = (int64_t[]){along.axis, along.is_reversed},
                                   .attribute_count = 2,
                                   .sources = sources,
                                   .source_count = 2});
}

kn_tensor kn_loop_item(kn_open_loop *loop, kn_tensor sequence, kn_loop_axis along) {
    kn_node *sources[2];
    if (!look_up(loop, sequence, sources)) return kn_failed();
    loop->is_oversize |= !can_bind(sources[1], 1);
    const kn_ints *whole = sources[1]->shape;
    kn_shape shape = {.rank = whole->count - 1};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = whole->items[i + (i >= along.axis)];
    return along_axis(KN_LOOP_ITEM, sources, &shape, along);
}

kn_tensor kn_stacked(kn_node *end, kn_node *value, kn_loop_axis along) {
    kn_shape shape = {.rank = value->shape->count + 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] =
            i == along.axis ? end->shape->items[0] : value->shape->items[i - (i > along.axis)];
    if (!kn_check_shape("kn_scan", &shape)) return kn_failed();
    return along_axis(KN_LOOP_STACK, (kn_node *[]){end, value}, &shape, along);
}

static void add_result(kn_open_loop *loop, kn_loop_result result) {
    if (KN_PUSH(loop->results, result)) return;
    loop->lacks_memory = true;
    if (result.place) *result.place = kn_failed();
}

void kn_loop_carry(kn_open_loop *loop, kn_tensor state, kn_tensor next, kn_tensor *last) {
    add_result(loop, (kn_loop_result){.state = state, .value = next, .place = last});
}

void kn_loop_stack(kn_open_loop *loop, kn_tensor value, kn_loop_axis along, kn_tensor *stacked) {
    add_result(loop, (kn_loop_result){.value = value, .along = along, .place = stacked});
}

/* Lists the sources of the KN_LOOP_END, and returns the number of states, or -1. */
static int64_t list_results(kn_open_loop *loop, kn_node_list *sources) {
    kn_node *nodes[2];
    int64_t states = 0;
    sources->count = 0;
    if (!look_up(loop, loop->trip, nodes) || !kn_node_list_push(sources, nodes[0])) return -1;
    for (int stacks = 0; stacks < 2; stacks++) {
        for (size_t i = 0; i < loop->results.count; i++) {
            const kn_loop_result *result = &loop->results.items[i];
            if (kn_is_absent(result->state) != stacks) continue;
            if (!stacks &&
                !(look_up(loop, result->state, nodes) && kn_node_list_push(sources, nodes[1])))
                return -1;
            if (!look_up(loop, result->value, nodes) || !kn_node_list_push(sources, nodes[1]))
                return -1;
            states += !stacks;
            loop->is_oversize |= stacks && !can_bind(nodes[1], loop->trips);
        }
    }
    return states;
}

static kn_tensor last_of(kn_node *end, int64_t state) {
    const kn_node *like = end->source_list[1 + 2 * state];
    const kn_shape shape = kn_ints_shape(like->shape);
    return kn_emit(&(kn_node_spec){.primitive = KN_LOOP_LAST,
                                   .dtype = like->dtype,
                                   .shape = &shape,
                                   .attributes = &state,
                                   .attribute_count = 1,
                                   .sources = &end,
                                   .source_count = 1});
}

static kn_status record_results(kn_open_loop *loop) {
    kn_context *context = kn_current_context();
    if (loop->lacks_memory) return kn_report(loop->op, KN_ERROR_MEMORY, "out of host memory");
    const int64_t states = list_results(loop, &context->operands);
    if (states < 0) return kn_error_status();
    if (loop->is_oversize) return kn_loop_unroll(loop);
    /* Its type puts it on the tape. */
    kn_node *end = kn_record(&(kn_node_spec){.primitive = KN_LOOP_END,
                                             .dtype = KN_F32,
                                             .attributes = &states,
                                             .attribute_count = 1,
                                             .sources = context->operands.items,
                                             .source_count = context->operands.count});
    if (!end) return KN_ERROR_MEMORY;
    int64_t state = 0, stack = 1 + 2 * states;
    for (size_t i = 0; i < loop->results.count; i++) {
        const kn_loop_result *result = &loop->results.items[i];
        const bool is_stacked = kn_is_absent(result->state);
        if (result->place) {
            *result->place = is_stacked ? kn_stacked(end, end->source_list[stack], result->along)
                                        : last_of(end, state);
        }
        *(is_stacked ? &stack : &state) += 1;
    }
    kn_node_release(&context->graph, end);
    return KN_OK;
}

kn_status kn_loop_end(kn_open_loop *loop) {
    kn_context *context = kn_current_context();
    for (size_t i = context->frames.count; i-- > 0 && context->frames.items[i].loop == loop;)
        context->frames.items[i].loop = loop->outer;
    const kn_status status = record_results(loop);
    for (size_t i = 0; status != KN_OK && i < loop->results.count; i++) {
        if (loop->results.items[i].place) *loop->results.items[i].place = kn_failed();
    }
    kn_free(loop->results.items);
    return status;
}
