/* Attention for a few queries, as in decoding: their products with keys that are read where they
 * lie, and the softmax of one row. Vectors run along a head's width, and then along the keys. */
#ifndef KILN_BACKEND_CPU_MICRO_DECODING_H
#define KILN_BACKEND_CPU_MICRO_DECODING_H

#include "backend/cpu/micro/softmax.h"
#include "base/shuffle.h"

#define EVERY_OTHER_4(i) (i), (i) + 2, (i) + 4, (i) + 6
#define EVERY_OTHER_8(i) EVERY_OTHER_4(i), EVERY_OTHER_4((i) + 8)
#if LANES == 16
#define EVERY_OTHER(i) EVERY_OTHER_8(i), EVERY_OTHER_8((i) + 16)
#elif LANES == 8
#define EVERY_OTHER EVERY_OTHER_8
#else
#define EVERY_OTHER EVERY_OTHER_4
#endif

/* Lane i is the sum of the lanes of vectors[i]. */
INLINE floats sum_each(floats vectors[LANES]) {
    UNROLLED for (int round = 1; round <= __builtin_ctz(LANES); round++) {
        UNROLLED for (int i = 0; i < LANES >> round; i++) {
            const floats a = vectors[2 * i], b = vectors[2 * i + 1];
            vectors[i] =
                KN_SHUFFLE(ints, a, b, EVERY_OTHER(0)) + KN_SHUFFLE(ints, a, b, EVERY_OTHER(1));
        }
    }
    return vectors[0];
}

/* One vector of scores: `rows` queries by LANES / rows keys. */
INLINE void score_keys_by(const kn_key_block *block, int64_t row, const int rows) {
    const int keys = LANES / rows, at_once = KN_MIN(keys, 4);
    const int64_t pitch = block->pitch, stride = block->key_stride, last = block->key_count - 1;
    const float *queries = block->queries + row * pitch;
    for (int64_t first = 0; first <= last; first += keys) {
        floats sums[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) sums[i] = (floats){0};
        UNROLLED for (int done = 0; done < keys; done += at_once) {
            const float *key[4];
            UNROLLED for (int j = 0; j < at_once; j++) key[j] =
                block->keys + KN_MIN(first + done + j, last) * stride;
            for (int64_t p = 0; p < block->width; p += LANES) {
                UNROLLED for (int j = 0; j < at_once; j++) {
                    const floats k = *(const floats *)(key[j] + p);
                    UNROLLED for (int i = 0; i < rows; i++) {
                        floats *sum = &sums[i * keys + done + j];
                        *sum = multiply_add(*(const floats *)(queries + i * pitch + p), k, *sum);
                    }
                }
            }
        }
        const floats scores = sum_each(sums);
        UNROLLED for (int i = 0; i < rows; i++) {
            memcpy(block->scores + (row + i) * block->score_stride + first,
                   (const float *)&scores + i * keys, sizeof(float) * (size_t)keys);
        }
    }
}

static void score_keys(const kn_key_block *given) {
    const kn_key_block block = *given;
    for (int64_t row = 0; row < block.rows; row += 4) {
        if (block.rows - row > 2)
            score_keys_by(&block, row, 4);
        else if (block.rows - row == 2)
            score_keys_by(&block, row, 2);
        else
            score_keys_by(&block, row, 1);
    }
}

static void weigh_keys(kn_score_row *row) {
    floats *scores = (floats *)row->scores, largest = splat(-INFINITY), total = {0};
    const int64_t vectors = kn_ceil_div(row->keys, LANES);
    const float scale = row->scale, softcap = row->softcap;
    for (int64_t i = 0; i < vectors; i++) {
        const floats bias = ((const floats *)row->bias)[i];
        const floats score =
            softcap > 0 ? tanh_of(scores[i] * (scale / softcap)) * softcap : scores[i] * scale;
        scores[i] = pick(bias == -INFINITY, bias, score + bias);
        largest = at_least(largest, scores[i]);
    }
    float most = largest[0];
    UNROLLED for (int i = 1; i < LANES; i++) most = KN_MAX(most, largest[i]);
    const float shift = most == -INFINITY ? 0 : most;
    for (int64_t i = 0; i < vectors; i++) {
        scores[i] = weight_of(scores[i] - shift);
        total += scores[i];
    }
    row->largest = most;
    row->total = sum_of_lanes(total);
}

#endif
