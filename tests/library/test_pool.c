/* Max, average and adaptive pools, as functions and as layers, against PyTorch. */
#include "support/case_rows.h"
#include "support/values.h"

#define THREE(first)                                                                               \
    { c->ints[first], c->ints[(first) + 1], c->ints[(first) + 2] }
#define PADDINGS(first)                                                                            \
    { meant(c->ints[first]), meant(c->ints[(first) + 1]), meant(c->ints[(first) + 2]) }
#define BY_AXES(one, two, three) (c->ints[0] == 1 ? (one) : c->ints[0] == 2 ? (two) : (three))

/* Calls the one of three adaptive functions that takes the case's number of sizes. */
#define WITH_SIZES(one, two, three, ...)                                                           \
    BY_AXES(one(__VA_ARGS__, c->ints[2]), two(__VA_ARGS__, c->ints[2], c->ints[3]),                \
            three(__VA_ARGS__, c->ints[2], c->ints[3], c->ints[4]))

static kn_shape kernel_of(const case_call *c) {
    return kn_shape_of(c->ints + 2, (size_t)c->ints[0]);
}

static void call_layer(case_call *c, kn_module *layer) {
    c->y[0] = kn_forward(case_module(c, layer, 1), c->x[0]);
}

static void give(case_call *c, kn_indexed result) {
    c->y[0] = result.values;
    c->y[1] = result.indices;
}

static kn_max_pool_options max_options(const case_call *c) {
    return (kn_max_pool_options){THREE(5), PADDINGS(8), THREE(12), c->ints[11]};
}

static void max_pool(case_call *c) {
    const kn_max_pool_options options = max_options(c);
    if (c->ints[1]) {
        call_layer(c, BY_AXES(kn_max_pool1d_new, kn_max_pool2d_new,
                              kn_max_pool3d_new)(KN_ROOT, NULL, kernel_of(c), &options));
        return;
    }
    c->y[0] = BY_AXES(kn_max_pool1d, kn_max_pool2d, kn_max_pool3d)(c->x[0], kernel_of(c), &options);
}

static void max_pool_with_indices(case_call *c) {
    const kn_max_pool_options options = max_options(c);
    give(c, BY_AXES(kn_max_pool1d_with_indices, kn_max_pool2d_with_indices,
                    kn_max_pool3d_with_indices)(c->x[0], kernel_of(c), &options));
}

static void avg_pool(case_call *c) {
    const kn_avg_pool_options options = {THREE(5), PADDINGS(8), c->ints[11], c->ints[12],
                                         c->ints[13]};
    if (c->ints[1]) {
        call_layer(c, BY_AXES(kn_avg_pool1d_new, kn_avg_pool2d_new,
                              kn_avg_pool3d_new)(KN_ROOT, NULL, kernel_of(c), &options));
        return;
    }
    c->y[0] = BY_AXES(kn_avg_pool1d, kn_avg_pool2d, kn_avg_pool3d)(c->x[0], kernel_of(c), &options);
}

static void adaptive_max_pool(case_call *c) {
    if (c->ints[1]) {
        call_layer(c, WITH_SIZES(kn_adaptive_max_pool1d_new, kn_adaptive_max_pool2d_new,
                                 kn_adaptive_max_pool3d_new, KN_ROOT, NULL));
        return;
    }
    c->y[0] =
        WITH_SIZES(kn_adaptive_max_pool1d, kn_adaptive_max_pool2d, kn_adaptive_max_pool3d, c->x[0]);
}

static void adaptive_max_pool_with_indices(case_call *c) {
    give(c, WITH_SIZES(kn_adaptive_max_pool1d_with_indices, kn_adaptive_max_pool2d_with_indices,
                       kn_adaptive_max_pool3d_with_indices, c->x[0]));
}

static void adaptive_avg_pool(case_call *c) {
    if (c->ints[1]) {
        call_layer(c, WITH_SIZES(kn_adaptive_avg_pool1d_new, kn_adaptive_avg_pool2d_new,
                                 kn_adaptive_avg_pool3d_new, KN_ROOT, NULL));
        return;
    }
    c->y[0] =
        WITH_SIZES(kn_adaptive_avg_pool1d, kn_adaptive_avg_pool2d, kn_adaptive_avg_pool3d, c->x[0]);
}

static void second_derivative(case_call *c) {
    kn_tensor y =
        kn_max_pool1d(c->x[0], KN_SHAPE(3), &(kn_max_pool_options){.stride = {2}, .padding = {1}});
    y = kn_avg_pool1d(y, KN_SHAPE(2), &(kn_avg_pool_options){.stride = {1}, .padding = {1}});
    c->y[0] = kn_grad(kn_sum_all(kn_pow_scalar(y, 3)), c->x[0]);
}

#define ROW(name)                                                                                  \
    { #name, name, NULL, 0 }
static const case_row rows[] = {
    ROW(max_pool),          ROW(max_pool_with_indices),          ROW(avg_pool),
    ROW(adaptive_max_pool), ROW(adaptive_max_pool_with_indices), ROW(adaptive_avg_pool),
    ROW(second_derivative)};

CHECK_FAMILY_TEST("pool", rows)

static void test_the_stride_defaults_to_the_kernel(void **state) {
    (void)state;
    const kn_tensor x = kn_reshape(VECTOR(1, 2, 3, 4, 5, 6, 7, 8), KN_SHAPE(1, 2, 4));
    assert_holds(kn_max_pool2d(x, KN_SHAPE(2), NULL), 0, 6, 8);
    assert_holds(kn_avg_pool2d(x, KN_SHAPE(2), NULL), 0, 3.5, 5.5);
}

static void test_bad_arguments_are_named(void **state) {
    (void)state;
    const kn_tensor x = kn_ones(KN_SHAPE(1, 4, 4), NULL);
    assert_fails(
        kn_tensor_status(kn_max_pool2d(x, KN_SHAPE(2), &(kn_max_pool_options){.stride = {2}})),
        KN_ERROR_ARGUMENT, "stride is given only for the first of 2 axes");
    assert_fails(kn_tensor_status(kn_max_pool2d(x, KN_SHAPE(5), NULL)), KN_ERROR_SHAPE,
                 "[1, 4, 4]");
    assert_fails(kn_tensor_status(kn_max_pool2d_with_indices(x, KN_SHAPE(1, 1, 1), NULL).indices),
                 KN_ERROR_ARGUMENT, "kn_max_pool2d_with_indices");
    assert_fails(kn_tensor_status(
                     kn_avg_pool1d(x, KN_SHAPE(2), &(kn_avg_pool_options){.stride = {INT64_MAX}})),
                 KN_ERROR_ARGUMENT, "2^29");
    assert_fails(kn_tensor_status(kn_adaptive_max_pool1d(kn_cast(x, KN_I32), 2)), KN_ERROR_TYPE,
                 "i32");
    assert_fails(kn_tensor_status(kn_adaptive_avg_pool2d(x, 1 << 29, 1 << 29)), KN_ERROR_SHAPE,
                 "2^56");

    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    assert_null(
        kn_max_pool2d_new(model, "pool", KN_SHAPE(2), &(kn_max_pool_options){.padding = {2}}));
    assert_fails(kn_module_status(model), KN_ERROR_ARGUMENT, "model.pool");
    kn_module_free(model);
    assert_null(kn_adaptive_avg_pool1d_new(KN_ROOT, NULL, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_cases_from_pytorch),
        scoped_test(test_the_stride_defaults_to_the_kernel),
        scoped_test(test_bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
