/* Training on any number of ranks: CTest runs it alone, and the scripts here under mpirun. Given a
 * folder and a fate, it is a job for those scripts instead. */
#include "base/memory.h"
#include "data/loader.h"
#include "distributed/collective_cases.h"
#include "distributed/resumed_run.h"
#include "distributed/toy.h"
#include "support/values.h"

#include <math.h>
#include <string.h>

static bool is_last_rank(void) {
    return kn_rank() == kn_rank_count() - 1;
}

/* Each rank starts with other weights, and only those of rank 0 are the reference's. */
static toy own_toy(void) {
    return toy_new((uint64_t)kn_rank());
}

static kn_learner *learner_for(const toy *run, kn_step_function step, kn_learner_options options) {
    options.epochs = TOY_EPOCHS;
    options.dashboard.mode = KN_DASHBOARD_OFF;
    return kn_learner_new(run->model, run->optimizer, step, &options);
}

static void assert_same_on_all_ranks(kn_tensor x) {
    assert_holds(kn_max_all(kn_abs(kn_sub(x, kn_broadcast(x, 0)))), 0, 0);
}

static void a_learner_trains_as_one_process(void **state) {
    (void)state;
    const kn_learner_options variants[] = {
        {.accumulate = 1},
        {.accumulate = 2, .distribution = {.bucket_bytes = 1}},
        {.accumulate = 1, .distribution = {.bucket_bytes = 28, .shard_state = true}}};
    for (size_t i = 0; i < KN_COUNT_OF(variants); i++) {
        toy run = own_toy();
        kn_learner *learner = learner_for(&run, toy_step, variants[i]);
        assert_ok(kn_learner_fit(learner, run.train, run.valid));
        assert_trained_as_alone(&run, learner, (int)variants[i].accumulate);
        assert_same_on_all_ranks(kn_module_variable(run.model, "hidden.weight"));

        double valid_loss, test_loss;
        assert_ok(kn_learner_evaluate(learner, run.valid));
        assert_ok(kn_learner_value(learner, KN_PHASE_VALID, "loss", &valid_loss));
        assert_ok(kn_learner_value(learner, KN_PHASE_TEST, "loss", &test_loss));
        assert_close(test_loss, valid_loss, TOY_ROUNDING);
        kn_batch batch;
        assert_ok(kn_loader_next_host(run.valid, &batch));
        assert_int_equal(batch.size, TOY_BATCH);
        kn_learner_free(learner);
        toy_free(&run);
    }
}

static kn_status take_step(const toy *run) {
    const kn_step step = kn_step_begin();
    kn_batch batch;
    kn_loader_next(run->train, &batch);
    const kn_tensor loss = toy_step(NULL, run->model, &batch).loss;
    kn_optimizer_step(run->optimizer, kn_backward(kn_weigh_loss(loss, batch.size)));
    return kn_step_end(step);
}

static kn_status count_variable(void *user, const kn_module_entry *entry) {
    *(double *)user += strcmp(entry->name, "steps") != 0;
    return KN_OK;
}

static void a_loop_trains_as_one_process(void **state) {
    (void)state;
    toy run = own_toy(), fresh = toy_new(0);
    toy_reference alone = toy_train_alone(1);
    assert_ok(kn_loader_set_shard(run.train, kn_rank(), kn_rank_count()));
    assert_fails(kn_loader_set_shard(run.train, 2, 2), KN_ERROR_ARGUMENT, "no shard 2 of 2");
    for (int i = 0; i < TOY_EPOCHS * TOY_BATCHES; i++) {
        const kn_distribution_options options = {.shard_state = i != 3};
        if (i % 3 == 0) assert_ok(kn_optimizer_distribute(run.optimizer, &options));
        assert_ok(take_step(&run));
    }
    assert_close(toy_distance(run.model, alone.run.model), 0, TOY_ROUNDING);

    double moments = 0;
    assert_ok(kn_module_visit(kn_optimizer_state(run.optimizer), count_variable, &moments));
    assert_holds(kn_all_reduce(VECTOR(moments), KN_RANKS_SUM), 0, 4);
    kn_weights *whole = kn_rank() == 0 ? kn_weights_new() : NULL;
    assert_ok(kn_optimizer_gather_state(run.optimizer, "sgd", whole));
    kn_module *loaded = kn_optimizer_state(fresh.optimizer);
    if (whole) assert_ok(kn_weights_assign(whole, &(kn_named_module){"sgd", loaded}, 1, NULL));
    assert_ok(kn_module_broadcast(loaded, 0));
    assert_close(toy_distance(loaded, kn_optimizer_state(alone.run.optimizer)), 0, TOY_ROUNDING);
    assert_fails(kn_module_broadcast(loaded, kn_rank_count()), KN_ERROR_ARGUMENT, "no rank");
    kn_weights_free(whole);
    toy_free(&alone.run);
    toy_free(&fresh);
    toy_free(&run);
}

/* Only the last rank has a gradient for the convolution, whose weight travels in another order. */
static void a_missing_gradient_counts_as_zero(void **state) {
    (void)state;
    kn_module *conv = kn_conv2d_new(KN_ROOT, "conv", 3, 2, KN_SHAPE(2, 4), NULL);
    kn_optimizer *sgd = kn_sgd_new(conv, &(kn_sgd_options){.learning_rate = kn_rank_count()});
    const kn_tensor weight = kn_module_variable(conv, "weight");
    const kn_tensor first = kn_broadcast(kn_add_scalar(weight, 0), 0);
    assert_ok(kn_eval(first));
    assert_ok(kn_optimizer_distribute(sgd, NULL));
    const kn_step step = kn_step_begin();
    const kn_tensor loss = kn_sum_all(kn_mul(weight, first));
    kn_optimizer_step(sgd, is_last_rank() ? kn_backward(loss) : (kn_gradients){0});
    assert_ok(kn_step_end(step));
    assert_holds(kn_max_all(kn_abs(weight)), 1e-7, 0);
    kn_optimizer_free(sgd);
    kn_module_free(conv);
}

enum { IN_FORWARD, IN_A_KERNEL, AFTER_THE_UPDATE, PLACES };

static kn_status fail_on_last_rank(const toy *run, int place) {
    const kn_step step = kn_step_begin();
    kn_tensor x = kn_ones(KN_SHAPE(2, 3), NULL);
    if (is_last_rank() && place == IN_FORWARD) x = kn_tensor_fail(KN_ERROR_INDEX, "bad luck");
    if (is_last_rank() && place == IN_A_KERNEL)
        x = kn_index_select(x, 0, kn_cast(VECTOR(0, 7), KN_I32));
    kn_optimizer_step(run->optimizer, kn_backward(kn_sum_all(kn_forward(run->model, x))));
    if (is_last_rank() && place == AFTER_THE_UPDATE) kn_tensor_fail(KN_ERROR_INDEX, "bad luck");
    const kn_status status = kn_step_end(step);
    return status == KN_OK ? kn_sync() : status;
}

static void a_failed_step_changes_no_rank(void **state) {
    (void)state;
    toy run = toy_new(0), fresh = toy_new(0);
    for (int i = 0; i < 2 * PLACES; i++) {
        const kn_distribution_options options = {.bucket_bytes = 1, .shard_state = i >= PLACES};
        assert_ok(kn_optimizer_distribute(run.optimizer, &options));
        assert_fails(fail_on_last_rank(&run, i % PLACES), KN_ERROR_INDEX,
                     i % PLACES == IN_A_KERNEL ? "7" : "bad luck");
        assert_close(toy_distance(run.model, fresh.model), 0, 0);
    }
    assert_ok(take_step(&run));
    assert_true(toy_distance(run.model, fresh.model) > 0);
    toy_free(&fresh);
    toy_free(&run);
}

/* Allocations all through a first step fail in turn, those of the commit's own plan too. */
static void running_out_of_memory_changes_no_rank(void **state) {
    (void)state;
    if (strcmp(kn_device_name(kn_default_device()), "cpu") != 0) skip();
    toy run = toy_new(0);
    const kn_tensor weight = kn_module_variable(run.model, "hidden.weight");
    assert_ok(kn_optimizer_distribute(run.optimizer, &(kn_distribution_options){28, true, false}));
    int failures = 0;
    for (int64_t allowed = 0, successes_in_a_row = 0; successes_in_a_row < 5; allowed += 7) {
        const kn_tensor before = kn_keep(weight);
        assert_ok(kn_device_trim(kn_default_device()));
        kn_fail_allocation_after(is_last_rank() ? allowed : -1);
        const kn_status status = take_step(&run);
        kn_fail_allocation_after(-1);
        if (status != KN_OK) assert_fails(status, KN_ERROR_MEMORY, "");
        assert_holds(kn_all_all(kn_equal(before, weight)), 0, status != KN_OK);
        assert_same_on_all_ranks(weight);
        kn_release(before);
        failures += status != KN_OK;
        successes_in_a_row = status == KN_OK ? successes_in_a_row + 1 : 0;
    }
    assert_true(failures > 10);
    toy_free(&run);
}

static void recording_ends_with_the_update(void **state) {
    (void)state;
    if (kn_rank_count() == 1) skip();
    toy run = toy_new(0);
    for (int keeps = 0; keeps < 2; keeps++) {
        const kn_distribution_options options = {.keep_recording = keeps};
        assert_ok(kn_optimizer_distribute(run.optimizer, &options));
        const kn_step step = kn_step_begin();
        const kn_tensor bias = kn_module_variable(run.model, "head.bias");
        const kn_tensor loss = kn_mul_scalar(bias, 3);
        assert_ok(kn_optimizer_step(run.optimizer, kn_backward(loss)));
        const kn_tensor again = kn_grad(loss, bias);
        if (keeps) assert_holds(again, 0, 3);
        assert_int_equal(kn_step_end(step), keeps ? KN_OK : KN_ERROR_STATE);
    }
    toy_free(&run);
}

typedef struct watched {
    kn_module *norm;
    double draw;
    int steps, fatal_step;
} watched;

static kn_step_result watched_step(void *user, const kn_module *model, const kn_batch *batch) {
    watched *seen = user;
    if (seen->steps++ == 0) kn_read_f64(kn_random_uniform(KN_SHAPE(1), 0, 1, NULL), &seen->draw, 1);
    if (seen->steps == seen->fatal_step) return (kn_step_result){0};
    if (batch->size > 1) kn_forward(seen->norm, kn_batch_field(batch, "x"));
    return toy_step(NULL, model, batch);
}

static void ranks_draw_apart_and_share_buffers(void **state) {
    (void)state;
    toy run = toy_new(0);
    watched seen = {.norm = kn_batch_norm_new(run.model, "norm", 3, NULL)};
    assert_ok(kn_optimizer_enable_averaging(run.optimizer, NULL));
    assert_ok(kn_optimizer_enable_loss_scaling(run.optimizer, NULL));
    kn_learner *learner = learner_for(
        &run, watched_step, (kn_learner_options){.distribution.shard_state = true, .user = &seen});
    assert_ok(kn_learner_fit(learner, run.train, NULL));
    const kn_tensor draw = VECTOR(seen.draw);
    assert_holds(kn_sum_all(kn_equal(kn_all_gather(draw), draw)), 0, 1);
    assert_same_on_all_ranks(kn_random_uniform(KN_SHAPE(1), 0, 1, NULL));
    assert_same_on_all_ranks(kn_module_variable(seen.norm, "running_mean"));
    assert_same_on_all_ranks(kn_module_variable(run.model, "head.weight"));
    kn_learner_free(learner);
    toy_free(&run);
}

static void a_learner_fails_on_all_ranks(void **state) {
    (void)state;
    const int fatal_steps[] = {2, 5}; /* in training, and in validation */
    for (size_t i = 0; i < KN_COUNT_OF(fatal_steps); i++) {
        toy run = toy_new(0);
        watched seen = {.norm = kn_batch_norm_new(run.model, "norm", 3, NULL),
                        .fatal_step = is_last_rank() ? fatal_steps[i] : 0};
        kn_learner *learner = learner_for(&run, watched_step, (kn_learner_options){.user = &seen});
        assert_fails(kn_learner_fit(learner, run.train, run.valid), KN_ERROR_ARGUMENT, "no loss");
        assert_ok(kn_barrier());
        kn_learner_free(learner);
        toy_free(&run);
    }
}

static kn_step_result nan_on_last_rank(void *user, const kn_module *model, const kn_batch *batch) {
    const kn_tensor loss = toy_step(user, model, batch).loss;
    const bool is_bad = is_last_rank() && batch->position.batch == 1;
    return (kn_step_result){.loss = is_bad ? kn_mul_scalar(loss, NAN) : loss};
}

static void one_ranks_nan_ends_the_run_on_all(void **state) {
    (void)state;
    toy run = toy_new(0);
    kn_learner *learner = learner_for(&run, nan_on_last_rank, (kn_learner_options){0});
    assert_fails(kn_learner_fit(learner, run.train, run.valid), KN_ERROR_STATE, "update 2 is NaN");
    assert_ok(kn_barrier());
    kn_learner_free(learner);
    toy_free(&run);
}

static kn_step_result step_second_optimizer(void *user, const kn_module *model,
                                            const kn_batch *batch) {
    const toy *second = user;
    if (kn_is_training())
        kn_optimizer_step(second->optimizer,
                          kn_backward(toy_step(NULL, second->model, batch).loss));
    return toy_step(NULL, model, batch);
}

static void a_second_optimizer_must_be_distributed(void **state) {
    (void)state;
    if (kn_rank_count() == 1) skip();
    for (int is_distributed = 0; is_distributed < 2; is_distributed++) {
        toy run = toy_new(0), second = toy_new(1);
        if (is_distributed)
            assert_ok(kn_optimizer_distribute(second.optimizer,
                                              &(kn_distribution_options){.keep_recording = true}));
        kn_dataset *items = (kn_dataset *)kn_loader_dataset(run.train);
        kn_loader *whole_batches =
            kn_loader_new(items, TOY_BATCH, &(kn_loader_options){.drop_last = true});
        kn_learner *learner =
            learner_for(&run, step_second_optimizer,
                        (kn_learner_options){
                            .extra_state = &second.model, .extra_state_count = 1, .user = &second});
        assert_fails(kn_learner_fit(learner, whole_batches, NULL),
                     is_distributed ? KN_OK : KN_ERROR_STATE,
                     is_distributed ? "" : "extra.0.hidden.weight differs from rank to rank");
        kn_learner_free(learner);
        kn_loader_free(whole_batches);
        toy_free(&second);
        toy_free(&run);
    }
}

int main(int count, char **arguments) {
    if (count == 3) return resume_toy(arguments[1], arguments[2]);
    const struct CMUnitTest tests[] = {
        scoped_test(a_learner_trains_as_one_process),
        scoped_test(a_loop_trains_as_one_process),
        scoped_test(a_missing_gradient_counts_as_zero),
        scoped_test(a_failed_step_changes_no_rank),
        scoped_test(running_out_of_memory_changes_no_rank),
        scoped_test(recording_ends_with_the_update),
        scoped_test(ranks_draw_apart_and_share_buffers),
        scoped_test(a_learner_fails_on_all_ranks),
        scoped_test(one_ranks_nan_ends_the_run_on_all),
        scoped_test(a_second_optimizer_must_be_distributed),
    };
    const int failed = run_collective_cases();
    return cmocka_run_group_tests(tests, NULL, NULL) || failed;
}
