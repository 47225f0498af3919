/* One tile of a GEMM whose operands are 16-bit floats, integers or quantized. The micro-kernel
 * reads words: `b` is always packed, and `a` unless its words lie in memory as they are needed. */
#include "backend/cpu/product/multiplier.h"
#include "backend/cpu/product/packing.h"

#include <string.h>

static int64_t in_word(const kn_multiplier *m) {
    return kn_elements_in_word(m->c->gemm->a);
}

/* The parts of the scratch that zero points need. A matrix times ones gives the sums of its lines.
 */
typedef struct zero_point_room {
    uint32_t *ones, *column_sums, *row_sums, *column_terms, *factors;
} zero_point_room;

static zero_point_room room_of(const kn_contraction *c, char *scratch, int lanes) {
    zero_point_room room = {.column_terms = (uint32_t *)(scratch + c->extras_at)};
    room.factors = room.column_terms + c->column_block;
    room.column_sums = room.factors + c->column_block;
    room.row_sums = room.column_sums + KN_MAX_TILE_ROWS / 2 * c->column_block;
    room.ones = room.row_sums + (c->row_block + KN_MAX_TILE_ROWS) * lanes;
    return room;
}

int64_t kn_extra_words(const kn_contraction *c, const kn_isa *isa) {
    const int64_t words = kn_packed_words(c, c->depth_block);
    if (c->gemm->kind == KN_GEMM_QUANTIZED) return words / KN_GROUP_WORDS * c->column_block;
    if (c->gemm->kind != KN_GEMM_INT8) return 0;
    return (2 + KN_MAX_TILE_ROWS / 2) * c->column_block +
           (c->row_block + KN_MAX_TILE_ROWS + 1) * isa->lanes + words;
}

/* Multiplies by the rows of `a` that the block has, and if `row_sums` is not NULL also sums them.
 */
static void multiply_rows(const kn_multiplier *m, kn_product_block block, uint32_t *row_sums) {
    m->c->gemm->multiply(&block);
    if (!row_sums) return;
    block.b = (const float *)room_of(m->c, m->scratch, m->isa->lanes).ones;
    block.b_row_stride = 0;
    block.c = (float *)row_sums;
    block.c_row_stride = m->isa->lanes;
    block.vectors = 1;
    block.ahead = NULL;
    block.next.step = 0;
    m->c->gemm->multiply(&block);
}

static void multiply_packing_a(const kn_multiplier *m, kn_product_block block,
                               kn_position_run depth, uint32_t *row_sums) {
    const kn_contraction *c = m->c;
    const int64_t stride = kn_packed_row_stride(block.depth), most = kn_packed_rows(c);
    float *packed = (float *)(m->scratch + c->a_at);
    for (int64_t i = 0; i < most; i++) m->more_offsets[i] = i * stride;
    block.a = packed;
    block.row_offsets = m->more_offsets;
    for (int64_t row = 0; row < m->rows.count; row += most) {
        block.rows = KN_MIN(most, m->rows.count - row);
        kn_pack_rows(&(kn_operand_lines){m->isa, m->a, c->a_encoding, c->gemm->a,
                                         m->row_offsets + row, block.rows, &c->a_depth, depth,
                                         block.depth},
                     packed, stride);
        block.c = (float *)m->tile + row * m->tile_stride;
        multiply_rows(m, block, row_sums ? row_sums + row * m->isa->lanes : NULL);
        block.next.address = kn_first_fetch(&block, most, 0);
    }
}

/* The block's scales go beside its panels, as [group][column]. */
static void add_scales(const kn_multiplier *m, kn_product_block *block, kn_position_run depth,
                       bool is_new) {
    const kn_kernel *kernel = m->launch->plan->kernel;
    const int64_t across = kernel->buffers[kernel->encoded.scales].count / m->c->n;
    const float *scales =
        (const float *)m->launch->buffers[kernel->encoded.scales] + m->columns.start * across;
    float *to = (float *)(m->scratch + m->c->extras_at);
    const int64_t groups = depth.count / KN_QUANTIZED_GROUP, width = block->vectors * m->isa->lanes;
    const int64_t first = depth.start / KN_QUANTIZED_GROUP,
                  in_block = m->c->k / across / KN_QUANTIZED_GROUP;
    const int64_t at_once = in_block == 1 ? groups : 1;
    for (int64_t group = 0; is_new && group < groups; group += at_once) {
        m->isa->copy_grid(to + group * width, scales + (first + group) / in_block,
                          &(kn_grid){at_once, m->columns.count, width, 1, 1, across, sizeof *to});
    }
    block->b_scales = to;
    block->a_scales = kn_rounded_scales(m->launch);
}

/* Recoding between u8 and i8 moves the zero point with the elements. */
static int32_t zero_point(const kn_multiplier *m, int side, int64_t index) {
    const kn_kernel *kernel = m->launch->plan->kernel;
    const kn_encoding stored = side ? m->c->b_encoding : m->c->a_encoding,
                      packed = side ? m->c->gemm->b : m->c->gemm->a;
    const int32_t shift = packed == stored || packed == KN_AS_I16 ? 0
                          : packed == KN_AS_U8                    ? 128
                                                                  : -128;
    return kn_zero_point(kernel, m->launch->buffers, side, index) + shift;
}

/* Lists minus each column's zero point. False if all are 0. */
static bool list_factors(const kn_multiplier *m, uint32_t *factors) {
    const kn_kernel *kernel = m->launch->plan->kernel;
    const int64_t first = (kn_is_conv(kernel) ? m->batch * m->c->n : 0) + m->columns.start;
    const bool varies =
        kernel->encoded.zero_count == 2 && kernel->buffers[kernel->encoded.zeros[1]].count > 1;
    uint32_t factor = (uint32_t)-zero_point(m, 1, first), any = 0;
    for (int64_t j = 0; j < m->columns.count; j++) {
        if (varies) factor = (uint32_t)-zero_point(m, 1, first + j);
        any |= factors[j] = factor;
    }
    return any;
}

static void sum_columns(const kn_multiplier *m, kn_product_block block,
                        const zero_point_room *room) {
    static const int64_t same_row[KN_MAX_STRIP];
    int64_t *in_order = m->more_offsets + KN_PACKED_ROWS;
    for (int64_t p = 0; p < block.depth; p++) in_order[p] = p;
    block.a = (const float *)room->ones;
    block.row_offsets = same_row;
    block.depth_offsets = in_order;
    block.rows = 1;
    block.c = (float *)room->column_sums;
    block.c_row_stride = m->c->column_block;
    block.next.step = 0;
    block.ahead = NULL;
    m->c->gemm->multiply(&block);
}

static void list_depth(kn_multiplier *m, kn_position_run depth, int64_t words) {
    if (m->listed_depth == depth.start) return;
    m->listed_depth = depth.start;
    if (m->c->packs_a) {
        for (int64_t p = 0; p < words; p++) m->depth_offsets[p] = p;
        return;
    }
    m->isa->list_addresses(m->depth_offsets, &m->c->a_words, m->c->a_words.offset,
                           (kn_position_run){depth.start / in_word(m), words});
}

static void multiply_blocks(kn_multiplier *m, kn_position_run depth, const zero_point_room *room,
                            bool sums_rows, bool sums_columns) {
    const kn_contraction *c = m->c;
    for (int64_t done = 0; done < depth.count; done += c->depth_block) {
        const kn_position_run part = {depth.start + done,
                                      KN_MIN(c->depth_block, depth.count - done)};
        kn_lookahead ahead = {0};
        kn_product_block block = kn_begin_block(m, part, done > 0, &ahead);
        list_depth(m, part, block.depth);
        if (c->gemm->kind == KN_GEMM_QUANTIZED)
            add_scales(m, &block, part, kn_moves_to_block(&m->summed, m, part.start));
        uint32_t *row_sums = sums_rows ? room->row_sums : NULL;
        block.a = (const float *)m->a;
        if (c->packs_a)
            multiply_packing_a(m, block, part, row_sums);
        else
            multiply_rows(m, block, row_sums);
        if (sums_columns) sum_columns(m, block, room);
    }
}

/* The sum of (a - p)(b - q) is that of a b, less q times that of a, less p times that of b - q. */
static void multiply_integers(kn_multiplier *m, kn_position_run depth) {
    const kn_contraction *c = m->c;
    const zero_point_room room = room_of(c, m->scratch, m->isa->lanes);
    if (!m->summed.matrix) {
        const uint32_t ones = in_word(m) == 2 ? 0x00010001 : 0x01010101;
        for (int64_t i = 0; i < kn_packed_words(c, c->depth_block) + m->isa->lanes; i++)
            room.ones[i] = ones;
    }
    /* Groups of a convolution may share their weights' address, but not their zero points. */
    const bool is_new = kn_moves_to_block(&m->summed, m, depth.start) || c->batches > 1;
    const uint32_t a_zero = (uint32_t)zero_point(m, 0, 0);
    if (is_new) m->has_factors = list_factors(m, room.factors);
    multiply_blocks(m, depth, &room, m->has_factors, is_new && a_zero);
    if (!a_zero && !m->has_factors) return;
    for (int64_t j = 0; is_new && j < m->columns.count; j++) {
        room.column_terms[j] =
            a_zero ? -a_zero * (room.column_sums[j] + (uint32_t)depth.count * room.factors[j]) : 0;
    }
    m->isa->add_integer_terms(&(kn_integer_terms){
        (uint32_t *)m->tile, room.column_terms, room.row_sums, m->has_factors ? room.factors : NULL,
        m->rows.count, kn_ceil_div(m->columns.count, m->isa->lanes), m->tile_stride});
}

void kn_multiply_encoded(kn_multiplier *m, kn_position_run depth) {
    const int shift = in_word(m) / 2;
    for (int64_t i = 0; !m->c->packs_a && i < m->rows.count + KN_MAX_STRIP; i++)
        m->row_offsets[i] >>= shift;
    if (m->c->gemm->kind == KN_GEMM_INT8)
        multiply_integers(m, depth);
    else
        multiply_blocks(m, depth, NULL, false, false);
}
