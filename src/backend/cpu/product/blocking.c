/* Cache blocking for a GEMM: chooses the block sizes, the split-K, what to pack and which
 * micro-kernel to use. The depth is the K dimension. */
#include "backend/cpu/product/contraction.h"

/* A strip of `a` this deep fits the L1 cache, and a block of `b` L2. */
#define MAX_DEPTH_BLOCK 320
#define B_BLOCK_ELEMENTS 65536
#define MAX_COLUMN_BLOCK 1024

/* Up to this depth, one pass saves more than a narrower block of `b` costs, if each strip of `a`
 * still meets a few panels. */
#define MAX_WHOLE_DEPTH 1024
#define MIN_WHOLE_PANELS 4

/* A tile that is complete after one shallow pass should still be in the L1 cache for its epilogue.
 * One that is deeper is large instead, so that packing `b` for each pass costs little. */
#define HOT_TILE_ELEMENTS 4096
#define LARGE_TILE_ELEMENTS 131072
#define MAX_ROW_BLOCK 528

/* Split-K: a deep GEMM with few results is split along its depth, to give the threads work. */
#define SPLIT_BELOW_RESULTS 65536
#define MIN_SPLIT_DEPTH 1024
#define MAX_SPLITS 64

/* Rows this many elements apart fall into few cache sets, so they are copied before use. */
#define FAR_STRIDE 256

/* Bounds for the three kinds of thin GEMM. */
#define MAX_STREAMING_ROWS 6
#define STREAMING_DEPTH 16
#define MAX_DOT_WIDTH 4
#define MIN_DOT_DEPTH 64
#define MAX_DOT_DEPTH 2048
#define MIN_NARROW_DEPTH 32

static int64_t magnitude(int64_t x) {
    return x < 0 ? -x : x;
}

static int64_t round_up(int64_t value, int64_t multiple) {
    return kn_ceil_div(value, multiple) * multiple;
}

void kn_contraction_clear(kn_contraction *c) {
    const kn_access single = kn_access_at(0);
    *c = (kn_contraction){.c_column_stride = 1};
    c->a_batch = c->a_rows = c->a_depth = c->b_batch = c->b_depth = c->c_batch = c->c_rows = single;
}

static bool is_plain_f32(const kn_contraction *c) {
    return !c->gemm && c->a_encoding == KN_AS_F32 && !c->is_channelwise && !c->tap_depth;
}

static bool suits_dots(const kn_contraction *c) {
    const bool a_is_dense = c->a_depth.rank == 1 && c->a_depth.stride[0] == 1;
    const bool b_is_dense = c->b_depth.rank == 1 && c->b_depth.stride[0] == 1;
    return is_plain_f32(c) && a_is_dense && b_is_dense && c->k >= MIN_DOT_DEPTH &&
           KN_MIN(c->m, c->n) <= MAX_DOT_WIDTH;
}

/* Such as the last convolution of a network that makes images, or the gradient of an image. */
static bool suits_narrow(const kn_contraction *c, int lanes) {
    const int last = c->a_depth.rank - 1;
    return is_plain_f32(c) && 2 * c->n <= lanes && c->m >= KN_MAX_STRIP &&
           c->grouped_axis != KN_GROUPS_OF_DEPTH && c->k >= MIN_NARROW_DEPTH &&
           c->a_depth.stride[last] == 1 && c->a_depth.size[last] % lanes == 0;
}

static bool b_is_far(const kn_contraction *c) {
    return magnitude(c->b_depth.stride[c->b_depth.rank - 1]) >= FAR_STRIDE;
}

static int64_t widest_panel(const kn_contraction *c, const kn_isa *isa) {
    return (int64_t)isa->lanes * (c->gemm ? c->gemm->panel_vectors : isa->panel_vectors);
}

static bool suits_whole_depth(const kn_contraction *c, const kn_isa *isa) {
    const int64_t words = kn_packed_words(c, c->k);
    return c->a_depth.rank == 1 && c->a_depth.stride[0] == 1 && words <= MAX_WHOLE_DEPTH &&
           words * MIN_WHOLE_PANELS * isa->lanes * isa->panel_vectors <= B_BLOCK_ELEMENTS;
}

/* In words. */
static int64_t deepest_block(const kn_contraction *c, const kn_isa *isa) {
    if (c->gemm && c->gemm->deepest_block) return c->gemm->deepest_block;
    if (c->uses_dots || c->is_narrow) return MAX_DOT_DEPTH;
    /* With few rows each element of `b` is used at once, so it is read along its own rows. */
    const bool streams_b =
        !c->gemm && c->m <= MAX_STREAMING_ROWS && c->b_column_stride == 1 && b_is_far(c);
    if (streams_b) return STREAMING_DEPTH;
    return suits_whole_depth(c, isa) ? MAX_WHOLE_DEPTH : MAX_DEPTH_BLOCK;
}

static void cut_depth(kn_contraction *c, const kn_isa *isa) {
    const int64_t in_word = c->gemm ? kn_elements_in_word(c->gemm->b) : 1;
    /* Only the last block of the depth may end inside a vector, a word or a quantized group. */
    const int64_t unit = c->gemm ? KN_GROUP_WORDS * in_word : c->is_narrow ? isa->lanes : 1;
    const int64_t depth = KN_MAX(c->k, 1), results = c->batches * c->m * c->n;
    const int64_t most = KN_MIN(MAX_SPLITS, 4 * SPLIT_BELOW_RESULTS / results);
    const bool splits = !c->is_partial && results < SPLIT_BELOW_RESULTS;
    const int64_t parts = splits ? KN_MAX(1, KN_MIN(most, depth / in_word / MIN_SPLIT_DEPTH)) : 1;
    c->split_depth = round_up(kn_ceil_div(depth, parts), unit);
    c->splits = kn_ceil_div(depth, c->split_depth);
    c->depth_block =
        kn_even_piece(c->tap_depth ? KN_MIN(c->tap_depth, c->split_depth) : c->split_depth,
                      deepest_block(c, isa) * in_word, unit > 1 ? unit : 8);
}

static int64_t task_count(const kn_contraction *c) {
    return c->batches * c->splits * kn_ceil_div(c->m, c->row_block) *
           kn_ceil_div(c->n, c->column_block);
}

static void cut_results(kn_contraction *c, const kn_isa *isa) {
    const int64_t panel = widest_panel(c, isa), words = kn_packed_words(c, c->depth_block);
    const bool is_thin = c->uses_dots || c->is_narrow;
    const int64_t depth = is_thin ? KN_MIN(words, MAX_DEPTH_BLOCK) : words;
    const int64_t room = c->gemm && c->gemm->block_words ? c->gemm->block_words : B_BLOCK_ELEMENTS;
    const int64_t widest = KN_MIN(MAX_COLUMN_BLOCK, room / depth);
    c->column_block = kn_even_piece(c->n, widest, c->n < panel ? isa->lanes : panel);
    c->strip = c->gemm && c->gemm->strip ? c->gemm->strip
                                         : kn_strip_rows(isa, c->column_block / isa->lanes);
    const bool is_hot = c->k <= c->depth_block && depth <= MAX_DEPTH_BLOCK;
    const int64_t rows = (is_hot ? HOT_TILE_ELEMENTS : LARGE_TILE_ELEMENTS) / c->column_block;
    c->row_block = kn_even_piece(c->m, KN_MIN(KN_MAX(rows, 24), MAX_ROW_BLOCK), c->strip);
    while (!kn_is_balanced(task_count(c), c->threads)) {
        /* Each further block of rows packs `b` again, so rows are cut only when they are many. */
        const bool can_cut_columns = c->column_block > panel;
        if (can_cut_columns && c->row_block < 2 * c->column_block) {
            c->column_block = kn_even_piece(c->n, c->column_block - panel, panel);
        } else if (c->row_block > c->strip) {
            c->row_block = kn_even_piece(c->m, c->row_block - c->strip, c->strip);
        } else {
            break;
        }
    }
    c->panel = (int)KN_MIN(panel, c->column_block);
}

/* Sets `a_words`, if each word that the micro-kernel reads lies in memory as it is. */
static bool reads_a_in_place(kn_contraction *c) {
    const int64_t in_word = kn_elements_in_word(c->gemm->a);
    const int last = c->a_depth.rank - 1;
    if (c->gemm->depth_unit || c->a_encoding != c->gemm->a || c->a_depth.stride[last] != 1)
        return false;
    int64_t all = c->a_depth.size[last] | c->a_depth.offset | c->a_rows.offset;
    for (int i = 0; i < c->a_rows.rank; i++) all |= c->a_rows.stride[i];
    c->a_words = c->a_depth;
    c->a_words.offset /= in_word;
    c->a_words.size[last] /= in_word;
    for (int i = 0; i < last; i++) {
        all |= c->a_depth.stride[i];
        c->a_words.stride[i] /= in_word;
    }
    return all % in_word == 0;
}

static void choose_packing(kn_contraction *c, const kn_isa *isa) {
    if (c->gemm) {
        c->packs_b = true;
        c->packs_a = !reads_a_in_place(c);
        return;
    }
    const bool b_is_usable =
        c->b_column_stride == 1 && c->b_depth.rank == 1 && c->n % isa->lanes == 0;

    c->packs_b = !b_is_usable || (b_is_far(c) && c->m > 2 * (int64_t)c->strip);
    const int64_t a_stride = magnitude(c->a_depth.stride[c->a_depth.rank - 1]);
    c->packs_a = !c->is_channelwise && a_stride >= FAR_STRIDE &&
                 c->column_block > (int64_t)isa->lanes * isa->panel_vectors;
}

bool kn_only_stores_product(const kn_kernel *kernel) {
    if (kernel->instruction_count != 1 || kernel->store_count != 1) return false;
    const kn_store *store = &kernel->stores[0];
    return kernel->instructions[0].op == KN_OP_PRODUCT &&
           kernel->buffers[store->buffer].dtype == KN_F32 &&
           kn_access_is_identity(&kernel->accesses[store->access]);
}

static bool can_write_directly(const kn_contraction *c, const kn_cpu_kernel *plan) {
    /* Micro-kernels write pairs of rows, or half their own strip, and whole vectors. */
    const int rows = c->gemm && c->gemm->strip ? c->gemm->strip / 2 : 2;
    const bool has_no_edge = !c->is_channelwise && c->m % rows == 0 && c->n % plan->isa->lanes == 0;
    return kn_only_stores_product(plan->kernel) && has_no_edge && !c->is_staged && !c->tap_depth &&
           c->k > 0 && c->k <= c->depth_block;
}

static size_t take(kn_contraction *c, int64_t elements, size_t size) {
    const size_t at = c->scratch_bytes;
    c->scratch_bytes += kn_round_up((size_t)elements * size, KN_ALIGNMENT);
    return at;
}

void kn_contraction_plan(kn_contraction *c, kn_cpu_kernel *plan) {
    const kn_isa *isa = plan->isa;
    const size_t size = kn_register_size(plan->kernel->product_dtype);
    const double vectors = (double)(c->batches * c->m) * (double)kn_ceil_div(c->n, isa->lanes);
    c->gemm = kn_choose_gemm(c, plan);
    const double each = size == 8 ? isa->lanes : c->m < 4 ? 2 : c->gemm ? 1 / c->gemm->speed : 0.5;
    const double products = vectors * (double)kn_packed_words(c, c->k) * each;
    c->threads = kn_plan_threads(plan, products + vectors * isa->lanes * plan->program.cost);
    c->uses_dots = suits_dots(c);
    c->is_narrow = !c->uses_dots && suits_narrow(c, isa->lanes);
    cut_depth(c, isa);
    cut_results(c, isa);
    if (!c->uses_dots) choose_packing(c, isa);
    c->is_staged = c->is_partial || c->splits > 1 || c->c_column_stride != 1 ||
                   c->c_rows.rank > 1 || (c->m > 1 && c->c_rows.stride[0] != c->n);

    c->is_direct = can_write_directly(c, plan);

    c->scratch_bytes = plan->program.scratch_bytes;
    const int64_t rows = c->row_block + KN_MAX_STRIP, words = kn_packed_words(c, c->depth_block);
    c->offsets_at = take(c, rows + 2 * words + KN_PACKED_ROWS, sizeof(int64_t));
    c->tile_at = take(c, (rows + 1) * c->column_block + KN_BLOCK, size);
    c->b_at = take(c, c->packs_b ? words * c->column_block : 0, size);
    c->a_at = take(c, c->packs_a ? kn_packed_row_stride(words) * KN_PACKED_ROWS : 0, size);
    c->extras_at = take(c, c->gemm ? kn_extra_words(c, isa) : 0, size);
    c->border_at = take(c, c->tap_depth ? 2 * c->row_block : 0, sizeof(int64_t));
    c->part_at = take(c, c->tap_depth ? rows * c->column_block : 0, size);
    plan->scratch_bytes = KN_MAX(plan->scratch_bytes, c->scratch_bytes);
    if (c->is_staged) {
        const uint64_t bytes = kn_aligned_bytes(c->splits * plan->kernel->count + KN_BLOCK, size);
        plan->shared_bytes = KN_MAX(plan->shared_bytes, bytes);
    }
}
