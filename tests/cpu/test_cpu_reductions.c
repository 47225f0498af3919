/* Reduce and row kernels against plain loops. */
#include "harness.h"

#include <math.h>

static double combined(kn_op op, double a, double b) {
    if (op == KN_OP_ADD || isnan(a) || isnan(b)) return a + b;
    return op == KN_OP_MAX ? fmax(a, b) : fmin(a, b);
}

static double plain_reduce(const test_kernel *test, kn_op op, int64_t result) {
    const kn_reduction_shape shape = test->kernel.reduction;
    const int64_t first = result / shape.inner * shape.extent * shape.inner + result % shape.inner;
    double total = value_at(test, 0, first);
    for (int64_t r = 1; r < shape.extent; r++)
        total = combined(op, total, value_at(test, 0, first + r * shape.inner));
    return total;
}

/* Buffers: x, -sum(x), the extreme of x, and x minus either x * x or its row's extreme. */
static void check_reduction(const test_kernel *test, const void *context) {
    const kn_reduction_shape shape = test->kernel.reduction;
    const bool is_f32 = test->buffers[0].dtype == KN_F32;
    for (int64_t i = 0; i < shape.outer * shape.inner; i++) {
        assert_close(value_at(test, 1, i), -plain_reduce(test, KN_OP_ADD, i),
                     (is_f32 ? 1e-6 : 1e-14) * sqrt((double)shape.extent));
        assert_close(value_at(test, 2, i), plain_reduce(test, *(const kn_op *)context, i), 0);
    }
    for (int64_t i = 0; i < test->kernel.count; i++) {
        const double x = value_at(test, 0, i);
        const bool is_row = test->kernel.kind == KN_KERNEL_ROW;
        assert_close(value_at(test, 3, i),
                     x - (is_row ? value_at(test, 2, i / shape.extent) : x * x), 1e-6);
    }
}

static void check_shape(kn_kernel_kind kind, kn_dtype dtype, kn_reduction_shape shape) {
    const int64_t results = shape.outer * shape.inner, count = results * shape.extent;
    const kn_op extreme = (kn_op)ONE_OF(KN_OP_MAX, KN_OP_MIN);
    test_kernel test;
    begin_kernel(&test, kind, count);
    test.kernel.reduction = shape;
    const int x = add_load(&test, add_buffer(&test, dtype, count), dense_access(count));
    if (dtype == KN_F32 && results > 1) ((float *)test.data[0])[random_between(0, count - 1)] = NAN;
    const int sum = add_reduce(&test, KN_OP_ADD, x), best = add_reduce(&test, extreme, x);
    add_result(&test, add_op(&test, KN_OP_NEG, dtype, sum, 0), dtype, results);
    add_result(&test, best, dtype, results);
    const int taken = kind == KN_KERNEL_ROW ? best : add_op(&test, KN_OP_MUL, dtype, x, x);
    add_result(&test, add_op(&test, KN_OP_SUB, dtype, x, taken), dtype, count);
    run_and_check(&test, check_reduction, &extreme);
    end_kernel(&test);
}

static void reductions_of_every_cut(void **state) {
    (void)state;
    static const kn_reduction_shape shapes[] = {
        {1, 2, 1},     {1, 100003, 1}, {3, 20000, 1}, {700, 10, 1}, {40, 513, 1}, {500, 3, 16},
        {1, 4000, 16}, {2, 900, 10},   {37, 5, 7},    {1, 70, 700}, {3, 2, 1100}, {33, 40, 24},
        {2, 9, 300},   {600, 17, 1},   {1, 3000, 3},  {701, 2, 1},  {350, 3, 1},  {263, 4, 1}};
    for (size_t i = 0; i < KN_COUNT_OF(shapes); i++) {
        check_shape(KN_KERNEL_REDUCE, KN_F32, shapes[i]);
        if (i % 2) check_shape(KN_KERNEL_REDUCE, i % 4 == 1 ? KN_F64 : KN_I64, shapes[i]);
    }
}

static void rows_of_any_length(void **state) {
    (void)state;
    static const int64_t extents[] = {2, 10, 16, 33, 256, 300, 512, 777, 20000};
    for (size_t i = 0; i < KN_COUNT_OF(extents); i++) {
        const kn_reduction_shape shape = {20000 / extents[i] + 1, extents[i], 1};
        check_shape(KN_KERNEL_ROW, KN_F32, shape);
        check_shape(KN_KERNEL_ROW, KN_F64, shape);
    }
}

static void check_long_sum(const test_kernel *test, const void *context) {
    (void)context;
    assert_close(value_at(test, 1, 0), value_at(test, 0, 0) * (double)test->kernel.count, 2e-6);
}

static void a_long_sum_stays_accurate(void **state) {
    (void)state;
    const int64_t count = 3000000; /* summed one by one, 0.1 would be off by several percent */
    kn_access repeated = dense_access(count);
    repeated.stride[0] = 0;
    test_kernel test;
    begin_kernel(&test, KN_KERNEL_REDUCE, count);
    test.kernel.reduction = (kn_reduction_shape){1, count, 1};
    const int x = add_load(&test, add_buffer(&test, KN_F32, 1), repeated);
    *(float *)test.data[0] = 0.1F;
    add_result(&test, add_reduce(&test, KN_OP_ADD, x), KN_F32, 1);
    run_and_check(&test, check_long_sum, NULL);
    end_kernel(&test);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(reductions_of_every_cut),
                                       cmocka_unit_test(rows_of_any_length),
                                       cmocka_unit_test(a_long_sum_stays_accurate)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
