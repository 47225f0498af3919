/* Writes a weight set to a file, in the format that its extension names. The default, safetensors
 * with a checksum, is written here; the other writers are in formats/. */
#include "base/error.h"
#include "weights/cursor.h"
#include "weights/formats/safetensors.h"
#include "weights/formats/writer.h"

#include <string.h>
#include <strings.h>
#include <zlib.h>

static kn_status set_checksum(kn_safetensors_header *header, uint32_t checksum) {
    json_t *text = json_string(kn_describe_checksum(checksum).text);
    if (json_object_set_new(header->metadata, KN_CHECKSUM_KEY, text) == 0) return KN_OK;
    return kn_json_out_of_memory();
}

/* Wide types come first, so that every tensor is aligned for a reader that maps the file. */
static kn_status lay_out(const kn_weights *weights, kn_safetensors_header *header) {
    header->tensors = kn_alloc(kn_weights_count(weights), sizeof *header->tensors);
    if (!header->tensors) return KN_ERROR_MEMORY;
    uint64_t end = 0;
    for (size_t width = sizeof(double); width; width /= 2) {
        for (size_t i = 0; i < kn_weights_count(weights); i++) {
            const kn_weight_info info = kn_weights_info(weights, i);
            if (kn_dtype_size(info.dtype) != width) continue;
            const uint64_t begin = end;
            end += width * (uint64_t)kn_shape_count(info.shape);
            header->tensors[header->count++] = (kn_safetensors_entry){
                info.name, info.dtype, info.shape, .begin = begin, .end = end};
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

kn_status kn_write_values(kn_atomic_file *file, const kn_weights *weights, size_t index,
                          uint32_t *crc) {
    kn_cursor cursor;
    kn_status status = kn_cursor_open(&cursor, weights, index);
    while (status == KN_OK && cursor.done < cursor.size) {
        const unsigned char *piece;
        size_t size;
        status = kn_cursor_next(&cursor, &piece, &size);
        if (status != KN_OK) break;
        if (crc) *crc = (uint32_t)crc32_z(*crc, piece, size);
        status = kn_atomic_write(file, piece, size);
    }
    kn_cursor_close(&cursor);
    return status;
}

static kn_status write_content(kn_atomic_file *file, const kn_weights *weights,
                               kn_safetensors_header *header, bool with_checksum) {
    KN_TRY(lay_out(weights, header));
    /* A checksum is known only at the end; this one holds its place. */
    if (with_checksum) KN_TRY(set_checksum(header, 0));
    /* transformers 4 takes a file without metadata, but none whose metadata lacks this. */
    if (with_checksum && !json_object_size(weights->metadata) &&
        json_object_set_new(header->metadata, KN_FORMAT_KEY, json_string("pt")) != 0)
        return kn_json_out_of_memory();
    KN_TRY(write_header(file, header));

    uint32_t checksum = kn_checksum_metadata(header->metadata);
    for (size_t i = 0; i < header->count; i++) {
        const kn_safetensors_entry *tensor = &header->tensors[i];
        const size_t index = (size_t)kn_weights_position(weights, tensor->name);
        uint32_t crc = kn_checksum_start(tensor);
        KN_TRY(kn_write_values(file, weights, index, with_checksum ? &crc : NULL));
        checksum += crc;
    }
    if (!with_checksum) return KN_OK;
    KN_TRY(set_checksum(header, checksum));
    return write_header(file, header);
}

static kn_status write_safetensors(kn_atomic_file *file, const kn_weights *weights,
                                   const kn_save_options *options) {
    kn_safetensors_header header = {0};
    const kn_status status = write_content(file, weights, &header, !options->no_checksum);
    kn_safetensors_header_free(&header);
    return status;
}

static kn_write_function *writer_for(const char *path) {
    static const struct {
        const char *extension;
        kn_write_function *write;
    } writers[] = {{".pt", kn_write_torch}, {".pth", kn_write_torch}, {".bin", kn_write_torch},
                   {".npz", kn_write_npz},  {".npy", kn_write_npy},   {".c", kn_write_c_source}};
    const char *extension = path ? strrchr(path, '.') : NULL;
    for (size_t i = 0; extension && i < KN_COUNT_OF(writers); i++) {
        if (strcasecmp(extension, writers[i].extension) == 0) return writers[i].write;
    }
    return write_safetensors;
}

kn_status kn_weights_save(const kn_weights *weights, const char *path,
                          const kn_save_options *options) {
    KN_TRY(kn_weights_status(weights));
    for (size_t i = 0; i < kn_weights_count(weights); i++) KN_TRY(kn_weights_check(weights, i));
    const kn_save_options given = options ? *options : (kn_save_options){0};
    kn_write_function *write = writer_for(path);
    if (given.checksum && given.no_checksum)
        return kn_fail(KN_ERROR_ARGUMENT, "a save cannot both need a checksum and leave it out");
    if (given.checksum && write != write_safetensors)
        return kn_fail(KN_ERROR_ARGUMENT, "cannot write %s: only safetensors holds a checksum",
                       path);
    kn_atomic_file file;
    KN_TRY(kn_atomic_open(&file, path));
    const kn_status status = write(&file, weights, &given);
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
