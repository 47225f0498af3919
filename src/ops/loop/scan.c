/* kn_scan: checks a user's recurrence, and records it as a loop. */
#include "ops/loop/body.h"
#include "ops/shape/slicing.h"
#include "tensor/watch.h"

#define MAX_TENSORS 4096
#define MAX_STEPS INT32_MAX

static const char op[] = "kn_scan";

typedef struct scan_call {
    const kn_scan_tensors *given;
    kn_scan_options options;
    int device;
    /* The body's three arrays; the states as it got them; and the last states, then the stacks. */
    kn_tensor *states, *items, *outputs, *before, *results;
} scan_call;

/* `rank` is that of the sequence or of the stacked output. */
static bool find_axis(const scan_call *call, int rank, kn_loop_axis *along) {
    along->is_reversed = call->options.reverse;
    if (rank >= 1 && rank <= KN_MAX_RANK)
        return kn_check_axis(op, rank, call->options.axis, &along->axis);
    kn_report(op, KN_ERROR_SHAPE, "a sequence or a stacked output needs 1 to %d axes, not %d",
              KN_MAX_RANK, rank);
    return false;
}

static kn_status count_steps(scan_call *call) {
    const kn_scan_tensors *given = call->given;
    int64_t *steps = &call->options.steps;
    for (size_t i = 0; i < given->sequence_count; i++) {
        const kn_node *node = kn_input(op, given->sequences[i]);
        kn_loop_axis along;
        if (!node || !find_axis(call, node->shape->count, &along)) return kn_error_status();
        const int64_t length = node->shape->items[along.axis];
        if ((i || *steps) && length != *steps) {
            return kn_report(op, KN_ERROR_SHAPE,
                             "sequence %zu has shape %s, but there are %lld steps", i,
                             KN_NODE_SHAPE_TEXT(node), (long long)*steps);
        }
        *steps = length;
        call->device = node->device;
    }
    if (*steps < 0 || *steps > MAX_STEPS)
        return kn_report(op, KN_ERROR_ARGUMENT, "%lld steps are not from 0 to %d",
                         (long long)*steps, MAX_STEPS);
    const kn_node *state = given->state_count ? kn_input(op, given->states[0]) : NULL;
    if (given->state_count && !state) return kn_error_status();
    if (state) call->device = state->device;
    return call->device || kn_resolve_device((kn_device){0}, &call->device) ? KN_OK
                                                                            : kn_error_status();
}

static kn_status check_next_states(const scan_call *call) {
    for (size_t i = 0; i < call->given->state_count; i++) {
        const kn_node *old = kn_input(op, call->before[i]);
        const kn_node *next = old ? kn_input(op, call->states[i]) : NULL;
        if (!next) return kn_error_status();
        if (old->dtype == next->dtype && old->shape == next->shape) continue;
        return kn_report(op, old->dtype == next->dtype ? KN_ERROR_SHAPE : KN_ERROR_TYPE,
                         "state %zu is %s %s, but the body makes it %s %s", i,
                         kn_dtype_name(old->dtype), KN_NODE_SHAPE_TEXT(old),
                         kn_dtype_name(next->dtype), KN_NODE_SHAPE_TEXT(next));
    }
    return KN_OK;
}

static kn_status add_results(const scan_call *call, kn_open_loop *loop) {
    const size_t states = call->given->state_count;
    KN_TRY(check_next_states(call));
    for (size_t i = 0; i < states; i++)
        kn_loop_carry(loop, call->before[i], call->states[i], &call->results[i]);
    for (size_t i = 0; i < call->given->output_count; i++) {
        if (kn_is_absent(call->outputs[i]))
            return kn_report(op, KN_ERROR_ARGUMENT, "the body did not set output %zu", i);
        const kn_node *node = kn_input(op, call->outputs[i]);
        kn_loop_axis along;
        if (!node || !find_axis(call, node->shape->count + 1, &along)) return kn_error_status();
        kn_loop_stack(loop, call->outputs[i], along, &call->results[states + i]);
    }
    return KN_OK;
}

/* An index check of the body, whose flags of all steps are looked at after the loop. */
typedef struct moved_check {
    kn_tensor check, flags;
} moved_check;

typedef KN_VECTOR(moved_check) moved_checks;

static kn_status stack_checks(kn_open_loop *loop, moved_checks *checks) {
    kn_loop_body body = {0};
    kn_node *trip = kn_input(op, loop->trip);
    bool fits = trip != NULL;
    for (size_t i = 0; fits && i < loop->results.count; i++)
        fits = kn_body_add(&body, trip, kn_input(op, loop->results.items[i].value));
    for (size_t i = 0; fits && i < body.nodes.count; i++) {
        kn_node *node = body.nodes.items[i].node;
        if (node->primitive == KN_CHECKED && kn_node_loop_depth(node) == body.depth)
            fits = KN_PUSH(*checks, (moved_check){.check = kn_handle_for(node)});
    }
    kn_body_free(&body);
    for (size_t i = 0; fits && i < checks->count; i++) {
        const kn_node *check = kn_input(op, checks->items[i].check);
        fits = check != NULL;
        if (fits)
            kn_loop_stack(loop, kn_source_handle(check, 1), (kn_loop_axis){0},
                          &checks->items[i].flags);
    }
    return fits ? KN_OK : kn_error_status();
}

static void pass_through_checks(kn_tensor *results, size_t count, const moved_checks *checks) {
    for (size_t i = 0; i < checks->count; i++) {
        const kn_tensor worst = kn_max_all(checks->items[i].flags);
        const kn_node *check = kn_input(op, checks->items[i].check);
        for (size_t j = 0; j < count; j++)
            results[j] = kn_under_check(results[j], check->attributes->items, worst);
    }
}

static kn_status record_loop(scan_call *call, kn_scan_body body, void *user) {
    const kn_scan_tensors *given = call->given;
    kn_open_loop loop;
    kn_loop_begin(&loop, op, call->device, KN_MAX(call->options.steps, 1));
    for (size_t i = 0; i < given->state_count; i++)
        call->before[i] = call->states[i] = kn_loop_state(&loop, given->states[i]);
    for (size_t i = 0; i < given->sequence_count; i++) {
        kn_loop_axis along = {0};
        kn_tensor sequence = given->sequences[i];
        find_axis(call, kn_tensor_rank(sequence), &along);
        /* Without steps, one is recorded for the sake of the outputs' shapes, and never runs. */
        if (!call->options.steps) sequence = kn_pad(sequence, along.axis, 0, 1, NULL);
        call->items[i] = kn_loop_item(&loop, sequence, along);
    }
    kn_status status = kn_status_of_all(call->states, given->state_count + given->sequence_count);
    if (status == KN_OK) {
        body(user, call->states, call->items, call->outputs);
        status = add_results(call, &loop);
    }
    moved_checks checks = {0};
    if (status == KN_OK && !loop.lacks_memory) status = stack_checks(&loop, &checks);
    kn_error *error = status == KN_OK ? NULL : kn_error_capture();
    status = kn_loop_end(&loop);
    if (error) status = kn_error_raise(error);
    if (status == KN_OK && call->options.steps)
        pass_through_checks(call->results, given->state_count + given->output_count, &checks);
    kn_error_release(error);
    kn_free(checks.items);
    return status;
}

static void drop_the_step(const scan_call *call) {
    const kn_scan_tensors *given = call->given;
    for (size_t i = 0; i < given->state_count; i++) call->results[i] = given->states[i];
    for (size_t i = 0; i < given->output_count; i++) {
        kn_tensor *stack = &call->results[given->state_count + i];
        const kn_node *node = kn_input(op, *stack);
        kn_loop_axis along;
        if (!node || !find_axis(call, node->shape->count, &along)) continue;
        kn_shape shape = kn_ints_shape(node->shape);
        const kn_tensor_options like = kn_options_like(node, node->dtype);
        shape.dims[along.axis] = 0;
        *stack = kn_zeros(shape, &like);
    }
}

static kn_status scan(scan_call *call, kn_scan_body body, void *user) {
    const kn_scan_tensors *given = call->given;
    const size_t states = given->state_count, results = states + given->output_count;
    if (!body) return kn_report(op, KN_ERROR_ARGUMENT, "`body` is NULL");
    KN_TRY(count_steps(call));
    call->states = kn_alloc(states + given->sequence_count + 2 * results, sizeof(kn_tensor));
    if (!call->states) return KN_ERROR_MEMORY;
    call->items = call->states + states;
    call->outputs = call->items + given->sequence_count;
    call->before = call->outputs + given->output_count;
    call->results = call->before + states;
    const kn_scope scope = kn_scope_open();
    if (!scope.depth) return kn_scope_close(scope);
    /* Looking for a NaN would run the step that is recorded only for its shapes. */
    if (!call->options.steps) kn_innermost_frame(kn_current_context())->watches &= ~KN_WATCH_NAN;
    if (record_loop(call, body, user) != KN_OK) {
        kn_error *error = kn_error_capture();
        kn_scope_close(scope);
        const kn_status status = kn_error_raise(error);
        kn_error_release(error);
        return status;
    }
    if (!call->options.steps) drop_the_step(call);
    kn_scope_return_many(scope, call->results, results);
    for (size_t i = 0; i < results; i++)
        *(i < states ? &given->states[i] : &given->outputs[i - states]) = call->results[i];
    return kn_status_of_all(call->results, results);
}

kn_status kn_scan(kn_scan_body body, void *user, const kn_scan_tensors *tensors,
                  const kn_scan_options *options) {
    if (!tensors || (tensors->state_count && !tensors->states) ||
        (tensors->sequence_count && !tensors->sequences) ||
        (tensors->output_count && !tensors->outputs) ||
        KN_MAX(tensors->state_count, KN_MAX(tensors->sequence_count, tensors->output_count)) >
            MAX_TENSORS) {
        kn_report(op, KN_ERROR_ARGUMENT,
                  "`tensors` or one of its arrays is NULL, or longer than %d", MAX_TENSORS);
        return kn_fail_step(kn_current_context());
    }
    scan_call call = {.given = tensors, .options = options ? *options : (kn_scan_options){0}};
    const kn_status status = scan(&call, body, user);
    kn_free(call.states);
    if (status == KN_OK) return KN_OK;
    kn_fail_all(tensors->states, tensors->state_count);
    kn_fail_all(tensors->outputs, tensors->output_count);
    return kn_fail_step(kn_current_context());
}
