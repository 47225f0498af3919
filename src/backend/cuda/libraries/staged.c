/* Runs a library call between its copies: operands are repacked into the workspace before it, and a
 * padded result is copied out after it. */
#include "backend/cuda/libraries/staged.h"

#include "backend/cuda/compile.h"
#include "backend/cuda/pointer.h"
#include "base/memory.h"

extern const char kn_cu_repack[];

#define COPY_THREADS 256

/* As repack.cu has it. */
typedef struct repack_shape {
    int64_t size[KN_OPERAND_RANK], stride[KN_OPERAND_RANK], dense_size[KN_OPERAND_RANK];
} repack_shape;

void kn_repack_source(kn_dtype dtype, int rank, kn_text *source) {
    const size_t bytes = kn_dtype_size(dtype);
    const char *type = bytes == 2 ? "short" : bytes == 4 ? "int" : "long long";
    kn_text_append(source, "#define ELEMENT unsigned %s\n#define RANK %d\n#define MAX_RANK %d\n%s",
                   type, rank, KN_OPERAND_RANK, kn_cu_repack);
}

/* An input goes from its operand to its copy, and the result the other way. */
static kn_status copy(const kn_staged *staged, int index, CUstream stream, CUdeviceptr to,
                      CUdeviceptr from) {
    const kn_library_operand *operand = &staged->layout.operands[index];
    repack_shape shape = {0};
    int64_t count = 1;
    for (int i = 0; i < operand->rank; i++) {
        shape.size[i] = operand->size[i];
        shape.stride[i] = index == KN_RESULT ? kn_library_stride(operand, i) : operand->stride[i];
        shape.dense_size[i] = index == KN_RESULT ? operand->size[i] : operand->padded[i];
        count *= shape.dense_size[i];
    }
    const int64_t blocks =
        kn_ceil_div(count * (int64_t)kn_dtype_size(operand->dtype), COPY_THREADS * KN_VECTOR_BYTES);
    return kn_cu_check(kn_cu.cuLaunchKernel(staged->copiers[index], (unsigned)blocks, 1, 1,
                                            COPY_THREADS, 1, 1, 0, stream,
                                            (void *[]){&to, &from, &count, &shape}, NULL),
                       "launch a copy");
}

static CUdeviceptr address_of(const kn_library_operand *operand, const kn_cuda_call *call) {
    int64_t offset = operand->offset;
    if (operand->offset_parameter != KN_NO_PARAMETER)
        offset += (int64_t)call->parameters[operand->offset_parameter];
    return call->buffers[operand->buffer] + (CUdeviceptr)offset * kn_dtype_size(operand->dtype);
}

static kn_status launch(kn_cuda_routine *routine, const kn_cuda_call *call) {
    kn_staged *staged = (kn_staged *)routine;
    void *tensors[KN_OPERAND_COUNT] = {0};
    for (int i = 0; i < KN_OPERAND_COUNT; i++) {
        const kn_library_operand *operand = &staged->layout.operands[i];
        if (!operand->rank) continue;
        const CUdeviceptr place = i == KN_RESULT ? call->result : address_of(operand, call);
        const CUdeviceptr spare = call->workspace + staged->copy_offsets[i];
        if (operand->is_copied && i != KN_RESULT)
            KN_TRY(copy(staged, i, call->stream, spare, place));
        tensors[i] = kn_device_pointer(operand->is_copied ? spare : place);
    }
    KN_TRY(staged->compute(staged, call->stream, tensors, kn_device_pointer(call->workspace)));
    if (!staged->layout.operands[KN_RESULT].is_copied) return KN_OK;
    return copy(staged, KN_RESULT, call->stream, call->result,
                call->workspace + staged->copy_offsets[KN_RESULT]);
}

static kn_status plan_copy(kn_cuda *cuda, kn_staged *staged, int index) {
    const kn_library_operand *operand = &staged->layout.operands[index];
    staged->copy_offsets[index] = kn_round_up(staged->routine.workspace_bytes, KN_CUDA_ALIGNMENT);
    staged->routine.workspace_bytes =
        staged->copy_offsets[index] +
        (size_t)kn_padded_count(operand) * kn_dtype_size(operand->dtype);
    kn_text text = {0};
    kn_repack_source(operand->dtype, operand->rank, &text);
    const char *source = kn_text_string(&text);
    const kn_status status =
        text.failed ? KN_ERROR_MEMORY : kn_cuda_compile(cuda, &source, 1, &staged->copiers[index]);
    kn_text_free(&text);
    return status;
}

kn_status kn_finish_staged(kn_cuda *cuda, kn_staged *staged, kn_cuda_routine **routine) {
    staged->routine.result_instruction = staged->layout.epilogue.last;
    staged->routine.result_dtype = staged->layout.epilogue.dtype;
    staged->routine.launch = launch;
    for (int i = 0; i < KN_OPERAND_COUNT; i++) {
        const kn_status status =
            staged->layout.operands[i].is_copied ? plan_copy(cuda, staged, i) : KN_OK;
        if (status == KN_OK) continue;
        staged->routine.free(&staged->routine);
        return status;
    }
    *routine = &staged->routine;
    return KN_OK;
}
