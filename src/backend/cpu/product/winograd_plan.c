/* Chooses by a cost model whether a convolution uses Winograd's method, and then its cache blocking
 * and scratch memory. */
#include "backend/cpu/product/winograd.h"

#include "backend/cpu/product/contraction.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

#define MIN_CHANNELS 16

/* Cycles to transform a vector of squares, and the share of the direct time that must be beaten. */
#define IMAGE_CYCLES 130.0
#define TAPS_CYCLES 70.0
#define WORTHWHILE_SHARE 0.8

#define DEPTH_BLOCK 64
#define COLUMN_BLOCK 64
#define ROW_BLOCK 36
#define WIDE_BLOCK KN_MAX_WINOGRAD_COLUMNS

/* Points of a larger operand would come from memory, which costs as much as making them again. */
#define MAX_SHARED_BYTES (INT64_C(4) << 20)

/* Fetching points from another core's cache costs several times as much as making them. So many
 * threads share an operand only if each has so many tasks, which then find it in their own cache.
 */
#define FEW_THREADS 2
#define MIN_SHARING_TASKS 4

/* A weight gradient with few results is split along its tiles, to give the threads work. */
#define SPLIT_RESULTS 131072
#define MIN_SPLIT_BLOCKS 2

static bool is_enabled(void) {
    const char *setting = getenv("KILN_CPU_WINOGRAD");
    return !setting || strcmp(setting, "0") != 0;
}

static bool has_suitable_shape(const kn_kernel *kernel) {
    const kn_conv_shape *conv = &kernel->conv;
    for (int axis = 1; axis < 3; axis++) {
        if (conv->kernel_size[axis] != KN_TAPS_SIDE || conv->stride[axis] != 1) return false;
    }
    const bool is_flat = conv->kernel_size[0] == 1 && conv->stride[0] == 1 &&
                         conv->padding[0] == 0 && conv->input_size[0] == conv->output_size[0];
    return is_flat && kernel->product_dtype == KN_F32 && conv->groups == 1 &&
           KN_MIN(conv->input_channels, conv->output_channels) >= MIN_CHANNELS;
}

static kn_winograd describe(const kn_kernel *kernel) {
    const kn_conv_shape *conv = &kernel->conv;
    const bool gives_input = kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT;
    const int64_t *size = gives_input ? conv->input_size : conv->output_size;
    kn_winograd w = {.depth = gives_input ? conv->output_channels : conv->input_channels,
                     .columns = gives_input ? conv->input_channels : conv->output_channels};
    kn_position_run whole[2], cut[2];
    for (int axis = 0; axis < 2; axis++) {
        /* With dilation, so many tiles interleave, and all count as whole. */
        const int64_t dilation = conv->dilation[1 + axis];
        const int64_t tiles = dilation * kn_ceil_div(size[1 + axis], KN_TILE_SIDE * dilation);
        if (tiles > size[1 + axis]) return (kn_winograd){0};
        whole[axis] = (kn_position_run){0, dilation == 1 ? size[1 + axis] / KN_TILE_SIDE : tiles};
        cut[axis] = (kn_position_run){whole[axis].count, tiles - whole[axis].count};
    }
    for (int kind = 0; kind < KN_TILE_KINDS; kind++) {
        const bool is_narrow = kind == KN_NARROW_TILES || kind == KN_CORNER_TILES;
        const bool is_low = kind == KN_LOW_TILES || kind == KN_CORNER_TILES;
        const kn_tile_run run = {w.rows, is_low ? cut[0] : whole[0], is_narrow ? cut[1] : whole[1]};
        w.tile_runs[kind] = run;
        w.rows += conv->batch * size[0] * run.down.count * run.across.count;
    }
    if (kernel->kind == KN_KERNEL_CONV_WEIGHT_GRADIENT) {
        w.depth = w.rows;
        w.rows = conv->output_channels;
        w.columns = conv->input_channels;
    }
    return w;
}

/* Both times are for vectors of one lane. */
static double winograd_cycles(const kn_kernel *kernel, const kn_winograd *w) {
    const kn_conv_shape *conv = &kernel->conv;
    const double inputs = (double)conv->input_channels, outputs = (double)conv->output_channels;
    const double tiles =
        (double)(kernel->kind == KN_KERNEL_CONV_WEIGHT_GRADIENT ? w->depth : w->rows);
    return inputs * outputs * (tiles * KN_POINTS / 2 + TAPS_CYCLES) +
           tiles * (inputs + outputs) * IMAGE_CYCLES;
}

static double direct_cycles(const kn_kernel *kernel) {
    const kn_conv_shape *conv = &kernel->conv;
    const int64_t *size =
        kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT ? conv->input_size : conv->output_size;
    return (double)(conv->batch * size[0] * size[1] * size[2]) * (double)conv->input_channels *
           (double)conv->output_channels * KN_TAPS_SIDE * KN_TAPS_SIDE / 2;
}

static void cut_depth(kn_winograd *w, bool gives_weight, int lanes) {
    w->depth_block = kn_even_piece(w->depth, DEPTH_BLOCK, gives_weight ? 1 : lanes);
    const int64_t blocks = kn_ceil_div(w->depth, w->depth_block);
    const int64_t splits =
        KN_MIN(blocks / MIN_SPLIT_BLOCKS, SPLIT_RESULTS / (w->rows * w->columns));
    w->split_blocks = kn_ceil_div(blocks, gives_weight ? KN_MAX(1, splits) : 1);
    w->splits = kn_ceil_div(blocks, w->split_blocks);
}

static bool can_share(int64_t depth, int64_t width) {
    return depth * width <= MAX_SHARED_BYTES / (int64_t)sizeof(float) / KN_POINTS;
}

static int64_t task_count(const kn_winograd *w) {
    return w->splits * kn_ceil_div(w->rows, w->row_block) *
           kn_ceil_div(w->columns, w->column_block);
}

static void cut_results(kn_winograd *w, bool gives_weight, int lanes) {
    const bool fits_left = can_share(w->depth, w->rows),
               fits_right = can_share(w->depth, w->columns);
    /* Kept weights need blocks of whole panels, and NEON's have 16 columns. */
    const int64_t row_step = gives_weight ? lanes : 6, column_step = KN_MAX(2 * (int64_t)lanes, 16);
    /* An operand that each task transforms for itself needs a wide partner to repay that. */
    w->row_block =
        kn_even_piece(w->rows, fits_right && !gives_weight ? ROW_BLOCK : WIDE_BLOCK, row_step);
    w->column_block = kn_even_piece(w->columns, fits_left ? COLUMN_BLOCK : WIDE_BLOCK, column_step);
    while (!kn_is_balanced(task_count(w), w->threads)) {
        if (w->column_block > column_step && w->row_block < w->column_block)
            w->column_block = kn_even_piece(w->columns, w->column_block - column_step, column_step);
        else if (w->row_block > 2 * row_step)
            w->row_block = kn_even_piece(w->rows, w->row_block - row_step, row_step);
        else if (w->column_block > column_step)
            w->column_block = kn_even_piece(w->columns, w->column_block - column_step, column_step);
        else
            break;
    }
    const bool shares =
        w->threads <= FEW_THREADS || task_count(w) >= MIN_SHARING_TASKS * (int64_t)w->threads;
    w->left.is_shared = shares && fits_left && w->columns > w->column_block;
    w->right.is_shared = shares && fits_right && w->rows > w->row_block;
}

static size_t take(uint64_t *bytes, int64_t floats) {
    const size_t at = (size_t)*bytes;
    *bytes += kn_aligned_bytes(floats, sizeof(float));
    return at;
}

/* An odd number of cache lines between the points spreads them over the cache's sets. */
static void place(kn_winograd_operand *operand, int64_t floats, int64_t blocks, uint64_t *scratch,
                  uint64_t *shared) {
    const int64_t line = KN_ALIGNMENT / sizeof(float);
    operand->point_stride = (kn_ceil_div(floats, line) | 1) * line;
    const int64_t block = KN_PLANES * operand->point_stride;
    operand->at = operand->is_shared ? take(shared, blocks * block) : take(scratch, block);
}

static void reserve_memory(kn_winograd *w, kn_cpu_kernel *plan) {
    uint64_t scratch = plan->program.scratch_bytes, shared = 0;
    if (w->is_staged) take(&shared, w->splits * plan->kernel->count + KN_BLOCK);
    const int64_t layers = kn_ceil_div(w->depth, w->depth_block);
    const int64_t panel =
        KN_MIN((int64_t)plan->isa->lanes * plan->isa->panel_vectors, w->column_block);
    place(&w->left, w->row_block * w->depth_block, layers * kn_ceil_div(w->rows, w->row_block),
          &scratch, &shared);
    place(&w->right, w->depth_block * kn_ceil_div(w->column_block, panel) * panel,
          layers * kn_ceil_div(w->columns, w->column_block), &scratch, &shared);
    place(&w->sums, w->row_block * w->column_block, 1, &scratch, &shared);
    w->taps_at = take(&scratch, w->column_block * KN_TAPS_SIDE * KN_TAPS_SIDE * KN_GATHERED_DEPTH);
    w->pixels_at = take(&scratch, w->column_block * KN_TILE_SIDE * KN_TILE_SIDE + KN_BLOCK);
    w->patch_at = take(&scratch, KN_POINTS * KN_MAX(w->column_block, KN_GATHERED_DEPTH));
    plan->scratch_bytes = KN_MAX(plan->scratch_bytes, (size_t)scratch);
    plan->shared_bytes = KN_MAX(plan->shared_bytes, shared);
}

kn_status kn_plan_winograd(kn_cpu_kernel *plan) {
    const kn_kernel *kernel = plan->kernel;
    if (!has_suitable_shape(kernel) || !is_enabled()) return KN_OK;
    kn_winograd w = describe(kernel);
    const double cycles = winograd_cycles(kernel, &w);
    if (!w.rows || cycles > WORTHWHILE_SHARE * direct_cycles(kernel)) return KN_OK;
    const bool gives_weight = kernel->kind == KN_KERNEL_CONV_WEIGHT_GRADIENT;
    w.threads = kn_plan_threads(plan, cycles / plan->isa->lanes);
    cut_depth(&w, gives_weight, plan->isa->lanes);
    cut_results(&w, gives_weight, plan->isa->lanes);
    /* The epilogue is slow on short runs of positions. */
    const bool has_long_runs =
        w.column_block >= w.columns && (gives_weight || kernel->conv.dilation[2] == 1);
    w.is_staged = w.splits > 1 || !(has_long_runs || kn_only_stores_product(kernel));
    reserve_memory(&w, plan);
    plan->run = kn_winograd_run;
    plan->winograd = kn_alloc_copy(&w, 1, sizeof w);
    return plan->winograd ? KN_OK : KN_ERROR_MEMORY;
}
