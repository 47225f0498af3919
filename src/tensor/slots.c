/* Hands out slots from each owner's free list, and chunks of them from the process's table. */
#include "tensor/slots.h"

#include "base/threads.h"

kn_slot_chunk *_Atomic kn_slot_chunks[KN_MAX_CHUNKS];
kn_slot_owner kn_shared_slots;

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;
static kn_slot_chunk *unowned;
static uint32_t chunk_count = 1; /* chunk 0 stays empty, so slot 0 is never a tensor */

/* The generation after the last odd one wraps to RETIRED; a fresh slot starts above it. */
#define RETIRED 0U
#define FIRST_GENERATION 2U

static kn_slot_chunk *new_chunk(void) {
    if (chunk_count == KN_MAX_CHUNKS) {
        kn_fail(KN_ERROR_MEMORY, "too many tensor handles are open: close a scope inside the loop");
        return NULL;
    }
    kn_slot_chunk *chunk = kn_alloc(1, sizeof *chunk);
    if (!chunk) return NULL;
    chunk->first_slot = chunk_count * KN_CHUNK_SLOTS;
    for (int i = 0; i < KN_CHUNK_SLOTS; i++)
        atomic_init(&chunk->entries[i].generation, FIRST_GENERATION);
    atomic_store(&kn_slot_chunks[chunk_count++], chunk);
    return chunk;
}

static bool add_chunk(kn_slot_owner *owner) {
    kn_mutex_lock(&lock);
    kn_slot_chunk *chunk = unowned ? unowned : new_chunk();
    if (unowned) unowned = unowned->next;
    kn_mutex_unlock(&lock);
    if (!chunk) return false;
    atomic_store(&chunk->owner, owner);
    chunk->next = owner->chunks;
    owner->chunks = chunk;
    for (uint32_t i = KN_CHUNK_SLOTS; i-- > 0;) {
        if (chunk->entries[i].generation == RETIRED) continue;
        chunk->entries[i].next_free = owner->first_free;
        owner->first_free = chunk->first_slot + i;
    }
    return true;
}

static kn_slot_entry *entry_of(uint32_t slot) {
    return &atomic_load_explicit(&kn_slot_chunks[slot / KN_CHUNK_SLOTS], memory_order_relaxed)
                ->entries[slot % KN_CHUNK_SLOTS];
}

static uint32_t advance(kn_slot_entry *entry) {
    const uint32_t next = atomic_load_explicit(&entry->generation, memory_order_relaxed) + 1;
    atomic_store_explicit(&entry->generation, next, memory_order_release);
    return next;
}

kn_tensor kn_slot_take(kn_slot_owner *owner, void *target) {
    while (!owner->first_free) {
        if (!add_chunk(owner)) return (kn_tensor){0};
    }
    const uint32_t slot = owner->first_free;
    kn_slot_entry *entry = entry_of(slot);
    owner->first_free = entry->next_free;
    atomic_store_explicit(&entry->target, target, memory_order_release);
    return (kn_tensor){slot, advance(entry)};
}

void kn_slot_give(kn_slot_owner *owner, uint32_t slot) {
    kn_slot_entry *entry = entry_of(slot);
    if (advance(entry) == RETIRED) return;
    entry->next_free = owner->first_free;
    owner->first_free = slot;
}

void kn_slot_owner_free(kn_slot_owner *owner) {
    kn_mutex_lock(&lock);
    for (kn_slot_chunk *chunk = owner->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        atomic_store(&chunk->owner, NULL);
        chunk->next = unowned;
        unowned = chunk;
    }
    kn_mutex_unlock(&lock);
    *owner = (kn_slot_owner){0};
}
