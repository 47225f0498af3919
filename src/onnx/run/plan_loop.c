/* Which values an operator needs on the host shows only as it runs. So a body is recorded on trial,
 * and if it asks for one that varies, or changes a state's shape, the failure is taken back. */
#include "onnx/run/plan_loop.h"

#include "ops/loop/loop.h"

/* A Loop's body takes the trip's number and a condition first, and gives a condition first. */
enum { TRIP_NUMBER, CONDITION, LOOP_INPUTS, LOOP_OUTPUTS = 1 };

typedef struct trial {
    const kn_onnx_plan_loop *loop;
    kn_onnx_call call; /* a copy, so that a failure is not the node's */
    kn_scan_tensors tensors;
} trial;

static bool has_only_host_integers(const kn_onnx_plan_loop *loop, int result_count) {
    bool is_on_host = loop->condition && result_count == loop->state_count;
    for (int i = 0; is_on_host && i < loop->state_count; i++) is_on_host = loop->inputs[i].ints;
    return is_on_host;
}

/* One level of nesting is left for operators that are loops themselves. Arithmetic on shapes stays
 * on the host, where nothing waits for it. */
static bool is_worth_trying(const kn_onnx_plan_loop *loop, int result_count) {
    for (int i = 0; i < loop->state_count; i++) {
        if (loop->inputs[i].kind != KN_ONNX_TENSOR) return false;
    }
    return loop->trips >= KN_ONNX_MIN_TRIPS && loop->trips <= INT32_MAX &&
           kn_open_loop_depth() < KN_MAX_LOOP_DEPTH - 1 &&
           !has_only_host_integers(loop, result_count);
}

static void bind(kn_onnx_call *call, int slot, kn_tensor x) {
    if (!kn_onnx_value_of(x, &call->run->slots[slot])) kn_onnx_failed(call);
}

static void bind_inputs(trial *self, const kn_tensor *states, const kn_tensor *items) {
    const kn_onnx_plan_loop *loop = self->loop;
    const int *slots = loop->body->inputs;
    if (loop->condition) {
        bind(&self->call, slots[TRIP_NUMBER], kn_cast(items[0], KN_I64));
        self->call.run->slots[slots[CONDITION]] = *loop->condition;
        slots += LOOP_INPUTS;
    }
    for (int i = 0; i < loop->state_count; i++) bind(&self->call, *slots++, states[i]);
    for (size_t i = 0; !loop->condition && i < self->tensors.sequence_count; i++)
        bind(&self->call, *slots++, items[i]);
}

static kn_tensor output_in(kn_onnx_call *call, int slot) {
    const kn_onnx_value *value = &call->run->slots[slot];
    if (call->error) return kn_onnx_failed(call);
    return value->kind == KN_ONNX_TENSOR ? kn_onnx_to_device(value, call->device)
                                         : kn_onnx_unsupported(call, "a result that is no tensor");
}

static void record_body(void *user, kn_tensor *states, const kn_tensor *items, kn_tensor *outputs) {
    trial *self = user;
    kn_onnx_call *call = &self->call;
    const kn_onnx_plan_loop *loop = self->loop;
    const int *slots = loop->body->outputs;
    bind_inputs(self, states, items);
    if (!call->error && kn_onnx_run_graph(call->run, loop->body) != KN_OK) kn_onnx_failed(call);
    /* A condition that varies cannot be read. */
    if (!call->error && loop->obeys_condition && !kn_onnx_int_of(call, &call->run->slots[*slots]))
        kn_onnx_unsupported(call, "a loop that ends early");
    if (loop->condition) slots += LOOP_OUTPUTS;
    for (int i = 0; i < loop->state_count; i++) states[i] = output_in(call, *slots++);
    for (size_t i = 0; i < self->tensors.output_count; i++) outputs[i] = output_in(call, *slots++);
}

/* These are no matter of how the body is run. Some come from a submission, which reports each
 * only once. */
static bool is_final(kn_status status) {
    return status == KN_ERROR_MEMORY || status == KN_ERROR_DEVICE || status == KN_ERROR_INDEX ||
           status == KN_ERROR_NAN;
}

/* What a failed trial changes in the thread's context. */
typedef struct before_trial {
    kn_error_slot last_error;
    bool has_failed_step;
    kn_random_state random;
} before_trial;

static before_trial remember(const kn_context *context) {
    before_trial before = {.last_error.status = kn_error_status(),
                           .has_failed_step = context->step_error != NULL,
                           .random = kn_get_random_state()};
    snprintf(before.last_error.message, sizeof before.last_error.message, "%s", kn_error_message());
    return before;
}

static void go_back(kn_context *context, const before_trial *before) {
    if (!before->has_failed_step) {
        kn_error_release(context->step_error);
        context->step_error = NULL;
    }
    kn_set_random_state(before->random);
    kn_fail(before->last_error.status, "%s", before->last_error.message);
}

/* `tensors` has room for the results, and then for the sequences. */
static kn_status record(kn_onnx_call *call, const kn_onnx_plan_loop *loop, kn_tensor *tensors,
                        size_t result_count, size_t sequence_count) {
    const size_t states = (size_t)loop->state_count;
    kn_tensor *sequences = tensors + result_count;
    trial self = {
        loop,
        *call,
        {tensors, states, sequences, sequence_count, tensors + states, result_count - states}};
    for (size_t i = 0; i < states; i++)
        tensors[i] = kn_onnx_to_device(&loop->inputs[i], call->device);
    for (size_t i = 0; i < sequence_count; i++) {
        sequences[i] = loop->condition ? kn_positions(call->device.id, 1, 0, loop->trips)
                                       : loop->inputs[states + i].tensor;
    }
    kn_status status = kn_scan(record_body, &self, &self.tensors, NULL);
    if (self.call.error) status = kn_error_raise(self.call.error);
    kn_error_release(self.call.error);
    return status;
}

kn_tensor *kn_onnx_try_plan_loop(kn_onnx_call *call, const kn_onnx_plan_loop *loop) {
    const int results = loop->body->output_count - (loop->condition ? LOOP_OUTPUTS : 0);
    const int sequences = loop->condition ? 1 : loop->body->input_count - loop->state_count;
    if (call->error || !is_worth_trying(loop, results)) return NULL;
    kn_tensor *tensors =
        kn_onnx_scratch(call, (size_t)results + (size_t)sequences, sizeof *tensors);
    if (!tensors) return NULL;
    kn_context *context = kn_current_context();
    const before_trial before = remember(context);
    const kn_status status = record(call, loop, tensors, (size_t)results, (size_t)sequences);
    if (status == KN_OK) return tensors;
    if (is_final(status))
        kn_onnx_failed(call);
    else
        go_back(context, &before);
    return NULL;
}
