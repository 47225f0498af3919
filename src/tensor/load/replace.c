/* Stages the new values, then swaps them all in as one commit. A large variable may be filled in
 * place, with its old value in an undo log. */
#include "tensor/load/replace.h"

#include "tensor/call.h"
#include "tensor/submit.h"
#include "tensor/variable_use.h"

/* Less than this is not worth an undo log, in all and in one variable. */
#define MIN_UNDONE_TOTAL_BYTES ((uint64_t)32 << 20)
#define MIN_UNDONE_BYTES ((size_t)16 << 10)

typedef struct change {
    kn_cell *cell;
    kn_buffer *buffer; /* the new value, and after the swap the old one */
    bool is_deferred;  /* it may be filled in place, once the variable is busy */
    bool is_saved;     /* in the undo log, at `place` */
    uint64_t place;
} change;

static size_t bytes_of(const kn_cell *cell) {
    return (size_t)kn_shape_count(cell->shape) * kn_dtype_size(cell->dtype);
}

static bool is_on_host(const kn_cell *cell) {
    return kn_device_by_id(cell->device)->backend->is_host;
}

static kn_buffer *stored_value(kn_context *context, kn_tensor value) {
    kn_node *node = kn_input("a load", value);
    if (!node) return NULL;
    kn_node_retain(node);
    const bool is_valid = kn_evaluate(context, &node, 1, true) == KN_OK &&
                          kn_deferred_check_resolve(node->stored->deferred_check, false) == KN_OK;
    kn_buffer *buffer = is_valid ? kn_buffer_retain(node->stored) : NULL;
    kn_node_release(&context->graph, node);
    return buffer;
}

static kn_buffer *uploaded_value(const kn_cell *cell, const kn_replacement *replacement) {
    const size_t count = (size_t)kn_shape_count(cell->shape);
    void *elements = kn_alloc(count, kn_dtype_size(cell->dtype));
    kn_buffer *buffer =
        elements && replacement->fill(replacement->user, cell->dtype, elements) == KN_OK
            ? kn_upload(cell->device, elements, cell->dtype, cell->dtype, count)
            : NULL;
    kn_free(elements);
    return buffer;
}

static kn_status make_value(kn_context *context, const kn_replacement *replacement, change *next) {
    const kn_cell *cell = next->cell;
    if (!kn_is_absent(replacement->value)) {
        next->buffer = stored_value(context, replacement->value);
    } else if (!is_on_host(cell)) {
        next->buffer = uploaded_value(cell, replacement);
    } else {
        next->buffer = kn_pool_take(&kn_device_by_id(cell->device)->pool, bytes_of(cell));
        if (next->buffer)
            return replacement->fill(replacement->user, cell->dtype, next->buffer->memory);
    }
    return next->buffer ? KN_OK : kn_error_status();
}

static bool has_other_readers(const change *changes, size_t count) {
    bool has_any = false;
    kn_cells_lock_shared();
    for (size_t i = 0; i < count; i++) has_any |= kn_cell_has_other_readers(changes[i].cell);
    kn_cells_unlock_shared();
    return has_any;
}

static bool is_lazy(const kn_cell *cell) {
    kn_cells_lock_shared();
    const bool has_recipe = cell->buffer->is_recipe;
    kn_cells_unlock_shared();
    return has_recipe;
}

/* While one variable is filled in place, the readers of all of them wait. */
static void choose_deferred(const kn_replacement *replacements, change *changes, size_t count) {
    if (has_other_readers(changes, count)) return;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        const kn_cell *cell = changes[i].cell;
        changes[i].is_deferred = kn_is_absent(replacements[i].value) && is_on_host(cell) &&
                                 bytes_of(cell) >= MIN_UNDONE_BYTES &&
                                 !atomic_load(&cell->is_in_use) && !is_lazy(cell);
        if (changes[i].is_deferred) total += bytes_of(cell);
    }
    for (size_t i = 0; i < count && total < MIN_UNDONE_TOTAL_BYTES; i++)
        changes[i].is_deferred = false;
}

static void make_busy(const change *changes, size_t count) {
    kn_cells_lock_for_commit();
    for (size_t i = 0; i < count;) {
        if (!changes[i++].cell->is_busy) continue;
        kn_cells_wait();
        i = 0;
    }
    for (size_t i = 0; i < count; i++) {
        kn_save_value_for_snapshots(changes[i].cell, NULL);
        kn_cell_begin_commit(changes[i].cell);
        changes[i].cell->is_overwritten = true;
    }
    kn_cells_unlock();
}

/* The variable is busy, so no other thread can come to hold its buffer. */
static kn_status fill_in_place(kn_context *context, const kn_replacement *replacement, change *next,
                               kn_undo_log *undo) {
    kn_buffer *old = next->cell->buffer;
    next->is_saved = !old->is_borrowed && !old->derived &&
                     atomic_load_explicit(&old->references, memory_order_acquire) == 1 &&
                     undo->save(undo, old->memory, bytes_of(next->cell), &next->place);
    if (!next->is_saved) return make_value(context, replacement, next);
    next->buffer = kn_buffer_retain(old);
    return replacement->fill(replacement->user, next->cell->dtype, old->memory);
}

static kn_status fill_deferred(kn_context *context, const kn_replacement *replacements,
                               change *changes, size_t count, kn_undo_log *undo) {
    kn_status status = KN_OK;
    for (size_t i = 0; i < count && status == KN_OK; i++) {
        if (changes[i].is_deferred)
            status = fill_in_place(context, &replacements[i], &changes[i], undo);
    }
    for (size_t i = 0; i < count; i++) {
        kn_buffer *buffer = changes[i].buffer;
        if (!changes[i].is_saved) continue;
        if (status == KN_OK) {
            buffer->layout = 0;
            buffer->has_range = false;
            kn_buffer_drop_derived(buffer);
        } else if (undo->restore(undo, buffer->memory, bytes_of(changes[i].cell),
                                 changes[i].place) != KN_OK) {
            status = KN_ERROR_IO;
        }
    }
    return status;
}

static void end_commit(change *changes, size_t count, bool has_passed,
                       const kn_replace_options *options) {
    kn_former_layers *former = has_passed ? options->former : NULL;
    kn_cells_lock();
    if (former) kn_save_layers_for_snapshots(former);
    for (size_t i = 0; i < count; i++) {
        kn_cell *cell = changes[i].cell;
        kn_cell_end_commit(cell);
        if (!has_passed) continue;
        /* Such a load fills nothing in place, so the old value is still there. */
        if (former) kn_save_value_for_snapshots(cell, NULL);
        kn_buffer *old = cell->buffer;
        cell->buffer = changes[i].buffer;
        cell->host_counter = 0;
        changes[i].buffer = old;
    }
    if (former) options->exchange(options->user, former);
    kn_cells_wake();
    kn_cells_unlock();
}

static kn_status replace(const kn_replacement *replacements, change *changes, size_t count,
                         const kn_replace_options *options) {
    kn_context *context = kn_current_context();
    KN_TRY(kn_flush_assigns(context));
    /* Work that is pending takes the old values now. */
    KN_TRY(kn_submit(context, NULL, 0, 0));
    for (size_t i = 0; i < count; i++) {
        changes[i].cell = kn_cell_of(replacements[i].variable);
        if (!changes[i].cell || !changes[i].cell->is_variable)
            return kn_fail(KN_ERROR_HANDLE, "a load needs variables that have not been released");
    }
    if (options->undo && !options->former) choose_deferred(replacements, changes, count);
    for (size_t i = 0; i < count; i++) {
        if (!changes[i].is_deferred) KN_TRY(make_value(context, &replacements[i], &changes[i]));
    }
    kn_end_pass(context);
    make_busy(changes, count);
    const kn_status status =
        options->undo ? fill_deferred(context, replacements, changes, count, options->undo) : KN_OK;
    end_commit(changes, count, status == KN_OK, options);
    return status;
}

kn_status kn_replace_values(const kn_replacement *replacements, size_t count,
                            const kn_replace_options *options) {
    const kn_replace_options given = options ? *options : (kn_replace_options){0};
    change *changes = kn_alloc(count, sizeof *changes);
    const kn_status status =
        changes ? replace(replacements, changes, count, &given) : KN_ERROR_MEMORY;
    for (size_t i = 0; changes && i < count; i++) {
        kn_buffer_release(changes[i].buffer);
        kn_cell_release(changes[i].cell);
    }
    kn_free(changes);
    kn_former_layers_release(given.former);
    return status;
}
