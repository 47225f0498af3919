/* Reads tensors to the host to compare them, and gives each test a scope. */
#include "support/values.h"

#include <stdlib.h>

kn_tensor vector_of(const double *values, size_t count) {
    return kn_from_f64(values, KN_SHAPE((int64_t)count), &(kn_tensor_options){.dtype = KN_F32});
}

double *read_all(kn_tensor x) {
    assert_ok(kn_tensor_status(x));
    const size_t count = (size_t)kn_tensor_count(x);
    double *values = calloc(count + 1, sizeof *values);
    assert_non_null(values);
    assert_ok(kn_read_f64(x, values, count));
    return values;
}

static double *read_counted(kn_tensor x, size_t count, const char *file, int line) {
    check_status(kn_tensor_status(x), KN_OK, "", file, line);
    check_close((double)kn_tensor_count(x), (double)count, 0, file, line);
    return read_all(x);
}

void check_holds(kn_tensor x, const double *expected, size_t count, double tolerance,
                 const char *file, int line) {
    double *actual = read_counted(x, count, file, line);
    for (size_t i = 0; i < count; i++) check_close(actual[i], expected[i], tolerance, file, line);
    free(actual);
}

void check_filled(kn_tensor x, size_t count, double value, const char *file, int line) {
    double *actual = read_counted(x, count, file, line);
    for (size_t i = 0; i < count; i++) check_close(actual[i], value, 0, file, line);
    free(actual);
}

static kn_scope test_scope;

int open_test_scope(void **state) {
    (void)state;
    test_scope = kn_scope_open();
    return 0;
}

int close_test_scope(void **state) {
    (void)state;
    return kn_scope_close(test_scope) != KN_OK;
}
