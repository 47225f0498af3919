/* What the files of a Winograd convolution share during one run: where its tiles and weights
 * are. */
#ifndef KILN_BACKEND_CPU_PRODUCT_WINOGRAD_TILES_H
#define KILN_BACKEND_CPU_PRODUCT_WINOGRAD_TILES_H

#include "backend/cpu/product/winograd.h"

/* [image][height][width][channels], and how the tiles lie on it. */
typedef struct kn_tiled_image {
    float *data;
    int64_t height, width, channels;
    int64_t top, left; /* of the first square */
    int side;
} kn_tiled_image;

typedef struct kn_tiled_conv {
    const kn_winograd *w;
    const kn_isa *isa;
    const kn_conv_shape *conv;
    bool gives_weight, gives_input;
    kn_tiled_image patches, tiles;
    const float *weight;
    const float *kept_weight; /* or NULL; as [panel][depth][tap][column] */
    float *results;           /* NULL if each tile runs the epilogue itself */
} kn_tiled_conv;

static inline int64_t kn_full_panel(const kn_tiled_conv *c) {
    return (int64_t)c->isa->lanes * c->isa->panel_vectors;
}

static inline int64_t kn_right_panel(const kn_tiled_conv *c) {
    return KN_MIN(kn_full_panel(c), c->w->column_block);
}

typedef struct kn_corner {
    int64_t item, y, x;
} kn_corner;

kn_corner kn_corner_of(const kn_tiled_conv *c, int64_t tile);

/* Points at the tile's pixels from `channel` on. Those that the image does not have are at
 * `outside`, or if that is NULL at zeros. */
void kn_find_pixels(kn_square *square, const kn_tiled_conv *c, const kn_tiled_image *image,
                    int64_t tile, int64_t channel, float *outside);

/* Weights as [depth][tap][column]. */
typedef struct kn_weight_block {
    const float *data;
    int64_t depth_stride, tap_strides[2], column_stride;
} kn_weight_block;

/* The first has no data. */
kn_weight_block kn_weight_strides(const kn_tiled_conv *c);
kn_weight_block kn_weights_from(const kn_tiled_conv *c, int64_t depth, int64_t column);

/* A copy in `room`, as rows of column_block with no gaps between them. */
kn_weight_block kn_gather_weights(const kn_tiled_conv *c, kn_weight_block from, int64_t depth,
                                  int64_t columns, float *room);

/* The same, of the kept weights if there are any. */
kn_weight_block kn_gather_any_weights(const kn_tiled_conv *c, kn_position_run depth,
                                      kn_position_run columns, float *room);

/* Where the weights are that meet this place of a window. An input gradient flips the kernel. */
static inline int64_t kn_tap_offset(const kn_tiled_conv *c, const kn_weight_block *block,
                                    int64_t place) {
    const int64_t tap = c->gives_input ? KN_TAPS - 1 - place : place;
    return tap / KN_TAPS_SIDE * block->tap_strides[0] + tap % KN_TAPS_SIDE * block->tap_strides[1];
}

/* A task's block of the GEMMs, whose planes are in the scratch. */
typedef struct kn_product_part {
    char *scratch;
    kn_position_run rows, columns, depth;
} kn_product_part;

/* Finds the results that Winograd's method may have got wrong, and sums them directly. Each row
 * for which it sets `is_finished` has all its results in its first planes. */
void kn_mend_products(const kn_tiled_conv *c, const kn_product_part *part, bool *is_finished);

#endif
