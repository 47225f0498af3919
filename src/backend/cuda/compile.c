/* Finds a kernel by its source text, in a hash table and then in the disk cache, and otherwise
 * compiles it with NVRTC on the thread pool. The lock guards only the table and each kernel's
 * stage: whichever thread needs a kernel takes it through its next stage, without the lock. */
#include "backend/cuda/compile.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/system/disk_cache.h"
#include "base/text.h"
#include "base/thread_pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOPPER 90

typedef enum stage { WITHOUT_IMAGE, FINDING_IMAGE, WITH_IMAGE, LOADING, LOADED } stage;

typedef struct module {
    stage stage;
    void *image;         /* while it is WITH_IMAGE */
    CUfunction function; /* once it is LOADED */
    uint64_t failures;   /* each puts it back to WITHOUT_IMAGE, for a later call to try again */
    kn_error *error;     /* of the last one */
    uint64_t last_call;  /* that listed it as missing */
    char source[];
} module;

/* A kernel that a call needs. Any failure of it during that call is the call's. */
typedef struct kernel_request {
    module *entry;
    uint64_t earlier_failures;
} kernel_request;

struct kn_cuda_modules {
    kn_mutex lock;
    kn_condition stage_ended;
    bool is_exact; /* else NVRTC is older than the GPU, and the driver finishes its PTX */
    uint64_t loaded, calls;
    KN_VECTOR(void *) entries; /* each a module */
    kn_string_map entry_of_source;
};

kn_status kn_cuda_open_compiler(kn_cuda *cuda, int capability) {
    if (capability < KN_CUDA_OLDEST_ARCHITECTURE) {
        return kn_fail(KN_ERROR_DEVICE, "its compute capability is %d.%d, and Kiln needs %d.%d",
                       capability / 10, capability % 10, KN_CUDA_OLDEST_ARCHITECTURE / 10,
                       KN_CUDA_OLDEST_ARCHITECTURE % 10);
    }
    cuda->target.architecture = kn_cuda_architecture_for(capability);
    if (cuda->target.architecture < KN_CUDA_OLDEST_ARCHITECTURE) {
        return kn_fail(
            KN_ERROR_DEVICE,
            "this NVRTC does not compile for compute capability %d.%d; get libnvrtc.so.%d "
            "with scripts/fetch_cuda.sh, or set KILN_CUDA_PATH to its folder",
            capability / 10, capability % 10,
            kn_cuda_newest_toolkit(cuda->driver_version, capability));
    }
    cuda->modules = kn_alloc(1, sizeof *cuda->modules);
    if (!cuda->modules) return KN_ERROR_MEMORY;
    kn_mutex_init(&cuda->modules->lock);
    cuda->modules->stage_ended = (kn_condition)KN_CONDITION_INIT;
    cuda->modules->is_exact = cuda->target.architecture == capability;
    cuda->target.has_wgmma = cuda->modules->is_exact && capability == HOPPER;
    return KN_OK;
}

uint64_t kn_cuda_kernels_loaded(kn_cuda *cuda) {
    kn_mutex_lock(&cuda->modules->lock);
    const uint64_t loaded = cuda->modules->loaded;
    kn_mutex_unlock(&cuda->modules->lock);
    return loaded;
}

static kn_status refuse(nvrtcProgram program, nvrtcResult result) {
    size_t bytes = 0;
    char *log = program && kn_cu.nvrtcGetProgramLogSize(program, &bytes) == NVRTC_SUCCESS
                    ? kn_alloc(bytes + 1, 1)
                    : NULL;
    if (log) kn_cu.nvrtcGetProgramLog(program, log);
    for (char *c = log; c && *c; c++) {
        if (*c == '\n') *c = ' ';
    }
    kn_fail(KN_ERROR_DEVICE, "NVRTC cannot compile a kernel: %s",
            log && *log ? log : kn_cu.nvrtcGetErrorString(result));
    kn_free(log);
    return KN_ERROR_DEVICE;
}

static kn_status run_compiler(const kn_cuda *cuda, const char *source, const char *option,
                              void **image, size_t *bytes) {
    const bool is_exact = cuda->modules->is_exact;
    const char *const options[] = {option, "--std=c++17", "-w"};
    nvrtcProgram program = NULL;
    nvrtcResult result = kn_cu.nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL);
    if (result == NVRTC_SUCCESS)
        result = kn_cu.nvrtcCompileProgram(program, KN_COUNT_OF(options), options);
    if (result == NVRTC_SUCCESS)
        result = (is_exact ? kn_cu.nvrtcGetCUBINSize : kn_cu.nvrtcGetPTXSize)(program, bytes);
    if (result == NVRTC_SUCCESS) *image = kn_alloc(*bytes + 1, 1);
    if (*image) result = (is_exact ? kn_cu.nvrtcGetCUBIN : kn_cu.nvrtcGetPTX)(program, *image);
    const kn_status status = result != NVRTC_SUCCESS ? refuse(program, result)
                             : *image                ? KN_OK
                                                     : KN_ERROR_MEMORY;
    if (program) kn_cu.nvrtcDestroyProgram(&program);
    return status;
}

static kn_status find_image(const kn_cuda *cuda, const char *source, void **image) {
    char option[32];
    snprintf(option, sizeof option, "-arch=%s_%d%s", cuda->modules->is_exact ? "sm" : "compute",
             cuda->target.architecture, cuda->target.has_wgmma ? "a" : "");
    kn_text key = {0};
    kn_text_append(&key, "%s %s\n%s", cuda->identity, option, source);
    kn_status status = key.failed ? kn_fail(KN_ERROR_MEMORY, "out of host memory") : KN_OK;
    size_t bytes = 0;
    if (status == KN_OK) *image = kn_disk_cache_read(key.data, &bytes);
    if (status == KN_OK && !*image) {
        status = run_compiler(cuda, source, option, image, &bytes);
        if (status == KN_OK) kn_disk_cache_write(key.data, *image, bytes);
    }
    kn_text_free(&key);
    return status;
}

static kn_status load(const void *image, CUfunction *function) {
    CUmodule loaded;
    KN_TRY(kn_cu_check(kn_cu.cuModuleLoadData(&loaded, image), "load a kernel"));
    return kn_cu_check(kn_cu.cuModuleGetFunction(function, loaded, "kiln_kernel"), "find a kernel");
}

static void end_stage(struct kn_cuda_modules *modules, module *entry, kn_status status,
                      stage next) {
    if (status != KN_OK || next == LOADED) {
        kn_error_release(entry->error);
        entry->error = status == KN_OK ? NULL : kn_error_capture();
    }
    entry->failures += status != KN_OK;
    entry->stage = status == KN_OK ? next : WITHOUT_IMAGE;
    kn_condition_wake_all(&modules->stage_ended);
}

/* This and the next are called with the lock, and let go of it meanwhile. */
static void run_finding_stage(const kn_cuda *cuda, module *entry) {
    entry->stage = FINDING_IMAGE;
    kn_mutex_unlock(&cuda->modules->lock);
    void *image = NULL;
    const kn_status status = find_image(cuda, entry->source, &image);
    if (status != KN_OK) kn_free(image);
    kn_mutex_lock(&cuda->modules->lock);
    entry->image = status == KN_OK ? image : NULL;
    end_stage(cuda->modules, entry, status, WITH_IMAGE);
}

static void run_loading_stage(struct kn_cuda_modules *modules, module *entry) {
    void *image = entry->image;
    entry->image = NULL;
    entry->stage = LOADING;
    kn_mutex_unlock(&modules->lock);
    CUfunction function = NULL;
    const kn_status status = load(image, &function);
    kn_free(image);
    kn_mutex_lock(&modules->lock);
    entry->function = function;
    modules->loaded += status == KN_OK;
    end_stage(modules, entry, status, LOADED);
}

static bool has_failed(kernel_request wanted) {
    return wanted.entry->stage != LOADED && wanted.entry->failures != wanted.earlier_failures;
}

typedef struct batch {
    const kn_cuda *cuda;
    const kernel_request *missing;
} batch;

/* A kernel is taken only when its turn comes, so another call that needs it does not wait for those
 * before it. */
static void find_images(void *context, kn_worker *worker) {
    const batch *work = context;
    for (int64_t i; kn_next_task(worker, &i);) {
        const kernel_request wanted = work->missing[i];
        kn_mutex_lock(&work->cuda->modules->lock);
        if (wanted.entry->stage == WITHOUT_IMAGE && !has_failed(wanted))
            run_finding_stage(work->cuda, wanted.entry);
        kn_mutex_unlock(&work->cuda->modules->lock);
    }
}

/* With the lock, after find_images. It is the calling thread that loads: only there is the context
 * current. */
static kn_status finish(const kn_cuda *cuda, kernel_request wanted) {
    module *entry = wanted.entry;
    while (entry->stage != LOADED) {
        if (has_failed(wanted)) return kn_error_raise(entry->error);
        if (entry->stage == WITH_IMAGE)
            run_loading_stage(cuda->modules, entry);
        else
            kn_condition_wait(&cuda->modules->stage_ended, &cuda->modules->lock);
    }
    return KN_OK;
}

static module *find_module(struct kn_cuda_modules *modules, const char *source) {
    const size_t length = strlen(source);
    const int64_t known = kn_string_map_get(&modules->entry_of_source, source, length);
    if (known >= 0) return modules->entries.items[known];
    const size_t place = modules->entries.count;
    module *entry =
        KN_RESERVE(modules->entries, place + 1) ? kn_alloc(1, sizeof *entry + length + 1) : NULL;
    if (!entry) return NULL;
    memcpy(entry->source, source, length + 1);
    if (!kn_string_map_put(&modules->entry_of_source, entry->source, length, (int64_t)place)) {
        kn_free(entry);
        return NULL;
    }
    return modules->entries.items[modules->entries.count++] = entry;
}

static kn_status build(const kn_cuda *cuda, const kernel_request *missing, size_t count) {
    const double start = kn_seconds();
    kn_parallel(kn_threads(), (int64_t)count, find_images, &(batch){cuda, missing});
    kn_status status = KN_OK;
    kn_mutex_lock(&cuda->modules->lock);
    for (size_t i = 0; status == KN_OK && i < count; i++) status = finish(cuda, missing[i]);
    kn_mutex_unlock(&cuda->modules->lock);
    kn_log_line(KN_LOG_INFO, "compiled or read %zu CUDA kernels in %.3f s", count,
                kn_seconds() - start);
    return status;
}

kn_status kn_cuda_compile(kn_cuda *cuda, const char *const *sources, size_t count,
                          CUfunction *functions) {
    kernel_request *all = kn_alloc(2 * count, sizeof *all);
    if (!all) return KN_ERROR_MEMORY;
    kernel_request *missing = all + count;
    size_t found = 0, missing_count = 0;
    kn_mutex_lock(&cuda->modules->lock);
    const uint64_t call = ++cuda->modules->calls;
    for (; found < count; found++) {
        module *entry = find_module(cuda->modules, sources[found]);
        if (!entry) break;
        all[found] = (kernel_request){entry, entry->failures};
        if (entry->stage != LOADED && entry->last_call != call)
            missing[missing_count++] = all[found];
        entry->last_call = call;
    }
    kn_mutex_unlock(&cuda->modules->lock);
    kn_status status = found == count ? KN_OK : KN_ERROR_MEMORY;
    if (status == KN_OK && missing_count) status = build(cuda, missing, missing_count);
    /* No lock: each was seen LOADED under it, and so no longer changes. */
    for (size_t i = 0; i < found; i++)
        functions[i] = status == KN_OK ? all[i].entry->function : NULL;
    kn_free(all);
    return status;
}
