// Attention's forward pass on Hopper. The own tile is q, and k and v are streamed. If OVERLAPS, one
// step's softmax runs beside the last step's product with v, as in FlashAttention-3.

// A row's shift need not be its largest score, and is raised only when a weight would pass 2^8. So
// most steps need no shuffles, and leave the sums alone.
#define HEADROOM (8 / LOG2_E * SCORE_UNIT)

// For a lane's two rows. `total` covers only its own columns.
typedef struct running_softmax {
    float shift[2], total[2];
    bool has_shifted; // in the last step, so that the sums so far must decay
    float decay[2];
} running_softmax;

DEVICE float finite_shift(const running_softmax *softmax, int half) {
    return softmax->shift[half] == -INFINITY ? 0 : softmax->shift[half];
}

DEVICE void raise_shifts(running_softmax *softmax, float scores[1][STEP / 8][4], float factor) {
    float peaks[4] = {0, 0, 0, 0};
    FOR_EACH(s, j, i, STEP) peaks[i] = j ? fmaxf(peaks[i], scores[s][j][i]) : scores[s][j][i];
    FOR(half, 2) peaks[half] = factor * fmaxf(peaks[2 * half], peaks[2 * half + 1]);
    softmax->has_shifted = any_lane(peaks[0] - softmax->shift[0] > HEADROOM ||
                                    peaks[1] - softmax->shift[1] > HEADROOM);
    if (!softmax->has_shifted) return;
    FOR(half, 2) {
        const float before = softmax->shift[half];
        softmax->shift[half] = fmaxf(before, row_max(peaks[half]));
        softmax->decay[half] = score_exp(before - finite_shift(softmax, half));
        softmax->total[half] *= softmax->decay[half];
    }
}

// Turns one step's products into weights.
DEVICE void fold_scores(running_softmax *softmax, float scores[1][STEP / 8][4],
                        const step_extras *extras, const attention_arguments *a, const consumer *c,
                        int key) {
    pin_scores(scores);
    bias_and_mask(scores, cap_products(scores, a->scale, a->softcap), extras, a, c, key);
    raise_shifts(softmax, scores, score_factor(a));
    FOR_EACH(s, j, i, STEP) {
        const float weight =
            weight_of(scores[s][j][i], score_factor(a), finite_shift(softmax, i / 2));
        softmax->total[i / 2] += weight;
        scores[s][j][i] = is_kept(extras, j, i) ? weight : 0;
    }
    pin_scores(scores);
}

DEVICE void decay_sums(float sums[1][HEAD / 8][4], const running_softmax *softmax) {
    if (softmax->has_shifted) FOR_EACH(s, j, i, HEAD) sums[s][j][i] *= softmax->decay[i / 2];
    pin_sums(sums);
}

DEVICE void add_values(float sums[1][HEAD / 8][4], unsigned weights[STEP / 16][4], consumer *c) {
    const int v = await_tile(c->tiles + 1);
    start_mixing(sums, weights, v);
    await_products_but(0);
    pin_sums(sums);
    release_slot(v);
    c->tiles += 2;
}

DEVICE void weigh_keys(float scores[1][STEP / 8][4], running_softmax *softmax,
                       const attention_arguments *a, const consumer *c, int key) {
    const step_extras extras = read_extras(a, c, key);
    const int k = await_tile(c->tiles);
    await_turn(c);
    start_comparing(scores, c->own, k);
    end_turn(c);
    await_products_but(0);
    release_slot(k);
    fold_scores(softmax, scores, &extras, a, c, key);
}

DEVICE void attend(float sums[1][HEAD / 8][4], running_softmax *softmax,
                   const attention_arguments *a, consumer *c) {
    float scores[1][STEP / 8][4];
    unsigned weights[STEP / 16][4];
    if (!OVERLAPS) {
        KEEP_ROLLED for (int key = c->rows.first; key < c->rows.end; key += STEP) {
            weigh_keys(scores, softmax, a, c, key);
            narrow_weights(weights, scores);
            decay_sums(sums, softmax);
            add_values(sums, weights, c);
        }
        return;
    }
    if (c->rows.first >= c->rows.end) return;
    weigh_keys(scores, softmax, a, c, c->rows.first);
    narrow_weights(weights, scores);
    int v = await_tile(c->tiles + 1);
    KEEP_ROLLED for (int key = c->rows.first + STEP; key < c->rows.end; key += STEP) {
        const step_extras extras = read_extras(a, c, key);
        const int last_v = v, k = await_tile(c->tiles + 2);
        c->tiles += 2;
        await_turn(c);
        start_comparing(scores, c->own, k);
        decay_sums(sums, softmax);
        start_mixing(sums, weights, last_v);
        end_turn(c);
        await_products_but(1);
        release_slot(k);
        fold_scores(softmax, scores, &extras, a, c, key);
        v = await_tile(c->tiles + 1); // here, to do the work of keep_wait_below
        await_products_but(0);
        pin_sums(sums);
        release_slot(last_v);
        narrow_weights(weights, scores);
    }
    decay_sums(sums, softmax);
    add_values(sums, weights, c);
}

DEVICE void run_task(const attention_arguments *a, consumer *c) {
    float sums[1][HEAD / 8][4];
    FOR_EACH(s, j, i, HEAD) sums[s][j][i] = 0;
    running_softmax softmax = {{-INFINITY, -INFINITY}, {0, 0}, false, {0, 0}};
    skip_steps(c, c->skipped_before);
    attend(sums, &softmax, a, c);
    release_own_tiles(c);
    skip_steps(c, c->skipped_after);
    if (!has_rows(a, c)) return;

    const matrix lse = matrix_of(a->lse, c->at.batch, c->at.head, a->queries, 1);
    float factors[2];
    FOR(half, 2) {
        const int query = c->warp_row + FRAGMENT_ROW(2 * half);
        const float sum = row_sum(softmax.total[half]);
        factors[half] = sum == 0 ? 0 : a->kept_scale * reciprocal(sum);
        if (query >= a->queries || (LANE & 3)) continue;
        *(float *)element_at(lse, query, 0) =
            sum == 0 ? INFINITY : fmaf(softmax.shift[half], 1 / SCORE_UNIT, __logf(sum));
    }
    store_rows(matrix_of(a->y, c->at.batch, c->at.head, a->queries, a->value_width), c, sums,
               factors[0], factors[1]);
}
