/* Reads the flags of index checks from the device, once, and turns a bad one into its error
 * message. */
#include "runtime/deferred_check.h"

#include "base/memory.h"
#include "base/threads.h"
#include "graph/primitive.h"
#include "runtime/queue_order.h"

#include <string.h>

struct kn_deferred_check {
    atomic_int references;
    kn_deferred_check *earlier;
    int64_t description[KN_CHECK_WORDS];
    kn_buffer *flag; /* NULL once it has been read */
    kn_error *error;
    atomic_bool is_reported;
};

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;

kn_status kn_read_check(kn_buffer *flag, const int64_t *description) {
    int32_t index;
    KN_TRY(kn_download_buffer(flag, KN_I32, &index, 1));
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

/* Reading waits for the GPU, so it holds no lock; two threads may both read, and find the same. */
static void read_flag(kn_deferred_check *deferred_check) {
    kn_mutex_lock(&lock);
    kn_buffer *flag = kn_buffer_retain(deferred_check->flag);
    kn_mutex_unlock(&lock);
    if (!flag) return;
    kn_error *error =
        kn_read_check(flag, deferred_check->description) == KN_OK ? NULL : kn_error_capture();
    kn_mutex_lock(&lock);
    const bool is_first = deferred_check->flag != NULL;
    if (is_first) deferred_check->error = error;
    deferred_check->flag = NULL;
    kn_mutex_unlock(&lock);
    if (is_first)
        kn_buffer_release(flag);
    else
        kn_error_release(error);
    kn_buffer_release(flag);
}

kn_status kn_deferred_check_resolve(kn_deferred_check *deferred_check, bool only_news) {
    const kn_error *first = NULL;
    for (; deferred_check; deferred_check = deferred_check->earlier) {
        read_flag(deferred_check);
        const bool was_reported = atomic_exchange(&deferred_check->is_reported, true);
        if (deferred_check->error && !(only_news && was_reported)) first = deferred_check->error;
    }
    return first ? kn_error_raise(first) : KN_OK;
}
