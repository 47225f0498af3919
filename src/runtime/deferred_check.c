#include "runtime/deferred_check.h"

#include "base/memory.h"
#include "graph/primitive.h"
#include "runtime/pool.h"

#include <string.h>

struct kn_verdict {
    atomic_int references;
    kn_verdict *earlier;
    int64_t description[KN_CHECK_WORDS];
    kn_buffer *flag; /* NULL once it has been read */
    kn_error *error;
    bool is_reported;
};

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;

kn_status kn_read_check(kn_buffer *flag, const int64_t *description) {
    int32_t index;
    KN_TRY(flag->pool->backend->download(flag->pool->device, flag->memory, KN_I32, &index, 1));
    if (index == KN_NO_BAD_INDEX) return KN_OK;
    if (description[0] == KN_CHECK_OF_VALUES)
        return kn_fail(KN_ERROR_ARGUMENT, "%s %d", (const char *)(description + 1), -index);
    const bool is_clipped = index == INT32_MAX || index == KN_NO_BAD_INDEX + 1;
    return kn_fail(KN_ERROR_INDEX, "%s: index %d%s is out of range; it must be from 0 to %lld",
                   (const char *)(description + 1), index, is_clipped ? " or beyond" : "",
                   (long long)description[0] - 1);
}

kn_verdict *kn_verdict_new(kn_buffer *flag, const kn_ints *description, kn_verdict *earlier) {
    kn_verdict *verdict = kn_alloc(1, sizeof *verdict);
    if (!verdict) {
        kn_verdict_release(earlier);
        return NULL;
    }
    atomic_init(&verdict->references, 1);
    verdict->earlier = earlier;
    verdict->flag = kn_buffer_retain(flag);
    memcpy(verdict->description, description->items, (size_t)description->count * sizeof(int64_t));
    return verdict;
}

kn_verdict *kn_verdict_retain(kn_verdict *verdict) {
    if (verdict) atomic_fetch_add(&verdict->references, 1);
    return verdict;
}

void kn_verdict_release(kn_verdict *verdict) {
    while (verdict && atomic_fetch_sub(&verdict->references, 1) == 1) {
        kn_verdict *earlier = verdict->earlier;
        kn_buffer_release(verdict->flag);
        kn_error_release(verdict->error);
        kn_free(verdict);
        verdict = earlier;
    }
}

kn_status kn_verdict_resolve(kn_verdict *verdict, bool only_news) {
    if (!verdict) return KN_OK;
    const kn_error *first = NULL;
    kn_mutex_lock(&lock);
    for (; verdict; verdict = verdict->earlier) {
        if (verdict->flag && kn_read_check(verdict->flag, verdict->description) != KN_OK) {
            verdict->error = kn_error_capture();
        }
        kn_buffer_release(verdict->flag);
        verdict->flag = NULL;
        if (verdict->error && !(only_news && verdict->is_reported)) first = verdict->error;
        verdict->is_reported = true;
    }
    kn_mutex_unlock(&lock);
    return first ? kn_error_raise(first) : KN_OK;
}
