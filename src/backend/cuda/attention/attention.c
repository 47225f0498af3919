/* Compiles and launches the kernels that plan.c and hopper.c choose, as the routine of
 * KN_CLAIM_ATTENTION and of its gradient. */
#include "backend/cuda/attention/attention.h"

#include "backend/cuda/attention/hopper.h"
#include "backend/cuda/pointer.h"
#include "backend/cuda/warp/load.h"
#include "base/memory.h"

#define WIDE_HEAD 128
#define FEW_KEYS 1024

typedef struct attention {
    kn_cuda_routine routine;
    const kn_claim *claim;
    const kn_cuda *cuda;
    int count;
    bool has_hopper_kernels;
    kn_attention_kernel kernels[KN_ATTENTION_MAX_KERNELS];
    kn_hopper_kernel hopper_kernels[KN_ATTENTION_MAX_KERNELS];
    /* Hopper's if there are any, and then the others if they may be needed. */
    CUfunction functions[2 * KN_ATTENTION_MAX_KERNELS];
} attention;

/* `starts_early` asks for programmatic dependent launch. */
static kn_status queue(CUfunction function, int64_t blocks, int threads, int shared_bytes,
                       bool starts_early, CUstream stream, void *arguments) {
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    const CUlaunchConfig shape = {(unsigned)blocks,       1,      1,      (unsigned)threads, 1, 1,
                                  (unsigned)shared_bytes, stream, &early, starts_early};
    return kn_cu_check(kn_cu.cuLaunchKernelEx(&shape, function, &arguments, NULL),
                       "launch attention");
}

static kn_status encode_map(tensor_map *map, const kn_tensor_panels *panels) {
    const cuuint32_t box[] = {64, (cuuint32_t)panels->panel_rows, 1, 1}, steps[] = {1, 1, 1, 1};
    return kn_cu_check(kn_cu.cuTensorMapEncodeTiled(
                           (CUtensorMap *)map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, panels->data,
                           panels->sizes, panels->strides, box, steps,
                           CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                       "describe a tensor of attention");
}

static kn_status launch_on_hopper(const attention *self, const attention_arguments *common,
                                  const kn_cuda_call *call) {
    hopper_arguments arguments = {.common = *common, .counter = kn_device_pointer(call->counters)};
    for (int i = 0; i < self->count; i++) {
        const kn_hopper_kernel *kernel = &self->hopper_kernels[i];
        KN_TRY(kn_hopper_arguments(kernel, encode_map, &arguments));
        KN_TRY(queue(self->functions[i], kn_hopper_blocks(kernel, &arguments, &self->cuda->target),
                     kn_hopper_threads(kernel), kn_hopper_shared_bytes(kernel),
                     self->cuda->overlaps_launches, call->stream, &arguments));
    }
    return KN_OK;
}

static kn_status launch(kn_cuda_routine *routine, const kn_cuda_call *call) {
    const attention *self = (attention *)routine;
    const kn_claim *claim = self->claim;
    uint64_t addresses[KN_MAX_CLAIM_TENSORS] = {0};
    kn_find_claim_buffers(claim, call, addresses);
    attention_arguments arguments =
        kn_attention_arguments(claim, addresses, call->parameters, call->workspace);
    if (self->has_hopper_kernels && kn_hopper_is_aligned(&arguments))
        return launch_on_hopper(self, &arguments, call);
    const CUfunction *functions = self->functions + (self->has_hopper_kernels ? self->count : 0);
    for (int i = 0; i < self->count; i++) {
        const kn_attention_kernel *kernel = &self->kernels[i];
        KN_TRY(queue(functions[i], kn_attention_blocks(kernel, claim), 32 * kernel->tiling.warps,
                     kn_attention_shared_bytes(kernel), false, call->stream, &arguments));
    }
    return KN_OK;
}

static void free_attention(kn_cuda_routine *routine) {
    kn_free(routine);
}

static kn_status compile(kn_cuda *cuda, const kn_kernel *kernel, attention *self) {
    self->has_hopper_kernels = kn_cu.cuTensorMapEncodeTiled &&
                               kn_hopper_plan(self->claim, &self->cuda->target, self->kernels,
                                              self->count, self->hopper_kernels);
    const bool needs_plain = !self->has_hopper_kernels || kn_hopper_may_be_misaligned(self->claim);
    kn_text texts[KN_COUNT_OF(self->functions)] = {0};
    int count = 0;
    for (int i = 0; self->has_hopper_kernels && i < self->count; i++)
        kn_hopper_source(&self->hopper_kernels[i], &texts[count++]);
    for (int i = 0; needs_plain && i < self->count; i++)
        kn_attention_source(&self->kernels[i], &texts[count++]);
    return kn_load_warp_kernels(cuda, kernel, texts, count, self->functions);
}

/* Wide heads of f32 leave a multiprocessor room for only a few warps. With few keys, separate
 * matmuls are faster and their scores are small. */
static bool is_faster_as_matmuls(const kn_claim *claim) {
    const kn_claim_tensor *keys = &claim->tensors[1];
    return keys->dtype == KN_F32 && keys->dims[3] > WIDE_HEAD && keys->dims[2] <= FEW_KEYS;
}

bool kn_cuda_claims_attention(const kn_cuda *cuda, const kn_claim *claim) {
    kn_attention_kernel kernels[KN_ATTENTION_MAX_KERNELS];
    return kn_attention_plan(claim, &cuda->target, false, kernels) > 0 &&
           !is_faster_as_matmuls(claim);
}

kn_status kn_cuda_attention_routine(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                                    kn_cuda_routine **routine) {
    attention *self = kn_alloc(1, sizeof *self);
    if (!self) return KN_ERROR_MEMORY;
    self->claim = kernel->claim;
    self->cuda = cuda;
    self->count = kn_attention_plan(self->claim, &cuda->target, allows_tf32, self->kernels);
    const kn_status status = self->count
                                 ? compile(cuda, kernel, self)
                                 : kn_fail(KN_ERROR_UNSUPPORTED, "no routine runs this claim");
    if (status != KN_OK) {
        kn_free(self);
        return status;
    }
    const size_t plain_bytes = kn_attention_workspace_bytes(self->claim);
    self->routine = (kn_cuda_routine){
        .name = kn_kernel_kind_name(kernel),
        .workspace_bytes = self->has_hopper_kernels
                               ? KN_MAX(plain_bytes, kn_hopper_workspace_bytes(self->claim))
                               : plain_bytes,
        .counter_count = self->has_hopper_kernels,
        .launch = launch,
        .free = free_attention};
    *routine = &self->routine;
    return KN_OK;
}
