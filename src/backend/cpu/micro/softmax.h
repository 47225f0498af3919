/* The online softmax of a tile of attention scores, and its gradient. Each SIMD lane is one
 * query. */
#ifndef KILN_BACKEND_CPU_MICRO_SOFTMAX_H
#define KILN_BACKEND_CPU_MICRO_SOFTMAX_H

#include "backend/cpu/micro/functions.h"

INLINE floats *tile_vector(float *tile, int64_t row, int query) {
    return (floats *)(tile + row * KN_TILE_QUERIES + query);
}

INLINE floats share_of_cap(const kn_score_tile *tile, int key, int query) {
    return tanh_of(*tile_vector(tile->scores, key, query) * (tile->scale / tile->softcap));
}

INLINE floats score_at(const kn_score_tile *tile, int key, int query) {
    static const int32_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    floats score = tile->softcap > 0 ? share_of_cap(tile, key, query) * tile->softcap
                                     : *tile_vector(tile->scores, key, query) * tile->scale;
    if (tile->bias) score += *tile_vector(tile->bias, key, query);
    const int first_lane = key - query - tile->latest, last_lane = key - query - tile->earliest;
    if (first_lane <= 0 && last_lane >= LANES) return score;
    const ints lanes = *(const ints *)counting;
    return pick((lanes < first_lane) | (lanes > last_lane), splat(-INFINITY), score);
}

/* `x` is at most about 0, or NaN. */
INLINE floats weight_of(floats x) {
    return moderate_exp(at_least(x, splat(-88)));
}

static void fold_scores(const kn_score_tile *given, float *sums, int64_t sum_rows) {
    const kn_score_tile tile = *given;
    for (int query = 0; query < tile.queries; query += LANES) {
        const floats earlier = *tile_vector(tile.largest, 0, query);
        floats largest = earlier, total = {0};
        for (int key = 0; key < tile.keys; key++) {
            const floats score = score_at(&tile, key, query);
            *tile_vector(tile.scores, key, query) = score;
            largest = at_least(largest, score);
        }
        const floats shift = pick(largest == -INFINITY, splat(0), largest);
        for (int key = 0; key < tile.keys; key++) {
            floats *score = tile_vector(tile.scores, key, query);
            *score = weight_of(*score - shift);
            total += *score;
        }
        const floats decay = weight_of(earlier - shift);
        *tile_vector(tile.largest, 0, query) = largest;
        *tile_vector(tile.total, 0, query) = *tile_vector(tile.total, 0, query) * decay + total;
        for (int64_t row = 0; row < sum_rows; row++) *tile_vector(sums, row, query) *= decay;
    }
}

static void differentiate_scores(const kn_score_tile *given, float *gradients, const float *means) {
    const kn_score_tile tile = *given;
    for (int query = 0; query < tile.queries; query += LANES) {
        const floats shift = *tile_vector(tile.largest, 0, query),
                     share = 1 / *tile_vector(tile.total, 0, query),
                     mean = *(const floats *)(means + query);
        for (int key = 0; key < tile.keys; key++) {
            const floats weight = weight_of(score_at(&tile, key, query) - shift) * share;
            floats *gradient = tile_vector(gradients, key, query);
            *gradient = weight * (*gradient - mean) * tile.scale;
            if (tile.softcap > 0) {
                const floats capped = share_of_cap(&tile, key, query);
                *gradient *= 1 - capped * capped;
            }
            *tile_vector(tile.scores, key, query) = weight;
        }
    }
}

static void drop_scores(float *tile, const uint32_t *kept, int keys, float scale) {
    for (int query = 0; query < KN_TILE_QUERIES; query += LANES) {
        ints bits = *(const ints *)(kept + query);
        for (int key = 0; key < keys; key++, bits >>= 1) {
            floats *score = tile_vector(tile, key, query);
            *score = pick((bits & 1) != 0, *score * scale, splat(0));
        }
    }
}

#endif
