/* Packs a block of a GEMM's right operand into the panels that a micro-kernel reads. */
#include "backend/cpu/product/contraction.h"

#include "backend/cpu/product/packing.h"

static void pack_encoded(const kn_contraction *c, const kn_isa *isa, float *to, const char *b,
                         kn_position_run depth, kn_position_run columns) {
    int64_t offsets[KN_MAX_PACKED_LINES];
    kn_operand_lines lines = {isa,         b,       c->b_encoding,
                              c->gemm->b,  offsets, 0,
                              &c->b_depth, depth,   kn_packed_words(c, depth.count)};
    for (int64_t column = 0; column < columns.count; column += c->panel) {
        lines.count = KN_MIN(c->panel, columns.count - column);
        for (int64_t j = 0; j < lines.count; j++)
            offsets[j] = (columns.start + column + j) * c->b_column_stride;
        kn_pack_columns(&lines, to + column * lines.words, c->panel);
    }
}

void kn_pack_panels(const kn_contraction *c, const kn_isa *isa, float *to, const char *b,
                    kn_position_run depth, kn_position_run columns) {
    if (c->gemm) {
        pack_encoded(c, isa, to, b, depth, columns);
        return;
    }
    const int64_t panel = c->panel, column_stride = c->b_column_stride;
    const int64_t to_row = c->is_narrow ? 1 : panel;
    kn_walk walk;
    kn_walk_begin(&walk, &c->b_depth, c->b_depth.offset + columns.start * column_stride, depth);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch);) {
        for (int64_t run = 0; run < patch.rows; run++, to += patch.columns * to_row) {
            const float *from = (const float *)b + patch.address + run * patch.row_stride;
            for (int64_t column = 0; column < columns.count; column += panel) {
                const kn_grid grid = {patch.columns,
                                      KN_MIN(panel, columns.count - column),
                                      to_row,
                                      c->is_narrow ? depth.count : 1,
                                      patch.column_stride,
                                      column_stride,
                                      sizeof *to};
                isa->copy_grid(to + column * depth.count, from + column * column_stride, &grid);
            }
        }
    }
}
