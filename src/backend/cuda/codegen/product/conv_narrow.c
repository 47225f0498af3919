/* Writes depthwise and small-group convolutions as direct sums in registers; cu/narrow_*.cu are the
 * templates, and narrow_window.cu explains the terms. */
#include "backend/cuda/codegen/product/product.h"

#define MOST_SOURCE_CHANNELS 8 /* of a group */
#define MOST_GROUP_WEIGHTS 128 /* for one tap */
#define MOST_TAPS_AT_ONCE 8
#define MOST_RUN 8
#define MOST_SUMS 64            /* of a thread in a weight gradient */
#define MOST_WINDOW 64          /* values in a thread's registers */
#define MOST_STAGED_BYTES 40960 /* of weights in shared memory */
#define STAGED_PADDING 4        /* as in cu/narrow_conv.cu */
#define LEAST_RUNS_OF_A_WORKER 4
#define MOST_ROUNDS 4

typedef struct narrow_layout {
    bool is_input_gradient, is_depthwise;
    int64_t sources, destinations; /* channels of a group */
    int64_t taps, line_taps;       /* all, and the most along x that reach one result */
    int64_t lines, extent;         /* of the destination: `extent` is along x */
    int64_t phases, advance, packs;
    int width, source_width, taps_at_once, run, lanes;
} narrow_layout;

static size_t staged_bytes(const kn_kernel *kernel, const narrow_layout *layout, int lanes) {
    return (size_t)(layout->taps * layout->sources * (lanes * layout->width + STAGED_PADDING)) *
           kn_dtype_size(kn_compute_dtype(kernel->product_dtype));
}

static narrow_layout measure(const kn_kernel *kernel) {
    const kn_conv_shape *shape = &kernel->conv;
    const bool is_input_gradient = kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT;
    const int64_t inputs = shape->input_channels / shape->groups;
    const int64_t outputs = shape->output_channels / shape->groups;
    const int64_t *size = is_input_gradient ? shape->input_size : shape->output_size;
    const int64_t period = kn_tap_period(shape, 2);
    const int64_t spacing = kn_tap_spacing(shape, 2);
    narrow_layout layout = {
        .is_input_gradient = is_input_gradient,
        .is_depthwise = inputs == 1 && outputs == 1,
        .sources = is_input_gradient ? outputs : inputs,
        .destinations = is_input_gradient ? inputs : outputs,
        .taps = shape->kernel_size[0] * shape->kernel_size[1] * shape->kernel_size[2],
        .line_taps = kn_ceil_div(shape->kernel_size[2], is_input_gradient ? period : 1),
        .lines = shape->batch * size[0] * size[1],
        .extent = size[2],
        .phases = KN_MIN(is_input_gradient ? shape->stride[2] * spacing : spacing, size[2]),
        .advance = is_input_gradient ? 1 : period};
    const int most = kernel->product_dtype == KN_F64 ? 2 : 4;
    layout.width =
        kn_cuda_common_width(layout.is_depthwise ? shape->groups : layout.destinations, most);
    layout.source_width =
        layout.is_depthwise ? layout.width : kn_cuda_common_width(layout.sources, most);
    layout.packs = shape->groups * layout.destinations / layout.width;
    layout.taps_at_once =
        (int)kn_ceil_div(layout.line_taps, kn_ceil_div(layout.line_taps, MOST_TAPS_AT_ONCE));
    return layout;
}

bool kn_cuda_has_narrow_groups(const kn_kernel *kernel) {
    if (!kn_is_conv(kernel) || kernel->conv.groups == 1) return false;
    const narrow_layout layout = measure(kernel);
    return KN_MIN(layout.sources, layout.destinations) <= MOST_SOURCE_CHANNELS &&
           layout.sources * layout.destinations <= MOST_GROUP_WEIGHTS &&
           (kernel->kind == KN_KERNEL_CONV_WEIGHT_GRADIENT ||
            staged_bytes(kernel, &layout, 1) <= MOST_STAGED_BYTES);
}

static int64_t runs_in_line(const narrow_layout *layout) {
    return kn_ceil_div(layout->extent, layout->phases * layout->run);
}

static int64_t runs_of(const narrow_layout *layout) {
    return layout->lines * layout->phases * runs_in_line(layout);
}

/* Long runs reuse more of their window, and short ones keep more threads busy. */
static void choose_run(narrow_layout *layout, int64_t least_runs) {
    for (layout->run = MOST_RUN; layout->run > 1; layout->run /= 2) {
        const int64_t window = (layout->run - 1) * layout->advance + layout->taps_at_once;
        const int64_t covered = runs_in_line(layout) * layout->phases * layout->run;
        if (window * layout->source_width <= MOST_WINDOW && 4 * covered <= 5 * layout->extent &&
            runs_of(layout) >= least_runs)
            break;
    }
}

static int64_t write_window(kn_cuda_code *code, narrow_layout *layout, int most_lanes) {
    const int64_t strips = kn_ceil_div(layout->packs, most_lanes);
    layout->lanes = (int)kn_ceil_div(layout->packs, strips);
    kn_cuda_write_conv_geometry(code);
    kn_cuda_define(code, "IS_INPUT_GRADIENT", layout->is_input_gradient);
    kn_cuda_define(code, "IS_DEPTHWISE", layout->is_depthwise);
    kn_cuda_define(code, "IS_BF16", code->source.kernel->product_dtype == KN_BF16);
    kn_cuda_define(code, "CHANNELS", layout->width);
    kn_cuda_define(code, "SOURCE_CHANNELS", layout->source_width);
    kn_cuda_define(code, "GROUP_SOURCES", layout->sources);
    kn_cuda_define(code, "TAPS_AT_ONCE", layout->taps_at_once);
    kn_cuda_define(code, "RUN", layout->run);
    kn_cuda_define(code, "ADVANCE", layout->run > 1 ? layout->advance : 1);
    kn_cuda_define(code, "LANES", layout->lanes);
    kn_cuda_index(code, "runs", runs_of(layout));
    kn_cuda_divisor(code, "runs_in_line", runs_in_line(layout));
    kn_cuda_divisor(code, "phases", layout->phases);
    kn_cuda_divisor(code, "strips", strips);
    KN_EMIT(code, "%s", kn_cu_narrow_window);
    code->resident_blocks = 2;
    return strips;
}

static void write_filter(kn_cuda_code *code, narrow_layout *layout) {
    const kn_kernel *kernel = code->source.kernel;
    const int64_t busy = code->target->resident_threads / 4;
    int most_lanes = layout->taps * layout->sources > 16 ? 8 : 16;
    while (staged_bytes(kernel, layout, most_lanes) > MOST_STAGED_BYTES) most_lanes /= 2;
    choose_run(layout, busy / layout->packs);
    const int64_t strips = write_window(code, layout, most_lanes);
    const int64_t batches = kn_ceil_div(runs_of(layout), KN_CUDA_THREADS / layout->lanes);
    const int64_t rounds =
        KN_MAX(KN_MIN(batches * strips * KN_CUDA_THREADS / (4 * busy), MOST_ROUNDS), 1);
    code->blocks = (uint32_t)(strips * kn_ceil_div(batches, rounds));
    kn_cuda_define(code, "TAPS", layout->taps);
    kn_cuda_define(code, "HAS_WHOLE_STEPS",
                   layout->line_taps % layout->taps_at_once == 0 &&
                       (!layout->is_input_gradient || kernel->conv.stride[2] == 1));
    kn_cuda_index(code, "rounds", rounds);
    kn_cuda_write_epilogue(code, layout->width, layout->run);
    KN_EMIT(code, "%s", kn_cu_narrow_conv);
}

static void write_weight_gradient(kn_cuda_code *code, narrow_layout *layout) {
    const kn_kernel *kernel = code->source.kernel;
    const int64_t busy = code->target->resident_threads / 4;
    while (!layout->is_depthwise && layout->source_width > 1 &&
           layout->taps_at_once * layout->source_width * layout->width > MOST_SUMS)
        layout->source_width /= 2;
    const int64_t steps = kn_ceil_div(layout->line_taps, layout->taps_at_once);
    const int64_t source_packs = layout->is_depthwise ? 1 : layout->sources / layout->source_width;
    const int64_t jobs = layout->taps / layout->line_taps * steps * source_packs;
    choose_run(layout, busy / layout->packs / jobs);
    const int64_t strips = write_window(code, layout, jobs > 4 ? 8 : 16);
    const int64_t slots = KN_CUDA_THREADS / layout->lanes;
    const int64_t workers = KN_MAX(KN_MIN(busy / KN_CUDA_THREADS / strips * slots / jobs,
                                          runs_of(layout) / LEAST_RUNS_OF_A_WORKER),
                                   1);
    const int64_t sums = jobs * layout->taps_at_once * (layout->sources / source_packs) *
                         kernel->conv.output_channels;
    code->blocks = (uint32_t)(strips * kn_ceil_div(workers * jobs, slots));
    code->workspace_bytes =
        (size_t)(workers * sums) * kn_dtype_size(kn_compute_dtype(kernel->product_dtype));
    kn_cuda_add_passes(code, 2);
    kn_cuda_index(code, "workers", workers);
    kn_cuda_index(code, "worker_runs", kn_ceil_div(runs_of(layout), workers));
    kn_cuda_index(code, "sums", sums);
    kn_cuda_divisor(code, "jobs", jobs);
    kn_cuda_divisor(code, "steps", steps);
    kn_cuda_divisor(code, "channels", kernel->conv.output_channels);
    kn_cuda_write_epilogue(code, 1, 1);
    KN_EMIT(code, "%s", kn_cu_narrow_weight_gradient);
}

void kn_cuda_write_narrow_conv(kn_cuda_code *code) {
    narrow_layout layout = measure(code->source.kernel);
    if (code->source.kernel->kind == KN_KERNEL_CONV_WEIGHT_GRADIENT)
        write_weight_gradient(code, &layout);
    else
        write_filter(code, &layout);
}
