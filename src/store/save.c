/* Writing a weight set to a safetensors file. */
#include "base/error.h"
#include "store/atomic_file.h"
#include "store/safetensors.h"

static kn_status set_checksum(kn_safetensors_header *header, uint32_t checksum) {
    json_t *text = json_string(kn_describe_checksum(checksum).text);
    if (json_object_set_new(header->metadata, KN_CHECKSUM_KEY, text) == 0) return KN_OK;
    return kn_json_out_of_memory();
}

/* Wide types come first, so that every tensor is aligned for a reader that maps the file. */
static kn_status lay_out(const kn_weights *weights, kn_safetensors_header *header) {
    const kn_tensor_list *list = &weights->tensors;
    for (size_t i = 0; i < list->count; i++) KN_TRY(kn_tensor_status(list->items[i].tensor));
    header->tensors = kn_alloc(list->count, sizeof *header->tensors);
    if (!header->tensors) return KN_ERROR_MEMORY;
    uint64_t end = 0;
    for (size_t width = sizeof(double); width; width /= 2) {
        for (size_t i = 0; i < list->count; i++) {
            const kn_named_tensor *item = &list->items[i];
            const kn_dtype dtype = kn_tensor_dtype(item->tensor);
            if (kn_dtype_size(dtype) != width) continue;
            const uint64_t begin = end;
            end += width * (uint64_t)kn_tensor_count(item->tensor);
            header->tensors[header->count++] =
                (kn_stored_tensor){item->name, dtype, kn_tensor_shape(item->tensor), begin, end};
        }
    }
    /* Not json_copy, which drops entries silently when memory runs out. */
    header->metadata = json_object();
    if (json_object_update(header->metadata, weights->metadata) == 0) return KN_OK;
    return kn_json_out_of_memory();
}

static kn_status write_header(kn_atomic_file *file, const kn_safetensors_header *header) {
    KN_TRY(kn_atomic_seek(file, 0));
    size_t size = 0;
    char *bytes = kn_safetensors_format(header, &size);
    const kn_status status = bytes ? kn_atomic_write(file, bytes, size) : kn_error_status();
    kn_free(bytes);
    return status;
}

static kn_status write_content(kn_atomic_file *file, const kn_weights *weights,
                               kn_safetensors_header *header, bool with_checksum) {
    KN_TRY(lay_out(weights, header));
    /* A checksum is known only at the end; this one holds its place. */
    if (with_checksum) KN_TRY(set_checksum(header, 0));
    KN_TRY(write_header(file, header));

    uint32_t checksum = kn_checksum_metadata(header->metadata);
    for (size_t i = 0; i < header->count; i++) {
        const kn_stored_tensor *tensor = &header->tensors[i];
        size_t size = 0;
        void *bytes = kn_tensor_bytes(kn_weights_find(weights, tensor->name), &size);
        if (!bytes) return kn_error_status();
        if (with_checksum) checksum += kn_checksum_tensor(tensor, bytes);
        const kn_status status = kn_atomic_write(file, bytes, size);
        kn_free_aligned(bytes);
        KN_TRY(status);
    }
    if (!with_checksum) return KN_OK;
    KN_TRY(set_checksum(header, checksum));
    return write_header(file, header);
}

kn_status kn_weights_save(const kn_weights *weights, const char *path,
                          const kn_save_options *options) {
    KN_TRY(kn_weights_status(weights));
    kn_atomic_file file;
    KN_TRY(kn_atomic_open(&file, path));
    kn_safetensors_header header = {0};
    const kn_status status = write_content(&file, weights, &header, options && options->checksum);
    kn_safetensors_header_free(&header);
    if (status == KN_OK) return kn_atomic_commit(&file);
    kn_atomic_discard(&file);
    return status;
}

kn_status kn_module_save(const kn_module *module, const char *path,
                         const kn_save_options *options) {
    kn_weights *weights = kn_weights_new();
    kn_status status = kn_weights_add_modules(weights, &(kn_named_module){.module = module}, 1);
    if (status == KN_OK) status = kn_weights_save(weights, path, options);
    kn_weights_free(weights);
    return status;
}
