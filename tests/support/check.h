/* cmocka, and the comparisons that every test uses. */
#ifndef KILN_TESTS_SUPPORT_CHECK_H
#define KILN_TESTS_SUPPORT_CHECK_H

#include <kiln/base.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* |actual - expected| <= tolerance * (1 + |expected|). NaN matches only NaN, and an infinity only
 * itself; cmocka's own float comparison passes on NaN. */
bool is_close(double actual, double expected, double tolerance);

#define assert_close(actual, expected, tolerance)                                                  \
    check_close((actual), (expected), (tolerance), __FILE__, __LINE__)
#define assert_ok(status) check_status((status), KN_OK, "", __FILE__, __LINE__)

/* The call gives `expected`, and the error message holds `words`. */
#define assert_fails(status, expected, words)                                                      \
    check_status((status), (expected), (words), __FILE__, __LINE__)

void check_close(double actual, double expected, double tolerance, const char *file, int line);
void check_status(kn_status status, kn_status expected, const char *words, const char *file,
                  int line);

#endif
