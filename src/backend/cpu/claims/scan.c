/* Inclusive scans, such as cumsum, along the last axis. A lane is one line along that axis. Each is
 * one thread's, so the bits do not depend on how many threads there are. */
#include "backend/cpu/interpreter/combine.h"
#include "backend/cpu/kernel.h"
#include "base/dtype.h"

#define SCAN_CYCLES 2.0

/* Lanes that lie side by side advance together, unless they are too few to fill a vector. */
#define MIN_LANES_TOGETHER 4
#define MAX_STRIP_LANES 512

/* Evenly spaced lanes, `x_step` and `y_step` apart. */
typedef struct strip {
    const char *x;
    char *y;
    int64_t lanes, x_step, y_step;
    int64_t length, x_stride, y_stride;
} strip;

/* The totals are wider than f32, so a long sum loses nothing. */
#define DEFINE_SCAN(name, element, wide, combine)                                                  \
    static void name##_along(strip s, kn_op op) {                                                  \
        typedef element item;                                                                      \
        for (int64_t j = 0; j < s.lanes; j++) {                                                    \
            const item *x = (const item *)s.x + j * s.x_step;                                      \
            item *y = (item *)s.y + j * s.y_step;                                                  \
            wide total = y[0] = x[0];                                                              \
            for (int64_t i = 1; i < s.length; i++) {                                               \
                total = combine(op, total, x[i * s.x_stride]);                                     \
                y[i * s.y_stride] = (item)total;                                                   \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    static void name##_across(strip s, kn_op op) {                                                 \
        typedef element item;                                                                      \
        const item *x = (const item *)s.x;                                                         \
        item *y = (item *)s.y;                                                                     \
        wide totals[MAX_STRIP_LANES];                                                              \
        for (int64_t j = 0; j < s.lanes; j++) totals[j] = y[j * s.y_step] = x[j * s.x_step];       \
        for (int64_t i = 1; i < s.length; i++) {                                                   \
            x += s.x_stride;                                                                       \
            y += s.y_stride;                                                                       \
            for (int64_t j = 0; j < s.lanes; j++) {                                                \
                totals[j] = combine(op, totals[j], x[j * s.x_step]);                               \
                y[j * s.y_step] = (item)totals[j];                                                 \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_SCAN(f32, float, double, kn_combine_f64)
DEFINE_SCAN(f64, double, double, kn_combine_f64)
DEFINE_SCAN(i32, int32_t, int64_t, kn_combine_i64)
DEFINE_SCAN(i64, int64_t, int64_t, kn_combine_i64)

static const struct {
    void (*along)(strip, kn_op), (*across)(strip, kn_op);
} scans[KN_DTYPE_COUNT] = {[KN_F32] = {f32_along, f32_across},
                           [KN_F64] = {f64_along, f64_across},
                           [KN_I32] = {i32_along, i32_across},
                           [KN_I64] = {i64_along, i64_across}};

/* The lanes as rows of evenly spaced ones. */
typedef struct lane_rows {
    strip row;
    unsigned axes; /* the bit set of those that a row spans */
    int64_t count;
} lane_rows;

/* The axis outside `rows` along which the result's lanes lie closest; -1 if there is none. */
static int closest_axis(const kn_claim_tensor *y, const lane_rows *rows) {
    int closest = -1;
    for (int axis = 0; axis < y->rank - 1; axis++) {
        if (y->dims[axis] == 1 || rows->axes >> axis & 1) continue;
        if (closest < 0 || y->strides[axis] < y->strides[closest]) closest = axis;
    }
    return closest;
}

static lane_rows rows_of(const kn_claim *claim) {
    const kn_claim_tensor *x = &claim->tensors[0], *y = &claim->tensors[1];
    const int last = y->rank - 1;
    lane_rows rows = {.row = {.lanes = 1,
                              .length = y->dims[last],
                              .x_stride = x->strides[last],
                              .y_stride = y->strides[last]},
                      .count = 1};
    strip *row = &rows.row;
    for (int axis; (axis = closest_axis(y, &rows)) >= 0;) {
        if (!rows.axes) {
            row->x_step = x->strides[axis];
            row->y_step = y->strides[axis];
        }
        if (x->strides[axis] != row->lanes * row->x_step ||
            y->strides[axis] != row->lanes * row->y_step)
            break;
        row->lanes *= y->dims[axis];
        rows.axes |= 1U << axis;
    }
    for (int axis = 0; axis < last; axis++) rows.count *= rows.axes >> axis & 1 ? 1 : y->dims[axis];
    return rows;
}

static int64_t row_offset(const kn_claim_tensor *tensor, const lane_rows *rows, int64_t row) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 2; axis >= 0 && row; axis--) {
        if (rows->axes >> axis & 1) continue;
        offset += row % tensor->dims[axis] * tensor->strides[axis];
        row /= tensor->dims[axis];
    }
    return offset;
}

/* A task is a range of lanes, counted row after row. */
static void scan_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_claim *claim = launch->plan->kernel->claim;
    const kn_claim_tensor *x = &claim->tensors[0], *y = &claim->tensors[1];
    const char *from = kn_claim_data(launch, 0);
    char *to = kn_claim_data(launch, 1);
    const int64_t size = (int64_t)kn_dtype_size(x->dtype);
    const lane_rows rows = rows_of(claim);
    const int64_t width = rows.row.lanes;
    strip part = rows.row;
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run lanes = kn_piece(task, launch->plan->task_size, rows.count * width);
        for (int64_t at = lanes.start, end = at + lanes.count; at < end; at += part.lanes) {
            const int64_t row = at / width, lane = at % width;
            part.lanes = KN_MIN(MAX_STRIP_LANES, KN_MIN(width - lane, end - at));
            part.x = from + (row_offset(x, &rows, row) + lane * part.x_step) * size;
            part.y = to + (row_offset(y, &rows, row) + lane * part.y_step) * size;
            if (part.y_stride == 1 || part.lanes < MIN_LANES_TOGETHER)
                scans[x->dtype].along(part, (kn_op)claim->settings[0]);
            else
                scans[x->dtype].across(part, (kn_op)claim->settings[0]);
        }
    }
}

static void run_scan(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    const lane_rows rows = rows_of(plan->kernel->claim);
    kn_launch_job(launch, plan->threads, kn_ceil_div(rows.count * rows.row.lanes, plan->task_size),
                  scan_tasks);
}

static bool accepts_scan(const kn_claim *claim) {
    return scans[claim->tensors->dtype].along != NULL;
}

static kn_status plan_scan(kn_cpu_kernel *plan) {
    const lane_rows rows = rows_of(plan->kernel->claim);
    const int64_t lanes = rows.count * rows.row.lanes;
    const double cycles = SCAN_CYCLES * (double)lanes * (double)rows.row.length;
    const bool is_along = rows.row.y_stride == 1;
    const int64_t line = KN_ALIGNMENT / (int64_t)kn_dtype_size(plan->kernel->claim->tensors->dtype);
    const int64_t grain = is_along ? 1 : KN_MIN(rows.row.lanes, line);
    const int64_t grains = kn_ceil_div(lanes, grain);
    plan->max_threads = (int)KN_MIN(plan->max_threads, grains);
    const int threads = kn_plan_threads(plan, cycles);
    /* Narrow strips would use little of each page, and threads would share cache lines. */
    const int64_t least =
        is_along ? 1 : KN_MIN(kn_ceil_div(grains, threads), MAX_STRIP_LANES / grain);
    plan->task_size = grain * KN_MAX(least, kn_task_size(grains, cycles, threads));
    plan->run = run_scan;
    return KN_OK;
}

const kn_cpu_claimant kn_cpu_scan = {accepts_scan, plan_scan};
