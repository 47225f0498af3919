/* Matmuls with int8 and int4 weights on each instruction set, against plain loops. */
#include "cpu/harness.h"

#include <math.h>

enum { X, WORDS, SCALES, BIAS, Y };

static void check_product(const test_kernel *test, const void *context) {
    (void)context;
    const int64_t n = test->kernel.matmul.n, k = test->kernel.matmul.k,
                  block = n * k / test->buffers[SCALES].count;
    const int64_t bits = test->kernel.encoded.quantized_bits, limit = 1 << (bits - 1);
    const uint32_t *words = test->data[WORDS];
    for (int64_t at = 0; at < test->kernel.count; at++) {
        double sum = value_at(test, BIAS, at);
        for (int64_t p = 0; p < k; p++) {
            const int64_t element = at % n * k + p;
            const int64_t field =
                words[element * bits / 32] >> (element * bits % 32) & (2 * limit - 1);
            sum += value_at(test, X, at / n * k + p) *
                   (double)(field < limit ? field : field - 2 * limit) *
                   value_at(test, SCALES, element / block);
        }
        assert_close(value_at(test, Y, at) / (double)limit, sum / (double)limit,
                     2e-5 * sqrt((double)k));
    }
}

static void check_sizes(int bits, int64_t m, int64_t n, int64_t block, int64_t blocks) {
    const int64_t k = block * blocks;
    test_kernel test;
    begin_kernel(&test, KN_KERNEL_MATMUL, m * n);
    const kn_matrix x = {add_buffer(&test, KN_F32, m * k), dense_access(1), k, 1},
                    weight = {add_buffer(&test, KN_I32, n * k * bits / 32), dense_access(1), 1, k};
    test.kernel.product_dtype = KN_F32;
    test.kernel.matmul = (kn_matmul_shape){1, m, n, k, x, weight, false, KN_UNGROUPED, 0};
    test.kernel.encoded = (kn_encoded_operands){.quantized_bits = bits,
                                                .scales = add_buffer(&test, KN_F32, n * blocks)};
    uint32_t *words = test.data[WORDS];
    for (int64_t i = 0; i < test.buffers[WORDS].count; i++) words[i] *= 0x9E3779B1U;
    const int product = add_instruction(
        &test, (kn_instruction){.op = KN_OP_PRODUCT, .type = KN_F32, .level = KN_LEVEL_FULL});
    const int bias = add_load(&test, add_buffer(&test, KN_F32, m * n), dense_access(m * n));
    add_result(&test, add_op(&test, KN_OP_ADD, KN_F32, product, bias), KN_F32, m * n);
    run_and_check(&test, check_product, NULL);
    end_kernel(&test);
}

static void quantized_products_match_at_any_number_of_rows(void **state) {
    (void)state;
    for (int round = 0; round < 128; round++) {
        check_sizes(round % 2 ? 4 : 8, round < 64 ? round / 2 + 1 : random_between(1, 4),
                    ONE_OF(1, 2, 7, 33, 250), ONE_OF(32, 32, 64, 96, 160), random_between(1, 7));
    }
}

static void quantized_products_of_several_blocks_match(void **state) {
    (void)state;
    /* rows, columns, block, blocks */
    static const int64_t shapes[][4] = {
        {150, 40, 32, 3}, {10, 1100, 32, 2}, {9, 70, 96, 25}, {11, 20, 32, 140}, {3, 1500, 64, 1}};
    for (size_t i = 0; i < 2 * KN_COUNT_OF(shapes); i++) {
        const int64_t *shape = shapes[i / 2];
        check_sizes(i % 2 ? 4 : 8, shape[0], shape[1], shape[2], shape[3]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantized_products_match_at_any_number_of_rows),
        cmocka_unit_test(quantized_products_of_several_blocks_match)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
