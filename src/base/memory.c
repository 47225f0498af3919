/* All host memory comes through here, from the C library or the user's allocator. Tests can fail
 * any one allocation. */
#include "base/memory.h"

#include "base/system.h"

#include <kiln/allocator.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define PLAIN_ALIGNMENT _Alignof(max_align_t)

static kn_allocator chosen; /* zeroed for the C library's */
static void (*_Atomic give_back_caches)(void);
static atomic_size_t allocations;
static atomic_long successes_left = -1;

kn_status kn_install_allocator(const char *caller, const kn_allocator *allocator) {
    if (allocations) {
        return kn_fail(KN_ERROR_STATE, "%s: Kiln has allocated already; make this call first",
                       caller);
    }
    chosen = *allocator;
    return KN_OK;
}

kn_status kn_set_allocator(const kn_allocator *allocator) {
    if (!allocator || !allocator->allocate || !allocator->release)
        return kn_fail(KN_ERROR_ARGUMENT, "kn_set_allocator: it needs `allocate` and `release`");
    return kn_install_allocator(__func__, allocator);
}

bool kn_has_own_allocator(void) {
    return chosen.allocate != NULL;
}

void kn_on_memory_shortage(void (*give_back)(void)) {
    give_back_caches = give_back;
}

static bool may_allocate(size_t count, size_t size) {
    atomic_fetch_add_explicit(&allocations, 1, memory_order_relaxed);
    if (size && count > (size_t)PTRDIFF_MAX / size) return false;
    if (atomic_load_explicit(&successes_left, memory_order_relaxed) < 0) return true;
    return atomic_fetch_sub(&successes_left, 1) != 0;
}

static void *reported(void *memory, size_t count, size_t size) {
    if (!memory) {
        kn_fail(KN_ERROR_MEMORY, "out of host memory: %.0f bytes could not be allocated",
                (double)count * (double)size);
    }
    return memory;
}

static void *from_chosen(size_t bytes, size_t alignment) {
    void *memory = chosen.allocate(chosen.user, bytes, alignment);
    void (*const give_back)(void) = give_back_caches;
    if (memory || !give_back) return memory;
    give_back();
    return chosen.allocate(chosen.user, bytes, alignment);
}

void *kn_alloc_quietly(size_t count, size_t size) {
    if (!may_allocate(count, size)) return NULL;
    const size_t bytes = KN_MAX(count * size, 1);
    if (!chosen.allocate) return calloc(bytes, 1);
    void *memory = from_chosen(bytes, PLAIN_ALIGNMENT);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *kn_alloc(size_t count, size_t size) {
    return reported(kn_alloc_quietly(count, size), count, size);
}

void kn_free(void *memory) {
    if (!chosen.release)
        free(memory);
    else if (memory)
        chosen.release(chosen.user, memory);
}

void *kn_alloc_copy(const void *items, size_t count, size_t size) {
    void *copy = kn_alloc(count, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

char *kn_copy_string(const char *text) {
    return kn_alloc_copy(text, strlen(text) + 1, 1);
}

void *kn_alloc_aligned(size_t bytes) {
    void *memory = NULL;
    if (may_allocate(bytes, 1)) {
        const size_t whole = kn_round_up(KN_MAX(bytes, 1), KN_ALIGNMENT);
        memory = chosen.allocate ? from_chosen(whole, KN_ALIGNMENT) : kn_system_allocate(whole);
    }
    return reported(memory, bytes, 1);
}

void kn_free_aligned(void *memory) {
    if (chosen.release)
        kn_free(memory);
    else
        kn_system_release(memory);
}

uint64_t kn_host_allocations(void) {
    return atomic_load(&allocations);
}

void kn_fail_allocation_after(int64_t count) {
    atomic_store(&successes_left, (long)count);
}

static void *moved(void *old, size_t old_bytes, size_t bytes) {
    if (!chosen.allocate) return realloc(old, bytes);
    void *memory = from_chosen(bytes, PLAIN_ALIGNMENT);
    if (memory && old) {
        memcpy(memory, old, old_bytes);
        kn_free(old);
    }
    return memory;
}

bool kn_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    const size_t larger = KN_MAX(KN_MAX(needed, 8), *capacity * 2);
    void *old, *grown = NULL;
    memcpy(&old, items, sizeof old);
    if (may_allocate(larger, item_size))
        grown = moved(old, *capacity * item_size, larger * item_size);
    if (!reported(grown, larger, item_size)) return false;
    memcpy(items, &grown, sizeof grown);
    *capacity = larger;
    return true;
}
