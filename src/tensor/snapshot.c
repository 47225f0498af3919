/* The process's open snapshots, into which each commit saves the values that it replaces. */
#include "tensor/snapshot.h"

#include "base/threads.h"

#include <string.h>

/* For each queue, so that opening and closing one takes only a share of the lock. */
static struct {
    kn_snapshot *first;
    char apart[KN_APART_BYTES];
} open_snapshots[KN_QUEUE_COUNT];

/* The first open snapshot of this queue or a later one. */
static kn_snapshot *first_from(int queue) {
    while (queue < KN_QUEUE_COUNT && !open_snapshots[queue].first) queue++;
    return queue < KN_QUEUE_COUNT ? open_snapshots[queue].first : NULL;
}

static kn_snapshot *after(const kn_snapshot *snapshot) {
    return snapshot->next ? snapshot->next : first_from(snapshot->queue + 1);
}

void kn_former_layers_release(kn_former_layers *former) {
    if (!former || atomic_fetch_sub(&former->more_references, 1) > 0) return;
    for (size_t i = 0; i < former->layers.count; i++) {
        kn_release(former->layers.items[i].variables[0]);
        kn_release(former->layers.items[i].variables[1]);
    }
    kn_free(former->layers.items);
    kn_pointer_map_free(&former->places);
    kn_free(former);
}

/* In a forked child, the threads that own them are gone. */
static void forget_snapshots(void) {
    memset(open_snapshots, 0, sizeof open_snapshots);
}

static void add_fork_handler(void) {
    kn_at_fork(NULL, NULL, forget_snapshots);
}

void kn_prepare_snapshots(void) {
    static kn_once fork_handler_once = KN_ONCE_INIT;
    kn_call_once(&fork_handler_once, add_fork_handler);
}

void kn_snapshot_open(kn_snapshot *snapshot) {
    snapshot->is_open = true;
    snapshot->queue = kn_own_queue();
    snapshot->next = open_snapshots[snapshot->queue].first;
    open_snapshots[snapshot->queue].first = snapshot;
}

void kn_snapshot_close(kn_snapshot *snapshot) {
    if (!snapshot->is_open) return;
    /* Its context may have moved to another thread. */
    const bool is_shared = snapshot->queue == kn_own_queue();
    (is_shared ? kn_cells_lock_shared : kn_cells_lock)();
    kn_snapshot **link = &open_snapshots[snapshot->queue].first;
    while (*link && *link != snapshot) link = &(*link)->next;
    if (*link) *link = snapshot->next;
    (is_shared ? kn_cells_unlock_shared : kn_cells_unlock)();
    for (size_t i = 0; i < snapshot->saved.count; i++) {
        kn_buffer_release(snapshot->saved.items[i].buffer);
        kn_cell_release(snapshot->saved.items[i].cell);
    }
    for (size_t i = 0; i < snapshot->loads.count; i++)
        kn_former_layers_release(snapshot->loads.items[i]);
    kn_free(snapshot->loads.items);
    kn_free(snapshot->saved.items);
    kn_pointer_map_free(&snapshot->places);
    *snapshot = (kn_snapshot){0};
}

kn_buffer *kn_snapshot_value(const kn_snapshot *snapshot, const kn_cell *cell) {
    const int place = kn_pointer_map_get(&snapshot->places, cell);
    return place < 0 ? NULL : snapshot->saved.items[place].buffer;
}

kn_quantized kn_snapshot_quantized(const kn_snapshot *snapshot, const kn_quantized *field) {
    kn_quantized held = *field;
    for (size_t i = snapshot->loads.count; i-- > 0;) {
        const kn_former_layers *former = snapshot->loads.items[i];
        const int place = kn_pointer_map_get(&former->places, field);
        if (place < 0) continue;
        const kn_former_layer *layer = &former->layers.items[place];
        if (memcmp(&layer->next_words, &held.words, sizeof held.words) == 0)
            held = layer->quantized;
    }
    return held;
}

static bool save(kn_snapshot *snapshot, kn_cell *cell) {
    const size_t place = snapshot->saved.count;
    if (!KN_RESERVE(snapshot->saved, place + 1) ||
        !kn_pointer_map_put(&snapshot->places, cell, (int)place))
        return false;
    snapshot->saved.items[snapshot->saved.count++] =
        (kn_saved_value){kn_cell_retain(cell), kn_buffer_retain(cell->buffer)};
    return true;
}

bool kn_some_snapshot_holds_values(void) {
    const kn_snapshot *snapshot = first_from(0);
    while (snapshot && !snapshot->holds_values) snapshot = after(snapshot);
    return snapshot != NULL;
}

void kn_save_value_for_snapshots(kn_cell *cell, kn_snapshot *own) {
    for (kn_snapshot *snapshot = first_from(0); snapshot; snapshot = after(snapshot)) {
        if (!snapshot->holds_values) continue;
        const bool is_saved = kn_snapshot_value(snapshot, cell) != NULL;
        if (snapshot == own && is_saved)
            snapshot->lacks_memory |= !kn_pointer_map_put(&snapshot->places, cell, -1);
        else if (snapshot != own && !is_saved)
            snapshot->lacks_memory |= !save(snapshot, cell);
    }
}

void kn_save_layers_for_snapshots(kn_former_layers *former) {
    for (kn_snapshot *snapshot = first_from(0); snapshot; snapshot = after(snapshot)) {
        snapshot->holds_values = true;
        if (KN_PUSH(snapshot->loads, former))
            former->more_references++;
        else
            snapshot->lacks_memory = true;
    }
}
