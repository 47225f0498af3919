/* A line chart of one metric, with a curve for each phase, axes and a legend. */
#ifndef KILN_TRAIN_DASHBOARD_CHART_H
#define KILN_TRAIN_DASHBOARD_CHART_H

#include "train/dashboard/area.h"

void kn_view_draw_chart(kn_area area, const kn_series *series, bool has_unicode);

#endif
