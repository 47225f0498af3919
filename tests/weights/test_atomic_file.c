/* Atomic replacement of a file: the old one survives until the commit, and any failed write. */
#include "io/atomic_file.h"
#include "weights/scratch.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void the_old_file_stays_until_the_commit(void **state) {
    (void)state;
    write_bytes("a", "old", 3);
    kn_atomic_file file;
    assert_ok(kn_atomic_open(&file, "./a"));
    assert_true(kn_is_temporary_name(file.temporary + strlen("./")));
    assert_false(kn_is_temporary_name("a"));
    assert_ok(kn_atomic_write(&file, "few text", 8));
    assert_ok(kn_atomic_seek(&file, 0));
    assert_ok(kn_atomic_write(&file, "n", 1));
    small_file content = read_small_file("a");
    assert_string_equal(content.bytes, "old");

    assert_ok(kn_atomic_commit(&file));
    content = read_small_file("a");
    assert_string_equal(content.bytes, "new text");
    assert_int_equal(count_files(), 1);
}

static void a_refused_write_keeps_the_old_file(void **state) {
    (void)state;
    write_bytes("a", "old", 3);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, usual.rlim_max}), 0);
    const kn_status status = kn_write_file_atomically("a", "new text", 8);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);

    assert_fails(status, KN_ERROR_IO, "cannot write a: File too large");
    const small_file content = read_small_file("a");
    assert_string_equal(content.bytes, "old");
    assert_int_equal(count_files(), 1);
}

static void bad_targets_are_named(void **state) {
    (void)state;
    assert_int_equal(mkdir("folder", 0700), 0);
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_fails(kn_write_file_atomically("no/a", "", 0), KN_ERROR_IO, "no/a: No such file");
    assert_fails(kn_write_file_atomically("folder", "", 0), KN_ERROR_IO, "folder: Is a directory");
    assert_fails(kn_write_file_atomically("pipe", "", 0), KN_ERROR_IO, "cannot write pipe");
    assert_fails(kn_write_file_atomically(NULL, "", 0), KN_ERROR_IO, "without a path");
    assert_int_equal(count_files(), 2);
}

static void links_and_permissions_survive(void **state) {
    (void)state;
    const mode_t usual = umask(022);
    struct stat facts;
    assert_ok(kn_write_file_atomically("a", "old", 3));
    assert_int_equal(stat("a", &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0644);

    assert_int_equal(chmod("a", 0600), 0);
    assert_int_equal(symlink("a", "link"), 0);
    assert_ok(kn_write_file_atomically("link", "new", 3));
    const small_file content = read_small_file("a");
    assert_string_equal(content.bytes, "new");
    assert_int_equal(stat("a", &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0600);
    umask(usual);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_old_file_stays_until_the_commit),
        scratch_test(a_refused_write_keeps_the_old_file),
        scratch_test(bad_targets_are_named),
        scratch_test(links_and_permissions_survive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
