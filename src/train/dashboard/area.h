/* Writes text into a rectangle of ncurses' `stdscr`, clipped to its edges. */
#ifndef KILN_TRAIN_DASHBOARD_AREA_H
#define KILN_TRAIN_DASHBOARD_AREA_H

#include "train/dashboard/state.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>

typedef struct kn_area {
    int top, left, height, width;
} kn_area;

/* Writes at a row and column of the area, cut at its edges. Returns the column after the text. */
int kn_area_print(kn_area area, int row, int column, attr_t style, const char *format, ...)
    KN_PRINTF(5, 6);
void kn_area_put(kn_area area, int row, int column, attr_t style, wchar_t character);
attr_t kn_phase_style(kn_phase phase);

#endif
