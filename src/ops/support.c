/* The argument checks that most ops make, and the recording of composites. */
#include "ops/support.h"

bool kn_check_axis(const char *op, int rank, int64_t axis, int *result) {
    const int64_t count = KN_MAX(rank, 1);
    *result = (int)(axis < 0 ? axis + count : axis);
    if (axis >= -count && axis < count) return true;
    kn_report(op, KN_ERROR_ARGUMENT, "a tensor of rank %d has no axis %lld", rank, (long long)axis);
    return false;
}

bool kn_check_axes(const char *op, int rank, const kn_axes *axes, unsigned *result) {
    *result = 0;
    if (axes->count < 0 || axes->count > KN_MAX_RANK) {
        kn_report(op, KN_ERROR_ARGUMENT, "the list of axes is invalid, or longer than %d",
                  KN_MAX_RANK);
        return false;
    }
    for (int i = 0; i < axes->count; i++) {
        int axis;
        if (!kn_check_axis(op, rank, axes->items[i], &axis)) return false;
        if (*result & (1U << axis)) {
            kn_report(op, KN_ERROR_ARGUMENT, "axis %d is listed twice", axis);
            return false;
        }
        *result |= 1U << axis;
    }
    return true;
}

bool kn_check_shape(const char *op, const kn_shape *shape) {
    if (kn_shape_count(*shape) >= 0) return true;
    kn_report(op, KN_ERROR_SHAPE,
              "%s is not a shape: sizes must not be negative, or multiply to over 2^56",
              KN_SHAPE_TEXT(*shape));
    return false;
}

bool kn_check_floating(const char *op, const kn_node *node) {
    if (kn_dtype_is_float(node->dtype)) return true;
    kn_report(op, KN_ERROR_TYPE, "needs a floating-point tensor, not %s; use kn_cast",
              kn_dtype_name(node->dtype));
    return false;
}

bool kn_check_dtype(const char *op, int device, kn_dtype dtype) {
    if (!kn_dtype_is_valid(dtype)) {
        kn_report(op, KN_ERROR_TYPE, "%d is not a type", (int)dtype);
        return false;
    }
    const kn_open_device *open = kn_device_by_id(device);
    if (open->limits.storage_bytes[dtype]) return true;
    kn_report(op, KN_ERROR_UNSUPPORTED, "%s has no %s; use f32, or the cpu", open->name,
              kn_dtype_name(dtype));
    return false;
}

static kn_node *record_composite(const kn_composite_use *use) {
    const char *op = use->definition->name;
    kn_node *sources[KN_MAX_COMPOSITE_INPUTS] = {NULL};
    for (int i = 0; i < use->input_count; i++) {
        sources[i] = kn_input(op, use->inputs[i]);
        if (!sources[i] || !kn_same_device(op, sources[0], sources[i])) return NULL;
    }
    if (!sources[0]) return NULL;
    kn_dtype dtype = use->dtype ? use->dtype : sources[0]->dtype;
    /* The node is taped if any output is floating-point. */
    for (int i = 0; use->types && i < use->output_count; i++) {
        if (i == 0 || kn_dtype_is_float(use->types[i].dtype)) dtype = use->types[i].dtype;
    }
    int64_t attributes[KN_MAX_COMPOSITE_ATTRIBUTES];
    const int count =
        kn_composite_attributes(use->definition, use->settings, use->setting_count, use->types,
                                use->types ? use->output_count : 0, attributes);
    kn_node *node =
        kn_record(&(kn_node_spec){.primitive = KN_COMPOSITE,
                                  .dtype = dtype,
                                  .shape = use->types ? &use->types[0].shape : use->shape,
                                  .attributes = attributes,
                                  .attribute_count = count,
                                  .sources = sources,
                                  .source_count = (size_t)use->input_count});
    if (node) node->output_count = (uint32_t)use->output_count;
    return node;
}

kn_tensor kn_output_of(kn_node *composite, int index) {
    const kn_output_type type = kn_composite_output(composite, index);
    return kn_emit(&(kn_node_spec){.primitive = KN_OUTPUT,
                                   .dtype = type.dtype,
                                   .shape = &type.shape,
                                   .attributes = (int64_t[]){index},
                                   .attribute_count = 1,
                                   .sources = &composite,
                                   .source_count = 1});
}

void kn_apply_composite(const kn_composite_use *use, kn_tensor *outputs) {
    kn_node *node = record_composite(use);
    if (use->output_count == 1) {
        outputs[0] = kn_adopt(node);
        return;
    }
    for (int i = 0; i < use->output_count; i++)
        outputs[i] = node ? kn_output_of(node, i) : kn_failed();
    kn_node_release(&kn_current_context()->graph, node);
}

kn_tensor kn_composite_result(kn_composite_use use) {
    kn_tensor output;
    use.output_count = 1;
    kn_apply_composite(&use, &output);
    return output;
}
