/* Wherever an allocation fails in training a recurrent network, that is the error. */
#include "base/memory.h"
#include "support/values.h"

#include <stdlib.h>

static kn_tensor loss_of(void *lstm) {
    return kn_sum_all(kn_square(kn_forward(lstm, kn_ones(KN_SHAPE(2, 1), NULL))));
}

static kn_status train_in_groups(kn_module *lstm) {
    kn_optimizer *groups[] = {kn_muon_new(lstm, &(kn_muon_options){.learning_rate = 1e-3,
                                                                   .iterations = 1,
                                                                   .parameters.include = "*hh*"}),
                              kn_sgd_new(lstm, NULL)};
    kn_optimizer *optimizer = kn_optimizer_join(groups, 2);
    kn_status status = kn_optimizer_enable_loss_scaling(optimizer, NULL);
    if (status == KN_OK) status = kn_optimizer_enable_averaging(optimizer, NULL);
    if (status == KN_OK) {
        const kn_step step = kn_step_begin();
        kn_optimizer_step(optimizer,
                          kn_backward(kn_optimizer_scale_loss(optimizer, loss_of(lstm))));
        status = kn_step_end(step);
    }
    if (status == KN_OK) status = kn_optimizer_use_averages(optimizer, true);
    kn_optimizer_free(optimizer);
    return status;
}

static kn_status train_with_lbfgs(kn_module *lstm) {
    kn_lbfgs *lbfgs = kn_lbfgs_new(lstm, &(kn_lbfgs_options){.max_iterations = 2,
                                                             .max_evaluations = 9,
                                                             .history_size = 1,
                                                             .strong_wolfe = true});
    const kn_status status = kn_lbfgs_step(lbfgs, loss_of, lstm, NULL);
    kn_lbfgs_free(lbfgs);
    return status;
}

static void sweep(kn_status (*train)(kn_module *)) {
    const int64_t spacing = getenv("KILN_TEST_ALL") ? INT64_MAX : 40;
    kn_status status = KN_ERROR_MEMORY;
    int64_t allowed = 0;
    for (; status != KN_OK; allowed += 1 + allowed / spacing) {
        assert_ok(kn_device_trim(kn_default_device()));
        kn_set_seed(1);
        const uint64_t before = kn_host_allocations();
        kn_fail_allocation_after(allowed);
        kn_module *lstm =
            kn_lstm_new(KN_ROOT, "lstm", 1, 1, &(kn_recurrent_options){.no_bias = true});
        status = train(lstm);
        kn_fail_allocation_after(-1);
        kn_module_free(lstm);
        if (status != KN_OK) assert_fails(status, KN_ERROR_MEMORY, "memory");
        /* A cache may do without what it was refused. */
        if (kn_host_allocations() - before > (uint64_t)allowed) status = KN_ERROR_MEMORY;
    }
    assert_true(allowed > 500);
}

static void in_groups_with_scaling_and_averages(void **state) {
    (void)state;
    sweep(train_in_groups);
}

static void in_lbfgs(void **state) {
    (void)state;
    sweep(train_with_lbfgs);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(in_groups_with_scaling_and_averages),
                                       cmocka_unit_test(in_lbfgs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
