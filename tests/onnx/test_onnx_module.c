/* A loaded model is an ordinary module. linear.onnx is y = 3 (2 x0 - x1 + 0.5) + shift. */
#include "base/memory.h"
#include "onnx/fixture.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

static kn_module *load(const char *path) {
    kn_module *model = kn_onnx_load(KN_ROOT, "model", path, NULL);
    assert_ok(kn_module_status(model));
    return model;
}

/* For `batch` rows of (1, 2), and no shift. */
static kn_tensor linear(const kn_module *model, int64_t batch) {
    const kn_named_tensor inputs[] = {{"shift", kn_zeros(KN_SHAPE(batch, 1), NULL)},
                                      {"x", kn_expand(VECTOR(1, 2), KN_SHAPE(batch, 2))}};
    kn_named_tensor y = {.name = "y"};
    kn_onnx_forward(model, inputs, 2, &y, 1);
    return y.tensor;
}

static void describes_a_file(void **state) {
    (void)state;
    kn_onnx_info *info = kn_onnx_describe(MODELS "linear.onnx");
    assert_non_null(info);
    assert_int_equal(info->opset, 20);
    assert_int_equal(info->input_count, 2);
    assert_string_equal(info->inputs[0].type, "f32 [batch, 2]");
    assert_int_equal(info->inputs[0].shape.dims[0], -1);
    assert_string_equal(info->outputs[1].name, "z");
    assert_int_equal(info->initializer_count, 6);
    assert_string_equal(info->initializers[0].type, "f32 [1, 2]");
    assert_int_equal(info->operator_count, 4);
    assert_string_equal(info->operators[3].name, "Add");
    assert_int_equal(info->operators[3].count, 2);
    kn_onnx_info_free(info);

    info = kn_onnx_describe(REFUSED "unsupported.onnx");
    assert_string_equal(info->operators[0].name, "own.First");
    assert_false(info->operators[0].is_supported);
    kn_onnx_info_free(info);
    assert_null(kn_onnx_describe(NULL));
}

static void gives_a_files_metadata(void **state) {
    (void)state;
    kn_module *model = load(MODELS "described.onnx");
    const kn_onnx_info *info = kn_onnx_info_of(model);
    assert_string_equal(info->producer_version, "2.1");
    assert_string_equal(info->domain, "org.example");
    assert_string_equal(info->doc_string, "Two\nlines\x1b[2J");
    assert_string_equal(info->graph_name, "negate");
    assert_int_equal(info->model_version, 7);
    assert_int_equal(info->ir_version, 10);
    assert_int_equal(info->metadata_count, 3);
    assert_string_equal(info->metadata[1].value, "a\nb");
    assert_string_equal(kn_onnx_metadata(model, "rate"), "22050");
    assert_null(kn_onnx_metadata(model, "speed"));
    assert_null(kn_onnx_metadata(model, NULL));
    assert_null(kn_onnx_metadata(NULL, "rate"));
    kn_module_free(model);
}

static void only_weights_are_trained(void **state) {
    (void)state;
    kn_module *model = load(MODELS "linear.onnx");
    assert_int_equal(kn_module_parameter_count(model), 3);
    assert_false(kn_is_trainable(kn_module_variable(model, "mask")));
    assert_true(kn_is_variable(kn_module_variable(model, "mask")));
    assert_holds(linear(model, 2), 0, 1.5, 1.5);

    kn_optimizer *sgd = kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 0.125});
    const kn_step step = kn_step_begin();
    kn_optimizer_step(sgd, kn_backward(kn_sum_all(linear(model, 1))));
    assert_ok(kn_step_end(step));
    assert_holds(kn_module_variable(model, "fc.weight"), 0, 2 - 0.375, -1 - 0.75);
    assert_holds(kn_module_variable(model, "fc.bias"), 0, 0.125);

    const char *path = KILN_BUILD_DIR "/onnx-tuned.safetensors";
    kn_module *again = load(MODELS "linear.onnx");
    assert_ok(kn_module_save(model, path, NULL));
    assert_ok(kn_module_load(again, path, NULL));
    assert_holds(linear(again, 1), 0, -5.25);
    remove(path);
    kn_optimizer_free(sgd);
    kn_module_free(again);
    kn_module_free(model);
}

/* The last state is row 2 times w, plus row 3. */
static void gradients_pass_through_loops_and_branches(void **state) {
    (void)state;
    kn_module *model = load(MODELS "counted_loop.onnx");
    const kn_step step = kn_step_begin();
    const kn_tensor last =
        kn_forward(model, kn_reshape(VECTOR(1, 2, 3, 4, 5, 6, 7, 8), KN_SHAPE(4, 2)));
    assert_holds(kn_grad(kn_sum_all(last), kn_module_variable(model, "w")), 0, 5, 6);
    assert_ok(kn_step_end(step));
    kn_module_free(model);
}

static void refuses_wrong_calls(void **state) {
    (void)state;
    kn_module *model = load(MODELS "linear.onnx"), *other = kn_module_new(KN_ROOT, "other", NULL);
    const kn_tensor x = kn_ones(KN_SHAPE(3, 2), NULL), shift = kn_ones(KN_SHAPE(3, 1), NULL);
    const struct {
        kn_named_tensor inputs[2];
        kn_status status;
        const char *words;
    } calls[] = {
        {{{"x", x}, {"bias", shift}}, KN_ERROR_ARGUMENT, "no input \"bias\""},
        {{{"x", x}, {"x", x}}, KN_ERROR_ARGUMENT, "twice"},
        {{{"x", x}}, KN_ERROR_ARGUMENT, "\"shift\" (f32 [batch, 1]) is missing"},
        {{{"x", shift}, {NULL, shift}}, KN_ERROR_SHAPE, "must be f32 [batch, 2], not f32 [3, 1]"},
        {{{"x", kn_cast(x, KN_I32)}, {NULL, shift}}, KN_ERROR_TYPE, "not i32"},
        {{{"x", x}, {NULL, kn_narrow(shift, 0, 0, 2)}}, KN_ERROR_SHAPE, "Add: "},
        {{{"x", kn_tensor_fail(KN_ERROR_IO, "earlier")}, {NULL, shift}}, KN_ERROR_IO, "earlier"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(calls); i++) {
        kn_named_tensor y = {0};
        assert_fails(kn_onnx_forward(model, calls[i].inputs, 2, &y, 1), calls[i].status,
                     calls[i].words);
        assert_fails(kn_tensor_status(y.tensor), calls[i].status, calls[i].words);
    }
    const kn_named_tensor inputs[] = {{NULL, x}, {NULL, shift}};
    assert_fails(kn_onnx_forward(model, inputs, 2, &(kn_named_tensor){.name = "w"}, 1),
                 KN_ERROR_ARGUMENT, "no output \"w\"");
    assert_fails(kn_onnx_forward(model, NULL, 2, NULL, 0), KN_ERROR_ARGUMENT, "NULL");
    assert_fails(kn_onnx_forward(other, inputs, 2, NULL, 0), KN_ERROR_ARGUMENT,
                 "not made by kn_onnx_load");

    const kn_step step = kn_step_begin();
    assert_null(kn_onnx_load(other, "inner", MODELS "linear.onnx", NULL));
    assert_fails(kn_module_status(other), KN_ERROR_STATE, "inside a step");
    kn_forward(model, x);
    assert_fails(kn_step_end(step), KN_ERROR_ARGUMENT, "missing");
    kn_module_free(other);
    kn_module_free(model);
}

static void *serve(void *model) {
    bool is_right = true;
    for (int64_t round = 0; round < 50; round++) {
        const kn_scope scope = kn_scope_open();
        const int64_t batch = 1 + round % 4;
        float total = 0;
        is_right &= kn_read_f32(kn_sum_all(linear(model, batch)), &total, 1) == KN_OK &&
                    total == 1.5F * (float)batch;
        kn_scope_close(scope);
    }
    return is_right ? model : NULL;
}

static void threads_share_a_model(void **state) {
    (void)state;
    kn_module *model = load(MODELS "linear.onnx");
    pthread_t threads[4];
    for (size_t i = 0; i < KN_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, serve, model), 0);
    for (size_t i = 0; i < KN_COUNT_OF(threads); i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    kn_module_free(model);
}

static void survives_each_failed_allocation(void **state) {
    (void)state;
    const char *paths[] = {MODELS "counted_loop.onnx",
                           MODELS "functions.onnx",
                           MODELS "folding.onnx",
                           MODELS "scan.onnx",
                           MODELS "described.onnx",
                           MODELS "qdq_matmul.onnx",
                           MODELS "qdq_gemm.onnx",
                           MODELS "blocked_uint4.onnx",
                           MODELS "smooth_planned_loop.onnx",
                           MODELS "smooth_unrolled_loops.onnx"};
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        kn_weights *answers = answers_for(paths[i]);
        for (int64_t allowed = 0, made = 1; allowed <= made; allowed++) {
            const kn_scope scope = kn_scope_open();
            const uint64_t before = kn_host_allocations();
            kn_named_tensor outputs[MAX_PORTS];
            kn_fail_allocation_after(allowed);
            kn_module *model = kn_onnx_load(KN_ROOT, "model", paths[i], NULL);
            const kn_status status = run_on(model, answers, outputs);
            kn_fail_allocation_after(-1);
            made = (int64_t)(kn_host_allocations() - before) + (status != KN_OK);
            if (status != KN_OK) assert_fails(status, KN_ERROR_MEMORY, "memory");
            kn_scope_close(scope);
            kn_module_free(model);
        }
        kn_weights_free(answers);
    }
}

static void the_profile_names_the_files_nodes(void **state) {
    (void)state;
    kn_module *model = load(MODELS "linear.onnx");
    kn_profile_reset();
    kn_set_profiling(true);
    const kn_step step = kn_step_begin();
    const kn_tensor weight = kn_module_variable(model, "fc.weight");
    assert_holds(kn_grad(kn_sum_all(kn_square(linear(model, 1))), weight), 0, 9, 18);
    assert_ok(kn_step_end(step));
    kn_set_profiling(false);

    kn_kernel_profile rows[32];
    const size_t count = kn_profile_read(rows, 32);
    assert_in_range(count, 2, 32);
    bool has_forward = false, has_backward = false;
    for (size_t i = 0; i < count; i++) {
        has_forward |= strstr(rows[i].origin, "Gemm \"head\"") == rows[i].origin;
        has_backward |= strstr(rows[i].origin, "backward of Gemm \"head\"") == rows[i].origin;
    }
    assert_true(has_forward && has_backward);
    kn_module_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(describes_a_file),
        scoped_test(gives_a_files_metadata),
        scoped_test(only_weights_are_trained),
        scoped_test(gradients_pass_through_loops_and_branches),
        scoped_test(refuses_wrong_calls),
        cmocka_unit_test(the_profile_names_the_files_nodes),
        scoped_test(threads_share_a_model),
        scoped_test(survives_each_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
