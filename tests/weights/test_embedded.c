/* Weights in the program's own memory. It runs on every back end. */
#include "weights/scratch.h"

#include <string.h>

static const float matrix[] = {1, 2, 3, 4};
static const uint16_t halves[] = {0x3c00, 0xc000};
static const kn_embedded_tensor tensors[] = {{"weight", KN_F32, {2, {2, 2}}, matrix},
                                             {"bias", KN_F16, {1, {2}}, halves},
                                             {"extra", KN_F32, {1, {0}}, NULL}};

static void a_table_is_used_where_it_lies(void **state) {
    (void)state;
    kn_module *layer = kn_linear_new(KN_ROOT, "layer", 2, 2, NULL);
    kn_device_stats before, after;
    assert_ok(kn_device_get_stats(kn_default_device(), &before));
    assert_ok(kn_module_load_embedded(layer, &(kn_embedded_weights){tensors, 2}));
    assert_ok(kn_device_get_stats(kn_default_device(), &after));
    if (strcmp(kn_device_name(kn_default_device()), "cpu") == 0)
        assert_true(after.live_bytes < before.live_bytes);
    assert_values(kn_forward(layer, kn_ones(KN_SHAPE(2), NULL)), 4, 5);

    /* The table is in read-only memory, so a write to it would end the test. */
    const kn_tensor weight = kn_module_variable(layer, "weight");
    assert_ok(kn_module_save(layer, "a", NULL));
    assert_ok(kn_module_load(layer, "a", NULL));
    assert_ok(kn_module_load_embedded(layer, &(kn_embedded_weights){tensors, 2}));
    assert_ok(kn_assign(weight, kn_neg(weight)));
    assert_values(weight, -1, -2, -3, -4);
    kn_module_free(layer);
}

static void a_table_that_does_not_fit_changes_nothing(void **state) {
    (void)state;
    kn_module *model = kn_module_new(KN_ROOT, "model", "Model");
    const kn_tensor weight =
        kn_module_add_parameter(model, "weight", kn_zeros(KN_SHAPE(2, 2), NULL));
    assert_fails(kn_module_load_embedded(model, &(kn_embedded_weights){tensors, 2}),
                 KN_ERROR_FORMAT, "no variable takes \"bias\"");
    kn_module_add_parameter(model, "extra", kn_zeros(KN_SHAPE(3), NULL));
    assert_fails(kn_module_load_embedded(model, &(kn_embedded_weights){tensors, 1}),
                 KN_ERROR_FORMAT, "\"extra\" is missing");
    assert_fails(kn_module_load_embedded(model, &(kn_embedded_weights){tensors, 3}), KN_ERROR_SHAPE,
                 "\"extra\" is [0] for a variable of [3]");
    assert_fails(kn_module_load_embedded(model, NULL), KN_ERROR_ARGUMENT, "NULL");
    assert_values(weight, 0, 0, 0, 0);
    kn_module_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_table_is_used_where_it_lies),
        scratch_test(a_table_that_does_not_fit_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
