// X times a weight quantized to int8 or int4. A warp makes one result, and each of its threads
// reads 16 bytes at a time, which share one scale. Neighbouring warps take the rows of X for the
// same bytes.

#define PER_WORD (32 / BITS)

typedef PACK(u32, 4) Words;
typedef PACK(f32, PER_WORD) Elements;

KERNEL(Arguments) {
    const Arguments *arguments = &given;
    const u32 lane = threadIdx.x % 32;
    idx column = (idx)blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
    const idx row = take_digit(column, args.m);
    await_earlier_kernels();
    if (column >= args.n) return;
    f32 sum = 0;
    for (idx w = 4 * lane; w < args.words; w += 4 * 32) {
        const Words packed = AT(Words, WORDS + column * args.words + w);
        f32 part = 0;
        EACH(j, 4) {
            const Elements x = AT(Elements, X + (row * args.words + w + j) * PER_WORD);
            EACH(i, PER_WORD) part += (f32)((i32)(packed.at[j] << (32 - BITS - i * BITS)) >> (32 - BITS)) * x.at[i];
        }
        sum += part * SCALES[divide(column * args.words + w, args.block_words)];
    }
    EACH(i, 5) sum += __shfl_xor_sync(WHOLE_WARP, sum, 1u << i);
    if (lane == 0) Y[row * args.n + column] = sum;
}
