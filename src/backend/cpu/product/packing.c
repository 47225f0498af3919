/* An operand is read along whichever axis is dense. Along the depth that gives rows, and across
 * the lines columns; if the other form is wanted, a small block is transposed from the L1 cache. */
#include "backend/cpu/product/packing.h"

#include <string.h>

#define STAGED_WORDS 4096
#define STAGED_LINES 16

/* The words of the depth that are read across the lines at a time. */
#define BAND_WORDS 32

/* Shorter runs of neighbouring lines are not worth interleaving. */
#define MIN_LINE_RUN 8

static int64_t in_word(const kn_operand_lines *lines) {
    return kn_elements_in_word(lines->packed);
}

/* The words from `first` on, and at most so many. */
static kn_operand_lines band_of(const kn_operand_lines *lines, int64_t first, int64_t most) {
    kn_operand_lines band = *lines;
    band.words = KN_MIN(most, lines->words - first);
    band.run.start += first * in_word(lines);
    band.run.count = KN_MIN(lines->run.count - first * in_word(lines), band.words * in_word(lines));
    band.run.count = KN_MAX(band.run.count, 0);
    return band;
}

static void read_along_depth(const kn_operand_lines *lines, char *to, int64_t stride) {
    kn_recode_function *recode = lines->isa->recode[lines->packed][lines->stored];
    kn_recoding job = {
        .to = to, .offsets = lines->offsets, .lines = lines->count, .to_stride = 4 * stride};
    kn_walk walk;
    kn_walk_begin(&walk, lines->depth, lines->depth->offset, lines->run);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch);) {
        job.count = patch.columns;
        job.step = patch.column_stride;
        for (int64_t run = 0; run < patch.rows; run++) {
            job.from = lines->data +
                       kn_encoded_bytes(lines->stored, patch.address + run * patch.row_stride);
            recode(&job);
            job.to += kn_encoded_bytes(lines->packed, patch.columns);
        }
    }
    const int64_t missing = 4 * lines->words - (job.to - to);
    for (int64_t i = 0; missing && i < lines->count; i++)
        memset(job.to + i * job.to_stride, 0, (size_t)missing);
}

static int64_t neighbours_from(const kn_operand_lines *lines, int64_t first) {
    int64_t count = 1;
    while (first + count < lines->count &&
           lines->offsets[first + count] == lines->offsets[first] + count)
        count++;
    return count;
}

/* For at most BAND_WORDS. */
static void read_across_lines(const kn_operand_lines *band, char *to, int64_t stride) {
    int64_t addresses[4 * BAND_WORDS], staged_at[4 * BAND_WORDS];
    _Alignas(KN_ALIGNMENT) char staged[4 * BAND_WORDS * KN_MAX_PACKED_LINES];
    const bool is_recoded = band->stored != band->packed;
    const int64_t depth = band->run.count;
    band->isa->list_addresses(addresses, band->depth, band->depth->offset, band->run);
    for (int64_t p = 0; is_recoded && p < depth; p++) staged_at[p] = p * KN_MAX_PACKED_LINES;
    for (int64_t first = 0, count; first < band->count; first += count) {
        count = neighbours_from(band, first);
        const char *from = band->data + kn_encoded_bytes(band->stored, band->offsets[first]);
        if (is_recoded) {
            band->isa->recode[band->packed][band->stored](
                &(kn_recoding){staged, from, addresses, depth, count, 1,
                               kn_encoded_bytes(band->packed, KN_MAX_PACKED_LINES)});
        }
        band->isa->interleave(&(kn_interleaving){to + 4 * first, is_recoded ? staged : from,
                                                 is_recoded ? staged_at : addresses, depth, count,
                                                 stride, (int)in_word(band)});
    }
    for (int64_t word = kn_ceil_div(depth, in_word(band)); word < band->words; word++)
        memset(to + 4 * word * stride, 0, 4 * (size_t)band->count);
}

static bool is_dense_across(const kn_operand_lines *lines) {
    const int last = lines->depth->rank - 1;
    if (lines->depth->stride[last] == 1 && lines->depth->size[last] > 1) return false;
    int64_t runs = 0;
    for (int64_t first = 0; first < lines->count; first += neighbours_from(lines, first)) runs++;
    return runs * MIN_LINE_RUN <= lines->count;
}

void kn_pack_rows(const kn_operand_lines *lines, float *to, int64_t stride) {
    if (!is_dense_across(lines)) {
        read_along_depth(lines, (char *)to, stride);
        return;
    }
    _Alignas(KN_ALIGNMENT) char staged[4 * BAND_WORDS * KN_MAX_PACKED_LINES];
    for (int64_t first = 0; first < lines->words; first += BAND_WORDS) {
        const kn_operand_lines band = band_of(lines, first, BAND_WORDS);
        read_across_lines(&band, staged, KN_MAX_PACKED_LINES);
        lines->isa->copy_grid(
            to + first, staged,
            &(kn_grid){lines->count, band.words, stride, 1, 1, KN_MAX_PACKED_LINES, 4});
    }
}

void kn_pack_columns(const kn_operand_lines *lines, float *to, int64_t stride) {
    if (is_dense_across(lines)) {
        for (int64_t first = 0; first < lines->words; first += BAND_WORDS) {
            const kn_operand_lines band = band_of(lines, first, BAND_WORDS);
            read_across_lines(&band, (char *)(to + first * stride), stride);
        }
        return;
    }
    const int64_t most = STAGED_WORDS / STAGED_LINES;
    _Alignas(KN_ALIGNMENT) char staged[4 * STAGED_WORDS];
    for (int64_t line = 0; line < lines->count; line += STAGED_LINES) {
        for (int64_t first = 0; first < lines->words; first += most) {
            kn_operand_lines band = band_of(lines, first, most);
            band.offsets += line;
            band.count = KN_MIN(STAGED_LINES, lines->count - line);
            read_along_depth(&band, staged, most);
            lines->isa->copy_grid(to + first * stride + line, staged,
                                  &(kn_grid){band.words, band.count, stride, 1, 1, most, 4});
        }
    }
}
