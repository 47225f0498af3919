// Attention's forward pass, which gives the output y and each row's log-sum-exp, lse. A block owns
// queries, and computes an online softmax (a running maximum and sum) as the keys go by. Shared
// memory: q, then k and v, double-buffered.

KERNEL void kiln_kernel(const attention_arguments a) {
    const int tiles = (a.queries + OWN_ROWS - 1) / OWN_ROWS;
    const assignment at = assignment_of_block(a.batches, a.heads, tiles);
    const int group = at.head / a.group_heads;
    const int block_query = (tiles - 1 - at.tile) * OWN_ROWS;
    const int first_query = block_query + WARP * WARP_ROWS, strips = WARP * WARP_ROWS * ROW_BYTES;
    const span keys =
        span_of(block_query, min(OWN_ROWS, a.queries - block_query), a.before, a.after, a.keys);
    const span warp_keys = span_of(first_query, WARP_ROWS, a.before, a.after, a.keys);
    const matrix q = matrix_of(a.q, at.batch, at.head, a.queries, a.key_width);
    const matrix k = matrix_of(a.k, at.batch, group, a.keys, a.key_width);
    const matrix v = matrix_of(a.v, at.batch, group, a.keys, a.value_width);
    const matrix bias = matrix_of(a.bias, at.batch, at.head, a.queries, a.keys);
    const matrix kept = matrix_of(a.kept, at.batch, at.head, a.queries, a.keys);

    start_tile(0, OWN_ROWS, q, block_query);
    start_tile(OWN_BYTES, STEP, k, keys.first);
    start_tile(OWN_BYTES + STEP_BYTES, STEP, v, keys.first);
    float sums[STRIPS][HEAD / 8][4], largest[STRIPS][2], total[STRIPS][2];
    FOR_EACH(s, j, i, HEAD) {
        sums[s][j][i] = total[s][i / 2] = 0;
        largest[s][i / 2] = -INFINITY;
    }
    unsigned fragments[SLICES][STRIPS][4];
    finish_copies();
    synchronize_block();
    keep_fragments(fragments, strips);

    for (int key = keys.first, stage = 0; key < keys.end; key += STEP, stage ^= 1) {
        const int tile = OWN_BYTES + stage * 2 * STEP_BYTES;
        const int next_tile = OWN_BYTES + (stage ^ 1) * 2 * STEP_BYTES;
        if (key + STEP < keys.end) {
            start_tile(next_tile, STEP, k, key + STEP);
            start_tile(next_tile + STEP_BYTES, STEP, v, key + STEP);
        }
        if (first_query < a.queries && is_within(warp_keys, key)) {
            float scores[STRIPS][STEP / 8][4];
            compare_rows(scores, fragments, strips, tile);
            const float scale = cap_products(scores, a.scale, a.softcap);
            FOR_EACH(s, j, i, STEP) {
                scores[s][j][i] = shifted_score(scores[s][j][i], scale, bias,
                                                first_query + 16 * s + FRAGMENT_ROW(i),
                                                key + 8 * j + FRAGMENT_COLUMN(i), 0);
            }
            hide_columns(scores, -INFINITY, first_query, key, a.before, a.after, a.keys);

            float peak[STRIPS][2], decay[STRIPS][2];
            FOR_EACH(s, j, i, STEP) {
                const float before = j == 0 && i % 2 == 0 ? largest[s][i / 2] : peak[s][i / 2];
                peak[s][i / 2] = fmaxf(before, scores[s][j][i]);
            }
            UNROLL for (int s = 0; s < STRIPS; s++) {
                UNROLL for (int half = 0; half < 2; half++) {
                    const float now = row_max(peak[s][half]);
                    peak[s][half] = now == -INFINITY ? 0 : now;
                    decay[s][half] = score_exp(largest[s][half] - peak[s][half]);
                    largest[s][half] = now;
                    total[s][half] *= decay[s][half];
                }
            }
            FOR_EACH(s, j, i, HEAD) sums[s][j][i] *= decay[s][i / 2];
            FOR_EACH(s, j, i, STEP) {
                scores[s][j][i] = score_exp(scores[s][j][i] - peak[s][i / 2]);
                total[s][i / 2] += scores[s][j][i];
            }
            drop_weights(scores, kept, first_query, key, 1);
            mix_rows(sums, scores, tile + STEP_BYTES);
        }
        finish_copies();
        synchronize_block();
    }

    const matrix lse = matrix_of(a.lse, at.batch, at.head, a.queries, 1);
    float factor[STRIPS][2];
    UNROLL for (int s = 0; s < STRIPS; s++) {
        UNROLL for (int half = 0; half < 2; half++) {
            const int query = first_query + 16 * s + FRAGMENT_ROW(2 * half);
            const float sum = row_sum(total[s][half]);
            factor[s][half] = sum == 0 ? 0 : a.kept_scale / sum;
            if (query >= a.queries || (LANE & 3)) continue;
            *(float *)element_at(lse, query, 0) =
                sum == 0 ? INFINITY : fmaf(largest[s][half], 1 / SCORE_UNIT, logf(sum));
        }
    }
    FOR_EACH(s, j, i, HEAD) sums[s][j][i] *= factor[s][i / 2];
    store_rows(matrix_of(a.y, at.batch, at.head, a.queries, a.value_width), first_query, strips,
               sums);
}
