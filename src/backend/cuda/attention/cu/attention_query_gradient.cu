// Attention's gradient for q, and the row statistics that attention_key_gradient.cu reads. A block
// owns queries. The softmax is normalised once more, since a large log-sum-exp has lost the sum to
// rounding. Shared memory: q, dy, then k and v, double-buffered.

// The sum of dy * y over one row, of which each of four lanes takes a quarter.
DEVICE float output_overlap(matrix y, int query, int dy_row) {
    const int per_chunk = 16 / ELEMENT_BYTES;
    float sum = 0;
    if (query < y.rows && is_chunked(y)) {
        UNROLL for (int first = 0; first < CHUNKS; first += 4) {
            const int chunk = first + (LANE & 3);
            if (chunk * per_chunk >= y.columns) continue;
            const uint4 a = *(const uint4 *)(y.data + query * y.row_stride + 16 * chunk);
            const uint4 b = *(const uint4 *)(shared_memory + dy_row + 16 * chunk);
            const unsigned left[4] = {a.x, a.y, a.z, a.w}, right[4] = {b.x, b.y, b.z, b.w};
            UNROLL for (int i = 0; i < 4; i++) {
                if (IS_NARROW) {
                    sum = fmaf(widen(left[i] & 0xFFFF), widen(right[i] & 0xFFFF), sum);
                    sum = fmaf(widen(left[i] >> 16), widen(right[i] >> 16), sum);
                } else {
                    sum = fmaf(__uint_as_float(left[i]), __uint_as_float(right[i]), sum);
                }
            }
        }
    } else if (query < y.rows) {
        KEEP_ROLLED for (int column = LANE & 3; column < y.columns; column += 4) {
            sum = fmaf(read_element(element_at(y, query, column)),
                       read_element(shared_memory + dy_row + column * ELEMENT_BYTES), sum);
        }
    }
    return row_sum(sum);
}

KERNEL void kiln_kernel(const attention_arguments a) {
    const int tiles = (a.queries + OWN_ROWS - 1) / OWN_ROWS;
    const assignment at = assignment_of_block(a.batches, a.heads, tiles);
    const int group = at.head / a.group_heads;
    const int block_query = (tiles - 1 - at.tile) * OWN_ROWS;
    const int first_query = block_query + WARP * WARP_ROWS;
    const int q_strips = WARP * WARP_ROWS * ROW_BYTES, dy_strips = OWN_BYTES + q_strips;
    const span keys =
        span_of(block_query, min(OWN_ROWS, a.queries - block_query), a.before, a.after, a.keys);
    const span warp_keys = span_of(first_query, WARP_ROWS, a.before, a.after, a.keys);
    const matrix q = matrix_of(a.q, at.batch, at.head, a.queries, a.key_width);
    const matrix k = matrix_of(a.k, at.batch, group, a.keys, a.key_width);
    const matrix v = matrix_of(a.v, at.batch, group, a.keys, a.value_width);
    const matrix y = matrix_of(a.y, at.batch, at.head, a.queries, a.value_width);
    const matrix dy = matrix_of(a.dy, at.batch, at.head, a.queries, a.value_width);
    const matrix lse = matrix_of(a.lse, at.batch, at.head, a.queries, 1);
    const matrix bias = matrix_of(a.bias, at.batch, at.head, a.queries, a.keys);
    const matrix kept = matrix_of(a.kept, at.batch, at.head, a.queries, a.keys);

    start_tile(0, OWN_ROWS, q, block_query);
    start_tile(OWN_BYTES, OWN_ROWS, dy, block_query);
    start_tile(2 * OWN_BYTES, STEP, k, keys.first);
    start_tile(2 * OWN_BYTES + STEP_BYTES, STEP, v, keys.first);
    finish_copies();
    synchronize_block();

    row_statistics statistics[STRIPS][2];
    float total[STRIPS][2];
    UNROLL for (int s = 0; s < STRIPS; s++) {
        UNROLL for (int half = 0; half < 2; half++) {
            const int row = 16 * s + FRAGMENT_ROW(2 * half), query = first_query + row;
            statistics[s][half].lse =
                query < a.queries ? *(const float *)element_at(lse, query, 0) * SCORE_UNIT : 0;
            statistics[s][half].overlap = output_overlap(y, query, dy_strips + row * ROW_BYTES);
            total[s][half] = 0;
        }
    }
    float sums[STRIPS][HEAD / 8][4];
    FOR_EACH(s, j, i, HEAD) sums[s][j][i] = 0;
    unsigned q_fragments[SLICES][STRIPS][4], dy_fragments[SLICES][STRIPS][4];
    keep_fragments(q_fragments, q_strips);
    keep_fragments(dy_fragments, dy_strips);

    for (int key = keys.first, stage = 0; key < keys.end; key += STEP, stage ^= 1) {
        const int tile = 2 * OWN_BYTES + stage * 2 * STEP_BYTES;
        const int next_tile = 2 * OWN_BYTES + (stage ^ 1) * 2 * STEP_BYTES;
        if (key + STEP < keys.end) {
            start_tile(next_tile, STEP, k, key + STEP);
            start_tile(next_tile + STEP_BYTES, STEP, v, key + STEP);
        }
        if (first_query < a.queries && is_within(warp_keys, key)) {
            float scores[STRIPS][STEP / 8][4], slopes[STRIPS][STEP / 8][4];
            compare_rows(scores, q_fragments, q_strips, tile);
            compare_rows(slopes, dy_fragments, dy_strips, tile + STEP_BYTES);
            drop_weights(slopes, kept, first_query, key, a.kept_scale);
            const float scale = cap_products(scores, a.scale, a.softcap);
            FOR_EACH(s, j, i, STEP) {
                slopes[s][j][i] =
                    (slopes[s][j][i] - statistics[s][i / 2].overlap) * cap_slope(scores[s][j][i]);
                scores[s][j][i] = score_exp(shifted_score(
                    scores[s][j][i], scale, bias, first_query + 16 * s + FRAGMENT_ROW(i),
                    key + 8 * j + FRAGMENT_COLUMN(i), statistics[s][i / 2].lse));
            }
            hide_columns(scores, 0, first_query, key, a.before, a.after, a.keys);
            FOR_EACH(s, j, i, STEP) {
                total[s][i / 2] += scores[s][j][i];
                slopes[s][j][i] *= scores[s][j][i];
            }
            mix_rows(sums, slopes, tile);
        }
        finish_copies();
        synchronize_block();
    }

    row_statistics *saved = a.statistics + ((int64_t)at.batch * a.heads + at.head) * a.queries;
    UNROLL for (int s = 0; s < STRIPS; s++) {
        UNROLL for (int half = 0; half < 2; half++) {
            const int query = first_query + 16 * s + FRAGMENT_ROW(2 * half);
            const float sum = row_sum(total[s][half]);
            statistics[s][half].factor = sum == 0 ? 0 : 1 / sum;
            statistics[s][half].unused = 0;
            if (query < a.queries && (LANE & 3) == 0) saved[query] = statistics[s][half];
        }
    }
    FOR_EACH(s, j, i, HEAD) sums[s][j][i] *= a.scale * statistics[s][i / 2].factor;
    store_rows(matrix_of(a.dq, at.batch, at.head, a.queries, a.key_width), first_query, q_strips,
               sums);
}
