/* Elementwise functions and type promotion against PyTorch. */
#include "ops/op_case.h"
#include "support/check.h"
#include "support/default_device.h"

static void test_functions_of_one_tensor(void **state) {
    (void)state;
    check_torch_cases("ops/cases/unary.txt", check_op_case);
}

static void test_functions_of_two_tensors(void **state) {
    (void)state;
    check_torch_cases("ops/cases/binary.txt", check_op_case);
}

static void test_functions_with_a_number(void **state) {
    (void)state;
    check_torch_cases("ops/cases/number.txt", check_op_case);
}

static void test_casts(void **state) {
    (void)state;
    check_torch_cases("ops/cases/cast.txt", check_op_case);
}

/* Where PyTorch has no common type, the case asks nothing. */
static bool check_promotion(const torch_case *item) {
    const kn_tensor a = case_to_tensor(&item->inputs[0]);
    const kn_shape shape = item->numbers[0] == 0 ? KN_SCALAR_SHAPE : KN_SHAPE(1);
    bool matches = true;
    for (kn_dtype other = KN_BOOL; other <= KN_F64; other++) {
        const kn_dtype expected = (kn_dtype)item->outputs[0].integers[other - KN_BOOL];
        if (!expected || !default_device_takes(other) || !default_device_takes(expected)) continue;
        const kn_tensor b = kn_ones(shape, &(kn_tensor_options){.dtype = other});
        const kn_dtype actual = kn_tensor_dtype(kn_add(a, b));
        if (actual == expected) continue;
        print_error("with %s the sum is %s, not %s\n", kn_dtype_name(other), kn_dtype_name(actual),
                    kn_dtype_name(expected));
        matches = false;
    }
    return matches;
}

static void test_type_promotion(void **state) {
    (void)state;
    check_torch_cases("ops/cases/promotion.txt", check_promotion);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_functions_of_one_tensor),
        cmocka_unit_test(test_functions_of_two_tensors),
        cmocka_unit_test(test_functions_with_a_number),
        cmocka_unit_test(test_casts),
        cmocka_unit_test(test_type_promotion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
