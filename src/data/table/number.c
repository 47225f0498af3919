/* Collects a number's digits and exponent without its separators. Short ones are converted by one
 * exact multiplication or division, and the others by strtod. */
#include "data/table/number.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DIGITS 400
#define MAX_EXPONENT 100000
/* Up to here the digits and the power of ten are exact doubles, so one operation rounds right. */
#define EXACT_DIGITS 15
#define EXACT_POWER 22

/* The value is digits * 10^exponent. */
typedef struct decimal {
    char digits[MAX_DIGITS + 16];
    size_t count;
    int exponent;
} decimal;

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

static bool skip(const char **text, const char *token) {
    const size_t length = strlen(token);
    if (strncmp(*text, token, length) != 0) return false;
    *text += length;
    return true;
}

/* True for a minus, be it a hyphen or U+2212. */
static bool skip_sign(const char **text) {
    return !skip(text, "+") && (skip(text, "-") || skip(text, "\xe2\x88\x92"));
}

static bool skip_group_mark(const char **text, char decimal_mark) {
    static const char *const marks[] = {" ", "'", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x99"};
    if (!**text || **text == decimal_mark) return false;
    for (size_t i = 0; i < KN_COUNT_OF(marks); i++) {
        if (skip(text, marks[i])) return true;
    }
    return skip(text, decimal_mark == '.' ? "," : ".");
}

static size_t take_digits(const char **text, decimal *number) {
    const size_t before = number->count;
    while (is_digit(**text) && number->count < MAX_DIGITS) {
        number->digits[number->count++] = *(*text)++;
    }
    return number->count - before;
}

static bool take_exponent(const char **text, decimal *number) {
    const bool negative = skip_sign(text);
    if (!is_digit(**text)) return false;
    int exponent = 0;
    for (; is_digit(**text); ++*text) exponent = KN_MIN(exponent * 10 + **text - '0', MAX_EXPONENT);
    number->exponent += negative ? -exponent : exponent;
    return true;
}

static double value_of(decimal *number) {
    if (number->count <= EXACT_DIGITS && abs(number->exponent) <= EXACT_POWER) {
        double whole = 0, power = 1;
        for (size_t i = 0; i < number->count; i++) whole = whole * 10 + (number->digits[i] - '0');
        for (int i = 0; i < abs(number->exponent); i++) power *= 10;
        return number->exponent < 0 ? whole / power : whole * power;
    }
    /* Without a decimal mark, the locale has no say in strtod. */
    snprintf(number->digits + number->count, sizeof number->digits - number->count, "e%d",
             number->exponent);
    return strtod(number->digits, NULL);
}

bool kn_parse_written_number(const char *text, char mark, double *value) {
    decimal number;
    number.count = 0;
    number.exponent = 0;
    const bool negative = skip_sign(&text);
    const size_t leading = take_digits(&text, &number);
    const bool may_group = leading >= 1 && leading <= 3 && number.digits[0] != '0';
    while (may_group && skip_group_mark(&text, mark)) {
        if (take_digits(&text, &number) != 3) return false;
    }
    const bool grouped = number.count > leading;
    if (*text == mark) {
        text++;
        number.exponent = -(int)take_digits(&text, &number);
    }
    if (number.count == 0) return false;
    if (!grouped && (skip(&text, "e") || skip(&text, "E")) && !take_exponent(&text, &number)) {
        return false;
    }
    if (*text) return false;
    *value = negative ? -value_of(&number) : value_of(&number);
    return true;
}

bool kn_is_written_number(const char *text) {
    double value;
    return kn_parse_written_number(text, '.', &value) || kn_parse_written_number(text, ',', &value);
}
