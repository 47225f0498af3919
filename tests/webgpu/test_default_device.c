/* Choosing the default device, and what that does to the host program. */
#include "base/system.h"
#include "support/check.h"

#include <dlfcn.h>
#include <ftw.h>
#include <kiln/device.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool has_loaded(const char *library) {
    FILE *maps = fopen("/proc/self/maps", "r");
    assert_non_null(maps);
    bool is_found = false;
    for (char line[KN_PATH_CAPACITY]; !is_found && fgets(line, sizeof line, maps);)
        is_found = strstr(line, library) != NULL;
    fclose(maps);
    return is_found;
}

static size_t count_variables(void) {
    size_t count = 0;
    while (environ[count]) count++;
    return count;
}

static void ending_up_on_the_cpu_leaves_no_trace(void **state) {
    (void)state;
    if (access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dri", F_OK) == 0) {
        print_message("Skipped: this machine may have a GPU.\n");
        skip();
    }
    unsetenv("KILN_DEVICE");
    unsetenv("XDG_RUNTIME_DIR");
    const size_t variables = count_variables();
    dlerror();
    char words[] = "one two";
    assert_string_equal(strtok(words, " "), "one");
    assert_string_equal(kn_device_name(kn_default_device()), "cpu");
    assert_null(dlerror());
    assert_ptr_equal(strtok(NULL, " "), words + strlen("one "));
    assert_int_equal(count_variables(), variables);
    assert_false(has_loaded("libwgpu"));
    assert_false(has_loaded("libvulkan"));
}

static char root[] = "/tmp/kiln-machine-XXXXXX";

static const char *under_root(const char *format, const char *part) {
    static char path[KN_PATH_CAPACITY];
    const int length = snprintf(path, sizeof path, "%s/", root);
    snprintf(path + length, sizeof path - (size_t)length, format, part);
    return path;
}

static void write_file(const char *path, const char *text) {
    char folder[KN_PATH_CAPACITY];
    for (const char *slash = path; (slash = strchr(slash + 1, '/')) != NULL;) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0777);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

/* Makes it the only GPU under `root`. */
static bool counts_as_discrete(const char *place, const char *vendor) {
    char target[KN_PATH_CAPACITY];
    write_file(under_root(vendor ? "sys/devices/%s/vendor" : "sys/devices/%s/uevent", place),
               vendor ? vendor : "");
    snprintf(target, sizeof target, "../../../devices/%s", place);
    write_file(under_root("%s", "dev/dri/renderD128"), "");
    write_file(under_root("%s", "sys/class/drm/renderD128/dev"), "226:128\n");
    const char *link = under_root("%s", "sys/class/drm/renderD128/device");
    unlink(link);
    assert_int_equal(symlink(target, link), 0);
    return kn_lists_discrete_gpu(root);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void only_a_discrete_gpu_is_worth_a_driver(void **state) {
    (void)state;
    assert_non_null(mkdtemp(root));
    assert_false(kn_lists_discrete_gpu(root));
    assert_false(counts_as_discrete("pci0000:00/0000:00:02.0", "0x8086\n"));
    assert_false(counts_as_discrete("pci0000:00/0000:00:08.1/0000:c4:00.0", "0x1002\n"));
    assert_false(counts_as_discrete("pci0000:00/0000:00:01.0", "0x1af4\n")); /* virtio */
    assert_false(counts_as_discrete("platform/fb000000.gpu", NULL));
    assert_true(counts_as_discrete("pci0000:00/0000:00:01.1/0000:03:00.0", "0x1002\n"));
    assert_true(counts_as_discrete("pci0000:00/0000:00:01.1/0000:03:00.0", "0x8086\n"));
    assert_true(counts_as_discrete("pci0000:00/0000:00:01.1/0000:01:00.0", "0x10de\n"));
    /* A container sees the machine's /sys, but only the devices that it was given. */
    unlink(under_root("%s", "dev/dri/renderD128"));
    assert_false(kn_lists_discrete_gpu(root));
    write_file(under_root("%s", "dev/nvidiactl"), "");
    assert_true(kn_lists_discrete_gpu(root));
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ending_up_on_the_cpu_leaves_no_trace),
        cmocka_unit_test(only_a_discrete_gpu_is_worth_a_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
