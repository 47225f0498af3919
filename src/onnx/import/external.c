/* ONNX external data: tensors that are stored in other files, which must lie in the model's
 * folder. */
#include "io/sibling_files.h"
#include "onnx/import/import.h"

#include <inttypes.h>

/* Tensors may share bytes, but a small file may not stand for a huge model. */
#define MAX_CLAIMS_PER_BYTE 4

static kn_status add_data_file(kn_onnx_import *import, kn_octets location) {
    if (!location.size || memchr(location.at, 0, location.size))
        return kn_fail(KN_ERROR_FORMAT, "that is not a file's name");
    const char *text = kn_onnx_text(import, location);
    if (!text) return KN_ERROR_MEMORY;
    while (strncmp(text, "./", 2) == 0) text += 2;
    char *resolved = kn_path_beside(import->path, text);
    if (!resolved) return kn_error_status();
    /* Each file is listed under its real path, and found by every spelling. */
    kn_onnx_data_file added = {.path = kn_onnx_text(import, kn_octets_of(resolved))};
    kn_free(resolved);
    if (!added.path) return KN_ERROR_MEMORY;
    int number = kn_onnx_names_find(&import->names, KN_SCOPE_REAL_FILES, kn_octets_of(added.path));
    if (!number) {
        kn_region *file = kn_region_open(added.path);
        if (!file) return kn_error_status();
        added.opened = file->opened;
        kn_region_release(file);
        if (!KN_PUSH(import->data_files, added)) return KN_ERROR_MEMORY;
        number = (int)import->data_files.count;
        KN_TRY(kn_onnx_names_set(&import->names, KN_SCOPE_REAL_FILES, kn_octets_of(added.path),
                                 number));
    }
    return kn_onnx_names_set(&import->names, KN_SCOPE_FILES, location, number);
}

static kn_octets entry_of(kn_octets message, const char *key) {
    for (kn_octets entry; kn_wire_next(&message, KN_STORED_EXTERNAL, &entry);) {
        if (kn_octets_equal(kn_wire_bytes(entry, KN_ENTRY_KEY), kn_octets_of(key)))
            return kn_wire_bytes(entry, KN_ENTRY_VALUE);
    }
    return (kn_octets){0};
}

/* Anything but a decimal number of at most 18 digits is UINT64_MAX. */
static uint64_t number_of(kn_octets text, uint64_t fallback) {
    uint64_t number = text.size ? 0 : fallback;
    for (size_t i = 0; i < text.size; i++) {
        if (i >= 18 || text.at[i] < '0' || text.at[i] > '9') return UINT64_MAX;
        number = 10 * number + (uint64_t)(text.at[i] - '0');
    }
    return number;
}

static kn_status claim(kn_onnx_import *import, kn_octets location, kn_onnx_stored *stored) {
    if (!kn_onnx_names_find(&import->names, KN_SCOPE_FILES, location))
        KN_TRY(add_data_file(import, location));
    stored->file = kn_onnx_names_find(&import->names, KN_SCOPE_FILES, location);
    kn_onnx_data_file *file = &import->data_files.items[stored->file - 1];
    const uint64_t size = (uint64_t)file->opened.st_size;
    stored->offset = number_of(entry_of(stored->message, "offset"), 0);
    if (number_of(entry_of(stored->message, "length"), stored->bytes) != stored->bytes)
        return kn_fail(KN_ERROR_FORMAT, "its length is not the %zu bytes of its shape",
                       stored->bytes);
    if (stored->offset > size || stored->bytes > size - stored->offset) {
        return kn_fail(KN_ERROR_FORMAT, "the file is cut short: it holds %" PRIu64 " bytes", size);
    }
    file->claimed += stored->bytes;
    if (file->claimed / MAX_CLAIMS_PER_BYTE > size)
        return kn_fail(KN_ERROR_FORMAT, "tensors claim its bytes many times over");
    return KN_OK;
}

kn_status kn_onnx_find_external(kn_onnx_import *import, kn_onnx_stored *stored) {
    const kn_octets location = entry_of(stored->message, "location");
    const kn_status status = claim(import, location, stored);
    return status == KN_OK ? KN_OK
                           : kn_fail(status, "external data in \"%s\": %s",
                                     KN_PRINTABLE_BYTES(location), kn_error_message());
}

kn_status kn_onnx_read_external(const kn_onnx_import *import, const kn_onnx_stored *stored,
                                void *data) {
    const kn_onnx_data_file *known = &import->data_files.items[stored->file - 1];
    kn_region *file = kn_region_open(known->path);
    if (!file) return kn_error_status();
    kn_status status = kn_region_check_since(file, &known->opened);
    if (status == KN_OK) {
        status = kn_region_outcome(
            file, kn_extent_read((kn_extent){file, (size_t)stored->offset, stored->bytes}, data));
    }
    kn_region_release(file);
    return status;
}
