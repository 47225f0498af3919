/* A table by thread, not thread-local storage: a learner may run on another thread than the one
 * that made its loaders. It is static because memory may be what ran out. */
#include "data/failed_loader.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/threads.h"

#include <stdio.h>

typedef struct failures {
    pthread_t thread;
    int64_t count; /* 0: the entry is free. */
    kn_error_slot latest;
} failures;

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;
static failures table[32];
static size_t next_entry;

static failures *find(pthread_t thread) {
    for (failures *each = table; each < table + KN_COUNT_OF(table); each++) {
        if (each->count > 0 && pthread_equal(each->thread, thread)) return each;
    }
    return NULL;
}

void kn_note_failed_loader(void) {
    kn_mutex_lock(&lock);
    failures *entry = find(pthread_self());
    if (!entry) {
        entry = &table[next_entry++ % KN_COUNT_OF(table)];
        entry->thread = pthread_self();
        entry->count = 0;
    }
    entry->count++;
    entry->latest.status = kn_error_status();
    snprintf(entry->latest.message, sizeof entry->latest.message, "%s", kn_error_message());
    kn_mutex_unlock(&lock);
}

void kn_forget_failed_loader(void) {
    kn_mutex_lock(&lock);
    failures *entry = find(pthread_self());
    if (entry) entry->count--;
    kn_mutex_unlock(&lock);
}

kn_status kn_raise_failed_loader(pthread_t thread) {
    kn_mutex_lock(&lock);
    failures *entry = find(thread);
    const kn_status status =
        entry ? kn_fail(entry->latest.status, "%s", entry->latest.message) : KN_OK;
    if (entry) entry->count = 0;
    kn_mutex_unlock(&lock);
    return status;
}
