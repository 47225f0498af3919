/* Decimal numbers that look the same in every locale. */
#ifndef KILN_IO_NUMBER_TEXT_H
#define KILN_IO_NUMBER_TEXT_H

#include <kiln/base.h>
#include <locale.h>

#define KN_NUMBER_CAPACITY 40

/* Puts this thread in the C locale; hand the result to kn_leave_c_locale. */
locale_t kn_enter_c_locale(void);
void kn_leave_c_locale(locale_t previous);

/* Reads a number at the start of `text` and returns where it ends; NULL if there is none or it
 * overflows. */
const char *kn_read_number(const char *text, double *value);

/* A short text that reads back as `value`; with `is_float`, after rounding to a float. */
void kn_write_number(double value, bool is_float, char text[KN_NUMBER_CAPACITY]);

#endif
