/* A small network, and ways to read counters and values, for the engine's tests. */
#include "probe.h"

kn_device_stats counters(void) {
    kn_device_stats stats;
    assert_ok(kn_device_get_stats((kn_device){0}, &stats));
    return stats;
}

double value_of(kn_tensor x) {
    double value = 0;
    assert_ok(kn_read_f64(x, &value, 1));
    return value;
}

kn_tensor stored_noise(kn_shape shape) {
    const kn_tensor x = kn_random_uniform(shape, -1, 1, NULL);
    assert_ok(kn_eval(x));
    return x;
}

kn_tensor variable_of(kn_shape shape, double value, bool trainable) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor variable =
        kn_variable_new(kn_full(shape, value, NULL), &(kn_variable_options){trainable});
    kn_scope_close(scope);
    return variable;
}

kn_tensor computed_index(int64_t value) {
    return kn_add_scalar(kn_from_i64((int64_t[]){value - 1}, KN_SHAPE(1), NULL), 1);
}

kn_module *small_network(void) {
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    kn_linear_new(model, "hidden", 16, 32, NULL);
    kn_activation_new(model, "relu", kn_relu);
    kn_linear_new(model, "output", 32, 4, NULL);
    return model;
}

kn_status train_small_network(const kn_module *model, kn_optimizer *optimizer) {
    const kn_step step = kn_step_begin();
    const kn_tensor x = kn_random_normal(KN_SHAPE(6, 16), 0, 1, NULL);
    const kn_tensor labels = kn_from_i64((int64_t[]){0, 1, 2, 3, 0, 1}, KN_SHAPE(6), NULL);
    kn_optimizer_step(optimizer, kn_backward(kn_cross_entropy(kn_forward(model, x), labels, NULL)));
    return kn_step_end(step);
}

double train_three_steps(void) {
    kn_set_seed(3);
    kn_module *model = small_network();
    kn_optimizer *optimizer = kn_adam_new(model, NULL);
    for (int i = 0; i < 3; i++) assert_ok(train_small_network(model, optimizer));
    const kn_scope scope = kn_scope_open();
    const double sum = value_of(kn_sum_all(kn_module_variable(model, "hidden.weight")));
    kn_scope_close(scope);
    kn_optimizer_free(optimizer);
    kn_module_free(model);
    return sum;
}

int with_fusion(void **state) {
    (void)state;
    kn_set_fusion(true);
    return 0;
}

int open_cpu_scope(void **state) {
    kn_device cpu;
    return kn_device_find("cpu", &cpu) || kn_set_default_device(cpu) || open_test_scope(state);
}
