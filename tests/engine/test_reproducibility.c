/* The MNIST network, dropout included, trains alike however it is run. */
#include "probe.h"

enum { STEPS = 3, BATCH = 12 };

static kn_module *guide_network(void) {
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    kn_conv2d_new(model, NULL, 1, 8, KN_SHAPE(3), NULL);
    kn_dropout_new(model, NULL, 0.5);
    kn_conv2d_new(model, NULL, 8, 16, KN_SHAPE(3), NULL);
    kn_dropout_new(model, NULL, 0.5);
    kn_activation_new(model, NULL, kn_relu);
    kn_adaptive_avg_pool2d_new(model, NULL, 8, 8);
    kn_flatten_new(model, NULL, 1, -1);
    kn_linear_new(model, NULL, 1024, 512, NULL);
    kn_dropout_new(model, NULL, 0.5);
    kn_activation_new(model, NULL, kn_relu);
    kn_linear_new(model, NULL, 512, 10, NULL);
    return model;
}

typedef struct weights {
    float values[1 << 20];
    size_t count;
} weights;

static kn_status append_weights(void *user, const kn_module_entry *entry) {
    weights *all = user;
    const size_t count = (size_t)kn_tensor_count(entry->variable);
    assert_true(all->count + count <= sizeof all->values / sizeof(float));
    all->count += count;
    return kn_read_f32(entry->variable, all->values + all->count - count, count);
}

/* SGD, since Adam turns the rounding of a tiny gradient into a whole step. */
static void train(weights *result) {
    kn_set_seed(42);
    kn_module *model = guide_network();
    kn_optimizer *sgd =
        kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 0.05, .momentum = 0.9});
    for (int i = 0; i < STEPS; i++) {
        const kn_step step = kn_step_begin();
        const kn_tensor images = kn_random_uniform(KN_SHAPE(BATCH, 1, 28, 28), -1, 2, NULL);
        const kn_tensor labels = kn_random_integers(KN_SHAPE(BATCH), 0, 10, NULL);
        kn_optimizer_step(sgd,
                          kn_backward(kn_cross_entropy(kn_forward(model, images), labels, NULL)));
        assert_ok(kn_step_end(step));
    }
    result->count = 0;
    assert_ok(kn_module_visit(model, append_weights, result));
    kn_optimizer_free(sgd);
    kn_module_free(model);
}

static weights first, second;

static void use_cpu(void) {
    kn_device cpu;
    assert_ok(kn_device_find("cpu", &cpu));
    assert_ok(kn_set_default_device(cpu));
}

static void this_configuration_agrees_with_the_unfused_cpu(void **state) {
    (void)state;
    train(&first);
    use_cpu();
    kn_set_fusion(false);
    train(&second);
    kn_set_fusion(true);
    assert_true(first.count > 500000);
    for (size_t i = 0; i < first.count; i++) assert_close(first.values[i], second.values[i], 1e-5);
}

static void any_thread_count_gives_the_same_bits(void **state) {
    (void)state;
    use_cpu();
    const int counts[] = {1, 2, 3, 7};
    for (int i = 0; i < 4; i++) {
        assert_ok(kn_set_threads(counts[i]));
        train(i ? &second : &first);
        if (i) assert_memory_equal(first.values, second.values, first.count * sizeof(float));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(this_configuration_agrees_with_the_unfused_cpu),
        cmocka_unit_test(any_thread_count_gives_the_same_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
