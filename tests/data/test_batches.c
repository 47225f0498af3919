/* Batches as tensors. */
#include "data_support.h"

static kn_status pair_or_fail(void *user, int64_t index, kn_item_random *random,
                              void *const *fields) {
    (void)user;
    (void)random;
    if (index == 3) return kn_fail(KN_ERROR_FORMAT, "a torn page");
    float *pair = fields[0];
    pair[0] = (float)index;
    pair[1] = (float)-index;
    *(int64_t *)fields[1] = 10 + index;
    return KN_OK;
}

static kn_loader *pairs(int64_t length) {
    const kn_field fields[] = {{.name = "pair", .dtype = KN_F32, .shape = KN_SHAPE(2)},
                               {.name = "label", .dtype = KN_I64}};
    kn_dataset *dataset = kn_dataset_from_callback(length, fields, 2, pair_or_fail, NULL);
    kn_loader *loader =
        kn_loader_new(dataset, 2, &(kn_loader_options){.workers = 2, .prefetch = 1});
    kn_dataset_free(dataset);
    return MADE(loader);
}

static void tensors_outlive_the_loader(void **state) {
    (void)state;
    kn_loader *loader = pairs(3);
    kn_scope scope = kn_scope_open();
    kn_tensor labels[4], pair = KN_ABSENT;
    for (int i = 0; i < 4; i++) {
        kn_batch batch;
        assert_ok(kn_loader_next(loader, &batch));
        labels[i] = kn_batch_field(&batch, "label");
        if (i == 1) pair = kn_batch_field(&batch, "pair");
        assert_fails(kn_tensor_status(kn_batch_field(&batch, "image")), KN_ERROR_ARGUMENT,
                     "the fields are \"pair\", \"label\"");
    }
    kn_loader_free(loader);

    int64_t values[2];
    assert_int_equal(kn_tensor_dtype(labels[0]), KN_I64);
    assert_ok(kn_read_i64(labels[0], values, 2));
    assert_true(values[0] == 10 && values[1] == 11);
    assert_true(kn_shape_equal(kn_tensor_shape(pair), KN_SHAPE(1, 2)));
    assert_ok(kn_read_i64(pair, values, 2));
    assert_true(values[0] == 2 && values[1] == -2);
    kn_scope_close(scope);
}

static void a_failed_batch_fails_its_step(void **state) {
    (void)state;
    kn_loader *loader = pairs(4);
    for (int i = 0; i < 2; i++) {
        kn_step step = kn_step_begin();
        kn_batch batch;
        kn_loader_next(loader, &batch);
        kn_relu(kn_batch_field(&batch, "pair"));
        if (i == 0) assert_ok(kn_step_end(step));
        if (i == 1) assert_fails(kn_step_end(step), KN_ERROR_FORMAT, "item 3: a torn page");
    }
    kn_loader_free(loader);
}

static void no_batch_is_lost_outside_a_scope(void **state) {
    (void)state;
    kn_loader *loader = pairs(3);
    kn_batch batch;
    assert_fails(kn_loader_next(loader, &batch), KN_ERROR_STATE, "scope");
    assert_ok(kn_loader_next_host(loader, &batch));
    assert_int_equal(batch.indices[0], 0);
    kn_scope scope = kn_scope_open();
    assert_fails(kn_tensor_status(kn_batch_field(&batch, "pair")), KN_ERROR_STATE, "no tensors");
    kn_scope_close(scope);
    kn_loader_free(loader);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_outlive_the_loader),
        cmocka_unit_test(a_failed_batch_fails_its_step),
        cmocka_unit_test(no_batch_is_lost_outside_a_scope),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
