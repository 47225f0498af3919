/* Finds a kernel by its source text, in a hash table and then in the disk cache, and otherwise
 * compiles it with NVRTC on the thread pool. */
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

typedef struct module {
    CUfunction function; /* NULL until it is loaded */
    bool is_listed;      /* in the batch that is being built */
    void *image;         /* between compiling and loading */
    kn_error *error;     /* likewise */
    char source[];
} module;

struct kn_cuda_modules {
    kn_mutex lock;
    bool is_exact; /* else NVRTC is older than the GPU, and the driver finishes its PTX */
    uint64_t loaded;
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
    cuda->modules->is_exact = cuda->target.architecture == capability;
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

static kn_status run_compiler(const kn_cuda *cuda, module *entry, const char *option,
                              size_t *bytes) {
    const bool is_exact = cuda->modules->is_exact;
    const char *const options[] = {option, "--std=c++17", "-w"};
    nvrtcProgram program = NULL;
    nvrtcResult result =
        kn_cu.nvrtcCreateProgram(&program, entry->source, "kernel.cu", 0, NULL, NULL);
    if (result == NVRTC_SUCCESS)
        result = kn_cu.nvrtcCompileProgram(program, KN_COUNT_OF(options), options);
    if (result == NVRTC_SUCCESS)
        result = (is_exact ? kn_cu.nvrtcGetCUBINSize : kn_cu.nvrtcGetPTXSize)(program, bytes);
    if (result == NVRTC_SUCCESS) entry->image = kn_alloc(*bytes + 1, 1);
    if (entry->image)
        result = (is_exact ? kn_cu.nvrtcGetCUBIN : kn_cu.nvrtcGetPTX)(program, entry->image);
    const kn_status status = result != NVRTC_SUCCESS ? refuse(program, result)
                             : entry->image          ? KN_OK
                                                     : KN_ERROR_MEMORY;
    if (program) kn_cu.nvrtcDestroyProgram(&program);
    return status;
}

static kn_status find_image(const kn_cuda *cuda, module *entry) {
    char option[32];
    snprintf(option, sizeof option, "-arch=%s_%d", cuda->modules->is_exact ? "sm" : "compute",
             cuda->target.architecture);
    kn_text key = {0};
    kn_text_append(&key, "%s %s\n%s", cuda->identity, option, entry->source);
    kn_status status = key.failed ? kn_fail(KN_ERROR_MEMORY, "out of host memory") : KN_OK;
    size_t bytes = 0;
    if (status == KN_OK) entry->image = kn_disk_cache_read(key.data, &bytes);
    if (status == KN_OK && !entry->image) {
        status = run_compiler(cuda, entry, option, &bytes);
        if (status == KN_OK) kn_disk_cache_write(key.data, entry->image, bytes);
    }
    kn_text_free(&key);
    return status;
}

typedef struct batch {
    const kn_cuda *cuda;
    module **missing;
} batch;

static void find_images(void *context, kn_worker *worker) {
    const batch *work = context;
    for (int64_t i; kn_next_task(worker, &i);) {
        if (find_image(work->cuda, work->missing[i]) != KN_OK)
            work->missing[i]->error = kn_error_capture();
    }
}

static kn_status load(kn_cuda *cuda, module *entry) {
    if (entry->error) return kn_error_raise(entry->error);
    CUmodule loaded;
    KN_TRY(kn_cu_check(kn_cu.cuModuleLoadData(&loaded, entry->image), "load a kernel"));
    cuda->modules->loaded++;
    return kn_cu_check(kn_cu.cuModuleGetFunction(&entry->function, loaded, "kiln_kernel"),
                       "find a kernel");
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

static kn_status build(kn_cuda *cuda, module **missing, size_t count) {
    const double start = kn_seconds();
    kn_parallel(kn_threads(), (int64_t)count, find_images, &(batch){cuda, missing});
    kn_status status = KN_OK;
    for (size_t i = 0; i < count; i++) {
        module *entry = missing[i];
        if (status == KN_OK) status = load(cuda, entry);
        kn_free(entry->image);
        kn_error_release(entry->error);
        entry->image = entry->error = NULL;
    }
    kn_log_line(KN_LOG_INFO, "compiled or read %zu CUDA kernels in %.3f s", count,
                kn_seconds() - start);
    return status;
}

kn_status kn_cuda_compile(kn_cuda *cuda, const char *const *sources, size_t count,
                          CUfunction *functions) {
    module **entries = (module **)kn_alloc(2 * count, sizeof(module *));
    if (!entries) return KN_ERROR_MEMORY;
    module **missing = entries + count;
    size_t found = 0, missing_count = 0;
    kn_mutex_lock(&cuda->modules->lock);
    for (; found < count; found++) {
        module *entry = entries[found] = find_module(cuda->modules, sources[found]);
        if (!entry) break;
        if (!entry->function && !entry->is_listed) missing[missing_count++] = entry;
        entry->is_listed = true;
    }
    kn_status status = found == count ? KN_OK : KN_ERROR_MEMORY;
    if (status == KN_OK && missing_count) status = build(cuda, missing, missing_count);
    for (size_t i = 0; i < found; i++) {
        functions[i] = entries[i]->function;
        entries[i]->is_listed = false;
    }
    kn_mutex_unlock(&cuda->modules->lock);
    kn_free((void *)entries);
    return status;
}
