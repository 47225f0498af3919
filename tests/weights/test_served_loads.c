/* Loads that change the layers' format while other threads run the model. */
#include "base/memory.h"
#include "weights/scratch.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

enum { WIDTH = 32, FILE_COUNT = 3, LOAD_COUNT = 60 };

static const char *const paths[FILE_COUNT] = {"float", "int8", "int4"};

/* What happens in the middle of a forward pass. */
static _Thread_local void (*interruption)(kn_tensor x);

static kn_tensor pause_here(kn_tensor x) {
    if (interruption) interruption(x);
    return kn_tanh(x);
}

static kn_module *network(uint64_t seed) {
    kn_set_seed(seed);
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    kn_embedding_new(model, "table", 1, WIDTH, NULL);
    kn_linear_new(model, "hidden", WIDTH, WIDTH, NULL);
    kn_activation_new(model, "pause", pause_here);
    kn_linear_new(model, "head", WIDTH, 1, NULL);
    return model;
}

/* NaN after a failure. */
static double request(const kn_module *model) {
    const kn_scope scope = kn_scope_open();
    double answer;
    const kn_status status = kn_read_f64(kn_forward(model, kn_arange(0, 1, 1, NULL)), &answer, 1);
    kn_scope_close(scope);
    return status == KN_OK ? answer : NAN;
}

static void write_files(double answers[FILE_COUNT]) {
    for (int i = 0; i < FILE_COUNT; i++) {
        kn_module *model = network((uint64_t)i);
        if (i) assert_ok(kn_module_quantize(model, (kn_quantization)i, NULL));
        assert_ok(kn_module_save(model, paths[i], NULL));
        answers[i] = request(model);
        kn_module_free(model);
    }
}

static kn_module *served;

static void *load_both_formats(void *status) {
    *(kn_status *)status = kn_module_load(served, "int4", NULL);
    if (*(kn_status *)status == KN_OK) *(kn_status *)status = kn_module_load(served, "int8", NULL);
    return NULL;
}

static void load_on_another_thread(kn_tensor x) {
    (void)x;
    pthread_t thread;
    kn_status status;
    assert_int_equal(pthread_create(&thread, NULL, load_both_formats, &status), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_ok(status);
}

static void read_and_load(kn_tensor x) {
    assert_ok(kn_eval(x));
    load_on_another_thread(x);
}

static void a_request_ends_with_the_weights_that_it_began_with(void **state) {
    (void)state;
    double answers[FILE_COUNT];
    write_files(answers);
    for (int reads = 0; reads < 2; reads++) {
        served = network(0);
        const kn_tensor weight = kn_module_variable(served, "head.weight");
        interruption = reads ? read_and_load : load_on_another_thread;
        const double during = request(served);
        interruption = NULL;
        assert_close(during, answers[0], 1e-6);
        assert_close(request(served), answers[KN_QUANTIZE_INT8], 1e-6);
        assert_false(kn_is_variable(weight));
        assert_true(kn_is_variable(kn_module_variable(served, "head.weight.int8_v1")));
        kn_module_free(served);
    }
}

typedef struct server {
    double answers[2 * FILE_COUNT];
    atomic_int requests, wrong;
    atomic_bool stops;
} server;

static void *serve(void *argument) {
    server *self = argument;
    while (!atomic_load(&self->stops)) {
        const double answer = request(served);
        bool is_known = false;
        for (size_t i = 0; i < KN_COUNT_OF(self->answers); i++)
            is_known |= fabs(answer - self->answers[i]) < 1e-6;
        atomic_fetch_add(&self->wrong, !is_known);
        atomic_fetch_add(&self->requests, 1);
    }
    return NULL;
}

static void no_request_fails_or_mixes_two_files(void **state) {
    (void)state;
    server work = {0};
    write_files(work.answers);
    /* A quantized layer rounds a floating-point file to its own format. */
    for (int i = 0; i < FILE_COUNT; i++) {
        kn_module *model = network(0);
        if (i) assert_ok(kn_module_quantize(model, (kn_quantization)i, NULL));
        work.answers[FILE_COUNT + i] = request(model);
        kn_module_free(model);
    }
    served = network(0);
    pthread_t threads[2];
    for (size_t i = 0; i < KN_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, serve, &work), 0);
    static const int order[] = {0, 1, 2, 0, 1, 0, 2};
    int failures = 0;
    for (size_t i = 0; i < LOAD_COUNT; i++) {
        const int seen = atomic_load(&work.requests);
        failures += kn_module_load(served, paths[order[i % KN_COUNT_OF(order)]], NULL) != KN_OK;
        while (atomic_load(&work.requests) == seen) sched_yield();
    }
    atomic_store(&work.stops, true);
    for (size_t i = 0; i < KN_COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
    assert_int_equal(failures, 0);
    assert_int_equal(atomic_load(&work.wrong), 0);
    kn_module_free(served);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_request_ends_with_the_weights_that_it_began_with),
        scratch_test(no_request_fails_or_mixes_two_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
