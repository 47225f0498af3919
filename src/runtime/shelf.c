/* Free lists by size class, each in the order of last use. */
#include "runtime/shelf.h"

#include "base/memory.h"

/* Only the shelf's lock holder writes these, so that needs no atomic addition. */
static void add_bytes(_Atomic uint64_t *counter, uint64_t bytes) {
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + bytes,
                          memory_order_relaxed);
}

int kn_shelf_size_class(size_t bytes, size_t *rounded) {
    size_t step = KN_ALIGNMENT;
    int first = 0;
    for (; bytes > 2 * step * KN_CLASSES_PER_DOUBLING; step *= 2) first += KN_CLASSES_PER_DOUBLING;
    *rounded = kn_round_up(bytes, step);
    return first + (int)(*rounded / step);
}

static void take_off(kn_shelf *shelf, const kn_buffer *buffer) {
    *(buffer->newer ? &buffer->newer->older : &shelf->newest[buffer->size_class]) = buffer->older;
    *(buffer->older ? &buffer->older->newer : &shelf->oldest[buffer->size_class]) = buffer->newer;
}

static void discard(kn_shelf *shelf, kn_buffer *buffer, kn_buffer **discarded) {
    take_off(shelf, buffer);
    add_bytes(&shelf->reserved_bytes, 0 - (uint64_t)buffer->bytes);
    buffer->older = *discarded;
    *discarded = buffer;
}

void kn_shelf_shrink_to(kn_shelf *shelf, uint64_t bytes, kn_buffer **discarded) {
    while (shelf->reserved_bytes > bytes || !bytes) {
        kn_buffer *oldest = NULL;
        for (int i = 0; i <= KN_SCRATCH_CLASS; i++) {
            if (shelf->oldest[i] && (!oldest || shelf->oldest[i]->filled_at < oldest->filled_at))
                oldest = shelf->oldest[i];
        }
        if (!oldest) return;
        discard(shelf, oldest, discarded);
    }
}

void kn_shelf_discard_stale(kn_shelf *shelf, uint64_t most_takes, kn_buffer **discarded) {
    for (int i = 0; i <= KN_SCRATCH_CLASS; i++) {
        for (kn_buffer *buffer = shelf->newest[i], *next; buffer; buffer = next) {
            next = buffer->older;
            if (shelf->clock - buffer->filled_at > most_takes) discard(shelf, buffer, discarded);
        }
    }
    shelf->most_bytes = KN_MIN(shelf->most_bytes, shelf->reserved_bytes);
}

static kn_buffer *best_fit(const kn_shelf *shelf, const kn_wanted_buffer *wanted) {
    const size_t most = wanted->is_tight ? wanted->rounded : SIZE_MAX;
    kn_buffer *best = NULL;
    for (int i = wanted->size_class; !best && i <= wanted->last_class; i++) {
        for (kn_buffer *buffer = shelf->newest[i]; buffer; buffer = buffer->older) {
            if (buffer->bytes == wanted->least) return buffer;
            if (buffer->bytes > wanted->least && buffer->bytes <= (best ? best->bytes - 1 : most))
                best = buffer;
            if (best && i > wanted->size_class) break;
        }
    }
    return best;
}

bool kn_shelf_discard_outgrown(kn_shelf *shelf, const kn_wanted_buffer *wanted,
                               kn_buffer **discarded) {
    const int lowest = 2 * wanted->size_class - wanted->last_class;
    if (wanted->is_tight || (lowest == wanted->size_class && lowest != KN_SCRATCH_CLASS))
        return shelf->newest[wanted->size_class] != NULL;
    for (int i = wanted->size_class; i >= lowest; i--) {
        kn_buffer *largest = shelf->oldest[i];
        for (kn_buffer *other = largest; other && i == KN_SCRATCH_CLASS; other = other->newer)
            if (other->bytes > largest->bytes) largest = other;
        if (!largest) continue;
        const bool is_near = largest->bytes >= wanted->least / 2;
        discard(shelf, largest, discarded);
        return is_near;
    }
    return false;
}

kn_buffer *kn_shelf_take(kn_shelf *shelf, const kn_wanted_buffer *wanted) {
    kn_buffer *buffer = best_fit(shelf, wanted);
    if (buffer) take_off(shelf, buffer);
    return buffer;
}

kn_buffer *kn_shelf_give_away(kn_shelf *shelf, const kn_wanted_buffer *wanted) {
    kn_buffer *buffer = kn_shelf_take(shelf, wanted);
    if (buffer) add_bytes(&shelf->reserved_bytes, 0 - (uint64_t)buffer->bytes);
    return buffer;
}

void kn_shelf_adopt(kn_shelf *shelf, kn_buffer *buffer) {
    add_bytes(&shelf->reserved_bytes, buffer->bytes);
    buffer->filled_at = shelf->clock;
}

bool kn_shelf_count_live(kn_shelf *shelf, const kn_buffer *buffer) {
    add_bytes(&shelf->live_bytes, buffer->counted_bytes);
    const bool is_at_peak = shelf->live_bytes > shelf->peak_bytes;
    shelf->peak_bytes = KN_MAX(shelf->peak_bytes, shelf->live_bytes);
    shelf->most_bytes = KN_MAX(shelf->most_bytes, shelf->live_bytes);
    return is_at_peak;
}

void kn_shelf_put_back(kn_shelf *shelf, kn_buffer *buffer) {
    add_bytes(&shelf->live_bytes, 0 - (uint64_t)buffer->counted_bytes);
    if (buffer->counted_bytes >= buffer->bytes / 2) buffer->filled_at = shelf->clock;
    buffer->newer = NULL;
    buffer->older = shelf->newest[buffer->size_class];
    *(buffer->older ? &buffer->older->newer : &shelf->oldest[buffer->size_class]) = buffer;
    shelf->newest[buffer->size_class] = buffer;
}
