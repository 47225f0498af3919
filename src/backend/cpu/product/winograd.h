/* Winograd's F(4x4, 3x3) for a convolution and its two gradients. Squares of pixels or of the
 * kernel's taps become 36 points, and each point has a GEMM of [rows, depth] by [depth, columns]:
 *
 *                      rows             depth            columns
 *   forward            tiles            input channels   output channels
 *   input gradient     tiles            output channels  input channels
 *   weight gradient    output channels  tiles            input channels */
#ifndef KILN_BACKEND_CPU_PRODUCT_WINOGRAD_H
#define KILN_BACKEND_CPU_PRODUCT_WINOGRAD_H

#include "backend/cpu/kernel.h"

/* The largest block along any of the three. */
#define KN_MAX_WINOGRAD_BLOCK 256

/* An operand's points are made a block at a time: by each task that needs them, or, if the operand
 * is shared, once and in advance. */
typedef struct kn_winograd_operand {
    bool is_shared;
    int64_t point_stride;
    size_t at; /* in the shared memory or the scratch */
} kn_winograd_operand;

/* A tile that the image cuts short needs no point at infinity on that axis. Tiles are numbered by
 * kind, in an order in which those that need a point are together. */
enum { KN_NARROW_TILES, KN_WHOLE_TILES, KN_LOW_TILES, KN_CORNER_TILES, KN_TILE_KINDS };

/* The tiles of one kind: a rectangle of them in each image. */
typedef struct kn_tile_run {
    int64_t start;
    kn_position_run down, across;
} kn_tile_run;

struct kn_winograd {
    kn_tile_run tile_runs[KN_TILE_KINDS];
    int64_t rows, depth, columns;
    /* Only these affect the order of a sum, and they do not depend on the threads. */
    int64_t depth_block, split_blocks, splits;
    int64_t row_block, column_block;
    kn_winograd_operand left, right, sums;
    size_t taps_at, pixels_at, patch_at; /* in the scratch */
    int threads;
    bool is_staged; /* results wait at the start of the shared memory */
};

/* Sets the plan's `winograd` and `run` if that is faster than the direct convolution, and raises
 * its threads, scratch and shared bytes to what it needs. */
kn_status kn_plan_winograd(kn_cpu_kernel *plan);

void kn_winograd_plan_keeping(kn_cpu_kernel *plan);
void kn_winograd_run(kn_cpu_launch *launch);

/* Rows of weights that are gathered at a time. */
#define KN_GATHERED_DEPTH 32

#endif
