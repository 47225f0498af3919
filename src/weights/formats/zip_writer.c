/* Writes the uncompressed zip archives of .pt and .npz files. libzip pulls each entry's bytes
 * through one callback and pushes the archive's through another, so tensors are streamed. */
#include "base/error.h"
#include "io/libzip.h"
#include "weights/cursor.h"
#include "weights/formats/writer.h"

#include <string.h>

/* 2000-01-01, so that the time of writing leaves no trace in the file. */
#define ENTRY_TIME 946728000

/* As in PyTorch's files, an extra field of padding makes each entry's data start at such a
 * multiple. */
#define DATA_ALIGNMENT 64
#define PADDING_FIELD 0x4246
enum { LOCAL_HEADER_BYTES = 30, FIELD_HEADER_BYTES = 4, ZIP64_FIELD_BYTES = 20 };

struct kn_zip_writer {
    kn_atomic_file *file;
    const kn_weights *weights;
    zip_t *zip;
    uint64_t position, size;
    uint64_t planned; /* where the entries that were added will end */
    kn_status status; /* the first failure */
    zip_error_t error;
};

typedef struct entry_source {
    kn_zip_writer *writer;
    int64_t tensor;
    uint64_t size;
    kn_cursor cursor;
    const unsigned char *next;
    size_t left; /* at `next` */
    size_t lead_size;
    unsigned char lead[];
} entry_source;

static zip_int64_t answer(kn_zip_writer *writer, kn_status status, uint64_t success) {
    if (status == KN_OK) return (zip_int64_t)success;
    if (writer->status == KN_OK) writer->status = status;
    writer->error.zip_err = ZIP_ER_INTERNAL;
    return -1;
}

static zip_int64_t serve_entry(void *user, void *data, zip_uint64_t length,
                               zip_source_cmd_t command) {
    entry_source *self = user;
    kn_zip_writer *writer = self->writer;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_ERROR: return kn_zip.error_to_data(&writer->error, data, length);
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->mtime = ENTRY_TIME;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_MTIME;
        return kn_zip_state_size(data, self->size);
    case ZIP_SOURCE_OPEN:
        self->next = self->lead;
        self->left = self->lead_size;
        if (self->tensor < 0) return 0;
        return answer(writer, kn_cursor_open(&self->cursor, writer->weights, (size_t)self->tensor),
                      0);
    case ZIP_SOURCE_READ:
        if (!self->left && self->cursor.bytes &&
            answer(writer, kn_cursor_next(&self->cursor, &self->next, &self->left), 0) < 0)
            return -1;
        length = KN_MIN(length, self->left);
        memcpy(data, self->next, length);
        self->next += length;
        self->left -= length;
        return (zip_int64_t)length;
    case ZIP_SOURCE_CLOSE: kn_cursor_close(&self->cursor); return 0;
    case ZIP_SOURCE_FREE:
        kn_cursor_close(&self->cursor);
        kn_free(self);
        return 0;
    default: return 0;
    }
}

static zip_int64_t serve_archive(void *user, void *data, zip_uint64_t length,
                                 zip_source_cmd_t command) {
    kn_zip_writer *self = user;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_ERROR: return kn_zip.error_to_data(&self->error, data, length);
    case ZIP_SOURCE_STAT: return kn_zip_state_size(data, 0);
    case ZIP_SOURCE_TELL_WRITE: return (zip_int64_t)self->position;
    case ZIP_SOURCE_WRITE:
        self->position += length;
        self->size = KN_MAX(self->size, self->position);
        return answer(self, kn_atomic_write(self->file, data, length), length);
    case ZIP_SOURCE_SEEK_WRITE: {
        const zip_int64_t position = kn_zip.source_seek_compute_offset(self->position, self->size,
                                                                       data, length, &self->error);
        if (position < 0) return -1;
        self->position = (uint64_t)position;
        return answer(self, kn_atomic_seek(self->file, self->position), 0);
    }
    default: return 0;
    }
}

kn_zip_writer *kn_zip_writer_new(kn_atomic_file *file, const kn_weights *weights) {
    kn_zip_writer *writer = kn_alloc(1, sizeof *writer);
    if (!writer) return NULL;
    *writer = (kn_zip_writer){.file = file, .weights = weights};
    writer->zip = kn_zip_open(serve_archive, writer, ZIP_CREATE | ZIP_TRUNCATE);
    if (writer->zip) return writer;
    kn_free(writer);
    return NULL;
}

static kn_status cannot_write(const kn_zip_writer *writer) {
    return kn_fail(KN_ERROR_IO, "cannot write %s: %s", writer->file->path,
                   kn_zip.strerror(writer->zip));
}

static bool align(kn_zip_writer *writer, zip_uint64_t index, const char *name, uint64_t size) {
    static const zip_uint8_t zeros[DATA_ALIGNMENT];
    const uint64_t start = writer->planned + LOCAL_HEADER_BYTES + strlen(name) +
                           FIELD_HEADER_BYTES + (size >= UINT32_MAX ? ZIP64_FIELD_BYTES : 0);
    const zip_uint16_t padding = (zip_uint16_t)(-start % DATA_ALIGNMENT);
    writer->planned = start + padding + size;
    return kn_zip.file_extra_field_set(writer->zip, index, PADDING_FIELD, ZIP_EXTRA_FIELD_NEW,
                                       zeros, padding, ZIP_FL_LOCAL) == 0;
}

static kn_status add(kn_zip_writer *writer, kn_zip_entry entry) {
    if (strlen(entry.name) > UINT16_MAX) {
        return kn_fail(KN_ERROR_ARGUMENT, "\"%s\" is too long a name for a zip archive",
                       KN_PRINTABLE(entry.name));
    }
    entry_source *source = kn_alloc(1, sizeof *source + entry.size);
    if (!source) return KN_ERROR_MEMORY;
    *source = (entry_source){
        .writer = writer, .tensor = entry.tensor, .size = entry.size, .lead_size = entry.size};
    if (entry.size) memcpy(source->lead, entry.bytes, entry.size);
    if (entry.tensor >= 0) {
        const kn_weight_info info = kn_weights_info(writer->weights, (size_t)entry.tensor);
        source->size += (uint64_t)kn_shape_count(info.shape) * kn_dtype_size(info.dtype);
    }
    zip_source_t *wrapped = kn_zip.source_function_create(serve_entry, source, NULL);
    if (!wrapped) {
        kn_free(source);
        return kn_json_out_of_memory();
    }
    const zip_int64_t index = kn_zip.file_add(writer->zip, entry.name, wrapped, ZIP_FL_ENC_UTF_8);
    if (index < 0) kn_zip.source_free(wrapped);
    if (index < 0 ||
        kn_zip.set_file_compression(writer->zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) ||
        !align(writer, (zip_uint64_t)index, entry.name, source->size))
        return cannot_write(writer);
    return KN_OK;
}

void kn_zip_writer_add(kn_zip_writer *writer, kn_zip_entry entry) {
    if (writer && writer->status == KN_OK) writer->status = add(writer, entry);
}

kn_status kn_zip_writer_finish(kn_zip_writer *writer, kn_status status) {
    if (!writer) return kn_error_status();
    if (status == KN_OK) status = writer->status;
    if (status == KN_OK && kn_zip.close(writer->zip) != 0)
        status = writer->status == KN_OK ? cannot_write(writer) : writer->status;
    if (status != KN_OK) kn_zip.discard(writer->zip);
    kn_free(writer);
    return status;
}
