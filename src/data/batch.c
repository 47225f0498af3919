/* Turns a loader's batch of host arrays into tensors on its device. This runs on the calling
 * thread: the worker threads in loader.c never touch a tensor. */
#include <kiln/create.h>

#include "base/memory.h"
#include "data/dataset.h"
#include "data/loader.h"

#include <string.h>

static kn_tensor last_failure(void) {
    return kn_tensor_fail(kn_error_status(), "%s", kn_error_message());
}

static kn_status make_tensors(kn_batch *batch, kn_device device) {
    for (int i = 0; i < batch->field_count; i++) {
        const kn_field *field = &batch->fields[i];
        kn_shape shape = {field->shape.rank + 1, {batch->size}};
        memcpy(shape.dims + 1, field->shape.dims, (size_t)field->shape.rank * sizeof(int64_t));
        batch->tensors[i] = kn_from_data(batch->arrays[i], field->dtype, shape,
                                         &(kn_tensor_options){.device = device});
        const kn_status status = kn_tensor_status(batch->tensors[i]);
        if (status != KN_OK) return status;
    }
    return KN_OK;
}

kn_status kn_loader_next(kn_loader *loader, kn_batch *batch) {
    kn_status status = kn_loader_next_host(loader, batch);
    if (status == KN_OK) {
        status = make_tensors(batch, kn_loader_device(loader));
        if (status == KN_OK) return KN_OK;
        kn_loader_seek(loader, batch->position);
    }
    if (!batch) return status;
    const kn_tensor failure = last_failure();
    batch->size = batch->whole_size = 0;
    for (int i = 0; i < KN_MAX_FIELDS; i++) batch->tensors[i] = failure;
    return status;
}

kn_tensor kn_batch_field(const kn_batch *batch, const char *name) {
    if (!batch) return kn_tensor_fail(KN_ERROR_ARGUMENT, "%s: the batch is NULL", __func__);
    if (batch->size == 0 && batch->whole_size == 0 && !kn_is_absent(batch->tensors[0]))
        return batch->tensors[0];
    const int count = batch->fields ? KN_MIN(batch->field_count, KN_MAX_FIELDS) : 0;
    const int index = kn_find_field(batch->fields, count, name);
    if (index < 0) return last_failure();
    if (!kn_is_absent(batch->tensors[index])) return batch->tensors[index];
    return kn_tensor_fail(KN_ERROR_STATE, "%s: the batch has no tensors; use kn_loader_next",
                          __func__);
}
