/* Short ways to write small tensors and to check them. */
#ifndef KILN_TESTS_SUPPORT_VALUES_H
#define KILN_TESTS_SUPPORT_VALUES_H

#include "support/check.h"

#include <kiln/core.h>

#define VALUES(...)                                                                                \
    (const double[]){__VA_ARGS__}, sizeof((const double[]){__VA_ARGS__}) / sizeof(double)

/* An f32 vector of the listed numbers. */
#define VECTOR(...) vector_of(VALUES(__VA_ARGS__))

/* The tensor holds the listed numbers, in row-major order. */
#define assert_holds(x, tolerance, ...)                                                            \
    check_holds((x), VALUES(__VA_ARGS__), (tolerance), __FILE__, __LINE__)

/* The tensor has `count` elements, and each is `value`. */
#define assert_filled(x, count, value) check_filled((x), (count), (value), __FILE__, __LINE__)

kn_tensor vector_of(const double *values, size_t count);

/* A padding that a test has drawn, in which a 0 is meant. */
static inline int64_t meant(int64_t padding) {
    return padding ? padding : KN_NO_PADDING;
}

/* The elements as doubles; free them. */
double *read_all(kn_tensor x);

void check_holds(kn_tensor x, const double *expected, size_t count, double tolerance,
                 const char *file, int line);
void check_filled(kn_tensor x, size_t count, double value, const char *file, int line);

/* A cmocka test that runs inside a scope of its own. */
#define scoped_test(test) cmocka_unit_test_setup_teardown(test, open_test_scope, close_test_scope)
int open_test_scope(void **state);
int close_test_scope(void **state);

#endif
