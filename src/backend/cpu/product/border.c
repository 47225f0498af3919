/* A convolution whose taps mostly fall outside its image, as a dilated one's do, skips those. Each
 * tap multiplies only the rows for which it is inside, and adds them to the tile. */
#include "backend/cpu/product/multiplier.h"

#include "backend/cpu/interpreter/combine.h"

#include <string.h>

/* The rows of one axis for which a tap is inside the image. */
static kn_position_run rows_inside(const kn_window_axis *axis, int64_t tap) {
    const int64_t first = axis->first + tap * axis->tap_step;
    const int64_t start = first >= 0 ? 0 : kn_ceil_div(-first, axis->row_step);
    const int64_t end = first >= axis->size ? 0 : kn_ceil_div(axis->size - first, axis->row_step);
    return (kn_position_run){start, KN_MAX(0, KN_MIN(end, axis->rows) - start)};
}

double kn_share_inside(const kn_window_axis axes[KN_WINDOW_AXES]) {
    double share = 1;
    for (const kn_window_axis *axis = axes; axis < axes + KN_WINDOW_AXES; axis++) {
        double inside = 0;
        for (int64_t tap = 0; tap < axis->taps; tap++)
            inside += (double)rows_inside(axis, tap).count;
        share *= axis->taps ? inside / (double)axis->rows / (double)axis->taps : 1;
    }
    return share;
}

/* Lists the task's rows for which the tap is inside, and returns their number. */
static int64_t list_rows_inside(const kn_multiplier *m, int64_t tap, int64_t *rows) {
    const kn_window_axis *axes = m->c->window;
    kn_position_run inside[KN_WINDOW_AXES];
    int64_t digit[KN_WINDOW_AXES], rest = m->rows.start, count = 0;
    for (int i = KN_WINDOW_AXES - 1; i >= 0; i--) {
        inside[i] = rows_inside(&axes[i], tap % axes[i].taps);
        if (!inside[i].count) return 0;
        tap /= axes[i].taps;
        digit[i] = rest % axes[i].rows;
        rest /= axes[i].rows;
    }
    for (int64_t row = 0; row < m->rows.count; row++) {
        bool is_inside = true;
        for (int i = 0; i < KN_WINDOW_AXES; i++)
            is_inside &= (uint64_t)(digit[i] - inside[i].start) < (uint64_t)inside[i].count;
        if (is_inside) rows[count++] = row;
        for (int i = KN_WINDOW_AXES - 1; i >= 0 && ++digit[i] == axes[i].rows; i--) digit[i] = 0;
    }
    return count;
}

void kn_multiply_inside_border(kn_multiplier *m, kn_position_run depth) {
    const kn_contraction *c = m->c;
    const kn_position_run all_rows = m->rows;
    const int64_t row_bytes = m->tile_stride * m->size, channels = c->tap_depth;
    int64_t *offsets = (int64_t *)(m->scratch + c->border_at), *rows = offsets + c->row_block;
    char *tile = m->tile, *part = m->scratch + c->part_at;
    kn_fold_function *fold =
        kn_find_fold(m->isa, kn_compute_dtype(m->launch->plan->kernel->product_dtype));
    memset(tile, 0, (size_t)(all_rows.count * row_bytes));
    m->isa->list_addresses(offsets, &c->a_rows, c->a_rows.offset, all_rows);
    for (int64_t start = depth.start, end; start < depth.start + depth.count; start = end) {
        end = KN_MIN((start / channels + 1) * channels, depth.start + depth.count);
        const int64_t count = list_rows_inside(m, start / channels, rows);
        if (!count) continue;
        for (int64_t i = 0; i < count; i++) m->row_offsets[i] = offsets[rows[i]];
        m->tile = part;
        m->rows.count = count;
        kn_multiply_listed_rows(m, (kn_position_run){start, end - start});
        m->tile = tile;
        m->rows = all_rows;
        for (int64_t i = 0; i < count; i++) {
            fold(tile + rows[i] * row_bytes, part + i * row_bytes,
                 &(kn_fold){1, 1, m->columns.count, false}, KN_OP_ADD);
        }
    }
}
