/* Chooses the tiles of Hopper's attention kernels, divides registers and shared memory among their
 * warpgroups, and describes their tensors to the tensor memory accelerator. */
#include "backend/cuda/attention/hopper.h"

#include "backend/cuda/warp/wgmma.h"
#include "base/error.h"
#include "base/memory.h"

extern const char kn_cu_warpgroup[], kn_cu_hopper_arguments[], kn_cu_hopper_pipeline[],
    kn_cu_hopper_products[], kn_cu_hopper_forward[], kn_cu_hopper_query_gradient[],
    kn_cu_hopper_key_gradient[];

#define SHARED_BYTES (228 << 10) /* of a multiprocessor */
#define RESERVED_BYTES 1024      /* of those, for each block */
#define REGISTERS (1 << 16)
#define MOST_REGISTERS 232 /* of a consumer's thread */
#define FEWEST_REGISTERS 24
#define MOST_SLOTS 12
#define GROUP_ROWS 64
#define PANEL_COLUMNS 64
#define CHUNK_ELEMENTS 8
#define MAX_STRIDE ((int64_t)1 << 39)
#define SECTION_BYTES (16 << 20) /* of streamed tensors, that stay in the L2 cache */
#define MOST_WASTE 1.4           /* that a large tiling is worth */
#define LONG_ROW 2000            /* of keys, for which the forward pass takes LONG_STEP */
#define LONG_STEP 96

enum { Q, K, V, Y, LSE, DY };
enum { BATCH, HEAD, ROW, COLUMN };

static bool owns_keys(const kn_hopper_kernel *kernel) {
    return kernel->plain.pass == KN_ATTENTION_KEY_GRADIENT;
}

static bool finds_dq(const kn_hopper_kernel *kernel) {
    return kernel->plain.pass == KN_ATTENTION_QUERY_GRADIENT;
}

static int own_tiles(const kn_hopper_kernel *kernel) {
    return finds_dq(kernel) || kernel->plain.finds_dk ? 2 : 1;
}

static int row_bytes(const kn_hopper_kernel *kernel) {
    return 2 * (int)kn_round_up((size_t)kernel->plain.head, PANEL_COLUMNS);
}

/* Each slot also has two barriers, and an own one its task. */
static int bytes_outside_ring(const kn_hopper_kernel *kernel) {
    const kn_hopper_tiling *tiling = &kernel->tiling;
    const int rows = tiling->warpgroups * GROUP_ROWS, scratch = rows * 2 * PANEL_COLUMNS;
    return tiling->own_slots * (own_tiles(kernel) * rows * row_bytes(kernel) + 32) + scratch;
}

static int slot_bytes(const kn_hopper_kernel *kernel) {
    const int statistics = owns_keys(kernel) ? (int)sizeof(eight_statistics) / 8 : 0;
    return kernel->tiling.step * (row_bytes(kernel) + statistics) + 16;
}

int kn_hopper_slots(const kn_hopper_kernel *kernel) {
    const int room = SHARED_BYTES / kernel->tiling.resident_blocks - RESERVED_BYTES;
    return KN_MIN((room - bytes_outside_ring(kernel)) / slot_bytes(kernel), MOST_SLOTS);
}

int kn_hopper_shared_bytes(const kn_hopper_kernel *kernel) {
    return bytes_outside_ring(kernel) + kn_hopper_slots(kernel) * slot_bytes(kernel);
}

size_t kn_hopper_workspace_bytes(const kn_claim *claim) {
    if (claim->kind != KN_CLAIM_ATTENTION_GRADIENT) return 0;
    const int64_t *dims = claim->tensors[Q].dims;
    const size_t queries = kn_round_up((size_t)dims[ROW] + STATISTICS_MARGIN, GROUP_ROWS);
    return (size_t)(dims[BATCH] * dims[HEAD]) * queries / 8 * sizeof(eight_statistics);
}

/* All but lse, the bias and dropout's bits go in chunks of 16 bytes. */
static bool goes_in_chunks(const kn_claim *claim, int index) {
    const kn_attention_extras extras = kn_claimed_attention_extras(claim);
    return claim->tensors[index].rank == 4 &&
           (index == Q || (index != extras.bias && index != extras.kept));
}

static bool has_aligned_rows(const kn_claim_tensor *tensor) {
    for (int axis = BATCH; axis <= ROW; axis++) {
        const int64_t stride = tensor->strides[axis];
        if (stride < 0 || stride >= MAX_STRIDE || stride % CHUNK_ELEMENTS) return false;
    }
    return tensor->strides[COLUMN] == 1 && tensor->dims[COLUMN] % CHUNK_ELEMENTS == 0 &&
           tensor->offset % CHUNK_ELEMENTS == 0 && (tensor->strides[ROW] || tensor->dims[ROW] == 1);
}

bool kn_hopper_may_be_misaligned(const kn_claim *claim) {
    for (int i = 0; i < claim->input_count + claim->output_count; i++) {
        if (goes_in_chunks(claim, i) && claim->tensors[i].offset_parameter != KN_NO_PARAMETER)
            return true;
    }
    return false;
}

bool kn_hopper_is_aligned(const attention_arguments *arguments) {
    const attention_arguments *a = arguments;
    const attention_tensor *const tensors[] = {&a->q,  &a->k,  &a->v,  &a->y,
                                               &a->dy, &a->dq, &a->dk, &a->dv};
    for (size_t i = 0; i < KN_COUNT_OF(tensors); i++)
        if ((uintptr_t)tensors[i]->data % 16) return false;
    return true;
}

/* The large tiling is faster where the lengths fill it. The small one leaves more registers. */
typedef struct hopper_choices {
    kn_hopper_tiling large, small;
} hopper_choices;

/* For heads of up to 64, 128 and 256 elements. */
static const hopper_choices forward_choices[] = {
    {{4, 64, 2, 1, false, false}, {1, 64, 2, 2, true, false}},
    {{2, 128, 2, 1, true, true}, {2, 64, 2, 1, true, true}},
    {{2, 64, 1, 1, true, true}, {2, 64, 1, 1, false, false}}};
static const hopper_choices backward_choices[] = {
    {{2, 128, 2, 1, false, false}, {1, 64, 2, 2, false, false}},
    {{2, 64, 2, 1, false, true}, {2, 64, 2, 1, false, true}},
    {{2, 32, 1, 1, false, false}, {2, 32, 1, 1, false, false}}};

/* How many scores of a head the tiles cover, whether or not they exist. */
static double covered_scores(const kn_hopper_tiling *tiling, int64_t own_rows, int64_t other_rows) {
    return (double)kn_round_up((size_t)own_rows, (size_t)tiling->warpgroups * GROUP_ROWS) *
           (double)kn_round_up((size_t)other_rows, (size_t)tiling->step);
}

static kn_hopper_kernel choose_tiling(const kn_attention_kernel *plain, const kn_claim *claim,
                                      const kn_cuda_target *target) {
    const int width = (plain->head > 64) + (plain->head > 128);
    const bool is_forward = plain->pass == KN_ATTENTION_FORWARD;
    const hopper_choices *choice = &(is_forward ? forward_choices : backward_choices)[width];
    kn_hopper_kernel kernel = {*plain, choice->large};
    const int64_t *own = claim->tensors[owns_keys(&kernel) ? K : Q].dims;
    const int64_t other_rows = claim->tensors[owns_keys(&kernel) ? Q : K].dims[ROW];
    const int64_t tasks = own[BATCH] * own[HEAD] *
                          kn_ceil_div(own[ROW], (int64_t)choice->large.warpgroups * GROUP_ROWS);
    const bool has_extras = plain->has_bias || plain->has_dropout || plain->has_softcap;
    const bool has_spare_registers = is_forward && width == 0;
    const bool wastes = covered_scores(&choice->large, own[ROW], other_rows) >
                        MOST_WASTE * covered_scores(&choice->small, own[ROW], other_rows);
    const bool idles = width == 0 && 4 * tasks < 3 * (int64_t)target->multiprocessors;
    const kn_attention_band band = kn_claimed_attention_band(claim);
    if (wastes || idles || (has_extras && !has_spare_registers))
        kernel.tiling = choice->small;
    else if (has_spare_registers && !has_extras &&
             KN_MIN(band.before + band.after, other_rows) >= LONG_ROW)
        kernel.tiling.step = LONG_STEP;
    if (plain->finds_dv && !plain->finds_dk) kernel.tiling.step *= 2; /* with half the own tiles */
    return kernel;
}

bool kn_hopper_plan(const kn_claim *claim, const kn_cuda_target *target,
                    const kn_attention_kernel *plain, int count, kn_hopper_kernel *kernels) {
    if (!target->has_wgmma || target->max_shared_bytes < SHARED_BYTES - RESERVED_BYTES)
        return false;
    if (plain->format != KN_WARP_F16 && plain->format != KN_WARP_BF16) return false;
    if (plain->has_bias && !plain->has_key_bias) return false;
    if (!((float)claim->settings[KN_ATTENTION_SCALE] > 0)) return false;
    for (int i = 0; i < claim->input_count + claim->output_count; i++)
        if (goes_in_chunks(claim, i) && !has_aligned_rows(&claim->tensors[i])) return false;
    for (int i = 0; i < count; i++) kernels[i] = choose_tiling(&plain[i], claim, target);
    return true;
}

void kn_hopper_source(const kn_hopper_kernel *kernel, kn_text *source) {
    const char *const passes[] = {[KN_ATTENTION_FORWARD] = kn_cu_hopper_forward,
                                  [KN_ATTENTION_QUERY_GRADIENT] = kn_cu_hopper_query_gradient,
                                  [KN_ATTENTION_KEY_GRADIENT] = kn_cu_hopper_key_gradient};
    const kn_hopper_tiling *tiling = &kernel->tiling;
    const int groups = tiling->warpgroups, threads = kn_hopper_threads(kernel);
    /* Registers come in eights. All start with the same number, and the producer gives some up. */
    const int at_start =
        KN_MIN(REGISTERS / tiling->resident_blocks / threads, MOST_REGISTERS) / 8 * 8;
    const int all = at_start * (groups + 1);
    const int consumer = KN_MIN((all - FEWEST_REGISTERS) / groups / 8 * 8, MOST_REGISTERS);
    const kn_warp_constant constants[] = {{"WARPS", threads / 32},
                                          {"WARPGROUPS", groups},
                                          {"STRIPS", 1},
                                          {"STEP", tiling->step},
                                          {"OWNS_KEYS", owns_keys(kernel)},
                                          {"OWN_TILES", own_tiles(kernel)},
                                          {"OWN_SLOTS", tiling->own_slots},
                                          {"SLOTS", kn_hopper_slots(kernel)},
                                          {"FINDS_DQ", finds_dq(kernel)},
                                          {"OVERLAPS", tiling->overlaps},
                                          {"TAKES_TURNS", tiling->takes_turns},
                                          {"RESIDENT_BLOCKS", tiling->resident_blocks},
                                          {"CONSUMER_REGISTERS", consumer},
                                          {"PRODUCER_REGISTERS", all - groups * consumer}};
    kn_begin_attention_source(&kernel->plain, constants, KN_COUNT_OF(constants), source);
    kn_text_append(source, "%s", kn_cu_warpgroup);
    const kn_wgmma products[] = {{"multiply_shared", tiling->step, false, false},
                                 {"multiply_registers", kernel->plain.head, true, true}};
    for (size_t i = 0; i < KN_COUNT_OF(products); i++)
        kn_write_wgmma(source, kernel->plain.format, &products[i]);
    kn_text_append(source, "%s%s%s%s", kn_cu_hopper_arguments, kn_cu_hopper_pipeline,
                   kn_cu_hopper_products, passes[kernel->plain.pass]);
}

/* An axis that is broadcast has one element, and then any stride will do. */
static kn_tensor_panels panels_of(const attention_arguments *a, const attention_tensor *tensor,
                                  int panel_rows) {
    const bool has_keys = tensor == &a->k || tensor == &a->v;
    const int sizes[] = {has_keys ? a->keys : a->queries, has_keys ? a->groups : a->heads,
                         a->batches};
    const int64_t strides[] = {tensor->row_stride, tensor->head_stride, tensor->batch_stride};
    kn_tensor_panels panels = {.data = tensor->data, .panel_rows = panel_rows};
    panels.sizes[0] =
        (uint64_t)(tensor == &a->q || tensor == &a->k ? a->key_width : a->value_width);
    for (int i = 0; i < 3; i++) {
        panels.sizes[i + 1] = strides[i] ? (uint64_t)sizes[i] : 1;
        panels.strides[i] = strides[i] ? (uint64_t)strides[i] : 2 * panels.sizes[0];
    }
    return panels;
}

static void divide_work(const kn_hopper_kernel *kernel, hopper_arguments *arguments) {
    const attention_arguments *a = &arguments->common;
    const int groups = (int)kn_ceil_div(owns_keys(kernel) ? a->keys : a->queries, GROUP_ROWS);
    const int heads = a->batches * (owns_keys(kernel) ? a->groups : a->heads);
    arguments->tiles = (int)kn_ceil_div(groups, kernel->tiling.warpgroups);
    arguments->tasks = heads * arguments->tiles;
    const int spare_groups = arguments->tiles * kernel->tiling.warpgroups - groups;
    arguments->padding = owns_keys(kernel) ? 0 : spare_groups * GROUP_ROWS;
    const int64_t streamed_rows = owns_keys(kernel) ? (int64_t)a->queries * a->group_heads
                                                    : kn_ceil_div(a->keys, a->group_heads);
    const int64_t head_bytes = 2 * streamed_rows * (a->key_width + a->value_width);
    const int64_t sections = kn_ceil_div(heads, KN_MAX(SECTION_BYTES / head_bytes, 1));
    arguments->section_heads = (int)kn_ceil_div(heads, sections);
}

kn_status kn_hopper_arguments(const kn_hopper_kernel *kernel, kn_tensor_map_encoder *encode,
                              hopper_arguments *arguments) {
    const attention_arguments *a = &arguments->common;
    const attention_tensor *const of_queries[] = {&a->q, &a->dy};
    const attention_tensor *const of_keys[] = {&a->k, &a->v};
    for (int i = 0; i < own_tiles(kernel); i++) {
        const kn_tensor_panels own =
            panels_of(a, (owns_keys(kernel) ? of_keys : of_queries)[i], GROUP_ROWS);
        KN_TRY(encode(&arguments->own[i], &own));
    }
    for (int i = 0; i < 2; i++) {
        const kn_tensor_panels streamed =
            panels_of(a, (owns_keys(kernel) ? of_queries : of_keys)[i], kernel->tiling.step);
        KN_TRY(encode(&arguments->streamed[i], &streamed));
    }
    divide_work(kernel, arguments);
    const kn_tensor_panels y = panels_of(a, &a->y, kernel->tiling.step);
    return finds_dq(kernel) ? encode(&arguments->y, &y) : KN_OK;
}

int kn_hopper_blocks(const kn_hopper_kernel *kernel, const hopper_arguments *arguments,
                     const kn_cuda_target *target) {
    return KN_MIN(arguments->tasks, target->multiprocessors * kernel->tiling.resident_blocks);
}
