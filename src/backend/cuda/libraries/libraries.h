/* The functions and handles of cuBLASLt and cuDNN, loaded when a large matmul or convolution first
 * needs them. */
#ifndef KILN_BACKEND_CUDA_LIBRARIES_LIBRARIES_H
#define KILN_BACKEND_CUDA_LIBRARIES_LIBRARIES_H

#include "backend/cuda/context.h"

#include <cublasLt.h>
#include <cudnn.h>

/* clang-format off */
#define KN_CUBLAS_FUNCTIONS(X) \
    X(cublasLtCreate) \
    X(cublasLtGetStatusString) \
    X(cublasLtGetVersion) \
    X(cublasLtMatmul) \
    X(cublasLtMatmulAlgoGetHeuristic) \
    X(cublasLtMatmulDescCreate) \
    X(cublasLtMatmulDescDestroy) \
    X(cublasLtMatmulDescSetAttribute) \
    X(cublasLtMatmulPreferenceCreate) \
    X(cublasLtMatmulPreferenceDestroy) \
    X(cublasLtMatmulPreferenceSetAttribute) \
    X(cublasLtMatrixLayoutCreate) \
    X(cublasLtMatrixLayoutDestroy) \
    X(cublasLtMatrixLayoutSetAttribute)

#define KN_CUDNN_FUNCTIONS(X) \
    X(cudnnBackendCreateDescriptor) \
    X(cudnnBackendDestroyDescriptor) \
    X(cudnnBackendExecute) \
    X(cudnnBackendFinalize) \
    X(cudnnBackendGetAttribute) \
    X(cudnnBackendSetAttribute) \
    X(cudnnCreate) \
    X(cudnnGetErrorString) \
    X(cudnnGetVersion) \
    X(cudnnSetStream)
/* clang-format on */

typedef struct kn_cublas {
    cublasLtHandle_t handle;
    KN_CUBLAS_FUNCTIONS(KN_CU_POINTER)
} kn_cublas;

#define KN_CUDNN_PLANNERS 12

typedef struct kn_cudnn {
    cudnnHandle_t handle;
    kn_mutex lock;                                  /* a handle serves one thread at a time */
    cudnnHandle_t idle_planners[KN_CUDNN_PLANNERS]; /* more handles, made as they are needed */
    int idle_count, planner_count;
    kn_condition has_idle_planner;
    KN_CUDNN_FUNCTIONS(KN_CU_POINTER)
} kn_cudnn;

/* Once, as the device opens. Loads no library. */
kn_status kn_cuda_init_libraries(kn_cuda *cuda);

/* Which libraries are missing, such as "cuDNN 9", or "" if none is. Only for listing devices. */
const char *kn_cuda_missing_libraries(kn_cuda *cuda);

/* NULL if the library is missing or does not start on this GPU. The context is current. */
kn_cublas *kn_cublas_of(kn_cuda *cuda);
kn_cudnn *kn_cudnn_of(kn_cuda *cuda);

#endif
