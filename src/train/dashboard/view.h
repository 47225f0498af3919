/* Draws a dashboard into ncurses' `stdscr`, and handles its keys. Nothing here writes to the
 * terminal. */
#ifndef KILN_TRAIN_DASHBOARD_VIEW_H
#define KILN_TRAIN_DASHBOARD_VIEW_H

#include "train/dashboard/area.h"

void kn_view_draw(const kn_dashboard_state *state, bool has_unicode);
void kn_view_press(kn_dashboard_state *state, int key);

#endif
