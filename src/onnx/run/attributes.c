/* Typed access to a node's attributes by name, with defaults, for operator.h. */
#include "onnx/run/run.h"
#include "weights/weights.h"

const kn_onnx_attribute *kn_onnx_find_attribute(const kn_onnx_node *node, const char *name) {
    for (int i = 0; i < node->attribute_count; i++) {
        const kn_onnx_attribute *attribute = &node->attributes[i];
        if (*attribute->name == *name && strcmp(attribute->name, name) == 0) return attribute;
    }
    return NULL;
}

bool kn_onnx_has(const kn_onnx_call *call, const char *name) {
    return kn_onnx_find_attribute(call->node, name) != NULL;
}

const kn_onnx_attribute *kn_onnx_attribute_of(kn_onnx_call *call, const char *name,
                                              kn_onnx_attribute_type type) {
    const kn_onnx_attribute *attribute = kn_onnx_find_attribute(call->node, name);
    if (!attribute || attribute->type == type) return attribute;
    kn_onnx_invalid(call, "the attribute %s has the wrong type", name);
    return NULL;
}

int64_t kn_onnx_int(kn_onnx_call *call, const char *name, int64_t fallback) {
    const kn_onnx_attribute *attribute = kn_onnx_attribute_of(call, name, KN_ATTRIBUTE_INT);
    return attribute ? attribute->ints.items[0] : fallback;
}

double kn_onnx_float(kn_onnx_call *call, const char *name, double fallback) {
    const kn_onnx_attribute *attribute = kn_onnx_attribute_of(call, name, KN_ATTRIBUTE_FLOAT);
    return attribute ? attribute->floats.items[0] : fallback;
}

const char *kn_onnx_string(kn_onnx_call *call, const char *name, const char *fallback) {
    const kn_onnx_attribute *attribute = kn_onnx_attribute_of(call, name, KN_ATTRIBUTE_STRING);
    return attribute ? attribute->strings.items[0] : fallback;
}

kn_onnx_ints kn_onnx_int_list(kn_onnx_call *call, const char *name) {
    const kn_onnx_attribute *attribute = kn_onnx_attribute_of(call, name, KN_ATTRIBUTE_INTS);
    return attribute ? attribute->ints : (kn_onnx_ints){0};
}

kn_onnx_floats kn_onnx_float_list(kn_onnx_call *call, const char *name) {
    const kn_onnx_attribute *attribute = kn_onnx_attribute_of(call, name, KN_ATTRIBUTE_FLOATS);
    return attribute ? attribute->floats : (kn_onnx_floats){0};
}

kn_onnx_strings kn_onnx_string_list(kn_onnx_call *call, const char *name) {
    const kn_onnx_attribute *attribute = kn_onnx_attribute_of(call, name, KN_ATTRIBUTE_STRINGS);
    return attribute ? attribute->strings : (kn_onnx_strings){0};
}

int kn_onnx_choice(kn_onnx_call *call, const char *name, const char *const *choices) {
    const char *text = kn_onnx_string(call, name, choices[0]);
    for (int i = 0; choices[i]; i++) {
        if (strcmp(text, choices[i]) == 0) return i;
    }
    kn_onnx_unsupported(call, "%s \"%s\"", name, KN_PRINTABLE(text));
    return 0;
}

kn_dtype kn_onnx_dtype(kn_onnx_call *call, const char *name, kn_dtype fallback) {
    if (!kn_onnx_has(call, name)) return fallback;
    const kn_onnx_element element = kn_onnx_element_of(kn_onnx_int(call, name, 0));
    if (element.bits >= 8) return element.dtype;
    kn_onnx_unsupported(call, "the type %s", element.name);
    return fallback;
}

kn_onnx_ints kn_onnx_moved_ints(kn_onnx_call *call, const char *name, int opset, int index) {
    return call->opset < opset ? kn_onnx_int_list(call, name) : kn_onnx_input_ints(call, index);
}
