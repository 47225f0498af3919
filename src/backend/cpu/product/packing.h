/* Packs a few lines of a GEMM's operand, its rows or its columns, into the words that a
 * micro-kernel reads, from any strides and any encoding. */
#ifndef KILN_BACKEND_CPU_PRODUCT_PACKING_H
#define KILN_BACKEND_CPU_PRODUCT_PACKING_H

#include "backend/cpu/isa.h"

/* Element p of line i is data[offsets[i] + the address of position p in `depth`]. */
typedef struct kn_operand_lines {
    const kn_isa *isa;
    const char *data;
    kn_encoding stored, packed;
    const int64_t *offsets;
    int64_t count; /* at most KN_MAX_PACKED_LINES */
    const kn_access *depth;
    kn_position_run run;
    int64_t words; /* of a packed line; zeros fill it up */
} kn_operand_lines;

/* As to[line][word], and as to[word][line]. The stride is in words. */
void kn_pack_rows(const kn_operand_lines *lines, float *to, int64_t stride);
void kn_pack_columns(const kn_operand_lines *lines, float *to, int64_t stride);

#endif
