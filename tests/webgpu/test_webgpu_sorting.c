/* Sort, top-k and scatter by sorted segments, against the CPU. */
#include "against_cpu.h"

#include "support/default_device.h"

typedef struct sorting {
    gpu_kind gpu;
    kn_dtype dtype;
    int64_t rows, extent, wanted;
} sorting;

/* Many keys are equal. The quotients also hold NaN, infinities and both zeros. */
static void sorts(const void *given, kn_tensor *results) {
    const sorting *row = given;
    const kn_shape shape = KN_SHAPE(row->rows, row->extent);
    const int lowest = row->dtype == KN_BOOL || row->dtype == KN_U32 ? 0 : -40;
    kn_tensor x = drawn_numbers(shape, row->dtype, lowest, row->dtype == KN_BOOL ? 1 : 40);
    if (kn_dtype_is_float(row->dtype)) {
        const kn_tensor divisor = drawn_numbers(shape, row->dtype, -2, 2);
        x = kn_div(x, divisor);
    }
    if (row->dtype == KN_I64 && row->gpu != GPU_CRAMPED) x = kn_shift_left_scalar(x, 30);
    results[0] = kn_topk(x, 1, row->wanted, NULL).indices;
    results[1] = kn_topk(kn_flip(x, KN_AXES(1)), 1, row->wanted, &(kn_topk_options){true}).indices;
}

static void check_sorting(const sorting *row) {
    assert_int_equal(check_against_cpu(row->gpu, sorts, row, 0, "sort"), 2);
}

static void sorts_are_stable(void **state) {
    (void)state;
    static const sorting rows[] = {
        {GPU_PLAIN, KN_F32, 70, 30, 30},      {GPU_PLAIN, KN_F32, 2, 1024, 1024},
        {GPU_PLAIN, KN_F32, 3, 5000, 5000},   {GPU_DISCRETE, KN_I64, 2, 2049, 2049},
        {GPU_CRAMPED, KN_I64, 2, 1500, 1500}, {GPU_PLAIN, KN_U32, 700, 2, 2},
        {GPU_PLAIN, KN_BOOL, 2, 9, 9}};
    for (size_t i = 0; i < KN_COUNT_OF(rows); i++) check_sorting(&rows[i]);
}

static void top_k_is_the_start_of_a_sort(void **state) {
    (void)state;
    uint32_t seed = (uint32_t)number_from_environment("KILN_TEST_SEED", 1);
    for (int i = 0; i < (int)number_from_environment("KILN_TEST_COUNT", 10); i++) {
        sorting row = {GPU_PLAIN, KN_F32, draw(&seed, 2, 3), 0, 0};
        row.extent = draw(&seed, 2, i % 2 ? 12000 : 1500);
        row.wanted = draw(&seed, 2, i % 3 ? KN_MIN(row.extent, 200) : row.extent);
        check_sorting(&row);
    }
    check_sorting(&(sorting){GPU_PLAIN, KN_F32, 1, 70000, 1}); /* three merges of eight */
}

typedef struct segments {
    gpu_kind gpu;
    kn_dtype dtype;
    int64_t outer, extent, inner, sources;
} segments;

/* Small whole numbers, whose sums are exact in any order. */
static void scatters(const void *given, kn_tensor *results) {
    const segments *row = given;
    const int last = (int)row->extent - 1;
    const kn_shape shape = KN_SHAPE(row->outer, row->sources, row->inner);
    const kn_tensor base =
        drawn_numbers(KN_SHAPE(row->outer, row->extent, row->inner), row->dtype, -2, 2);
    const kn_tensor source = drawn_numbers(shape, row->dtype, -3, 3);
    const kn_tensor from = drawn_numbers(KN_SHAPE(row->sources), KN_I64, 0, last);
    const kn_tensor mostly_last =
        kn_clamp(drawn_numbers(KN_SHAPE(row->sources), KN_I32, 0, 3 * last), 0, last);
    results[0] = kn_scatter_add(base, 1, drawn_numbers(shape, KN_I32, 0, last), source);
    results[1] = kn_index_add(kn_zeros_like(base), 1, mostly_last, kn_index_select(base, 1, from));
    results[2] = kn_index_copy(base, 1, mostly_last, source);
    results[3] = kn_index_reduce(base, 1, from, source, KN_SCATTER_MIN, NULL);
}

static void large_scatters_combine_sorted_segments(void **state) {
    (void)state;
    static const segments rows[] = {{GPU_PLAIN, KN_F32, 2, 50, 5, 301},
                                    {GPU_PLAIN, KN_F32, 2, 2, 3, 9000},
                                    {GPU_DISCRETE, KN_F16, 1, 7, 9, 1027},
                                    {GPU_PLAIN, KN_I64, 1, 2000, 1, 1500}};
    for (size_t i = 0; i < KN_COUNT_OF(rows); i++)
        assert_int_equal(check_against_cpu(rows[i].gpu, scatters, &rows[i], 0, "sorted"), 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sorts_are_stable),
        cmocka_unit_test(top_k_is_the_start_of_a_sort),
        cmocka_unit_test(large_scatters_combine_sorted_segments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
