/* Opens each library and creates its handle once for a device. One that is missing costs a warning,
 * and Kiln's own kernels do its work. */
#include "backend/cuda/libraries/libraries.h"

#include "base/memory.h"
#include "base/settings.h"
#include "base/system.h"

#include <stdio.h>

#define OLDEST_CUBLAS 12

struct kn_cuda_libraries {
    kn_mutex lock;
    bool has_tried_cublas, has_tried_cudnn;
    kn_cublas cublas;
    kn_cudnn cudnn;
};

kn_status kn_cuda_init_libraries(kn_cuda *cuda) {
    cuda->libraries = kn_alloc(1, sizeof *cuda->libraries);
    if (!cuda->libraries) return KN_ERROR_MEMORY;
    kn_mutex_init(&cuda->libraries->lock);
    kn_mutex_init(&cuda->libraries->cudnn.lock);
    cuda->libraries->cudnn.has_idle_planner = (kn_condition)KN_CONDITION_INIT;
    return KN_OK;
}

static void *open_cublas(const kn_cuda *cuda) {
    void *library = NULL;
    const int newest = kn_cuda_newest_toolkit(cuda->driver_version, cuda->target.architecture);
    for (int major = newest; !library && major >= OLDEST_CUBLAS; major--) {
        char name[32];
        snprintf(name, sizeof name, "libcublasLt.so.%d", major);
        library = kn_cuda_open_library(name);
    }
    return library;
}

/* cuDNN loads its other parts and cuBLASLt late, and ends the process if one is missing. */
static void *open_cudnn(const kn_cuda *cuda) {
    void *library = kn_cuda_open_library("libcudnn_graph.so.9");
    const bool is_whole = library && open_cublas(cuda) &&
                          kn_cuda_open_library("libcudnn_engines_precompiled.so.9") &&
                          kn_cuda_open_library("libcudnn_engines_runtime_compiled.so.9") &&
                          kn_cuda_open_library("libcudnn_heuristic.so.9");
    return is_whole ? library : NULL;
}

const char *kn_cuda_missing_libraries(kn_cuda *cuda) {
    if (!open_cublas(cuda)) return "cuBLASLt, cuDNN 9";
    return open_cudnn(cuda) ? "" : "cuDNN 9";
}

#define FIND(name) &&kn_library_function(library, #name, (void *)&to->name)

static void start_cublas(const kn_cuda *cuda, kn_cublas *to) {
    const double start = kn_seconds();
    void *library = open_cublas(cuda);
    if (library KN_CUBLAS_FUNCTIONS(FIND) &&
        to->cublasLtCreate(&to->handle) == CUBLAS_STATUS_SUCCESS) {
        kn_log_line(KN_LOG_INFO, "cuBLASLt %zu started in %.2f s", to->cublasLtGetVersion(),
                    kn_seconds() - start);
        return;
    }
    to->handle = NULL;
    kn_log_line(KN_LOG_WARNING, "cuBLASLt %s, so large matmuls are slower",
                library ? "did not start" : "was not found");
}

static void start_cudnn(const kn_cuda *cuda, kn_cudnn *to) {
    const double start = kn_seconds();
    void *library = open_cudnn(cuda);
    if (library KN_CUDNN_FUNCTIONS(FIND) && to->cudnnCreate(&to->handle) == CUDNN_STATUS_SUCCESS) {
        kn_log_line(KN_LOG_INFO, "cuDNN %zu started in %.2f s", to->cudnnGetVersion(),
                    kn_seconds() - start);
        return;
    }
    to->handle = NULL;
    kn_log_line(KN_LOG_WARNING, "cuDNN 9 %s, so large convolutions are slower",
                library ? "did not start" : "was not found");
}

kn_cublas *kn_cublas_of(kn_cuda *cuda) {
    struct kn_cuda_libraries *libraries = cuda->libraries;
    kn_mutex_lock(&libraries->lock);
    if (!libraries->has_tried_cublas) start_cublas(cuda, &libraries->cublas);
    libraries->has_tried_cublas = true;
    kn_mutex_unlock(&libraries->lock);
    return libraries->cublas.handle ? &libraries->cublas : NULL;
}

kn_cudnn *kn_cudnn_of(kn_cuda *cuda) {
    struct kn_cuda_libraries *libraries = cuda->libraries;
    kn_mutex_lock(&libraries->lock);
    if (!libraries->has_tried_cudnn) start_cudnn(cuda, &libraries->cudnn);
    libraries->has_tried_cudnn = true;
    kn_mutex_unlock(&libraries->lock);
    return libraries->cudnn.handle ? &libraries->cudnn : NULL;
}
