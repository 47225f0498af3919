/* Generated matmuls and convolutions, in each tiling, with and without tensor cores. */
#include "backend/cuda/routine.h"
#include "cuda/rig.h"

typedef struct matmul_row {
    kn_dtype dtype;
    int64_t batches, m, n, k;
} matmul_row;

/* The two gradients transpose one operand each. */
static void matmuls(const void *given, kn_tensor *results) {
    const matmul_row *row = given;
    const kn_tensor a = whole_numbers(KN_SHAPE(row->batches, row->m, row->k), row->dtype, -1, 1);
    const kn_tensor b = whole_numbers(KN_SHAPE(row->batches, row->k, row->n), row->dtype, -1, 1);
    const kn_tensor bias = whole_numbers(KN_SHAPE(row->n), row->dtype, -3, 3);
    results[0] = kn_relu(kn_add(kn_matmul(a, b), bias));
    const kn_tensor loss = kn_sum_all(
        kn_mul(results[0], whole_numbers(kn_tensor_shape(results[0]), row->dtype, -1, 1)));
    results[1] = kn_grad(loss, a);
    results[2] = kn_grad(loss, b);
}

typedef struct conv_row {
    kn_dtype dtype;
    kn_shape input, weight;
    kn_conv_options options;
} conv_row;

static void convolutions(const void *given, kn_tensor *results) {
    const conv_row *row = given;
    const kn_tensor x = whole_numbers(row->input, row->dtype, -1, 1);
    const kn_tensor weight = whole_numbers(row->weight, row->dtype, -1, 1);
    const kn_tensor bias = whole_numbers(KN_SHAPE(row->weight.dims[0]), row->dtype, -3, 3);
    const int rank = row->input.rank;
    results[0] = (rank == 3   ? kn_conv1d
                  : rank == 4 ? kn_conv2d
                              : kn_conv3d)(x, weight, bias, &row->options);
    const kn_tensor loss = kn_sum_all(
        kn_mul(results[0], whole_numbers(kn_tensor_shape(results[0]), row->dtype, -1, 1)));
    results[1] = kn_grad(loss, x);
    results[2] = kn_grad(loss, weight);
}

static void use_tiling(int tiling) {
    gpu()->forced_tiling = tiling + 1;
    forget_plans();
}

static void each_tiling_multiplies(void **state) {
    (void)state;
    static const matmul_row plain[] = {{KN_F32, 1, 20, 12, 600}, {KN_F32, 2, 35, 70, 9}};
    static const matmul_row rounded[] = {{KN_F32, 1, 68, 20, 36}};
    for (int tiling = 0; tiling < KN_CUDA_TILINGS; tiling++) {
        use_tiling(tiling);
        kn_set_tf32(false);
        CHECK_ROWS(matmuls, plain, 0);
        kn_set_tf32(true);
        CHECK_ROWS(matmuls, rounded, 0);
    }
}

static void each_type_multiplies(void **state) {
    (void)state;
    static const matmul_row rows[] = {
        {KN_F64, 1, 20, 12, 300}, {KN_BF16, 2, 20, 24, 40}, {KN_F16, 1, 17, 19, 70}};
    for (int tiling = 0; tiling < 3; tiling++) {
        use_tiling(tiling);
        CHECK_ROWS(matmuls, rows, 0);
    }
}

static void a_few_rows_stream_a_large_matrix(void **state) {
    (void)state;
    static const matmul_row rows[] = {
        {KN_F32, 1, 2, 132, 900}, {KN_F32, 2, 7, 131, 129}, {KN_BF16, 1, 1, 128, 3100}};
    use_tiling(0);
    CHECK_ROWS(matmuls, rows, 0);
}

static void convolutions_have_any_rank_groups_and_steps(void **state) {
    (void)state;
    const conv_row rows[] = {
        {KN_F32,
         KN_SHAPE(2, 8, 9, 7),
         KN_SHAPE(12, 8, 3, 3),
         {.padding = {1, 1}, .stride = {2, 1}}},
        {KN_F32,
         KN_SHAPE(3, 6, 40),
         KN_SHAPE(10, 3, 4),
         {.groups = 2, .dilation = {3}, .padding = {2}}},
        {KN_BF16,
         KN_SHAPE(1, 8, 4, 5, 3),
         KN_SHAPE(8, 4, 2, 3, 1),
         {.groups = 2, .stride = {1, 2, 2}, .padding = {1, 0, 1}}},
    };
    for (int tiling = 0; tiling < KN_CUDA_TILINGS; tiling += 2) {
        use_tiling(tiling);
        CHECK_ROWS(convolutions, rows, 0);
    }
    gpu()->target.max_narrow_count = 0;
    use_tiling(1);
    check_against_cpu(convolutions, rows, 0, 0);
}

static void use_pipelines(bool has_wgmma) {
    if (gpu()->target.architecture < 80) skip();
    if (is_emulated()) gpu()->target.max_shared_bytes = 100 << 10;
    gpu()->target.has_wgmma &= has_wgmma;
}

static void multiply_in_pipelines(bool has_wgmma) {
    static const matmul_row rows[] = {{KN_BF16, 1, 136, 72, 200}, {KN_F16, 2, 8, 136, 16}};
    const conv_row conv = {
        KN_BF16, KN_SHAPE(1, 8, 9, 7), KN_SHAPE(16, 8, 3, 3), {.stride = {2, 1}}};
    use_pipelines(has_wgmma);
    for (int tiling = 0; tiling < (is_emulated() ? 2 : KN_CUDA_TILINGS); tiling++) {
        use_tiling(tiling);
        check_against_cpu(matmuls, &rows[0], 0, 0);
        if (is_emulated() && tiling) continue;
        check_against_cpu(matmuls, &rows[1], 0, 1);
        check_against_cpu(convolutions, &conv, 0, 2);
    }
    if (is_emulated()) return;
    static const matmul_row large[] = {{KN_BF16, 1, 3000, 520, 392}, {KN_F16, 3, 200, 96, 4000}};
    for (int tiling = 0; tiling < 2; tiling++) {
        use_tiling(tiling);
        CHECK_ROWS(matmuls, large, 0);
    }
}

static void halves_multiply_by_warp_groups(void **state) {
    (void)state;
    if (!gpu()->target.has_wgmma) skip();
    multiply_in_pipelines(true);
}

static void halves_multiply_by_warps(void **state) {
    (void)state;
    multiply_in_pipelines(false);
}

typedef struct grouped_row {
    kn_dtype dtype;
    int64_t n, k, sizes[5];
} grouped_row;

static void grouped_matmuls(const void *given, kn_tensor *results) {
    const grouped_row *row = given;
    const int64_t groups = sizeof row->sizes / sizeof *row->sizes;
    int64_t m = 0;
    for (int64_t i = 0; i < groups; i++) m += row->sizes[i];
    const kn_tensor x = whole_numbers(KN_SHAPE(m, row->k), row->dtype, -1, 1);
    const kn_tensor w = whole_numbers(KN_SHAPE(groups, row->n, row->k), row->dtype, -1, 1);
    results[0] = kn_relu(
        kn_grouped_linear(x, w, KN_ABSENT, kn_from_i64(row->sizes, KN_SHAPE(groups), NULL)));
    const kn_tensor loss = kn_sum_all(
        kn_mul(results[0], whole_numbers(kn_tensor_shape(results[0]), row->dtype, -1, 1)));
    results[1] = kn_grad(loss, x);
    results[2] = kn_grad(loss, w);
}

static void groups_find_their_tiles_on_the_device(void **state) {
    (void)state;
    static const grouped_row rows[] = {{KN_F32, 7, 10, {0, 33, 1, 0, 400}},
                                       {KN_F32, 5, 300, {0, 1, 0, 0, 2}},
                                       {KN_BF16, 24, 72, {130, 0, 128, 3, 0}}};
    static const grouped_row large[] = {{KN_BF16, 520, 264, {1000, 0, 129, 2500, 7}},
                                        {KN_F32, 300, 100, {1000, 0, 129, 2500, 7}}};
    use_pipelines(true);
    use_tiling(0);
    CHECK_ROWS(grouped_matmuls, rows, 0);
    if (!is_emulated()) CHECK_ROWS(grouped_matmuls, large, 0);
}

static int64_t drawn(uint32_t *state, int64_t least, int64_t most) {
    *state = *state * 1664525U + 1013904223U;
    return least + (*state >> 8) % (most - least + 1);
}

/* Strides, dilations and paddings that do not fit each other or the size. */
static conv_row odd_convolution(uint32_t seed, int64_t most_channels) {
    static const kn_dtype dtypes[] = {KN_F32, KN_BF16, KN_F32, KN_F64, KN_F16};
    uint32_t state = seed * 2654435761U;
    const int axes = 1 + (int)(seed % 3);
    const bool is_depthwise = most_channels == 1;
    const int64_t groups =
        drawn(&state, 1, is_depthwise ? 10 : 3) * (is_depthwise ? 1 + seed % 4 : 1);
    const int64_t inputs = drawn(&state, 1, most_channels);
    conv_row row = {dtypes[seed % 5],
                    {2 + axes, {drawn(&state, 1, 2), groups * inputs}},
                    {2 + axes, {groups * drawn(&state, 1, most_channels), inputs}},
                    {.groups = groups}};
    for (int axis = 0; axis < axes; axis++) {
        const bool is_last = axis == axes - 1;
        const int64_t taps = drawn(&state, 1, is_last ? 15 - 4 * axes : 3);
        row.options.stride[axis] = drawn(&state, 0, 1) ? 1 : drawn(&state, 1, 4);
        row.options.dilation[axis] = drawn(&state, 0, 1) ? 1 : drawn(&state, 1, 4);
        const int64_t padding = drawn(&state, 0, 3);
        row.options.padding[axis] = padding ? padding : KN_NO_PADDING;
        row.weight.dims[2 + axis] = taps;
        row.input.dims[2 + axis] =
            (taps - 1) * row.options.dilation[axis] + drawn(&state, 1, is_last ? 60 / axes : 3);
    }
    return row;
}

static void check_odd_convolutions(int64_t most_channels, int tiling) {
    /* Long runs are for convolutions that fill the GPU. */
    gpu()->target.resident_threads = is_emulated() ? 64 : 1024;
    use_tiling(tiling);
    for (uint32_t seed = 0; seed < 12; seed++) {
        const conv_row row = odd_convolution(seed + 12 * (uint32_t)tiling, most_channels);
        check_against_cpu(convolutions, &row, 0, seed);
    }
}

static void narrow_groups_sum_in_registers(void **state) {
    (void)state;
    check_odd_convolutions(1, 0);
    check_odd_convolutions(4, 0);
    gpu()->target.max_narrow_count = 0;
    use_tiling(0);
    const conv_row wide = odd_convolution(4, 1);
    check_against_cpu(convolutions, &wide, 0, 0);
}

static void input_gradients_visit_only_the_taps_that_land(void **state) {
    (void)state;
    const conv_row shared_phases[] = {
        {KN_F32, KN_SHAPE(2, 3, 8, 12), KN_SHAPE(8, 3, 4, 4), {.stride = {4, 4}}},
        {KN_F32, KN_SHAPE(2, 1, 200), KN_SHAPE(8, 1, 64), {.stride = {16}, .padding = {5}}},
        {KN_F32,
         KN_SHAPE(1, 4, 9, 14),
         KN_SHAPE(3, 4, 2, 6),
         {.stride = {2, 3}, .dilation = {3, 2}}}};
    check_odd_convolutions(4, 1);
    CHECK_ROWS(convolutions, shared_phases, 0);
}

static void work_does_not_grow_with_strides_or_dilations(void **state) {
    (void)state;
    enum { FAR = 1 << 24 };
    const conv_row rows[] = {
        {KN_F32, KN_SHAPE(1, 2, 3, 4, 5), KN_SHAPE(3, 2, 2, 2, 2), {.stride = {FAR, FAR, FAR}}},
        {KN_F32,
         KN_SHAPE(1, 2, 8, 8),
         KN_SHAPE(3, 2, 1, 1),
         {.stride = {2, 2}, .dilation = {FAR - 1, FAR - 1}}},
        {KN_F32,
         KN_SHAPE(1, 4, 8, 8),
         KN_SHAPE(4, 1, 1, 1),
         {.dilation = {FAR, FAR}, .groups = 4}}};
    use_tiling(0);
    CHECK_ROWS(convolutions, rows, 0);
    /* The first tap lies more than 2^31 elements before the tensor, and only the second in it. */
    const kn_conv_options far = {
        .stride = {FAR}, .dilation = {FAR}, .padding = {FAR}, .groups = 200};
    const kn_tensor x = kn_add_scalar(whole_numbers(KN_SHAPE(1, 200, 8), KN_F32, 0, 0), 3);
    assert_filled(kn_conv1d(x, kn_ones(KN_SHAPE(200, 1, 3), NULL), KN_ABSENT, &far), 200, 3);
}

typedef struct packed_row {
    kn_dtype dtype;
    int64_t length, heads, width;
    bool is_by_head; /* each head has its q, k and v side by side */
} packed_row;

static void packed_attention(const void *given, kn_tensor *results) {
    const packed_row *row = given;
    const kn_shape shape = row->is_by_head ? KN_SHAPE(2, row->length, row->heads, 3, row->width)
                                           : KN_SHAPE(2, row->length, 3, row->heads, row->width);
    const kn_tensor packed = kn_div_scalar(whole_numbers(shape, row->dtype, -4, 4), 4);
    const kn_scope scope = kn_scope_open();
    kn_tensor qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = kn_transpose(kn_select(packed, row->is_by_head ? 3 : 2, i), 1, 2);
    const kn_tensor y = kn_scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], NULL);
    const kn_tensor loss =
        kn_sum_all(kn_mul(y, whole_numbers(kn_tensor_shape(y), row->dtype, -2, 2)));
    results[0] = kn_scope_return(scope, kn_grad(loss, packed));
}

static void attention_writes_its_gradients_into_their_projection(void **state) {
    (void)state;
    if (is_emulated()) skip();
    static const packed_row exact[] = {{KN_F32, 70, 3, 20, false}, {KN_F32, 33, 2, 7, true}};
    static const packed_row halves[] = {{KN_BF16, 200, 3, 64, false}, {KN_F16, 130, 2, 128, true}};
    CHECK_ROWS(packed_attention, exact, 1e-4);
    CHECK_ROWS(packed_attention, halves, 2e-2);
}

static void tf32_rounds_only_when_allowed(void **state) {
    (void)state;
    if (gpu()->target.architecture < 80) skip();
    use_tiling(0);
    const kn_tensor a = kn_full(KN_SHAPE(16, 64), 1 + 0x1p-14, NULL),
                    b = kn_ones(KN_SHAPE(64, 16), NULL);
    assert_filled(kn_matmul(a, b), 256, 64 + 0x1p-8);
    kn_set_tf32(true);
    assert_filled(kn_matmul(a, b), 256, 64);
}

static void sizes_that_fill_a_real_gpu(void **state) {
    (void)state;
    if (is_emulated()) skip();
    static const matmul_row matmul_rows[] = {{KN_F32, 1, 1024, 768, 512},
                                             {KN_F32, 1, 2, 1000, 4000}};
    const conv_row conv_rows[] = {
        {KN_F32, KN_SHAPE(8, 64, 28, 28), KN_SHAPE(128, 64, 3, 3), {.padding = {1, 1}}},
        {KN_F32,
         KN_SHAPE(16, 96, 28, 28),
         KN_SHAPE(96, 1, 7, 7),
         {.padding = {3, 3}, .groups = 96}},
        {KN_F32,
         KN_SHAPE(16, 128, 30, 30),
         KN_SHAPE(128, 4, 3, 3),
         {.stride = {2, 2}, .groups = 32}},
        {KN_F32, KN_SHAPE(64, 1, 28, 28), KN_SHAPE(8, 1, 3, 3), {.groups = 1}}};
    for (int rounds = 0; rounds < 2; rounds++) {
        use_tiling(0);
        kn_set_tf32(rounds);
        CHECK_ROWS(matmuls, matmul_rows, 0);
        /* At this size the CPU uses Winograd's transforms, which round. */
        CHECK_ROWS(convolutions, conv_rows, 5e-3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_test(each_tiling_multiplies),
        gpu_test(each_type_multiplies),
        gpu_test(a_few_rows_stream_a_large_matrix),
        gpu_test(convolutions_have_any_rank_groups_and_steps),
        gpu_test(halves_multiply_by_warp_groups),
        gpu_test(halves_multiply_by_warps),
        gpu_test(groups_find_their_tiles_on_the_device),
        gpu_test(narrow_groups_sum_in_registers),
        gpu_test(input_gradients_visit_only_the_taps_that_land),
        gpu_test(work_does_not_grow_with_strides_or_dilations),
        gpu_test(attention_writes_its_gradients_into_their_projection),
        gpu_test(tf32_rounds_only_when_allowed),
        gpu_test(sizes_that_fill_a_real_gpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
