/* Layers: values and gradients against PyTorch, names, initial values and modes. */
#include "nn/parameters.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static kn_module *new_network(void) {
    kn_module *network = kn_sequential_new(KN_ROOT, NULL);
    kn_conv2d_new(network, NULL, 1, 2, KN_SHAPE(2), NULL);
    kn_activation_new(network, NULL, kn_relu);
    assert_ok(kn_module_set_mode(kn_dropout_new(network, NULL, 0.5), KN_MODE_EVAL));
    kn_conv2d_new(network, NULL, 2, 3, KN_SHAPE(2, 2), NULL);
    kn_adaptive_avg_pool2d_new(network, NULL, 2, 3);
    kn_flatten_new(network, NULL, 1, -1);
    kn_linear_new(network, NULL, 18, 2, NULL);
    return network;
}

static kn_module *new_layer(const torch_case *item) {
    const int64_t inputs = (int64_t)item->numbers[0], outputs = (int64_t)item->numbers[1];
    const bool no_bias = item->numbers[2] != 0;
    const kn_conv_layer_options odd = {
        .stride = {2, 1}, .padding = {0, 2}, .dilation = {1, 2}, .groups = 2, .no_bias = no_bias};
    if (strcmp(item->name, "linear") == 0)
        return kn_linear_new(KN_ROOT, NULL, inputs, outputs,
                             &(kn_linear_options){.no_bias = no_bias});
    if (strcmp(item->name, "conv2d") == 0)
        return kn_conv2d_new(KN_ROOT, NULL, inputs, outputs, KN_SHAPE(2), NULL);
    if (strcmp(item->name, "odd_conv2d") == 0)
        return kn_conv2d_new(KN_ROOT, NULL, inputs, outputs, KN_SHAPE(2, 3), &odd);
    return new_network();
}

static bool check_layer(const torch_case *item) {
    kn_module *layer = new_layer(item);
    const parameter_list list = set_patterns(layer);
    assert_int_equal(list.count + 1, item->output_count);
    const kn_step step = kn_step_begin();
    const kn_tensor y = kn_forward(layer, case_to_tensor(&item->inputs[0]));
    bool matches = matches_case(y, &item->outputs[0], "the result");
    const kn_tensor weights = pattern_tensor(KN_F32, item->outputs[0].shape, 0);
    const kn_gradients gradients = kn_backward(kn_sum_all(kn_mul(y, weights)));
    for (int i = 0; i < list.count; i++)
        matches &= matches_case(kn_gradient(gradients, list.variables[i]), &item->outputs[i + 1],
                                list.names[i]);
    matches &= kn_step_end(step) == KN_OK;
    kn_module_free(layer);
    return matches;
}

static void test_layers_agree_with_pytorch(void **state) {
    (void)state;
    check_torch_cases("nn/cases/layers.txt", check_layer);
}

static void test_parameters_have_pytorchs_names(void **state) {
    (void)state;
    static const char *const names[] = {"0.weight", "0.bias",   "3.weight",
                                        "3.bias",   "6.weight", "6.bias"};
    kn_module *network = new_network();
    const parameter_list list = list_parameters(network);
    assert_int_equal(list.count, 6);
    for (int i = 0; i < 6; i++) assert_string_equal(list.names[i], names[i]);
    assert_int_equal(kn_module_parameter_count(network), 10 + 27 + 38);
    kn_module_free(network);
}

/* The mean and mean square of a uniform variable, within four standard errors. */
static void assert_uniform_within(kn_tensor x, double bound) {
    const int64_t count = kn_tensor_count(x);
    double *values = read_all(x);
    double mean = 0, square = 0;
    for (int64_t i = 0; i < count; i++) {
        const double scaled = values[i] / bound;
        assert_true(fabs(scaled) <= 1 + 1e-6);
        mean += scaled / (double)count;
        square += scaled * scaled / (double)count;
    }
    assert_close(mean, 0, 4 * sqrt(1.0 / 3 / (double)count));
    assert_close(square - 1.0 / 3, 0, 4 * sqrt(4.0 / 45 / (double)count));
    free(values);
}

static void test_initial_values_are_uniform_within_the_fan_in_bound(void **state) {
    (void)state;
    kn_set_seed(7);
    kn_module *model = kn_module_new(KN_ROOT, NULL, "Pair");
    kn_linear_new(model, "linear", 25, 600, NULL);
    kn_conv2d_new(model, "conv", 12, 600, KN_SHAPE(3, 2), &(kn_conv_layer_options){.groups = 2});
    assert_uniform_within(kn_module_variable(model, "linear.weight"), 1.0 / 5);
    assert_uniform_within(kn_module_variable(model, "linear.bias"), 1.0 / 5);
    assert_uniform_within(kn_module_variable(model, "conv.weight"), 1.0 / 6);
    assert_uniform_within(kn_module_variable(model, "conv.bias"), 1.0 / 6);
    kn_module_free(model);
}

static void test_dropout_trains_in_a_step_unless_told_otherwise(void **state) {
    (void)state;
    kn_module *model = kn_sequential_new(KN_ROOT, NULL);
    kn_module *dropout = kn_dropout_new(model, NULL, 1);
    const kn_tensor x = VECTOR(5);
    assert_holds(kn_forward(model, x), 0, 5);

    const kn_step step = kn_step_begin();
    assert_holds(kn_forward(model, x), 0, 0);
    const kn_scope paused = kn_scope_open_with(&(kn_scope_options){.no_grad = true});
    assert_holds(kn_forward(model, x), 0, 5);
    assert_ok(kn_scope_close(paused));
    assert_ok(kn_module_set_mode(model, KN_MODE_EVAL));
    assert_holds(kn_forward(model, x), 0, 5);
    assert_holds(kn_forward(dropout, x), 0, 5);
    assert_ok(kn_step_end(step));

    assert_ok(kn_module_set_mode(dropout, KN_MODE_TRAIN));
    assert_holds(kn_forward(model, x), 0, 0);
    kn_module_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_layers_agree_with_pytorch),
        scoped_test(test_parameters_have_pytorchs_names),
        scoped_test(test_initial_values_are_uniform_within_the_fan_in_bound),
        scoped_test(test_dropout_trains_in_a_step_unless_told_otherwise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
