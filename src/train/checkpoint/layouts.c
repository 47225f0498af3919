/* Stores the axis order of each variable that is not row-major as JSON in the checkpoint, and on
 * resume swaps in a buffer with that order. */
#include "train/checkpoint/layouts.h"

#include "base/text.h"
#include "tensor/call.h"
#include "tensor/submit.h"
#include "tensor/variable_use.h"

#include <kiln/shape.h>

#include <jansson.h>
#include <stdlib.h>

#define KEY "layouts"

typedef struct layout_walk {
    json_t *layouts;
    kn_status (*visit)(json_t *layouts, const char *name, kn_tensor variable, kn_cell *cell);
    const char *prefix;
} layout_walk;

static kn_status out_of_memory(void) {
    return kn_fail(KN_ERROR_MEMORY, "out of host memory for a checkpoint");
}

static kn_status visit_entry(void *user, const kn_module_entry *entry) {
    const layout_walk *state = user;
    kn_text name = {0};
    kn_text_append(&name, "%s.%s", state->prefix, entry->name);
    kn_cell *cell = kn_cell_of(entry->variable);
    kn_status status = name.failed ? out_of_memory() : KN_OK;
    if (status == KN_OK && cell && cell->is_variable)
        status = state->visit(state->layouts, name.data, entry->variable, cell);
    kn_cell_release(cell);
    kn_text_free(&name);
    return status;
}

static kn_status visit_all(layout_walk state, const kn_named_module *modules, size_t count) {
    for (size_t i = 0; i < count; i++) {
        state.prefix = modules[i].name;
        KN_TRY(kn_module_visit(modules[i].module, visit_entry, &state));
    }
    return KN_OK;
}

static kn_status note_layout(json_t *layouts, const char *name, kn_tensor variable, kn_cell *cell) {
    (void)variable;
    kn_cells_lock();
    while (cell->is_busy) kn_cells_wait();
    const kn_layout layout = cell->buffer->layout;
    kn_cells_unlock();
    if (!layout) return KN_OK;
    json_t *axes = json_array();
    bool fits = json_object_set_new(layouts, name, axes) == 0;
    for (int i = 0; fits && i < cell->shape.rank; i++)
        fits = json_array_append_new(axes, json_integer(kn_layout_axis(layout, i))) == 0;
    return fits ? KN_OK : out_of_memory();
}

kn_status kn_save_layouts(kn_weights *snapshot, const kn_named_module *modules, size_t count) {
    json_t *layouts = json_object();
    kn_status status = layouts
                           ? visit_all((layout_walk){layouts, note_layout, NULL}, modules, count)
                           : out_of_memory();
    char *text = status == KN_OK ? json_dumps(layouts, 0) : NULL;
    if (status == KN_OK)
        status = text ? kn_weights_set_metadata(snapshot, KEY, text) : out_of_memory();
    free(text);
    json_decref(layouts);
    return status;
}

/* The variable's elements in the order of `axes`, or NULL with the error set. */
static kn_buffer *reordered(kn_tensor variable, kn_axes axes) {
    const kn_scope scope = kn_scope_open();
    kn_node *node = kn_input(KEY, kn_flatten(kn_permute(variable, axes), 0, -1));
    const bool is_stored = node && kn_evaluate(kn_current_context(), &node, 1, true) == KN_OK;
    kn_buffer *buffer = is_stored ? kn_buffer_retain(node->stored) : NULL;
    kn_scope_close(scope);
    return buffer;
}

static kn_status restore_layout(json_t *layouts, const char *name, kn_tensor variable,
                                kn_cell *cell) {
    const json_t *listed = json_object_get(layouts, name);
    if (!listed) return KN_OK;
    kn_axes axes = {.count = cell->shape.rank};
    kn_layout layout = 0;
    for (int i = 0; i < axes.count; i++) {
        const json_t *axis = json_array_get(listed, (size_t)i);
        axes.items[i] = json_is_integer(axis) ? json_integer_value(axis) : -1;
        if (axes.items[i] < 0 || axes.items[i] >= axes.count)
            return kn_fail(KN_ERROR_FORMAT, "its layout of %s does not fit", name);
        layout |= (kn_layout)(axes.items[i] ^ i) << (4 * i);
    }
    kn_buffer *buffer = reordered(variable, axes);
    if (!buffer) return kn_error_status();
    kn_cells_lock();
    while (cell->is_busy) kn_cells_wait();
    /* A variable that has this layout already, as a tied one may, got its own buffer back. */
    if (atomic_load(&buffer->references) == 1) {
        kn_buffer *old = cell->buffer;
        buffer->layout = layout;
        cell->buffer = buffer;
        buffer = old;
    }
    kn_cells_unlock();
    kn_buffer_release(buffer);
    return KN_OK;
}

kn_status kn_restore_layouts(const kn_weights *checkpoint, const kn_named_module *modules,
                             size_t count) {
    const char *text = kn_weights_metadata(checkpoint, KEY);
    if (!text) return KN_OK;
    json_t *layouts = json_loads(text, 0, NULL);
    const kn_status status =
        layouts ? visit_all((layout_walk){layouts, restore_layout, NULL}, modules, count)
                : kn_fail(KN_ERROR_FORMAT, "its layouts are not JSON");
    json_decref(layouts);
    return status;
}
