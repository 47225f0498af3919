/* The transforms of Winograd's F(4x4, 3x3), a vector of channels at a time. The points are 0,
 * +-NEAR, +-FAR and infinity: their powers are exact in f32, and they lose far fewer bits than 1
 * and 2. */
#ifndef KILN_BACKEND_CPU_MICRO_WINOGRAD_H
#define KILN_BACKEND_CPU_MICRO_WINOGRAD_H

#include "backend/cpu/micro/winograd_bounds.h"

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* Lagrange's denominators go into the transform back, whose factors absorb most of them. */
#define ZERO_SCALE (1 / (NEAR2 * FAR2))
#define NEAR_SCALE (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_SCALE (1 / (2 * FAR2 * (FAR2 - NEAR2)))

#define PANEL_FLOATS ((int64_t)LANES * PANEL_VECTORS)

INLINE floats add_scaled(floats x, float scale, floats y) {
    return multiply_add(splat(scale), y, x);
}

/* The values at a point and at its negative. */
INLINE void set_pair(floats *to, floats even, float point, floats odd) {
    to[0] = add_scaled(even, point, odd);
    to[1] = add_scaled(even, -point, odd);
}

INLINE void line_to_points(floats *to, const floats *x, const int side) {
    if (side == KN_PATCH_SIDE) {
        to[0] = add_scaled(add_scaled(x[4], -(NEAR2 + FAR2), x[2]), NEAR2 * FAR2, x[0]);
        set_pair(to + 1, add_scaled(x[4], -FAR2, x[2]), NEAR, add_scaled(x[3], -FAR2, x[1]));
        set_pair(to + 3, add_scaled(x[4], -NEAR2, x[2]), FAR, add_scaled(x[3], -NEAR2, x[1]));
        to[5] = add_scaled(add_scaled(x[5], -(NEAR2 + FAR2), x[3]), NEAR2 * FAR2, x[1]);
    } else if (side == KN_TILE_SIDE) {
        to[0] = x[0];
        set_pair(to + 1, add_scaled(x[0], NEAR2, x[2]), NEAR, add_scaled(x[1], NEAR2, x[3]));
        set_pair(to + 3, add_scaled(x[0], FAR2, x[2]), FAR, add_scaled(x[1], FAR2, x[3]));
        to[5] = x[3];
    } else {
        to[0] = x[0];
        set_pair(to + 1, add_scaled(x[0], NEAR2, x[2]), NEAR, x[1]);
        set_pair(to + 3, add_scaled(x[0], FAR2, x[2]), FAR, x[1]);
        to[5] = x[2];
    }
}

INLINE void line_from_points(floats *to, const floats *x, const int side) {
    const floats near_even = x[1] + x[2], near_odd = x[1] - x[2];
    const floats far_even = x[3] + x[4], far_odd = x[3] - x[4];
    to[0] = add_scaled(add_scaled(x[0] * ZERO_SCALE, NEAR_SCALE, near_even), FAR_SCALE, far_even);
    to[1] = add_scaled(near_odd * (NEAR * NEAR_SCALE), FAR * FAR_SCALE, far_odd);
    if (side == KN_TILE_SIDE) {
        to[2] = add_scaled(near_even * (NEAR2 * NEAR_SCALE), FAR2 * FAR_SCALE, far_even);
        to[3] = add_scaled(add_scaled(x[5], NEAR * NEAR2 * NEAR_SCALE, near_odd),
                           FAR * FAR2 * FAR_SCALE, far_odd);
    } else {
        to[2] =
            add_scaled(add_scaled(x[5], NEAR2 * NEAR_SCALE, near_even), FAR2 * FAR_SCALE, far_even);
    }
}

static float *points_at(const kn_square *square, int64_t channel) {
    return square->points + channel / PANEL_FLOATS * square->panel_stride + channel % PANEL_FLOATS;
}

INLINE void vectors_to_points(const kn_square *square, const int side, const bool gives_taps,
                              const int height, const int width) {
    const int64_t stride = square->point_stride, count = square->channels;
    const box_layout boxes = boxes_of(side, gives_taps, height, width);
    for (int64_t at = 0; at + LANES <= count; at += LANES) {
        floats half[KN_PATCH_SIDE][KN_PATCH_SIDE], line[KN_PATCH_SIDE], points[KN_PATCH_SIDE];
        measurement measured;
        UNROLLED for (int y = 0; y < side; y++) {
            UNROLLED for (int x = 0; x < side; x++) {
                line[x] = *(const floats *)(square->pixels[y * side + x] + at);
            }
            line_to_points(half[y], line, side);
            measure_row(&measured, boxes, y, line);
            /* The first columns of the next patch are the last of this one. */
            if (side == KN_TAPS_SIDE || !square->next) continue;
            UNROLLED for (int x = side - KN_TILE_SIDE; x < side; x++) {
                __builtin_prefetch(square->next->pixels[y * side + x] + at);
            }
        }
        float *to = points_at(square, at);
        store_measurement(&measured, boxes, to, stride);
        UNROLLED for (int x = 0; x < KN_PATCH_SIDE; x++) {
            UNROLLED for (int y = 0; y < side; y++) line[y] = half[y][x];
            line_to_points(points, line, side);
            UNROLLED for (int y = 0; y < KN_PATCH_SIDE; y++, to += stride) * (floats *)to =
                points[y];
        }
    }
}

INLINE void image_to_points(const kn_square *square, const int side, const bool gives_taps) {
    if (square->extent[0] + square->extent[1] == 2 * KN_TILE_SIDE)
        vectors_to_points(square, side, gives_taps, KN_TILE_SIDE, KN_TILE_SIDE);
    else
        vectors_to_points(square, side, gives_taps, square->extent[0], square->extent[1]);
}

INLINE void vectors_from_points(const kn_square *square, const int side) {
    const int64_t stride = square->point_stride, count = square->channels;
    for (int64_t at = 0; at + LANES <= count; at += LANES) {
        floats half[KN_PATCH_SIDE][KN_TILE_SIDE], line[KN_PATCH_SIDE], pixels[KN_TILE_SIDE];
        const float *from = points_at(square, at);
        UNROLLED for (int x = 0; x < KN_PATCH_SIDE; x++) {
            UNROLLED for (int y = 0; y < KN_PATCH_SIDE; y++, from += stride) {
                line[y] = *(const floats *)from;
            }
            line_from_points(half[x], line, side);
        }
        UNROLLED for (int y = 0; y < side; y++) {
            UNROLLED for (int x = 0; x < KN_PATCH_SIDE; x++) line[x] = half[x][y];
            line_from_points(pixels, line, side);
            UNROLLED for (int x = 0; x < side; x++) {
                *(floats *)(square->pixels[y * side + x] + at) = pixels[x];
            }
        }
    }
}

/* The channels that do not fill a vector, as a square of one whole vector in `room`. */
static kn_square last_channels(const kn_square *square, floats *room) {
    kn_square last = {.side = square->side,
                      .extent = {square->extent[0], square->extent[1]},
                      .gives_taps = square->gives_taps,
                      .channels = LANES,
                      .points = points_at(square, square->channels / LANES * LANES),
                      .point_stride = square->point_stride};
    for (int i = 0; i < square->side * square->side; i++) last.pixels[i] = (float *)&room[i];
    return last;
}

static void whole_to_points(const kn_square *square) {
    if (square->side == KN_TAPS_SIDE)
        vectors_to_points(square, KN_TAPS_SIDE, false, KN_TAPS_SIDE, KN_TAPS_SIDE);
    else if (square->side == KN_TILE_SIDE)
        image_to_points(square, KN_TILE_SIDE, true);
    else if (square->gives_taps)
        image_to_points(square, KN_PATCH_SIDE, true);
    else
        image_to_points(square, KN_PATCH_SIDE, false);
}

static void whole_from_points(const kn_square *square) {
    if (square->side == KN_TILE_SIDE)
        vectors_from_points(square, KN_TILE_SIDE);
    else
        vectors_from_points(square, KN_TAPS_SIDE);
}

static void to_points(const kn_square *square) {
    whole_to_points(square);
    const int64_t rest = square->channels % LANES;
    if (!rest) return;
    floats room[KN_POINTS] = {0};
    const kn_square last = last_channels(square, room);
    for (int i = 0; i < square->side * square->side; i++)
        memcpy(&room[i], square->pixels[i] + square->channels - rest, (size_t)rest * sizeof(float));
    whole_to_points(&last);
}

static void from_points(const kn_square *square) {
    const int64_t rest = square->channels % LANES;
    whole_from_points(square);
    if (!rest) return;
    floats room[KN_POINTS];
    const kn_square last = last_channels(square, room);
    whole_from_points(&last);
    for (int i = 0; i < square->side * square->side; i++)
        memcpy(square->pixels[i] + square->channels - rest, &room[i], (size_t)rest * sizeof(float));
}

#endif
