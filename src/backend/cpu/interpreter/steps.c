/* The interpreter's loop, and the steps that do no arithmetic: loads, broadcasts, gathers and
 * stores. A contiguous load or store uses the tensor's own memory and copies nothing. */
#include "backend/cpu/interpreter/program.h"

#include <string.h>

static kn_cpu_view view_of(const kn_cpu_step *step, const kn_cpu_frame *frame, size_t size) {
    return (kn_cpu_view){frame->buffers[step->buffer], step->access,
                         kn_access_origin(step->access, frame->parameters),
                         frame->program->kernel->buffers[step->buffer].count, size};
}

/* The span's first address if the rest follow it at `stride`; else -1. */
static int64_t run_address(const kn_access *access, int64_t origin, kn_position_run span,
                           int64_t stride) {
    const int last = access->rank - 1;
    if (access->stride[last] != stride || span.count > access->size[last]) return -1;
    if (last == 0) return origin + span.start * stride;
    kn_walk walk;
    kn_walk_begin(&walk, access, origin, span);
    return walk.digit[last] + span.count <= access->size[last] ? walk.address : -1;
}

static int64_t dense_address(const kn_access *access, int64_t origin, kn_position_run span) {
    return run_address(access, origin, span, 1);
}

static inline char *destination_of(const kn_cpu_step *step, const kn_cpu_frame *frame) {
    const kn_cpu_step *store = step->store;
    const kn_position_run span = frame->spans[step->level];
    if (store && span.count % KN_BLOCK == 0) {
        if (store->is_identity) return frame->buffers[store->buffer] + span.start * step->size;
        const int64_t origin = kn_access_origin(store->access, frame->parameters);
        const int64_t address = dense_address(store->access, origin, span);
        if (address >= 0) return frame->buffers[store->buffer] + address * step->size;
    }
    return frame->scratch + step->home;
}

static void run_chain(const kn_cpu_step *first, kn_cpu_frame *frame) {
    const kn_position_run span = frame->spans[KN_LEVEL_FULL];
    kn_link links[KN_MAX_CHAIN * KN_LINKS_PER_STEP], *link = links;
    for (const kn_planned_link *planned = first->links;; planned++, link++) {
        *link = (kn_link){frame->scratch, 0, planned->code};
        if (planned->role == KN_LINK_READS) {
            link->at = frame->values[planned->value];
            link->advance = planned->advance & frame->moves[planned->value];
            link->code += link->advance ? 0 : KN_LINK_REPEATS;
        } else if (planned->role == KN_LINK_WRITES) {
            const kn_cpu_step *step = first + planned->value;
            link->at = frame->values[step->result] = destination_of(step, frame);
            link->advance = KN_BLOCK * step->size;
            frame->moves[step->result] = -1;
        } else if (planned->role == KN_LINK_STREAMS) {
            /* After the last tile, the same one. */
            const kn_cpu_step *stream = first[planned->value].stream;
            const int64_t start =
                KN_MIN(span.start + span.count, frame->program->kernel->count - span.count);
            link->at = frame->buffers[stream->buffer] +
                       (kn_access_origin(stream->access, frame->parameters) + start) * stream->size;
            link->advance = KN_BLOCK * stream->size;
        } else if (planned->code == KN_LINK_END) {
            break;
        }
    }
    frame->program->isa->run_chain(links, kn_ceil_div(span.count, KN_BLOCK));
}

void kn_frame_run(kn_cpu_frame *frame, kn_cpu_phase phase) {
    const kn_vector_program *program = frame->program;
    const kn_cpu_step *end = program->steps + program->phase_start[phase + 1];
    for (const kn_cpu_step *step = program->steps + program->phase_start[phase]; step < end;
         step += 1 + step->followers) {
        if (step->links) {
            run_chain(step, frame);
            continue;
        }
        frame->values[step->result] = destination_of(step, frame);
        frame->moves[step->result] = -1;
        step->run(step, frame);
    }
}

void kn_frame_begin(kn_cpu_frame *frame, const kn_vector_program *program, char *const *buffers,
                    const uint64_t *parameters, char *scratch) {
    frame->program = program;
    frame->buffers = buffers;
    frame->parameters = parameters;
    frame->scratch = scratch;
    kn_set_span(frame, KN_LEVEL_UNIFORM, (kn_position_run){0, 1});
    frame->fold_offset = 0;
    kn_frame_run(frame, KN_CPU_SETUP);
}

void kn_frame_map(kn_cpu_frame *frame, kn_position_run span, char *product) {
    const kn_vector_program *program = frame->program;
    const int64_t product_size = (int64_t)kn_register_size(program->kernel->product_dtype);
    for (int64_t done = 0; done < span.count; done += program->tile) {
        kn_set_span(frame, KN_LEVEL_FULL,
                    (kn_position_run){span.start + done, KN_MIN(program->tile, span.count - done)});
        if (product) frame->product = product + done * product_size;
        kn_frame_run(frame, KN_CPU_BODY);
    }
}

static inline void fill_with(char *block, const void *element, size_t size) {
    uint64_t bits;
    memcpy(&bits, element, size);
    for (size_t i = 0; i < KN_BLOCK; i++) memcpy(block + i * size, &bits, size);
}

static void fill(char *block, const void *element, size_t size) {
    switch (size) {
    case 1: fill_with(block, element, 1); break;
    case 2: fill_with(block, element, 2); break;
    case 4: fill_with(block, element, 4); break;
    default: fill_with(block, element, 8); break;
    }
}

void kn_fill_block(char *block, size_t size) {
    fill(block, block, size);
}

void kn_step_constant(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_instruction *source = step->instruction;
    const uint64_t bits =
        source->op == KN_OP_PARAMETER ? frame->parameters[source->parameter] : source->bits;
    const uint32_t low = step->type == KN_BOOL ? -(uint32_t)(bits & 1) : (uint32_t)bits;
    if (step->size == 8)
        fill_with(frame->values[step->result], &bits, 8);
    else
        fill_with(frame->values[step->result], &low, 4);
}

void kn_step_load(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_position_run span = frame->spans[step->level];
    if (step->is_identity && step->may_alias && span.count % KN_BLOCK == 0) {
        frame->values[step->result] = frame->buffers[step->buffer] + span.start * step->size;
        return;
    }
    const kn_cpu_view view = view_of(step, frame, step->size);
    const int64_t repeated = step->may_repeat ? run_address(view.access, view.origin, span, 0) : -1;
    if (repeated >= 0 && repeated < view.count) {
        fill(frame->values[step->result], view.data + repeated * step->size, step->size);
        frame->moves[step->result] = 0;
        return;
    }
    const int64_t address = step->may_alias ? dense_address(view.access, view.origin, span) : -1;
    /* Users read whole blocks. What lies past the span must exist, and must not be changing. */
    const int64_t reach = (int64_t)kn_round_up((size_t)span.count, KN_BLOCK);
    if (address >= 0 && address + reach <= view.count &&
        (reach == span.count || !frame->program->kernel->buffers[step->buffer].is_written)) {
        frame->values[step->result] = view.data + address * step->size;
    } else {
        frame->program->isa->read(frame->values[step->result], &view, span);
    }
}

void kn_step_load_uniform(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_cpu_view view = view_of(step, frame, step->size);
    fill(frame->values[step->result],
         view.data + kn_clamp_index(view.origin, view.count) * step->size, step->size);
}

void kn_step_load_period(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_cpu_view view = view_of(step, frame, step->size);
    frame->program->isa->read(frame->values[step->result], &view,
                              (kn_position_run){0, step->length});
}

void kn_step_repeat_period(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const int64_t phase = frame->spans[step->level].start % step->period;
    frame->values[step->result] = frame->values[step->operands[0]] + phase * step->size;
}

/* A band's register holds the range of positions that it has, and then their elements. */
void kn_step_begin_band(const kn_cpu_step *step, kn_cpu_frame *frame) {
    *(kn_position_run *)frame->values[step->result] = (kn_position_run){0, 0};
}

/* A tile of a transposed load would use one element of each cache line that it touches. So several
 * rows are read at once, and kept for the tiles that follow. */
void kn_step_load_band(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_position_run span = frame->spans[step->level];
    kn_position_run *band = (kn_position_run *)frame->values[step->operands[0]];
    char *elements = (char *)band + KN_ALIGNMENT;
    const kn_cpu_view view = view_of(step, frame, step->size);
    char *to = frame->values[step->result];
    for (int64_t at = span.start, end = at + span.count, count; at < end; at += count) {
        if (at < band->start || at >= band->start + band->count) {
            band->start = at - at % step->period;
            band->count = KN_MIN(step->length, frame->program->kernel->count - band->start);
            frame->program->isa->read(elements, &view, *band);
        }
        count = KN_MIN(end, band->start + band->count) - at;
        memcpy(to + (at - span.start) * step->size, elements + (at - band->start) * step->size,
               (size_t)count * step->size);
    }
}

static inline void gather_as(char *to, const char *from, const int64_t *addresses, int64_t count,
                             int64_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, from + addresses[i] * size, (size_t)size);
}

/* Whether the lanes lie in dense runs that each have one index, as in an embedding. */
static bool has_runs(const kn_cpu_step *step, const kn_cpu_frame *frame, const kn_cpu_view *view) {
    const int64_t run = view->access->size[view->access->rank - 1];
    if (view->access->guarded || view->access->stride[view->access->rank - 1] != 1 ||
        run < KN_MIN_INDEX_RUN)
        return false;
    const kn_position_run span = frame->spans[step->level];
    const size_t size = kn_dtype_size(step->operand_type);
    const char *indices = frame->values[step->operands[0]];
    for (int64_t done = 0, count = run - span.start % run; done < span.count;
         done += count, count = run) {
        const char *first = indices + (size_t)done * size;
        if (memcmp(first, first + size, (size_t)(KN_MIN(count, span.count - done) - 1) * size) != 0)
            return false;
    }
    return true;
}

static void gather_runs(const kn_cpu_step *step, const kn_cpu_frame *frame,
                        const kn_cpu_view *view) {
    const size_t index_size = kn_dtype_size(step->operand_type);
    const char *indices = frame->values[step->operands[0]];
    char *to = frame->values[step->result];
    kn_walk walk;
    kn_walk_begin(&walk, view->access, view->origin, frame->spans[step->level]);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch);) {
        const size_t run = (size_t)patch.columns;
        for (int64_t row = 0; row < patch.rows; row++) {
            const int64_t index =
                kn_load_index(indices, index_size, step->instruction->index_limit);
            const int64_t address =
                patch.address + row * patch.row_stride + index * step->instruction->index_stride;
            memcpy(to, view->data + (size_t)address * view->size, run * view->size);
            indices += run * index_size;
            to += run * view->size;
        }
    }
}

void kn_step_gather(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_position_run span = frame->spans[step->level];
    const kn_cpu_view view = view_of(step, frame, step->size);
    if (has_runs(step, frame, &view)) {
        gather_runs(step, frame, &view);
        return;
    }
    const int64_t limit = step->instruction->index_limit, stride = step->instruction->index_stride;
    const void *indices = frame->values[step->operands[0]];
    const bool is_long = step->operand_type == KN_I64;
    int64_t addresses[KN_TILE];
    for (int64_t done = 0; done < span.count; done += KN_TILE) {
        const int64_t count = KN_MIN(KN_TILE, span.count - done);
        frame->program->isa->list_addresses(addresses, view.access, view.origin,
                                            (kn_position_run){span.start + done, count});
        for (int64_t i = 0; i < count; i++) {
            const int64_t index = is_long ? ((const int64_t *)indices)[done + i]
                                          : ((const int32_t *)indices)[done + i];
            addresses[i] += kn_clamp_index(index, limit) * stride;
            if (view.access->guarded) addresses[i] = kn_clamp_index(addresses[i], view.count);
        }
        char *to = frame->values[step->result] + done * step->size;
        switch (step->size) {
        case 1: gather_as(to, view.data, addresses, count, 1); break;
        case 2: gather_as(to, view.data, addresses, count, 2); break;
        case 4: gather_as(to, view.data, addresses, count, 4); break;
        default: gather_as(to, view.data, addresses, count, 8); break;
        }
    }
}

void kn_step_iota(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_position_run span = frame->spans[step->level];
    const int64_t origin = kn_access_origin(step->access, frame->parameters);
    void *to = frame->values[step->result];
    if (step->size == 8) {
        frame->program->isa->list_addresses(to, step->access, origin, span);
        return;
    }
    int64_t addresses[KN_TILE];
    for (int64_t done = 0; done < span.count; done += KN_TILE) {
        const int64_t count = KN_MIN(KN_TILE, span.count - done);
        frame->program->isa->list_addresses(addresses, step->access, origin,
                                            (kn_position_run){span.start + done, count});
        for (int64_t i = 0; i < count; i++) ((uint32_t *)to)[done + i] = (uint32_t)addresses[i];
    }
}

void kn_step_product(const kn_cpu_step *step, kn_cpu_frame *frame) {
    frame->values[step->result] = frame->product;
}

void kn_step_fold(const kn_cpu_step *step, kn_cpu_frame *frame) {
    step->fold(frame->values[step->result] + frame->fold_offset * step->size,
               frame->values[step->operands[0]], &frame->fold, step->instruction->combine);
}

/* Broadcasts: gives each position the uniform value, or in a row kernel the value of its row. */
void kn_step_spread(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const int64_t count = frame->spans[step->level].count;
    const int64_t rows = step->advance[0] ? frame->spans[KN_LEVEL_REDUCED].count : 1;
    if (rows == 1 && step->may_repeat) {
        fill(frame->values[step->result], frame->values[step->operands[0]], step->size);
        frame->moves[step->result] = 0;
        return;
    }
    const kn_grid grid = {rows, count / rows, count / rows, 1, 1, 0, step->size};
    frame->program->isa->copy_grid(frame->values[step->result], frame->values[step->operands[0]],
                                   &grid);
}

void kn_step_store(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_position_run span = frame->spans[step->level];
    const char *from = frame->values[step->operands[0]];
    if (step->is_identity && from == frame->buffers[step->buffer] + span.start * step->size) return;
    const kn_cpu_view view = view_of(step, frame, step->size);
    const int64_t address = dense_address(view.access, view.origin, span);
    if (address < 0) {
        frame->program->isa->write(&view, span, from);
    } else if (view.data + address * step->size != from) {
        memcpy(view.data + address * step->size, from, (size_t)span.count * step->size);
    }
}
