/* Asks the default device and the environment what a test may do, and skips it otherwise. */
#include "support/default_device.h"

#include "support/check.h"

#include <kiln/tensor.h>

#include <stdlib.h>
#include <string.h>

enum { MAX_DEVICES = 32 };

static uint32_t default_device_dtypes(void) {
    const char *name = kn_device_name(kn_default_device());
    kn_device_info devices[MAX_DEVICES];
    const size_t count = kn_device_list(devices, MAX_DEVICES);
    for (size_t i = 0; i < count && i < MAX_DEVICES; i++)
        if (!devices[i].unavailable && strcmp(devices[i].name, name) == 0) return devices[i].dtypes;
    fail_msg("there is no default device: %s", kn_error_message());
    return 0;
}

bool default_device_takes(kn_dtype dtype) {
    static uint32_t dtypes;
    if (!dtypes) dtypes = default_device_dtypes();
    return (dtypes >> dtype) & 1U;
}

bool default_device_compiles(void) {
    return strcmp(kn_device_name(kn_default_device()), "cpu") != 0;
}

kn_device_stats default_device_stats(void) {
    kn_device_stats stats;
    assert_ok(kn_sync());
    assert_ok(kn_device_get_stats(kn_default_device(), &stats));
    return stats;
}

bool fusion_is_off(void) {
    return number_from_environment("KILN_FUSION", 1) == 0;
}

uint64_t number_from_environment(const char *name, uint64_t fallback) {
    const char *text = getenv(name);
    if (!text || !*text) return fallback;
    char *end = NULL;
    const uint64_t number = strtoull(text, &end, 10);
    if (*end) fail_msg("%s=%s is not a whole number", name, text);
    return number;
}

void skip_if_kernels_compile(void) {
    if (!default_device_compiles() || number_from_environment("KILN_TEST_ALL", 0)) return;
    print_message("Its kernels would take long to compile; set KILN_TEST_ALL=1.\n");
    skip();
}
