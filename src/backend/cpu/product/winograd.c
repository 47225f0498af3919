/* Runs a Winograd convolution: transforms the operands, multiplies them in a GEMM for each of the
 * 36 points, and transforms the results back. A task does that for one block of rows by columns. */
#include "backend/cpu/product/contraction.h"
#include "backend/cpu/product/winograd_tiles.h"

#include <string.h>

#define LINE_FLOATS (KN_ALIGNMENT / (int64_t)sizeof(float))

/* Kept weights stream from main memory faster than the hardware prefetches them. */
#define WEIGHTS_AHEAD 768

/* `square` says where the first tile's points go; the next tile's are `step` further. */
static void transform_image(const kn_tiled_conv *c, const kn_tiled_image *image,
                            kn_position_run tiles, kn_position_run channels, kn_square square,
                            int64_t step) {
    square.channels = channels.count;
    square.gives_taps = c->gives_weight;
    kn_square pair[] = {square, square};
    kn_find_pixels(&pair[0], c, image, tiles.start, channels.start, NULL);
    for (int64_t i = 0; i < tiles.count; i++) {
        kn_square *present = &pair[i % 2], *next = i + 1 < tiles.count ? &pair[1 - i % 2] : NULL;
        if (next) kn_find_pixels(next, c, image, tiles.start + i + 1, channels.start, NULL);
        present->next = next;
        present->points = square.points + i * step;
        c->isa->to_points(present);
    }
}

static void transform_block(const kn_tiled_conv *c, kn_weight_block block, int64_t depth,
                            kn_square *square) {
    int64_t offsets[KN_TAPS];
    for (int place = 0; place < KN_TAPS; place++) offsets[place] = kn_tap_offset(c, &block, place);
    for (int64_t i = 0; i < depth; i++, square->points += kn_right_panel(c)) {
        float *first = (float *)block.data + i * block.depth_stride;
        for (int place = 0; place < KN_TAPS; place++)
            square->pixels[place] = first + offsets[place];
        for (int64_t at = 0; c->kept_weight && at < block.depth_stride; at += LINE_FLOATS)
            __builtin_prefetch(first + at + WEIGHTS_AHEAD, 0, 2);
        c->isa->to_points(square);
    }
}

static void transform_weights(const kn_tiled_conv *c, kn_position_run depth,
                              kn_position_run columns, kn_square square, float *room) {
    square.side = KN_TAPS_SIDE;
    square.channels = columns.count;
    for (int64_t done = 0; done < depth.count; done += KN_GATHERED_DEPTH) {
        const int64_t count = KN_MIN(KN_GATHERED_DEPTH, depth.count - done);
        kn_weight_block block = kn_weights_from(c, depth.start + done, columns.start);
        if (block.column_stride != 1)
            block = kn_gather_weights(c, block, count, columns.count, room);
        transform_block(c, block, count, &square);
    }
}

static void transform_kept_weights(const kn_tiled_conv *c, kn_position_run depth,
                                   kn_position_run columns, kn_square square) {
    const int64_t panel = kn_right_panel(c);
    float *points = square.points;
    square.side = KN_TAPS_SIDE;
    for (int64_t done = 0; done < columns.count; done += panel, points += square.panel_stride) {
        const int64_t first = (columns.start + done) * c->w->depth + depth.start * panel;
        const kn_weight_block block = {
            c->kept_weight + first * KN_TAPS, KN_TAPS * panel, {KN_TAPS_SIDE * panel, panel}, 1};
        square.points = points;
        square.channels = KN_MIN(panel, columns.count - done);
        transform_block(c, block, depth.count, &square);
    }
}

static float *points_of(const kn_cpu_launch *launch, char *scratch,
                        const kn_winograd_operand *operand, int64_t index, int64_t layer) {
    const kn_winograd *w = launch->plan->winograd;
    if (!operand->is_shared) return (float *)(scratch + operand->at);
    const int64_t block = index * kn_ceil_div(w->depth, w->depth_block) + layer;
    return (float *)(launch->shared + operand->at) + block * KN_PLANES * operand->point_stride;
}

/* A layer is one block of the depth. */
static void make_left(const kn_cpu_launch *launch, char *scratch, int64_t index, int64_t layer) {
    const kn_tiled_conv *c = launch->argument;
    const kn_winograd *w = c->w;
    const kn_position_run rows = kn_piece(index, w->row_block, w->rows),
                          depth = kn_piece(layer, w->depth_block, w->depth);
    const kn_square square = {.points = points_of(launch, scratch, &w->left, index, layer),
                              .point_stride = w->left.point_stride,
                              .panel_stride = kn_full_panel(c)};
    if (c->gives_weight)
        transform_image(c, &c->tiles, depth, rows, square, w->row_block);
    else
        transform_image(c, &c->patches, rows, depth, square, w->depth_block);
}

static void make_right(const kn_cpu_launch *launch, char *scratch, int64_t index, int64_t layer) {
    const kn_tiled_conv *c = launch->argument;
    const kn_winograd *w = c->w;
    const kn_position_run columns = kn_piece(index, w->column_block, w->columns),
                          depth = kn_piece(layer, w->depth_block, w->depth);
    const kn_square square = {.points = points_of(launch, scratch, &w->right, index, layer),
                              .point_stride = w->right.point_stride,
                              .panel_stride = kn_right_panel(c) * w->depth_block};
    if (c->gives_weight)
        transform_image(c, &c->patches, depth, columns, square, kn_right_panel(c));
    else if (c->kept_weight)
        transform_kept_weights(c, depth, columns, square);
    else
        transform_weights(c, depth, columns, square, (float *)(scratch + w->taps_at));
}

static int64_t shared_blocks(const kn_winograd *w, const kn_winograd_operand *operand) {
    const int64_t blocks = operand == &w->left ? kn_ceil_div(w->rows, w->row_block)
                                               : kn_ceil_div(w->columns, w->column_block);
    return operand->is_shared ? blocks * kn_ceil_div(w->depth, w->depth_block) : 0;
}

static void share_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_winograd *w = launch->plan->winograd;
    const int64_t layers = kn_ceil_div(w->depth, w->depth_block),
                  lefts = shared_blocks(w, &w->left);
    for (int64_t task; kn_next_task(worker, &task);) {
        if (task < lefts)
            make_left(launch, kn_scratch_of(launch, worker), task / layers, task % layers);
        else
            make_right(launch, kn_scratch_of(launch, worker), (task - lefts) / layers,
                       task % layers);
    }
}

/* Those of `tiles` that need this plane, counted from the first. */
static kn_position_run tiles_needing(const kn_winograd *w, int plane, kn_position_run tiles) {
    const bool needs_last_row = plane < KN_POINTS && plane % KN_PATCH_SIDE == KN_PATCH_SIDE - 1;
    const bool needs_last_column = plane / KN_PATCH_SIDE == KN_PATCH_SIDE - 1;
    const int64_t first = needs_last_column ? w->tile_runs[KN_WHOLE_TILES].start : 0;
    const int64_t end = needs_last_row      ? w->tile_runs[KN_LOW_TILES].start
                        : needs_last_column ? w->tile_runs[KN_CORNER_TILES].start
                                            : INT64_MAX;
    const int64_t from = KN_MAX(first - tiles.start, 0),
                  to = KN_MIN(end - tiles.start, tiles.count);
    return from < to ? (kn_position_run){from, to - from} : (kn_position_run){0, 0};
}

/* `tiles` are the block's depth in a weight gradient, and otherwise its rows. */
static void multiply_plane(const kn_tiled_conv *c, kn_product_block block, int plane,
                           kn_position_run tiles) {
    const kn_position_run needed = tiles_needing(c->w, plane, tiles);
    if (c->gives_weight) {
        block.depth = needed.count;
        block.depth_offsets += needed.start;
        block.b += needed.start * block.b_row_stride;
        if (block.depth == 0 && block.adds_to_c) return;
    } else {
        const int64_t first = needed.start / 2 * 2; /* rows are written in pairs */
        block.rows = needed.start + needed.count - first;
        block.row_offsets += first;
        block.c += first * block.c_row_stride;
    }
    c->isa->multiply(&block);
}

static void sum_layers(const kn_cpu_launch *launch, char *scratch, int64_t down, int64_t across,
                       kn_position_run layers, kn_product_block block) {
    const kn_tiled_conv *c = launch->argument;
    const kn_winograd *w = c->w;
    for (int64_t layer = layers.start; layer < layers.start + layers.count; layer++) {
        if (!w->right.is_shared) make_right(launch, scratch, across, layer);
        if (!w->left.is_shared) make_left(launch, scratch, down, layer);
        const float *left = points_of(launch, scratch, &w->left, down, layer);
        const float *right = points_of(launch, scratch, &w->right, across, layer);
        block.depth = kn_piece(layer, w->depth_block, w->depth).count;
        block.adds_to_c = layer > layers.start;
        const kn_position_run tiles = c->gives_weight ? kn_piece(layer, w->depth_block, w->depth)
                                                      : kn_piece(down, w->row_block, w->rows);
        for (int plane = 0; plane < KN_PLANES; plane++) {
            block.a = left + plane * w->left.point_stride;
            block.b = right + plane * w->right.point_stride;
            block.c = (float *)(scratch + w->sums.at) + plane * w->sums.point_stride;
            multiply_plane(c, block, plane, tiles);
        }
    }
}

/* `room` has the results of one row, with all of their columns. */
static void run_epilogue(const kn_tiled_conv *c, kn_cpu_frame *frame, int64_t row, float *room) {
    const int64_t columns = c->w->columns;
    if (c->gives_weight) {
        kn_frame_map(frame, (kn_position_run){row * KN_TAPS * columns, KN_TAPS * columns},
                     (char *)room);
        return;
    }
    const kn_corner at = kn_corner_of(c, row);
    const int64_t count = KN_MIN(KN_TILE_SIDE, c->tiles.width - at.x) * columns;
    for (int64_t i = 0, y = at.y; i < KN_TILE_SIDE && y < c->tiles.height;
         i++, y += c->conv->dilation[1]) {
        const int64_t pixel = (at.item * c->tiles.height + y) * c->tiles.width + at.x;
        kn_frame_map(frame, (kn_position_run){pixel * columns, count},
                     (char *)(room + i * KN_TILE_SIDE * columns));
    }
}

static void finish_block(const kn_cpu_launch *launch, char *scratch, kn_position_run rows,
                         kn_position_run columns, int64_t split, kn_cpu_frame *frame) {
    const kn_tiled_conv *c = launch->argument;
    const kn_winograd *w = c->w;
    bool is_finished[KN_MAX_WINOGRAD_BLOCK];
    const kn_position_run depth = kn_piece(split, w->split_blocks * w->depth_block, w->depth);
    kn_mend_products(c, &(kn_product_part){scratch, rows, columns, depth}, is_finished);
    float *room = (float *)(scratch + w->pixels_at);
    kn_square square = {.side = c->gives_weight ? KN_TAPS_SIDE : KN_TILE_SIDE,
                        .channels = columns.count,
                        .points = (float *)(scratch + w->sums.at),
                        .point_stride = w->sums.point_stride,
                        .panel_stride = kn_full_panel(c)};
    for (int64_t row = rows.start; row < rows.start + rows.count;
         row++, square.points += w->column_block) {
        if (!c->results) {
            for (int i = 0; i < square.side * square.side; i++)
                square.pixels[i] = room + i * w->columns;
        } else if (c->gives_weight) {
            for (int64_t tap = 0; tap < KN_TAPS; tap++)
                square.pixels[tap] = c->results +
                                     ((split * w->rows + row) * KN_TAPS + tap) * w->columns +
                                     columns.start;
        } else {
            kn_find_pixels(&square, c, &c->tiles, row, columns.start, room);
        }
        if (is_finished[row - rows.start]) {
            for (int i = 0; i < square.side * square.side; i++)
                memcpy(square.pixels[i], square.points + i * square.point_stride,
                       (size_t)columns.count * sizeof(float));
        } else {
            c->isa->from_points(&square);
        }
        if (!c->results) run_epilogue(c, frame, row, room);
    }
}

static void multiply_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_tiled_conv *c = launch->argument;
    const kn_winograd *w = c->w;
    int64_t row_offsets[KN_MAX_WINOGRAD_BLOCK + KN_MAX_STRIP], depth_offsets[KN_MAX_WINOGRAD_BLOCK];
    for (int64_t i = 0; i < w->row_block + KN_MAX_STRIP; i++)
        row_offsets[i] = KN_MIN(i, w->row_block - 1) * (c->gives_weight ? 1 : w->depth_block);
    for (int64_t i = 0; i < w->depth_block; i++)
        depth_offsets[i] = i * (c->gives_weight ? w->row_block : 1);
    kn_cpu_frame frame;
    if (!c->results) kn_launch_frame(launch, worker, &frame);
    const int64_t high = kn_ceil_div(w->rows, w->row_block),
                  wide = kn_ceil_div(w->columns, w->column_block);
    char *scratch = kn_scratch_of(launch, worker);
    for (int64_t task; kn_next_task(worker, &task);) {
        const int64_t across = task % wide, down = task / wide % high, split = task / wide / high;
        const kn_position_run rows = kn_piece(down, w->row_block, w->rows),
                              columns = kn_piece(across, w->column_block, w->columns);
        const int64_t vectors = kn_ceil_div(columns.count, c->isa->lanes);
        sum_layers(launch, scratch, down, across,
                   kn_piece(split, w->split_blocks, kn_ceil_div(w->depth, w->depth_block)),
                   (kn_product_block){.row_offsets = row_offsets,
                                      .depth_offsets = depth_offsets,
                                      .b_row_stride = kn_right_panel(c),
                                      .b_panel_stride = kn_right_panel(c) * w->depth_block,
                                      .c_row_stride = w->column_block,
                                      .rows = rows.count,
                                      .vectors = vectors,
                                      .strip = kn_strip_rows(c->isa, vectors)});
        finish_block(launch, scratch, rows, columns, split, &frame);
    }
}

static kn_tiled_conv describe(const kn_cpu_launch *launch) {
    const kn_kernel *kernel = launch->plan->kernel;
    const kn_conv_shape *conv = &kernel->conv;
    kn_tiled_conv c = {.w = launch->plan->winograd,
                       .isa = launch->plan->isa,
                       .conv = conv,
                       .gives_weight = kernel->kind == KN_KERNEL_CONV_WEIGHT_GRADIENT,
                       .gives_input = kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT};
    if (c.w->is_staged)
        c.results = (float *)launch->shared;
    else if (kn_only_stores_product(kernel))
        c.results = (float *)launch->buffers[kernel->stores[0].buffer];
    if (!c.gives_weight)
        c.weight = (const float *)launch->buffers[conv->weight] + conv->weight_offset;
    const kn_tiled_image input = {
        conv->input < 0 ? c.results : (float *)launch->buffers[conv->input], conv->input_size[1],
        conv->input_size[2], conv->input_channels, .side = KN_TILE_SIDE};
    const kn_tiled_image output = {
        conv->output < 0 ? c.results : (float *)launch->buffers[conv->output], conv->output_size[1],
        conv->output_size[2], conv->output_channels, .side = KN_TILE_SIDE};
    c.tiles = c.gives_input ? input : output;
    c.patches = c.gives_input ? output : input;
    c.patches.side = KN_PATCH_SIDE;
    c.patches.top = c.gives_input ? conv->padding[1] - 2 * conv->dilation[1] : -conv->padding[1];
    c.patches.left = c.gives_input ? conv->padding[2] - 2 * conv->dilation[2] : -conv->padding[2];
    return c;
}

/* Weights that do not change are gathered once, as the right operand of this GEMM would be. */
static kn_contraction weights_as_operand(const kn_tiled_conv *c) {
    const kn_weight_block weights = kn_weight_strides(c);
    kn_contraction gemm = {.batches = 1,
                           .m = c->w->rows,
                           .n = c->w->columns,
                           .k = c->w->depth * KN_TAPS,
                           .b_column_stride = weights.column_stride,
                           .panel = (int)kn_right_panel(c),
                           .threads = c->w->threads,
                           .packs_b = weights.column_stride != 1,
                           .b_batch = kn_access_at(0),
                           .b_depth = kn_access_at(c->conv->weight_offset)};
    kn_access_append(&gemm.b_depth, c->w->depth, weights.depth_stride);
    for (int axis = 0; axis < 2; axis++)
        kn_access_append(&gemm.b_depth, KN_TAPS_SIDE, weights.tap_strides[axis]);
    return gemm;
}

void kn_winograd_plan_keeping(kn_cpu_kernel *plan) {
    const kn_conv_shape *conv = &plan->kernel->conv;
    const kn_tiled_conv c = {
        .conv = conv, .w = plan->winograd, .isa = plan->isa, .gives_input = conv->input < 0};
    if (conv->weight < 0 || c.w->column_block % kn_right_panel(&c)) return;
    const kn_contraction gemm = weights_as_operand(&c);
    kn_plan_keeping(plan, &gemm, c.gives_input ? conv->output : conv->input, conv->weight);
}

void kn_winograd_run(kn_cpu_launch *launch) {
    const kn_winograd *w = launch->plan->winograd;
    kn_tiled_conv c = describe(launch);
    if (launch->pinned) {
        const kn_contraction gemm = weights_as_operand(&c);
        c.kept_weight = kn_kept_panels(&gemm, launch, c.conv->weight);
    }
    launch->argument = &c;
    kn_launch_job(launch, w->threads, shared_blocks(w, &w->left) + shared_blocks(w, &w->right),
                  share_tasks);
    kn_launch_job(launch, w->threads,
                  w->splits * kn_ceil_div(w->rows, w->row_block) *
                      kn_ceil_div(w->columns, w->column_block),
                  multiply_tasks);
    launch->argument = NULL;
    if (w->is_staged) kn_finish_partial_sums(launch, w->splits);
}
