/* The plain loop, and the comparison of a scan with it. */
#include "scan_rig.h"

#include "support/values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_INPUTS = 3 * MAX_OF_A_KIND, MAX_RESULTS = 2 * MAX_OF_A_KIND + 2 * MAX_INPUTS };
enum { MAX_STEPS = 64 };

kn_status plain_scan(kn_scan_body body, void *user, const kn_scan_tensors *tensors,
                     const kn_scan_options *options) {
    const kn_scan_options given = options ? *options : (kn_scan_options){0};
    const int64_t steps =
        tensors->sequence_count ? kn_tensor_size(tensors->sequences[0], given.axis) : given.steps;
    assert_in_range(steps, 1, MAX_STEPS);
    kn_tensor stacks[MAX_OF_A_KIND][MAX_STEPS];
    for (int64_t step = 0; step < steps; step++) {
        const int64_t at = given.reverse ? steps - 1 - step : step;
        kn_tensor items[MAX_OF_A_KIND] = {{0}}, outputs[MAX_OF_A_KIND] = {{0}};
        for (size_t i = 0; i < tensors->sequence_count; i++)
            items[i] = kn_select(tensors->sequences[i], given.axis, at);
        body(user, tensors->states, items, outputs);
        for (size_t i = 0; i < tensors->output_count; i++) stacks[i][at] = outputs[i];
    }
    for (size_t i = 0; i < tensors->output_count; i++)
        tensors->outputs[i] = kn_stack(stacks[i], (size_t)steps, given.axis);
    return KN_OK;
}

static bool is_floating(kn_dtype dtype) {
    return dtype == KN_F32 || dtype == KN_BF16;
}

kn_tensor fixed_noise(kn_dtype dtype, kn_shape shape, int seed) {
    size_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) count *= (size_t)shape.dims[axis];
    double *data = calloc(count + 1, sizeof *data);
    assert_non_null(data);
    for (size_t i = 0; i < count; i++) {
        const double fraction = fmod(fabs(sin((double)i * 1.7 + seed * 0.37 + 1)) * 4375.85, 1);
        data[i] = is_floating(dtype) ? 2 * fraction - 1 : floor(3 * fraction);
    }
    const kn_tensor x = kn_from_f64(data, shape, &(kn_tensor_options){.dtype = dtype});
    free(data);
    return x;
}

/* One run. Its results are the last states, the outputs, and then the gradients of each order. */
typedef struct trial {
    surroundings surroundings;
    scan_manner manner;
    kn_tensor inputs[MAX_INPUTS], results[MAX_RESULTS];
    size_t input_count, result_count;
    double *values[MAX_RESULTS];
    kn_shape shapes[MAX_RESULTS];
    kn_dtype dtypes[MAX_RESULTS];
} trial;

static kn_shape shape_of_sequence(kn_shape shape, kn_scan_options options) {
    const int axis = options.axis < 0 ? options.axis + shape.rank + 1 : options.axis;
    for (int i = shape.rank++; i > axis; i--) shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = options.steps;
    return shape;
}

static size_t add_inputs(trial *t, const scan_input *list, bool are_items, kn_tensor *made) {
    size_t count = 0;
    for (; count < MAX_OF_A_KIND && list[count].dtype; count++) {
        const scan_input input = list[count];
        const kn_shape shape =
            are_items ? shape_of_sequence(input.shape, t->manner.options) : input.shape;
        kn_tensor x = fixed_noise(input.dtype, shape, (int)t->input_count);
        if (!t->manner.has_plain_inputs)
            x = kn_variable_new(x, &(kn_variable_options){is_floating(input.dtype)});
        made[count] = t->inputs[t->input_count++] = x;
    }
    return count;
}

static void body_in_scope(void *user, kn_tensor *states, const kn_tensor *items,
                          kn_tensor *outputs) {
    trial *t = user;
    const recurrence *subject = t->surroundings.recurrence;
    const kn_scope scope = kn_scope_open_with(&t->manner.inside);
    subject->body(&t->surroundings, states, items, outputs);
    kn_tensor results[2 * MAX_OF_A_KIND];
    size_t count = 0;
    for (; count < MAX_OF_A_KIND && subject->states[count].dtype; count++)
        results[count] = states[count];
    for (size_t i = 0; i < subject->output_count; i++) results[count + i] = outputs[i];
    kn_scope_return_many(scope, results, count + subject->output_count);
    for (size_t i = 0; i < count; i++) states[i] = results[i];
    for (size_t i = 0; i < subject->output_count; i++) outputs[i] = results[count + i];
}

/* Each element counts differently, and the sine gives even a linear body a second derivative. */
static kn_tensor loss_of(const trial *t, size_t first) {
    kn_tensor loss = kn_zeros(KN_SCALAR_SHAPE, NULL);
    for (size_t i = first; i < t->result_count; i++) {
        const kn_tensor x = t->results[i];
        if (kn_tensor_status(x) != KN_OK) return x;
        const kn_tensor phase = fixed_noise(KN_F32, kn_tensor_shape(x), 50 + (int)i);
        loss = kn_add(loss, kn_sum_all(kn_sin(kn_add(kn_mul_scalar(x, 0.25), phase))));
    }
    return loss;
}

static void add_gradients(trial *t, kn_tensor loss) {
    const kn_gradients all = t->manner.has_plain_inputs ? (kn_gradients){0} : kn_backward(loss);
    for (size_t i = 0; i < t->input_count; i++) {
        const kn_tensor x = t->inputs[i];
        if (!is_floating(kn_tensor_dtype(x))) continue;
        const kn_tensor g =
            t->manner.has_plain_inputs ? kn_grad_or_zeros(loss, x) : kn_gradient(all, x);
        t->results[t->result_count++] = kn_is_absent(g) ? kn_zeros_like(x) : g;
    }
}

static kn_status read_results(trial *t, const kn_tensor *kept) {
    for (size_t i = 0; i < t->result_count; i++) {
        if (kn_tensor_status(kept[i]) != KN_OK) return kn_tensor_status(kept[i]);
        t->values[i] = read_all(kept[i]);
        t->shapes[i] = kn_tensor_shape(kept[i]);
        t->dtypes[i] = kn_tensor_dtype(kept[i]);
    }
    return KN_OK;
}

static kn_status run_trial(trial *t) {
    const recurrence *subject = t->surroundings.recurrence;
    const kn_scope outer = kn_scope_open();
    kn_tensor sequences[MAX_OF_A_KIND], kept[MAX_RESULTS];
    const size_t states = add_inputs(t, subject->states, false, t->results);
    const size_t sequence_count = add_inputs(t, subject->items, true, sequences);
    add_inputs(t, subject->captured, false, t->surroundings.captured);
    t->result_count = states + subject->output_count;

    const kn_step step = kn_step_begin();
    const kn_scope around = kn_scope_open_with(&t->manner.around);
    t->surroundings.scan(body_in_scope, t,
                         &(kn_scan_tensors){t->results, states, sequences, sequence_count,
                                            t->results + states, subject->output_count},
                         &t->manner.options);
    kn_scope_return_many(around, t->results, t->result_count);
    for (size_t i = t->result_count; t->manner.reads_early && i-- > 0;) kn_eval(t->results[i]);
    for (size_t order = 0, first = 0; order < (size_t)t->manner.order; order++) {
        const kn_tensor loss = loss_of(t, first);
        first = t->result_count;
        add_gradients(t, loss);
    }
    for (size_t i = 0; i < t->result_count; i++) kept[i] = kn_keep(t->results[i]);
    kn_status status = kn_step_end(step);
    if (status == KN_OK) status = read_results(t, kept);
    if (status != KN_OK) printf("%s\n", kn_error_message());

    for (size_t i = 0; i < t->result_count; i++) kn_release(kept[i]);
    for (size_t i = 0; !t->manner.has_plain_inputs && i < t->input_count; i++)
        kn_release(t->inputs[i]);
    kn_scope_close(outer);
    return status;
}

static bool has_same_result(const trial *actual, const trial *expected, size_t which) {
    const kn_shape shape = expected->shapes[which];
    if (actual->dtypes[which] != expected->dtypes[which] ||
        !kn_shape_equal(actual->shapes[which], shape)) {
        printf("result %zu has another type or shape\n", which);
        return false;
    }
    const double *seen = actual->values[which], *right = expected->values[which];
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) count *= shape.dims[axis];
    double largest = 0.01;
    for (int64_t i = 0; i < count; i++) largest = fmax(largest, fabs(right[i]));
    const double tolerance = actual->manner.tolerance > 0 ? actual->manner.tolerance : 3e-4;
    for (int64_t i = 0; i < count; i++) {
        if (fabs(seen[i] - right[i]) <= tolerance * largest) continue;
        printf("element %lld of result %zu is %g, not %g\n", (long long)i, which, seen[i],
               right[i]);
        return false;
    }
    return true;
}

static void print_case(const char *name, scan_manner manner) {
    printf("  in \"%s\": %lld steps along axis %d, order %d%s%s%s%s%s\n", name,
           (long long)manner.options.steps, manner.options.axis, manner.order,
           manner.options.reverse ? ", reverse" : "",
           manner.has_plain_inputs ? ", plain inputs" : "",
           manner.reads_early ? ", early reads" : "",
           manner.around.recompute ? ", recompute around" : "",
           manner.inside.recompute ? ", recompute inside" : "");
    fflush(stdout);
}

bool agrees_with_plain_loop(scanner scan, const recurrence *subject, scan_manner manner) {
    trial actual = {.surroundings = {.recurrence = subject, .scan = scan}, .manner = manner};
    trial expected = actual;
    expected.surroundings.scan = plain_scan;
    expected.manner.around.recompute = expected.manner.inside.recompute = false;
    const kn_device tested = kn_default_device();
    kn_device cpu;
    assert_ok(kn_device_find("cpu", &cpu));
    assert_ok(kn_set_default_device(cpu));
    const kn_status plain_status = run_trial(&expected);
    assert_ok(kn_set_default_device(tested));
    assert_ok(plain_status);

    bool agrees = run_trial(&actual) == KN_OK;
    for (size_t i = 0; i < expected.result_count; i++) {
        agrees = agrees && has_same_result(&actual, &expected, i);
        free(actual.values[i]);
        free(expected.values[i]);
    }
    if (!agrees) print_case(subject->name, manner);
    return agrees;
}
