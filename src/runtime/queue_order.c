/* A read follows the queue of the last write, and a write follows all queues that used the old
 * value. A thread that uses only its own buffers follows none. */
#include "runtime/queue_order.h"

#include "base/error.h"
#include "kernel/derived.h"
#include "runtime/pool.h"

#include <string.h>

static bool has_queues(const kn_buffer *buffer) {
    return buffer->pool && buffer->pool->backend->follow_queues;
}

kn_status kn_order_reads(kn_buffer *const *buffers, size_t count) {
    if (!count || !has_queues(buffers[0])) return KN_OK;
    const kn_queue_set own = 1U << kn_own_queue();
    kn_queue_set writers = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(buffers[i]->users & own)) writers |= 1U << buffers[i]->writer;
    }
    if (!writers) return KN_OK;
    const kn_pool *pool = buffers[0]->pool;
    KN_TRY(pool->backend->follow_queues(pool->device, writers & ~own));
    for (size_t i = 0; i < count; i++) buffers[i]->users |= own;
    return KN_OK;
}

kn_status kn_order_write(kn_buffer *buffer) {
    if (!has_queues(buffer)) return KN_OK;
    const int queue = kn_own_queue();
    const kn_queue_set others = buffer->users & ~(1U << queue);
    if (others) KN_TRY(buffer->pool->backend->follow_queues(buffer->pool->device, others));
    buffer->writer = queue;
    buffer->is_early = false;
    atomic_store_explicit(&buffer->users, 1U << queue, memory_order_relaxed);
    return KN_OK;
}

kn_status kn_download_buffer(kn_buffer *buffer, kn_dtype dtype, void *data, size_t count) {
    if (buffer->is_borrowed) {
        memcpy(data, buffer->memory, count * kn_dtype_size(dtype));
        return KN_OK;
    }
    KN_TRY(kn_order_reads(&buffer, 1));
    const kn_backend *backend = buffer->pool->backend;
    const bool is_early =
        backend->download_early && buffer->is_early && buffer->writer == kn_own_queue();
    kn_buffer_pin_plain(buffer);
    const kn_status status = (is_early ? backend->download_early : backend->download)(
        buffer->pool->device, buffer->memory, dtype, data, count);
    kn_buffer_unpin(buffer);
    return status;
}
