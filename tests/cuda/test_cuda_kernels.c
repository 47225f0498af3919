/* Generated elementwise, reduction and scatter kernels, at sizes that reach each of their forms. */
#include "cuda/rig.h"

#include <math.h>

typedef struct sizes {
    kn_dtype dtype;
    int64_t outer, extent, inner;
} sizes;

static kn_tensor block_of(const sizes *row, int low, int high) {
    return whole_numbers(KN_SHAPE(row->outer, row->extent, row->inner), row->dtype, low, high);
}

/* The rows are small, so a real GPU has to plan as a small one does. */
static void plan_as_small_gpu(void) {
    gpu()->target.resident_threads = 4096;
}

static void views(const void *given, kn_tensor *results) {
    const sizes *row = given;
    const kn_tensor x = block_of(row, -9, 9),
                    line = whole_numbers(KN_SHAPE(row->inner), row->dtype, -9, 9);
    results[0] = kn_add(kn_mul(x, line), kn_flip(x, KN_AXES(2)));
    results[1] = kn_add(kn_pad(x, 2, 3, 5, NULL), kn_pad(x, 2, 8, 0, NULL));
    results[2] = kn_cat(
        (kn_tensor[]){kn_narrow(x, 2, 1, 4), kn_narrow(x, 2, 0, 1), x, kn_narrow(x, 2, 4, 3)}, 4,
        2);
    results[3] = kn_add(kn_reshape(kn_transpose(x, 1, 2), kn_tensor_shape(x)), x);
    results[4] =
        kn_index_select(x, 1, whole_numbers(KN_SHAPE(24), KN_I64, 0, (int)row->extent - 1));
    results[5] = kn_where(kn_less(x, line), kn_random_integers_like(x, 0, 100),
                          kn_arange(0, row->inner, 1, &(kn_tensor_options){.dtype = row->dtype}));
}

static const sizes view_rows[] = {{KN_F32, 3, 40, 16},
                                  {KN_F32, 4, 40, 10},
                                  {KN_BF16, 3, 40, 16},
                                  {KN_F64, 3, 41, 11},
                                  {KN_I8, 3, 40, 12}};

static void maps_read_and_write_packs_through_any_view(void **state) {
    (void)state;
    plan_as_small_gpu();
    CHECK_ROWS(views, view_rows, 0);
}

static void reductions(const void *given, kn_tensor *results) {
    const kn_tensor x = block_of(given, -2, 2);
    results[0] = kn_sum(x, KN_AXES(1), NULL);
    results[1] = kn_add_scalar(kn_max(kn_mul(x, block_of(given, -50, 50)), KN_AXES(1), NULL), 1);
}

static const sizes reduction_rows[] = {
    {KN_F32, 1, 20000, 1}, {KN_F32, 1, 20001, 1}, {KN_F32, 700, 6, 1},   {KN_F32, 1, 3000, 8},
    {KN_F32, 2, 700, 3},   {KN_F32, 5, 9, 200},   {KN_BF16, 1, 900, 32}, {KN_F16, 9, 520, 1},
    {KN_F64, 1, 9000, 2},  {KN_I64, 3, 4099, 1}};

static void reductions_share_and_split_their_sums(void **state) {
    (void)state;
    plan_as_small_gpu();
    CHECK_ROWS(reductions, reduction_rows, 0);
}

static void rows(const void *given, kn_tensor *results) {
    const sizes *row = given;
    const kn_tensor x = whole_numbers(KN_SHAPE(row->outer, row->extent), row->dtype, -3, 3);
    const kn_tensor labels = whole_numbers(KN_SHAPE(row->outer), KN_I64, 0, (int)row->extent - 1);
    results[0] = kn_cross_entropy(x, labels, NULL);
    results[1] = kn_mul_scalar(kn_grad(results[0], x), (double)row->extent);
    results[2] = kn_layer_norm(x, KN_SHAPE(row->extent), kn_absent(), kn_absent(), NULL);
}

static const sizes row_rows[] = {
    {KN_F32, 300, 10, 1}, {KN_F32, 9, 768, 1}, {KN_F32, 2, 3001, 1}, {KN_F32, 2, 16388, 1}};

static void rows_stay_in_registers_or_stream(void **state) {
    (void)state;
    plan_as_small_gpu();
    CHECK_ROWS(rows, row_rows, 2e-5);
}

/* Thirds do not add up exactly, so only the order of the sources gives the CPU's bits. */
static void scatters(const void *given, kn_tensor *results) {
    const sizes *row = given;
    const kn_tensor base = block_of(row, -2, 2);
    const kn_shape shape = KN_SHAPE(row->outer, 250, row->inner);
    const kn_tensor source = kn_div_scalar(whole_numbers(shape, row->dtype, -9, 9), 3);
    const kn_tensor each = whole_numbers(shape, KN_I32, 0, (int)row->extent - 1);
    const kn_tensor shared = whole_numbers(KN_SHAPE(250), KN_I64, 0, (int)row->extent - 1);
    results[0] = kn_scatter_add(base, 1, each, source);
    results[1] = kn_index_add(base, 1, shared, source);
    results[2] = kn_index_copy(base, 1, shared, source);
}

static const sizes scatter_rows[] = {{KN_F32, 1, 50, 40},  {KN_F32, 2, 700, 1}, {KN_F64, 9, 3, 60},
                                     {KN_F32, 1, 9000, 2}, {KN_F32, 70, 5, 1},  {KN_F32, 3, 21, 3},
                                     {KN_F32, 1, 300, 150}};

static void scatter_applies_sources_in_order(void **state) {
    (void)state;
    plan_as_small_gpu();
    CHECK_ROWS(scatters, scatter_rows, 0);
}

typedef struct segments {
    sizes base;
    int64_t sources;
} segments;

static void large_scatters_of(const void *given, kn_tensor *results) {
    const segments *row = given;
    const int last = (int)row->base.extent - 1;
    const kn_tensor base = block_of(&row->base, -2, 2);
    const kn_shape shape = KN_SHAPE(row->base.outer, row->sources, row->base.inner);
    const kn_tensor source = whole_numbers(shape, row->base.dtype, -1, 1);
    const kn_tensor from = whole_numbers(KN_SHAPE(row->sources), KN_I64, 0, last);
    /* Half of the sources go to row 0. */
    const kn_tensor to =
        kn_clamp(whole_numbers(KN_SHAPE(row->sources), KN_I32, -last, last), 0, last);
    results[0] = kn_scatter_add(base, 1, whole_numbers(shape, KN_I32, 0, last), source);
    results[1] = kn_index_add(base, 1, to, kn_mul(kn_index_select(base, 1, from), source));
    results[2] = kn_index_copy(base, 1, to, source);
    results[3] = kn_index_reduce(base, 1, from, source, KN_SCATTER_MAX, NULL);
    results[4] = kn_index_add(kn_zeros_like(base), 1, from, kn_ones_like(source));
}

static const segments segment_rows[] = {{{KN_F32, 1, 50, 8}, 300},    {{KN_BF16, 2, 3, 6}, 257},
                                        {{KN_I64, 1, 2000, 1}, 1500}, {{KN_F64, 1, 1, 3}, 999},
                                        {{KN_F32, 2, 30, 1}, 400},    {{KN_I8, 1, 7, 2}, 300},
                                        {{KN_F32, 2, 9000, 1}, 5000}, {{KN_I32, 1, 90, 2}, 2100}};

static void large_scatters_sort_or_use_atomics(void **state) {
    (void)state;
    plan_as_small_gpu();
    CHECK_ROWS(large_scatters_of, segment_rows, 0);
}

/* Lanes with few sources or many, over a base that is strided, constant or no longer needed. */
static void scatters_along_short_axes(const void *given, kn_tensor *results) {
    const segments *row = given;
    const kn_tensor base = block_of(&row->base, -2, 2);
    const kn_shape shape = KN_SHAPE(row->base.outer, row->sources, row->base.inner);
    const kn_tensor source = whole_numbers(shape, row->base.dtype, -3, 3);
    const kn_tensor index = whole_numbers(shape, KN_I64, 0, (int)row->base.extent - 1);
    results[0] = kn_scatter_add(kn_flip(base, KN_AXES(1)), 1, index, source);
    results[1] = kn_scatter(kn_zeros_like(base), 1, index, source);
    results[2] = kn_scatter_reduce(kn_neg(base), 1, index, source, KN_SCATTER_MIN, NULL);
    const kn_tensor sorted = kn_sort(base, 1, NULL).values;
    results[3] = kn_grad(kn_sum_all(kn_mul(sorted, block_of(&row->base, -3, 3))), base);
}

static void short_axes_are_scattered_in_shared_memory(void **state) {
    (void)state;
    static const segments rows[] = {{{KN_BF16, 150, 17, 1}, 59},
                                    {{KN_F32, 300, 4, 1}, 7},
                                    {{KN_F32, 3, 1000, 1}, 1100},
                                    {{KN_F16, 2, 20, 101}, 73},
                                    {{KN_F64, 1, 200, 11}, 300}};
    plan_as_small_gpu();
    CHECK_ROWS(scatters_along_short_axes, rows, 0);
}

/* Each row of the destination has sources of another size, or special ones. */
static void scatters_of_any_magnitude(const void *given, kn_tensor *results) {
    const float largest = *(const float *)given;
    enum { ROWS = 10, SOURCES = 210 * ROWS }; /* too many for one warp */
    const float first[ROWS] = {largest, 1e-30F,   0x1p-120F, 3,        0,
                               NAN,     INFINITY, -INFINITY, INFINITY, -1e-3F};
    float values[SOURCES];
    int64_t rows[SOURCES];
    for (int i = 0; i < SOURCES; i++) {
        rows[i] = i % ROWS;
        const float base = first[i % ROWS];
        values[i] = i < ROWS ? base : (isfinite(base) ? base : 1) * (float)(i % 7 - 2) / 8;
    }
    values[8 + ROWS] = -INFINITY;
    const kn_tensor source = kn_from_f32(values, KN_SHAPE(SOURCES), NULL);
    const kn_tensor index = kn_from_i64(rows, KN_SHAPE(SOURCES), NULL);
    const kn_tensor zeros = kn_zeros(KN_SHAPE(ROWS), NULL);
    const kn_tensor sizes_of_rows = kn_abs(kn_nan_to_num(kn_narrow(source, 0, 0, ROWS), NULL));
    const kn_tensor divisors = kn_clamp(sizes_of_rows, 0x1p-120, 1e30);
    results[0] = kn_div(kn_index_add(zeros, 0, index, source), divisors);
    results[1] = kn_div(kn_index_reduce(zeros, 0, index, source, KN_SCATTER_MIN, NULL), divisors);
    results[2] = kn_div(kn_index_reduce(zeros, 0, index, source, KN_SCATTER_MAX, NULL), divisors);
    const kn_tensor large = kn_full(KN_SHAPE(SOURCES), 1e10, NULL);
    results[3] = kn_index_reduce(zeros, 0, index, large, KN_SCATTER_MUL, NULL);
}

static void atomics_keep_the_digits_of_each_element(void **state) {
    (void)state;
    static const float first_rows[] = {1e30F, 1000, 1};
    CHECK_ROWS(scatters_of_any_magnitude, first_rows, 1e-5);
}

/* A norm's gradient has the sums for its weight and its bias, and an activation's that of a bias.
 */
static void column_sums(const void *given, kn_tensor *results) {
    const sizes *row = given;
    const kn_shape width = KN_SHAPE(row->extent);
    const kn_tensor x = whole_numbers(KN_SHAPE(row->outer, row->extent), row->dtype, -3, 3);
    const kn_tensor gain = whole_numbers(width, row->dtype, 1, 2);
    const kn_tensor shift = whole_numbers(width, row->dtype, -1, 1);
    const kn_tensor bias = whole_numbers(width, row->dtype, -1, 1);
    const kn_tensor weight = whole_numbers(KN_SHAPE(row->inner, row->extent), row->dtype, -1, 1);
    const kn_tensor normed = kn_layer_norm(x, width, gain, shift, NULL);
    const kn_tensor mapped = kn_linear(kn_relu(kn_add(x, bias)), weight, KN_ABSENT);
    const kn_tensor loss = kn_add(
        kn_sum_all(kn_mul(normed, whole_numbers(kn_tensor_shape(x), row->dtype, -1, 1))),
        kn_sum_all(kn_mul(mapped, whole_numbers(kn_tensor_shape(mapped), row->dtype, -1, 1))));
    const kn_tensor thirds = kn_cat((kn_tensor[]){x, kn_neg(x), kn_square(x)}, 3, 1);
    kn_tensor all[] = {kn_grad(loss, x),
                       kn_grad(loss, gain),
                       kn_grad(loss, shift),
                       kn_grad(loss, bias),
                       thirds,
                       kn_sum(thirds, KN_AXES(0), NULL)};
    assert_int_equal(kn_eval_many(all, MOST_RESULTS), KN_OK);
    for (int i = 0; i < MOST_RESULTS; i++) results[i] = all[i];
}

static void column_sums_of_f64(const void *given, kn_tensor *results) {
    (void)given;
    const kn_tensor product = kn_matmul(whole_numbers(KN_SHAPE(300, 4), KN_F64, -1, 1),
                                        whole_numbers(KN_SHAPE(4, 60), KN_F64, -1, 1));
    results[0] = kn_sum(kn_tanh(kn_cast(product, KN_F32)), KN_AXES(0), NULL);
}

static void column_sums_ride_along(void **state) {
    (void)state;
    static const sizes small[] = {{KN_F32, 300, 60, 8}, {KN_F32, 19, 1001, 3}};
    static const sizes large[] = {
        {KN_F32, 3000, 768, 64}, {KN_F32, 700, 4095, 5}, {KN_F32, 30001, 40, 16}};
    CHECK_ROWS(column_sums, small, 1e-4);
    check_against_cpu(column_sums_of_f64, NULL, 1e-4, 0);
    if (!is_emulated()) CHECK_ROWS(column_sums, large, 1e-3);
}

static void scatters_share_a_sort_and_take_in_their_gathers(void **state) {
    (void)state;
    const kn_tensor x = whole_numbers(KN_SHAPE(40, 8), KN_F32, -2, 2);
    const kn_tensor from = whole_numbers(KN_SHAPE(400), KN_I64, 0, 39);
    const kn_tensor to = whole_numbers(KN_SHAPE(400), KN_I64, 0, 39);
    assert_int_equal(kn_eval(x), KN_OK);
    kn_device_stats before, after;
    kn_device_get_stats(kn_default_device(), &before);
    const kn_scope scope = kn_scope_open();
    kn_tensor y = x;
    for (int i = 0; i < 3; i++) y = kn_index_add(x, 0, to, kn_index_select(y, 0, from));
    assert_int_equal(kn_eval(kn_scope_return(scope, y)), KN_OK);
    kn_device_get_stats(kn_default_device(), &after);
    assert_int_equal(after.kernels - before.kernels, 2 + 3);
}

static void resizing_gradients(const void *given, kn_tensor *results) {
    const sizes *row = given;
    const kn_tensor planes =
        whole_numbers(KN_SHAPE(2, row->inner, row->outer, row->extent), row->dtype, -9, 9);
    const kn_tensor pixels = kn_movedim(
        whole_numbers(KN_SHAPE(2, row->outer, row->extent, row->inner), row->dtype, -9, 9), -1, 1);
    const kn_interpolate_options options[] = {
        {.size = {20, 21}, .mode = KN_INTERPOLATE_LINEAR},
        {.size = {3, 1}, .mode = KN_INTERPOLATE_CUBIC, .antialias = true},
        {.size = {4, 12}, .mode = KN_INTERPOLATE_CUBIC, .align_corners = true}};
    for (int i = 0; i < MOST_RESULTS; i++) {
        const kn_tensor x = i % 2 ? pixels : planes;
        results[i] = kn_grad(kn_sum_all(kn_square(kn_interpolate(x, &options[i / 2]))), x);
    }
}

static void the_gradient_of_resizing_inverts_its_table(void **state) {
    (void)state;
    static const sizes rows[] = {{KN_F32, 9, 12, 8}, {KN_F64, 1, 40, 3}};
    plan_as_small_gpu();
    CHECK_ROWS(resizing_gradients, rows, 2e-4);
}

static void selections(const void *given, kn_tensor *results) {
    const sizes *row = given;
    const kn_tensor x = whole_numbers(KN_SHAPE(row->outer, row->extent), row->dtype, -100, 100);
    const kn_tensor keys = kn_dtype_is_float(row->dtype) ? kn_div(x, kn_flip(x, KN_AXES(1))) : x;
    results[0] = kn_topk(keys, 1, row->inner, NULL).indices;
    results[1] = kn_topk(keys, 1, row->inner, &(kn_topk_options){.smallest = true}).indices;
    if (!kn_dtype_is_float(row->dtype)) return;
    const kn_tensor best = kn_topk(x, 1, row->inner, NULL).values;
    results[2] = kn_grad(kn_sum_all(kn_square(best)), x);
}

static void top_k_keeps_the_first_of_each_tile(void **state) {
    (void)state;
    /* The last size is k. */
    static const sizes rows[] = {{KN_F32, 2, 5000, 300},  {KN_F32, 70, 30, 3},
                                 {KN_I64, 2, 2049, 1},    {KN_F16, 3, 1000, 64},
                                 {KN_F32, 1, 6500, 1000}, {KN_F32, 1, 2500, 1025},
                                 {KN_F32, 99, 3, 2},      {KN_F32, 2, 4100, 50},
                                 {KN_F64, 1, 2000, 128},  {KN_BF16, 1, 40000, 100}};
    CHECK_ROWS(selections, rows, 0);
}

static void sequences(const void *given, kn_tensor *results) {
    const sizes *row = given;
    const kn_tensor x = block_of(row, -100, 100);
    /* Among floats, some are NaN, infinite or -0. */
    const kn_tensor keys = kn_dtype_is_float(row->dtype) ? kn_div(x, block_of(row, -2, 2)) : x;
    results[0] = kn_argsort(keys, 1, NULL);
    results[1] = kn_argsort(kn_flip(keys, KN_AXES(1)), 1, &(kn_sort_options){.descending = true});
    results[2] = kn_cumsum(x, 1);
    results[3] = kn_cummax(x, 1).values;
}

static const sizes sequence_rows[] = {{KN_F32, 1, 5000, 1}, {KN_F64, 2, 2100, 1},
                                      {KN_F32, 9, 2, 2},    {KN_I8, 30, 7, 9},
                                      {KN_F16, 1, 100, 3},  {KN_I64, 3, 1024, 1}};

static void sorts_are_stable_and_scans_carry_over_chunks(void **state) {
    (void)state;
    plan_as_small_gpu();
    CHECK_ROWS(sequences, sequence_rows, 0);
}

static void addresses_may_have_64_bits(void **state) {
    (void)state;
    plan_as_small_gpu();
    gpu()->target.max_narrow_count = 0;
    check_against_cpu(views, view_rows, 0, 0);
    check_against_cpu(reductions, &reduction_rows[3], 0, 0);
    check_against_cpu(rows, row_rows, 2e-5, 0);
    check_against_cpu(scatters, scatter_rows, 0, 0);
    check_against_cpu(large_scatters_of, segment_rows, 0, 0);
    check_against_cpu(large_scatters_of, &segment_rows[6], 0, 0);
    check_against_cpu(resizing_gradients, &(sizes){KN_F32, 5, 6, 4}, 2e-4, 0);
}

static void sizes_that_fill_a_real_gpu(void **state) {
    (void)state;
    if (is_emulated()) skip();
    static const sizes large_views[] = {{KN_F32, 16, 300, 512}, {KN_BF16, 16, 300, 104}};
    static const sizes large_sums[] = {
        {KN_F32, 1, 1 << 22, 1}, {KN_F32, 1, 100352, 64}, {KN_F16, 1, 16384, 768}};
    static const sizes large_rows[] = {
        {KN_F32, 64, 50257, 1}, {KN_F32, 64, 50304, 1}, {KN_F32, 4096, 768, 1}};
    static const sizes large_scatters[] = {{KN_F32, 1, 5000, 768}};
    CHECK_ROWS(views, large_views, 0);
    CHECK_ROWS(reductions, large_sums, 0);
    CHECK_ROWS(rows, large_rows, 1e-4);
    CHECK_ROWS(scatters, large_scatters, 0);
    static const segments large_segments[] = {{{KN_F32, 1, 10, 4}, 1000000},
                                              {{KN_F32, 1, 30000, 128}, 100000}};
    CHECK_ROWS(large_scatters_of, large_segments, 0);
    check_against_cpu(selections, &(sizes){KN_F32, 8, 200000, 50}, 0, 0);
    check_against_cpu(sequences, &(sizes){KN_F32, 2, 700001, 1}, 0, 0);
}

static void a_tensor_may_have_more_than_2_to_the_32_elements(void **state) {
    (void)state;
    if (is_emulated()) skip();
    const int64_t rows_count = 70000, columns = 65536;
    const kn_tensor column = kn_cast(kn_arange(0, rows_count, 1, NULL), KN_U8);
    const kn_tensor x = kn_add(kn_unsqueeze(column, 1),
                               kn_ones(KN_SHAPE(columns), &(kn_tensor_options){.dtype = KN_U8}));
    if (kn_eval(x) == KN_ERROR_MEMORY) skip();
    assert_filled(kn_select(x, 0, rows_count - 1), (size_t)columns, (double)(rows_count % 256));
    assert_holds(kn_max_all(x), 0, 255);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_test(maps_read_and_write_packs_through_any_view),
        gpu_test(reductions_share_and_split_their_sums),
        gpu_test(rows_stay_in_registers_or_stream),
        gpu_test(scatter_applies_sources_in_order),
        gpu_test(short_axes_are_scattered_in_shared_memory),
        gpu_test(large_scatters_sort_or_use_atomics),
        gpu_test(atomics_keep_the_digits_of_each_element),
        gpu_test(column_sums_ride_along),
        gpu_test(scatters_share_a_sort_and_take_in_their_gathers),
        gpu_test(the_gradient_of_resizing_inverts_its_table),
        gpu_test(top_k_keeps_the_first_of_each_tile),
        gpu_test(sorts_are_stable_and_scans_carry_over_chunks),
        gpu_test(addresses_may_have_64_bits),
        gpu_test(sizes_that_fill_a_real_gpu),
        gpu_test(a_tensor_may_have_more_than_2_to_the_32_elements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
