/* ONNX's sequences and optionals. The containers exist only on the host, while the tensors in them
 * may be on the device. */
#include "onnx/run/run.h"

/* A longer sequence comes only by mistake, such as splitting a large axis of a broadcast tensor. */
#define MAX_ITEMS (1 << 20)

kn_onnx_value *kn_onnx_new_sequence(kn_onnx_call *call, int output, size_t count) {
    if (count > MAX_ITEMS) kn_onnx_unsupported(call, "a sequence of %zu tensors", count);
    kn_onnx_value *items = call->error ? NULL : kn_onnx_scratch(call, count, sizeof *items);
    if (items)
        kn_onnx_set_output_value(
            call, output, &(kn_onnx_value){KN_ONNX_SEQUENCE, .items = items, .count = count});
    return items;
}

const kn_onnx_value *kn_onnx_sequence(kn_onnx_call *call, int index) {
    static const kn_onnx_value empty = {.kind = KN_ONNX_SEQUENCE};
    const kn_onnx_value *value = kn_onnx_input_value(call, index);
    if (value->kind == KN_ONNX_SEQUENCE) return value;
    kn_onnx_invalid(call, "input %d is not a sequence", index);
    return &empty;
}

static kn_tensor construct(kn_onnx_call *call) {
    kn_onnx_value *items = kn_onnx_new_sequence(call, 0, (size_t)call->input_count);
    for (int i = 0; items && i < call->input_count; i++) items[i] = *kn_onnx_operand(call, i);
    return KN_ABSENT;
}

/* Input `index` as a position among `count` items, where `last` is the highest and the default. */
static size_t position_of(kn_onnx_call *call, int index, size_t count, int64_t last) {
    const int64_t position = kn_onnx_input_int(call, index, last);
    if (position >= -(int64_t)count && position <= last)
        return (size_t)(position < 0 ? position + (int64_t)count : position);
    kn_onnx_invalid(call, "a sequence of %zu has no position %lld", count, (long long)position);
    return 0;
}

static kn_tensor at(kn_onnx_call *call) {
    const kn_onnx_value *list = kn_onnx_sequence(call, 0);
    const size_t position = position_of(call, 1, list->count, (int64_t)list->count - 1);
    return call->error ? KN_ABSENT : kn_onnx_give(call, &list->items[position]);
}

static kn_tensor insert(kn_onnx_call *call) {
    const kn_onnx_value *list = kn_onnx_sequence(call, 0);
    const size_t position = position_of(call, 2, list->count, (int64_t)list->count);
    kn_onnx_value *items = kn_onnx_new_sequence(call, 0, list->count + 1);
    for (size_t i = 0; items && i <= list->count; i++)
        items[i] = i == position ? *kn_onnx_operand(call, 1) : list->items[i - (i > position)];
    return KN_ABSENT;
}

static kn_tensor erase(kn_onnx_call *call) {
    const kn_onnx_value *list = kn_onnx_sequence(call, 0);
    const size_t position = position_of(call, 1, list->count, (int64_t)list->count - 1);
    kn_onnx_value *items = kn_onnx_new_sequence(call, 0, list->count - 1);
    for (size_t i = 0; items && i + 1 < list->count; i++)
        items[i] = list->items[i + (i >= position)];
    return KN_ABSENT;
}

static kn_tensor length(kn_onnx_call *call) {
    const int64_t count = (int64_t)kn_onnx_sequence(call, 0)->count;
    return kn_onnx_give_host(call, KN_I64, &(kn_shape){0}, &count, KN_I64);
}

static kn_tensor concat(kn_onnx_call *call) {
    const kn_onnx_value *list = kn_onnx_sequence(call, 0);
    if (!list->count) return kn_onnx_invalid(call, "the sequence is empty");
    const bool stacks = kn_onnx_int(call, "new_axis", 0);
    const int axis =
        kn_onnx_axis(call, kn_onnx_int(call, "axis", 0), list->items->shape.rank + stacks);
    kn_tensor *parts = kn_onnx_scratch(call, list->count, sizeof *parts);
    for (size_t i = 0; parts && i < list->count; i++)
        parts[i] = kn_onnx_to_device(&list->items[i], call->device);
    return (stacks ? kn_stack : kn_cat)(parts, list->count, axis);
}

static kn_tensor split(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_input(call, 0);
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", 0), shape.rank);
    const bool is_listed = kn_onnx_input_value(call, 1)->shape.rank > 0,
               drops_axis = !kn_onnx_has_input(call, 1) && !kn_onnx_int(call, "keepdims", 1);
    const kn_onnx_ints sizes = kn_onnx_input_ints(call, 1);
    const int64_t size = shape.dims[axis], each = is_listed || !sizes.count ? 1 : *sizes.items;
    if (each < 1)
        return kn_onnx_invalid(call, "it cannot make pieces of size %lld", (long long)each);
    const size_t count = is_listed ? sizes.count : (size_t)(size / each + (size % each > 0));
    kn_onnx_value *items = kn_onnx_new_sequence(call, 0, count);
    int64_t start = 0;
    for (size_t i = 0; items && i < count; i++) {
        const int64_t taken = is_listed ? sizes.items[i] : KN_MIN(each, size - start);
        if (!kn_onnx_value_of(drops_axis ? kn_select(x, axis, start)
                                         : kn_narrow(x, axis, start, taken),
                              &items[i]))
            return kn_onnx_failed(call);
        start += taken;
    }
    return start == size ? KN_ABSENT
                         : kn_onnx_invalid(call, "its sizes do not sum to %lld", (long long)size);
}

static kn_tensor optional(kn_onnx_call *call) {
    return kn_onnx_give(call, kn_onnx_input_value(call, 0));
}

static kn_tensor get_element(kn_onnx_call *call) {
    return kn_onnx_has_input(call, 0) ? optional(call)
                                      : kn_onnx_invalid(call, "the optional is empty");
}

static kn_tensor has_element(kn_onnx_call *call) {
    const int64_t has = kn_onnx_has_input(call, 0);
    return kn_onnx_give_host(call, KN_BOOL, &(kn_shape){0}, &has, KN_I64);
}

const kn_onnx_operator kn_onnx_sequence_operators[] = {
    {"ConcatFromSequence", 11, .run = concat},
    {"Optional", 15, .run = optional},
    {"OptionalGetElement", 15, .run = get_element},
    {"OptionalHasElement", 15, .run = has_element},
    {"SequenceAt", 11, .run = at},
    {"SequenceConstruct", 11, .run = construct},
    {"SequenceEmpty", 11, .run = construct},
    {"SequenceErase", 11, .run = erase},
    {"SequenceInsert", 11, .run = insert},
    {"SequenceLength", 11, .run = length},
    {"SplitToSequence", 11, split, .settings = KN_INPUT(1)},
    {0},
};
