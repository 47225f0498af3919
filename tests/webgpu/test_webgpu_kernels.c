/* Reductions, rows and scatter against plain loops. The data makes every sum exact. */
#include "rig.h"

#include <math.h>

static void check_reduction(gpu_kind gpu, kn_reduction_shape s) {
    const int64_t outputs = s.outer * s.inner, count = outputs * s.extent;
    rig r;
    rig_start(&r, gpu, KN_KERNEL_REDUCE, count);
    r.kernel.reduction = s;
    float *x = eighths(count, 3), *results = zeros(4 * outputs);
    float *sums = results + 2 * outputs, *tops = sums + outputs;
    x[count - 1] = outputs > 1 ? NAN : 5;
    const int value = rig_input(&r, KN_F32, x);
    const int sum = rig_reduce(&r, KN_OP_ADD, value);
    rig_output(&r, rig_op(&r, KN_OP_NEG, KN_F32, sum, -1), KN_F32, results);
    rig_output(&r, rig_reduce(&r, KN_OP_MAX, value), KN_F32, results + outputs);
    assert_ok(rig_run(&r));
    for (int64_t p = 0; p < count; p++) {
        const int64_t o = p / s.inner / s.extent * s.inner + p % s.inner;
        sums[o] -= x[p];
        if (p / s.inner % s.extent == 0 || !(x[p] <= tops[o])) tops[o] = x[p];
    }
    assert_same_floats(results, sums, 2 * outputs);
    test_free(x);
    test_free(results);
}

static void reductions_match(void **state) {
    (void)state;
    static const kn_reduction_shape shapes[] = {{1, 2, 1},    {1, 300001, 1}, {700, 3, 1},
                                                {5, 1025, 1}, {1, 20000, 7},  {3, 130, 41},
                                                {2, 2, 1000}};
    for (gpu_kind gpu = 0; gpu < GPU_KIND_COUNT; gpu++)
        for (size_t i = 0; i < KN_COUNT_OF(shapes); i++) check_reduction(gpu, shapes[i]);
}

/* In place: y = x - max(x), then y + sum(y). */
static void check_rows(gpu_kind gpu, int64_t rows, int64_t extent) {
    rig r;
    rig_start(&r, gpu, KN_KERNEL_ROW, rows * extent);
    r.kernel.reduction = (kn_reduction_shape){rows, extent, 1};
    float *x = eighths(rows * extent, 4), *actual = zeros(rows * extent), *sums = zeros(rows);
    const int buffer = rig_buffer(&r, KN_F32, rows * extent, x, actual);
    const int value = rig_load(&r, buffer);
    const int shifted = rig_op(&r, KN_OP_SUB, KN_F32, value, rig_reduce(&r, KN_OP_MAX, value));
    const int sum = rig_reduce(&r, KN_OP_ADD, shifted);
    rig_store(&r, rig_op(&r, KN_OP_ADD, KN_F32, shifted, sum), buffer);
    rig_output(&r, sum, KN_F32, sums);
    assert_ok(rig_run(&r));
    for (int64_t i = 0; i < rows; i++) {
        float *row = x + i * extent, top = -INFINITY, total = 0;
        for (int64_t j = 0; j < extent; j++) top = fmaxf(top, row[j]);
        for (int64_t j = 0; j < extent; j++) total += row[j] - top;
        for (int64_t j = 0; j < extent; j++) row[j] += total - top;
        assert_close(sums[i], total, 0);
    }
    assert_same_floats(actual, x, rows * extent);
    test_free(x);
    test_free(actual);
    test_free(sums);
}

static void row_kernels_match(void **state) {
    (void)state;
    for (gpu_kind gpu = 0; gpu < GPU_KIND_COUNT; gpu++) {
        check_rows(gpu, 1500, 10);
        check_rows(gpu, 3, 2);
        check_rows(gpu, 2, gpu_of(gpu)->limits.max_row_extent);
    }
}

static void check_scatter(gpu_kind gpu, kn_scatter_shape s) {
    const int64_t count = s.outer * s.extent * s.inner, sources = s.outer * s.sources * s.inner;
    rig r;
    rig_start(&r, gpu, KN_KERNEL_SCATTER, count);
    float *base = eighths(count, 5), *source = eighths(sources, 6), *actual = zeros(count);
    int64_t *index = test_malloc((size_t)sources * sizeof *index);
    for (int64_t p = 0; p < sources; p++) index[p] = p * p / 3 % (s.extent + 4) - 2;
    s.base_buffer = rig_buffer(&r, KN_F32, count, base, NULL);
    s.index_buffer = rig_buffer(&r, KN_I64, sources, index, NULL);
    s.source_buffer = rig_buffer(&r, KN_F32, sources, source, NULL);
    s.destination_buffer = rig_buffer(&r, KN_F32, count, NULL, actual);
    s.order_buffer = -1;
    s.base = strided(count, 1);
    s.index = s.source = strided(sources, 1);
    r.kernel.scatter = s;
    assert_ok(rig_run(&r));
    for (int64_t p = 0; p < sources; p++) {
        const int64_t at = KN_MAX(KN_MIN(index[p], s.extent - 1), 0);
        float *to = base + (p / s.inner / s.sources * s.extent + at) * s.inner + p % s.inner;
        *to = s.combine == KN_OP_ADD ? *to + source[p] : source[p];
    }
    assert_same_floats(actual, base, count);
    test_free(base);
    test_free(source);
    test_free(actual);
    test_free(index);
}

static void scatter_applies_sources_in_order(void **state) {
    (void)state;
    static const kn_scatter_shape shapes[] = {
        {.outer = 3, .extent = 50, .inner = 11, .sources = 40, .combine = KN_OP_SELECT},
        {.outer = 1, .extent = 5, .inner = 1, .sources = 70000, .combine = KN_OP_ADD},
        {.outer = 700, .extent = 3, .inner = 2, .sources = 4, .combine = KN_OP_ADD},
    };
    for (gpu_kind gpu = 0; gpu < GPU_KIND_COUNT; gpu++)
        for (size_t i = 0; i < KN_COUNT_OF(shapes); i++) check_scatter(gpu, shapes[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reductions_match),
        cmocka_unit_test(row_kernels_match),
        cmocka_unit_test(scatter_applies_sources_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
