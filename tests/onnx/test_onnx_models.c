/* Every model of fixtures/models gives what ONNX Runtime gave. */
#include "base/text.h"
#include "onnx/fixture.h"
#include "onnx/run/run.h"
#include "support/default_device.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static kn_device_stats stats(void) {
    kn_device_stats now;
    assert_ok(kn_device_get_stats(kn_default_device(), &now));
    return now;
}

static void check_output(kn_tensor got, kn_tensor expected) {
    assert_ok(kn_tensor_status(got));
    assert_string_equal(KN_SHAPE_TEXT(kn_tensor_shape(got)),
                        KN_SHAPE_TEXT(kn_tensor_shape(expected)));
    assert_int_equal(kn_tensor_dtype(got), kn_tensor_dtype(expected));
    double *numbers = read_all(expected);
    const kn_dtype dtype = kn_tensor_dtype(got);
    const size_t count = (size_t)kn_tensor_count(got);
    double tolerance = dtype == KN_F16 ? 2e-3 : kn_dtype_is_float(dtype) ? 5e-5 : 0, largest = 0;
    for (size_t i = 0; i < count; i++)
        if (isfinite(numbers[i])) largest = fmax(largest, fabs(numbers[i]));
    if (largest > 0) {
        /* However small the answer is, neither zeros nor its negative may pass. */
        tolerance = fmin(tolerance, largest / 16);
        assert_false(is_close(0, largest, tolerance) || is_close(-largest, largest, tolerance));
    }
    check_holds(got, numbers, count, tolerance, __FILE__, __LINE__);
    free(numbers);
}

static void check_run(const kn_module *model, const kn_weights *answers) {
    const kn_scope scope = kn_scope_open();
    kn_named_tensor outputs[MAX_PORTS];
    const uint64_t submissions = stats().submissions;
    assert_ok(run_on(model, answers, outputs));
    if (!kn_weights_metadata(answers, "waits")) assert_int_equal(stats().submissions, submissions);
    for (size_t i = 0; i < kn_onnx_info_of(model)->output_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "output.%zu", i);
        check_output(outputs[i].tensor, kn_weights_find(answers, name));
    }
    kn_scope_close(scope);
}

static void check_nodes(const kn_module *model, const char *expected) {
    const kn_onnx_graph *graph = &((const kn_onnx_model *)kn_onnx_info_of(model))->graph;
    kn_text left = {0};
    for (int i = 0; i < graph->node_count; i++)
        kn_text_append(&left, "%s%s", i ? " " : "", graph->nodes[i].row->name);
    assert_string_equal(kn_text_string(&left), expected);
    kn_text_free(&left);
}

static bool is_large(const char *path) {
    kn_weights *answers = answers_for(path);
    const bool says_so = kn_weights_metadata(answers, "large");
    kn_weights_free(answers);
    return says_so;
}

static void check_model(void **state) {
    if (is_large(*state)) skip_if_kernels_compile();
    kn_module *model = kn_onnx_load(KN_ROOT, "model", *state, NULL);
    assert_ok(kn_module_status(model));
    kn_weights *answers = answers_for(*state);
    if (kn_weights_metadata(answers, "nodes"))
        check_nodes(model, kn_weights_metadata(answers, "nodes"));
    check_run(model, answers);
    check_run(model, answers); /* Weights may take another layout in their first run. */
    const uint64_t plans = stats().plans_built;
    check_run(model, answers);
    assert_int_equal(stats().plans_built, plans);
    kn_weights_free(answers);
    kn_module_free(model);
}

int main(void) {
    glob_t found;
    if (glob(MODELS "*.onnx", 0, NULL, &found) != 0) return EXIT_FAILURE;
    struct CMUnitTest tests[found.gl_pathc];
    for (size_t i = 0; i < found.gl_pathc; i++)
        tests[i] = (struct CMUnitTest){found.gl_pathv[i] + strlen(MODELS), check_model,
                                       .initial_state = found.gl_pathv[i]};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    globfree(&found);
    return failures;
}
