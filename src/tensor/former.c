#include "tensor/former.h"

#include "tensor/binding.h"

#include <kiln/variable.h>
#include <string.h>

/* All under kn_cells_lock. A request sees the states whose serial is its own or a later one. */
static kn_former_state *oldest;
static uint64_t next_serial = 1;
static size_t running_requests;

void kn_former_state_free(kn_former_state *state) {
    if (!state) return;
    for (size_t i = 0; i < state->values.count; i++) {
        kn_buffer_release(state->values.items[i].buffer);
        kn_cell_release(state->values.items[i].cell);
    }
    for (size_t i = 0; i < state->layers.count; i++) {
        kn_release(state->layers.items[i].variables[0]);
        kn_release(state->layers.items[i].variables[1]);
    }
    kn_free(state->values.items);
    kn_free(state->layers.items);
    kn_pointer_map_free(&state->places);
    kn_free(state);
}

bool kn_leave_behind(kn_former_state *state) {
    if (!running_requests) return false;
    state->serial = next_serial++;
    state->requests = running_requests;
    kn_former_state **end = &oldest;
    while (*end) end = &(*end)->later;
    *end = state;
    return true;
}

void kn_begin_request(kn_context *context) {
    if (context->request_serial) return;
    context->request_serial = next_serial;
    running_requests++;
}

void kn_end_request(kn_context *context) {
    if (!context->request_serial) return;
    kn_former_state *unneeded = NULL;
    kn_cells_lock();
    running_requests--;
    for (kn_former_state **link = &oldest; *link;) {
        kn_former_state *state = *link;
        if (state->serial < context->request_serial || --state->requests) {
            link = &state->later;
            continue;
        }
        *link = state->later;
        state->later = unneeded;
        unneeded = state;
    }
    kn_cells_unlock();
    context->request_serial = 0;
    while (unneeded) {
        kn_former_state *state = unneeded;
        unneeded = state->later;
        kn_former_state_free(state);
    }
}

/* The key's place in a state that the context's request sees; else -1. */
static int place_in(const kn_former_state *state, const kn_context *context, const void *key) {
    return context->request_serial && state->serial >= context->request_serial
               ? kn_pointer_map_get(&state->places, key)
               : -1;
}

kn_buffer *kn_value_for_request(const kn_context *context, const kn_cell *cell) {
    for (const kn_former_state *state = oldest; state; state = state->later) {
        const size_t place = (size_t)place_in(state, context, cell);
        if (place >= state->values.count || state->values.items[place].cell != cell) continue;
        /* An update must not undo the load. */
        const kn_binding *binding = kn_find_binding(context, cell);
        if (binding && binding->kind == KN_BINDING_STAGED) break;
        return state->values.items[place].buffer;
    }
    return cell->buffer;
}

/* Undoes the loads from the newest back to `state`. */
static kn_quantized form_before(const kn_former_state *state, const kn_context *context,
                                const kn_quantized *packed) {
    if (!state) return *packed;
    const kn_quantized form = form_before(state->later, context, packed);
    const size_t place = (size_t)place_in(state, context, packed);
    if (place >= state->layers.count) return form;
    const kn_former_layer *layer = &state->layers.items[place];
    return memcmp(&layer->next_words, &form.words, sizeof form.words) == 0 ? layer->packed : form;
}

kn_quantized kn_form_for_request(const kn_quantized *packed) {
    kn_context *context = kn_current_context();
    kn_cells_lock();
    kn_begin_request(context);
    const kn_quantized form = form_before(oldest, context, packed);
    kn_cells_unlock();
    return form;
}
