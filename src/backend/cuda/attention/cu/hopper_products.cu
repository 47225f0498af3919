// What the consumers of hopper_pipeline.cu compute with: the two matmuls of attention on wgmma, the
// scores between them, and the store. A warp holds one strip of 16 rows, in the fragments of
// mma.sync. The host writes the multiply_ functions, whose operand lists depend on the sizes.

#define SLICES (HEAD / 16)
#define STEP_WORDS ((STEP + 31) / 32)
#define MOST_STEP_WORDS 4

DEVICE void pin_scores(float scores[1][STEP / 8][4]) {
    FOR_EACH(s, j, i, STEP) pin_float(scores[s][j][i]);
}

DEVICE void pin_sums(float sums[1][HEAD / 8][4]) {
    FOR_EACH(s, j, i, HEAD) pin_float(sums[s][j][i]);
}

// Starts scores = an own tile times the transposed tile of a slot. The own tile stays in shared
// memory: given registers that a loop never changes, the assembler of CUDA 13.0 may overwrite them.
DEVICE void start_comparing(float scores[1][STEP / 8][4], int own, int slot) {
    const unsigned left = describe_matrix(own, OWN_PANEL_BYTES);
    const unsigned right = describe_matrix(RING, PANEL_BYTES) + slot * (TILE_BYTES / 16);
    open_products();
    FOR(slice, SLICES) {
        multiply_shared(scores[0], left + slice / 4 * (OWN_PANEL_BYTES / 16) + slice % 4 * 2,
                        right + slice / 4 * (PANEL_BYTES / 16) + slice % 4 * 2, slice > 0);
    }
    close_products();
}

DEVICE void narrow_weights(unsigned narrow[STEP / 16][4], float weights[1][STEP / 8][4]) {
    FOR(k, STEP / 16) FOR(i, 4) {
        const float *pair = &weights[0][2 * k + i / 2][2 * (i % 2)];
        narrow[k][i] = narrow_pair(pair[0], pair[1]);
        pin_word(narrow[k][i]);
    }
}

// Starts sums += weights times the tile of a slot.
DEVICE void start_mixing(float sums[1][HEAD / 8][4], unsigned weights[STEP / 16][4], int slot) {
    const unsigned right = describe_matrix(RING, PANEL_BYTES) + slot * (TILE_BYTES / 16);
    open_products();
    FOR(k, STEP / 16) multiply_registers(sums[0], weights[k], right + 128 * k, true);
    close_products();
}

DEVICE float key_bias(const attention_arguments *a, int batch, int head, int key) {
    if (!HAS_BIAS) return 0;
    const char *address =
        element_at(matrix_of(a->bias, batch, head, 1, a->keys), 0, min(key, a->keys - 1));
    return HAS_F32_BIAS ? *(const float *)address : read_element(address);
}

// For a warp that owns queries: a lane's share of one step's bias, and dropout's bits for its two
// rows. They are read before the step's product, which hides the wait.
typedef struct step_extras {
    float bias[MOST_STEP_WORDS];
    unsigned kept[2][MOST_STEP_WORDS];
} step_extras;

DEVICE step_extras read_extras(const attention_arguments *a, const consumer *c, int key) {
    const matrix kept = matrix_of(a->kept, c->at.batch, c->at.head, a->queries, a->keys);
    step_extras extras;
    FOR(word, STEP_WORDS) {
        extras.bias[word] = key_bias(a, c->at.batch, c->at.head, key + 32 * word + LANE);
        FOR(half, 2) {
            extras.kept[half][word] =
                kept_bits(kept, c->warp_row + FRAGMENT_ROW(2 * half), key + 32 * word);
        }
    }
    return extras;
}

DEVICE bool is_kept(const step_extras *extras, int j, int i) {
    return !HAS_DROPOUT ||
           (extras->kept[i / 2][j / 4] >> FRAGMENT_COLUMN(0) & 1U << (j % 4 * 8 + i % 2)) != 0;
}

// For a warp that owns queries. With a bias this applies the scale; else weight_of does.
DEVICE void bias_and_mask(float scores[1][STEP / 8][4], float scale, const step_extras *extras,
                          const attention_arguments *a, const consumer *c, int key) {
    if (HAS_BIAS) {
        float *terms = (float *)(shared_memory + c->scratch);
        synchronize_warp();
        FOR(word, STEP_WORDS) terms[32 * word + LANE] = extras->bias[word];
        synchronize_warp();
        FOR_EACH(s, j, i, STEP) {
            const float2 pair = *(const float2 *)(terms + 8 * j + FRAGMENT_COLUMN(0));
            scores[s][j][i] = fmaf(scores[s][j][i], scale, i % 2 ? pair.y : pair.x);
        }
    }
    hide_columns(scores, -INFINITY, c->warp_row, key, a->before, a->after, a->keys);
}

// What turns a score of bias_and_mask into the units of SCORE_UNIT. It is positive.
DEVICE float score_factor(const attention_arguments *a) {
    return HAS_BIAS ? 1 : (HAS_SOFTCAP ? a->softcap : a->scale) * SCORE_UNIT;
}

// `shift` has the units of SCORE_UNIT.
DEVICE float weight_of(float score, float factor, float shift) {
    return score_exp(HAS_BIAS ? score - shift : fmaf(score, factor, -shift));
}

// Writes a warp's rows times a factor for each, by way of its scratch so that the stores are wide.
DEVICE void store_rows(matrix m, const consumer *c, float sums[1][HEAD / 8][4], float upper_factor,
                       float lower_factor) {
    char *scratch = shared_memory + c->scratch;
    const int chunk = LANE & 7, first = LANE >> 3;
    char *to = m.data + (c->warp_row + first) * m.row_stride + 16 * chunk;
    FOR(panel, PANELS) {
        synchronize_warp();
        FOR(j, 8) FOR(half, 2) {
            if (8 * panel + j >= HEAD / 8) continue;
            const float *pair = &sums[0][8 * panel + j][2 * half];
            const float factor = half ? lower_factor : upper_factor;
            *(unsigned *)(scratch + 128 * FRAGMENT_ROW(2 * half) + 16 * (j ^ LANE >> 2) +
                          4 * (LANE & 3)) = narrow_pair(pair[0] * factor, pair[1] * factor);
        }
        synchronize_warp();
        FOR(quarter, 4) {
            const int row = first + 4 * quarter;
            const uint4 words = *(const uint4 *)(scratch + 128 * row + 16 * (chunk ^ (row & 7)));
            store_if(c->warp_row + row < m.rows && 64 * panel + 8 * chunk < m.columns,
                     to + 4 * quarter * m.row_stride + 128 * panel, words);
        }
    }
}
