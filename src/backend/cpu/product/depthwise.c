/* An f32 depthwise convolution, or its input gradient at stride 1, which is one with the kernel
 * flipped. The image is read in place, and taps that fall outside it are skipped. A task makes a
 * run of blocks of neighbouring pixels, with all their channels. */
#include "backend/cpu/product/contraction.h"

#define AXES 3

/* Results that wait for the epilogue, which should still find them in the L1 cache. */
#define TILE_ELEMENTS 2048

#define CYCLES_PER_TAP 0.75

typedef struct sliding_conv {
    const int64_t *image_size, *result_size;
    int64_t padding[AXES];
    int64_t channels, taps, blocks_across;
    bool is_flipped;
    int line_taps; /* that the micro-kernel takes at a time: all of the last axis, or one */
    kn_depthwise_function *slide;
} sliding_conv;

bool kn_is_depthwise(const kn_kernel *kernel) {
    const kn_conv_shape *conv = &kernel->conv;
    return kernel->product_dtype == KN_F32 && conv->groups > 1 &&
           conv->groups == conv->input_channels && conv->groups == conv->output_channels;
}

bool kn_suits_sliding(const kn_cpu_kernel *plan) {
    const kn_conv_shape *conv = &plan->kernel->conv;
    const bool is_strided = conv->stride[0] > 1 || conv->stride[1] > 1 || conv->stride[2] > 1;
    return kn_is_depthwise(plan->kernel) && conv->groups >= plan->isa->lanes &&
           (conv->output < 0 || (conv->input < 0 && !is_strided));
}

static sliding_conv describe(const kn_cpu_kernel *plan) {
    const kn_conv_shape *conv = &plan->kernel->conv;
    const bool is_flipped = conv->input < 0;
    sliding_conv s = {.image_size = is_flipped ? conv->output_size : conv->input_size,
                      .result_size = is_flipped ? conv->input_size : conv->output_size,
                      .channels = conv->groups,
                      .taps = 1,
                      .is_flipped = is_flipped};
    for (int axis = 0; axis < AXES; axis++) {
        const int64_t reach = (conv->kernel_size[axis] - 1) * conv->dilation[axis];
        s.padding[axis] = is_flipped ? reach - conv->padding[axis] : conv->padding[axis];
        s.taps *= conv->kernel_size[axis];
    }
    s.blocks_across = kn_ceil_div(s.result_size[2], KN_DEPTHWISE_PIXELS);
    const int64_t width = conv->kernel_size[2], stride = conv->stride[2];
    if (conv->dilation[2] == 1 && width <= KN_MAX_SLIDING_TAPS && stride <= 2)
        s.slide = plan->isa->depthwise[stride - 1][width];
    s.line_taps = s.slide ? (int)width : 1;
    if (!s.slide) s.slide = plan->isa->depthwise[0][1];
    return s;
}

/* As [tap][channel], in the shared memory. */
static void pack_weights(const kn_cpu_launch *launch, const sliding_conv *s) {
    const kn_conv_shape *conv = &launch->plan->kernel->conv;
    const float *weights = (const float *)launch->buffers[conv->weight] + conv->weight_offset;
    kn_access taps = kn_access_at(0);
    for (int axis = 0; axis < AXES; axis++)
        kn_access_append(&taps, conv->kernel_size[axis], conv->weight_stride[2 + axis]);
    const int64_t run = taps.size[taps.rank - 1], direction = s->is_flipped ? -1 : 1;
    const kn_grid grid = {run,
                          s->channels,
                          direction * s->channels,
                          1,
                          taps.stride[taps.rank - 1],
                          conv->weight_stride[0],
                          sizeof *weights};
    float *first = (float *)launch->shared + (s->is_flipped ? (s->taps - 1) * s->channels : 0);
    for (int64_t tap = 0; tap < s->taps; tap += run)
        launch->plan->isa->copy_grid(first + tap * grid.to_row,
                                     weights + kn_access_address(&taps, 0, tap), &grid);
}

/* Bit i is set if first + i * step is in [0, size). */
static uint32_t inside_bits(int64_t first, int64_t step, int64_t size) {
    if (first >= size) return 0;
    const int64_t most = 31, before = first >= 0  ? 0
                                      : step == 1 ? -first
                                                  : kn_ceil_div(-first, step);
    const int64_t end = step == 1 ? size - first : kn_ceil_div(size - first, step);
    return (1U << KN_MIN(end, most)) - (1U << KN_MIN(before, most));
}

/* `at` is the first result's place on each axis. Returns the number of lines. */
static int64_t list_lines(const kn_cpu_launch *launch, const sliding_conv *s, int64_t item,
                          const int64_t at[AXES], kn_window_line *lines) {
    const kn_conv_shape *conv = &launch->plan->kernel->conv;
    const int64_t *size = s->image_size, *kernel = conv->kernel_size, *dilation = conv->dilation;
    int64_t first[AXES], count = 0;
    for (int axis = 0; axis < AXES; axis++)
        first[axis] = at[axis] * conv->stride[axis] - s->padding[axis];
    const int64_t step = s->line_taps > 1 ? 1 : conv->stride[2];
    const float *weights = (const float *)launch->shared;
    for (int64_t i = 0, z = first[0]; i < kernel[0]; i++, z += dilation[0]) {
        for (int64_t j = 0, y = first[1]; j < kernel[1]; j++, y += dilation[1]) {
            if (z < 0 || z >= size[0] || y < 0 || y >= size[1]) continue;
            const int64_t row = ((item * size[0] + z) * size[1] + y) * size[2];
            for (int64_t k = 0, x = first[2]; k < kernel[2]; k += s->line_taps, x += dilation[2]) {
                lines[count] =
                    (kn_window_line){(row + x) * s->channels,
                                     weights + ((i * kernel[1] + j) * kernel[2] + k) * s->channels,
                                     inside_bits(x, step, size[2])};
                count += lines[count].inside != 0;
            }
        }
    }
    return count;
}

static int64_t block_count(const kn_cpu_kernel *plan, const sliding_conv *s) {
    return plan->kernel->conv.batch * s->result_size[0] * s->result_size[1] * s->blocks_across;
}

static size_t line_bytes(const sliding_conv *s) {
    return (size_t)kn_aligned_bytes(s->taps, sizeof(kn_window_line));
}

/* Runs the epilogue over the whole blocks of the interpreter, and moves the rest to the front. */
static void finish_blocks(kn_cpu_frame *frame, float *tile, kn_position_run *waiting) {
    const int64_t rest = waiting->count % KN_BLOCK, whole = waiting->count - rest;
    kn_frame_map(frame, (kn_position_run){waiting->start, whole}, (char *)tile);
    for (int64_t i = 0; i < rest; i++) tile[i] = tile[whole + i];
    *waiting = (kn_position_run){waiting->start + whole, rest};
}

static void slide_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_cpu_kernel *plan = launch->plan;
    const kn_conv_shape *conv = &plan->kernel->conv;
    const sliding_conv *s = launch->argument;
    const int64_t *size = s->result_size;
    char *scratch = kn_scratch_of(launch, worker) + plan->program.scratch_bytes;
    float *tile = (float *)(scratch + line_bytes(s));
    kn_depthwise_block block = {
        .image = (const float *)launch->buffers[s->is_flipped ? conv->output : conv->input],
        .lines = (kn_window_line *)scratch,
        .channels = s->channels,
        .step = (s->line_taps > 1 ? 1 : conv->stride[2]) * s->channels};
    kn_cpu_frame frame;
    kn_launch_frame(launch, worker, &frame);
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run blocks = kn_piece(task, plan->task_size, block_count(plan, s));
        const int64_t row = blocks.start / s->blocks_across;
        int64_t item = row / size[1] / size[0];
        int64_t at[AXES] = {row / size[1] % size[0], row % size[1],
                            blocks.start % s->blocks_across * KN_DEPTHWISE_PIXELS};
        kn_position_run waiting = {(row * size[2] + at[2]) * s->channels, 0};
        for (int64_t i = 0; i < blocks.count; i++) {
            if (waiting.count >= TILE_ELEMENTS) finish_blocks(&frame, tile, &waiting);
            block.count = list_lines(launch, s, item, at, (kn_window_line *)scratch);
            block.results = tile + waiting.count;
            s->slide(&block);
            waiting.count += KN_MIN(KN_DEPTHWISE_PIXELS, size[2] - at[2]) * s->channels;
            at[2] += KN_DEPTHWISE_PIXELS;
            for (int axis = AXES - 1; axis >= 0 && at[axis] >= size[axis]; axis--) {
                at[axis] = 0;
                *(axis ? &at[axis - 1] : &item) += 1;
            }
        }
        kn_frame_map(&frame, waiting, (char *)tile);
    }
}

static void run_sliding(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    const sliding_conv s = describe(plan);
    pack_weights(launch, &s);
    launch->argument = &s;
    kn_launch_job(launch, plan->threads, kn_ceil_div(block_count(plan, &s), plan->task_size),
                  slide_tasks);
    launch->argument = NULL;
}

void kn_plan_sliding(kn_cpu_kernel *plan) {
    const sliding_conv s = describe(plan);
    const double cycles = (double)plan->kernel->count *
                          (CYCLES_PER_TAP * (double)s.taps / plan->isa->lanes + plan->program.cost);
    plan->task_size = kn_task_size(block_count(plan, &s), cycles, kn_plan_threads(plan, cycles));
    plan->scratch_bytes +=
        line_bytes(&s) +
        (size_t)kn_aligned_bytes(TILE_ELEMENTS + KN_DEPTHWISE_PIXELS * s.channels + KN_BLOCK,
                                 sizeof(float));
    plan->shared_bytes = kn_aligned_bytes(s.taps * s.channels, sizeof(float));
    plan->run = run_sliding;
}
