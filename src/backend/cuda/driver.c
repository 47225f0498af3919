/* Searches for NVIDIA's libraries and opens them at run time. Of several versions of NVRTC it takes
 * the newest that knows the GPUs. */
#include "backend/cuda/driver.h"

#include "backend/cuda/target.h"
#include "base/memory.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OLDEST_MAJOR_VERSION 12
#define OLDEST_CAPABILITY_OF_CUDA_13 75

kn_cu_functions kn_cu;

static void *open_in(const char *folders, const char *suffix, const char *name) {
    void *library = NULL;
    while (!library && folders && *folders) {
        const size_t length = strcspn(folders, ":");
        char path[KN_PATH_CAPACITY];
        snprintf(path, sizeof path, "%.*s%s/%s", (int)length, folders, suffix, name);
        if (length) library = kn_library_open_quietly(path);
        folders += length + (folders[length] == ':');
    }
    return library;
}

void *kn_cuda_open_library(const char *name) {
    void *library = open_in(getenv("KILN_CUDA_PATH"), "", name);
    if (!library) library = kn_library_open_quietly(name);
    if (!library) library = open_in(getenv("CUDA_HOME"), "/lib64", name);
    return library ? library : open_in("/usr/local/cuda/lib64:" KN_CUDA_BUILD_PATH, "", name);
}

static void find(void *library, const char *name, void *function, const char **missing) {
    if (!kn_library_function(library, name, function)) *missing = name;
}

#define TEXT(name) #name
#define FIND(name) find(library, TEXT(name), (void *)&kn_cu.name, &missing);

kn_status kn_cuda_load_driver(void) {
    void *library = kn_cuda_open_library("libcuda.so.1");
    if (!library)
        return kn_fail(KN_ERROR_DEVICE, "NVIDIA's driver (libcuda.so.1) is not installed");
    const char *missing = NULL;
    KN_CU_FUNCTIONS(FIND)
    find(library, "cuEventElapsedTime", (void *)&kn_cu.elapsed_milliseconds, &missing);
    find(library, "cuStreamGetCaptureInfo_v2", (void *)&kn_cu.get_capture_info, &missing);
    find(library, "cuStreamUpdateCaptureDependencies", (void *)&kn_cu.set_capture_dependencies,
         &missing);
    find(library, "cuCtxCreate_v2", (void *)&kn_cu.create_context, &missing);
    find(library, "cuTensorMapEncodeTiled", (void *)&kn_cu.cuTensorMapEncodeTiled,
         &(const char *){NULL});
    if (!kn_cu.cuInit || !kn_cu.cuGetErrorString)
        return kn_fail(KN_ERROR_DEVICE, "libcuda.so.1 is not NVIDIA's driver");
    const CUresult result = kn_cu.cuInit(0);
    if (kn_cu_check(result, "start") != KN_OK) {
        const bool has_gpu = result != CUDA_ERROR_NO_DEVICE && result != CUDA_ERROR_STUB_LIBRARY &&
                             kn_may_have_discrete_gpu();
        return kn_fail(has_gpu ? KN_ERROR_UNSUPPORTED : KN_ERROR_DEVICE, "%s", kn_error_message());
    }
    if (!missing) return KN_OK;
    return kn_fail(KN_ERROR_UNSUPPORTED, "NVIDIA's driver is older than CUDA %d: it lacks %s",
                   OLDEST_MAJOR_VERSION, missing);
}

int kn_cuda_architecture_for(int capability) {
    int count = 0, known[256], best = 0;
    if (kn_cu.nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS ||
        count > (int)KN_COUNT_OF(known) || kn_cu.nvrtcGetSupportedArchs(known) != NVRTC_SUCCESS) {
        return 0;
    }
    for (int i = 0; i < count; i++)
        if (known[i] <= capability) best = KN_MAX(best, known[i]);
    return best;
}

/* A driver runs the code of its own major version and of older ones. */
int kn_cuda_newest_toolkit(int driver_version, int capability) {
    return capability < OLDEST_CAPABILITY_OF_CUDA_13 ? OLDEST_MAJOR_VERSION : driver_version / 1000;
}

static bool take_compiler(void *library) {
    const char *missing = NULL;
    KN_NVRTC_FUNCTIONS(FIND)
    return !missing;
}

/* NVRTC opens this by its bare name, which some builds cannot find beside themselves. The loader
 * does find a library that is loaded already. */
static void load_builtins(void) {
    int major = 0, minor = 0;
    kn_cu.nvrtcVersion(&major, &minor);
    char name[64];
    snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", major, minor);
    kn_cuda_open_library(name);
}

kn_status kn_cuda_load_compiler(int driver_version, const int *capabilities, int count) {
    void *best = NULL;
    int most_served = -1;
    for (int major = driver_version / 1000; most_served < count && major >= OLDEST_MAJOR_VERSION;
         major--) {
        char name[32];
        snprintf(name, sizeof name, "libnvrtc.so.%d", major);
        void *library = kn_cuda_open_library(name);
        if (!library || !take_compiler(library)) continue;
        int served = 0;
        for (int i = 0; i < count; i++)
            served += kn_cuda_architecture_for(capabilities[i]) >= KN_CUDA_OLDEST_ARCHITECTURE;
        if (served > most_served) best = library;
        most_served = KN_MAX(most_served, served);
    }
    if (!best) {
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "NVIDIA's run-time compiler (libnvrtc.so.%d) was not found; run "
                       "scripts/fetch_cuda.sh, or set KILN_CUDA_PATH to its folder",
                       kn_cuda_newest_toolkit(driver_version, capabilities[0]));
    }
    take_compiler(best);
    load_builtins();
    return KN_OK;
}

kn_status kn_cu_check(CUresult result, const char *action) {
    if (result == CUDA_SUCCESS) return KN_OK;
    const char *reason = NULL;
    if (kn_cu.cuGetErrorString(result, &reason) != CUDA_SUCCESS) reason = "unknown error";
    return kn_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? KN_ERROR_MEMORY : KN_ERROR_DEVICE,
                   "CUDA could not %s: %s", action, reason);
}
