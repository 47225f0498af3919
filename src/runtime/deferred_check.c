/* Reads the flags of index checks from the device, once, and turns a bad one into its error
 * message. */
#include "runtime/deferred_check.h"

#include "base/memory.h"
#include "graph/primitive.h"
#include "runtime/pool.h"

#include <string.h>

struct kn_deferred_check {
    atomic_int references;
    kn_deferred_check *earlier;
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

kn_deferred_check *kn_deferred_check_new(kn_buffer *flag, const kn_ints *description,
                                         kn_deferred_check *earlier) {
    kn_deferred_check *deferred_check = kn_alloc(1, sizeof *deferred_check);
    if (!deferred_check) {
        kn_deferred_check_release(earlier);
        return NULL;
    }
    atomic_init(&deferred_check->references, 1);
    deferred_check->earlier = earlier;
    deferred_check->flag = kn_buffer_retain(flag);
    memcpy(deferred_check->description, description->items,
           (size_t)description->count * sizeof(int64_t));
    return deferred_check;
}

kn_deferred_check *kn_deferred_check_retain(kn_deferred_check *deferred_check) {
    if (deferred_check) atomic_fetch_add(&deferred_check->references, 1);
    return deferred_check;
}

void kn_deferred_check_release(kn_deferred_check *deferred_check) {
    while (deferred_check && atomic_fetch_sub(&deferred_check->references, 1) == 1) {
        kn_deferred_check *earlier = deferred_check->earlier;
        kn_buffer_release(deferred_check->flag);
        kn_error_release(deferred_check->error);
        kn_free(deferred_check);
        deferred_check = earlier;
    }
}

kn_status kn_deferred_check_resolve(kn_deferred_check *deferred_check, bool only_news) {
    if (!deferred_check) return KN_OK;
    const kn_error *first = NULL;
    kn_mutex_lock(&lock);
    for (; deferred_check; deferred_check = deferred_check->earlier) {
        if (deferred_check->flag &&
            kn_read_check(deferred_check->flag, deferred_check->description) != KN_OK) {
            deferred_check->error = kn_error_capture();
        }
        kn_buffer_release(deferred_check->flag);
        deferred_check->flag = NULL;
        if (deferred_check->error && !(only_news && deferred_check->is_reported))
            first = deferred_check->error;
        deferred_check->is_reported = true;
    }
    kn_mutex_unlock(&lock);
    return first ? kn_error_raise(first) : KN_OK;
}
