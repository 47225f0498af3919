/* Brackets a good step by growing it, then narrows the bracket by cubic interpolation. */
#include "optim/line_search.h"

#include "base/error.h"

#include <math.h>

#define SUFFICIENT_DECREASE 1e-4
#define CURVATURE 0.9
#define LEAST_GROWTH 0.01
#define MOST_GROWTH 10
#define MARGIN 0.1

/* The minimum, between `low` and `high`, of the cubic with both points' losses and slopes. */
static double cubic_minimum(const kn_line_point *a, const kn_line_point *b, double low,
                            double high) {
    const kn_line_point *left = a->step <= b->step ? a : b, *right = left == a ? b : a;
    const double width = right->step - left->step;
    const double bend = left->slope + right->slope - 3 * (right->loss - left->loss) / width;
    const double root = sqrt(bend * bend - left->slope * right->slope);
    const double step = right->step - width * (right->slope + root - bend) /
                                          (right->slope - left->slope + 2 * root);
    return isnan(step) ? (low + high) / 2 : fmin(fmax(step, low), high);
}

/* False for NaN, so a step into an undefined region is taken back. */
static bool decreases_enough(const kn_line_search *search, const kn_line_point *point) {
    return point->loss <=
           search->start.loss + SUFFICIENT_DECREASE * point->step * search->start.slope;
}

static bool is_flat_enough(const kn_line_search *search, const kn_line_point *point) {
    return fabs(point->slope) <= -CURVATURE * search->start.slope;
}

/* Narrows an interval that holds a good step. */
static kn_status zoom(kn_line_search *search, kn_line_point near, kn_line_point far,
                      kn_line_point *best) {
    kn_line_point other = far.loss < near.loss ? near : far;
    *best = far.loss < near.loss ? far : near;
    for (bool was_at_edge = false; search->tries_left > 0; search->tries_left--) {
        const double low = fmin(best->step, other.step), high = fmax(best->step, other.step);
        if (high - low < search->resolution) break;
        kn_line_point trial = {.step = cubic_minimum(best, &other, low, high)};
        /* A second trial in a row at an edge is moved inward, or the interval would barely shrink.
         */
        const double margin = MARGIN * (high - low),
                     gap = fmin(trial.step - low, high - trial.step);
        const bool is_moved = gap < margin && (was_at_edge || gap <= 0);
        was_at_edge = gap < margin && !is_moved;
        if (is_moved) trial.step = fmin(fmax(trial.step, low + margin), high - margin);
        KN_TRY(search->evaluate(search->user, &trial));

        const bool is_lower = trial.loss < best->loss;
        if (!is_lower) {
            other = trial;
            continue;
        }
        const bool is_enough = decreases_enough(search, &trial);
        if (!is_enough || trial.slope * (other.step - best->step) >= 0) other = *best;
        *best = trial;
        if (is_enough && is_flat_enough(search, &trial)) break;
    }
    return KN_OK;
}

kn_status kn_search_line(kn_line_search *search, kn_line_point *point) {
    kn_line_point previous = search->start;
    KN_TRY(search->evaluate(search->user, point));
    for (int64_t tries = 0; search->tries_left > 0; tries++, search->tries_left--) {
        if (!decreases_enough(search, point) || (tries > 1 && point->loss >= previous.loss))
            return zoom(search, previous, *point, point);
        if (is_flat_enough(search, point)) return KN_OK;
        if (point->slope >= 0) return zoom(search, previous, *point, point);
        const double least = point->step + LEAST_GROWTH * (point->step - previous.step);
        const double next = cubic_minimum(&previous, point, least, MOST_GROWTH * point->step);
        previous = *point;
        point->step = next;
        KN_TRY(search->evaluate(search->user, point));
    }
    if (!(point->loss < search->start.loss)) *point = search->start;
    return KN_OK;
}
