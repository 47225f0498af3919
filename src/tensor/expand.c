/* Runs a composite's decomposition on placeholders, for the compiler. */
#include "base/shape.h"
#include "tensor/call.h"
#include "tensor/submit.h"

kn_composite_call kn_composite_call_of(const kn_node *composite, const kn_tensor *inputs,
                                       double *settings) {
    return (kn_composite_call){.definition = kn_node_composite(composite),
                               .inputs = inputs,
                               .input_count = (int)composite->listed_sources,
                               .settings = settings,
                               .setting_count = kn_composite_settings(composite, settings)};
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
        const kn_output_type type = kn_composite_output(composite, (int)i);
        const kn_shape shape = kn_ints_shape(output->shape);
        if (output->dtype == type.dtype && kn_shape_equal(shape, type.shape)) continue;
        return kn_report(
            definition->name, KN_ERROR_SHAPE,
            "its decomposition gives %s %s for output %u, not the %s %s that it declared",
            kn_dtype_name(output->dtype), KN_SHAPE_TEXT(shape), i, kn_dtype_name(type.dtype),
            KN_SHAPE_TEXT(type.shape));
    }
    return KN_OK;
}

kn_status kn_expand_composite(const kn_node *composite, kn_expansion *expansion) {
    const kn_scope scope = kn_enter_op(kn_node_composite(composite)->name);
    if (!scope.depth) return KN_ERROR_MEMORY;
    kn_context *context = kn_current_context();
    const kn_error *earlier = context->step_error;
    kn_frame *frame = kn_innermost_frame(context);
    frame->records = false;
    frame->loop = NULL;
    frame->segment = frame->watches = 0;
    frame->autocast = KN_DTYPE_DEFAULT;
    kn_status status = decompose(composite, expansion);
    /* No output need carry such a failure, yet the plan must neither commit nor be cached. */
    if (status == KN_OK && context->step_error != earlier)
        status = kn_error_raise(context->step_error);
    frame = kn_innermost_frame(context);
    if (status == KN_OK && frame && frame->op_lacked_memory)
        status = kn_report(frame->op, KN_ERROR_MEMORY, "out of memory");
    kn_scope_close(scope);
    return status;
}
