/* One tensor to and from a .npy file. */
#include "scratch.h"

static void every_type_and_shape_comes_back(void **state) {
    (void)state;
    const kn_shape shapes[] = {KN_SCALAR_SHAPE, KN_SHAPE(3), KN_SHAPE(2, 0, 4)};
    for (kn_dtype dtype = KN_BOOL; dtype <= KN_F64; dtype++) {
        const kn_shape shape = shapes[dtype % 3];
        assert_ok(kn_npy_save(kn_ones(shape, &(kn_tensor_options){.dtype = dtype}), "x.npy"));
        const kn_tensor x = kn_npy_load("x.npy", NULL);
        assert_int_equal(kn_tensor_dtype(x), dtype == KN_BF16 ? KN_F32 : dtype);
        assert_true(kn_shape_equal(kn_tensor_shape(x), shape));
        assert_values(kn_sum_all(x), (double)kn_shape_count(shape));
    }
}

static void the_file_is_numpys(void **state) {
    (void)state;
    const kn_tensor x = kn_transpose(kn_reshape(kn_arange(0, 6, 1, NULL), KN_SHAPE(2, 3)), 0, 1);
    assert_ok(kn_npy_save(x, "x.npy"));
    const small_file file = read_small_file("x.npy");
    const char start[] =
        "\x93NUMPY\x01\x00\x76\x00{'descr': '<i8', 'fortran_order': False, 'shape': (3, 2)}";
    assert_memory_equal(file.bytes, start, sizeof start - 1);
    assert_int_equal(file.size, 128 + 6 * 8);
    assert_values(kn_npy_load("x.npy", &(kn_tensor_options){.dtype = KN_F16}), 0, 3, 1, 4, 2, 5);

    for (size_t kept = 0; kept < file.size; kept++) {
        write_bytes("cut.npy", file.bytes, kept);
        assert_fails(kn_tensor_status(kn_npy_load("cut.npy", NULL)), KN_ERROR_FORMAT, "cut.npy");
    }
    assert_fails(kn_tensor_status(kn_npy_load("none.npy", NULL)), KN_ERROR_IO, "none.npy");
    assert_fails(kn_npy_save(x, "none/x.npy"), KN_ERROR_IO, "none/x.npy");
    assert_fails(kn_npy_save(x, NULL), KN_ERROR_ARGUMENT, "NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(every_type_and_shape_comes_back),
                                       scratch_test(the_file_is_numpys)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
