/* Runs a composite's decomposition on placeholders, for the compiler. */
#include "base/shape.h"
#include "tensor/call.h"
#include "tensor/submit.h"

kn_composite_call kn_composite_call_of(const kn_node *composite, const kn_tensor *inputs,
                                       double *settings) {
    const kn_ints *attributes = composite->attributes;
    memcpy(settings, attributes->items + 1, (size_t)(attributes->count - 1) * sizeof *settings);
    return (kn_composite_call){inputs, (int)composite->listed_sources, settings};
}

static kn_status decompose(const kn_node *composite, kn_expansion *expansion) {
    const kn_composite *definition = kn_node_composite(composite);
    kn_tensor inputs[KN_MAX_COMPOSITE_INPUTS], outputs[KN_MAX_COMPOSITE_OUTPUTS] = {{0}};
    double settings[KN_MAX_COMPOSITE_SETTINGS] = {0};
    for (uint32_t i = 0; i < composite->listed_sources; i++) {
        const kn_node *source = composite->source_list[i];
        const kn_shape shape = kn_ints_shape(source->shape);
        expansion->placeholders[i] = kn_record(&(kn_node_spec){.primitive = KN_LEAF,
                                                               .dtype = source->dtype,
                                                               .device = source->device,
                                                               .shape = &shape});
        if (!expansion->placeholders[i]) return KN_ERROR_MEMORY;
        inputs[i] = kn_handle_for(expansion->placeholders[i]);
    }
    const kn_composite_call call = kn_composite_call_of(composite, inputs, settings);
    definition->decompose(&call, outputs);
    for (uint32_t i = 0; i < composite->output_count; i++) {
        kn_node *output = kn_input(definition->name, outputs[i]);
        if (!output) return kn_error_status();
        expansion->outputs[i] = kn_node_retain(output);
    }
    const kn_node *first = expansion->outputs[0];
    if (first && (first->shape != composite->shape || first->dtype != composite->dtype)) {
        return kn_report(definition->name, KN_ERROR_SHAPE,
                         "its decomposition gives %s %s, not what it declared",
                         kn_dtype_name(first->dtype),
                         kn_describe_dims(first->shape->items, first->shape->count).text);
    }
    return KN_OK;
}

kn_status kn_expand_composite(const kn_node *composite, kn_expansion *expansion) {
    const kn_scope scope = kn_enter_op(kn_node_composite(composite)->name);
    if (!scope.depth) return KN_ERROR_MEMORY;
    kn_innermost_frame(kn_current_context())->records = false;
    const kn_status status = decompose(composite, expansion);
    kn_scope_close(scope);
    return status;
}
