/* Packs a GEMM's right operand into panels. A weight that is read again and again, as in inference,
 * keeps its packed copy with its buffer until that is written. */
#include "backend/cpu/product/contraction.h"

#include "kernel/buffer.h"

#include <string.h>

/* Packing takes a tenth of the time at 128 rows. With many more it is not worth the memory. */
#define MAX_ROWS 256
#define MIN_ELEMENTS 65536

/* A weight in training is read once or twice between its updates. */
#define MIN_READS 3

/* All that the packed elements depend on. It is stored in front of them. */
typedef struct panel_header {
    int64_t first_byte, panel, columns, column_stride;
    int64_t size[KN_MAX_PARTS], stride[KN_MAX_PARTS];
} panel_header;

#define HEADER_BYTES ((sizeof(panel_header) + KN_ALIGNMENT - 1) / KN_ALIGNMENT * KN_ALIGNMENT)

typedef struct packing_job {
    const kn_contraction *c;
    const float *from;
    float *to;
    int64_t panel;
} packing_job;

void kn_pack_panels(const kn_contraction *c, const kn_isa *isa, float *to, const float *b,
                    kn_position_run depth, kn_position_run columns) {
    const int64_t panel = kn_panel_columns(c, isa), column_stride = c->b_column_stride;
    const int64_t to_row = c->is_narrow ? 1 : panel;
    kn_walk walk;
    kn_walk_begin(&walk, &c->b_depth, c->b_depth.offset + columns.start * column_stride, depth);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch);) {
        for (int64_t run = 0; run < patch.rows; run++, to += patch.columns * to_row) {
            const float *from = b + patch.address + run * patch.row_stride;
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
        const kn_position_run columns = kn_piece(task, job->panel, job->c->n);
        kn_pack_panels(job->c, launch->plan->isa, job->to + columns.start * job->c->k, job->from,
                       (kn_position_run){0, job->c->k}, columns);
    }
}

static kn_buffer *make_packed(kn_cpu_launch *launch, const kn_contraction *c, kn_buffer *source,
                              const panel_header *wanted, const float *b) {
    const int64_t panels = kn_ceil_div(c->n, wanted->panel);
    kn_buffer *made = source->take_room(
        source, HEADER_BYTES + kn_aligned_bytes(panels * wanted->panel * c->k, sizeof *b));
    if (!made) return NULL;
    memcpy(made->memory, wanted, sizeof *wanted);
    const packing_job job = {c, b, (float *)((char *)made->memory + HEADER_BYTES), wanted->panel};
    launch->argument = &job;
    kn_launch_job(launch, c->threads, panels, pack_tasks);
    launch->argument = NULL;
    kn_buffer *earlier = NULL;
    if (atomic_compare_exchange_strong(&source->derived, &earlier, made)) return made;
    kn_buffer_release(made);
    return earlier;
}

static bool repays_keeping(const kn_contraction *c, const kn_cpu_kernel *plan) {
    return plan->kernel->product_dtype == KN_F32 && c->packs_b && !c->is_narrow &&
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
    const float *b = (const float *)launch->buffers[buffer] + first;
    panel_header wanted = {.first_byte =
                               (const char *)(b + c->b_depth.offset) - (const char *)source->memory,
                           .panel = kn_panel_columns(c, launch->plan->isa),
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
