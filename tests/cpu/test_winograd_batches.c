/* Whether a Winograd convolution sums a tile directly depends on that tile alone. */
#include "support/values.h"

#include <math.h>
#include <stdlib.h>

/* The first of two images is noise with a black side; the second is noise times `scale`. */
static double *convolve_two_images(double scale) {
    kn_set_seed(1);
    const kn_tensor random = kn_random_normal(KN_SHAPE(1, 32, 14, 14), 0, 1, NULL);
    const kn_tensor image = kn_pad(kn_narrow(random, 3, 0, 9), 3, 0, 5, NULL);
    const kn_tensor both = kn_cat((kn_tensor[]){image, kn_mul_scalar(random, scale)}, 2, 0);
    const kn_tensor weight = kn_random_normal(KN_SHAPE(32, 32, 3, 3), 0, 1, NULL);
    const kn_tensor y = kn_conv2d(both, weight, kn_cast(kn_arange(0, 32, 1, NULL), KN_F32),
                                  &(kn_conv_options){.padding = {1, 1}});
    assert_filled(kn_narrow(kn_select(kn_select(y, 0, 0), 0, 3), 1, 10, 4), 56, 3);
    return read_all(kn_select(y, 0, 0));
}

static void black_gives_the_bias_and_other_images_change_no_bit(void **state) {
    (void)state;
    double *beside_plain = convolve_two_images(1), *beside_nan = convolve_two_images(NAN);
    assert_memory_equal(beside_plain, beside_nan, sizeof(double[32][14][14]));
    free(beside_plain);
    free(beside_nan);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(black_gives_the_bias_and_other_images_change_no_bit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
