// Copies one operand's tile, $1 lines by DEPTH, for cu/product_pipelined.cu; expanded once for A and
// once for B. In shared memory a tile is rows of 128 bytes, whose 16-byte pieces change places to
// avoid bank conflicts. A deep operand has a row for each line. Any other has a panel for each 64
// lines, with a row for each term of the sum.

#ifndef ROW_BYTES
#define ROW_BYTES 128
#define PANEL_BYTES (64 * ROW_BYTES)

DEVICE u32 swizzled(bool is_deep, u32 line, u32 k) {
    const u32 row = is_deep ? line : line / 64 * DEPTH + k, piece = (is_deep ? k : line % 64) / 8;
    return row * ROW_BYTES + (piece ^ row % 8) * 16;
}
#endif

DEVICE void $0_start_copies(const Arguments *arguments, Tile tile, u32 to, idx first_k) {
    enum { PIECES = ($0_IS_DEEP ? DEPTH : $1) / 8, APART = THREADS / PIECES };
    const u32 along = threadIdx.x % PIECES * 8, across = threadIdx.x / PIECES;
    to += swizzled($0_IS_DEEP, $0_IS_DEEP ? across : along, $0_IS_DEEP ? along : across);
    EACH(i, $1 * DEPTH / 8 / THREADS) {
        const idx line = tile.first_$2 + ($0_IS_DEEP ? across + i * APART : along);
        const idx k = first_k + ($0_IS_DEEP ? along : across + i * APART);
        idx address;
        const bool exists = $0_address(arguments, tile.batch, line, k, &address) & (line < tile.end_$2) & (k < tile.end_k);
        start_copy(to + i * APART * ROW_BYTES, $0_BUFFER + (exists ? address : 0), exists);
    }
}
