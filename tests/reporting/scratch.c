/* Scratch folders are made under the build folder, and removed with all that they hold. */
#include "scratch.h"

#include "support/check.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[512];

int enter_scratch(void **state) {
    (void)state;
    snprintf(folder, sizeof folder, "%s/reporting-XXXXXX", KILN_BUILD_DIR);
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int leave_scratch(void **state) {
    (void)state;
    return chdir(KILN_BUILD_DIR) || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}
