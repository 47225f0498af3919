/* The backward pass: it walks the tape from its end, and each node's rule records ordinary ops
 * for its sources' gradients. */
#include "autodiff/sweep.h"

#include "autodiff/recompute.h"
#include "autodiff/terms.h"
#include "base/threads.h"
#include "tensor/submit.h"
#include "tensor/watch.h"

/* So that a custom op that applies itself for ever does not use up the stack. */
#define MAX_NESTED_SWEEPS 64

static const char op[] = "kn_backward";
static KN_THREAD_LOCAL int nested_sweeps;

static kn_gradient_rule *const rules[KN_PRIMITIVE_COUNT] = {
    [KN_IDENTITY] = kn_view_gradient,
    [KN_RESHAPE] = kn_view_gradient,
    [KN_PERMUTE] = kn_view_gradient,
    [KN_EXPAND] = kn_view_gradient,
    [KN_SLICE] = kn_slice_gradient,
    [KN_PADDED_SLICE] = kn_slice_gradient,
    [KN_REDUCE] = kn_reduce_gradient,
    [KN_GATHER] = kn_index_gradient,
    [KN_SCATTER] = kn_index_gradient,
    [KN_MATMUL] = kn_matmul_gradient,
    [KN_CONV] = kn_conv_gradient,
    [KN_CONV_INPUT_GRADIENT] = kn_conv_gradient,
    [KN_CONV_WEIGHT_GRADIENT] = kn_conv_gradient,
    [KN_TRANSFER] = kn_transfer_gradient,
};

const kn_cell *kn_cell_in_step(const kn_node *node) {
    const kn_cell *cell = kn_node_cell(node);
    if (!cell || !cell->is_variable) return cell;
    const kn_context *context = kn_current_context();
    const uint32_t first = context->births_at_step;
    return node->birth - first < context->graph.births - first ? cell : NULL;
}

bool kn_is_target(const kn_targets *targets, const kn_node *node) {
    const kn_cell *cell = kn_cell_in_step(node);
    if (cell &&
        (cell == targets->cell || (targets->all_trainable && atomic_load(&cell->is_trainable))))
        return true;
    for (int i = 0; i < targets->node_count; i++) {
        if (targets->nodes[i] == node) return true;
    }
    return false;
}

static int index_of(const kn_context *context, kn_node *node) {
    return kn_node_index(&context->sweep, kn_original_of(context, node));
}

bool kn_is_swept(const kn_context *context, kn_node *node) {
    return index_of(context, node) >= 0;
}

static bool enlist(kn_context *context, kn_node *node) {
    return kn_is_swept(context, node) ||
           (KN_PUSH(context->first_terms, -1) && kn_node_enlist(&context->sweep, node));
}

static kn_status list_dependents(kn_context *context, size_t first_taped,
                                 const kn_targets *targets) {
    for (size_t i = first_taped; i < context->tape.count; i++) {
        kn_node *node = context->tape.items[i];
        if (node->flags & KN_NODE_RECOMPUTED) continue;
        bool depends = false;
        for (int j = 0; j < kn_node_source_count(node); j++) {
            kn_node *source = kn_original_of(context, kn_node_sources(node)[j]);
            if (kn_is_target(targets, source) && !enlist(context, source)) return KN_ERROR_MEMORY;
            depends |= kn_is_swept(context, source);
        }
        if (depends && !enlist(context, node)) return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

/* Between the nodes of one op a NaN may yet be masked, so only what leaves the op counts. */
static kn_status check_gradient(kn_context *context, const kn_node *source, kn_node *gradient) {
    if (!(kn_innermost_frame(context)->watches & KN_WATCH_NAN)) return KN_OK;
    const int origin = kn_origin_of(&context->request, source);
    if (origin == context->backward_origin ||
        kn_backward_origin(origin) == context->backward_origin)
        return KN_OK;
    return kn_check_for_nan(context, gradient, context->backward_origin);
}

kn_status kn_pass_gradient(kn_context *context, kn_node *source, kn_tensor gradient,
                           const kn_node *user) {
    if (kn_is_absent(gradient) || !kn_is_swept(context, source)) return KN_OK;
    kn_node *given = kn_input(op, gradient);
    if (!given) return kn_error_status();
    KN_TRY(check_gradient(context, source, given));
    if (given->shape != source->shape || given->dtype != source->dtype) {
        const kn_shape shape = kn_ints_shape(source->shape);
        gradient =
            kn_cast(given->shape == source->shape ? gradient : kn_sum_to_shape(gradient, &shape),
                    source->dtype);
    }
    return kn_add_term(context, index_of(context, source), gradient, user) ? KN_OK
                                                                           : KN_ERROR_MEMORY;
}

/* For a composite without a rule: records its decomposition, and sweeps over that alone. */
static kn_status differentiate_decomposition(kn_context *context, const kn_node *node,
                                             const kn_composite_call *call,
                                             const kn_tensor *output_gradients,
                                             kn_tensor *input_gradients) {
    kn_tensor inputs[KN_MAX_COMPOSITE_INPUTS], outputs[KN_MAX_COMPOSITE_OUTPUTS] = {{0}};
    kn_node *wanted[KN_MAX_COMPOSITE_INPUTS] = {NULL};
    for (int i = 0; i < call->input_count; i++) {
        kn_node *source = node->source_list[i];
        inputs[i] = call->inputs[i];
        if (!kn_is_swept(context, source)) continue;
        inputs[i] = kn_emit(&(kn_node_spec){.primitive = KN_IDENTITY,
                                            .dtype = source->dtype,
                                            .sources = &source,
                                            .source_count = 1});
        wanted[i] = kn_input(op, inputs[i]);
        if (!wanted[i]) return kn_error_status();
    }
    const size_t first_taped = context->tape.count, listed = context->sweep.count;
    kn_composite_call own = *call;
    own.inputs = inputs;
    call->definition->decompose(&own, outputs);
    const kn_targets targets = {.nodes = wanted, .node_count = call->input_count};
    if (nested_sweeps == MAX_NESTED_SWEEPS) {
        return kn_report(op, KN_ERROR_UNSUPPORTED, "%s is nested in more than %d other ops",
                         call->definition->name, MAX_NESTED_SWEEPS);
    }
    nested_sweeps++;
    const kn_status status = kn_sweep(context, first_taped, &targets, outputs, output_gradients,
                                      (int)node->output_count);
    nested_sweeps--;
    KN_TRY(status);
    for (int i = 0; i < call->input_count; i++) {
        if (wanted[i] && kn_is_swept(context, wanted[i]))
            input_gradients[i] = kn_sum_terms(context, (int)wanted[i]->mark);
    }
    context->sweep.count = context->first_terms.count = listed;
    return KN_OK;
}

/* Outputs follow their composite on the tape. A read may have stored them, which a new node would
 * not know. */
static kn_tensor recorded_output(const kn_context *context, int index, kn_node *composite,
                                 int output) {
    for (size_t i = (size_t)index + 1; i < context->sweep.count; i++) {
        kn_node *node = context->sweep.items[i];
        if (node->primitive != KN_OUTPUT || node->first_source != composite) break;
        if (kn_node_attribute(node, 0) == output) return kn_handle_for(node);
    }
    return kn_output_of(composite, output);
}

static kn_status visit_composite(kn_context *context, int index, kn_node *node) {
    kn_tensor inputs[KN_MAX_COMPOSITE_INPUTS], input_gradients[KN_MAX_COMPOSITE_INPUTS] = {{0}};
    kn_tensor outputs[KN_MAX_COMPOSITE_OUTPUTS], output_gradients[KN_MAX_COMPOSITE_OUTPUTS] = {{0}};
    double settings[KN_MAX_COMPOSITE_SETTINGS] = {0};
    if (node->output_count == 1) {
        outputs[0] = kn_handle_for(node);
        output_gradients[0] = kn_sum_terms(context, index);
    } else {
        kn_term_sum sums[KN_MAX_COMPOSITE_OUTPUTS] = {0};
        for (int i = context->first_terms.items[index]; i >= 0; i = context->terms.items[i].next) {
            const kn_gradient_term *term = &context->terms.items[i];
            kn_term_sum_add(&sums[kn_node_attribute(term->user, 0)], term->value);
        }
        for (int i = 0; i < (int)node->output_count; i++) {
            outputs[i] = recorded_output(context, index, node, i);
            output_gradients[i] = kn_term_sum_total(&sums[i]);
        }
    }
    for (int i = 0; i < (int)node->listed_sources; i++) inputs[i] = kn_source_handle(node, i);
    kn_composite_call call = kn_composite_call_of(node, inputs, settings);
    for (int i = 0; i < call.input_count; i++)
        call.wanted |= (unsigned)kn_is_swept(context, node->source_list[i]) << i;
    const kn_composite *definition = kn_node_composite(node);
    if (definition->backward)
        definition->backward(&call, outputs, output_gradients, input_gradients);
    else
        KN_TRY(
            differentiate_decomposition(context, node, &call, output_gradients, input_gradients));
    for (int i = 0; i < call.input_count; i++)
        KN_TRY(kn_pass_gradient(context, node->source_list[i], input_gradients[i], node));
    return KN_OK;
}

static kn_status visit_concat(kn_context *context, const kn_node *node, kn_tensor g) {
    const int axis = (int)kn_node_attribute(node, 0);
    int64_t start = 0;
    for (uint32_t i = 0; i < node->listed_sources; i++) {
        kn_node *part = node->source_list[i];
        if (kn_is_swept(context, part))
            KN_TRY(kn_pass_gradient(context, part,
                                    kn_narrow(g, axis, start, part->shape->items[axis]), NULL));
        start += part->shape->items[axis];
    }
    return KN_OK;
}

static kn_status visit(kn_context *context, int index) {
    kn_node *node = kn_recomputed(context, context->sweep.items[index]);
    if (!node) return kn_error_status();
    if (node->primitive == KN_COMPOSITE) return visit_composite(context, index, node);
    if (node->primitive == KN_LOOP_END) return kn_differentiate_loop(context, index, node);
    if (node->primitive == KN_LOOP_STATE || node->primitive == KN_LOOP_ITEM) {
        return kn_report(
            op, KN_ERROR_UNSUPPORTED,
            "a gradient inside the body of a scan cannot go back through earlier steps; "
            "take it for a state or an item, or after the scan");
    }
    const kn_tensor g = kn_sum_terms(context, index);
    if (node->primitive == KN_LOOP_SAVED)
        return kn_pass_gradient(context, node->fixed_sources[1], g, NULL);
    if (node->primitive == KN_CHECKED)
        return kn_pass_gradient(context, node->first_source, g, NULL);
    if (node->primitive == KN_CONCAT) return visit_concat(context, node, g);
    const bool is_of_loop = node->primitive == KN_LOOP_STACK || node->primitive == KN_LOOP_LAST;
    if (node->primitive == KN_OUTPUT || is_of_loop || kn_is_plain_slice(node)) {
        return kn_add_term(context, index_of(context, node->first_source), g, node)
                   ? KN_OK
                   : KN_ERROR_MEMORY;
    }
    kn_gradient_rule *rule =
        kn_node_is_elementwise(node) ? kn_elementwise_gradient : rules[node->primitive];
    for (int i = 0; i < kn_node_source_count(node); i++) {
        kn_node *source = node->fixed_sources[i];
        if (kn_is_swept(context, source))
            KN_TRY(kn_pass_gradient(context, source, rule(node, i, g), node));
    }
    return KN_OK;
}

kn_status kn_sweep(kn_context *context, size_t first_taped, const kn_targets *targets,
                   const kn_tensor *outputs, const kn_tensor *seeds, int count) {
    const size_t first = context->sweep.count;
    KN_TRY(list_dependents(context, first_taped, targets));
    for (int i = 0; i < count; i++) {
        kn_node *output = kn_input(op, outputs[i]);
        if (!output) return kn_error_status();
        output = kn_original_of(context, output);
        if (kn_is_target(targets, output) && !enlist(context, output)) return KN_ERROR_MEMORY;
        KN_TRY(kn_pass_gradient(context, output, seeds[i], NULL));
    }
    for (size_t i = context->sweep.count; i-- > first;) {
        kn_node *node = context->sweep.items[i];
        const bool is_passed_on = (node->flags & KN_NODE_TAPED) && !kn_is_target(targets, node);
        if (!is_passed_on || context->first_terms.items[i] < 0) continue;
        /* A decomposition's own sweep stays under the composite's name. */
        if (first == 0 && kn_innermost_frame(context)->watches)
            context->backward_origin = kn_backward_origin(kn_origin_of(&context->request, node));
        KN_TRY(visit(context, (int)i));
    }
    return KN_OK;
}
