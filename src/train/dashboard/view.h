/* Draws a dashboard into ncurses' `stdscr`, and handles its keys. Nothing here writes to the
 * terminal. */
#ifndef KILN_TRAIN_DASHBOARD_VIEW_H
#define KILN_TRAIN_DASHBOARD_VIEW_H

#include "train/dashboard/state.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>

typedef struct kn_area {
    int top, left, height, width;
} kn_area;

void kn_view_draw(const kn_dashboard_state *state, bool has_unicode);
void kn_view_press(kn_dashboard_state *state, int key);

void kn_view_draw_chart(kn_area area, const kn_series *series, bool has_unicode);

/* Writes at a row and column of the area, cut at its edges. Returns the column after the text. */
int kn_view_print(kn_area area, int row, int column, attr_t style, const char *format, ...)
    KN_PRINTF(5, 6);
void kn_view_put(kn_area area, int row, int column, attr_t style, wchar_t character);
attr_t kn_view_phase_style(kn_phase phase);

#endif
