/* Runs strtod and printf under the C locale, for this thread only, so that a host program's decimal
 * comma does not reach files. */
#include "io/number_text.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static locale_t c_locale;

static void make_c_locale(void) {
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

locale_t kn_enter_c_locale(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_c_locale);
    return uselocale(c_locale);
}

void kn_leave_c_locale(locale_t previous) {
    uselocale(previous);
}

const char *kn_read_number(const char *text, double *value) {
    const locale_t previous = kn_enter_c_locale();
    char *end;
    errno = 0;
    *value = strtod(text, &end);
    const bool overflows = errno == ERANGE && isinf(*value);
    kn_leave_c_locale(previous);
    return end == text || overflows ? NULL : end;
}

void kn_write_number(double value, bool is_float, char text[KN_NUMBER_CAPACITY]) {
    const locale_t previous = kn_enter_c_locale();
    for (int digits = is_float ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, KN_NUMBER_CAPACITY, "%.*g", digits, value);
        const double read = strtod(text, NULL);
        if (is_float ? (float)read == (float)value : read == value) break;
    }
    kn_leave_c_locale(previous);
}
