/* Matmuls through cuBLASLt. Its matrices are column-major, so it is asked for the transposed
 * result: its A is our second operand, and its rows are our last axis. */
#include "backend/cuda/libraries/libraries.h"
#include "backend/cuda/libraries/staged.h"
#include "base/memory.h"

#define MAX_WORKSPACE_BYTES ((uint64_t)32 << 20)

typedef struct matmul {
    kn_staged staged;
    const kn_cublas *lt;
    kn_mutex lock; /* the operation holds the address of the bias */
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t first, second, result;
    cublasLtMatmulHeuristicResult_t choice;
} matmul;

static cudaDataType type_of(kn_dtype dtype) {
    if (dtype == KN_F16) return CUDA_R_16F;
    if (dtype == KN_BF16) return CUDA_R_16BF;
    return dtype == KN_F32 ? CUDA_R_32F : CUDA_R_64F;
}

static bool describe_matrix(const kn_cublas *lt, const kn_library_operand *operand, int32_t batches,
                            cublasLtMatrixLayout_t *matrix) {
    const int last = operand->rank - 1;
    const int64_t batch_stride = batches > 1 ? kn_library_stride(operand, last - 2) : 0;
    return !lt->cublasLtMatrixLayoutCreate(
               matrix, type_of(operand->dtype), (uint64_t)operand->padded[last],
               (uint64_t)operand->padded[last - 1], kn_library_stride(operand, last - 1)) &&
           !lt->cublasLtMatrixLayoutSetAttribute(*matrix, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                 &batches, sizeof batches) &&
           !lt->cublasLtMatrixLayoutSetAttribute(*matrix,
                                                 CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                 &batch_stride, sizeof batch_stride);
}

static bool set_option(const matmul *self, cublasLtMatmulDescAttributes_t name, int32_t value) {
    return !self->lt->cublasLtMatmulDescSetAttribute(self->operation, name, &value, sizeof value);
}

static bool describe(matmul *self, const kn_kernel *kernel, bool allows_tf32) {
    const kn_product_layout *layout = &self->staged.layout;
    const kn_dtype dtype = kernel->product_dtype;
    cublasComputeType_t sums = dtype == KN_F64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    if (dtype == KN_F32 && allows_tf32) sums = CUBLAS_COMPUTE_32F_FAST_TF32;
    const int32_t batches = (int32_t)kernel->matmul.batches;
    return !self->lt->cublasLtMatmulDescCreate(&self->operation, sums,
                                               type_of(kn_compute_dtype(dtype))) &&
           set_option(self, CUBLASLT_MATMUL_DESC_TRANSA,
                      layout->sums_last_axis[KN_SECOND] ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           set_option(self, CUBLASLT_MATMUL_DESC_TRANSB,
                      layout->sums_last_axis[KN_FIRST] ? CUBLAS_OP_N : CUBLAS_OP_T) &&
           set_option(self, CUBLASLT_MATMUL_DESC_EPILOGUE,
                      layout->epilogue.bias >= 0 ? CUBLASLT_EPILOGUE_BIAS
                                                 : CUBLASLT_EPILOGUE_DEFAULT) &&
           describe_matrix(self->lt, &layout->operands[KN_FIRST], batches, &self->first) &&
           describe_matrix(self->lt, &layout->operands[KN_SECOND], batches, &self->second) &&
           describe_matrix(self->lt, &layout->operands[KN_RESULT], batches, &self->result);
}

static bool prefer(const matmul *self, cublasLtMatmulPreference_t preference,
                   cublasLtMatmulPreferenceAttributes_t name, uint32_t value) {
    return !self->lt->cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value);
}

static bool choose_algorithm(matmul *self, int rank) {
    const kn_cublas *lt = self->lt;
    const kn_library_operand *operands = self->staged.layout.operands;
    cublasLtMatmulPreference_t preference;
    if (lt->cublasLtMatmulPreferenceCreate(&preference)) return false;
    const uint64_t workspace = MAX_WORKSPACE_BYTES;
    /* The heuristic reads a bias's alignment off its address. */
    const uint64_t bias = (uint64_t)kn_library_alignment(&operands[KN_BIAS], KN_CUDA_ALIGNMENT);
    cublasLtMatmulHeuristicResult_t found[KN_LIBRARY_RANKS];
    int count = 0;
    /* Split-K's partial sums meet in the workspace, in a fixed order and in full precision. */
    const bool has_answered =
        prefer(self, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
               CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
        prefer(self, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
               (uint32_t)kn_library_alignment(&operands[KN_SECOND], KN_CUDA_ALIGNMENT)) &&
        prefer(self, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
               (uint32_t)kn_library_alignment(&operands[KN_FIRST], KN_CUDA_ALIGNMENT)) &&
        !lt->cublasLtMatmulPreferenceSetAttribute(
            preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace) &&
        (!operands[KN_BIAS].rank ||
         !lt->cublasLtMatmulDescSetAttribute(self->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                             &bias, sizeof bias)) &&
        !lt->cublasLtMatmulAlgoGetHeuristic(lt->handle, self->operation, self->second, self->first,
                                            self->result, self->result, preference,
                                            KN_LIBRARY_RANKS, found, &count);
    lt->cublasLtMatmulPreferenceDestroy(preference);
    if (!has_answered || rank >= count || found[rank].state != CUBLAS_STATUS_SUCCESS) return false;
    self->choice = found[rank];
    return true;
}

static kn_status compute(kn_staged *staged, CUstream stream, void *const tensors[KN_OPERAND_COUNT],
                         void *workspace) {
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    matmul *self = (matmul *)staged;
    const bool is_double = staged->layout.epilogue.dtype == KN_F64;
    const int adds = tensors[KN_RESIDUAL] != NULL;
    const void *alpha = is_double ? (const void *)&doubles[1] : &floats[1];
    const void *beta = is_double ? (const void *)&doubles[adds] : &floats[adds];
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    kn_mutex_lock(&self->lock);
    if (tensors[KN_BIAS]) {
        status = self->lt->cublasLtMatmulDescSetAttribute(
            self->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, (const void *)&tensors[KN_BIAS],
            sizeof(void *));
    }
    if (status == CUBLAS_STATUS_SUCCESS) {
        status = self->lt->cublasLtMatmul(
            self->lt->handle, self->operation, alpha, tensors[KN_SECOND], self->second,
            tensors[KN_FIRST], self->first, beta, tensors[adds ? KN_RESIDUAL : KN_RESULT],
            self->result, tensors[KN_RESULT], self->result, &self->choice.algo, workspace,
            self->choice.workspaceSize, stream);
    }
    kn_mutex_unlock(&self->lock);
    if (status == CUBLAS_STATUS_SUCCESS) return KN_OK;
    return kn_fail(KN_ERROR_DEVICE, "cuBLASLt could not run a matmul: %s",
                   self->lt->cublasLtGetStatusString(status));
}

static void free_matmul(kn_cuda_routine *routine) {
    matmul *self = (matmul *)routine;
    if (self->operation) self->lt->cublasLtMatmulDescDestroy(self->operation);
    if (self->first) self->lt->cublasLtMatrixLayoutDestroy(self->first);
    if (self->second) self->lt->cublasLtMatrixLayoutDestroy(self->second);
    if (self->result) self->lt->cublasLtMatrixLayoutDestroy(self->result);
    kn_free(self);
}

kn_status kn_cublas_routine(kn_cuda *cuda, const kn_kernel *kernel, const kn_product_layout *layout,
                            bool allows_tf32, int rank, kn_cuda_routine **routine) {
    const kn_cublas *lt = kn_cublas_of(cuda);
    if (!lt) return KN_OK;
    matmul *self = kn_alloc(1, sizeof *self);
    if (!self) return KN_ERROR_MEMORY;
    self->lt = lt;
    kn_mutex_init(&self->lock);
    self->staged = (kn_staged){.routine = {.name = "cuBLASLt", .free = free_matmul},
                               .layout = *layout,
                               .compute = compute};
    if (!describe(self, kernel, allows_tf32) || !choose_algorithm(self, rank)) {
        free_matmul(&self->staged.routine);
        return KN_OK;
    }
    self->staged.routine.workspace_bytes = self->choice.workspaceSize;
    return kn_finish_staged(cuda, &self->staged, routine);
}
