/* Numbers as people write them, read the same way in every locale. */
#ifndef KILN_DATA_TABLE_NUMBER_H
#define KILN_DATA_TABLE_NUMBER_H

#include <kiln/base.h>

/* A whole text such as -1.5e3 or 1,234.5, rounded to nearest. `mark` is '.' or ','; the other one,
 * a space or an apostrophe may stand between groups of exactly three digits. Too large a number
 * is infinite. */
bool kn_parse_written_number(const char *text, char mark, double *value);

/* With either mark. */
bool kn_is_written_number(const char *text);

#endif
