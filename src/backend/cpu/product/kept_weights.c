/* A weight that GEMMs read again and again, as in inference, is packed once. If nothing else reads
 * it, the packed form replaces it; else it is a copy, for which little memory is spared. */
#include "backend/cpu/product/contraction.h"

#include "kernel/derived.h"

#include <string.h>

/* Packing takes a tenth of the time at 128 rows. With many more a copy is not worth the memory. */
#define MAX_COPIED_ROWS 256

/* A weight in training is read once or twice between its updates. */
#define MIN_READS 3

#define RESTORED_DEPTH 256

/* All that the packed elements depend on. It is stored in front of them. */
typedef struct panel_header {
    int64_t first_byte, stored, packed, depth, words, panel, columns, column_stride;
    int64_t groups, group_stride;
    int64_t rank, size[KN_MAX_PARTS], stride[KN_MAX_PARTS];
} panel_header;

#define HEADER_BYTES ((sizeof(panel_header) + KN_ALIGNMENT - 1) / KN_ALIGNMENT * KN_ALIGNMENT)

typedef struct packing_job {
    const kn_contraction *c;
    const char *from;
    float *to;
} packing_job;

static void pack_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const packing_job *job = launch->argument;
    const kn_contraction *c = job->c;
    for (int64_t task; kn_next_task(worker, &task);) {
        const int64_t panels = kn_ceil_div(c->n, c->panel), group = task / panels;
        kn_pack_panels(c, launch->plan->isa, job->to + task * c->panel * kn_packed_words(c, c->k),
                       job->from + kn_encoded_bytes(c->b_encoding, group * c->b_batch.stride[0]),
                       (kn_position_run){0, c->k}, kn_piece(task % panels, c->panel, c->n));
    }
}

/* The elements `depth` of one column, whose first word is at `from`. */
static inline void restore_column(char *to, const int64_t *addresses, const char *from,
                                  const panel_header *header, kn_position_run depth,
                                  const int64_t size) {
    const int64_t in_word = 4 / size, word_stride = 4 * header->panel;
    const char shift = header->stored == header->packed ? 0 : (char)-128;
    for (int64_t i = 0; i < depth.count; i++) {
        const int64_t p = depth.start + i;
        char *element = to + addresses[i] * size;
        memcpy(element, from + p / in_word * word_stride + p % in_word * size, (size_t)size);
        if (size == 1) *element = (char)(*element ^ shift);
    }
}

static void restore_weight(const kn_buffer *kept, kn_buffer *source) {
    const panel_header *header = kept->memory;
    const int64_t size = kn_encoded_bytes((kn_encoding)header->stored, 1);
    const int64_t width = kn_ceil_div(header->columns, header->panel) * header->panel;
    kn_access depth_access = {.rank = (int)header->rank};
    memcpy(depth_access.size, header->size, sizeof header->size);
    memcpy(depth_access.stride, header->stride, sizeof header->stride);
    for (int64_t index = 0; index * RESTORED_DEPTH < header->depth; index++) {
        const kn_position_run depth = kn_piece(index, RESTORED_DEPTH, header->depth);
        int64_t addresses[RESTORED_DEPTH];
        kn_isa_portable.list_addresses(addresses, &depth_access, 0, depth);
        for (int64_t i = 0; i < header->groups * header->columns; i++) {
            const int64_t group = i / header->columns, j = i % header->columns,
                          lane = j % header->panel;
            const char *from = (const char *)kept->memory + HEADER_BYTES +
                               4 * ((group * width + j - lane) * header->words + lane);
            char *to = (char *)source->memory +
                       (group * header->group_stride + j * header->column_stride) * size;
            switch (size) {
            case 1: restore_column(to, addresses, from, header, depth, 1); break;
            case 2: restore_column(to, addresses, from, header, depth, 2); break;
            default: restore_column(to, addresses, from, header, depth, 4); break;
            }
        }
    }
}

/* Whether the matrix has each of the buffer's elements once: its strides are those of a dense
 * tensor with its axes in some order. */
static bool covers(const panel_header *header, int64_t count) {
    int64_t covered = 1;
    for (int64_t before = 0; covered != before;) {
        before = covered;
        if (header->column_stride == covered) covered *= header->columns;
        if (header->group_stride == covered) covered *= header->groups;
        for (int64_t i = 0; i < header->rank; i++) {
            if (header->stride[i] == covered) covered *= header->size[i];
        }
    }
    return header->first_byte == 0 && covered == count &&
           header->groups * header->columns * header->depth == count;
}

static kn_buffer *make_packed(kn_cpu_launch *launch, const kn_contraction *c, int buffer,
                              const panel_header *wanted, const char *b) {
    kn_buffer *source = launch->pinned;
    const int64_t panels = c->batches * kn_ceil_div(c->n, c->panel);
    const uint64_t bytes =
        HEADER_BYTES + kn_aligned_bytes(panels * c->panel * wanted->words, sizeof(float));
    /* Under a limit on bindings, this may be only a range of the source. */
    const int64_t bound = launch->plan->kernel->buffers[buffer].count;
    const bool may_replace =
        !source->stays_plain && bytes <= source->bytes + source->bytes / 2 && covers(wanted, bound);
    kn_buffer *made = may_replace ? source->take_room(source, bytes, true) : NULL;
    if (made) {
        made->restore = restore_weight;
        made->replaced_bytes = (size_t)kn_encoded_bytes(c->b_encoding, bound);
    }
    if (!made && c->m <= MAX_COPIED_ROWS) made = source->take_room(source, bytes, false);
    if (!made) return NULL;
    memcpy(made->memory, wanted, sizeof *wanted);
    const packing_job job = {c, b, (float *)((char *)made->memory + HEADER_BYTES)};
    launch->argument = &job;
    kn_launch_job(launch, c->threads, panels, pack_tasks);
    launch->argument = NULL;
    return kn_buffer_set_derived(source, made);
}

void kn_plan_keeping(kn_cpu_kernel *plan, const kn_contraction *c, int a, int b) {
    const kn_kernel *kernel = plan->kernel;
    const bool keeps_size = c->gemm
                                ? kn_encoding_bits(c->gemm->b) == kn_encoding_bits(c->b_encoding)
                                : c->b_encoding == KN_AS_F32;
    bool keeps = keeps_size && c->packs_b && !c->is_narrow && !c->is_channelwise &&
                 (c->batches == 1 || (kn_is_conv(kernel) && c->n >= plan->isa->lanes)) &&
                 kn_encoded_bytes(c->b_encoding, c->batches * c->n * c->k) >= KN_MIN_KEPT_BYTES &&
                 kernel->kind != KN_KERNEL_CONV_WEIGHT_GRADIENT && a != b;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const kn_instruction *reader = &kernel->instructions[i];
        keeps &= (reader->op != KN_OP_LOAD && reader->op != KN_OP_GATHER) || reader->buffer != b;
    }
    for (int i = 0; i < kernel->encoded.zero_count; i++) keeps &= kernel->encoded.zeros[i] != b;
    if (keeps) plan->kept_buffer = b;
}

const float *kn_kept_panels(const kn_contraction *c, kn_cpu_launch *launch, int buffer) {
    if (!launch->pinned) return NULL;
    kn_buffer *source = launch->pinned;
    const int64_t first =
        kn_access_address(&c->b_batch, kn_access_origin(&c->b_batch, launch->parameters), 0);
    const char *b = launch->buffers[buffer] + kn_encoded_bytes(c->b_encoding, first);
    panel_header wanted = {.first_byte = b + kn_encoded_bytes(c->b_encoding, c->b_depth.offset) -
                                         (const char *)source->memory,
                           .stored = c->b_encoding,
                           .packed = c->gemm ? c->gemm->b : KN_AS_F32,
                           .depth = c->k,
                           .words = kn_packed_words(c, c->k),
                           .panel = c->panel,
                           .columns = c->n,
                           .column_stride = c->b_column_stride,
                           .groups = c->batches,
                           .group_stride = c->batches > 1 ? c->b_batch.stride[0] : 0,
                           .rank = c->b_depth.rank};
    for (int i = 0; i < c->b_depth.rank; i++) {
        wanted.size[i] = c->b_depth.size[i];
        wanted.stride[i] = c->b_depth.stride[i];
    }
    kn_buffer *kept = source->derived;
    if (!kept && atomic_fetch_add(&source->reads, 1) + 1 >= MIN_READS)
        kept = make_packed(launch, c, buffer, &wanted, b);
    if (!kept) return NULL;
    if (memcmp(kept->memory, &wanted, sizeof wanted) != 0) {
        kn_buffer_keep_pinned_plain(source);
        return NULL;
    }
    if (kept->restore) kn_buffer_try_discarding(source);
    return (const float *)((const char *)kept->memory + HEADER_BYTES);
}
