/* Views, indexing, reductions, losses and matmuls against PyTorch. */
#include "ops/op_case.h"
#include "support/check.h"

static void test_views_joins_and_indexing(void **state) {
    (void)state;
    check_torch_cases("ops/cases/shape.txt", check_op_case);
}

static void test_reductions(void **state) {
    (void)state;
    check_torch_cases("ops/cases/reduce.txt", check_op_case);
}

static void test_losses(void **state) {
    (void)state;
    check_torch_cases("ops/cases/loss.txt", check_op_case);
}

static void test_products_and_pooling(void **state) {
    (void)state;
    check_torch_cases("ops/cases/product.txt", check_op_case);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_views_joins_and_indexing),
        cmocka_unit_test(test_reductions),
        cmocka_unit_test(test_losses),
        cmocka_unit_test(test_products_and_pooling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
