// Attention's gradient for q on Hopper, and the statistics that hopper_key_gradient.cu reads. The
// own tiles are q and dy, and k and v are streamed. With a bias the softmax is normalised once
// more, since a large log-sum-exp has lost the sum to rounding.

// A fragment of 16 rows from `rows` on, and 16 columns.
DEVICE void load_slice(unsigned words[4], int rows, int panel_bytes, int slice) {
    const int chunk = (slice % 4 * 2 + (LANE >> 4)) ^ (LANE & 7);
    load_matrices(words, rows + slice / 4 * panel_bytes + 128 * (LANE & 15) + 16 * chunk);
}

// The sums of dy * y over a lane's two rows.
DEVICE void find_overlaps(float overlaps[2], consumer *c) {
    const unsigned row = 64 * c->group + 16 * c->warp;
    const int y_rows = RING + await_tile(c->tiles + row / STEP) * TILE_BYTES + row % STEP * 128;
    float sums[4] = {0, 0, 0, 0};
    FOR(slice, SLICES) {
        unsigned dy[4], y[4];
        load_slice(dy, c->own + OWN_TILE_BYTES + 16 * 128 * c->warp, OWN_PANEL_BYTES, slice);
        load_slice(y, y_rows, PANEL_BYTES, slice);
        FOR(i, 4) {
            sums[i] = fmaf(widen(dy[i] & 0xFFFF), widen(y[i] & 0xFFFF), sums[i]);
            sums[i] = fmaf(widen(dy[i] >> 16), widen(y[i] >> 16), sums[i]);
        }
    }
    FOR(half, 2) overlaps[half] = row_sum(sums[half] + sums[half + 2]);
    FOR(i, Y_TILES) release_slot(await_tile(c->tiles++));
}

// From the gradients of the weights, to the factors that turn the weights into those of the
// products. `scores` matters only with a softcap.
DEVICE void center_slopes(float slopes[1][STEP / 8][4], float scores[1][STEP / 8][4],
                          const float overlaps[2], const step_extras *extras, float kept_scale) {
    await_products_but(0);
    pin_scores(slopes);
    FOR_EACH(s, j, i, STEP) {
        const float slope = is_kept(extras, j, i) ? slopes[s][j][i] : 0;
        slopes[s][j][i] = ((HAS_DROPOUT ? slope * kept_scale : slope) - overlaps[i / 2]) *
                          cap_slope(scores[s][j][i]);
    }
}

DEVICE void run_task(const attention_arguments *a, consumer *c) {
    const matrix saved_lse = matrix_of(a->lse, c->at.batch, c->at.head, a->queries, 1);
    float lse[2], overlaps[2], totals[2] = {0, 0};
    FOR(half, 2) {
        const int query = c->warp_row + FRAGMENT_ROW(2 * half);
        lse[half] = query >= 0 && query < a->queries
                        ? *(const float *)element_at(saved_lse, query, 0)
                        : INFINITY;
    }
    find_overlaps(overlaps, c);
    float sums[1][HEAD / 8][4];
    FOR_EACH(s, j, i, HEAD) sums[s][j][i] = 0;
    pin_sums(sums);
    skip_steps(c, c->skipped_before);

    KEEP_ROLLED for (int key = c->rows.first; key < c->rows.end; key += STEP, c->tiles += 2) {
        float scores[1][STEP / 8][4], slopes[1][STEP / 8][4];
        const step_extras extras = read_extras(a, c, key);
        const int k = await_tile(c->tiles), v = await_tile(c->tiles + 1);
        await_turn(c);
        start_comparing(scores, c->own, k);
        start_comparing(slopes, c->own + OWN_TILE_BYTES, v);
        end_turn(c);
        await_products_but(1);
        pin_scores(scores);
        const float scale = cap_products(scores, a->scale, a->softcap);
        if (HAS_SOFTCAP) center_slopes(slopes, scores, overlaps, &extras, a->kept_scale);
        bias_and_mask(scores, scale, &extras, a, c, key);
        FOR(half, 2) pin_float(lse[half]); // so that the first step does not wait for it earlier
        FOR_EACH(s, j, i, STEP) {
            scores[s][j][i] = weight_of(scores[s][j][i], score_factor(a), lse[i / 2] * SCORE_UNIT);
            totals[i / 2] += scores[s][j][i];
        }
        pin_scores(scores);
        keep_wait_below(c->tiles);
        if (!HAS_SOFTCAP) center_slopes(slopes, scores, overlaps, &extras, a->kept_scale);
        release_slot(v);
        FOR_EACH(s, j, i, STEP) slopes[s][j][i] *= scores[s][j][i];
        unsigned narrow[STEP / 16][4];
        narrow_weights(narrow, slopes);
        start_mixing(sums, narrow, k);
        await_products_but(0);
        release_slot(k);
    }
    pin_sums(sums);
    release_own_tiles(c);
    skip_steps(c, c->skipped_after);
    if (!has_rows(a, c)) return;

    float factors[2] = {1, 1};
    FOR(half, 2) {
        if (HAS_BIAS) {
            const float sum = row_sum(totals[half]);
            factors[half] = sum == 0 ? 0 : reciprocal(sum);
        }
        // Each of a row's lanes has one place. The last warpgroup also fills the margin.
        const int below = 64 * (LANE & 3);
        if (below > (c->at.row + 64 >= a->queries ? STATISTICS_MARGIN : 0)) continue;
        eight_statistics *saved =
            statistics_at(a, c->at.batch, c->at.head, c->warp_row + below) + half;
        saved->lse[LANE >> 2] = below ? INFINITY : lse[half] * SCORE_UNIT;
        saved->overlap[LANE >> 2] = below ? 0 : overlaps[half];
        if (HAS_BIAS) saved->factor[LANE >> 2] = below ? 0 : factors[half];
    }
    store_rows(matrix_of(a->dq, c->at.batch, c->at.head, a->queries, a->key_width), c, sums,
               a->scale * factors[0], a->scale * factors[1]);
}
