/* Stands in for src/backend/cuda/codegen/product/cu/tensor_cores.cu, by the layouts in NVIDIA's PTX
 * manual. Shared memory starts at an odd address, and copies and products happen at once. */
#define SHARED_START 48

__shared__ char shared_memory[SHARED_BYTES];

#define shared_address(pointer) ((u32)((pointer)-shared_memory) + SHARED_START)
#define commit_copies()
#define await_copies_but(latest)

static void *shared_at(u32 address, u32 bytes) {
    if (address < SHARED_START || address - SHARED_START + bytes > SHARED_BYTES)
        kiln_machine->fault("an address outside shared memory");
    return aligned_at(shared_memory + (address - SHARED_START), bytes);
}

static void start_copy(u32 to, const void *from, bool exists) {
    static const char zeros[16];
    memcpy(shared_at(to, 16), exists ? aligned_at(from, 16) : zeros, 16);
}

#if USES_WGMMA
#define show_copies_to_group_products()
#define begin_group_products(sums)
#define commit_group_products()
#define await_group_products(sums)

static f32 described(u64 descriptor, bool is_deep, u32 line, u32 k) {
    const u32 start = (descriptor & 0x3FFF) * 16, leading = (descriptor >> 16 & 0x3FFF) * 16;
    const u32 stride = (descriptor >> 32 & 0x3FFF) * 16;
    const u32 address =
        start + (is_deep ? line / 8 * stride + line % 8 * 128 + k * 2
                         : line / 64 * leading + k / 8 * stride + k % 8 * 128 + line % 64 * 2);
    return WIDEN(*(Stored *)shared_at(address ^ (address >> 7 & 7) << 4, 2));
}

static void add_group_product(f32 *sums, u64 a, u64 b) {
    const u32 row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
    for (int k = 0; k < 16; k++) {
        const f32 left[2] = {described(a, a_IS_DEEP, row, k), described(a, a_IS_DEEP, row + 8, k)};
        for (int i = 0; i < COLUMNS / 2 && (left[0] != 0 || left[1] != 0); i++) {
            sums[i] += left[i / 2 % 2] *
                       described(b, b_IS_DEEP, i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2, k);
        }
    }
}
#else
static void load_any_matrices(u32 *words, u32 row, bool transposes) {
    const word *rows = kiln_machine->meet_warp(row);
    const u32 quad = threadIdx.x % 32 / 4, place = threadIdx.x % 4;
    for (int i = 0; i < 8; i++) {
        const u32 pair = 2 * place + i % 2;
        const u16 *line = shared_at(rows[i / 2 * 8 + (transposes ? pair : quad)], 16);
        ((u16 *)words)[i] = line[transposes ? quad : pair];
    }
}

#define load_matrices(words, row) load_any_matrices(words, row, false)
#define load_transposed_matrices(words, row) load_any_matrices(words, row, true)

static void multiply_halves(f32 *sums, const u32 *a, const u32 *b) {
    const u32 quad = threadIdx.x % 32 / 4, place = threadIdx.x % 4;
    Stored parts[3][32][2][2];
    for (int i = 0; i < 3; i++) {
        word pair;
        memcpy(&pair, i < 2 ? a + 2 * i : b, sizeof pair);
        memcpy(parts[i], kiln_machine->meet_warp(pair), sizeof parts[i]);
    }
    for (int e = 0; e < 4; e++) {
        for (int k = 0; k < 16; k++) {
            sums[e] += WIDEN(parts[k / 8][4 * quad + k % 8 / 2][e / 2][k % 2]) *
                       WIDEN(parts[2][4 * (2 * place + e % 2) + k % 8 / 2][k / 8][k % 2]);
        }
    }
}
#endif
