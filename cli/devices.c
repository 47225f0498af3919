/* kiln devices: lists each device with its types and limits, or why its back end is unavailable, as
 * text or JSON. */
#include "commands.h"

#include <kiln/kiln.h>

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DTYPE_BITS 32

static bool takes(const kn_device_info *device, int dtype) {
    return (device->dtypes >> dtype) & 1U;
}

/* The CPU reports the largest value of a field that does not bind it. */
static bool limits_binding_size(const kn_device_info *device) {
    return device->max_binding_bytes < INT64_MAX;
}

static void print_device(const kn_device_info *device, bool is_default) {
    if (device->unavailable) {
        printf("%s: unavailable: %s\n", device->name, device->unavailable);
        return;
    }
    printf("%s%s%s: %s\n", device->name, is_default ? " (default)" : "",
           device->is_software ? " (software)" : "", device->description);
    if (device->missing_libraries)
        printf("  slower for lack of:   %s\n", device->missing_libraries);
    printf("  types:               ");
    for (int dtype = 0; dtype < DTYPE_BITS; dtype++) {
        if (takes(device, dtype)) printf(" %s", kn_dtype_name((kn_dtype)dtype));
    }
    printf("\n  buffers in a kernel:  %d\n", device->max_bindings);
    if (limits_binding_size(device)) {
        printf("  largest binding:      %" PRIu64 " MiB\n", device->max_binding_bytes >> 20);
    }
    if (device->max_workgroups) {
        printf("  workgroups an axis:   %" PRIu32 "\n", device->max_workgroups);
        printf("  shared memory:        %" PRIu32 " KiB\n", device->shared_memory_bytes >> 10);
    }
}

/* Takes over `item`. A failure, here or earlier, gives NULL. */
static json_t *appended(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0) return array;
    json_decref(array);
    return NULL;
}

static json_t *limit_json(bool applies, uint64_t value) {
    return applies ? json_integer((json_int_t)value) : json_null();
}

static json_t *device_json(const kn_device_info *device, bool is_default) {
    if (device->unavailable) {
        return json_pack("{ss sb ss}", "name", device->name, "available", false, "reason",
                         device->unavailable);
    }
    json_t *types = json_array();
    for (int dtype = 0; dtype < DTYPE_BITS; dtype++) {
        if (!takes(device, dtype)) continue;
        types = appended(types, json_string(kn_dtype_name((kn_dtype)dtype)));
    }
    const bool has_workgroups = device->max_workgroups != 0;
    json_t *binding_bytes = limit_json(limits_binding_size(device), device->max_binding_bytes);
    json_t *workgroups = limit_json(has_workgroups, device->max_workgroups);
    json_t *shared_bytes = limit_json(has_workgroups, device->shared_memory_bytes);
    return json_pack("{ss sb sb sb ss so si so so so ss?}", "name", device->name, "available", true,
                     "default", is_default, "software", device->is_software, "description",
                     device->description, "dtypes", types, "max_bindings", device->max_bindings,
                     "max_binding_bytes", binding_bytes, "max_workgroups", workgroups,
                     "shared_memory_bytes", shared_bytes, "missing_libraries",
                     device->missing_libraries);
}

static int print_json(const kn_device_info *devices, size_t count, const char *default_name) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        list = appended(list, device_json(&devices[i], strcmp(devices[i].name, default_name) == 0));
    }
    char *text = json_dumps(list, JSON_INDENT(2));
    json_decref(list);
    if (!text) return failed("cannot describe the devices as JSON");
    puts(text);
    free(text);
    return EXIT_SUCCESS;
}

/* A failure if there is no default device, or a setting has a bad value. */
static int check_settings(void) {
    const char *chosen = getenv("KILN_DEVICE");
    kn_device device;
    if (chosen && *chosen ? kn_device_find(chosen, &device) == KN_OK
                          : strcmp(kn_device_name((kn_device){0}), "invalid") != 0) {
        return EXIT_SUCCESS;
    }
    fflush(stdout);
    return failed(kn_error_message());
}

int run_devices(int count, char **arguments) {
    bool as_json = false;
    for (int i = 0; i < count; i++) {
        if (strcmp(arguments[i], "--json") != 0) {
            return wrong_usage("devices does not take", arguments[i]);
        }
        as_json = true;
    }

    const size_t device_count = kn_device_list(NULL, 0);
    kn_device_info *devices = calloc(device_count + 1, sizeof *devices);
    if (!devices) return failed("out of host memory");
    kn_device_list(devices, device_count);
    const char *default_name = kn_device_name(kn_default_device());

    int code = EXIT_SUCCESS;
    if (as_json) {
        code = print_json(devices, device_count, default_name);
    } else {
        for (size_t i = 0; i < device_count; i++) {
            print_device(&devices[i], strcmp(devices[i].name, default_name) == 0);
        }
    }
    free(devices);
    return code == EXIT_SUCCESS ? check_settings() : code;
}
