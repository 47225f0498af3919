/* Chooses attention's tile sizes to fit the GPU's shared memory, joins the files of cu/ into one
 * source, and fills in the kernels' argument struct. */
#include "backend/cuda/attention/plan.h"

#include "backend/cuda/pointer.h"
#include "base/memory.h"

extern const char kn_cu_attention_arguments[], kn_cu_attention_common[], kn_cu_attention_tiles[],
    kn_cu_attention_products[], kn_cu_attention_forward[], kn_cu_attention_query_gradient[],
    kn_cu_attention_key_gradient[];

#define MAX_HEAD 256
#define MAX_JOINT_HEAD 128 /* for which one kernel has the registers to find both dk and dv */
#define LEAST_SHARED_BYTES (64 << 10) /* which every GPU from compute capability 7.0 on has */
#define MAX_ROWS (1 << 29) /* of all heads together, so that the kernels count in an int */

enum { Q, K, V, Y, LSE, DY };
enum { BATCH, HEAD, ROW, COLUMN };

static bool is_gradient(const kn_claim *claim) {
    return claim->kind == KN_CLAIM_ATTENTION_GRADIENT;
}

static bool has_f32_bias(const kn_claim *claim) {
    const int bias = kn_claimed_attention_extras(claim).bias;
    return bias && claim->tensors[bias].dtype == KN_F32;
}

static bool is_narrow(const kn_attention_kernel *kernel) {
    return kernel->format == KN_WARP_F16 || kernel->format == KN_WARP_BF16;
}

static int own_rows(const kn_attention_kernel *kernel) {
    return 16 * kernel->tiling.strips * kernel->tiling.warps;
}

int kn_attention_shared_bytes(const kn_attention_kernel *kernel) {
    const int row_bytes = kernel->head * (is_narrow(kernel) ? 2 : 4) + 16;
    const int own_tiles = kernel->pass == KN_ATTENTION_FORWARD ? 1 : 2, step = kernel->tiling.step;
    const int statistics =
        kernel->pass == KN_ATTENTION_KEY_GRADIENT ? 2 * step * (int)sizeof(row_statistics) : 0;
    return (own_tiles * own_rows(kernel) + 4 * step) * row_bytes + statistics;
}

int64_t kn_attention_blocks(const kn_attention_kernel *kernel, const kn_claim *claim) {
    const int64_t *dims = claim->tensors[kernel->pass == KN_ATTENTION_KEY_GRADIENT ? K : Q].dims;
    return dims[BATCH] * dims[HEAD] * kn_ceil_div(dims[ROW], own_rows(kernel));
}

size_t kn_attention_workspace_bytes(const kn_claim *claim) {
    const int64_t *dims = claim->tensors[Q].dims;
    return is_gradient(claim)
               ? (size_t)(dims[BATCH] * dims[HEAD] * dims[ROW]) * sizeof(row_statistics)
               : 0;
}

/* By pass: for heads of up to 64, 128 and 256 elements. */
static const kn_attention_tiling narrow_tilings[3][3] = {
    {{4, 2, 64, false, 2}, {4, 2, 32, false, 2}, {4, 1, 32, false, 2}},
    {{4, 1, 32, true, 4}, {4, 1, 32, true, 2}, {4, 1, 16, false, 2}},
    {{4, 2, 32, false, 2}, {4, 1, 32, true, 2}, {4, 1, 16, false, 2}}};
static const kn_attention_tiling wide_tilings[3][3] = {
    {{4, 2, 32, false, 2}, {4, 1, 32, false, 2}, {4, 1, 16, false, 1}},
    {{4, 2, 32, false, 2}, {4, 1, 16, false, 2}, {4, 1, 16, false, 1}},
    {{4, 2, 32, false, 2}, {4, 1, 16, false, 2}, {4, 1, 16, false, 1}}};

/* False if not even the smallest tiles fit. */
static bool choose_tiling(kn_attention_kernel *kernel, const kn_claim *claim,
                          const kn_cuda_target *target) {
    kn_attention_tiling *tiling = &kernel->tiling;
    *tiling = (is_narrow(kernel)
                   ? narrow_tilings
                   : wide_tilings)[kernel->pass][(kernel->head > 64) + (kernel->head > 128)];
    const int64_t rows =
        claim->tensors[kernel->pass == KN_ATTENTION_KEY_GRADIENT ? K : Q].dims[ROW];
    const bool is_small = kn_attention_blocks(kernel, claim) < 2 * target->multiprocessors;
    if (is_small || rows <= own_rows(kernel) / 2 || kernel->has_bias) tiling->strips = 1;
    if (kernel->has_bias) tiling->resident_blocks = 2;
    while (kn_attention_shared_bytes(kernel) > target->max_shared_bytes) {
        if (tiling->strips > 1)
            tiling->strips = 1;
        else if (tiling->step > 16)
            tiling->step /= 2;
        else if (tiling->warps > 1)
            tiling->warps /= 2;
        else
            return false;
    }
    return true;
}

static bool is_supported(const kn_claim *claim, const kn_cuda_target *target) {
    if (claim->kind != KN_CLAIM_ATTENTION && !is_gradient(claim)) return false;
    if (target->max_shared_bytes < LEAST_SHARED_BYTES) return false;
    const kn_claim_tensor *q = &claim->tensors[Q], *v = &claim->tensors[V];
    if (!kn_warp_has_format(q->dtype, target)) return false;
    const int lse = is_gradient(claim) ? LSE : claim->input_count + 1;
    const kn_attention_extras extras = kn_claimed_attention_extras(claim);
    for (int i = K; i < claim->input_count + claim->output_count; i++) {
        if (i == extras.kept) continue;
        const bool is_f32 = i == lse || (i == extras.bias && has_f32_bias(claim));
        if (claim->tensors[i].dtype != (is_f32 ? KN_F32 : q->dtype)) return false;
    }
    return q->dims[COLUMN] <= MAX_HEAD && v->dims[COLUMN] <= MAX_HEAD &&
           KN_MAX(q->dims[ROW], v->dims[ROW]) <= MAX_ROWS / (q->dims[BATCH] * q->dims[HEAD]);
}

/* On the others, three TF32 products take longer than one of f32. */
static bool has_fast_tf32(const kn_cuda_target *target) {
    return target->architecture == 80 || target->architecture == 90 || target->architecture == 100;
}

int kn_attention_plan(const kn_claim *claim, const kn_cuda_target *target, bool allows_tf32,
                      kn_attention_kernel kernels[KN_ATTENTION_MAX_KERNELS]) {
    if (!is_supported(claim, target)) return 0;
    const kn_claim_tensor *q = &claim->tensors[Q], *v = &claim->tensors[V];
    const int head = (int)kn_round_up((size_t)KN_MAX(q->dims[COLUMN], v->dims[COLUMN]), 16);
    const int count = !is_gradient(claim) ? 1 : head <= MAX_JOINT_HEAD ? 2 : 3;
    const kn_attention_extras extras = kn_claimed_attention_extras(claim);
    const bool splits_operands = q->dtype == KN_F32 && !allows_tf32 && has_fast_tf32(target);
    for (int i = 0; i < count; i++) {
        kernels[i] = (kn_attention_kernel){
            .pass = !is_gradient(claim) ? KN_ATTENTION_FORWARD
                    : i == 0            ? KN_ATTENTION_QUERY_GRADIENT
                                        : KN_ATTENTION_KEY_GRADIENT,
            .format = kn_warp_format_of(q->dtype, target, allows_tf32 || splits_operands),
            .splits_operands = splits_operands,
            .head = head,
            .has_bias = extras.bias != 0,
            .has_f32_bias = has_f32_bias(claim),
            .has_key_bias = extras.bias && claim->tensors[extras.bias].strides[ROW] == 0,
            .has_dropout = extras.kept != 0,
            .has_softcap = claim->settings[KN_ATTENTION_SOFTCAP] > 0,
            .finds_dk = i == 1,
            .finds_dv = i > 0 && i == count - 1};
        if (!choose_tiling(&kernels[i], claim, target)) return 0;
    }
    return count;
}

void kn_begin_attention_source(const kn_attention_kernel *kernel, const kn_warp_constant *tiling,
                               size_t count, kn_text *source) {
    const kn_warp_constant features[] = {{"HEAD", kernel->head},
                                         {"HAS_BIAS", kernel->has_bias},
                                         {"HAS_F32_BIAS", kernel->has_f32_bias},
                                         {"HAS_KEY_BIAS", kernel->has_key_bias},
                                         {"HAS_DROPOUT", kernel->has_dropout},
                                         {"HAS_SOFTCAP", kernel->has_softcap},
                                         {"FINDS_DK", kernel->finds_dk},
                                         {"FINDS_DV", kernel->finds_dv}};
    kn_define_warp_constants(source, features, KN_COUNT_OF(features));
    kn_begin_warp_source(source, kernel->format, tiling, count);
    kn_text_append(source, "%s%s", kn_cu_attention_arguments, kn_cu_attention_common);
}

void kn_attention_source(const kn_attention_kernel *kernel, kn_text *source) {
    const char *const passes[] = {[KN_ATTENTION_FORWARD] = kn_cu_attention_forward,
                                  [KN_ATTENTION_QUERY_GRADIENT] = kn_cu_attention_query_gradient,
                                  [KN_ATTENTION_KEY_GRADIENT] = kn_cu_attention_key_gradient};
    const kn_attention_tiling *tiling = &kernel->tiling;
    const kn_warp_constant constants[] = {{"WARPS", tiling->warps},
                                          {"STRIPS", tiling->strips},
                                          {"STEP", tiling->step},
                                          {"SPLITS_OPERANDS", kernel->splits_operands},
                                          {"KEEPS_FRAGMENTS", tiling->keeps_fragments},
                                          {"RESIDENT_BLOCKS", tiling->resident_blocks}};
    kn_begin_attention_source(kernel, constants, KN_COUNT_OF(constants), source);
    kn_text_append(source, "%s%s%s", kn_cu_attention_tiles, kn_cu_attention_products,
                   passes[kernel->pass]);
}

static attention_tensor tensor_at(const kn_claim_tensor *tensor, uint64_t address,
                                  const uint64_t *parameters) {
    const int64_t bytes = (int64_t)kn_dtype_size(tensor->dtype), *strides = tensor->strides;
    return (attention_tensor){kn_claim_address(tensor, address, parameters), strides[BATCH] * bytes,
                              strides[HEAD] * bytes, strides[ROW] * bytes,
                              tensor->rank > COLUMN ? strides[COLUMN] * bytes : 0};
}

attention_arguments kn_attention_arguments(const kn_claim *claim, const uint64_t *addresses,
                                           const uint64_t *parameters, uint64_t workspace) {
    const int64_t *q = claim->tensors[Q].dims, *v = claim->tensors[V].dims;
    const kn_attention_extras extras = kn_claimed_attention_extras(claim);
    const kn_attention_band band = kn_claimed_attention_band(claim);
    attention_arguments a = {.statistics = kn_device_pointer(workspace),
                             .batches = (int)q[BATCH],
                             .heads = (int)q[HEAD],
                             .groups = (int)v[HEAD],
                             .group_heads = (int)(q[HEAD] / v[HEAD]),
                             .queries = (int)q[ROW],
                             .keys = (int)v[ROW],
                             .key_width = (int)q[COLUMN],
                             .value_width = (int)v[COLUMN],
                             .before = (int)band.before,
                             .after = (int)band.after,
                             .scale = (float)claim->settings[KN_ATTENTION_SCALE],
                             .softcap = (float)claim->settings[KN_ATTENTION_SOFTCAP],
                             .kept_scale = (float)extras.kept_scale};
    attention_tensor *const forward[] = {&a.q, &a.k, &a.v, &a.bias, &a.kept, &a.y, &a.lse, NULL};
    attention_tensor *const gradient[] = {&a.q,    &a.k,    &a.v,  &a.y,  &a.lse, &a.dy,
                                          &a.bias, &a.kept, &a.dq, &a.dk, &a.dv,  NULL};
    int next = 0;
    for (attention_tensor *const *to = is_gradient(claim) ? gradient : forward; *to; to++) {
        if ((*to == &a.bias && !extras.bias) || (*to == &a.kept && !extras.kept)) continue;
        **to = tensor_at(&claim->tensors[next], addresses[next], parameters);
        next++;
    }
    return a;
}
