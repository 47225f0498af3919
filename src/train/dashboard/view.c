/* Lays out the screen: the title, progress bars, the table of metrics, a chart and messages. Parts
 * shrink or drop out as the terminal gets smaller. */
#include "train/dashboard/view.h"

#include "base/memory.h"
#include "base/system.h"
#include "train/dashboard/chart.h"

#include <math.h>
#include <string.h>

enum {
    VALUE_WIDTH = 10,
    MAX_NAME_WIDTH = 20,
    MIN_CHART_WIDTH = 34,
    MIN_CHART_HEIGHT = 5,
    MIN_BAR_WIDTH = 5,
    SHOWN_NOTES = 3
};

static kn_area take_top(kn_area *area, int rows) {
    kn_area taken = *area;
    taken.height = KN_MAX(0, KN_MIN(rows, area->height));
    area->top += taken.height;
    area->height -= taken.height;
    return taken;
}

static kn_area take_bottom(kn_area *area, int rows) {
    kn_area taken = *area;
    *area = take_top(&taken, area->height - rows);
    return taken;
}

static void draw_title(kn_area area, const kn_dashboard_state *state) {
    char times[4 * KN_WORD_CAPACITY + 16];
    const kn_word left = kn_word_of_duration(kn_dashboard_seconds_left(state));
    snprintf(times, sizeof times, "%s elapsed  %s left",
             kn_word_of_duration(kn_seconds() - state->opened).text, left.text);
    if ((int)strlen(times) + 12 > area.width) snprintf(times, sizeof times, "%s left", left.text);
    const int column = KN_MAX(0, area.width - (int)strlen(times));
    kn_area_print(area, 0, column, A_NORMAL, "%s", times);
    area.width = column - 2;
    kn_area_print(area, 0, 0, A_BOLD, "%s", state->title);
}

static void draw_bar(kn_area area, int column, double share, attr_t style, bool has_unicode) {
    if (isnan(share)) return;
    share = fmin(1, fmax(0, share));
    const int width = area.width - column - 5;
    if (width >= 0) kn_area_print(area, 0, area.width - 4, A_NORMAL, "%3d%%", (int)(100 * share));
    for (int i = 0; width >= MIN_BAR_WIDTH && i < width; i++) {
        const bool is_done = i < (int)(share * width);
        const wchar_t *marks = has_unicode ? L"\u2500\u2501" : L"-#";
        kn_area_put(area, 0, column + i, is_done ? style : A_DIM, marks[is_done]);
    }
}

static void draw_progress(kn_area area, const kn_dashboard_state *state, bool has_unicode) {
    const kn_progress *now = &state->progress;
    if (!state->has_progress) {
        kn_area_print(area, 0, 0, A_DIM, "starting");
        return;
    }
    const kn_word epoch = kn_word_of_count(now->epoch, now->epochs);
    const kn_word batch = kn_word_of_count(now->batch, now->batches);
    /* Sized by the totals, so that the bars stay put while the counts grow. */
    const size_t widest =
        strlen(kn_word_of_count(KN_MAX(now->batch, now->batches), now->batches).text);
    const int column = 8 + (int)KN_MAX(widest, strlen(epoch.text));
    const attr_t style = kn_phase_style(now->phase);
    kn_area line = take_top(&area, 1);
    const int end = kn_area_print(line, 0, 0, A_NORMAL, "epoch %s", epoch.text);
    if (area.height == 0) {
        kn_area_print(line, 0, end + 2, style, "%s %s", kn_phase_name(now->phase), batch.text);
        return;
    }
    draw_bar(line, column, kn_dashboard_share_done(state), COLOR_PAIR(COLOR_GREEN), has_unicode);
    kn_area_print(area, 0, 0, A_NORMAL, "%-5s %s", kn_phase_name(now->phase), batch.text);
    draw_bar(area, column, now->batches > 0 ? (double)now->batch / (double)now->batches : NAN,
             style, has_unicode);
}

typedef struct table {
    int name_width, width;
    int columns[KN_PHASE_COUNT]; /* Where each phase's values begin; 0 if it has none. */
} table;

static table lay_out_table(const kn_dashboard_state *state, int room) {
    table layout = {0};
    int values = 0;
    for (size_t i = 0; i < state->series_count; i++) {
        const size_t length = strlen(state->series[i]->name);
        layout.name_width = KN_MAX(layout.name_width, 2 + (int)KN_MIN(length, MAX_NAME_WIDTH));
        for (int phase = 0; phase < KN_PHASE_COUNT; phase++) {
            layout.columns[phase] |= state->series[i]->curves[phase].has_value;
        }
    }
    for (int phase = 0; phase < KN_PHASE_COUNT; phase++) values += layout.columns[phase];
    layout.name_width = KN_MAX(6, KN_MIN(layout.name_width, room - values * VALUE_WIDTH));
    layout.width = layout.name_width;
    for (int phase = 0; phase < KN_PHASE_COUNT; phase++) {
        /* A value that is cut would read as another number. */
        const bool is_shown = layout.columns[phase] && layout.width + VALUE_WIDTH <= room;
        layout.columns[phase] = is_shown ? layout.width : 0;
        if (is_shown) layout.width += VALUE_WIDTH;
    }
    return layout;
}

static void draw_table(kn_area area, const kn_dashboard_state *state, const table *layout) {
    const kn_area heading = take_top(&area, area.height > 1);
    for (int phase = 0; phase < KN_PHASE_COUNT; phase++) {
        if (!layout->columns[phase]) continue;
        kn_area_print(heading, 0, layout->columns[phase], kn_phase_style(phase), "%*s", VALUE_WIDTH,
                      kn_phase_name(phase));
    }
    kn_area names = area;
    names.width = KN_MIN(area.width, layout->name_width);
    const int first = KN_MAX(0, (int)state->selected + 1 - area.height);
    for (int i = first; i < (int)state->series_count; i++) {
        const bool is_selected = i == (int)state->selected;
        const attr_t style = is_selected ? A_BOLD : A_NORMAL;
        const kn_series *series = state->series[i];
        kn_area_print(names, i - first, 0, style, "%c %s", is_selected ? '>' : ' ', series->name);
        for (int phase = 0; phase < KN_PHASE_COUNT; phase++) {
            if (!layout->columns[phase] || !series->curves[phase].has_value) continue;
            kn_area_print(area, i - first, layout->columns[phase], style, "%*s", VALUE_WIDTH,
                          kn_word_of_value(series->curves[phase].value).text);
        }
    }
}

/* The chart goes beside the table, else under it, else nowhere. */
static void draw_metrics(kn_area area, const kn_dashboard_state *state, bool has_unicode) {
    if (!state->series_count) return;
    const table layout = lay_out_table(state, area.width);
    const int gap = 3, rows = 1 + (int)state->series_count;
    kn_area chart = area;
    if (area.width - layout.width - gap >= MIN_CHART_WIDTH) {
        chart.left += layout.width + gap;
        chart.width -= layout.width + gap;
    } else if (area.height >= KN_MIN(rows, 3) + 1 + MIN_CHART_HEIGHT) {
        area = take_top(&chart, KN_MIN(rows, KN_MAX(3, area.height / 3)));
        take_top(&chart, 1);
    } else {
        chart.height = 0;
    }
    draw_table(area, state, &layout);
    if (chart.height >= MIN_CHART_HEIGHT) {
        kn_view_draw_chart(chart, state->series[state->selected], has_unicode);
    }
}

static void draw_notes(kn_area area, const kn_dashboard_state *state) {
    for (int row = 0; row < area.height; row++) {
        const size_t index = state->note_count - (size_t)(area.height - row);
        kn_area_print(area, row, 0, A_NORMAL, "%s", state->notes[index % KN_MAX_NOTES]);
    }
}

static void draw_keys(kn_area area, const kn_dashboard_state *state, bool has_unicode) {
    if (state->wants_stop) {
        kn_area_print(area, 0, 0, A_BOLD | COLOR_PAIR(COLOR_RED), "stopping");
        return;
    }
    int column = kn_area_print(area, 0, 0, A_BOLD, "q");
    column = kn_area_print(area, 0, column, A_DIM, " stop   ");
    column = kn_area_print(area, 0, column, A_BOLD, "%s", has_unicode ? "\u2191 \u2193" : "j k");
    kn_area_print(area, 0, column, A_DIM, " metric");
}

void kn_view_draw(const kn_dashboard_state *state, bool has_unicode) {
    erase();
    const int height = getmaxy(stdscr), margin = getmaxx(stdscr) >= 40;
    const bool is_roomy = height >= 16;
    kn_area area = {0, margin, height, getmaxx(stdscr) - 2 * margin};
    draw_title(take_top(&area, height >= 3), state);
    draw_progress(take_top(&area, height >= 8 ? 2 : 1), state, has_unicode);
    draw_keys(take_bottom(&area, height >= 6), state, has_unicode);
    const size_t room_for_notes = height >= 24 ? SHOWN_NOTES : height >= 12;
    draw_notes(take_bottom(&area, (int)KN_MIN(state->note_count, room_for_notes)), state);
    take_top(&area, is_roomy);
    take_bottom(&area, is_roomy);
    draw_metrics(area, state, has_unicode);
}

void kn_view_press(kn_dashboard_state *state, int key) {
    const size_t count = KN_MAX(state->series_count, 1);
    switch (key) {
    case 'q':
    case 'Q': state->wants_stop = true; break;
    case KEY_DOWN:
    case KEY_RIGHT:
    case '\t':
    case 'j': state->selected = (state->selected + 1) % count; break;
    case KEY_UP:
    case KEY_LEFT:
    case KEY_BTAB:
    case 'k': state->selected = (state->selected + count - 1) % count; break;
    default: break;
    }
}
