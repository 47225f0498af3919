/* Scratch files and small data sets for the tests of this folder. */
#ifndef KILN_TESTS_DATA_SUPPORT_H
#define KILN_TESTS_DATA_SUPPORT_H

#include <kiln/kiln.h>

#include "support/check.h"

#define BYTES(text) text, sizeof(text) - 1
#define FIXTURE(name) KILN_TEST_DATA "/data/fixtures/" name
#define MNIST_SAMPLE KILN_TEST_DATA "/../examples/data/mnist"

/* The constructor gives NULL, with this status and a one-line message that holds `words`. */
#define assert_refused(constructor, expected, words)                                               \
    check_refused((constructor), (expected), (words), __FILE__, __LINE__)
void check_refused(const void *result, kn_status expected, const char *words, const char *file,
                   int line);

/* Fails with the constructor's message if it gave NULL. */
#define MADE(constructor) check_made((constructor), __FILE__, __LINE__)
void *check_made(void *result, const char *file, int line);

/* cmocka fixtures: the test runs with a new, empty folder as its working directory. */
int enter_scratch_folder(void **state);
int leave_scratch_folder(void **state);
#define SCRATCH_TEST(test)                                                                         \
    cmocka_unit_test_setup_teardown(test, enter_scratch_folder, leave_scratch_folder)

/* All three return `path`. */
const char *write_bytes(const char *path, const void *data, size_t size);
const char *write_text(const char *path, const char *text);
const char *copy_file(const char *from, const char *path);

/* From malloc; NULL if the file cannot be opened. */
char *read_bytes(const char *path, size_t *size);

/* Field "x", one i64: start, start + 1, and so on. */
kn_dataset *counting(int64_t start, int64_t length);

/* One field of one item, converted to doubles. `count` must be its number of elements. */
void read_values(const kn_dataset *dataset, int64_t index, uint64_t seed, const char *field,
                 double *values, size_t count);

/* That field of all items, one after another, equals the listed numbers. Frees nothing. */
#define assert_field(dataset, field, ...)                                                          \
    check_field((dataset), (field), (const double[]){__VA_ARGS__},                                 \
                sizeof((const double[]){__VA_ARGS__}) / sizeof(double), 1e-7, __FILE__, __LINE__)
void check_field(const kn_dataset *dataset, const char *field, const double *expected, size_t count,
                 double tolerance, const char *file, int line);

/* The field has the same shape and values in two data sets. Frees both. */
void assert_same_items(kn_dataset *actual, kn_dataset *expected, const char *field,
                       double difference);

/* The field's names, joined by spaces. */
void assert_names(const kn_dataset *dataset, const char *field, const char *expected);

#endif
