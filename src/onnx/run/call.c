/* An operator's access to its inputs and outputs, and its errors. An input is uploaded when the
 * operator wants a tensor, and read back when it wants numbers on the host. */
#include "onnx/run/run.h"

kn_tensor kn_onnx_failed(kn_onnx_call *call) {
    if (call->error)
        kn_error_raise(call->error);
    else
        call->error = kn_error_capture();
    return kn_failed();
}

kn_tensor kn_onnx_unsupported(kn_onnx_call *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kn_vfail(KN_ERROR_UNSUPPORTED, format, arguments);
    va_end(arguments);
    kn_fail(KN_ERROR_UNSUPPORTED, "unsupported: %s", kn_error_message());
    return kn_onnx_failed(call);
}

kn_tensor kn_onnx_invalid(kn_onnx_call *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kn_vfail(KN_ERROR_ARGUMENT, format, arguments);
    va_end(arguments);
    return kn_onnx_failed(call);
}

void *kn_onnx_scratch(kn_onnx_call *call, size_t count, size_t size) {
    const size_t limit = call->run->scratch_limit;
    if (limit && size && count > limit / size) kn_onnx_unsupported(call, "so much memory at load");
    void *memory = limit && call->error ? NULL : kn_onnx_take(&call->run->scratch, count, size);
    if (!memory) kn_onnx_failed(call);
    return memory;
}

const kn_onnx_value *kn_onnx_input_value(const kn_onnx_call *call, int index) {
    return &call->run->slots[index < call->input_count ? call->node->inputs[index] : 0];
}

bool kn_onnx_has_input(const kn_onnx_call *call, int index) {
    return kn_onnx_input_value(call, index)->kind != KN_ONNX_NOTHING;
}

const kn_onnx_value *kn_onnx_operand(kn_onnx_call *call, int index) {
    static const int64_t zero;
    static const kn_onnx_value harmless = {KN_ONNX_TENSOR, KN_I64, .ints = &zero, .count = 1};
    const kn_onnx_value *value = kn_onnx_input_value(call, index);
    if (value->kind == KN_ONNX_TENSOR) return value;
    kn_onnx_invalid(call, "input %d is %s", index, value->kind ? "a sequence" : "missing");
    return &harmless;
}

/* A value whose elements are all equal becomes a fill: it needs no buffer, and its number is a
 * parameter of the plan. */
kn_tensor kn_onnx_to_device(const kn_onnx_value *value, kn_device device) {
    if (!kn_is_absent(value->tensor)) return value->tensor;
    const kn_tensor_options place = {value->dtype, device};
    const char *data = kn_onnx_host_data(value);
    const bool is_exact = value->count && (value->floats || (value->ints[0] < INT64_C(1) << 53 &&
                                                             value->ints[0] > -(INT64_C(1) << 53)));
    if (is_exact && value->dtype != KN_U64 && memcmp(data, data + 8, 8 * (value->count - 1)) == 0)
        return kn_full(value->shape, value->floats ? *value->floats : (double)*value->ints, &place);
    return kn_from_data(data, kn_onnx_host_dtype(value->dtype), value->shape, &place);
}

kn_tensor kn_onnx_input(kn_onnx_call *call, int index) {
    const kn_onnx_value *value = kn_onnx_operand(call, index);
    if (call->error) return kn_onnx_failed(call);
    if (!kn_is_absent(value->tensor)) return value->tensor;
    const kn_tensor x = kn_onnx_to_device(value, call->device);
    return kn_tensor_status(x) == KN_OK ? x : kn_onnx_failed(call);
}

kn_tensor kn_onnx_optional_input(kn_onnx_call *call, int index) {
    return kn_onnx_has_input(call, index) ? kn_onnx_input(call, index) : KN_ABSENT;
}

kn_shape kn_onnx_input_shape(kn_onnx_call *call, int index) {
    return kn_onnx_operand(call, index)->shape;
}

/* A value's elements on the host, as i64 or f64. NULL means that the call has failed. */
static const void *numbers_of(kn_onnx_call *call, const kn_onnx_value *value, kn_dtype dtype) {
    const void *host = kn_onnx_host_data(value);
    if (host && dtype == kn_onnx_host_dtype(value->dtype)) return host;
    void *numbers = kn_onnx_scratch(call, value->count, 8);
    if (numbers && host)
        kn_convert(numbers, dtype, host, kn_onnx_host_dtype(value->dtype), value->count);
    if (!numbers || host || kn_read(value->tensor, dtype, numbers, value->count) == KN_OK)
        return numbers;
    kn_onnx_failed(call);
    return NULL;
}

kn_onnx_ints kn_onnx_input_ints(kn_onnx_call *call, int index) {
    if (!kn_onnx_has_input(call, index)) return (kn_onnx_ints){0};
    const kn_onnx_value *value = kn_onnx_operand(call, index);
    const int64_t *items = numbers_of(call, value, KN_I64);
    return (kn_onnx_ints){items, items ? value->count : 0};
}

kn_onnx_floats kn_onnx_input_floats(kn_onnx_call *call, int index) {
    if (!kn_onnx_has_input(call, index)) return (kn_onnx_floats){0};
    const kn_onnx_value *value = kn_onnx_operand(call, index);
    const double *items = numbers_of(call, value, KN_F64);
    return (kn_onnx_floats){items, items ? value->count : 0};
}

static const void *single_number(kn_onnx_call *call, const kn_onnx_value *value, kn_dtype dtype) {
    if (value->kind == KN_ONNX_TENSOR && value->count == 1) return numbers_of(call, value, dtype);
    kn_onnx_invalid(call, "it needs a single number, not %s",
                    value->kind == KN_ONNX_TENSOR ? KN_SHAPE_TEXT(value->shape)
                    : value->kind                 ? "a sequence"
                                                  : "nothing");
    return NULL;
}

int64_t kn_onnx_int_of(kn_onnx_call *call, const kn_onnx_value *value) {
    const int64_t *number = single_number(call, value, KN_I64);
    return number ? *number : 0;
}

int64_t kn_onnx_input_int(kn_onnx_call *call, int index, int64_t fallback) {
    if (!kn_onnx_has_input(call, index)) return fallback;
    const int64_t *number = single_number(call, kn_onnx_input_value(call, index), KN_I64);
    return number ? *number : fallback;
}

double kn_onnx_input_float(kn_onnx_call *call, int index, double fallback) {
    if (!kn_onnx_has_input(call, index)) return fallback;
    const double *number = single_number(call, kn_onnx_input_value(call, index), KN_F64);
    return number ? *number : fallback;
}

bool kn_onnx_value_of(kn_tensor x, kn_onnx_value *value) {
    const kn_node *node = kn_input("kn_onnx_forward", x);
    if (!node) return false;
    *value = (kn_onnx_value){.kind = KN_ONNX_TENSOR,
                             .dtype = node->dtype,
                             .shape = kn_ints_shape(node->shape),
                             .tensor = x,
                             .count = (size_t)node->shape->product};
    return true;
}

void kn_onnx_prepared(kn_onnx_call *call, kn_tensor results[KN_ONNX_PREPARED]) {
    const int *slots = call->node->prepared;
    for (int i = 0; i < KN_ONNX_PREPARED; i++) results[i] = call->run->slots[slots[i]].tensor;
    if (!slots[0]) kn_onnx_row(call)->prepare(call, results);
}

kn_tensor kn_onnx_apply(kn_onnx_call *call, const char *name, int opset, const kn_tensor *inputs,
                        int count) {
    /* It runs on slots of its own: nothing, the inputs, and the output. */
    kn_onnx_value *slots = kn_onnx_scratch(call, (size_t)count + 2, sizeof *slots);
    int *numbers = kn_onnx_scratch(call, (size_t)count + 1, sizeof *numbers);
    kn_onnx_node node = *call->node;
    node.row = kn_onnx_find_operator(name, opset);
    if (!node.row) return kn_onnx_unsupported(call, "%s of opset %d", name, opset);
    if (!slots || !numbers || call->error) return kn_onnx_failed(call);
    for (int i = 0; i <= count; i++) {
        numbers[i] = i + 1;
        if (i < count && !kn_is_absent(inputs[i]) && !kn_onnx_value_of(inputs[i], &slots[i + 1]))
            return kn_onnx_failed(call);
    }
    node.inputs = numbers;
    node.outputs = numbers + count;
    kn_onnx_call inner = {call->run, &node, opset, count, 1, .device = call->device};
    kn_onnx_value *outer = call->run->slots;
    call->run->slots = slots;
    const kn_tensor result = node.row->run(&inner);
    call->run->slots = outer;
    call->error = inner.error;
    if (call->error) return kn_onnx_failed(call);
    return kn_is_absent(result) ? kn_onnx_to_device(&slots[count + 1], call->device) : result;
}

bool kn_onnx_wants_output(const kn_onnx_call *call, int index) {
    return index < call->output_count && call->node->outputs[index];
}

void kn_onnx_set_output_value(kn_onnx_call *call, int index, const kn_onnx_value *value) {
    if (kn_onnx_wants_output(call, index)) call->run->slots[call->node->outputs[index]] = *value;
}

void kn_onnx_set_output(kn_onnx_call *call, int index, kn_tensor x) {
    if (kn_onnx_wants_output(call, index) &&
        !kn_onnx_value_of(x, &call->run->slots[call->node->outputs[index]]))
        kn_onnx_failed(call);
}

int kn_onnx_axis(kn_onnx_call *call, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
    kn_onnx_invalid(call, "a tensor of rank %d has no axis %lld", rank, (long long)axis);
    return 0;
}

kn_shape kn_onnx_shape(kn_onnx_call *call, kn_onnx_ints sizes) {
    if (sizes.count <= KN_MAX_RANK) return kn_shape_of(sizes.items, sizes.count);
    kn_onnx_unsupported(call, "%zu axes; a tensor has at most %d", sizes.count, KN_MAX_RANK);
    return (kn_shape){0};
}

kn_axes kn_onnx_axes(kn_onnx_call *call, kn_onnx_ints axes, int rank) {
    kn_axes result = {0};
    unsigned seen = 0;
    if (rank > KN_MAX_RANK)
        kn_onnx_unsupported(call, "%d axes; a tensor has at most %d", rank, KN_MAX_RANK);
    for (size_t i = 0; i < axes.count && !call->error; i++) {
        const int axis = kn_onnx_axis(call, axes.items[i], rank);
        if (seen & 1U << axis) kn_onnx_invalid(call, "axis %d is listed twice", axis);
        seen |= 1U << axis;
        if (!call->error) result.items[result.count++] = axis;
    }
    return call->error ? (kn_axes){0} : result;
}
