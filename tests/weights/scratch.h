/* Files for the tests of weight files. */
#ifndef KILN_TESTS_WEIGHTS_SCRATCH_H
#define KILN_TESTS_WEIGHTS_SCRATCH_H

#include "support/check.h"

#include <kiln/kiln.h>

#define FIXTURE(name) (KILN_TEST_DATA "/weights/fixtures/" name ".safetensors")
#define FOREIGN(name) (KILN_TEST_DATA "/weights/fixtures/foreign/" name)
#define DAMAGED(name) (KILN_TEST_DATA "/weights/fixtures/damaged/" name)

/* The test runs in a scope, with an empty folder of its own as the working directory. */
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)
int enter_scratch(void **state);
int leave_scratch(void **state);

/* Those in the working directory, hidden ones included. */
int count_files(void);

/* The status of opening a file, whose message, if any, is one line. */
kn_status open_status(const char *path, const kn_load_options *options);

typedef struct small_file {
    size_t size;
    char bytes[4096];
} small_file;

small_file read_small_file(const char *path);
void write_bytes(const char *path, const void *bytes, size_t size);

#define assert_values(tensor, ...)                                                                 \
    check_values((tensor), (const double[]){__VA_ARGS__},                                          \
                 sizeof((const double[]){__VA_ARGS__}) / sizeof(double), __FILE__, __LINE__)
void check_values(kn_tensor tensor, const double *expected, size_t count, const char *file,
                  int line);

#endif
