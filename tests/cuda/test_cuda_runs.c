/* Running programs on CUDA: graph replay, shared launches, the number of kernels, uploads and
 * failures. */
#include "backend/cuda/compile.h"
#include "base/memory.h"
#include "cuda/rig.h"
#include "ops/support.h"

#include <kiln/kiln.h>
#include <stdlib.h>
#include <string.h>

static kn_module *small_network(void) {
    kn_module *model = kn_sequential_new(KN_ROOT, "mlp");
    kn_linear_new(model, "0", 12, 40, NULL);
    kn_linear_new(model, "1", 40, 24, NULL);
    kn_linear_new(model, "2", 24, 5, NULL);
    assert_ok(kn_module_status(model));
    return model;
}

static double train(kn_module *model, kn_optimizer *optimizer, int64_t batch) {
    const kn_step step = kn_step_begin();
    const kn_tensor x = kn_random_uniform(KN_SHAPE(batch, 12), -1, 1, NULL);
    const kn_tensor loss = kn_cross_entropy(kn_forward(model, x),
                                            kn_random_integers(KN_SHAPE(batch), 0, 5, NULL), NULL);
    const kn_tensor kept = kn_keep(loss);
    assert_ok(kn_optimizer_step(optimizer, kn_backward(loss)));
    assert_ok(kn_step_end(step));
    double value;
    assert_ok(kn_read_f64(kept, &value, 1));
    kn_release(kept);
    return value;
}

enum { STEPS = 8 };

static void train_on(const char *name, double *losses) {
    kn_device device;
    assert_ok(kn_device_find(name, &device));
    assert_ok(kn_set_default_device(device));
    kn_set_seed(3);
    kn_module *model = small_network();
    kn_optimizer *optimizer = kn_adam_new(model, &(kn_adam_options){.learning_rate = 0.05});
    for (int i = 0; i < STEPS; i++) losses[i] = train(model, optimizer, 16);
    kn_optimizer_free(optimizer);
    kn_module_free(model);
    assert_ok(kn_set_default_device((kn_device){0}));
}

static void a_repeated_step_is_one_graph_whose_draws_are_patched(void **state) {
    (void)state;
    double expected[STEPS], actual[STEPS];
    train_on("cpu", expected);
    const kn_cuda_lane *lane = own_lane();
    const uint64_t replays = lane->counts.replays, patches = lane->counts.patches;
    train_on("cuda", actual);
    for (int i = 0; i < STEPS; i++) assert_close(actual[i], expected[i], 1e-4);
    assert_true(lane->counts.replays - replays >= STEPS - 2);
    assert_true(lane->counts.patches - patches >= STEPS - 3);
}

/* Each product gives `x` back. */
static kn_tensor after_products(kn_tensor x, kn_tensor identity, int count) {
    for (int i = 0; i < count; i++) x = kn_matmul(x, identity);
    return x;
}

/* On a GPU each half of the step takes long, so a read that came too soon would get the last step's
 * loss, whether the step is launched or replayed. */
static void a_loss_is_read_while_its_step_still_runs(void **state) {
    (void)state;
    const int64_t size = is_emulated() ? 8 : 2048;
    const kn_tensor identity = kn_eye(size, size, NULL);
    const kn_tensor weight = kn_variable_new(kn_zeros(KN_SHAPE(size, size), NULL), NULL);
    assert_ok(kn_eval(identity));
    const uint64_t replays = own_lane()->counts.replays;
    for (int i = 0; i < 30; i++) {
        const kn_step step = kn_step_begin();
        const kn_tensor middle = after_products(weight, identity, 6);
        const kn_tensor loss = kn_keep(kn_max_all(middle));
        kn_assign(weight, kn_add_scalar(after_products(middle, identity, 8), 1));
        assert_ok(kn_step_end(step));
        assert_true(kn_input("test", loss)->stored->is_early);
        assert_holds(loss, 0, i);
        assert_ok(kn_release(loss));
    }
    assert_true(own_lane()->counts.replays - replays > 20);
    assert_holds(kn_min_all(weight), 0, 30);
    assert_ok(kn_release(weight));
}

static void independent_maps_share_launches(void **state) {
    (void)state;
    enum { TENSORS = 70 };
    kn_tensor inputs[TENSORS], results[TENSORS];
    for (int i = 0; i < TENSORS; i++) inputs[i] = kn_full(KN_SHAPE(2 + 9 * i), i, NULL);
    assert_ok(kn_eval_many(inputs, TENSORS));
    for (int i = 0; i < TENSORS; i++) results[i] = kn_mul(inputs[i], inputs[i]);
    const uint64_t before = own_lane()->counts.direct_steps;
    assert_ok(kn_eval_many(results, TENSORS));
    assert_in_range(own_lane()->counts.direct_steps - before, 1, 3);
    for (int i = 0; i < TENSORS; i++) assert_filled(results[i], 2 + 9 * (size_t)i, i * i);
}

static void new_batch_sizes_stop_compiling(void **state) {
    (void)state;
    kn_module *model = small_network();
    kn_optimizer *optimizer = kn_adam_new(model, NULL);
    const uint64_t before = kn_cuda_kernels_loaded(gpu());
    for (int64_t batch = 1; batch <= 200; batch += is_emulated() ? 11 : 1)
        train(model, optimizer, batch);
    const uint64_t compiled = kn_cuda_kernels_loaded(gpu()) - before;
    print_message("Batch sizes from 1 to 200 compiled %d kernels.\n", (int)compiled);
    assert_in_range(compiled, 1, 120);
    kn_optimizer_free(optimizer);
    kn_module_free(model);
}

static void a_long_upload_arrives_whole(void **state) {
    (void)state;
    enum { COUNT = (18 << 20) + 5 };
    int32_t *numbers = malloc(COUNT * sizeof *numbers);
    assert_non_null(numbers);
    for (int32_t i = 0; i < COUNT; i++) numbers[i] = i;
    const kn_tensor x = kn_from_data(numbers, KN_I32, KN_SHAPE(COUNT), NULL);
    assert_ok(kn_eval(x));
    memset(numbers, 0, COUNT * sizeof *numbers);
    assert_ok(kn_read(x, KN_I32, numbers, COUNT));
    int32_t right = 0;
    while (right < COUNT && numbers[right] == right) right++;
    free(numbers);
    assert_int_equal(right, COUNT);
}

static void the_device_works_after_running_out_of_memory(void **state) {
    (void)state;
    assert_fails(kn_eval(kn_ones(KN_SHAPE(1LL << 35, 2), &(kn_tensor_options){.dtype = KN_F64})),
                 KN_ERROR_MEMORY, "out of memory");
    assert_holds(kn_add(VECTOR(1, 2), VECTOR(3, 4)), 0, 4, 6);
}

static kn_status read_small_plan(kn_tensor x, double *value) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor square = kn_matmul(x, x);
    const kn_status status =
        kn_read_f64(kn_sum_all(kn_matmul(square, kn_cumsum(square, 1))), value, 1);
    kn_scope_close(scope);
    return status;
}

/* The first run prepares, and the second records a graph. */
static void any_host_allocation_may_fail(void **state) {
    (void)state;
    const kn_tensor x = kn_ones(KN_SHAPE(3, 3), NULL);
    assert_ok(kn_eval(x));
    double value = 0;
    assert_ok(read_small_plan(x, &value));
    int failures = 0;
    for (int64_t spared = 0;; spared++) {
        forget_plans();
        const uint64_t before = kn_host_allocations();
        kn_fail_allocation_after(spared);
        for (int run = 0; run < 3; run++) {
            value = 0;
            const kn_status status = read_small_plan(x, &value);
            if (status != KN_OK) assert_int_equal(status, KN_ERROR_MEMORY);
            if (status == KN_OK) assert_close(value, 486, 0);
            failures += status != KN_OK;
        }
        kn_fail_allocation_after(-1);
        if (kn_host_allocations() - before < (uint64_t)spared) break;
    }
    assert_true(failures > 30);
}

static void a_custom_kernel_runs_and_a_wrong_one_is_an_error(void **state) {
    (void)state;
    const kn_custom_op *scaled = kn_custom_op_register(
        "scaled",
        &(kn_custom_op_options){
            .cuda = "__device__ void run(unsigned item) {\n"
                    "    set_output0(item, input0(item) * setting(0) + input0_size(0));\n}"});
    const kn_custom_op *wrong =
        kn_custom_op_register("wrong", &(kn_custom_op_options){.cuda = "not C"});
    const kn_tensor x = VECTOR(1, 2, 3);
    assert_fails(kn_eval(kn_custom_apply(wrong, &x, 1, NULL, 0)), KN_ERROR_DEVICE, "a kernel");
    assert_holds(kn_custom_apply(scaled, &x, 1, (double[]){10}, 1), 0, 13, 23, 33);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_test(a_repeated_step_is_one_graph_whose_draws_are_patched),
        gpu_test(a_loss_is_read_while_its_step_still_runs),
        gpu_test(independent_maps_share_launches),
        gpu_test(new_batch_sizes_stop_compiling),
        gpu_test(a_long_upload_arrives_whole),
        gpu_test(the_device_works_after_running_out_of_memory),
        gpu_test(any_host_allocation_may_fail),
        gpu_test(a_custom_kernel_runs_and_a_wrong_one_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
