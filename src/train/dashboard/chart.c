/* Scales the curves to the area, on a log axis where that suits, and plots them in braille dots or,
 * without Unicode, in ASCII marks. */
#include "train/dashboard/chart.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

/* A braille character is a grid of dots. */
enum { DOTS_ACROSS = 2, DOTS_DOWN = 4, BRAILLE_BLANK = 0x2800, ROWS_PER_LABEL = 4 };

typedef struct value_range {
    double low, high;
} value_range;

typedef struct cell {
    unsigned char dots, phase;
} cell;

typedef struct canvas {
    kn_area area;
    value_range x, y;
    bool is_logarithmic; /* Then `y` is a range of logarithms. */
    cell *cells;
} canvas;

static void include(value_range *span, double value) {
    span->low = fmin(span->low, value);
    span->high = fmax(span->high, value);
}

static void fit(canvas *plot, const kn_series *series) {
    plot->x = plot->y = (value_range){INFINITY, -INFINITY};
    double sum = 0, count = 0;
    for (int phase = 0; phase < KN_PHASE_COUNT; phase++) {
        const kn_curve *curve = &series->curves[phase];
        for (size_t i = 0; i < curve->count; i++) {
            include(&plot->x, curve->points[i].x);
            include(&plot->y, curve->points[i].y);
            sum += curve->points[i].y;
            count++;
        }
    }
    /* On a linear axis, the first values of a loss would flatten all the later ones. */
    plot->is_logarithmic =
        plot->y.low > 0 && plot->y.high > 10 * plot->y.low && sum < count * plot->y.high / 3;
    if (plot->is_logarithmic) plot->y = (value_range){log(plot->y.low), log(plot->y.high)};
    /* Whole epochs, growing with the run. */
    plot->x = (value_range){floor(plot->x.low), ceil(plot->x.high)};
    if (plot->x.low == plot->x.high) plot->x.low -= 1;
    if (plot->y.high - plot->y.low <= 1e-9 * fabs(plot->y.high)) {
        const double margin = plot->y.high != 0 ? fabs(plot->y.high) / 10 : 1;
        plot->y = (value_range){plot->y.low - margin, plot->y.high + margin};
    }
}

/* Maps `value` to 0 through `dots - 1`. The halving keeps huge values from overflowing. */
static int to_dot(double value, value_range span, int dots) {
    const double share = (value / 2 - span.low / 2) / (span.high / 2 - span.low / 2);
    return (int)lround(fmin(1, fmax(0, share)) * (dots - 1));
}

typedef struct dot {
    int x, y;
} dot;

static void set_dot(canvas *plot, dot at, kn_phase phase) {
    static const unsigned char bits[DOTS_DOWN][DOTS_ACROSS] = {
        {0x01, 0x08}, {0x02, 0x10}, {0x04, 0x20}, {0x40, 0x80}};
    cell *target = &plot->cells[at.y / DOTS_DOWN * plot->area.width + at.x / DOTS_ACROSS];
    /* A cell has one colour, so the later curve takes all of it. */
    if (target->phase != phase) *target = (cell){0, (unsigned char)phase};
    target->dots |= bits[at.y % DOTS_DOWN][at.x % DOTS_ACROSS];
}

static void join(canvas *plot, dot from, dot to, kn_phase phase) {
    const int across = to.x - from.x, down = to.y - from.y;
    const int steps = KN_MAX(1, KN_MAX(KN_MAX(across, -across), KN_MAX(down, -down)));
    for (int i = 0; i <= steps; i++) {
        const double share = (double)i / steps;
        set_dot(plot,
                (dot){from.x + (int)lround(across * share), from.y + (int)lround(down * share)},
                phase);
    }
}

/* Points that share a column of dots are drawn as their mean. */
static void plot_curve(canvas *plot, const kn_curve *curve, kn_phase phase) {
    const int width = plot->area.width * DOTS_ACROSS, height = plot->area.height * DOTS_DOWN;
    dot previous = {0};
    for (size_t first = 0, end = 0; first < curve->count; first = end) {
        const int x = to_dot(curve->points[first].x, plot->x, width);
        double mean = 0;
        for (; end < curve->count && to_dot(curve->points[end].x, plot->x, width) == x; end++) {
            const double weight = 1 / (double)(end - first + 1);
            mean = mean * (1 - weight) + curve->points[end].y * weight;
        }
        if (plot->is_logarithmic) mean = log(mean);
        const dot next = {x, height - 1 - to_dot(mean, plot->y, height)};
        join(plot, first ? previous : next, next, phase);
        previous = next;
    }
    /* A single dot is easy to miss. */
    if (curve->count == 1) {
        const dot corner = {previous.x & ~1, previous.y & ~1};
        join(plot, corner, (dot){corner.x + 1, corner.y}, phase);
        join(plot, (dot){corner.x, corner.y + 1}, (dot){corner.x + 1, corner.y + 1}, phase);
    }
}

static const char plain_marks[KN_PHASE_COUNT] = {'*', 'o', '+'};

static void draw_curves(canvas *plot, const kn_series *series, bool has_unicode) {
    const kn_area area = plot->area;
    plot->cells = kn_alloc((size_t)area.height * (size_t)area.width, sizeof(cell));
    if (!plot->cells) return;
    for (int phase = 0; phase < KN_PHASE_COUNT; phase++)
        plot_curve(plot, &series->curves[phase], phase);
    for (int i = 0; i < area.height * area.width; i++) {
        const cell drawn = plot->cells[i];
        if (!drawn.dots) continue;
        kn_area_put(area, i / area.width, i % area.width, kn_phase_style(drawn.phase),
                    has_unicode ? BRAILLE_BLANK + drawn.dots : plain_marks[drawn.phase]);
    }
    kn_free(plot->cells);
}

static kn_word label_at(const canvas *plot, int row) {
    const double share = (double)row / (plot->area.height - 1);
    const double level = plot->y.high * (1 - share) + plot->y.low * share;
    return kn_word_of_value(plot->is_logarithmic ? exp(level) : level);
}

static bool has_label(const canvas *plot, int row) {
    const int last = plot->area.height - 1;
    return row == last || row == 0 || (row % ROWS_PER_LABEL == 0 && row < last - 1);
}

/* `area` holds the labels and both axes. */
static void draw_axes(kn_area area, const canvas *plot, bool has_unicode) {
    const wchar_t *lines = has_unicode ? L"\u2502\u2524\u2514\u2500" : L"|++-";
    enum { UPRIGHT, TICK, CORNER, LEVEL };
    const int axis = plot->area.left - area.left - 1, bottom = plot->area.height;
    for (int row = 0; row < bottom; row++) {
        kn_area_put(area, row, axis, A_DIM, lines[has_label(plot, row) ? TICK : UPRIGHT]);
        if (!has_label(plot, row)) continue;
        kn_area_print(area, row, 0, A_DIM, "%*s", axis - 1, label_at(plot, row).text);
    }
    for (int column = axis; column < area.width; column++) {
        kn_area_put(area, bottom, column, A_DIM, lines[column == axis ? CORNER : LEVEL]);
    }
    if (plot->is_logarithmic) kn_area_print(area, bottom, 0, A_DIM, "%*s", axis - 1, "log");
    char last[KN_WORD_CAPACITY];
    const int length = snprintf(last, sizeof last, "epoch %.9g", plot->x.high);
    const int end = kn_area_print(area, bottom + 1, axis + 1, A_DIM, "%.9g", plot->x.low);
    if (end < area.width - length) {
        kn_area_print(area, bottom + 1, area.width - length, A_DIM, "%s", last);
    }
}

static void draw_legend(kn_area area, const kn_series *series, bool has_unicode) {
    int column = kn_area_print(area, 0, 0, A_BOLD, "%s", series->name);
    for (int phase = 0; phase < KN_PHASE_COUNT; phase++) {
        if (!series->curves[phase].count) continue;
        const attr_t style = kn_phase_style(phase);
        kn_area_put(area, 0, column + 3, style, has_unicode ? L'\u2500' : plain_marks[phase]);
        column = kn_area_print(area, 0, column + 5, style, "%s", kn_phase_name(phase));
    }
}

void kn_view_draw_chart(kn_area area, const kn_series *series, bool has_unicode) {
    draw_legend(area, series, has_unicode);
    area.top++;
    area.height--;
    canvas plot = {.area = area};
    plot.area.height -= 2;
    fit(&plot, series);
    if (plot.x.low > plot.x.high || plot.area.height < 2) return;

    int label_width = 0;
    for (int row = 0; row < plot.area.height; row++) {
        const int length = has_label(&plot, row) ? (int)strlen(label_at(&plot, row).text) : 0;
        label_width = KN_MAX(label_width, length);
    }
    plot.area.left += label_width + 2;
    plot.area.width -= label_width + 2;
    if (plot.area.width < 4) return;
    draw_axes(area, &plot, has_unicode);
    draw_curves(&plot, series, has_unicode);
}
