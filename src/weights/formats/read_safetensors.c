/* Reads a safetensors file as weights, and verifies Kiln's checksum if its metadata has one. */
#include "base/error.h"
#include "weights/formats/reader.h"
#include "weights/formats/safetensors.h"

#include <inttypes.h>
#include <string.h>

static kn_stored_tensor source_of(const kn_safetensors_entry *stored, kn_extent extent) {
    if (stored->excess_rank)
        return kn_unreadable_tensor(extent.region, stored->shape, "%zu axes", stored->excess_rank);
    if (!stored->dtype) {
        return kn_unreadable_tensor(extent.region, stored->shape, "the type %s",
                                    KN_PRINTABLE(stored->foreign_type));
    }
    kn_stored_tensor source = kn_stored_tensor_at(extent, stored->dtype, stored->shape);
    source.float8 = stored->float8;
    if (source.float8) source.dtype = KN_BF16;
    return source;
}

/* Only a file without metadata of its own has the checksum first: see save.c. */
static void drop_added_metadata(json_t *metadata) {
    const char *first = json_object_iter_key(json_object_iter(metadata));
    if (json_object_size(metadata) == 2 && strcmp(first, KN_CHECKSUM_KEY) == 0)
        json_object_del(metadata, KN_FORMAT_KEY);
    json_object_del(metadata, KN_CHECKSUM_KEY);
}

static kn_status add_content(kn_reader *reader, const kn_safetensors_header *header, size_t start) {
    const char *expected = json_string_value(json_object_get(header->metadata, KN_CHECKSUM_KEY));
    if (!expected && reader->options->require_checksum)
        return kn_fail(KN_ERROR_FORMAT, "it has no checksum");
    uint32_t checksum = kn_checksum_metadata(header->metadata);
    for (size_t i = 0; i < header->count; i++) {
        const kn_safetensors_entry *stored = &header->tensors[i];
        const kn_extent extent = {reader->file, start + stored->begin, stored->end - stored->begin};
        uint32_t crc = kn_checksum_start(stored);
        if (expected) KN_TRY(kn_extent_crc(extent, &crc));
        checksum += crc;
        const kn_stored_tensor source = source_of(stored, extent);
        KN_TRY(kn_reader_add(reader, stored->name, &source));
    }
    if (expected && strcmp(expected, kn_describe_checksum(checksum).text) != 0)
        return kn_fail(KN_ERROR_FORMAT,
                       "the file is damaged: it does not match its checksum (a tool that changes "
                       "a file must drop the metadata entry \"" KN_CHECKSUM_KEY "\")");
    if (!header->metadata) return KN_OK;
    /* It describes this file, not whatever the set is saved as later. */
    drop_added_metadata(header->metadata);
    if (json_object_update(reader->weights->metadata, header->metadata) == 0) return KN_OK;
    return kn_json_out_of_memory();
}

kn_status kn_read_safetensors(kn_reader *reader) {
    kn_region *file = reader->file;
    uint64_t length;
    memcpy(&length, reader->start, sizeof length);
    const uint64_t start = sizeof length + length;
    if (start > file->size) {
        return kn_fail(KN_ERROR_FORMAT,
                       "the file is cut short: its header takes %" PRIu64
                       " bytes, and it holds %zu",
                       start, file->size);
    }
    char *text = (char *)kn_extent_copy((kn_extent){file, sizeof length, length});
    if (!text) return kn_error_status();
    kn_safetensors_header header;
    kn_status status = kn_safetensors_parse(text, length, file->size - start, &header);
    kn_free(text);
    if (status == KN_OK) status = add_content(reader, &header, start);
    kn_safetensors_header_free(&header);
    return status;
}
