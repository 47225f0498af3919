// Moves the tiles of an attention kernel between global and shared memory.
//
// A block keeps OWN_ROWS rows of one side (queries or keys) in shared memory, and streams the other
// side past them, STEP rows at a time. Each of its WARPS warps owns STRIPS strips of 16 rows. Rows
// are padded with zeros to HEAD elements.

#define THREADS (32 * WARPS)
#define OWN_ROWS (WARP_ROWS * WARPS)
#define CHUNKS (HEAD * ELEMENT_BYTES / 16) // of 16 bytes, in a row
#define ROW_BYTES (16 * CHUNKS + 16)       // an odd number of chunks, so that banks do not conflict
#define OWN_BYTES (OWN_ROWS * ROW_BYTES)
#define STEP_BYTES (STEP * ROW_BYTES)
#define LANES_PER_ROW (CHUNKS > 16 ? 32 : CHUNKS > 8 ? 16 : CHUNKS > 4 ? 8 : CHUNKS > 2 ? 4 : 2)

DEVICE void copy_element(char *to, const char *from, bool exists) {
    if (IS_NARROW)
        *(unsigned short *)to = exists ? *(const unsigned short *)from : 0;
    else
        *(float *)to = exists ? *(const float *)from : 0;
}

// Whether each row is a whole number of aligned chunks.
DEVICE bool is_chunked(matrix m) {
    return m.column_stride == ELEMENT_BYTES &&
           (((int64_t)m.data | m.row_stride | m.columns * ELEMENT_BYTES) & 15) == 0;
}

RARELY_CALLED void load_elements(int tile, int rows, matrix m, int first_row) {
    for (int i = THREAD; i < rows * HEAD; i += THREADS) {
        const int row = i / HEAD, column = i % HEAD;
        copy_element(shared_memory + tile + row * ROW_BYTES + column * ELEMENT_BYTES,
                     element_at(m, first_row + row, column),
                     first_row + row < m.rows && column < m.columns);
    }
}

// Starts an asynchronous copy: the tile is complete after finish_copies and a barrier. What lies
// outside the matrix is zero.
DEVICE void start_tile(int tile, int rows, matrix m, int first_row) {
    if (!is_chunked(m)) {
        load_elements(tile, rows, m, first_row);
        return;
    }
    const int row = (int)((unsigned)THREAD / LANES_PER_ROW);
    const int rows_at_once = THREADS / LANES_PER_ROW;
    UNROLL for (int across = 0; across < CHUNKS; across += LANES_PER_ROW) {
        const int chunk = across + (THREAD & (LANES_PER_ROW - 1));
        if (chunk >= CHUNKS || (rows_at_once > rows && row >= rows)) return;
        const int rows_left = 16 * chunk < m.columns * ELEMENT_BYTES ? m.rows - first_row - row : 0;
        const char *from = m.data + (first_row + row) * m.row_stride + 16 * chunk;
        UNROLL for (int down = 0; down < rows; down += rows_at_once) {
            start_copy(tile + (row + down) * ROW_BYTES + 16 * chunk, from, down < rows_left);
            from += rows_at_once * m.row_stride;
        }
    }
}

// Writes a warp's rows by way of `strips`, shared memory that only this warp uses.
DEVICE void store_rows(matrix m, int first_row, int strips, float sums[STRIPS][HEAD / 8][4]) {
    synchronize_warp();
    UNROLL for (int s = 0; s < STRIPS; s++) {
        UNROLL for (int j = 0; j < HEAD / 8; j++) {
            UNROLL for (int i = 0; i < 4; i += 2) {
                char *to = shared_memory + strips + (16 * s + FRAGMENT_ROW(i)) * ROW_BYTES +
                           (8 * j + FRAGMENT_COLUMN(i)) * ELEMENT_BYTES;
                const float2 pair = {sums[s][j][i], sums[s][j][i + 1]};
                if (IS_NARROW)
                    *(unsigned *)to = narrow_pair(pair.x, pair.y);
                else
                    *(float2 *)to = pair;
            }
        }
    }
    synchronize_warp();
    const int rows = min(WARP_ROWS, m.rows - first_row);
    if (is_chunked(m)) {
        UNROLL for (int across = 0; across < CHUNKS; across += LANES_PER_ROW) {
            const int chunk = across + (LANE & (LANES_PER_ROW - 1));
            if (16 * chunk >= m.columns * ELEMENT_BYTES) return;
            for (int row = LANE / LANES_PER_ROW; row < rows; row += 32 / LANES_PER_ROW) {
                *(float4 *)(m.data + (first_row + row) * m.row_stride + 16 * chunk) =
                    *(const float4 *)(shared_memory + strips + row * ROW_BYTES + 16 * chunk);
            }
        }
        return;
    }
    KEEP_ROLLED for (int i = LANE; i < rows * HEAD; i += 32) {
        const int row = i / HEAD, column = i % HEAD;
        if (column >= m.columns) continue;
        copy_element(element_at(m, first_row + row, column),
                     shared_memory + strips + row * ROW_BYTES + column * ELEMENT_BYTES, true);
    }
}

DEVICE bool is_within(span rows, int row) {
    return row >= rows.first && row < rows.end;
}

DEVICE assignment assignment_of_block(int batches, int heads, int tiles) {
    return assignment_of(BLOCK, batches, heads, tiles, 32);
}
