/* Runs whose loss, weights or optimizer state stop being finite. */
#include "learner/toy_run.h"

#include <math.h>

typedef enum fault {
    NAN_LOSS,
    INFINITE_LOSS, /* With finite gradients. */
    NAN_GRADIENT,  /* With a finite loss. */
    HUGE_GRADIENT  /* It is finite, but its square in Adam's state is not. */
} fault;

/* The fault is in the updates from `first` to `last`. */
typedef struct mishap {
    fault fault;
    int64_t first, last;
} mishap;

static kn_step_result faulty_step(void *user, const kn_module *model, const kn_batch *batch) {
    const mishap *planned = user;
    kn_step_result result = toy_step(NULL, model, batch);
    const int64_t update =
        batch->position.epoch * TOY_UPDATES_PER_EPOCH + batch->position.batch / 2 + 1;
    if (!kn_is_training() || update < planned->first || update > planned->last) return result;
    const kn_tensor bias = kn_sum_all(kn_module_variable(model, "output.bias"));
    const kn_tensor zero = kn_sub(bias, kn_detach(bias));
    switch (planned->fault) {
    case NAN_LOSS: result.loss = kn_mul_scalar(result.loss, NAN); break;
    case INFINITE_LOSS: result.loss = kn_add_scalar(result.loss, INFINITY); break;
    case NAN_GRADIENT: result.loss = kn_add(result.loss, kn_sqrt(kn_square(zero))); break;
    case HUGE_GRADIENT: result.loss = kn_add(result.loss, kn_mul_scalar(zero, 1e30)); break;
    }
    return result;
}

static kn_status fit(kn_learner_options options, mishap planned, bool scales_loss) {
    options.user = &planned;
    options.clip = (kn_clip_options){0};
    toy_run run = toy_open(&options, faulty_step, 0);
    if (scales_loss) assert_ok(kn_optimizer_enable_loss_scaling(run.adam, NULL));
    const kn_status status = kn_learner_fit(run.learner, run.train, run.valid);
    toy_close(&run);
    return status;
}

static void a_nan_at_update_61_leaves_the_good_checkpoints(void **state) {
    (void)state;
    kn_learner_options options = toy_resuming("unbroken");
    options.epochs = 20;
    options.checkpoint_every = 10;
    assert_ok(fit(options, (mishap){0}, false));
    options.folder = "run";
    assert_fails(fit(options, (mishap){NAN_LOSS, 61, 61}, false), KN_ERROR_STATE,
                 "the loss of update 61 is NaN");
    assert_int_equal(toy_count_files("run/checkpoints/step-000000{54,60}.safetensors"), 2);
    assert_int_equal(toy_count_files("run/checkpoints/step-0000006[1-9]*"), 0);
    assert_int_equal(toy_count_files("run/model.safetensors"), 0);
    assert_ok(fit(options, (mishap){0}, false));
    toy_assert_same_results("run", "unbroken");
}

static void an_extended_run_that_diverges_keeps_its_model(void **state) {
    (void)state;
    static const struct {
        mishap planned;
        const char *words;
    } cases[] = {{{NAN_LOSS, 14, 14}, "the loss of update 14 is NaN"},
                 {{INFINITE_LOSS, 18, 18}, "the loss of update 18 is infinite"},
                 {{NAN_GRADIENT, 18, 18}, "model.output.bias is not finite after update 18"},
                 {{HUGE_GRADIENT, 18, 18}, "output.bias.exp_avg_sq is not finite after update 18"}};
    kn_learner_options options = toy_resuming("run");
    options.epochs = 2;
    options.keep_checkpoints = 1;
    assert_ok(fit(options, (mishap){0}, false));
    toy_copy_file("run/model.safetensors", "model");
    toy_copy_file("run/checkpoints/step-00000012.safetensors", "checkpoint");
    options.epochs = 3;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_fails(fit(options, cases[i].planned, false), KN_ERROR_STATE, cases[i].words);
        toy_assert_same_file("run/model.safetensors", "model");
        toy_assert_same_file("run/checkpoints/step-00000012.safetensors", "checkpoint");
        assert_int_equal(toy_count_files("run/checkpoints/*"), 1);
    }
}

static void a_run_without_a_folder_fails_too(void **state) {
    (void)state;
    assert_fails(fit(toy_options(NULL), (mishap){NAN_LOSS, 3, 3}, false), KN_ERROR_STATE,
                 "update 3 is NaN");
    assert_fails(fit(toy_options(NULL), (mishap){NAN_GRADIENT, 24, 24}, false), KN_ERROR_STATE,
                 "not finite after update 24");
}

static void loss_scaling_skips_some_updates_but_not_all(void **state) {
    (void)state;
    kn_learner_options options = toy_options("run");
    options.checkpoint_every = 1;
    assert_ok(fit(options, (mishap){NAN_LOSS, 5, 7}, true));
    options.folder = NULL;
    options.checkpoint_every = 0;
    assert_ok(fit(options, (mishap){NAN_GRADIENT, 1, 12}, true));
    assert_fails(fit(options, (mishap){NAN_LOSS, 5, 24}, true), KN_ERROR_STATE, "update 5 is NaN");
    options.epochs = 12;
    assert_fails(fit(options, (mishap){NAN_GRADIENT, 1, 72}, true), KN_ERROR_STATE,
                 "at any loss scale");
}

static void a_mask_of_infinities_is_no_divergence(void **state) {
    (void)state;
    kn_learner_options options = toy_resuming("run");
    for (options.epochs = 1; options.epochs <= 2; options.epochs++) {
        toy_run run = toy_open(&options, toy_step, 0);
        const kn_scope scope = kn_scope_open();
        kn_module_add_buffer(run.model, "mask", kn_full(KN_SHAPE(3), -INFINITY, NULL));
        kn_scope_close(scope);
        assert_ok(kn_learner_fit(run.learner, run.train, run.valid));
        toy_close(&run);
    }
    assert_true(toy_file_holds("run/experiment.log", "Resumed"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        toy_test(a_nan_at_update_61_leaves_the_good_checkpoints),
        toy_test(an_extended_run_that_diverges_keeps_its_model),
        cmocka_unit_test(a_run_without_a_folder_fails_too),
        toy_test(loss_scaling_skips_some_updates_but_not_all),
        toy_test(a_mask_of_infinities_is_no_divergence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
