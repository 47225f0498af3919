/* NumPy, CIFAR and text files. */
#include "data_support.h"

#include "base/memory.h"

#include <stdio.h>

#define PIXELS 3072

static void numpy_files_read_as_saved(void **state) {
    (void)state;
    const struct {
        const char *name;
        kn_dtype dtype;
    } files[] = {{"i1", KN_I8},
                 {"i2", KN_I16},
                 {"i4", KN_I32},
                 {"i8", KN_I64},
                 {"u1", KN_U8},
                 {"u2", KN_U16},
                 {"u4", KN_U32},
                 {"u8", KN_U64},
                 {"f2", KN_F16},
                 {"f4", KN_F32},
                 {"f8", KN_F64},
                 {"version_2", KN_I64},
                 {"big_endian_columns", KN_F32}};
    for (size_t i = 0; i < KN_COUNT_OF(files); i++) {
        char path[1024];
        snprintf(path, sizeof path, "%s/%s.npy", FIXTURE("npy"), files[i].name);
        kn_dataset *dataset = MADE(kn_dataset_npy(path, "x"));
        assert_int_equal(kn_dataset_field(dataset, 0)->dtype, files[i].dtype);
        assert_true(kn_shape_equal(kn_dataset_field(dataset, 0)->shape, KN_SHAPE(3, 2)));
        assert_field(dataset, "x", 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11);
        kn_dataset_free(dataset);
    }
    kn_dataset *bools = kn_dataset_npy(FIXTURE("npy/bool.npy"), "x");
    assert_field(bools, "x", 1, 0, 1);
    kn_dataset_free(bools);
}

static void bad_numpy_files_are_refused(void **state) {
    (void)state;
    const char *const cases[][3] = {
        {"'|O'", "(1,)", "type '|O'"},
        {"'<c8'", "(1,)", "type '<c8'"},
        {"[('a', '<f4')]", "(1,)", "holds records"},
        {"'|u1'", "()", "one number"},
        {"'|u1'", "(-4,)", "header is damaged"},
        {"'|u1'", "(99999999999999999999,)", "header is damaged"},
        {"'|u1'", "(4000000000, 4000000000)", "impossible shape"},
        {"'|u1'", "(1, 1, 1, 1, 1, 1, 1, 1, 4)", "has 9 axes"},
        {"'<f8'", "(1000000000000,)", "cut short"},
        {"'|u1'", "(3,)", "more than the 3 bytes"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        char file[200] = "\x93NUMPY\1";
        const int length =
            snprintf(file + 10, 120, "{'descr': %s, 'fortran_order': False, 'shape': %s}\n",
                     cases[i][0], cases[i][1]);
        file[8] = (char)length;
        assert_refused(kn_dataset_npy(write_bytes("file", file, (size_t)length + 14), "x"),
                       KN_ERROR_FORMAT, cases[i][2]);
    }
    assert_refused(kn_dataset_npy(write_text("file", "PK\3\4 an archive"), "x"), KN_ERROR_FORMAT,
                   ".npz");
    assert_refused(kn_dataset_npy(write_bytes("file", BYTES("\x93NUMPY\2\0\xff\xff\xff\x7f")), "x"),
                   KN_ERROR_FORMAT, "header claims");
}

/* Two records. Pixel i of each is (i + its last label) % 251. */
static void write_records(const char *path, const char *labels, size_t label_count) {
    unsigned char file[2 * (PIXELS + 2)], *at = file;
    for (int record = 0; record < 2; record++) {
        for (size_t i = 0; i < label_count; i++) *at++ = (unsigned char)*labels++;
        for (int i = 0; i < PIXELS; i++) *at++ = (unsigned char)((i + labels[-1]) % 251);
    }
    write_bytes(path, file, (size_t)(at - file));
}

static void assert_pixels(const kn_dataset *dataset, int64_t index, int label) {
    static double pixels[PIXELS];
    read_values(dataset, index, 0, "image", pixels, PIXELS);
    for (int i = 0; i < PIXELS; i++) assert_int_equal((int)pixels[i], (i + label) % 251);
}

static void cifar10_joins_its_batches(void **state) {
    (void)state;
    for (char batch = 1; batch <= 5; batch++) {
        char name[32];
        snprintf(name, sizeof name, "data_batch_%d.bin", batch);
        assert_refused(kn_dataset_cifar10(".", KN_DATA_TRAIN), KN_ERROR_IO, name);
        write_records(name, (char[]){batch, 9}, 1);
    }
    write_text("batches.meta.txt", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n");
    kn_dataset *dataset = kn_dataset_cifar10(".", KN_DATA_TRAIN);
    assert_field(dataset, "label", 1, 9, 2, 9, 3, 9, 4, 9, 5, 9);
    assert_names(dataset, "label", "a b c d e f g h i j");
    assert_pixels(dataset, 6, 4);
    kn_dataset_free(dataset);

    write_records("test_batch.bin", "\1\12", 1);
    assert_refused(kn_dataset_cifar10(".", KN_DATA_TEST), KN_ERROR_FORMAT, "record 1 has label 10");
    write_records("test_batch.bin", "\1\1\1\1", 2);
    assert_refused(kn_dataset_cifar10(".", KN_DATA_TEST), KN_ERROR_FORMAT, "not whole CIFAR-10");
}

static void cifar100_has_two_labels(void **state) {
    (void)state;
    write_records("test.bin", (char[]){19, 99, 2, 30}, 2);
    kn_dataset *dataset = kn_dataset_cifar100(".", KN_DATA_TEST);
    assert_field(dataset, "label", 99, 30);
    assert_field(dataset, "coarse_label", 19, 2);
    assert_pixels(dataset, 1, 30);
    kn_dataset_free(dataset);
}

static void text_by_byte_and_by_line(void **state) {
    (void)state;
    kn_dataset *dataset =
        kn_dataset_window(kn_dataset_text(write_text("file", "ab\r\n\xff")), 3, 2);
    assert_field(dataset, "text", 'a', 'b', '\r', '\r', '\n', 255);
    kn_dataset_free(dataset);
    dataset = kn_dataset_text_lines(write_text("file", "\xef\xbb\xbfx\r\n\nlong\rend"), 3);
    assert_field(dataset, "text", 'x', 0, 0, 0, 0, 0, 'l', 'o', 'n', 'e', 'n', 'd');
    assert_field(dataset, "length", 1, 0, 3, 3);
    kn_dataset_free(dataset);
    assert_refused(kn_dataset_text_lines(write_bytes("file", BYTES("a\nb\0")), 3), KN_ERROR_FORMAT,
                   "line 2: holds a zero byte");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numpy_files_read_as_saved), SCRATCH_TEST(bad_numpy_files_are_refused),
        SCRATCH_TEST(cifar10_joins_its_batches),     SCRATCH_TEST(cifar100_has_two_labels),
        SCRATCH_TEST(text_by_byte_and_by_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
