/* The CPU keeps packed weights between runs. They must never be stale, and must go with the weight.
 */
#include "support/check.h"

#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROWS = 16, SIDE = 300, WEIGHT_BYTES = SIDE * SIDE * 4, RUNS = 5 };

static uint64_t live_bytes(void) {
    kn_device_stats stats;
    assert_ok(kn_sync());
    assert_ok(kn_device_get_stats(kn_default_device(), &stats));
    return stats.live_bytes;
}

static kn_tensor new_weight(void) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor weight =
        kn_variable_new(kn_random_normal(KN_SHAPE(2 * SIDE, SIDE), 0, 1, NULL), NULL);
    kn_scope_close(scope);
    return weight;
}

/* Each row of the left operand picks one row of the right. */
static void check_products(kn_tensor weight, int64_t start, bool transposes) {
    for (int run = 0; run < RUNS; run++) {
        const kn_scope scope = kn_scope_open();
        const kn_tensor half = kn_narrow(weight, 0, start, SIDE);
        const kn_tensor b = transposes ? kn_transpose(half, 0, 1) : half;
        const kn_tensor places = kn_arange(0, SIDE, 1, NULL);
        const kn_tensor a =
            kn_cast(kn_equal(kn_unsqueeze(kn_narrow(places, 0, 0, ROWS), 1), places), KN_F32);
        double error = 1;
        assert_ok(kn_read_f64(kn_max_all(kn_abs(kn_sub(kn_matmul(a, b), kn_narrow(b, 0, 0, ROWS)))),
                              &error, 1));
        assert_true(error == 0);
        kn_scope_close(scope);
    }
}

static void negate(kn_tensor weight) {
    const kn_scope scope = kn_scope_open();
    assert_ok(kn_assign(weight, kn_neg(weight)));
    kn_scope_close(scope);
    assert_ok(kn_sync());
}

static void a_packed_weight_lasts_until_it_is_written(void **state) {
    (void)state;
    const uint64_t at_first = live_bytes();
    const kn_tensor weight = new_weight();
    const uint64_t with_weight = live_bytes();
    for (int round = 0; round < 3; round++) {
        check_products(weight, 0, round == 2);
        assert_true(live_bytes() >= with_weight + WEIGHT_BYTES);
        check_products(weight, SIDE, round == 2);
        check_products(weight, 0, round != 2);
        negate(weight);
        assert_int_equal(live_bytes(), with_weight);
    }
    check_products(weight, 0, false);
    assert_ok(kn_release(weight));
    assert_int_equal(live_bytes(), at_first);
}

/* Beside the same convolution in f64, which keeps nothing and does not use Winograd's method. */
static void check_convolutions(kn_tensor weight, kn_tensor x, bool transposes) {
    const kn_tensor wide_x = kn_cast(x, KN_F64), wide_weight = kn_cast(weight, KN_F64);
    const kn_tensor expected = transposes
                                   ? kn_conv_transpose2d(wide_x, wide_weight, KN_ABSENT, NULL)
                                   : kn_conv2d(wide_x, wide_weight, KN_ABSENT, NULL);
    for (int run = 0; run < RUNS; run++) {
        const kn_tensor y = transposes ? kn_conv_transpose2d(x, weight, KN_ABSENT, NULL)
                                       : kn_conv2d(x, weight, KN_ABSENT, NULL);
        double error = 1;
        assert_ok(kn_read_f64(kn_max_all(kn_abs(kn_sub(y, expected))), &error, 1));
        assert_true(error < 0.01);
    }
}

static void a_winograd_convolution_keeps_its_weight_too(void **state) {
    (void)state;
    static const int64_t channels[][2] = {{128, 128}, {131, 77}, {70, 203}};
    for (int i = 0; i < 6; i++) {
        const int64_t *size = channels[i / 2];
        const bool transposes = i % 2;
        kn_scope scope = kn_scope_open();
        const kn_tensor weight =
            kn_variable_new(kn_random_normal(KN_SHAPE(size[0], size[1], 3, 3), 0, 1, NULL), NULL);
        kn_scope_close(scope);
        const uint64_t with_weight = live_bytes();
        for (int round = 0; round < 2; round++) {
            scope = kn_scope_open();
            check_convolutions(weight,
                               kn_random_normal(KN_SHAPE(2, size[!transposes], 13, 16), 0, 1, NULL),
                               transposes);
            kn_scope_close(scope);
            assert_true(live_bytes() >= with_weight + (uint64_t)(size[0] * size[1]) * 9 * 4);
            negate(weight);
            assert_int_equal(live_bytes(), with_weight);
        }
        assert_ok(kn_release(weight));
    }
}

#ifdef KILN_TESTS_CORE_ONLY
static void loading_replaces_a_packed_weight(void **state) {
    (void)state;
    print_message("The core cannot load files.\n");
    skip();
}
#else
static double output_size(const kn_module *layer) {
    double size = 0;
    for (int run = 0; run < RUNS; run++) {
        const kn_scope scope = kn_scope_open();
        const kn_tensor y = kn_forward(layer, kn_ones(KN_SHAPE(ROWS, SIDE), NULL));
        assert_ok(kn_read_f64(kn_sum_all(kn_abs(y)), &size, 1));
        kn_scope_close(scope);
    }
    return size;
}

static void loading_replaces_a_packed_weight(void **state) {
    (void)state;
    kn_module *saved = kn_linear_new(KN_ROOT, "saved", SIDE, SIDE, NULL);
    kn_module *loaded = kn_linear_new(KN_ROOT, "loaded", SIDE, SIDE, NULL);
    char folder[] = "/tmp/kiln-packed-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/layer.safetensors", folder);
    assert_true(output_size(saved) != output_size(loaded));
    assert_ok(kn_module_save(saved, path, NULL));
    assert_ok(kn_module_load(loaded, path, NULL));
    assert_true(output_size(saved) == output_size(loaded));
    assert_int_equal(remove(path) + rmdir(folder), 0);
    kn_module_free(saved);
    kn_module_free(loaded);
}
#endif

static void nothing_is_kept_near_the_memory_limit(void **state) {
    (void)state;
    const kn_tensor weight = new_weight();
    const uint64_t with_weight = live_bytes();
    kn_set_memory_limit(3 * (size_t)with_weight);
    check_products(weight, 0, false);
    assert_int_equal(live_bytes(), with_weight);
    kn_set_memory_limit(0);
    assert_ok(kn_release(weight));
}

int main(void) {
    kn_device cpu;
    if (kn_device_find("cpu", &cpu) != KN_OK || kn_set_default_device(cpu) != KN_OK ||
        kn_set_threads(2) != KN_OK)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_packed_weight_lasts_until_it_is_written),
        cmocka_unit_test(a_winograd_convolution_keeps_its_weight_too),
        cmocka_unit_test(loading_replaces_a_packed_weight),
        cmocka_unit_test(nothing_is_kept_near_the_memory_limit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
