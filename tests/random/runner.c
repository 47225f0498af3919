/* Compares each instruction's outcome with the reference's, and shrinks a program that fails. */
#include "random/runner.h"

#include "base/hash.h"
#include "random/model.h"
#include "support/check.h"
#include "support/default_device.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* The library may use another formula than the reference, with a few more roundings. */
#define BOUND_FACTOR 2

typedef struct runner {
    model *model;
    verdict *verdict;
    run_record *record;
    int index;
    struct {
        kn_tensor tensor;
        bool is_owned;
        kn_scope scope;
        kn_step step;
        kn_gradients gradients;
    } results[MAX_INSTRUCTIONS];
} runner;

KN_PRINTF(2, 3) static bool reject(runner *r, const char *format, ...) {
    verdict *v = r->verdict;
    const int length =
        snprintf(v->message, sizeof v->message, "run %d, t%d: ", r->model->run + 1, r->index);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(v->message + length, sizeof v->message - (size_t)length, format, arguments);
    va_end(arguments);
    v->instruction = r->index;
    return false;
}

static bool expect_ok(runner *r, kn_status status) {
    return status == KN_OK || reject(r, "%s", kn_error_message());
}

static bool expect_result(runner *r, kn_tensor tensor) {
    const array expected = r->model->values[r->index].now;
    r->results[r->index].tensor = tensor;
    if (!expect_ok(r, kn_tensor_status(tensor))) return false;
    if (kn_tensor_dtype(tensor) != expected.dtype)
        return reject(r, "the type is %s", kn_dtype_name(kn_tensor_dtype(tensor)));
    return kn_shape_equal(kn_tensor_shape(tensor), expected.shape) ||
           reject(r, "the shape differs");
}

static bool expect_owned(runner *r, kn_tensor tensor) {
    r->results[r->index].is_owned = true;
    return expect_result(r, tensor);
}

static bool expect_values(runner *r, kn_tensor tensor, array expected) {
    double *actual = allocate((size_t)expected.count, sizeof *actual);
    bool agrees = expect_ok(r, kn_read_f64(tensor, actual, (size_t)expected.count));
    for (int64_t i = 0; agrees && i < expected.count; i++) {
        const double value = value_of(expected.items[i]), error = error_of(expected.items[i]);
        r->verdict->compared++;
        r->verdict->sharp += is_sharp(expected.items[i]);
        if (isinf(error) || fabs(actual[i] - value) <= BOUND_FACTOR * error) continue;
        agrees = reject(r, "element %" PRId64 " is %.12g, not %.12g within %.3g", i, actual[i],
                        value, BOUND_FACTOR * error);
    }
    r->record->read_hashes[r->index] =
        kn_hash_bytes(actual, (size_t)expected.count * sizeof *actual);
    free(actual);
    return agrees;
}

static bool close_scope(runner *r, call *c) {
    const instruction *in = c->in;
    const kn_scope scope = r->results[in->opener].scope;
    if (in->operand_count == 0) return expect_ok(r, kn_scope_close(scope));
    if (in->operand_count == 1)
        c->t[0] = kn_scope_return(scope, c->t[0]);
    else
        kn_scope_return_many(scope, c->t, (size_t)in->operand_count);
    for (int i = 0; i < in->operand_count; i++) r->results[in->operands[i]].tensor = c->t[i];
    return true;
}

static kn_tensor gradient_or_zeros(kn_gradients gradients, kn_tensor variable) {
    const kn_tensor gradient = kn_gradient(gradients, variable);
    return kn_is_absent(gradient) ? kn_zeros_like(variable) : gradient;
}

/* Where nothing records, only kn_detach is sure to give a tensor apart from its operand. */
static kn_tensor run_op(const runner *r, const call *c) {
    const kn_tensor result = c->in->op->run(c);
    const bool may_be_operand = r->model->values[r->index].may_be_operand;
    return may_be_operand && !model_is_recording(r->model) ? kn_detach(result) : result;
}

static bool call_library(runner *r, call c) {
    const instruction *in = c.in;
    for (int i = 0; i < in->operand_count; i++)
        if (in->operands[i] != NO_VALUE) c.t[i] = r->results[in->operands[i]].tensor;
    switch (in->statement) {
    case DO_OP: return expect_result(r, run_op(r, &c));
    case DO_READ: return expect_values(r, c.t[0], c.x[0]);
    case DO_EVAL:
        return expect_ok(r, in->operand_count == 1 ? kn_eval(c.t[0])
                                                   : kn_eval_many(c.t, (size_t)in->operand_count));
    case DO_SYNC: return expect_ok(r, kn_sync());
    case DO_KEEP: return expect_owned(r, kn_keep(c.t[0]));
    case DO_RELEASE:
        r->results[in->operands[0]].is_owned = false;
        return expect_ok(r, kn_release(c.t[0]));
    case DO_VARIABLE:
        return expect_owned(r, kn_variable_new(c.t[0], &(kn_variable_options){in->flag}));
    case DO_ASSIGN: return expect_ok(r, kn_assign(c.t[0], c.t[1]));
    case DO_SCOPE_OPEN:
        r->results[r->index].scope = kn_scope_open_with(
            &(kn_scope_options){.no_grad = in->flag, .mode = (kn_mode)in->ints[0]});
        return true;
    case DO_SCOPE_CLOSE: return close_scope(r, &c);
    case DO_STEP_BEGIN: r->results[r->index].step = kn_step_begin(); return true;
    case DO_STEP_END:
        return expect_ok(r, (in->flag ? kn_step_cancel : kn_step_end)(r->results[in->opener].step));
    case DO_GRAD: return expect_result(r, kn_grad_or_zeros(c.t[0], c.t[1]));
    case DO_BACKWARD: r->results[r->index].gradients = kn_backward(c.t[0]); return true;
    case DO_GRADIENT:
        return expect_result(r, gradient_or_zeros(r->results[in->operands[0]].gradients, c.t[1]));
    }
    return false;
}

/* Unlike default_device_stats, this submits nothing. */
static kn_device_stats stats_now(void) {
    kn_device_stats stats;
    assert_ok(kn_device_get_stats((kn_device){0}, &stats));
    return stats;
}

/* The reference builds plans too, for random draws; those are not counted. */
static bool execute(runner *r) {
    const call c = model_call(r->model, r->index);
    model_execute(r->model, r->index);
    const kn_device_stats before = stats_now();
    if (r->record->compiles_afresh && before.plan_bytes) assert_ok(kn_device_trim((kn_device){0}));
    const bool agrees = call_library(r, c);
    const kn_device_stats after = stats_now();
    r->record->plans += after.plans_built - before.plans_built;
    r->record->instances += after.plans_from_templates - before.plans_from_templates;
    return agrees;
}

bool check_run(const program *p, int run, run_record *record, verdict *result) {
    runner *r = allocate(1, sizeof *r);
    r->model = model_new(p, run);
    r->verdict = result;
    r->record = record;
    const uint64_t bytes_before = default_device_stats().live_bytes;
    const kn_scope scope = kn_scope_open();
    bool agrees = true;
    for (; agrees && r->index < p->count; r->index++)
        agrees = p->instructions[r->index].is_removed || execute(r);

    kn_scope_close(scope);
    for (int i = 0; i < p->count; i++)
        if (r->results[i].is_owned) kn_release(r->results[i].tensor);
    const kn_status status = kn_sync();
    agrees = agrees && expect_ok(r, status);
    const uint64_t bytes_after = default_device_stats().live_bytes;
    if (agrees && bytes_after != bytes_before)
        agrees =
            reject(r, "live bytes went from %" PRIu64 " to %" PRIu64, bytes_before, bytes_after);
    model_free(r->model);
    free(r);
    return agrees;
}

bool check_program(const program *p, verdict *result) {
    if (!check_run(p, 0, &(run_record){0}, result)) return false;
    const kn_device_stats before = default_device_stats();
    for (int run = 1; run < RUNS; run++)
        if (!check_run(p, run, &(run_record){0}, result)) return false;
    const kn_device_stats after = default_device_stats();
    result->repeats += after.submissions - before.submissions;
    result->repeats_planned += after.plans_built - before.plans_built;
    return true;
}

void shrink_program(program *p, verdict *result) {
    const int failing = result->instruction;
    if (failing < p->count) p->count = failing + 1;
    program *trial = allocate(1, sizeof *trial);
    for (int index = failing - 1; index >= 0; index--) {
        const statement kind = p->instructions[index].statement;
        if (p->instructions[index].is_removed || kind == DO_SCOPE_CLOSE || kind == DO_STEP_END)
            continue;
        *trial = *p;
        remove_instruction(trial, index);
        if (failing < p->count && trial->instructions[failing].is_removed) continue;
        verdict outcome = {0};
        if (check_program(trial, &outcome) || outcome.instruction != failing) continue;
        *p = *trial;
        snprintf(result->message, sizeof result->message, "%s", outcome.message);
    }
    free(trial);
}
