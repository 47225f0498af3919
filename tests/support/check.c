/* Comparisons of numbers and statuses that report the caller's file and line. */
#include "support/check.h"

#include <math.h>
#include <string.h>

bool is_close(double actual, double expected, double tolerance) {
    if (isnan(actual) || isnan(expected)) return isnan(actual) && isnan(expected);
    if (isinf(actual) || isinf(expected)) return actual == expected;
    return fabs(actual - expected) <= tolerance * (1 + fabs(expected));
}

void check_close(double actual, double expected, double tolerance, const char *file, int line) {
    if (is_close(actual, expected, tolerance)) return;
    print_error("%.9g is not within %g of %.9g\n", actual, tolerance, expected);
    _fail(file, line);
}

void check_status(kn_status status, kn_status expected, const char *words, const char *file,
                  int line) {
    if (status == expected && strstr(kn_error_message(), words)) return;
    print_error("expected status %d \"%s\", got %d \"%s\"\n", expected, words, status,
                kn_error_message());
    _fail(file, line);
}
