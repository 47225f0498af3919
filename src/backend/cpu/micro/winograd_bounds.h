/* Error bounds for Winograd convolutions. Their rounding error grows with everything in a 6x6
 * patch, where a direct sum's grows only with the 3x3 window. A result for which the two are far
 * apart is "doubtful", and is recomputed directly. See KN_ENERGY in isa.h. */
#ifndef KILN_BACKEND_CPU_MICRO_WINOGRAD_BOUNDS_H
#define KILN_BACKEND_CPU_MICRO_WINOGRAD_BOUNDS_H

#include "backend/cpu/micro/vector.h"

#include <float.h>

/* How far the root of the energy may exceed the least sum of |x| |w|. */
#define MAX_EXCESS 128.0F

/* Few kernels have a least tap above this share of their sum, and those that do have errors that
 * add up rather than cancel. */
#define MAX_TAP_FLOOR (0.25F / KN_TAPS)

/* Energies are scaled, and raised to a minimum unless they are 0, so that no product of two
 * underflows. One overflows long before a transform would. */
#define ENERGY_SCALE 0x1p34F
#define MIN_ENERGY 0x1p-62F

INLINE floats magnitude_of(floats x) {
    return (floats)((ints)x & ~SIGN_BIT);
}

INLINE floats *plane_of(float *points, int64_t stride, int64_t plane) {
    return (floats *)(points + plane * stride);
}

/* A square's floor is the least sum of magnitudes in a box, over the places that the box can take.
 * Each result meets one such box of a patch, and every single element of the other square. This is
 * passed by value, so that its constants unroll the loops. */
typedef struct box_layout {
    int side, most_box, box_height, box_width, places_down, places_across;
} box_layout;

/* The energy and the floor, taken row by row as a square is transformed. */
typedef struct measurement {
    floats runs[KN_PATCH_SIDE][KN_TILE_SIDE], energies[3];
    floats any; /* 0 only if every element is; for taps, their sum */
} measurement;

INLINE box_layout boxes_of(const int side, const bool gives_taps, const int height,
                           const int width) {
    if (side != KN_PATCH_SIDE) return (box_layout){side, 1, 1, 1, height, width};
    if (gives_taps)
        return (box_layout){side, KN_TILE_SIDE, height, width, KN_TAPS_SIDE, KN_TAPS_SIDE};
    return (box_layout){side, KN_TAPS_SIDE, KN_TAPS_SIDE, KN_TAPS_SIDE, height, width};
}

/* The sum of `box` values from each place on. Whole boxes share terms with their neighbours. */
INLINE void box_sums(const box_layout b, floats *sums, const floats *x, const int box) {
    if (b.most_box == KN_TAPS_SIDE) {
        const floats front = x[1] + x[2], back = x[3] + x[4];
        sums[0] = x[0] + front;
        sums[1] = front + x[3];
        sums[2] = x[2] + back;
        sums[3] = back + x[5];
    } else if (b.most_box == KN_TILE_SIDE && box == KN_TILE_SIDE) {
        const floats middle = x[2] + x[3], front = x[1] + middle;
        sums[0] = x[0] + front;
        sums[1] = front + x[4];
        sums[2] = middle + x[4] + x[5];
    } else {
        UNROLLED for (int place = 0; place <= b.side - b.most_box; place++) {
            sums[place] = x[place];
            UNROLLED for (int i = 1; i < b.most_box - 1; i++) {
                if (i < box) sums[place] += x[place + i];
            }
        }
    }
}

/* Whether the boxes in the four corners cover a patch, so that they tell if it is all 0. */
INLINE bool corners_cover(const box_layout b) {
    return b.most_box > 1 && b.box_height + b.box_width == 2 * b.most_box;
}

INLINE void measure_row(measurement *m, const box_layout b, const int y, const floats *row) {
    floats line[KN_PATCH_SIDE];
    if (y == 0) m->energies[0] = m->energies[1] = m->energies[2] = m->any = (floats){0};
    UNROLLED for (int x = 0; x < b.side; x++) {
        line[x] = magnitude_of(row[x]);
        m->energies[x % 3] = multiply_add(line[x], line[x], m->energies[x % 3]);
        if (b.side == KN_TAPS_SIDE)
            m->any += line[x];
        else if (!corners_cover(b))
            m->any = (floats)((ints)m->any | (ints)line[x]);
    }
    box_sums(b, m->runs[y], line, b.box_width);
}

INLINE void store_measurement(const measurement *m, const box_layout b, float *points,
                              int64_t stride) {
    const int last = b.side - b.most_box;
    floats any = m->any, least = splat(FLT_MAX);
    if (b.side == KN_TAPS_SIDE) least = any * MAX_TAP_FLOOR;
    UNROLLED for (int x = 0; x <= last; x++) {
        floats column[KN_PATCH_SIDE], boxes[KN_TILE_SIDE];
        UNROLLED for (int y = 0; y < b.side; y++) column[y] = m->runs[y][x];
        box_sums(b, boxes, column, b.box_height);
        floats of_column = boxes[0];
        UNROLLED for (int y = 1; y <= last; y++) {
            if (y < b.places_down) of_column = at_most(of_column, boxes[y]);
        }
        if (x < b.places_across) least = at_most(least, of_column);
        if (corners_cover(b) && (x == 0 || x == last)) any += boxes[0] + boxes[last];
    }
    const floats energy = (m->energies[0] + m->energies[1] + m->energies[2]) * ENERGY_SCALE;
    const floats minimum = (floats)((any != 0) & (ints)splat(MIN_ENERGY));
    *plane_of(points, stride, KN_ENERGY) = at_least(energy, minimum);
    *plane_of(points, stride, KN_FLOOR) = least;
}

/* The lanes of one vector that a set of columns holds. */
typedef struct set_lanes {
    int64_t at;
    uint32_t bits;
} set_lanes;

/* Takes the first such vector out of the set. False if it is empty. */
INLINE bool take_lanes(kn_column_set *set, set_lanes *lanes) {
    UNROLLED for (int word = 0; word < KN_MAX_WINOGRAD_COLUMNS / 64; word++) {
        if (!set->words[word]) continue;
        const int shift = __builtin_ctzll(set->words[word]) / LANES * LANES;
        lanes->at = word * 64 + shift;
        lanes->bits = (uint32_t)(set->words[word] >> shift) & ((1U << LANES) - 1);
        set->words[word] ^= (uint64_t)lanes->bits << shift;
        return true;
    }
    return false;
}

INLINE void add_lanes(kn_column_set *set, int64_t at, uint32_t bits) {
    set->words[at / 64] |= (uint64_t)bits << at % 64;
}

static void keep_doubtful(kn_product_row *row, bool has_taps) {
    const int64_t stride = row->point_stride;
    kn_column_set left = row->doubtful;
    row->doubtful = (kn_column_set){0};
    row->is_finite = true;
    for (set_lanes lanes; take_lanes(&left, &lanes);) {
        float *points = row->points + lanes.at;
        floats known = splat(has_taps ? FLT_MAX : 0);
        for (int tap = 0; has_taps && tap < KN_TAPS; tap++) {
            known = at_most(known, at_least(magnitude_of(*plane_of(points, stride, tap)),
                                            *plane_of(points, stride, KN_TAPS + tap)));
        }
        const floats energy = *plane_of(points, stride, KN_ENERGY);
        const floats limit =
            at_least(known, *plane_of(points, stride, KN_FLOOR)) * (MAX_EXCESS * ENERGY_SCALE);
        lanes.bits &= ~bits_of_mask(energy <= at_most(limit * limit, splat(FLT_MAX)));
        if (!lanes.bits) continue;
        add_lanes(&row->doubtful, lanes.at, lanes.bits);
        row->is_finite &= all_set(energy <= FLT_MAX);
    }
}

static void clear_taps(const kn_product_row *row, int64_t first_plane) {
    kn_column_set left = row->doubtful;
    for (set_lanes lanes; take_lanes(&left, &lanes);) {
        const ints kept = ~mask_of_bits(lanes.bits);
        for (int64_t plane = first_plane; plane < first_plane + KN_TAPS; plane++)
            *(ints *)plane_of(row->points + lanes.at, row->point_stride, plane) &= kept;
    }
}

static kn_column_set nonzero_channels(const kn_square *patch) {
    kn_column_set found = {0};
    for (int64_t at = 0; at < patch->channels; at += LANES) {
        ints any = {0};
        for (int i = 0; i < KN_POINTS; i++) any |= *(const ints *)(patch->pixels[i] + at);
        add_lanes(&found, at, bits_of_mask((floats)any != 0));
    }
    return found;
}

INLINE void correlate_lanes(const kn_product_row *row, const kn_correlation *term, set_lanes lanes,
                            const bool of_magnitudes) {
    const kn_square *patch = term->patch;
    floats taps[KN_TAPS_SIDE][KN_TAPS_SIDE] = {0};
    for (int y = 0; y < patch->extent[0]; y++) {
        UNROLLED for (int down = 0; down < KN_TAPS_SIDE; down++) {
            floats line[KN_PATCH_SIDE];
            UNROLLED for (int x = 0; x < KN_PATCH_SIDE; x++) {
                line[x] =
                    *(const floats *)(patch->pixels[(y + down) * KN_PATCH_SIDE + x] + lanes.at);
                if (of_magnitudes) line[x] = magnitude_of(line[x]);
            }
            UNROLLED for (int x = 0; x < KN_TILE_SIDE; x++) {
                if (x >= patch->extent[1]) break;
                floats factor = splat(term->tile[y * KN_TILE_SIDE + x]);
                if (of_magnitudes) factor = magnitude_of(factor);
                UNROLLED for (int across = 0; across < KN_TAPS_SIDE; across++) {
                    taps[down][across] = multiply_add(factor, line[x + across], taps[down][across]);
                }
            }
        }
    }
    const ints mask = mask_of_bits(lanes.bits);
    UNROLLED for (int tap = 0; tap < KN_TAPS; tap++) {
        floats *sum =
            plane_of(row->points + lanes.at, row->point_stride, of_magnitudes * KN_TAPS + tap);
        *sum = pick(mask, *sum + taps[tap / KN_TAPS_SIDE][tap % KN_TAPS_SIDE], *sum);
    }
}

static void correlate(const kn_product_row *row, const kn_correlation *term) {
    kn_column_set left = term->columns;
    for (set_lanes lanes; take_lanes(&left, &lanes);) {
        if (term->of_magnitudes)
            correlate_lanes(row, term, lanes, true);
        else
            correlate_lanes(row, term, lanes, false);
    }
}

#endif
