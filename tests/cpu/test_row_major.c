/* The blocked transpose behind kn_read, against one element at a time. */
#include "harness.h"

#include "tensor/row_major.h"

#include <kiln/settings.h>
#include <stdlib.h>
#include <string.h>

/* `order` lists the axes as they lie in memory, outermost first. */
static void check_copy(kn_shape shape, const int *order, kn_dtype from_dtype, kn_dtype to_dtype) {
    kn_access access = {.rank = shape.rank};
    kn_layout layout = 0;
    int64_t count = 1;
    for (int position = shape.rank - 1; position >= 0; position--) {
        const int axis = order[position];
        layout |= (kn_layout)(axis ^ position) << (4 * position);
        access.size[axis] = shape.dims[axis];
        access.stride[axis] = count;
        count *= shape.dims[axis];
    }
    test_kernel test;
    begin_kernel(&test, KN_KERNEL_MAP, count);
    const char *from = test.data[add_buffer(&test, from_dtype, count)];
    const size_t size = kn_dtype_size(to_dtype), bytes = (size_t)count * size;
    char *expected = malloc(bytes), *got = malloc(bytes + 1);
    assert_non_null(expected);
    assert_non_null(got);
    for (int64_t i = 0; i < count; i++)
        kn_convert(expected + (size_t)i * size, to_dtype,
                   from + (size_t)address_of(&access, i) * kn_dtype_size(from_dtype), from_dtype,
                   1);
    assert_ok(kn_set_threads((int)ONE_OF(1, 2, 3, 7)));
    memset(got, 0xA5, bytes + 1);
    kn_copy_to_row_major(got + 1, to_dtype, from, from_dtype, &shape, layout);
    assert_memory_equal(got + 1, expected, bytes);
    free(got);
    free(expected);
    end_kernel(&test);
}

static kn_dtype any_dtype(void) {
    return (kn_dtype)random_between(KN_BOOL, KN_DTYPE_COUNT - 1);
}

static void any_order_of_axes_in_any_type(void **state) {
    (void)state;
    for (int round = 0; round < 1500; round++) {
        kn_shape shape = {.rank = (int)random_between(1, 5)};
        int order[5] = {0};
        int64_t count = 1;
        for (int i = 0; i < shape.rank; i++) {
            shape.dims[i] = count > 600 ? ONE_OF(1, 2, 3) : ONE_OF(1, 2, 3, 4, 7, 16, 17, 33, 150);
            count *= shape.dims[i];
            const int other = (int)random_between(0, i);
            order[i] = order[other];
            order[other] = i;
        }
        const kn_dtype dtype = any_dtype();
        check_copy(shape, order, dtype, round % 4 ? dtype : any_dtype());
    }
}

static void large_images_to_and_from_channels_last(void **state) {
    (void)state;
    static const kn_dtype types[] = {KN_U8, KN_BF16, KN_F32, KN_I64};
    for (size_t i = 0; i < KN_COUNT_OF(types); i++) {
        check_copy(KN_SHAPE(1, 3, 500, 401), (int[]){0, 2, 3, 1}, types[i], types[i]);
        check_copy(KN_SHAPE(500, 401, 3), (int[]){2, 0, 1}, types[i], types[i]);
        check_copy(KN_SHAPE(2, 300, 31, 33), (int[]){0, 2, 3, 1}, types[i], KN_F32);
        check_copy(KN_SHAPE(3, 5, 20000), (int[]){1, 0, 2}, types[i], types[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_order_of_axes_in_any_type),
                                       cmocka_unit_test(large_images_to_and_from_channels_last)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
