// Loads one GEMM operand's tile, $1 lines by DEPTH, into shared memory; expanded once for A and
// once for B. An operand is "deep" if it is K-major, and its tile in shared memory is then too. The
// padding avoids bank conflicts.

#define $0_RUN ($0_IS_DEEP ? DEPTH : $1)
#define $0_PITCH ($0_RUN + ($0_IS_DEEP ? 4 : 8))
#define $0_SIZE (($0_IS_DEEP ? $1 : DEPTH) * $0_PITCH)
#define $0_PACKS ($1 * DEPTH / $0_WIDTH / THREADS)
#define $0_AT(tile, line, k) (tile)[$0_IS_DEEP ? (line) * $0_PITCH + (k) : (k) * $0_PITCH + (line)]
#define $0_ALONG (threadIdx.x * $0_WIDTH % $0_RUN)
#define $0_ACROSS(pack) (threadIdx.x * $0_WIDTH / $0_RUN + (pack) * (THREADS * $0_WIDTH / $0_RUN))

typedef PACK(Stored, $0_WIDTH) $0_Stored;
typedef PACK(Sum, $0_WIDTH) $0_Widened;

DEVICE void $0_fetch(const Arguments *arguments, $0_Stored *packs, Tile tile, idx first_k) {
    EACH(i, $0_PACKS) {
        const idx line = tile.first_$2 + ($0_IS_DEEP ? $0_ACROSS(i) : $0_ALONG);
        const idx k = first_k + ($0_IS_DEEP ? $0_ALONG : $0_ACROSS(i));
        idx address;
        const bool exists = $0_address(arguments, tile.batch, line, k, &address) & (line < tile.end_$2) & (k < tile.end_k);
        EACH(j, $0_WIDTH) packs[i].at[j] = 0;
        if (exists) packs[i] = AT($0_Stored, $0_BUFFER + address);
    }
}

DEVICE void $0_share(Sum *tile, const $0_Stored *packs) {
    EACH(i, $0_PACKS) {
        $0_Widened pack;
        EACH(j, $0_WIDTH) pack.at[j] = WIDEN(packs[i].at[j]);
        AT($0_Widened, tile + $0_ACROSS(i) * $0_PITCH + $0_ALONG) = pack;
    }
}
