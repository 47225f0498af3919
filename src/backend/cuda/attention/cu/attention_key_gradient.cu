// Attention's gradients for k and v. A block owns keys, and streams the queries of each head of its
// group in turn, so every sum has one owner and a fixed order. Its scores are transposed: a row is
// a key. Shared memory: k, v, then q, dy and their statistics, double-buffered. The sums of a wide
// head do not fit the registers together, so one kernel FINDS_DK and another FINDS_DV.

#define STAGE_BYTES (2 * STEP_BYTES + 16 * STEP)

// A query past the end has zeros for q, dy and statistics, so it adds nothing.
DEVICE void start_queries(int tile, matrix q, matrix dy, const row_statistics *statistics,
                          int first_query) {
    start_tile(tile, STEP, q, first_query);
    start_tile(tile + STEP_BYTES, STEP, dy, first_query);
    UNROLL for (int first = 0; first < STEP; first += THREADS) {
        const int row = first + THREAD, query = first_query + row;
        if (row >= STEP) continue;
        start_copy(tile + 2 * STEP_BYTES + 16 * row, (const char *)(statistics + query),
                   query < q.rows);
    }
}

KERNEL void kiln_kernel(const attention_arguments a) {
    const int tiles = (a.keys + OWN_ROWS - 1) / OWN_ROWS;
    const assignment at = assignment_of_block(a.batches, a.groups, tiles);
    const int block_key = at.tile * OWN_ROWS, first_key = block_key + WARP * WARP_ROWS;
    const int k_strips = WARP * WARP_ROWS * ROW_BYTES, v_strips = OWN_BYTES + k_strips;
    const span queries = span_of(block_key, OWN_ROWS, a.after, a.before, a.queries);
    const span warp_queries = span_of(first_key, WARP_ROWS, a.after, a.before, a.queries);

    start_tile(0, OWN_ROWS, matrix_of(a.k, at.batch, at.head, a.keys, a.key_width), block_key);
    start_tile(OWN_BYTES, OWN_ROWS, matrix_of(a.v, at.batch, at.head, a.keys, a.value_width),
               block_key);
    float dk[STRIPS][HEAD / 8][4], dv[STRIPS][HEAD / 8][4];
    FOR_EACH(s, j, i, HEAD) dk[s][j][i] = dv[s][j][i] = 0;

    for (int head = at.head * a.group_heads; head < (at.head + 1) * a.group_heads; head++) {
        const matrix q = matrix_of(a.q, at.batch, head, a.queries, a.key_width);
        const matrix dy = matrix_of(a.dy, at.batch, head, a.queries, a.value_width);
        const matrix bias = matrix_of(a.bias, at.batch, head, a.queries, a.keys);
        const matrix kept = matrix_of(a.kept, at.batch, head, a.queries, a.keys);
        const row_statistics *saved =
            a.statistics + ((int64_t)at.batch * a.heads + head) * a.queries;
        start_queries(2 * OWN_BYTES, q, dy, saved, queries.first);
        finish_copies();
        synchronize_block();
        unsigned k_fragments[SLICES][STRIPS][4], v_fragments[SLICES][STRIPS][4];
        keep_fragments(k_fragments, k_strips);
        keep_fragments(v_fragments, v_strips);

        for (int query = queries.first, stage = 0; query < queries.end; query += STEP, stage ^= 1) {
            const int tile = 2 * OWN_BYTES + stage * STAGE_BYTES;
            if (query + STEP < queries.end) {
                start_queries(2 * OWN_BYTES + (stage ^ 1) * STAGE_BYTES, q, dy, saved,
                              query + STEP);
            }
            if (first_key < a.keys && is_within(warp_queries, query)) {
                const row_statistics *statistics =
                    (const row_statistics *)(shared_memory + tile + 2 * STEP_BYTES);
                float weights[STRIPS][STEP / 8][4], slopes[STRIPS][STEP / 8][4];
                compare_rows(weights, k_fragments, k_strips, tile);
                if (FINDS_DK) compare_rows(slopes, v_fragments, v_strips, tile + STEP_BYTES);
                const float scale = cap_products(weights, a.scale, a.softcap);
                unsigned is_kept[STRIPS][STEP / 8][4];
                FOR_EACH(s, j, i, STEP) {
                    const int column = 8 * j + FRAGMENT_COLUMN(i);
                    const row_statistics row = statistics[column];
                    is_kept[s][j][i] =
                        kept_bits(kept, query + column, first_key + FRAGMENT_ROW(0)) &
                        1U << (16 * s + i / 2 * 8);
                    const float slope = FINDS_DK && is_kept[s][j][i] ? slopes[s][j][i] : 0;
                    slopes[s][j][i] = ((HAS_DROPOUT ? slope * a.kept_scale : slope) - row.overlap) *
                                      cap_slope(weights[s][j][i]);
                    weights[s][j][i] =
                        row.factor *
                        score_exp(shifted_score(weights[s][j][i], scale, bias, query + column,
                                                first_key + 16 * s + FRAGMENT_ROW(i), row.lse));
                }
                hide_columns(weights, 0, first_key, query, a.after, a.before, a.queries);
                FOR_EACH(s, j, i, STEP) {
                    slopes[s][j][i] *= weights[s][j][i];
                    if (!is_kept[s][j][i]) weights[s][j][i] = 0;
                }
                if (FINDS_DV) mix_rows(dv, weights, tile + STEP_BYTES);
                if (FINDS_DK) mix_rows(dk, slopes, tile);
            }
            finish_copies();
            synchronize_block();
        }
    }

    FOR_EACH(s, j, i, HEAD) {
        dk[s][j][i] *= a.scale;
        dv[s][j][i] *= a.kept_scale;
    }
    const matrix dk_rows = matrix_of(a.dk, at.batch, at.head, a.keys, a.key_width);
    const matrix dv_rows = matrix_of(a.dv, at.batch, at.head, a.keys, a.value_width);
    if (FINDS_DK) store_rows(dk_rows, first_key, k_strips, dk);
    if (FINDS_DV) store_rows(dv_rows, first_key, v_strips, dv);
}
