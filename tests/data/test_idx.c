/* IDX files, and the MNIST sample. */
#include "data_support.h"

#include "base/memory.h"

#include <stdlib.h>
#include <zlib.h>

static const char *write_gzip(const char *path, const void *data, size_t size) {
    gzFile file = gzopen(path, "wb");
    assert_int_equal(gzfwrite(data, 1, size, file), size);
    assert_int_equal(gzclose(file), Z_OK);
    return path;
}

static void every_type_is_big_endian(void **state) {
    (void)state;
    const struct {
        const char *data;
        size_t size;
        double value;
    } cases[] = {
        {BYTES("\0\0\x08\1\0\0\0\1\xfe"), 254},
        {BYTES("\0\0\x09\1\0\0\0\1\xfe"), -2},
        {BYTES("\0\0\x0b\1\0\0\0\1\xfe\1"), -511},
        {BYTES("\0\0\x0c\1\0\0\0\1\0\1\0\2"), 65538},
        {BYTES("\0\0\x0d\1\0\0\0\1\x3f\xc0\0\0"), 1.5},
        {BYTES("\0\0\x0e\1\0\0\0\1\xc0\x04\0\0\0\0\0\0"), -2.5},
    };
    for (size_t i = 0; i < 2 * KN_COUNT_OF(cases); i++) {
        (i % 2 ? write_gzip : write_bytes)("file", cases[i / 2].data, cases[i / 2].size);
        kn_dataset *dataset = kn_dataset_idx("file", "v");
        assert_field(dataset, "v", cases[i / 2].value);
        kn_dataset_free(dataset);
    }
}

static void damage_is_refused(void **state) {
    (void)state;
    const struct {
        const char *data;
        size_t size;
        const char *words;
    } cases[] = {
        {BYTES(""), "too short"},
        {BYTES("<html>"), "not an IDX file"},
        {BYTES("\0\0\x08\x09\0\0\0\1"), "not an IDX file"},
        {BYTES("\0\0\x08\2\0\0\0\1"), "too short"},
        {BYTES("\0\0\x08\1\0\0\0\3xy"), "promises 3 bytes of data, but 2"},
        {BYTES("\0\0\x08\1\0\0\0\1xy"), "more than the 1 bytes"},
        {BYTES("\0\0\x08\2\xff\xff\xff\xff\0\1\0\0x"), "cut short"},
        {BYTES("\0\0\x08\2\xff\xff\xff\xff\xff\xff\xff\xff"), "impossible shape"},
    };
    for (size_t i = 0; i < 2 * KN_COUNT_OF(cases); i++) {
        (i % 2 ? write_gzip : write_bytes)("file", cases[i / 2].data, cases[i / 2].size);
        assert_refused(kn_dataset_idx("file", "v"), KN_ERROR_FORMAT, cases[i / 2].words);
    }
    assert_refused(kn_dataset_idx("absent", "v"), KN_ERROR_IO, "absent: No such file");
    assert_refused(kn_dataset_idx(".", "v"), KN_ERROR_IO, "Is a directory");

    size_t size;
    char *gzipped = read_bytes(FIXTURE("t10k-labels-idx1-ubyte.gz"), &size);
    assert_refused(kn_dataset_idx(write_bytes("file", gzipped, size - 3), "v"), KN_ERROR_FORMAT,
                   "gzip data is cut short");
    gzipped[size - 6] ^= 1;
    assert_refused(kn_dataset_idx(write_bytes("file", gzipped, size), "v"), KN_ERROR_FORMAT,
                   "gzip data is damaged");
    free(gzipped);
}

static void an_mnist_folder_must_agree_with_itself(void **state) {
    (void)state;
    write_bytes("t10k-images-idx3-ubyte", BYTES("\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2\1\2\3\4"));
    assert_refused(kn_dataset_mnist(".", KN_DATA_TEST), KN_ERROR_IO, "t10k-labels-idx1-ubyte");
    write_gzip("t10k-labels-idx1-ubyte.gz", BYTES("\0\0\x08\1\0\0\0\1\7"));
    assert_refused(kn_dataset_mnist(".", KN_DATA_TEST), KN_ERROR_FORMAT, "has 1 labels");
    write_gzip("t10k-labels-idx1-ubyte.gz", BYTES("\0\0\x08\1\0\0\0\2\7\5"));
    kn_dataset *dataset = kn_dataset_mnist(".", KN_DATA_TEST);
    assert_field(dataset, "image", 1, 2, 3, 4);
    assert_field(dataset, "label", 7, 5);
    kn_dataset_free(dataset);
    copy_file("t10k-labels-idx1-ubyte.gz", "t10k-images-idx3-ubyte");
    assert_refused(kn_dataset_mnist(".", KN_DATA_TEST), KN_ERROR_FORMAT, "holds u8 [2], not");
}

static void the_sample_looks_like_mnist(void **state) {
    (void)state;
    kn_dataset *test = MADE(kn_dataset_mnist(MNIST_SAMPLE, KN_DATA_TEST));
    kn_dataset *train = MADE(kn_dataset_mnist(MNIST_SAMPLE, KN_DATA_TRAIN));
    assert_int_equal(kn_dataset_length(test), 2000);
    assert_int_equal(kn_dataset_length(train), 10000);
    assert_true(kn_shape_equal(kn_dataset_field(train, 0)->shape, KN_SHAPE(1, 28, 28)));

    kn_dataset *all_labels = kn_dataset_idx(FIXTURE("t10k-labels-idx1-ubyte.gz"), "label");
    for (int64_t i = 0; i < 2000; i++) {
        double label, expected;
        read_values(test, i, 0, "label", &label, 1);
        read_values(all_labels, 5 * i, 0, "label", &expected, 1);
        assert_close(label, expected, 0);
    }
    const kn_dataset_normalize_options usual = {
        .divisor = 255, .mean = 0.1307, .deviation = 0.3081};
    train = kn_dataset_normalize(kn_dataset_slice(train, 0, 1000), "image", &usual);
    double mean, deviation;
    assert_ok(kn_dataset_moments(train, "image", &mean, &deviation, 1));
    assert_close(mean, -0.0302259, 1e-6); /* From NumPy, on the whole set's files. */
    assert_close(deviation, 0.9643190, 1e-6);
    kn_dataset_free(all_labels);
    kn_dataset_free(train);
    kn_dataset_free(test);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_type_is_big_endian),
        SCRATCH_TEST(damage_is_refused),
        SCRATCH_TEST(an_mnist_folder_must_agree_with_itself),
        cmocka_unit_test(the_sample_looks_like_mnist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
