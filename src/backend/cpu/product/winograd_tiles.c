/* Finds the pixels and the weights that a tile of a Winograd convolution reads. */
#include "backend/cpu/product/winograd_tiles.h"

static const float zeros[KN_MAX_WINOGRAD_BLOCK];

/* With dilation, a group of tiles interleaves. */
kn_corner kn_corner_of(const kn_tiled_conv *c, int64_t tile) {
    const kn_tile_run *run = &c->w->tile_runs[KN_TILE_KINDS - 1];
    while (tile < run->start) run--;
    tile -= run->start;
    const int64_t line = tile / run->across.count, item = line / run->down.count;
    const int64_t row = run->down.start + line - item * run->down.count,
                  column = run->across.start + tile - line * run->across.count;
    return (kn_corner){item, KN_TILE_SIDE * row - (KN_TILE_SIDE - 1) * (row % c->conv->dilation[1]),
                       KN_TILE_SIDE * column -
                           (KN_TILE_SIDE - 1) * (column % c->conv->dilation[2])};
}

/* How many of a tile's pixels fit into `room`. A tile that has none counts as having one. */
static int extent_in(int64_t room, int64_t dilation) {
    int extent = 1;
    while (extent < KN_TILE_SIDE && extent * dilation < room) extent++;
    return extent;
}

void kn_find_pixels(kn_square *square, const kn_tiled_conv *c, const kn_tiled_image *image,
                    int64_t tile, int64_t channel, float *outside) {
    const kn_corner at = kn_corner_of(c, tile);
    float **pixel = square->pixels;
    if (!outside) outside = (float *)zeros;
    square->side = image->side;
    square->extent[0] = extent_in(c->tiles.height - at.y, c->conv->dilation[1]);
    square->extent[1] = extent_in(c->tiles.width - at.x, c->conv->dilation[2]);
    for (int64_t i = 0, y = image->top + at.y; i < image->side; i++, y += c->conv->dilation[1]) {
        const int64_t width = y >= 0 && y < image->height ? image->width : 0;
        const int64_t start =
            (at.item * image->height + y) * image->width * image->channels + channel;
        for (int64_t j = 0, x = image->left + at.x; j < image->side; j++, x += c->conv->dilation[2])
            *pixel++ = (uint64_t)x < (uint64_t)width ? image->data + (start + x * image->channels)
                                                     : outside;
    }
}

kn_weight_block kn_weight_strides(const kn_tiled_conv *c) {
    const int64_t *strides = c->conv->weight_stride;
    return (kn_weight_block){
        NULL, strides[!c->gives_input], {strides[3], strides[4]}, strides[c->gives_input]};
}

kn_weight_block kn_weights_from(const kn_tiled_conv *c, int64_t depth, int64_t column) {
    kn_weight_block block = kn_weight_strides(c);
    block.data = c->weight + (depth * block.depth_stride + column * block.column_stride);
    return block;
}

kn_weight_block kn_gather_weights(const kn_tiled_conv *c, kn_weight_block from, int64_t depth,
                                  int64_t columns, float *room) {
    const int64_t width = c->w->column_block;
    kn_grid grid = {KN_TAPS, columns, width, 1, 1, from.column_stride, sizeof *room};
    if (from.tap_strides[0] == KN_TAPS_SIDE && from.tap_strides[1] == 1) {
        const int64_t together = from.depth_stride == KN_TAPS ? depth : 1;
        grid.rows *= together;
        for (int64_t i = 0; i < depth; i += together)
            c->isa->copy_grid(room + i * KN_TAPS * width, from.data + i * from.depth_stride, &grid);
        return (kn_weight_block){room, KN_TAPS * width, {KN_TAPS_SIDE * width, width}, 1};
    }
    grid.rows = depth;
    grid.from_row = from.depth_stride;
    for (int64_t tap = 0; tap < KN_TAPS; tap++) {
        const int64_t offset =
            tap / KN_TAPS_SIDE * from.tap_strides[0] + tap % KN_TAPS_SIDE * from.tap_strides[1];
        c->isa->copy_grid(room + tap * depth * width, from.data + offset, &grid);
    }
    return (kn_weight_block){room, width, {KN_TAPS_SIDE * depth * width, depth * width}, 1};
}

kn_weight_block kn_gather_any_weights(const kn_tiled_conv *c, kn_position_run depth,
                                      kn_position_run columns, float *room) {
    const kn_weight_block plain = kn_weights_from(c, depth.start, columns.start);
    if (!c->kept_weight) return kn_gather_weights(c, plain, depth.count, columns.count, room);
    /* In the same order, which is that of the sums. */
    const bool is_by_depth = plain.tap_strides[0] == KN_TAPS_SIDE && plain.tap_strides[1] == 1;
    const int64_t width = c->w->column_block, panel = kn_right_panel(c);
    const int64_t depth_stride = is_by_depth ? KN_TAPS * width : width,
                  tap_stride = is_by_depth ? width : depth.count * width;
    for (int64_t done = 0; done < columns.count; done += panel) {
        const int64_t first = (columns.start + done) * c->w->depth + depth.start * panel;
        const kn_grid grid = {
            depth.count, KN_MIN(panel, columns.count - done), depth_stride, 1, KN_TAPS * panel, 1,
            sizeof *room};
        for (int64_t tap = 0; tap < KN_TAPS; tap++) {
            c->isa->copy_grid(room + tap * tap_stride + done,
                              c->kept_weight + first * KN_TAPS + tap * panel, &grid);
        }
    }
    return (kn_weight_block){room, depth_stride, {KN_TAPS_SIDE * tap_stride, tap_stride}, 1};
}
