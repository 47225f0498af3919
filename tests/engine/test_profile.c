/* The profile, with its totals and the host's time, and the trace. */
#include "base/system.h"
#include "probe.h"
#include "support/values.h"

#ifndef KILN_TESTS_CORE_ONLY
#include <jansson.h>
#endif
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void the_profile_counts_each_kernel_under_its_ops(void **state) {
    (void)state;
    static kn_kernel_profile rows[256];
    kn_profile_reset();
    kn_set_profiling(true);
    const uint64_t before = counters().kernels;
    train_three_steps();
    kn_set_profiling(false);
    const uint64_t kernels = counters().kernels - before;
    train_three_steps();
    const size_t count = kn_profile_read(rows, 256);
    assert_in_range(count, 5, 256);
    uint64_t runs = 0, forward = 0, backward = 0;
    for (size_t i = 0; i < count; i++) {
        runs += rows[i].runs;
        assert_true(rows[i].seconds > 0 && (i == 0 || rows[i].seconds <= rows[i - 1].seconds));
        if (!strstr(rows[i].kernel, "matmul")) continue;
        if (strstr(rows[i].origin, "kn_linear in model.hidden") == rows[i].origin)
            forward += rows[i].runs;
        if (strstr(rows[i].origin, "backward of kn_linear in model.output") == rows[i].origin)
            backward += rows[i].runs;
    }
    assert_int_equal(runs, kernels);
    assert_int_equal(forward, 3);
    assert_int_equal(backward, 6);

    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    assert_ok(kn_profile_print(stream, 1));
    fclose(stream);
    assert_non_null(strstr(text, rows[0].origin));
    free(text);
    kn_profile_reset();
    assert_int_equal(kn_profile_read(NULL, 0), 0);
}

static void the_trace_is_whole_json_at_any_time(void **state) {
    (void)state;
#if defined(KN_WITHOUT_FILES)
    assert_fails(kn_set_trace("trace.json"), KN_ERROR_IO, "trace.json");
#elif defined(KILN_TESTS_CORE_ONLY)
    print_message("Reading the trace needs jansson.\n");
    skip();
#else
    char path[] = "/tmp/kiln-trace-XXXXXX";
    close(mkstemp(path));
    assert_fails(kn_set_trace("/nonexistent/trace.json"), KN_ERROR_IO, "/nonexistent/trace.json");
    assert_ok(kn_set_trace(path));
    const uint64_t before = counters().kernels;
    train_three_steps();
    json_t *events = json_load_file(path, 0, NULL);
    assert_int_equal(json_array_size(events), counters().kernels - before);
    double latest = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const char *phase, *name, *origin;
        double start, duration;
        assert_int_equal(json_unpack(json_array_get(events, i), "{s:s,s:s,s:F,s:F,s:{s:s}}", "ph",
                                     &phase, "name", &name, "ts", &start, "dur", &duration, "args",
                                     "origin", &origin),
                         0);
        assert_true(start >= latest && duration > 0 && *name);
        latest = start;
    }
    json_decref(events);
    assert_ok(kn_set_trace(NULL));
    unlink(path);

    assert_ok(kn_set_trace("/dev/full"));
    train_three_steps();
    assert_fails(kn_set_trace(NULL), KN_ERROR_IO, "cut short");
#endif
}

static void begin_profile(void) {
    kn_profile_reset();
    kn_set_profiling(true);
}

/* Zeroed if no row has the name. */
static kn_profile_total total_of(kn_profile_grouping grouping, const char *name) {
    kn_profile_total rows[64];
    const size_t count = kn_profile_read_totals(grouping, rows, 64);
    assert_in_range(count, 1, 64);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(rows[i].name, name) == 0) return rows[i];
    }
    return (kn_profile_total){0};
}

/* The one row whose description has this text. */
static kn_kernel_profile row_with(const char *text) {
    static kn_kernel_profile rows[256];
    const size_t count = kn_profile_read(rows, 256);
    size_t found = 0, matches = 0;
    for (size_t i = 0; i < count && i < 256; i++) {
        if (!strstr(rows[i].kernel, text)) continue;
        found = i;
        matches++;
    }
    assert_int_equal(matches, 1);
    return rows[found];
}

static void totals_join_the_layers_and_add_up_to_the_rows(void **state) {
    (void)state;
    begin_profile();
    train_three_steps();
    kn_set_profiling(false);
    /* Each step has two layers forward, two weights' gradients, and one input's. */
    assert_int_equal(total_of(KN_PROFILE_BY_KIND, "matmul").runs, 15);
    assert_true(total_of(KN_PROFILE_BY_OP, "kn_linear").runs >= 6);
    assert_true(total_of(KN_PROFILE_BY_OP, "backward of kn_linear").runs >= 9);
    assert_int_equal(total_of(KN_PROFILE_BY_OP, "an unnamed op").runs, 0);

    static kn_kernel_profile rows[256];
    kn_profile_total all = {0};
    for (size_t i = kn_profile_read(rows, 256); i-- > 0;) {
        all.runs += rows[i].runs;
        all.seconds += rows[i].seconds;
    }
    const kn_profile_grouping groupings[] = {KN_PROFILE_BY_KIND, KN_PROFILE_BY_OP};
    for (int i = 0; i < 2; i++) {
        kn_profile_total totals[64], sum = {0};
        const size_t count = kn_profile_read_totals(groupings[i], totals, 64);
        for (size_t j = 0; j < count; j++) {
            assert_true(j == 0 || totals[j].seconds <= totals[j - 1].seconds);
            sum.runs += totals[j].runs;
            sum.seconds += totals[j].seconds;
        }
        assert_int_equal(sum.runs, all.runs);
        assert_close(sum.seconds / all.seconds, 1, 1e-9);
    }
    kn_profile_reset();
    assert_int_equal(kn_profile_read_totals(KN_PROFILE_BY_OP, NULL, 0), 0);
}

static void the_hosts_phases_do_not_overlap_or_count_idle_time(void **state) {
    (void)state;
    begin_profile();
    const double start = kn_seconds();
    train_three_steps();
    const kn_scope scope = kn_scope_open();
    assert_holds(kn_cumsum(kn_sqrt(VECTOR(1, 4, 9, 16, 25)), 0), 1e-5, 1, 3, 6, 10, 15);
    (void)kn_exp(VECTOR(1));
    kn_scope_close(scope);
    const double busy = kn_seconds() - start;
    while (kn_seconds() < start + 2 * busy) continue;
    assert_ok(kn_step_end(kn_step_begin()));
    const double last_step = kn_seconds() - (start + 2 * busy);
    kn_set_profiling(false);

    const kn_host_profile host = kn_profile_read_host();
    assert_true(host.recording > 0 && host.planning > 0 && host.compiling > 0 && host.waiting > 0 &&
                host.copying > 0);
    assert_true(host.recording + host.planning + host.compiling + host.waiting + host.copying <=
                busy + last_step);
    train_three_steps();
    assert_true(kn_profile_read_host().recording == host.recording);
    kn_profile_reset();
    assert_true(kn_profile_read_host().waiting == 0);
}

static void a_convolution_shows_its_groups_stride_and_dilation(void **state) {
    (void)state;
    begin_profile();
    const kn_scope scope = kn_scope_open();
    const kn_tensor x = stored_noise(KN_SHAPE(1, 4, 9, 9));
    const kn_conv_options options = {.stride = {2, 1}, .dilation = {1, 3}, .groups = 2};
    assert_ok(kn_eval(kn_conv2d(x, stored_noise(KN_SHAPE(6, 2, 3, 3)), KN_ABSENT, &options)));
    assert_ok(kn_eval(kn_conv2d(x, stored_noise(KN_SHAPE(5, 4, 3, 3)), KN_ABSENT, NULL)));
    kn_scope_close(scope);
    kn_set_profiling(false);
    assert_string_equal(row_with("4>6").kernel,
                        "conv 1x[9, 9] 4>6 by [3, 3], 2 groups, stride [2, 1], dilation [1, 3]");
    assert_string_equal(row_with("4>5").kernel, "conv 1x[9, 9] 4>5 by [3, 3]");
}

static void a_joined_gradient_belongs_to_the_layer_of_its_weight(void **state) {
    (void)state;
    kn_module *first = kn_linear_new(KN_ROOT, "first", 3, 7, NULL);
    kn_module *repeated = kn_linear_new(KN_ROOT, "repeated", 7, 7, NULL);
    begin_profile();
    const kn_step step = kn_step_begin();
    kn_tensor x = kn_forward(first, stored_noise(KN_SHAPE(5, 3)));
    for (int i = 0; i < 4; i++) x = kn_tanh(kn_forward(repeated, x));
    assert_ok(
        kn_eval(kn_gradient(kn_backward(kn_sum_all(x)), kn_module_variable(repeated, "weight"))));
    assert_ok(kn_step_end(step));
    kn_set_profiling(false);
    assert_string_equal(row_with("m 7, n 7, k 20").origin, "backward of kn_linear in repeated");
    kn_module_free(first);
    kn_module_free(repeated);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_profile_counts_each_kernel_under_its_ops),
        cmocka_unit_test(the_trace_is_whole_json_at_any_time),
        cmocka_unit_test(totals_join_the_layers_and_add_up_to_the_rows),
        cmocka_unit_test(the_hosts_phases_do_not_overlap_or_count_idle_time),
        cmocka_unit_test(a_convolution_shows_its_groups_stride_and_dilation),
        cmocka_unit_test(a_joined_gradient_belongs_to_the_layer_of_its_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
