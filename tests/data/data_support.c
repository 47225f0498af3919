/* The helpers of data_support.h, linked into each test program of this folder. */
#include "data_support.h"

#include "base/dtype.h"
#include "base/text.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void check_refused(const void *result, kn_status expected, const char *words, const char *file,
                   int line) {
    check_status(result ? KN_OK : kn_error_status(), expected, words, file, line);
    assert_null(strchr(kn_error_message(), '\n'));
    kn_fail(KN_OK, "%s", ""); /* The next check must not pass on this message. */
}

void *check_made(void *result, const char *file, int line) {
    if (!result) fail_msg("%s:%d: %s", file, line, kn_error_message());
    return result;
}

int enter_scratch_folder(void **state) {
    char *folder = strdup(KILN_BUILD_DIR "/data-test-XXXXXX");
    *state = folder;
    return folder && mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts;
    (void)kind;
    (void)walk;
    return remove(path);
}

int leave_scratch_folder(void **state) {
    const int result = chdir(KILN_BUILD_DIR) || nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

const char *write_bytes(const char *path, const void *data, size_t size) {
    unlink(path); /* Some file systems flush a file that is truncated and rewritten. */
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return path;
}

const char *write_text(const char *path, const char *text) {
    return write_bytes(path, text, strlen(text));
}

char *read_bytes(const char *path, size_t *size) {
    *size = 0;
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    fseek(file, 0, SEEK_END);
    const size_t length = (size_t)ftell(file);
    rewind(file);
    char *data = calloc(length + 1, 1);
    if (data) *size = fread(data, 1, length, file);
    fclose(file);
    return data;
}

const char *copy_file(const char *from, const char *path) {
    size_t size;
    char *data = read_bytes(from, &size);
    assert_non_null(data);
    write_bytes(path, data, size);
    free(data);
    return path;
}

kn_dataset *counting(int64_t start, int64_t length) {
    int64_t *values = calloc((size_t)length + 1, sizeof *values);
    for (int64_t i = 0; i < length; i++) values[i] = start + i;
    kn_dataset *dataset = kn_dataset_from_memory(length, &(kn_field){.name = "x", .dtype = KN_I64},
                                                 1, (const void *[]){values});
    free(values);
    return dataset;
}

void read_values(const kn_dataset *dataset, int64_t index, uint64_t seed, const char *field,
                 double *values, size_t count) {
    const int wanted = kn_dataset_find_field(dataset, field);
    if (wanted < 0) {
        fail_msg("%s", kn_error_message());
        return;
    }
    assert_int_equal(kn_shape_count(kn_dataset_field(dataset, wanted)->shape), count);
    void *buffers[KN_MAX_FIELDS] = {0};
    for (int i = 0; i < kn_dataset_field_count(dataset); i++) {
        const kn_field *each = kn_dataset_field(dataset, i);
        const size_t bytes = (size_t)kn_shape_count(each->shape) * kn_dtype_size(each->dtype);
        buffers[i] = malloc(bytes ? bytes : 1);
        memset(buffers[i], 0x55, bytes);
    }
    assert_ok(kn_dataset_read(dataset, index, seed, buffers));
    kn_convert(values, KN_F64, buffers[wanted], kn_dataset_field(dataset, wanted)->dtype, count);
    for (int i = 0; i < KN_MAX_FIELDS; i++) free(buffers[i]);
}

void check_field(const kn_dataset *dataset, const char *field, const double *expected, size_t count,
                 double tolerance, const char *file, int line) {
    const int64_t length = kn_dataset_length(dataset);
    if (length < 1 || count % (size_t)length != 0) {
        fail_msg("%s:%d: %d items for %zu values: %s", file, line, (int)length, count,
                 kn_error_message());
        return;
    }
    const size_t each = count / (size_t)length;
    double *values = calloc(each, sizeof *values);
    for (int64_t index = 0; index < length; index++) {
        read_values(dataset, index, 0, field, values, each);
        for (size_t i = 0; i < each; i++)
            check_close(values[i], *expected++, tolerance, file, line);
    }
    free(values);
}

static const kn_field *field_named(const kn_dataset *dataset, const char *field) {
    return MADE((void *)kn_dataset_field(dataset, kn_dataset_find_field(dataset, field)));
}

void assert_same_items(kn_dataset *actual, kn_dataset *expected, const char *field,
                       double difference) {
    const kn_shape shape = field_named(expected, field)->shape;
    assert_true(kn_shape_equal(field_named(actual, field)->shape, shape));
    assert_int_equal(kn_dataset_length(actual), kn_dataset_length(expected));
    const size_t count = (size_t)kn_shape_count(shape);
    double *values = calloc(2 * count, sizeof *values), *wanted = values + count;
    for (int index = 0; index < kn_dataset_length(expected); index++) {
        read_values(actual, index, 0, field, values, count);
        read_values(expected, index, 0, field, wanted, count);
        for (size_t i = 0; i < count; i++) {
            if (fabs(values[i] - wanted[i]) <= difference) continue;
            fail_msg("item %d, element %zu is %g, not %g", index, i, values[i], wanted[i]);
        }
    }
    free(values);
    kn_dataset_free(actual);
    kn_dataset_free(expected);
}

void assert_names(const kn_dataset *dataset, const char *field, const char *expected) {
    const kn_field *found = field_named(dataset, field);
    kn_text names = {0};
    for (int64_t i = 0; i < found->name_count; i++) {
        kn_text_append(&names, "%s%s", i ? " " : "", found->names[i]);
    }
    assert_string_equal(kn_text_string(&names), expected);
    kn_text_free(&names);
}
