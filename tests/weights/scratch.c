/* The helpers of scratch.h, linked into each test program of this folder. */
#include "weights/scratch.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[sizeof KILN_BUILD_DIR "/scratch-XXXXXX"];
static kn_scope scope;

static int visit_files(bool removing) {
    DIR *listing = opendir(".");
    if (!listing) return -1;
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        if (removing) remove(entry->d_name);
        count++;
    }
    closedir(listing);
    return count;
}

int count_files(void) {
    return visit_files(false);
}

int enter_scratch(void **state) {
    (void)state;
    scope = kn_scope_open();
    snprintf(folder, sizeof folder, "%s/scratch-XXXXXX", KILN_BUILD_DIR);
    return mkdtemp(folder) ? chdir(folder) : -1;
}

int leave_scratch(void **state) {
    (void)state;
    kn_scope_close(scope);
    if (chdir(folder) != 0) return -1;
    visit_files(true);
    return chdir("..") || rmdir(folder);
}

kn_status open_status(const char *path, const kn_load_options *options) {
    kn_weights *weights = kn_weights_load(path, options);
    const kn_status status = weights ? KN_OK : kn_error_status();
    if (!weights) assert_null(strpbrk(kn_error_message(), "\n\r\x1b"));
    kn_weights_free(weights);
    return status;
}

small_file read_small_file(const char *path) {
    small_file content = {0};
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    content.size = fread(content.bytes, 1, sizeof content.bytes, file);
    fclose(file);
    assert_true(content.size < sizeof content.bytes);
    return content;
}

void write_bytes(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void check_values(kn_tensor tensor, const double *expected, size_t count, const char *file,
                  int line) {
    double actual[64] = {0};
    assert_true(count <= sizeof actual / sizeof *actual);
    check_status(kn_read_f64(tensor, actual, count), KN_OK, "", file, line);
    for (size_t i = 0; i < count; i++) check_close(actual[i], expected[i], 0, file, line);
}
