/* Saving and loading modules. It runs on every back end. */
#include "base/memory.h"
#include "support/values.h"
#include "weights/scratch.h"

#include <pthread.h>

/* Parameters of shape [size], one for each letter of `names`, that are all `value`. */
static kn_module *filled(const char *names, int64_t size, double value) {
    kn_module *module = kn_module_new(KN_ROOT, "model", "Filled");
    for (; *names; names++) {
        kn_module_add_parameter(module, (char[]){*names, 0}, kn_full(KN_SHAPE(size), value, NULL));
    }
    assert_ok(kn_module_status(module));
    return module;
}

static void save_filled(const char *path, const char *names, int64_t size, double value) {
    kn_module *module = filled(names, size, value);
    assert_ok(kn_module_save(module, path, NULL));
    kn_module_free(module);
}

static kn_module *two_layers(bool tied) {
    kn_module *model = kn_module_new(KN_ROOT, "model", "Pair");
    kn_linear_new(model, "second", 2, 2, &(kn_linear_options){.no_bias = true});
    kn_linear_new(model, "first", 2, 2, &(kn_linear_options){.no_bias = true});
    const kn_tensor weight = kn_module_variable(model, "second.weight");
    if (tied) assert_ok(kn_module_tie(model, "first.weight", weight));
    return model;
}

static void a_pytorch_model_gives_pytorchs_output(void **state) {
    (void)state;
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    kn_conv2d_new(model, NULL, 2, 3, KN_SHAPE(2, 3), NULL);
    kn_activation_new(model, NULL, kn_relu);
    kn_flatten_new(model, NULL, 1, -1);
    kn_linear_new(model, NULL, 18, 4, NULL);
    assert_ok(kn_module_load(model, FIXTURE("network"), NULL));

    kn_weights *run = kn_weights_load(FIXTURE("network_run"), NULL);
    const kn_tensor x = kn_to(kn_weights_find(run, "x"), kn_default_device());
    float actual[8], expected[8];
    assert_ok(kn_read_f32(kn_forward(model, x), actual, 8));
    assert_ok(kn_read_f32(kn_weights_find(run, "y"), expected, 8));
    for (int i = 0; i < 8; i++) assert_close(actual[i], expected[i], 1e-5);
    kn_weights_free(run);
    kn_module_free(model);
}

static void stored_types_are_cast(void **state) {
    (void)state;
    kn_module *model = kn_module_new(KN_ROOT, "model", "Types");
    const kn_tensor half = kn_module_add_parameter(model, "bf16", kn_zeros(KN_SHAPE(2, 3), NULL));
    const kn_tensor wide = kn_module_add_buffer(model, "f64", kn_zeros(KN_SHAPE(2, 3), NULL));
    kn_module_add_buffer(model, "empty", kn_zeros(KN_SHAPE(0, 4), NULL));
    assert_ok(
        kn_module_load(model, FIXTURE("types"), &(kn_load_options){.allow_unexpected = true}));
    assert_values(half, -2, -1, 0, 1, 2, 3);
    assert_values(wide, -2, -1, 0, 1, 2, 3);
    kn_module_free(model);
}

static void mismatches_are_named_and_change_nothing(void **state) {
    (void)state;
    kn_module *model = filled("abc", 2, 1);
    const kn_tensor a = kn_module_variable(model, "a");
    save_filled("other", "abd", 2, 5);
    assert_fails(kn_module_load(model, "other", NULL), KN_ERROR_FORMAT,
                 "cannot load other: the weights do not fit the model (missing: \"c\"; "
                 "unexpected: \"d\")");
    assert_fails(kn_module_load(model, "other", &(kn_load_options){.allow_missing = true}),
                 KN_ERROR_FORMAT, "(unexpected: \"d\")");
    assert_fails(kn_module_load(model, "other", &(kn_load_options){.allow_unexpected = true}),
                 KN_ERROR_FORMAT, "(missing: \"c\")");

    /* An assign would broadcast this shape. */
    const kn_load_options lenient = {.allow_missing = true, .allow_unexpected = true};
    save_filled("short", "a", 1, 5);
    assert_fails(kn_module_load(model, "short", &lenient), KN_ERROR_SHAPE,
                 "misshapen: \"a\" is [1] for a variable of [2]");
    save_filled("many", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", 2, 5);
    assert_fails(kn_module_load(model, "many", NULL), KN_ERROR_FORMAT, "\"H\" and 18 more)");
    assert_values(a, 1, 1);

    assert_ok(kn_module_load(model, "other", &lenient));
    assert_values(a, 5, 5);
    assert_values(kn_module_variable(model, "c"), 1, 1);
    kn_module_free(model);
}

static void tied_weights_need_one_name_and_one_value(void **state) {
    (void)state;
    kn_module *tied = two_layers(true), *loose = two_layers(false);
    assert_ok(kn_module_load(tied, FIXTURE("tied"), NULL));
    assert_values(kn_module_variable(tied, "second.weight"), 1, 2, 3, 4);

    assert_ok(kn_module_save(loose, "loose", NULL));
    assert_fails(kn_module_load(tied, "loose", NULL), KN_ERROR_FORMAT,
                 "tied but different: \"first.weight\" and \"second.weight\"");

    assert_ok(kn_module_save(tied, "tied", NULL));
    assert_ok(kn_module_load(tied, "tied", NULL));
    assert_ok(kn_module_load(loose, "tied", NULL));
    assert_values(kn_module_variable(loose, "first.weight"), 1, 2, 3, 4);
    assert_values(kn_module_variable(loose, "second.weight"), 1, 2, 3, 4);
    kn_module_free(tied);
    kn_module_free(loose);
}

static void train_step(kn_module *model, kn_optimizer *optimizer) {
    const kn_step step = kn_step_begin();
    const kn_tensor a = kn_module_variable(model, "a"), b = kn_module_variable(model, "b");
    kn_optimizer_step(optimizer, kn_backward(kn_sum_all(kn_add(kn_square(a), kn_square(b)))));
    assert_ok(kn_step_end(step));
}

static float first_value(kn_tensor x) {
    float value = 0;
    assert_ok(kn_read_f32(kn_select(x, 0, 0), &value, 1));
    return value;
}

static void a_model_and_its_optimizer_resume_together(void **state) {
    (void)state;
    float results[2];
    for (int resumed = 0; resumed < 2; resumed++) {
        kn_module *model = filled("ab", 3, 1);
        kn_optimizer *adam = kn_adam_new(model, &(kn_adam_options){.learning_rate = 0.2});
        const kn_named_module parts[] = {{"model", model}, {"adam", kn_optimizer_state(adam)}};
        kn_weights *weights = resumed ? kn_weights_load("both", NULL) : kn_weights_new();
        if (resumed) {
            assert_ok(kn_weights_assign(weights, parts, 2, NULL));
        } else {
            for (int i = 0; i < 3; i++) train_step(model, adam);
            assert_ok(kn_weights_add_modules(weights, parts, 2));
            assert_ok(kn_weights_save(weights, "both", NULL));
        }
        assert_int_equal(kn_tensor_count(kn_weights_find(weights, "model.a")), 3);
        train_step(model, adam);
        results[resumed] = first_value(kn_module_variable(model, "a"));
        kn_weights_free(weights);
        kn_optimizer_free(adam);
        kn_module_free(model);
    }
    assert_true(results[0] < 0.5F);
    assert_close(results[1], results[0], 0);
}

typedef struct background_save {
    kn_weights *weights;
    kn_status status;
} background_save;

static void *save_and_free(void *argument) {
    background_save *save = argument;
    save->status = kn_weights_save(save->weights, "snapshot", NULL);
    kn_weights_free(save->weights);
    return NULL;
}

static void a_background_save_holds_the_snapshot(void **state) {
    (void)state;
    kn_module *model = filled("ab", 10000, 1);
    kn_optimizer *sgd = kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 0.25});
    train_step(model, sgd);
    background_save save = {.weights = kn_weights_new()};
    assert_ok(kn_weights_add_modules(save.weights, &(kn_named_module){NULL, model}, 1));
    train_step(model, sgd);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, save_and_free, &save), 0);
    for (int i = 0; i < 10; i++) train_step(model, sgd);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(save.status, KN_OK);

    assert_ok(kn_module_load(model, "snapshot", NULL));
    assert_values(kn_sum_all(kn_module_variable(model, "a")), 5000);
    assert_values(kn_sum_all(kn_module_variable(model, "b")), 5000);
    kn_optimizer_free(sgd);
    kn_module_free(model);
}

static void a_load_inside_a_step_is_refused(void **state) {
    (void)state;
    save_filled("five", "a", 1, 5);
    kn_module *model = filled("a", 1, 1);
    const kn_step step = kn_step_begin();
    assert_fails(kn_module_load(model, "five", NULL), KN_ERROR_STATE, "inside a step");
    kn_scope_open_with(&(kn_scope_options){.no_grad = true});
    assert_fails(kn_module_load(model, "five", NULL), KN_ERROR_STATE, "inside a step");
    assert_ok(kn_step_end(step));
    assert_values(kn_module_variable(model, "a"), 1);

    /* Outside a step, a load replaces an assign that is still staged. */
    kn_scope_open_with(&(kn_scope_options){.no_grad = true});
    assert_ok(kn_assign(kn_module_variable(model, "a"), kn_full(KN_SHAPE(1), 3, NULL)));
    assert_ok(kn_module_load(model, "five", NULL));
    assert_ok(kn_sync());
    assert_values(kn_module_variable(model, "a"), 5);
    kn_module_free(model);
}

static void a_failed_model_is_not_saved(void **state) {
    (void)state;
    kn_module *model = filled("a", 1, 1);
    assert_null(kn_linear_new(model, "bad", -1, 2, NULL));
    assert_int_not_equal(kn_module_save(model, "a", NULL), KN_OK);
    assert_int_not_equal(kn_module_save(NULL, "a", NULL), KN_OK);
    assert_int_equal(count_files(), 0);
    kn_module_free(model);
}

static void running_out_of_memory_loses_nothing(void **state) {
    (void)state;
    save_filled("file", "ab", 1, 5);
    kn_module *model = filled("ab", 1, 1);
    kn_status status = KN_ERROR_MEMORY;
    for (int allowed = 0; status != KN_OK; allowed++) {
        assert_int_equal(status, KN_ERROR_MEMORY);
        assert_values(kn_module_variable(model, "a"), 1);
        assert_values(kn_module_variable(model, "b"), 1);
        kn_fail_allocation_after(allowed);
        status = kn_module_load(model, "file", NULL);
        kn_fail_allocation_after(-1);
    }
    assert_values(kn_module_variable(model, "a"), 5);
    assert_values(kn_module_variable(model, "b"), 5);

    const small_file old = read_small_file("file");
    status = KN_ERROR_MEMORY;
    for (int allowed = 0; status != KN_OK; allowed++) {
        assert_int_equal(status, KN_ERROR_MEMORY);
        const small_file now = read_small_file("file");
        assert_memory_equal(now.bytes, old.bytes, sizeof old.bytes);
        kn_fail_allocation_after(allowed);
        status = kn_module_save(model, "file", &(kn_save_options){.checksum = true});
        kn_fail_allocation_after(-1);
        assert_int_equal(count_files(), 1);
    }
    assert_ok(kn_module_load(model, "file", &(kn_load_options){.require_checksum = true}));
    kn_module_free(model);
}

/* Release 0.1 saved this after one update: a bf16 momentum of 1, and no master copy. */
static void an_optimizer_state_without_master_copies_loads(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
    const kn_tensor weight =
        kn_module_add_parameter(model, "weight", kn_cast(VECTOR(0.875), KN_BF16));
    kn_optimizer *sgd =
        kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 0.125, .momentum = 0.5});
    assert_ok(kn_module_load(kn_optimizer_state(sgd),
                             KILN_TEST_DATA "/weights/fixtures/bf16_momentum_0.1.safetensors",
                             NULL));
    const kn_step step = kn_step_begin();
    kn_optimizer_step(sgd, kn_backward(weight));
    assert_ok(kn_step_end(step));
    assert_holds(weight, 0, 0.6875);
    kn_optimizer_free(sgd);
    kn_module_free(model);
    kn_scope_close(scope);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_optimizer_state_without_master_copies_loads),
        scratch_test(a_pytorch_model_gives_pytorchs_output),
        scratch_test(stored_types_are_cast),
        scratch_test(mismatches_are_named_and_change_nothing),
        scratch_test(tied_weights_need_one_name_and_one_value),
        scratch_test(a_model_and_its_optimizer_resume_together),
        scratch_test(a_background_save_holds_the_snapshot),
        scratch_test(a_load_inside_a_step_is_refused),
        scratch_test(a_failed_model_is_not_saved),
        scratch_test(running_out_of_memory_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
