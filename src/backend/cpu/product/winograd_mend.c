/* Recomputes by direct convolution those results of Winograd's method whose rounding error may be
 * large beside their own window. That is decided for each row and each vector of columns (in a
 * weight gradient, each column) from its own operands alone, so it depends on neither the threads
 * nor the other images. */
#include "backend/cpu/product/winograd_tiles.h"

#include <string.h>

#define TILE_PIXELS ((int64_t)KN_TILE_SIDE * KN_TILE_SIDE)

/* A weight gradient looks at one in so many tiles at most before it sums them all. Multiples of a
 * prime above any number of tiles scatter those over the images, and repeat none. */
#define TILES_PER_PROBE 8
#define SCATTERING_PRIME UINT64_C(2654435761)

typedef struct doubtful_row {
    kn_product_row planes;
    int64_t index;
} doubtful_row;

typedef struct mending {
    const kn_tiled_conv *c;
    const kn_product_part *part;
    float *patch;
    int64_t count;
    doubtful_row rows[KN_MAX_WINOGRAD_BLOCK];
} mending;

static bool is_empty(const kn_column_set *set) {
    uint64_t any = 0;
    for (size_t i = 0; i < KN_COUNT_OF(set->words); i++) any |= set->words[i];
    return !any;
}

/* Moves the patch into the scratch, in rows of `width`. */
static void copy_patch(const mending *m, kn_square *patch, int64_t width) {
    for (int i = 0; i < KN_POINTS; i++) {
        patch->pixels[i] =
            memcpy(m->patch + i * width, patch->pixels[i], (size_t)patch->channels * sizeof(float));
    }
}

static bool is_doubtful(const kn_isa *isa, const kn_product_row *row, int64_t vector) {
    const int64_t at = vector * isa->lanes;
    return at < KN_MAX_WINOGRAD_COLUMNS &&
           row->doubtful.words[at / 64] >> at % 64 & ((1U << isa->lanes) - 1);
}

static int64_t patch_offset(int64_t place, int64_t side) {
    return (place / side * KN_PATCH_SIDE + place % side) * KN_GATHERED_DEPTH;
}

/* One GEMM for each run of doubtful vectors. */
static void multiply_row(const kn_isa *isa, const kn_product_row *row, kn_product_block block) {
    const float *weights = block.b;
    for (int64_t first = 0; first * isa->lanes < block.b_row_stride; first += block.vectors + 1) {
        block.vectors = 0;
        while (is_doubtful(isa, row, first + block.vectors)) block.vectors++;
        block.b = weights + first * isa->lanes;
        block.c = row->points + first * isa->lanes;
        block.strip = kn_strip_rows(isa, block.vectors);
        if (block.vectors) isa->multiply(&block);
    }
}

static void sum_tiles(const mending *m) {
    const kn_tiled_conv *c = m->c;
    const kn_position_run columns = m->part->columns;
    int64_t row_offsets[TILE_PIXELS + KN_MAX_STRIP] = {0};
    int64_t depth_offsets[KN_TAPS * KN_GATHERED_DEPTH];
    for (int64_t i = 0; i < TILE_PIXELS; i++) row_offsets[i] = patch_offset(i, KN_TILE_SIDE);
    for (int64_t index = 0; index * KN_GATHERED_DEPTH < c->w->depth; index++) {
        const kn_position_run depth = kn_piece(index, KN_GATHERED_DEPTH, c->w->depth);
        const kn_weight_block weights =
            kn_gather_any_weights(c, depth, columns, (float *)(m->part->scratch + c->w->taps_at));
        const int64_t step = weights.depth_stride / c->w->column_block;
        for (int64_t place = 0; place < KN_TAPS; place++) {
            const int64_t first = kn_tap_offset(c, &weights, place) / c->w->column_block;
            for (int64_t i = 0; i < depth.count; i++)
                depth_offsets[first + i * step] = patch_offset(place, KN_TAPS_SIDE) + i;
        }
        const kn_product_block block = {.a = m->patch,
                                        .b = weights.data,
                                        .row_offsets = row_offsets,
                                        .depth_offsets = depth_offsets,
                                        .b_row_stride = c->w->column_block,
                                        .b_panel_stride =
                                            (int64_t)c->isa->lanes * c->isa->panel_vectors,
                                        .c_row_stride = c->w->sums.point_stride,
                                        .rows = TILE_PIXELS,
                                        .depth = KN_TAPS * depth.count,
                                        .adds_to_c = index > 0};
        for (int64_t i = 0; i < m->count; i++) {
            kn_square patch;
            patch.channels = depth.count;
            kn_find_pixels(&patch, c, &c->patches, m->rows[i].index, depth.start, NULL);
            copy_patch(m, &patch, KN_GATHERED_DEPTH);
            multiply_row(c->isa, &m->rows[i].planes, block);
        }
    }
}

static void clear_taps(const mending *m, int64_t first_plane) {
    for (int64_t i = 0; i < m->count; i++) m->c->isa->clear_taps(&m->rows[i].planes, first_plane);
}

/* Most doubtful results come from a channel that is seldom active, so zeros are skipped, unless
 * they may meet an infinity or NaN. */
static void add_tile(mending *m, int64_t index, bool of_magnitudes) {
    const kn_tiled_conv *c = m->c;
    const int64_t first = m->part->rows.start;
    kn_square tile, patch;
    patch.channels = m->part->columns.count;
    kn_find_pixels(&patch, c, &c->patches, index, m->part->columns.start, NULL);
    kn_find_pixels(&tile, c, &c->tiles, index, first, NULL);
    if (patch.channels % c->isa->lanes) copy_patch(m, &patch, c->w->column_block);
    const kn_column_set active = c->isa->nonzero_channels(&patch);
    kn_correlation term = {.patch = &patch, .of_magnitudes = of_magnitudes};
    for (int64_t i = 0; i < m->count; i++) {
        kn_product_row *row = &m->rows[i].planes;
        for (size_t word = 0; word < KN_COUNT_OF(active.words); word++)
            term.columns.words[word] =
                row->doubtful.words[word] & (row->is_finite ? active.words[word] : UINT64_MAX);
        if (is_empty(&term.columns)) continue;
        bool is_zero = row->is_finite;
        for (int64_t pixel = 0; pixel < TILE_PIXELS; pixel++) {
            term.tile[pixel] = tile.pixels[pixel][m->rows[i].index - first];
            is_zero &= term.tile[pixel] == 0;
        }
        if (is_zero) continue;
        c->isa->correlate(row, &term);
        if (of_magnitudes) c->isa->keep_doubtful(row, true);
    }
}

static void drop_settled_rows(mending *m) {
    int64_t kept = 0;
    for (int64_t i = 0; i < m->count; i++) {
        if (!is_empty(&m->rows[i].planes.doubtful)) m->rows[kept++] = m->rows[i];
    }
    m->count = kept;
}

/* Sparse gradients have a floor near 0. But a tap's sum of |x| |w| is also at least the tap itself,
 * and at least that sum over a few tiles, and one of the two is nearly always enough. */
static void sum_taps(mending *m) {
    const kn_position_run tiles = m->part->depth;
    clear_taps(m, KN_TAPS);
    for (int64_t i = 0; i < m->count; i++) m->c->isa->keep_doubtful(&m->rows[i].planes, true);
    drop_settled_rows(m);
    for (int64_t probe = 1; m->count && probe <= tiles.count / TILES_PER_PROBE; probe++) {
        const uint64_t tile = (uint64_t)probe * SCATTERING_PRIME % (uint64_t)tiles.count;
        add_tile(m, tiles.start + (int64_t)tile, true);
        drop_settled_rows(m);
    }
    clear_taps(m, 0);
    for (int64_t i = 0; m->count && i < tiles.count; i++) add_tile(m, tiles.start + i, false);
}

static void transform_in_place(const mending *m, const kn_product_row *row) {
    const kn_isa *isa = m->c->isa;
    kn_square square = {.side = m->c->gives_weight ? KN_TAPS_SIDE : KN_TILE_SIDE,
                        .channels = kn_ceil_div(m->part->columns.count, isa->lanes) * isa->lanes,
                        .points = row->points,
                        .point_stride = row->point_stride,
                        .panel_stride = (int64_t)isa->lanes * isa->panel_vectors};
    for (int i = 0; i < square.side * square.side; i++)
        square.pixels[i] = row->points + i * row->point_stride;
    isa->from_points(&square);
}

void kn_mend_products(const kn_tiled_conv *c, const kn_product_part *part, bool *is_finished) {
    const kn_winograd *w = c->w;
    mending m;
    m.c = c;
    m.part = part;
    m.patch = (float *)(part->scratch + w->patch_at);
    m.count = 0;
    kn_column_set all = {0};
    for (int64_t at = 0; at < part->columns.count; at += 64)
        all.words[at / 64] = UINT64_MAX >> KN_MAX(0, at + 64 - part->columns.count);
    for (int64_t i = 0; i < part->rows.count; i++) {
        kn_product_row row = {(float *)(part->scratch + w->sums.at) + i * w->column_block,
                              w->sums.point_stride, all, true};
        c->isa->keep_doubtful(&row, false);
        is_finished[i] = !is_empty(&row.doubtful);
        if (!is_finished[i]) continue;
        transform_in_place(&m, &row);
        m.rows[m.count++] = (doubtful_row){row, part->rows.start + i};
    }
    if (m.count == 0) return;
    if (c->gives_weight)
        sum_taps(&m);
    else
        sum_tiles(&m);
}
