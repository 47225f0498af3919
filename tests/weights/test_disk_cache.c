/* The cache on disk under damage, unwritable folders, trimming and concurrent writers. */
#include "base/memory.h"
#include "base/system/disk_cache.h"
#include "weights/scratch.h"

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static bool holds(const char *key, const char *expected) {
    size_t bytes = 0;
    char *value = kn_disk_cache_read(key, &bytes);
    const bool is_found = value != NULL;
    const bool is_right = is_found && bytes == strlen(expected) && strcmp(value, expected) == 0;
    kn_free(value);
    assert_int_equal(is_found, is_right);
    return is_found;
}

static void put(const char *key, const char *value) {
    kn_disk_cache_write(key, value, strlen(value));
}

static void find_only_entry(char path[64]) {
    glob_t found;
    assert_int_equal(glob("*.kiln-cache", 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    snprintf(path, 64, "%s", found.gl_pathv[0]);
    globfree(&found);
}

static void any_damage_is_a_miss_that_a_write_mends(void **state) {
    (void)state;
    assert_ok(kn_set_cache_dir("."));
    assert_false(holds("key", "a value"));
    put("key", "a value");
    assert_true(holds("key", "a value"));
    assert_false(holds("other key", ""));
    char path[64];
    find_only_entry(path);
    small_file file = read_small_file(path);
    for (size_t at = 0; at < file.size; at++) {
        write_bytes(path, file.bytes, at);
        assert_false(holds("key", "a value"));
        file.bytes[at] ^= 0x10;
        write_bytes(path, file.bytes, file.size);
        assert_false(holds("key", "a value"));
        file.bytes[at] ^= 0x10;
    }
    put("key", "a value");
    assert_true(holds("key", "a value"));
}

static void a_folder_that_cannot_be_written_keeps_nothing(void **state) {
    (void)state;
    write_bytes("file", "", 0);
    static const char *const folders[] = {"file/cache", ""};
    for (size_t i = 0; i < KN_COUNT_OF(folders); i++) {
        assert_ok(kn_set_cache_dir(folders[i]));
        put("key", "value");
        assert_false(holds("key", "value"));
    }
    assert_int_equal(count_files(), 1);
    char long_path[5000] = "";
    memset(long_path, 'x', sizeof long_path - 1);
    assert_fails(kn_set_cache_dir(long_path), KN_ERROR_ARGUMENT, "too long");
}

static void trimming_keeps_what_was_used_last_and_what_is_not_ours(void **state) {
    (void)state;
    assert_ok(kn_set_cache_dir("."));
    write_bytes("notes.txt", "mine", 4);
    put("old", "value");
    char path[64];
    find_only_entry(path);
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{1000, 0}, {1000, 0}}, 0), 0);
    put("new", "value");
    kn_disk_cache_trim(read_small_file(path).size);
    assert_false(holds("old", "value"));
    assert_true(holds("new", "value"));
    kn_disk_cache_trim(0);
    assert_int_equal(count_files(), 1);
}

static void *rewrite(void *value) {
    for (int i = 0; i < 200; i++) put("key", value);
    return NULL;
}

static void a_reader_never_sees_half_a_write(void **state) {
    (void)state;
    assert_ok(kn_set_cache_dir("."));
    static char value[20000];
    memset(value, 'v', sizeof value - 1);
    put("key", value);
    pthread_t writers[2];
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&writers[i], NULL, rewrite, value), 0);
    int hits = 0;
    for (int i = 0; i < 400; i++) hits += holds("key", value);
    for (int i = 0; i < 2; i++) pthread_join(writers[i], NULL);
    assert_int_equal(hits, 400);
    assert_int_equal(count_files(), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(any_damage_is_a_miss_that_a_write_mends),
        scratch_test(a_folder_that_cannot_be_written_keeps_nothing),
        scratch_test(trimming_keeps_what_was_used_last_and_what_is_not_ours),
        scratch_test(a_reader_never_sees_half_a_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
