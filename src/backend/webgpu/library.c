/* Searches for wgpu-native (KILN_WGPU_LIBRARY, beside Kiln, the build's path, the system's), and
 * checks its version. */
#include "backend/webgpu/library.h"

#include "base/error.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Its structs change with every major version. */
#define MAJOR_VERSION 27

kn_wgpu_functions kn_wgpu;

static void *open_beside(const char *home) {
    static const char *const folders[] = {"kiln", ".", "../lib/kiln"};
    void *library = NULL;
    for (size_t i = 0; !library && i < sizeof folders / sizeof *folders; i++) {
        char path[KN_PATH_CAPACITY + 64];
        snprintf(path, sizeof path, "%s/%s/%s", home, folders[i], KN_WGPU_NAME);
        library = kn_library_open(path);
    }
    return library;
}

static void *open_library(void) {
    const char *chosen = getenv("KILN_WGPU_LIBRARY");
    if (chosen && *chosen) return kn_library_open(chosen);
    char home[KN_PATH_CAPACITY];
    void *library = kn_library_folder(home) ? open_beside(home) : NULL;
    if (!library && kn_program_folder(home)) library = open_beside(home);
    if (!library && *KN_WGPU_BUILD_PATH) library = kn_library_open(KN_WGPU_BUILD_PATH);
    return library ? library : kn_library_open(KN_WGPU_NAME);
}

static void find(void *library, const char *name, void *function, const char **missing) {
    if (!kn_library_function(library, name, function)) *missing = name;
}

static kn_status load(void) {
    void *library = open_library();
    if (!library) {
        return kn_fail(KN_ERROR_DEVICE,
                       "cannot load wgpu-native (%s); set KILN_WGPU_LIBRARY to its path",
                       kn_error_message());
    }
    const char *missing = NULL;
#define FIND(name) find(library, "wgpu" #name, (void *)&kn_wgpu.name, &missing);
    KN_WGPU_FUNCTIONS(FIND)
#undef FIND
    if (missing) {
        return kn_fail(KN_ERROR_DEVICE, "the library is not wgpu-native %d: it lacks %s",
                       MAJOR_VERSION, missing);
    }
    /* Builds other than the makers' own report version 0. */
    const uint32_t major = kn_wgpu.GetVersion() >> 24;
    if (major != 0 && major != MAJOR_VERSION) {
        return kn_fail(KN_ERROR_DEVICE, "wgpu-native is version %u, but Kiln needs %d", major,
                       MAJOR_VERSION);
    }
    return KN_OK;
}

kn_status kn_wgpu_load(void) {
    /* The places that were tried in vain are not the caller's errors. */
    kn_error *earlier = kn_error_status() == KN_OK ? NULL : kn_error_capture();
    const kn_status status = load();
    if (status == KN_OK && earlier) kn_error_raise(earlier);
    if (status == KN_OK && !earlier) kn_fail(KN_OK, "%s", "");
    kn_error_release(earlier);
    return status;
}
