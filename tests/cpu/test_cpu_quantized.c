/* Matmuls with int8 and int4 weights on each instruction set, against plain loops. */
#include "cpu/harness.h"

static kn_claim_tensor add_matrix(test_kernel *test, kn_dtype dtype, int64_t rows,
                                  int64_t columns) {
    return (kn_claim_tensor){.buffer = add_buffer(test, dtype, rows * columns),
                             .offset_parameter = KN_NO_PARAMETER,
                             .dtype = dtype,
                             .rank = 2,
                             .dims = {rows, columns},
                             .strides = {columns, 1}};
}

static void check_product(const test_kernel *test, const void *context) {
    const kn_claim *claim = context;
    const int64_t *x = claim->tensors[KN_QUANTIZED_X].dims,
                  *scales = claim->tensors[KN_QUANTIZED_SCALES].dims;
    const int64_t n = scales[0], k = x[1], bits = (int64_t)claim->settings[0],
                  limit = 1 << (bits - 1);
    const uint32_t *words = test->data[KN_QUANTIZED_WORDS];
    for (int64_t at = 0; at < x[0] * n; at++) {
        double sum = 0;
        for (int64_t p = 0; p < k; p++) {
            const int64_t element = at % n * k + p;
            const int64_t field =
                words[element * bits / 32] >> (element * bits % 32) & (2 * limit - 1);
            sum += value_at(test, KN_QUANTIZED_X, at / n * k + p) *
                   (double)(field < limit ? field : field - 2 * limit) *
                   value_at(test, KN_QUANTIZED_SCALES, element / (k / scales[1]));
        }
        assert_close(value_at(test, KN_QUANTIZED_Y, at) / (double)limit, sum / (double)limit, 3e-4);
    }
}

static void quantized_products_match_on_every_instruction_set(void **state) {
    (void)state;
    for (int round = 0; round < 32; round++) {
        const int64_t bits = round % 2 ? 4 : 8, m = round / 2 % 8 + 1, n = ONE_OF(1, 2, 7, 33, 250),
                      block = ONE_OF(32, 64, 96), across = random_between(1, 4);
        test_kernel test;
        begin_kernel(&test, KN_KERNEL_CLAIM, m * n);
        kn_claim claim = {KN_CLAIM_QUANTIZED_PRODUCT, 3, 1, 1, .settings = {(double)bits}};
        claim.tensors[KN_QUANTIZED_X] = add_matrix(&test, KN_F32, m, block * across);
        claim.tensors[KN_QUANTIZED_WORDS] =
            add_matrix(&test, KN_I32, n, block * across * bits / 32);
        claim.tensors[KN_QUANTIZED_SCALES] = add_matrix(&test, KN_F32, n, across);
        claim.tensors[KN_QUANTIZED_Y] = add_matrix(&test, KN_F32, m, n);
        uint32_t *words = test.data[KN_QUANTIZED_WORDS];
        for (int64_t i = 0; i < test.buffers[KN_QUANTIZED_WORDS].count; i++)
            words[i] *= 0x9E3779B1U;
        test.buffers[KN_QUANTIZED_Y].is_written = true;
        test.kernel.claim = &claim;
        run_and_check(&test, check_product, &claim);
        end_kernel(&test);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantized_products_match_on_every_instruction_set)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
