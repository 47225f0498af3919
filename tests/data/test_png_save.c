/* Tensors saved as PNG read back the same, and what is no image is refused. */
#include "data_support.h"

#include "base/memory.h"
#include "data/formats/image.h"
#include "support/values.h"

#include <math.h>
#include <unistd.h>

static void assert_saved_as(kn_tensor tensor, size_t channels, size_t height, const char *pixels,
                            size_t count) {
    kn_image image = {0};
    assert_ok(kn_png_save(tensor, "image.png"));
    assert_ok(kn_read_image("image.png", &image));
    assert_int_equal(image.channels, channels);
    assert_int_equal(image.height, height);
    assert_int_equal(image.channels * image.height * image.width, count);
    assert_memory_equal(image.pixels, pixels, count);
    kn_free(image.pixels);
}

static void test_images_read_back(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor shades = VECTOR(-1, 0, 0.2, 0.4, 1, INFINITY);
    assert_saved_as(kn_reshape(shades, KN_SHAPE(2, 3)), 1, 2, BYTES("\0\0\x33\x66\xff\xff"));
    const kn_tensor numbers = kn_cast(VECTOR(1, 2, 3, 4, 5, 6, 255, 255), KN_U8);
    const kn_tensor rgba = kn_reshape(numbers, KN_SHAPE(4, 1, 2));
    assert_saved_as(kn_narrow(rgba, 0, 0, 3), 3, 1, BYTES("\1\3\5\2\4\6"));
    assert_saved_as(rgba, 3, 1, BYTES("\1\3\5\2\4\6"));
    assert_saved_as(kn_narrow(rgba, 0, 2, 2), 1, 1, BYTES("\5\6"));
    kn_scope_close(scope);
}

static void test_a_picture_loaded_as_floats_is_saved_as_it_was(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const char *path = FIXTURE("images/png/mode_rgb.png");
    kn_image original = {0};
    assert_ok(kn_read_image(path, &original));
    const kn_tensor levels = kn_image_load(path, &(kn_tensor_options){.dtype = KN_F32});
    assert_saved_as(levels, 3, 6, (const char *)original.pixels, 180);
    assert_saved_as(kn_div_scalar(levels, 255), 3, 6, (const char *)original.pixels, 180);
    kn_free(original.pixels);
    assert_saved_as(kn_reshape(VECTOR(0, 1), KN_SHAPE(1, 2)), 1, 1, BYTES("\0\xff"));
    assert_saved_as(kn_reshape(VECTOR(0.2, 1.3, 40), KN_SHAPE(1, 3)), 1, 1, BYTES("\x33\xff\xff"));
    assert_fails(kn_png_save(kn_mul_scalar(levels, 0.9), "a.png"), KN_ERROR_ARGUMENT, "1 or 255");
    assert_fails(kn_png_save(kn_reshape(VECTOR(0, 1, 2), KN_SHAPE(1, 3)), "a.png"),
                 KN_ERROR_ARGUMENT, "1 or 255");
    kn_scope_close(scope);
}

static void test_what_is_no_image_leaves_no_file(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor dot = kn_ones(KN_SHAPE(1, 1), NULL);
    assert_fails(kn_png_save(kn_mul_scalar(dot, NAN), "a.png"), KN_ERROR_ARGUMENT, "NaN");
    assert_fails(kn_png_save(kn_ones(KN_SHAPE(8, 8, 3), NULL), "a.png"), KN_ERROR_SHAPE,
                 "[8, 8, 3]");
    assert_fails(kn_png_save(kn_ones(KN_SHAPE(0, 3), NULL), "a.png"), KN_ERROR_SHAPE, "[0, 3]");
    assert_fails(kn_png_save(dot, "missing/a.png"), KN_ERROR_IO, "missing/a.png");
    assert_fails(kn_png_save(dot, NULL), KN_ERROR_ARGUMENT, "path");
    assert_int_not_equal(access("a.png", F_OK), 0);
    kn_scope_close(scope);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_images_read_back),
        SCRATCH_TEST(test_a_picture_loaded_as_floats_is_saved_as_it_was),
        SCRATCH_TEST(test_what_is_no_image_leaves_no_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
