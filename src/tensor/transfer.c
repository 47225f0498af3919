/* Copying between host arrays and tensors. */
#include "base/shape.h"
#include "kernel/derived.h"
#include "runtime/host_time.h"
#include "runtime/queue_order.h"
#include "tensor/call.h"
#include "tensor/row_major.h"
#include "tensor/submit.h"

/* Spares the device an index check, if these integers turn out to be indices. */
static void note_range(kn_buffer *buffer, const void *data, kn_dtype dtype, size_t count) {
    if (dtype != KN_I32 && dtype != KN_I64) return;
    int64_t lowest = INT64_MAX, highest = INT64_MIN;
    for (size_t i = 0; i < count; i++) {
        int64_t wide;
        int32_t narrow;
        if (dtype == KN_I64)
            memcpy(&wide, (const char *)data + i * sizeof wide, sizeof wide);
        else
            wide =
                *(int32_t *)memcpy(&narrow, (const char *)data + i * sizeof narrow, sizeof narrow);
        lowest = KN_MIN(lowest, wide);
        highest = KN_MAX(highest, wide);
    }
    buffer->has_range = true;
    buffer->lowest = lowest;
    buffer->highest = highest;
}

/* A GPU checks more indices than this sooner than the host would. */
#define MOST_CHECKED_ON_HOST (1 << 18)

static kn_status fill(const kn_open_device *device, kn_buffer *buffer, const void *data,
                      kn_dtype data_dtype, kn_dtype dtype, size_t count) {
    if (device->backend->is_host) {
        kn_convert(buffer->memory, dtype, data, data_dtype, count);
        note_range(buffer, buffer->memory, dtype, count);
        return KN_OK;
    }
    void *converted = NULL;
    if (dtype != data_dtype || dtype == KN_BOOL) {
        converted = kn_alloc(count, kn_dtype_size(dtype));
        if (!converted) return KN_ERROR_MEMORY;
        kn_convert(converted, dtype, data, data_dtype, count);
        data = converted;
    }
    if (count <= MOST_CHECKED_ON_HOST) note_range(buffer, data, dtype, count);
    const kn_status status =
        device->backend->upload(device->handle, buffer->memory, dtype, data, count);
    kn_free(converted);
    return status;
}

kn_buffer *kn_upload(int device, const void *data, kn_dtype data_dtype, kn_dtype dtype,
                     size_t count) {
    kn_open_device *open = kn_device_by_id(device);
    const size_t bytes = kn_clamp_to_size((uint64_t)count * open->limits.storage_bytes[dtype]);
    kn_buffer *buffer = kn_pool_take(&open->pool, bytes);
    const kn_host_phase outer = kn_enter_host_phase(KN_HOST_COPYING);
    const kn_status status =
        buffer && count ? fill(open, buffer, data, data_dtype, dtype, count) : KN_OK;
    kn_enter_host_phase(outer);
    if (status != KN_OK) {
        kn_buffer_release(buffer);
        return NULL;
    }
    kn_current_context()->uploaded_bytes += bytes;
    return buffer;
}

static kn_status download(const kn_node *node, kn_dtype dtype, void *data) {
    const kn_open_device *device = kn_device_by_id(node->device);
    kn_buffer *buffer = node->stored;
    const size_t count = (size_t)node->shape->product;
    if (!count) return KN_OK;
    if (dtype == node->dtype && !buffer->layout)
        return kn_download_buffer(buffer, dtype, data, count);
    void *staged = NULL;
    kn_status status = KN_OK;
    if (!device->backend->is_host) {
        staged = kn_alloc(count, kn_dtype_size(node->dtype));
        status = staged ? kn_download_buffer(buffer, node->dtype, staged, count) : KN_ERROR_MEMORY;
    }
    kn_buffer_pin_plain(buffer);
    const void *host = staged ? staged : buffer->memory;
    const kn_shape shape = kn_ints_shape(node->shape);
    if (status == KN_OK)
        kn_copy_to_row_major(data, dtype, host, node->dtype, &shape, buffer->layout);
    kn_buffer_unpin(buffer);
    kn_free(staged);
    return status;
}

static kn_status read_node(kn_context *context, kn_node *node, kn_dtype dtype, void *data,
                           size_t count) {
    const char *op = "kn_read";
    if (!kn_dtype_is_valid(dtype))
        return kn_report(op, KN_ERROR_TYPE, "%d is not a type", (int)dtype);
    if (count != (uint64_t)node->shape->product) {
        return kn_report(op, KN_ERROR_SHAPE,
                         "the tensor has shape %s, which is %lld elements, not %zu",
                         kn_describe_dims(node->shape->items, node->shape->count).text,
                         (long long)node->shape->product, count);
    }
    if (count && !data) return kn_report(op, KN_ERROR_ARGUMENT, "`data` is NULL");
    KN_TRY(kn_evaluate(context, &node, 1, true));
    KN_TRY(kn_deferred_check_resolve(node->stored->deferred_check, false));
    KN_TRY(kn_settle_deferred_checks(context, 0));
    kn_enter_host_phase(KN_HOST_COPYING);
    const kn_status status = download(node, dtype, data);
    kn_enter_host_phase(KN_HOST_UNTIMED);
    return status;
}

kn_status kn_read(kn_tensor x, kn_dtype dtype, void *data, size_t count) {
    kn_context *context = kn_current_context();
    KN_TRY(kn_flush_assigns(context));
    kn_node *node = kn_input(__func__, x);
    if (!node) return kn_error_status();
    const kn_status status = read_node(context, kn_node_retain(node), dtype, data, count);
    kn_node_release(&context->graph, node);
    return status;
}

kn_status kn_read_f32(kn_tensor x, float *data, size_t count) {
    return kn_read(x, KN_F32, data, count);
}

kn_status kn_read_f64(kn_tensor x, double *data, size_t count) {
    return kn_read(x, KN_F64, data, count);
}

kn_status kn_read_i64(kn_tensor x, int64_t *data, size_t count) {
    return kn_read(x, KN_I64, data, count);
}
