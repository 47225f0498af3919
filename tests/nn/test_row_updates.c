/* Updates of only the rows of a table that were looked up, against those of the whole table. */
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>

enum { WIDTH = 32, STEPS = 3, PADDING = 7, MOST_LOOKUPS = 2100 };

typedef enum rule { SGD, ADAGRAD, SPARSE_ADAM, MOMENTUM, DECAYING_ADAGRAD } rule;

typedef struct scenario {
    rule rule;
    int lookups; /* in each use of the table */
    kn_dtype dtype;
    bool looks_twice, is_tied, clips, scales, accumulates, recomputes, reads_loss;
    bool stays_dense;
} scenario;

typedef struct trainer {
    kn_module *model;
    kn_tensor table;
    kn_optimizer *optimizer;
    bool hides_rows;
} trainer;

/* Just large enough for updates by rows. */
static int64_t table_rows(const scenario *s) {
    return (default_device_compiles() ? 1 << 20 : 1 << 14) / WIDTH + 8 * (int64_t)s->lookups + 1000;
}

static kn_optimizer *optimizer_for(const kn_module *model, rule chosen) {
    if (chosen == SPARSE_ADAM)
        return kn_sparse_adam_new(model, &(kn_sparse_adam_options){.learning_rate = 0.1});
    if (chosen == SGD || chosen == MOMENTUM) {
        return kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 0.1,
                                                   .momentum = chosen == MOMENTUM ? 0.5 : 0});
    }
    return kn_adagrad_new(model,
                          &(kn_adagrad_options){.learning_rate = 0.1,
                                                .rate_decay = 0.5,
                                                .initial_sum = 0.01,
                                                .weight_decay = chosen == ADAGRAD ? 0 : 0.1});
}

static trainer new_trainer(const scenario *s, bool hides_rows) {
    kn_set_seed(1);
    trainer made = {.hides_rows = hides_rows};
    made.model = kn_embedding_new(KN_ROOT, "table", table_rows(s), WIDTH,
                                  &(kn_embedding_layer_options){.dtype = s->dtype});
    made.table = kn_module_variable(made.model, "weight");
    made.optimizer = optimizer_for(made.model, s->rule);
    if (s->clips) assert_ok(kn_optimizer_set_clipping(made.optimizer, &(kn_clip_options){0.8, 2}));
    if (s->scales) assert_ok(kn_optimizer_enable_loss_scaling(made.optimizer, NULL));
    assert_ok(kn_sync());
    return made;
}

static void free_trainer(const trainer *t) {
    kn_optimizer_free(t->optimizer);
    kn_module_free(t->model);
}

/* Many repeat, within a step and between steps. They are computed on the device, so that they are
 * checked there. */
static kn_tensor indices_of(const scenario *s, int salt, kn_dtype dtype, bool has_bad_one) {
    int64_t values[MOST_LOOKUPS];
    for (int64_t i = 0; i < s->lookups; i++) {
        const int64_t mixed = (i * i + 3 * i * salt + salt) % (s->lookups + 3);
        values[i] = i == 2 ? PADDING : mixed % 2 ? mixed : table_rows(s) - 1 - mixed;
    }
    if (has_bad_one) values[1] = table_rows(s);
    return kn_abs(kn_from_i64(values, KN_SHAPE(s->lookups), &(kn_tensor_options){.dtype = dtype}));
}

static kn_tensor loss_of(const trainer *t, const scenario *s, int step, bool has_bad_index) {
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.recompute = s->recomputes});
    /* The gradient of a product is no scatter. */
    const kn_tensor table = t->hides_rows ? kn_mul(t->table, kn_ones_like(t->table)) : t->table;
    kn_tensor rows = kn_embedding(indices_of(s, step, KN_I64, has_bad_index), table,
                                  &(kn_embedding_options){KN_SET(PADDING)});
    if (s->looks_twice)
        rows = kn_mul(rows, kn_index_select(table, 0, indices_of(s, step + 1, KN_I32, false)));
    if (s->is_tied) rows = kn_add(rows, kn_mean(table, KN_AXES(0), NULL));
    const kn_tensor loss = kn_sum_all(kn_sin(kn_cast(rows, KN_F32)));
    return kn_scope_return(scope, s->scales && step == 1 ? kn_mul_scalar(loss, INFINITY) : loss);
}

static kn_status train_step(const trainer *t, const scenario *s, int index, bool has_bad_index) {
    const kn_step step = kn_step_begin();
    const kn_tensor loss = loss_of(t, s, index, has_bad_index);
    if (s->reads_loss) kn_eval(loss);
    (s->accumulates && index == 0 ? kn_optimizer_accumulate : kn_optimizer_step)(
        t->optimizer, kn_backward(kn_optimizer_scale_loss(t->optimizer, loss)));
    const kn_status status = kn_step_end(step);
    return status == KN_OK ? kn_sync() : status;
}

static void assert_same(kn_tensor actual, kn_tensor expected, double tolerance) {
    double *a = read_all(actual), *b = read_all(expected);
    for (int64_t i = 0, count = kn_tensor_count(actual); i < count; i++) {
        if (a[i] != b[i]) assert_close(a[i], b[i], tolerance);
    }
    free(a);
    free(b);
}

static void assert_same_state(const trainer *a, const trainer *b, rule chosen, double tolerance) {
    assert_same(a->table, b->table, tolerance);
    if (chosen == SGD) return;
    const char *name = chosen == SPARSE_ADAM ? "weight.exp_avg"
                       : chosen == MOMENTUM  ? "weight.momentum_buffer"
                                             : "weight.sum";
    assert_same(kn_module_variable(kn_optimizer_state(a->optimizer), name),
                kn_module_variable(kn_optimizer_state(b->optimizer), name), tolerance);
}

static void check(scenario s) {
    if (!s.lookups) s.lookups = 12;
    const trainer by_rows = new_trainer(&s, false), whole = new_trainer(&s, true);
    assert_ok(kn_eval(by_rows.table)); /* its initial value is made now */
    const kn_device_stats before = default_device_stats();
    assert_ok(kn_device_reset_peak(kn_default_device()));
    for (int i = 0; i < STEPS; i++) assert_ok(train_step(&by_rows, &s, i, false));
    const kn_device_stats after = default_device_stats();
    /* Many lookups take more memory than so small a table. */
    if (!s.stays_dense && s.lookups < 50 && !fusion_is_off()) {
        assert_int_equal(after.updates_moved, before.updates_moved);
        assert_true(after.peak_bytes - before.live_bytes < (uint64_t)table_rows(&s) * WIDTH * 2);
    }
    for (int i = 0; i < STEPS; i++) assert_ok(train_step(&whole, &s, i, false));
    assert_same_state(&by_rows, &whole, s.rule, s.dtype == KN_BF16 ? 2e-2 : 2e-5);
    free_trainer(&by_rows);
    free_trainer(&whole);
}

static void test_rows_are_updated_in_place_as_the_whole_would_be(void **state) {
    (void)state;
    check((scenario){.rule = ADAGRAD});
    check((scenario){.rule = SPARSE_ADAM, .looks_twice = true, .clips = true, .scales = true});
    if (default_device_compiles() && fusion_is_off()) return;
    check((scenario){.rule = SGD, .lookups = MOST_LOOKUPS});
    check((scenario){.rule = ADAGRAD, .dtype = KN_BF16, .looks_twice = true});
}

static void test_other_ways_to_look_up(void **state) {
    (void)state;
    skip_if_kernels_compile();
    check((scenario){.rule = SGD, .lookups = 1});
    check((scenario){.rule = SGD, .clips = true, .lookups = 33});
    check((scenario){.rule = ADAGRAD, .lookups = 64, .dtype = KN_F64});
    check((scenario){.rule = ADAGRAD, .looks_twice = true, .recomputes = true});
    check((scenario){.rule = SPARSE_ADAM, .reads_loss = true});
}

static void test_other_gradients_and_rules_stay_dense(void **state) {
    (void)state;
    skip_if_kernels_compile();
    check((scenario){.rule = ADAGRAD, .is_tied = true, .stays_dense = true});
    check((scenario){.rule = SPARSE_ADAM, .accumulates = true, .stays_dense = true});
    check((scenario){.rule = MOMENTUM, .stays_dense = true});
    check((scenario){.rule = DECAYING_ADAGRAD, .stays_dense = true});
}

static void test_a_bad_index_changes_nothing(void **state) {
    (void)state;
    const scenario s = {.rule = ADAGRAD, .lookups = 12};
    const trainer failing = new_trainer(&s, false), spared = new_trainer(&s, false);
    assert_fails(train_step(&failing, &s, 0, true), KN_ERROR_INDEX, "kn_embedding");
    assert_same_state(&failing, &spared, s.rule, 0);
    assert_ok(train_step(&failing, &s, 1, false));
    assert_ok(train_step(&spared, &s, 1, false));
    assert_same_state(&failing, &spared, s.rule, 0);
    free_trainer(&failing);
    free_trainer(&spared);
}

enum { TABLES = 4 };

/* One step on tables that start as ones. The second is looked up less often than the others. */
static kn_module *trained_tables(const scenario *s, bool hides_rows) {
    kn_module *model = kn_module_new(KN_ROOT, "model", "Model");
    kn_tensor tables[TABLES], rows[TABLES];
    const kn_scope initial_values = kn_scope_open();
    for (int i = 0; i < TABLES; i++) {
        tables[i] = kn_module_add_parameter(model, (char[]){(char)('a' + i), 0},
                                            kn_ones(KN_SHAPE(table_rows(s), WIDTH), NULL));
    }
    const kn_shape all = KN_SHAPE(TABLES * (int64_t)s->lookups - 1, WIDTH);
    kn_set_seed(2);
    const kn_tensor scale =
        kn_module_add_parameter(model, "scale", kn_random_normal(all, 0, 1, NULL));
    kn_scope_close(initial_values);
    kn_optimizer *optimizer = optimizer_for(model, ADAGRAD);
    const kn_step step = kn_step_begin();
    for (int i = 0; i < TABLES; i++) {
        const kn_tensor table = hides_rows ? kn_mul(tables[i], kn_ones_like(tables[i])) : tables[i];
        const kn_tensor indices = indices_of(s, i, i == 2 ? KN_I32 : KN_I64, false);
        rows[i] = kn_embedding(kn_narrow(indices, 0, 0, s->lookups - (i == 1)), table, NULL);
    }
    kn_optimizer_step(optimizer, kn_backward(kn_sum_all(kn_mul(kn_cat(rows, TABLES, 0), scale))));
    assert_ok(kn_step_end(step));
    kn_optimizer_free(optimizer);
    return model;
}

/* They share kernels, which must neither mix them up nor read one after its update. */
static void test_many_tables_are_all_updated_in_place(void **state) {
    (void)state;
    const scenario s = {.lookups = 40};
    const kn_device_stats before = default_device_stats();
    kn_module *by_rows = trained_tables(&s, false);
    if (!fusion_is_off())
        assert_int_equal(default_device_stats().updates_moved, before.updates_moved);
    kn_module *whole = trained_tables(&s, true);
    for (char name[] = "a"; name[0] < 'a' + TABLES; name[0]++)
        assert_same(kn_module_variable(by_rows, name), kn_module_variable(whole, name), 2e-5);
    kn_module_free(by_rows);
    kn_module_free(whole);
}

static void test_a_kept_table_keeps_its_old_rows(void **state) {
    (void)state;
    const scenario s = {.rule = ADAGRAD, .lookups = 12};
    const trainer trained = new_trainer(&s, false), untrained = new_trainer(&s, false);
    const kn_tensor kept = kn_keep(trained.table);
    assert_ok(kn_eval(kept));
    assert_ok(train_step(&trained, &s, 0, false));
    assert_same(kept, untrained.table, 0);
    kn_release(kept);
    free_trainer(&trained);
    free_trainer(&untrained);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_rows_are_updated_in_place_as_the_whole_would_be),
        scoped_test(test_other_ways_to_look_up),
        scoped_test(test_other_gradients_and_rules_stay_dense),
        scoped_test(test_a_bad_index_changes_nothing),
        scoped_test(test_many_tables_are_all_updated_in_place),
        scoped_test(test_a_kept_table_keeps_its_old_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
