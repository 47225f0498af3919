/* Packs a GEMM's right operand into panels. A weight that is read again and again, as in inference,
 * keeps its packed copy with its buffer until that is written. */
#include "backend/cpu/product/contraction.h"

#include "backend/cpu/product/packing.h"
#include "kernel/buffer.h"

#include <string.h>

/* Packing takes a tenth of the time at 128 rows. With many more it is not worth the memory. */
#define MAX_ROWS 256
#define MIN_ELEMENTS 65536

/* A weight in training is read once or twice between its updates. */
#define MIN_READS 3

/* All that the packed elements depend on. It is stored in front of them. */
typedef struct panel_header {
    int64_t first_byte, encodings, words, panel, columns, column_stride;
    int64_t size[KN_MAX_PARTS], stride[KN_MAX_PARTS];
} panel_header;

#define HEADER_BYTES ((sizeof(panel_header) + KN_ALIGNMENT - 1) / KN_ALIGNMENT * KN_ALIGNMENT)

typedef struct packing_job {
    const kn_contraction *c;
    const char *from;
    float *to;
} packing_job;

static void pack_encoded(const kn_contraction *c, const kn_isa *isa, float *to, const char *b,
                         kn_position_run depth, kn_position_run columns) {
    int64_t offsets[KN_MAX_PACKED_LINES];
    kn_operand_lines lines = {isa,         b,     c->b_encoding,
                              c->gemm->b,  offsets, 0,
                              &c->b_depth, depth, kn_packed_words(c, depth.count)};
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

static void pack_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const packing_job *job = launch->argument;
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run columns = kn_piece(task, job->c->panel, job->c->n);
        kn_pack_panels(job->c, launch->plan->isa, job->to + columns.start * kn_packed_words(job->c, job->c->k), job->from,
                       (kn_position_run){0, job->c->k}, columns);
    }
}

static kn_buffer *make_packed(kn_cpu_launch *launch, const kn_contraction *c, kn_buffer *source,
                              const panel_header *wanted, const char *b) {
    const int64_t panels = kn_ceil_div(c->n, wanted->panel);
    kn_buffer *made = source->take_room(
        source, HEADER_BYTES + kn_aligned_bytes(panels * wanted->panel * wanted->words, sizeof(float)));
    if (!made) return NULL;
    memcpy(made->memory, wanted, sizeof *wanted);
    const packing_job job = {c, b, (float *)((char *)made->memory + HEADER_BYTES)};
    launch->argument = &job;
    kn_launch_job(launch, c->threads, panels, pack_tasks);
    launch->argument = NULL;
    kn_buffer *earlier = NULL;
    if (atomic_compare_exchange_strong(&source->derived, &earlier, made)) return made;
    kn_buffer_release(made);
    return earlier;
}

static bool repays_keeping(const kn_contraction *c, const kn_cpu_kernel *plan) {
    const bool keeps_size = c->gemm ? kn_encoding_bits(c->gemm->b) == kn_encoding_bits(c->b_encoding)
                                    : c->b_encoding == KN_AS_F32;
    return keeps_size && c->packs_b && !c->is_narrow &&
           !c->is_channelwise && c->batches == 1 && c->m <= MAX_ROWS &&
           c->n * c->k >= MIN_ELEMENTS && plan->kernel->kind != KN_KERNEL_CONV_WEIGHT_GRADIENT;
}

const float *kn_kept_panels(const kn_contraction *c, kn_cpu_launch *launch, int buffer) {
    if (!launch->sources || !repays_keeping(c, launch->plan)) return NULL;
    const int region = launch->regions[buffer];
    kn_buffer *source = launch->sources[region];
    if (launch->is_written[region] || !source->take_room) return NULL;
    const int64_t first =
        kn_access_address(&c->b_batch, kn_access_origin(&c->b_batch, launch->parameters), 0);
    const char *b = launch->buffers[buffer] + kn_encoded_bytes(c->b_encoding, first);
    panel_header wanted = {.first_byte = b + kn_encoded_bytes(c->b_encoding, c->b_depth.offset) -
                                         (const char *)source->memory,
                           .encodings = c->gemm ? c->gemm->b * KN_ENCODING_COUNT + c->b_encoding : 0,
                           .words = kn_packed_words(c, c->k),
                           .panel = c->panel,
                           .columns = c->n,
                           .column_stride = c->b_column_stride};
    for (int i = 0; i < c->b_depth.rank; i++) {
        wanted.size[i] = c->b_depth.size[i];
        wanted.stride[i] = c->b_depth.stride[i];
    }
    kn_buffer *kept = source->derived;
    if (!kept && atomic_fetch_add(&source->reads, 1) + 1 >= MIN_READS)
        kept = make_packed(launch, c, source, &wanted, b);
    if (!kept || memcmp(kept->memory, &wanted, sizeof wanted) != 0) return NULL;
    return (const float *)((const char *)kept->memory + HEADER_BYTES);
}
