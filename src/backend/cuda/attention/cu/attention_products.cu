// The two matmuls of attention that a warp computes (queries by keys, weights by values), and the
// scale, bias and mask between them. Results lie in registers as fragments [16, 8], in the layout
// of the tensor cores whether or not these are used.

#define SLICES (CHUNKS / 2) // of 32 bytes, in a row

DEVICE unsigned as_operand(unsigned bits) {
    return SPLITS_OPERANDS ? bits : round_to_tf32(bits);
}

DEVICE void load_operands(unsigned words[4], int row) {
    load_matrices(words, row);
    UNROLL for (int i = 0; i < 4; i++) words[i] = as_operand(words[i]);
}

DEVICE unsigned rest_of_tf32(unsigned bits) {
    return __float_as_uint(__uint_as_float(bits) - __uint_as_float(round_to_tf32(bits)));
}

// With SPLITS_OPERANDS, an f32 is a TF32 plus a rest, and three products give nearly all its digits
// (3xTF32). Tensor cores truncate their sums, so the long sum is kept outside them.
DEVICE void multiply_operands(float sums[4], const unsigned a[4], unsigned b0, unsigned b1) {
    if (!SPLITS_OPERANDS) {
        multiply_fragments(sums, a, b0, b1);
        return;
    }
    unsigned rounded[4], rests[4];
    float terms[4] = {0, 0, 0, 0};
    UNROLL for (int i = 0; i < 4; i++) {
        rounded[i] = round_to_tf32(a[i]);
        rests[i] = rest_of_tf32(a[i]);
    }
    multiply_fragments(terms, rests, round_to_tf32(b0), round_to_tf32(b1));
    multiply_fragments(terms, rounded, rest_of_tf32(b0), rest_of_tf32(b1));
    multiply_fragments(terms, rounded, round_to_tf32(b0), round_to_tf32(b1));
    UNROLL for (int i = 0; i < 4; i++) sums[i] += terms[i];
}

DEVICE void load_slice(unsigned fragments[SLICES][STRIPS][4], int strips, int slice) {
    UNROLL for (int s = 0; s < STRIPS; s++) {
        load_operands(fragments[slice][s],
                      strips + (16 * s + (LANE & 15)) * ROW_BYTES + 32 * slice + (LANE & 16));
    }
}

// If KEEPS_FRAGMENTS, a warp reads its strips into registers once, here, and not at each step.
DEVICE void keep_fragments(unsigned fragments[SLICES][STRIPS][4], int strips) {
    if (FORMAT == FORMAT_F32 || !KEEPS_FRAGMENTS) return;
    UNROLL for (int slice = 0; slice < SLICES; slice++) load_slice(fragments, strips, slice);
}

// scores = strips times the transposed tile.
DEVICE void compare_rows(float scores[STRIPS][STEP / 8][4], unsigned fragments[SLICES][STRIPS][4],
                         int strips, int tile) {
    FOR_EACH(s, j, i, STEP) scores[s][j][i] = 0;
    if (FORMAT == FORMAT_F32) {
        KEEP_ROLLED for (int chunk = 0; chunk < CHUNKS; chunk++) {
            const char *start = shared_memory + 16 * chunk;
            FOR_EACH(s, j, i, STEP) {
                const float4 a =
                    *(const float4 *)(start + strips + (16 * s + FRAGMENT_ROW(i)) * ROW_BYTES);
                const float4 b =
                    *(const float4 *)(start + tile + (8 * j + FRAGMENT_COLUMN(i)) * ROW_BYTES);
                const float half = fmaf(a.y, b.y, fmaf(a.x, b.x, scores[s][j][i]));
                scores[s][j][i] = fmaf(a.w, b.w, fmaf(a.z, b.z, half));
            }
        }
        return;
    }
    const int start = tile + ((LANE & 7) + (LANE >> 4) * 8) * ROW_BYTES + (LANE & 8) * 2;
    UNROLL for (int slice = 0; slice < SLICES; slice++) {
        if (!KEEPS_FRAGMENTS) load_slice(fragments, strips, slice);
        UNROLL for (int j = 0; j < STEP / 8; j += 2) {
            unsigned b[4];
            load_operands(b, start + 8 * j * ROW_BYTES + 32 * slice);
            UNROLL for (int s = 0; s < STRIPS; s++) {
                multiply_operands(scores[s][j], fragments[slice][s], b[0], b[1]);
                multiply_operands(scores[s][j + 1], fragments[slice][s], b[2], b[3]);
            }
        }
    }
}

DEVICE void mix_narrow_rows(float sums[STRIPS][HEAD / 8][4], float weights[STRIPS][STEP / 8][4],
                            int tile) {
    const int start = tile + (LANE & 15) * ROW_BYTES + (LANE & 16);
    UNROLL for (int k = 0; k < STEP / 8; k += 2) {
        unsigned a[STRIPS][4];
        UNROLL for (int s = 0; s < STRIPS; s++) {
            UNROLL for (int i = 0; i < 4; i++) {
                const float *pair = &weights[s][k + i / 2][2 * (i % 2)];
                a[s][i] = narrow_pair(pair[0], pair[1]);
            }
        }
        UNROLL for (int j = 0; j < HEAD / 8; j += 2) {
            unsigned b[4];
            load_transposed_matrices(b, start + 8 * k * ROW_BYTES + 16 * j);
            UNROLL for (int s = 0; s < STRIPS; s++) {
                multiply_fragments(sums[s][j], a[s], b[0], b[1]);
                multiply_fragments(sums[s][j + 1], a[s], b[2], b[3]);
            }
        }
    }
}

// A lane holds the weights 2 c and 2 c + 1, where the instruction expects c and c + 4. The order of
// a sum's terms is free, so the tile's rows are read in the same order and nothing is shuffled.
DEVICE void mix_tf32_rows(float sums[STRIPS][HEAD / 8][4], float weights[STRIPS][STEP / 8][4],
                          int tile) {
    const char *start = shared_memory + tile + FRAGMENT_COLUMN(0) * ROW_BYTES + 4 * (LANE >> 2);
    UNROLL for (int k = 0; k < STEP / 8; k++) {
        unsigned a[STRIPS][4];
        UNROLL for (int s = 0; s < STRIPS; s++) {
            UNROLL for (int i = 0; i < 4; i++) {
                a[s][i] = as_operand(__float_as_uint(weights[s][k][2 * (i % 2) + i / 2]));
            }
        }
        UNROLL for (int j = 0; j < HEAD / 8; j++) {
            const char *b = start + 8 * k * ROW_BYTES + 32 * j;
            const unsigned b0 = as_operand(*(const unsigned *)b);
            const unsigned b1 = as_operand(*(const unsigned *)(b + ROW_BYTES));
            UNROLL for (int s = 0; s < STRIPS; s++) multiply_operands(sums[s][j], a[s], b0, b1);
        }
    }
}

DEVICE void mix_f32_rows(float sums[STRIPS][HEAD / 8][4], float weights[STRIPS][STEP / 8][4],
                         int tile) {
    KEEP_ROLLED for (int holder = 0; holder < 4; holder++) {
        const char *start = shared_memory + tile + 2 * holder * ROW_BYTES + 4 * FRAGMENT_COLUMN(0);
        FOR_EACH(s, k, i, STEP) {
            const float weight = from_lane(weights[s][k][i], (LANE & ~3) + holder);
            UNROLL for (int j = 0; j < HEAD / 8; j++) {
                const float2 b = *(const float2 *)(start + (8 * k + i % 2) * ROW_BYTES + 32 * j);
                sums[s][j][i & 2] = fmaf(weight, b.x, sums[s][j][i & 2]);
                sums[s][j][i | 1] = fmaf(weight, b.y, sums[s][j][i | 1]);
            }
        }
    }
}

// sums += weights times the tile.
DEVICE void mix_rows(float sums[STRIPS][HEAD / 8][4], float weights[STRIPS][STEP / 8][4],
                     int tile) {
    if (IS_NARROW)
        mix_narrow_rows(sums, weights, tile);
    else if (FORMAT == FORMAT_TF32)
        mix_tf32_rows(sums, weights, tile);
    else
        mix_f32_rows(sums, weights, tile);
}

// One score in units of SCORE_UNIT, less `shift`. The bias is read at the row and column.
DEVICE float shifted_score(float product, float scale, matrix bias, int row, int column,
                           float shift) {
    if (!HAS_BIAS) return fmaf(product, scale * SCORE_UNIT, -shift);
    // What lies past the end reads the last element, so that no load waits for a branch, and the
    // compiler can share the loads of a bias that is the same in every row.
    const char *address =
        element_at(bias, HAS_KEY_BIAS ? 0 : min(row, bias.rows - 1), min(column, bias.columns - 1));
    const float term = HAS_F32_BIAS ? *(const float *)address : read_element(address);
    return fmaf(product, scale, row < bias.rows ? term : 0) - shift;
}

// For a warp that owns queries: zeroes what dropout drops, and scales the rest.
DEVICE void drop_weights(float weights[STRIPS][STEP / 8][4], matrix kept, int first_query,
                         int first_key, float scale) {
    if (!HAS_DROPOUT) return;
    FOR_EACH(s, j, i, STEP) {
        const unsigned bits = kept_bits(kept, first_query + 16 * s + FRAGMENT_ROW(i),
                                        first_key + j / 4 * 32 + FRAGMENT_COLUMN(0));
        weights[s][j][i] = bits & 1U << (j % 4 * 8 + i % 2) ? weights[s][j][i] * scale : 0;
    }
}
