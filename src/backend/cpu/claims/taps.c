/* Resizing and pooling along one axis, of tensors that are [outer][length][width] in memory. Each
 * row of a result reads a few rows of the input, its taps. A gradient sorts the same taps by the
 * row that they add to, so it needs no scatter. */
#include "backend/cpu/kernel.h"

#include <string.h>

#define CYCLES_PER_ROW 4.0
#define CYCLES_PER_TERM 0.4

/* A pool with more taps would spend its time and memory on the table. */
#define MAX_POOL_TAPS 65536

/* Rows too narrow for a vector are widened by transposing so many lines, up to so many elements. */
#define BAND_LINES 16
#define MAX_BANDED_LINE 8192

enum { X, POSITIONS, WEIGHTS };
enum { AXIS, SIZE, COUNT, KERNEL, STRIDE, PADDING, DILATION };

static const kn_claim_tensor *result_of(const kn_claim *claim) {
    return &claim->tensors[claim->input_count];
}

static int64_t setting(const kn_claim *claim, int index) {
    return (int64_t)claim->settings[index];
}

static int64_t source_length(const kn_claim *claim) {
    return claim->tensors[X].dims[setting(claim, AXIS)];
}

static int64_t result_length(const kn_claim *claim) {
    return result_of(claim)->dims[setting(claim, AXIS)];
}

static int64_t width_of(const kn_claim *claim) {
    return result_of(claim)->strides[setting(claim, AXIS)];
}

static int64_t row_count(const kn_claim *claim) {
    int64_t count = 1;
    for (int axis = 0; axis < result_of(claim)->rank; axis++) count *= result_of(claim)->dims[axis];
    return count / width_of(claim);
}

static bool is_transposed(const kn_claim *claim) {
    return claim->kind == KN_CLAIM_RESAMPLE ? claim->settings[1] != 0
                                            : claim->kind == KN_CLAIM_POOL_GRADIENT;
}

/* The tensor that says where in its window each maximum lies, or 0. */
static int offsets_tensor(const kn_claim *claim) {
    if (claim->kind == KN_CLAIM_MAX_POOL) return claim->output_count == 2 ? 2 : 0;
    return claim->kind == KN_CLAIM_POOL_GRADIENT && claim->input_count == 2;
}

static int64_t line_count(const kn_claim *claim) {
    return row_count(claim) / result_length(claim);
}

/* Whether it works on bands: BAND_LINES lines, transposed to [length][width][BAND_LINES]. */
static bool is_banded(const kn_claim *claim) {
    const int64_t width = width_of(claim);
    return width < KN_MIN_POOL_WIDTH && claim->tensors[X].dtype == KN_F32 &&
           !offsets_tensor(claim) && line_count(claim) >= BAND_LINES / 2 &&
           (source_length(claim) + result_length(claim)) * width <= MAX_BANDED_LINE;
}

static int64_t window_count(const kn_claim *claim) {
    return is_transposed(claim) ? source_length(claim) : result_length(claim);
}

/* At most; windows at the edges may have fewer. */
static int64_t tap_count(const kn_claim *claim) {
    const bool is_pool = claim->kind != KN_CLAIM_RESAMPLE;
    return window_count(claim) *
           (is_pool ? setting(claim, KERNEL) : claim->tensors[POSITIONS].dims[1]);
}

/* The two below list each window's taps, with positions in place of offsets. */
static void list_given_taps(const kn_cpu_launch *launch, int64_t *starts, kn_tap *taps) {
    const kn_claim *claim = launch->plan->kernel->claim;
    const int32_t *positions = (const int32_t *)kn_claim_data(launch, POSITIONS);
    const float *weights = (const float *)kn_claim_data(launch, WEIGHTS);
    const int64_t *dims = claim->tensors[POSITIONS].dims;
    for (int64_t i = 0; i <= dims[0]; i++) starts[i] = i * dims[1];
    for (int64_t i = 0; i < dims[0] * dims[1]; i++) taps[i] = (kn_tap){positions[i], weights[i], 0};
}

static void list_pool_taps(const kn_claim *claim, int64_t *starts, kn_tap *taps) {
    const int64_t size = setting(claim, SIZE), count = setting(claim, COUNT);
    const int64_t stride = setting(claim, STRIDE), step = setting(claim, DILATION);
    int64_t listed = starts[0] = 0;
    for (int64_t i = 0; i < count; starts[++i] = listed) {
        const int64_t first = stride ? i * stride - setting(claim, PADDING) : i * size / count;
        const int64_t end =
            stride ? first + setting(claim, KERNEL) * step : kn_ceil_div((i + 1) * size, count);
        for (int64_t at = first; at < KN_MIN(end, size); at += step)
            if (at >= 0) taps[listed++] = (kn_tap){at, 1, (int32_t)(at - first)};
    }
}

static void transpose_taps(int64_t *starts, kn_tap *taps, int64_t length,
                           const kn_tap_table *windows, int64_t count) {
    memset(starts, 0, (size_t)(length + 1) * sizeof *starts);
    for (int64_t i = 0; i < windows->starts[count]; i++) starts[windows->taps[i].offset]++;
    for (int64_t row = 1; row <= length; row++) starts[row] += starts[row - 1];
    for (int64_t window = count - 1; window >= 0; window--) {
        for (int64_t i = windows->starts[window + 1] - 1; i >= windows->starts[window]; i--) {
            const kn_tap *tap = &windows->taps[i];
            taps[--starts[tap->offset]] = (kn_tap){window, tap->weight, tap->label};
        }
    }
}

static uint64_t table_bytes(const kn_claim *claim, int64_t rows) {
    return (uint64_t)(rows + 1) * sizeof(int64_t) + (uint64_t)tap_count(claim) * sizeof(kn_tap);
}

static kn_tap_table make_table(const kn_cpu_launch *launch) {
    const kn_claim *claim = launch->plan->kernel->claim;
    const int64_t windows = window_count(claim), length = result_length(claim);
    const int64_t width = width_of(claim) * (is_banded(claim) ? BAND_LINES : 1);
    int64_t *starts = (int64_t *)launch->shared;
    kn_tap *taps = (kn_tap *)(starts + windows + 1);
    if (claim->kind == KN_CLAIM_RESAMPLE)
        list_given_taps(launch, starts, taps);
    else
        list_pool_taps(claim, starts, taps);
    if (is_transposed(claim)) {
        const kn_tap_table listed = {starts, taps, width};
        starts = (int64_t *)(launch->shared + table_bytes(claim, windows));
        taps = (kn_tap *)(starts + length + 1);
        transpose_taps(starts, taps, length, &listed, windows);
    }
    for (int64_t i = 0; i < starts[length]; i++) taps[i].offset *= width;
    return (kn_tap_table){starts, taps, width};
}

/* `y` is the first of the rows, and `x` the start of their line. So are the labels of each. */
static void make_rows(const kn_cpu_launch *launch, void *y, const void *x, uint8_t *labels,
                      kn_position_run rows) {
    const kn_claim *claim = launch->plan->kernel->claim;
    const kn_isa *isa = launch->plan->isa;
    const kn_tap_table *table = launch->argument;
    const kn_dtype dtype = claim->tensors[X].dtype;
    if (dtype != KN_F32)
        isa->max_byte_rows(y, x, dtype == KN_I8, table, rows);
    else if (claim->kind == KN_CLAIM_MAX_POOL)
        isa->max_rows(y, labels, x, table, rows);
    else if (labels)
        isa->route_rows(y, x, labels, table, rows);
    else
        isa->blend_rows(y, x, table, rows);
}

static void row_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_claim *claim = launch->plan->kernel->claim;
    const char *x = kn_claim_data(launch, X);
    char *y = kn_claim_data(launch, claim->input_count);
    const int offsets = offsets_tensor(claim);
    uint8_t *labels = (uint8_t *)kn_claim_data(launch, offsets);
    const int64_t size = (int64_t)kn_dtype_size(claim->tensors[X].dtype), width = width_of(claim);
    const int64_t length = result_length(claim), x_stride = source_length(claim) * width;
    const int64_t total = row_count(claim);
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run all = kn_piece(task, launch->plan->task_size, total);
        for (int64_t row = all.start, end = all.start + all.count; row < end;) {
            const kn_position_run rows = {row % length, KN_MIN(length - row % length, end - row)};
            const int64_t to = row * width, from = row / length * x_stride;
            make_rows(launch, y + to * size, x + from * size,
                      offsets ? labels + (is_transposed(claim) ? from : to) : NULL, rows);
            row += rows.count;
        }
    }
}

static void band_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_claim *claim = launch->plan->kernel->claim;
    const kn_isa *isa = launch->plan->isa;
    const float *x = (const float *)kn_claim_data(launch, X);
    float *y = (float *)kn_claim_data(launch, claim->input_count);
    const int64_t x_line = source_length(claim) * width_of(claim), total = line_count(claim);
    const int64_t y_line = result_length(claim) * width_of(claim);
    float *x_band = (float *)kn_scratch_of(launch, worker), *y_band = x_band + x_line * BAND_LINES;
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run all = kn_piece(task, launch->plan->task_size, total);
        for (int64_t line = all.start, end = all.start + all.count; line < end;
             line += BAND_LINES) {
            const int64_t lines = KN_MIN(BAND_LINES, end - line);
            isa->copy_grid(x_band, x + line * x_line,
                           &(kn_grid){x_line, lines, BAND_LINES, 1, 1, x_line, sizeof *x});
            make_rows(launch, y_band, x_band, NULL, (kn_position_run){0, result_length(claim)});
            isa->copy_grid(y + line * y_line, y_band,
                           &(kn_grid){lines, y_line, y_line, 1, 1, BAND_LINES, sizeof *y});
        }
    }
}

static void run_taps(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    const kn_claim *claim = plan->kernel->claim;
    const kn_tap_table table = make_table(launch);
    const bool has_bands = is_banded(claim);
    launch->argument = &table;
    kn_launch_job(launch, plan->threads,
                  kn_ceil_div(has_bands ? line_count(claim) : row_count(claim), plan->task_size),
                  has_bands ? band_tasks : row_tasks);
    launch->argument = NULL;
}

/* Whether it is dense in the order of the result. */
static bool follows_result(const kn_claim *claim, const kn_claim_tensor *tensor) {
    const int64_t length = tensor->dims[setting(claim, AXIS)];
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t stride = result_of(claim)->strides[axis];
        const bool is_outer = stride > width_of(claim);
        if (tensor->strides[axis] != (is_outer ? stride / result_length(claim) * length : stride))
            return false;
    }
    return true;
}

/* With more channels, it is better to be offered a channels-last copy than to work on bands. */
static bool is_wide_enough(const kn_claim *claim) {
    const kn_claim_tensor *x = &claim->tensors[X];
    if (x->dtype != KN_F32) return width_of(claim) >= KN_MIN_BYTE_POOL_WIDTH;
    return width_of(claim) >= KN_MIN_POOL_WIDTH ||
           (is_banded(claim) && x->dims[x->rank - 1] < KN_MIN_POOL_WIDTH);
}

/* A length of 1 has no stride to tell the order by. */
static bool accepts_taps(const kn_claim *claim) {
    const kn_dtype dtype = claim->tensors[X].dtype;
    const bool pools_bytes = (dtype == KN_U8 || dtype == KN_I8) &&
                             claim->kind == KN_CLAIM_MAX_POOL && !offsets_tensor(claim);
    if ((dtype != KN_F32 && !pools_bytes) || source_length(claim) == 1 ||
        result_length(claim) == 1 || !follows_result(claim, &claim->tensors[X]))
        return false;
    if (claim->kind == KN_CLAIM_RESAMPLE) {
        return kn_claim_tensor_is_dense(&claim->tensors[POSITIONS]) &&
               kn_claim_tensor_is_dense(&claim->tensors[WEIGHTS]);
    }
    const kn_claim_tensor *offsets = &claim->tensors[offsets_tensor(claim)];
    return is_wide_enough(claim) && tap_count(claim) <= MAX_POOL_TAPS &&
           (!offsets_tensor(claim) || (offsets->dtype == KN_U8 && follows_result(claim, offsets)));
}

static kn_status plan_taps(kn_cpu_kernel *plan) {
    const kn_claim *claim = plan->kernel->claim;
    const int64_t rows = row_count(claim), length = result_length(claim);
    const double width = (double)width_of(claim),
                 words = (double)kn_dtype_size(claim->tensors[X].dtype) / 4;
    const double terms = (double)tap_count(claim) / (double)length * width * words;
    const double cycles = (double)rows * (CYCLES_PER_ROW + terms * CYCLES_PER_TERM);
    const int threads = kn_plan_threads(plan, cycles);
    plan->task_size = kn_task_size(rows, cycles, threads);
    if (is_banded(claim)) {
        plan->task_size =
            BAND_LINES * kn_task_size(kn_ceil_div(line_count(claim), BAND_LINES), cycles, threads);
        plan->scratch_bytes = (size_t)((source_length(claim) + length) * width_of(claim)) *
                              BAND_LINES * sizeof(float);
    }
    plan->shared_bytes = table_bytes(claim, window_count(claim)) +
                         (is_transposed(claim) ? table_bytes(claim, length) : 0);
    plan->run = run_taps;
    return KN_OK;
}

const kn_cpu_claimant kn_cpu_taps = {accepts_taps, plan_taps};
