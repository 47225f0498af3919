// Attention's gradients for k and v on Hopper. The own tiles are k and v, and q and dy are streamed
// for each head of the group in turn. The scores are transposed: a row is a key. A query past the
// end has an infinite lse, and so no weight.

// One of eight_statistics, for the query of a lane's element i.
DEVICE float of_column(const float eight[8], int i) {
    const float2 pair = *(const float2 *)(eight + FRAGMENT_COLUMN(0));
    return i % 2 ? pair.y : pair.x;
}

// The warp's scratch has dropout's bits for each query, from the warp's first key on.
DEVICE bool is_kept_by_key(const consumer *c, int j, int i) {
    if (!HAS_DROPOUT) return true;
    const uint2 pair = *(const uint2 *)(shared_memory + c->scratch + 32 * j + 8 * (LANE & 3));
    return ((i % 2 ? pair.y : pair.x) & 1U << FRAGMENT_ROW(i)) != 0;
}

DEVICE void share_kept_bits(const consumer *c, const unsigned words[STEP_WORDS]) {
    if (!HAS_DROPOUT) return;
    synchronize_warp();
    unsigned *scratch = (unsigned *)(shared_memory + c->scratch);
    FOR(word, STEP_WORDS) scratch[32 * word + LANE] = words[word];
    synchronize_warp();
}

// As center_slopes in hopper_query_gradient.cu.
DEVICE void center_columns(float slopes[1][STEP / 8][4], float scores[1][STEP / 8][4],
                           const eight_statistics *statistics, const consumer *c,
                           float kept_scale) {
    pin_scores(slopes);
    FOR_EACH(s, j, i, STEP) {
        const float slope = is_kept_by_key(c, j, i) ? slopes[s][j][i] : 0;
        slopes[s][j][i] =
            ((HAS_DROPOUT ? slope * kept_scale : slope) - of_column(statistics[j].overlap, i)) *
            cap_slope(scores[s][j][i]);
    }
}

// Turns one step's products into weights. `bias` is that of a lane's two keys.
DEVICE void weigh_columns(float weights[1][STEP / 8][4], float scale, const float bias[2],
                          const eight_statistics *statistics, const attention_arguments *a,
                          const consumer *c, int query) {
    if (HAS_BIAS)
        FOR_EACH(s, j, i, STEP) weights[s][j][i] = fmaf(weights[s][j][i], scale, bias[i / 2]);
    hide_columns(weights, -INFINITY, c->warp_row, query, a->after, a->before, a->queries + STEP);
    FOR_EACH(s, j, i, STEP) {
        weights[s][j][i] =
            weight_of(weights[s][j][i], score_factor(a), of_column(statistics[j].lse, i));
        if (HAS_BIAS) weights[s][j][i] *= of_column(statistics[j].factor, i);
    }
}

DEVICE void add_head(float dk[1][HEAD / 8][4], float dv[1][HEAD / 8][4],
                     const attention_arguments *a, consumer *c, int head) {
    const matrix kept = matrix_of(a->kept, c->at.batch, head, a->queries, a->keys);
    float bias[2];
    FOR(half, 2) bias[half] = key_bias(a, c->at.batch, head, c->warp_row + FRAGMENT_ROW(2 * half));
    KEEP_ROLLED for (int query = c->rows.first; query < c->rows.end; query += STEP, c->tiles += 2) {
        unsigned words[STEP_WORDS];
        FOR(word, STEP_WORDS) words[word] = kept_bits(kept, query + 32 * word + LANE, c->warp_row);
        const int q = await_tile(c->tiles), dy = await_tile(c->tiles + 1);
        const eight_statistics *statistics =
            (const eight_statistics *)(shared_memory + STATISTICS + q * STATISTICS_BYTES);
        float weights[1][STEP / 8][4], slopes[1][STEP / 8][4];
        await_turn(c);
        start_comparing(weights, c->own, q);
        if (FINDS_DK) start_comparing(slopes, c->own + OWN_TILE_BYTES, dy);
        end_turn(c);
        await_products_but(FINDS_DK && !HAS_SOFTCAP);
        pin_scores(weights);
        share_kept_bits(c, words);
        const float scale = cap_products(weights, a->scale, a->softcap);
        if (FINDS_DK && HAS_SOFTCAP) center_columns(slopes, weights, statistics, c, a->kept_scale);
        weigh_columns(weights, scale, bias, statistics, a, c, query);
        if (FINDS_DK) {
            pin_scores(weights);
            keep_wait_below(c->tiles);
            await_products_but(0);
            if (!HAS_SOFTCAP) center_columns(slopes, weights, statistics, c, a->kept_scale);
            FOR_EACH(s, j, i, STEP) slopes[s][j][i] *= weights[s][j][i];
        }
        FOR_EACH(s, j, i, STEP) if (!is_kept_by_key(c, j, i)) weights[s][j][i] = 0;
        unsigned narrow[STEP / 16][4], narrow_slopes[STEP / 16][4];
        if (FINDS_DV) narrow_weights(narrow, weights);
        if (FINDS_DK) narrow_weights(narrow_slopes, slopes);
        if (FINDS_DV) start_mixing(dv, narrow, dy);
        if (FINDS_DK) start_mixing(dk, narrow_slopes, q);
        await_products_but(0);
        release_slot(q);
        release_slot(dy);
    }
}

DEVICE void run_task(const attention_arguments *a, consumer *c) {
    float dk[1][HEAD / 8][4], dv[1][HEAD / 8][4];
    FOR_EACH(s, j, i, HEAD) dk[s][j][i] = dv[s][j][i] = 0;
    if (FINDS_DK) pin_sums(dk);
    if (FINDS_DV) pin_sums(dv);
    const int first = c->at.head * a->group_heads;
    KEEP_ROLLED for (int head = first; head < first + a->group_heads; head++) {
        skip_steps(c, c->skipped_before);
        add_head(dk, dv, a, c, head);
        skip_steps(c, c->skipped_after);
    }
    if (FINDS_DK) pin_sums(dk);
    if (FINDS_DV) pin_sums(dv);
    release_own_tiles(c);
    if (!has_rows(a, c)) return;
    const matrix dk_rows = matrix_of(a->dk, c->at.batch, c->at.head, a->keys, a->key_width);
    const matrix dv_rows = matrix_of(a->dv, c->at.batch, c->at.head, a->keys, a->value_width);
    if (FINDS_DK) store_rows(dk_rows, c, dk, a->scale, a->scale);
    if (FINDS_DV) store_rows(dv_rows, c, dv, a->kept_scale, a->kept_scale);
}
