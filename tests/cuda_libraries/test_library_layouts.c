/* The layouts and epilogues that cuBLASLt and cuDNN would be given. None of this needs them, or a
 * GPU. */
#include "backend/cuda/libraries/layout.h"
#include "backend/cuda/tune/choose.h"
#include "product_case.h"

static void expect_epilogue(kn_dtype dtype, const char *ops, bool takes_addends, int last,
                            kn_dtype result) {
    product_case test;
    start_matmul(&test, dtype, 1, 4, 8, 8, true);
    add_epilogue(&test, ops);
    const kn_epilogue taken = kn_leading_epilogue(&test.kernel, takes_addends);
    assert_int_equal(taken.last, last);
    assert_int_equal(taken.dtype, result);
    free_product_case(&test);
}

static void the_epilogue_is_taken_as_far_as_it_fits(void **state) {
    (void)state;
    expect_epilogue(KN_F32, "b+r", false, 0, KN_F32);
    expect_epilogue(KN_F32, "b+r", true, 4, KN_F32);
    expect_epilogue(KN_F32, "bb", true, 2, KN_F32);
    expect_epilogue(KN_F32, "bs+", true, 2, KN_F32);
    expect_epilogue(KN_F32, "tb", true, 0, KN_F32);
    expect_epilogue(KN_F64, "B", true, 0, KN_F64);
    expect_epilogue(KN_BF16, "nbn", false, 1, KN_BF16);
    expect_epilogue(KN_BF16, "nbntn", true, 4, KN_BF16);
    expect_epilogue(KN_BF16, "bn", true, 3, KN_BF16);
    expect_epilogue(KN_BF16, "nBn", true, 1, KN_BF16);
    expect_epilogue(KN_BF16, "Bn", true, 2, KN_F32);
}

/* An element of the tensor that the library sees: the operand itself, or its copy. */
static double seen(const product_case *test, const kn_library_operand *operand, int64_t batch,
                   int64_t row, int64_t column) {
    if (!operand->rank) return 0;
    const int last = operand->rank - 1;
    int64_t address = operand->offset;
    if (operand->is_copied && operand->offset_parameter != KN_NO_PARAMETER)
        address += (int64_t)test->parameters[0];
    for (int axis = last; axis >= 0; axis--) {
        const int64_t index = axis == last       ? column
                              : axis == last - 1 ? row
                                                 : batch % operand->size[axis];
        if (axis < last - 1) batch /= operand->size[axis];
        assert_true(index < operand->padded[axis]);
        if (index >= operand->size[axis]) return 0;
        address += index * (operand->is_copied ? operand->stride[axis]
                            : axis == last     ? 1
                                               : kn_library_stride(operand, axis));
    }
    return element_of(test->arrays[operand->buffer], operand->dtype, address);
}

static void check_matrix(const kn_library_operand *operand, bool is_padded) {
    const int last = operand->rank - 1;
    const int64_t lead = kn_library_stride(operand, last - 1),
                  bytes = (int64_t)kn_dtype_size(operand->dtype);
    assert_true(operand->is_copied || operand->rank == 3);
    assert_true(lead >= operand->padded[last] && kn_library_stride(operand, 0) >= 0);
    if (!is_padded) return;
    assert_int_equal(lead * bytes % 16 + operand->padded[last] * bytes % 16, 0);
    assert_int_equal(kn_library_alignment(operand, 16), 16);
}

static void check_layout(const product_case *test, const kn_product_layout *layout,
                         bool is_padded) {
    const kn_matmul_shape *shape = &test->kernel.matmul;
    const kn_library_operand *operands = layout->operands;
    const bool *sums_last = layout->sums_last_axis;
    check_matrix(&operands[KN_FIRST], is_padded);
    check_matrix(&operands[KN_SECOND], is_padded);
    check_matrix(&operands[KN_RESULT], is_padded);
    const int64_t depth = operands[0].padded[operands[0].rank - 2 + sums_last[0]];
    for (int side = 0; side < 2; side++) {
        const int64_t *sizes = &operands[side].padded[operands[side].rank - 2];
        assert_int_equal(sizes[sums_last[side]], depth);
        assert_int_equal(sizes[!sums_last[side]], operands[KN_RESULT].padded[1 + side]);
    }
    for (int64_t i = 0; i < test->kernel.count; i++) {
        const int64_t batch = i / shape->n / shape->m,
                      at[] = {i / shape->n % shape->m, i % shape->n};
        double sum = seen(test, &operands[KN_BIAS], 0, 0, at[1]) +
                     seen(test, &operands[KN_RESIDUAL], batch, at[0], at[1]);
        for (int64_t k = 0; k < depth; k++) {
            double term = 1;
            for (int side = 0; side < 2; side++) {
                term *= sums_last[side] ? seen(test, &operands[side], batch, at[side], k)
                                        : seen(test, &operands[side], batch, k, at[side]);
            }
            sum += term;
        }
        assert_close(sum, plain_value(test, layout->epilogue.last, i), 0);
    }
}

static void any_matmul_has_a_layout_with_its_value(void **state) {
    (void)state;
    int padded = 0;
    for (int round = 0; round < 300; round++) {
        product_case test;
        const int64_t batches = ONE_OF(1, 1, 4), m = ONE_OF(1, 3, 8), n = ONE_OF(1, 5, 8);
        const int64_t k = ONE_OF(1, 7, 8);
        start_matmul(&test, round % 2 ? KN_BF16 : KN_F32, batches, m, n, k, false);
        add_epilogue(&test, round % 3 ? "nbn+nr" : "n");
        kn_product_layout layout;
        assert_true(kn_lay_out_product(&test.kernel, true, false, &layout));
        check_layout(&test, &layout, false);
        if (kn_lay_out_product(&test.kernel, true, true, &layout)) {
            check_layout(&test, &layout, true);
            padded++;
        }
        free_product_case(&test);
    }
    assert_in_range(padded, 100, 299);
}

static void an_odd_vocabulary_copies_only_what_it_must(void **state) {
    (void)state;
    product_case test;
    kn_product_layout layout;
    start_matmul(&test, KN_BF16, 1, 3, 50257, 8, true);
    add_epilogue(&test, "n");
    assert_true(kn_lay_out_product(&test.kernel, true, false, &layout));
    for (int i = 0; i < KN_OPERAND_COUNT; i++) assert_false(layout.operands[i].is_copied);
    assert_true(kn_lay_out_product(&test.kernel, true, true, &layout));
    assert_false(layout.operands[KN_FIRST].is_copied);
    assert_int_equal(kn_padded_count(&layout.operands[KN_RESULT]), 3 * 50264);
    free_product_case(&test);
}

static bool matmul_is_large(int64_t m, int64_t n, int64_t k) {
    const kn_kernel kernel = {
        .kind = KN_KERNEL_MATMUL, .count = m * n, .matmul = {.batches = 1, .m = m, .n = n, .k = k}};
    return kn_product_is_large(&kernel, true);
}

static void small_models_load_no_library(void **state) {
    (void)state;
    assert_false(matmul_is_large(200, 64, 64));
    assert_false(matmul_is_large(64, 512, 1024));
    assert_true(matmul_is_large(1024, 768, 256));
    assert_true(matmul_is_large(1, 4000, 1000));
    kn_kernel conv = {.kind = KN_KERNEL_CONV_FORWARD,
                      .conv = {.batch = 200,
                               .groups = 1,
                               .input_channels = 8,
                               .output_channels = 16,
                               .output_size = {1, 24, 24},
                               .kernel_size = {1, 3, 3}}};
    assert_false(kn_product_is_large(&conv, true));
    conv.conv.output_channels = 64;
    assert_true(kn_product_is_large(&conv, true));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_epilogue_is_taken_as_far_as_it_fits),
                                       cmocka_unit_test(any_matmul_has_a_layout_with_its_value),
                                       cmocka_unit_test(an_odd_vocabulary_copies_only_what_it_must),
                                       cmocka_unit_test(small_models_load_no_library)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
