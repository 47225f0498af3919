/* Casting, normalizing, cropping, flipping and resizing. */
#include "data_support.h"

#include "base/memory.h"

#include <math.h>
#include <stdio.h>

/* One item: "tag", which is 77, and "x", two planes of 2 x 3 that count from 1. */
static kn_dataset *image_of(kn_dtype dtype) {
    const uint8_t pixels[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    const kn_field fields[] = {{.name = "tag", .dtype = KN_I32},
                               {.name = "x", .dtype = KN_U8, .shape = KN_SHAPE(2, 2, 3)}};
    return kn_dataset_cast(
        kn_dataset_from_memory(1, fields, 2, (const void *[]){&(int32_t){77}, pixels}), "x", dtype);
}

#define assert_image(constructor, ...)                                                             \
    do {                                                                                           \
        kn_dataset *made = (constructor);                                                          \
        assert_field(made, "x", __VA_ARGS__);                                                      \
        assert_field(made, "tag", 77);                                                             \
        kn_dataset_free(made);                                                                     \
    } while (0)

static const kn_dtype types[] = {KN_U8, KN_F16, KN_I32, KN_F64};

static void normalize_by_channel(void **state) {
    (void)state;
    const kn_dataset_normalize_options options = {
        .divisor = 2, .means = (double[]){1, 4}, .deviations = (double[]){0.5, 2}, .channels = 2};
    for (size_t i = 0; i < KN_COUNT_OF(types); i++) {
        assert_image(kn_dataset_normalize(image_of(types[i]), "x", &options), -1, 0, 1, 2, 3, 4,
                     -0.25, 0, 0.25, 0.5, 0.75, 1);
    }
    kn_dataset_normalize_options bad = options;
    bad.channels = 3;
    assert_refused(kn_dataset_normalize(image_of(KN_U8), "x", &bad), KN_ERROR_SHAPE, "3 channels");
    bad = (kn_dataset_normalize_options){.deviations = (double[]){1, 0}, .channels = 2};
    assert_refused(kn_dataset_normalize(image_of(KN_U8), "x", &bad), KN_ERROR_ARGUMENT,
                   "channel 1");
    assert_refused(kn_dataset_normalize(image_of(KN_U8), "y", NULL), KN_ERROR_ARGUMENT,
                   "no field \"y\"; the fields are \"tag\", \"x\"");
}

static void moments_survive_a_large_mean(void **state) {
    (void)state;
    const double rows[] = {1e12 + 1, 0.1, 1e12 + 2, 0.1, 1e12 + 6, 0.1};
    const kn_field field = {.name = "x", .dtype = KN_F64, .shape = KN_SHAPE(2)};
    kn_dataset *dataset = kn_dataset_from_memory(3, &field, 1, (const void *[]){rows});
    double means[2], deviations[2];
    assert_ok(kn_dataset_moments(dataset, "x", means, deviations, 2));
    assert_close(means[0] - 1e12, 3, 1e-4);
    assert_close(deviations[0], sqrt(14.0 / 3), 1e-4);
    assert_close(deviations[1], 1, 0);
    dataset = kn_dataset_normalize(dataset, "x",
                                   &(kn_dataset_normalize_options){.means = means, .channels = 2});
    assert_field(dataset, "x", -2, 0, -1, 0, 3, 0);
    kn_dataset_free(dataset);
}

static void crop_and_flip_move_pixels(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(types); i++) {
        assert_image(kn_dataset_crop(image_of(types[i]), "x", 2, 1, NULL), 2, 5, 8, 11);
        assert_image(
            kn_dataset_crop(image_of(types[i]), "x", 1, 5, &(kn_crop_options){.padding = 1}), 0, 4,
            5, 6, 0, 0, 10, 11, 12, 0);
        kn_flip_options flip = {.probability = KN_SET(1)};
        assert_image(kn_dataset_flip(image_of(types[i]), "x", &flip), 3, 2, 1, 6, 5, 4, 9, 8, 7, 12,
                     11, 10);
        flip.vertical = true;
        assert_image(kn_dataset_flip(image_of(types[i]), "x", &flip), 4, 5, 6, 1, 2, 3, 10, 11, 12,
                     7, 8, 9);
        flip.probability = KN_SET(0);
        assert_image(kn_dataset_flip(image_of(types[i]), "x", &flip), 1, 2, 3, 4, 5, 6, 7, 8, 9, 10,
                     11, 12);
    }
    assert_refused(kn_dataset_crop(image_of(KN_U8), "x", 3, 3, NULL), KN_ERROR_SHAPE,
                   "out of 2 x 3");
    assert_refused(kn_dataset_flip(image_of(KN_U8), "tag", NULL), KN_ERROR_SHAPE, "no image");
    assert_refused(kn_dataset_resize(image_of(KN_U8), "x", 0, 3), KN_ERROR_SHAPE, "height 0");
}

static void random_choices_are_even(void **state) {
    (void)state;
    const kn_crop_options anywhere = {.random = true, .padding = 2};
    kn_dataset *cropped = kn_dataset_crop(image_of(KN_U8), "x", 1, 1, &anywhere);
    kn_dataset *flipped = kn_dataset_flip(image_of(KN_U8), "x", NULL);
    double counts[7] = {0}, flips = 0, values[12];
    for (uint64_t seed = 0; seed < 8400; seed++) {
        read_values(cropped, 0, seed, "x", values, 2);
        assert_close(values[1], values[0] > 0 ? values[0] + 6 : 0, 0);
        counts[(int)values[0]]++;
        read_values(flipped, 0, seed, "x", values, 12);
        flips += values[0] == 3;
    }
    for (int pixel = 1; pixel <= 6; pixel++) assert_close(counts[pixel], 8400.0 / (6 * 7), 0.25);
    assert_close(flips, 4200, 0.04);
    kn_dataset_free(cropped);
    kn_dataset_free(flipped);
}

static void resize_agrees_with_pytorch(void **state) {
    (void)state;
    const int sizes[][2] = {{3, 4}, {16, 13}, {7, 2}, {1, 1}};
    for (size_t i = 0; i < KN_COUNT_OF(sizes); i++) {
        char path[1024];
        snprintf(path, sizeof path, "%s/%dx%d.npy", FIXTURE("resize"), sizes[i][0], sizes[i][1]);
        kn_dataset *input = kn_dataset_npy(FIXTURE("resize/input.npy"), "x");
        assert_same_items(kn_dataset_resize(input, "x", sizes[i][0], sizes[i][1]),
                          kn_dataset_npy(path, "x"), "x", 1e-3);
    }
    /* 3.125, 3.875, 9.125 and 9.875, rounded. */
    assert_image(kn_dataset_resize(image_of(KN_U8), "x", 1, 2), 3, 4, 9, 10);
    assert_image(kn_dataset_resize(image_of(KN_I32), "x", 1, 2), 3, 4, 9, 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(normalize_by_channel),
        cmocka_unit_test(moments_survive_a_large_mean),
        cmocka_unit_test(crop_and_flip_move_pixels),
        cmocka_unit_test(random_choices_are_even),
        cmocka_unit_test(resize_agrees_with_pytorch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
