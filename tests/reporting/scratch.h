/* A folder for one test: cmocka's setup and teardown make it the working folder and remove it. */
#ifndef KILN_TESTS_REPORTING_SCRATCH_H
#define KILN_TESTS_REPORTING_SCRATCH_H

#include <stddef.h>

int enter_scratch(void **state);
int leave_scratch(void **state);

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

void write_text(const char *path, const char *text);

#endif
