/* Custom ops. Each is registered as a composite that calls the user's callbacks, and that a back
 * end claims if the user gave a kernel for it. */
#include "kernel/custom.h"

#include "base/text.h"
#include "ops/loop/loop.h"
#include "ops/support.h"

_Static_assert(KN_MAX_CUSTOM_INPUTS <= KN_MAX_COMPOSITE_INPUTS &&
                   KN_MAX_CUSTOM_OUTPUTS <= KN_MAX_COMPOSITE_OUTPUTS &&
                   KN_MAX_CUSTOM_SETTINGS <= KN_MAX_COMPOSITE_SETTINGS,
               "a custom op must fit a composite");

struct kn_custom_op {
    kn_composite composite;
    kn_custom_kernels kernels;
    const kn_custom_op *older;
};

/* Keeps every op reachable, so that leak checkers stay quiet. */
static _Atomic(const kn_custom_op *) newest_op;

static const kn_custom_op_options *options_of(const kn_composite_call *call) {
    return &((const kn_custom_kernels *)call->definition->claim_definition)->options;
}

static kn_custom_call public_call(const kn_composite_call *call) {
    return (kn_custom_call){call->inputs,           (size_t)call->input_count,
                            call->settings,         (size_t)call->setting_count,
                            options_of(call)->user, call->wanted};
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_custom_call own = public_call(call);
    if (options_of(call)->forward) {
        options_of(call)->forward(&own, outputs);
        return;
    }
    outputs[0] = KN_REFUSE(call->definition->name, KN_ERROR_UNSUPPORTED,
                           "it has no kernel that takes these tensors on %s; give it a `forward`",
                           kn_device_name(kn_tensor_device(call->inputs[0])));
}

static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    const kn_custom_call own = public_call(call);
    const char *name = call->definition->name;
    if (options_of(call)->backward)
        options_of(call)->backward(&own, outputs, output_gradients, input_gradients);
    for (int i = 0; i < call->input_count; i++) {
        if (!((call->wanted >> i) & 1U)) continue;
        if (!options_of(call)->backward) {
            input_gradients[i] = KN_REFUSE(name, KN_ERROR_UNSUPPORTED,
                                           "%s has no gradient; give it a `backward`", name);
        }
        const kn_node *input = kn_input(name, call->inputs[i]);
        const kn_node *given =
            kn_is_absent(input_gradients[i]) ? NULL : kn_input(name, input_gradients[i]);
        if (!input || !given || (given->shape == input->shape && given->device == input->device))
            continue;
        input_gradients[i] = KN_REFUSE(
            name, KN_ERROR_SHAPE, "the gradient of %s for input %d is %s on %s, not %s on %s", name,
            i, KN_NODE_SHAPE_TEXT(given), kn_device_name((kn_device){given->device}),
            KN_NODE_SHAPE_TEXT(input), kn_device_name((kn_device){input->device}));
    }
}

static const char *append_text(char **end, const char *text) {
    if (!text) return NULL;
    const size_t size = strlen(text) + 1;
    *end += size;
    return memcpy(*end - size, text, size);
}

const kn_custom_op *kn_custom_op_register(const char *name, const kn_custom_op_options *options) {
    const char *fault = NULL;
    if (!name || !*name)
        fault = "the op needs a name";
    else if (!options || !(options->forward || options->cpu || options->wgsl || options->cuda))
        fault = "the op needs a `forward` or a kernel";
    else if (options->output_count > KN_MAX_CUSTOM_OUTPUTS)
        fault = "`output_count` is above KN_MAX_CUSTOM_OUTPUTS";
    if (fault) {
        kn_report(__func__, KN_ERROR_ARGUMENT, "%s", fault);
        return NULL;
    }
    const size_t text_bytes = strlen(name) + (options->wgsl ? strlen(options->wgsl) : 0) +
                              (options->cuda ? strlen(options->cuda) : 0) + 3;
    kn_custom_op *op = kn_alloc(1, sizeof *op + text_bytes);
    if (!op) return NULL;
    char *end = (char *)(op + 1);
    op->kernels = (kn_custom_kernels){append_text(&end, name), *options};
    op->kernels.options.wgsl = append_text(&end, options->wgsl);
    op->kernels.options.cuda = append_text(&end, options->cuda);
    op->kernels.options.output_count = KN_MAX(options->output_count, 1);
    op->composite =
        (kn_composite){.name = op->kernels.name,
                       .decompose = decompose,
                       .backward = options->backward || !options->forward ? backward : NULL,
                       .claim = KN_CLAIM_CUSTOM,
                       .claim_definition = &op->kernels};
    op->older = atomic_exchange(&newest_op, op);
    return op;
}

static kn_status declare_outputs(const kn_custom_op *op, const kn_custom_call *call,
                                 kn_output_type *types) {
    const char *name = op->kernels.name;
    const kn_custom_op_options *options = &op->kernels.options;
    for (size_t i = 0; i < call->input_count; i++) {
        if (!kn_input(name, call->inputs[i])) return kn_error_status();
    }
    const kn_tensor first = call->inputs[0];
    kn_custom_type declared[KN_MAX_CUSTOM_OUTPUTS];
    for (size_t i = 0; i < options->output_count; i++)
        declared[i] = (kn_custom_type){kn_tensor_dtype(first), kn_tensor_shape(first)};
    const char *refusal = options->describe ? options->describe(call, declared) : NULL;
    if (refusal) return kn_report(name, KN_ERROR_ARGUMENT, "%s", refusal);
    for (size_t i = 0; i < options->output_count; i++) {
        if (!kn_check_shape(name, &declared[i].shape) ||
            !kn_check_dtype(name, kn_tensor_device(first).id, declared[i].dtype)) {
            return kn_error_status();
        }
        types[i] = (kn_output_type){declared[i].dtype, declared[i].shape};
    }
    return KN_OK;
}

static kn_status check_counts(const kn_custom_op *op, const kn_custom_call *call,
                              const kn_tensor *outputs, size_t output_count) {
    if (!op) return kn_report("kn_custom_apply", KN_ERROR_ARGUMENT, "the op is NULL");
    const char *name = op->kernels.name;
    if (!call->inputs || !call->input_count || call->input_count > KN_MAX_CUSTOM_INPUTS)
        return kn_report(name, KN_ERROR_ARGUMENT, "needs 1 to %d inputs", KN_MAX_CUSTOM_INPUTS);
    if (call->setting_count > KN_MAX_CUSTOM_SETTINGS || (call->setting_count && !call->settings)) {
        return kn_report(name, KN_ERROR_ARGUMENT, "`settings` is NULL, or longer than %d",
                         KN_MAX_CUSTOM_SETTINGS);
    }
    if (outputs && output_count == op->kernels.options.output_count) return KN_OK;
    return kn_report(name, KN_ERROR_ARGUMENT, "has %zu outputs, but there is room for %zu",
                     op->kernels.options.output_count, outputs ? output_count : 0);
}

/* A decomposition's index checks do not reach the plan. So an op with an integer input records its
 * `forward` once more, for those checks alone, and that input passes through them. */
static void check_indices(const kn_custom_op *op, const kn_custom_call *call, kn_tensor *inputs) {
    kn_context *context = kn_current_context();
    size_t first = 0;
    while (first < call->input_count && !kn_dtype_is_integer(kn_tensor_dtype(inputs[first])))
        first++;
    if (first == call->input_count || !op->kernels.options.forward || context->is_planning) return;
    const kn_scope scope =
        kn_scope_open_with(&(kn_scope_options){.no_grad = true, .autocast = KN_F32});
    kn_node_list checks = {0};
    context->noted_checks = &checks;
    context->is_planning = true;
    context->marks_in_use++;
    op->kernels.options.forward(call, (kn_tensor[KN_MAX_CUSTOM_OUTPUTS]){{0}});
    context->marks_in_use--;
    context->is_planning = false;
    context->noted_checks = NULL;
    kn_tensor integers = inputs[first];
    const int depth = kn_open_loop_depth();
    for (size_t i = 0; i < checks.count; i++) {
        const kn_node *check = checks.items[i];
        /* A scan of its own has passed the checks of its body on. */
        if (kn_node_loop_depth(check) <= depth)
            integers = kn_under_check(integers, check->attributes->items,
                                      kn_handle_for(check->fixed_sources[1]));
        kn_node_release(&context->graph, checks.items[i]);
    }
    kn_free(checks.items);
    inputs[first] = kn_scope_return(scope, integers);
}

kn_status kn_custom_apply_many(const kn_custom_op *op, const kn_tensor *inputs, size_t input_count,
                               const double *settings, size_t setting_count, kn_tensor *outputs,
                               size_t output_count) {
    const kn_custom_call call = {
        inputs, input_count, settings, setting_count, op ? op->kernels.options.user : NULL, 0};
    kn_output_type types[KN_MAX_CUSTOM_OUTPUTS];
    kn_status status = check_counts(op, &call, outputs, output_count);
    if (op && status == KN_OK) status = declare_outputs(op, &call, types);
    if (!op || status != KN_OK) {
        const kn_tensor failed = kn_failed();
        for (size_t i = 0; outputs && i < KN_MIN(output_count, KN_MAX_CUSTOM_OUTPUTS); i++)
            outputs[i] = failed;
        return status;
    }
    const kn_scope scope = kn_enter_op(op->kernels.name);
    kn_tensor checked[KN_MAX_CUSTOM_INPUTS];
    memcpy(checked, inputs, input_count * sizeof *inputs);
    check_indices(op, &call, checked);
    kn_apply_composite(&(kn_composite_use){.definition = &op->composite,
                                           .inputs = checked,
                                           .input_count = (int)input_count,
                                           .settings = settings,
                                           .setting_count = (int)setting_count,
                                           .output_count = (int)output_count,
                                           .types = types},
                       outputs);
    kn_scope_return_many(scope, outputs, output_count);
    for (size_t i = 0; i < output_count; i++) KN_TRY(kn_tensor_status(outputs[i]));
    return KN_OK;
}

kn_tensor kn_custom_apply(const kn_custom_op *op, const kn_tensor *inputs, size_t input_count,
                          const double *settings, size_t setting_count) {
    kn_tensor output = KN_ABSENT;
    kn_custom_apply_many(op, inputs, input_count, settings, setting_count, &output, 1);
    return output;
}
