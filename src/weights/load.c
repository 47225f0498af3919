/* Opens weights from a folder, an index of shards or a file, and picks the reader by the file's
 * first bytes. It also limits how far a file may expand, against decompression bombs. */
#include "base/error.h"
#include "base/text.h"
#include "io/sibling_files.h"
#include "weights/formats/reader.h"
#include "weights/formats/safetensors.h"
#include "weights/shards.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Tied, expanded and compressed tensors take more than their file. */
#define MAX_GROWTH 32
#define SPARE_BYTES ((uint64_t)64 << 20)

#define LEGACY_MAGIC "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
#define PICKLE_PROTOCOL_BYTES 2
#define PICKLE_FRAME_BYTES 9

/* Files that are often mistaken for weights. */
static const struct {
    size_t offset;
    const char *bytes, *kind;
} other_kinds[] = {
    {0, "version ", "a Git LFS pointer"},
    {0, "GGUF", "a GGUF file"},
    {0, "\x89HDF", "an HDF5 file"},
    {0, "\x1f\x8b", "a gzip file"},
    {0, "<", "a web page"},
    {0, "\x80", "a pickle that torch.save did not write, or one that is cut short"},
    {257, "ustar", "a tar archive"},
};

kn_status kn_reader_allow(const kn_reader *reader, uint64_t bytes) {
    if (bytes <= reader->max_bytes) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT,
                   "its %zu bytes claim to unpack to %" PRIu64 ", and the limit is %" PRIu64,
                   reader->file->size, bytes, reader->max_bytes);
}

kn_status kn_reader_add(kn_reader *reader, const char *name, const kn_stored_tensor *source) {
    const uint64_t bytes = (uint64_t)kn_shape_count(source->shape) * kn_dtype_size(source->dtype);
    reader->tensor_bytes += KN_MIN(bytes, UINT64_MAX - reader->tensor_bytes);
    KN_TRY(kn_reader_allow(reader, reader->tensor_bytes));
    const kn_status status = kn_weights_add_source(reader->weights, name, source);
    return status == KN_ERROR_ARGUMENT ? kn_fail(KN_ERROR_FORMAT, "%s", kn_error_message())
                                       : status;
}

static bool holds(const kn_reader *reader, size_t offset, const char *bytes) {
    return reader->file->size >= offset + strlen(bytes) &&
           memcmp(reader->start + offset, bytes, strlen(bytes)) == 0;
}

static kn_status read_entries(kn_reader *reader, kn_archive *archive) {
    KN_TRY(kn_reader_allow(reader, archive->unpacked_bytes));
    for (size_t i = 0; i < archive->count; i++) {
        const char *slash = strchr(archive->entries[i].name, '/');
        if (slash && strcmp(slash, "/data.pkl") == 0)
            return kn_read_torch_archive(reader, archive, i);
    }
    return kn_read_npz(reader, archive);
}

static kn_status read_archive(kn_reader *reader) {
    kn_archive archive;
    kn_status status = kn_archive_open(&archive, reader->file);
    if (status == KN_OK) status = read_entries(reader, &archive);
    kn_archive_close(&archive);
    return status;
}

static kn_status read_unknown(kn_reader *reader) {
    for (size_t i = 0; i < KN_COUNT_OF(other_kinds); i++) {
        if (holds(reader, other_kinds[i].offset, other_kinds[i].bytes))
            return kn_fail(KN_ERROR_FORMAT, "it is not a weight file but %s", other_kinds[i].kind);
    }
    return kn_fail(KN_ERROR_FORMAT, "it is not a safetensors, PyTorch or NumPy file");
}

typedef kn_status (*read_function)(kn_reader *reader);

/* NULL for JSON. Safetensors has no magic number, and its first bytes may spell another's. */
static read_function reader_for(const kn_reader *reader) {
    uint64_t length;
    memcpy(&length, reader->start, sizeof length);
    const bool has_length = length <= KN_MAX_HEADER_BYTES;
    if (has_length && holds(reader, sizeof length, "{")) return kn_read_safetensors;
    if (holds(reader, 0, "PK\x03\x04") || holds(reader, 0, "PK\x05\x06")) return read_archive;
    if (has_length) return kn_read_safetensors;
    if (holds(reader, 0, "\x93NUMPY")) return kn_read_npy;
    if (holds(reader, PICKLE_PROTOCOL_BYTES, LEGACY_MAGIC) ||
        holds(reader, PICKLE_PROTOCOL_BYTES + PICKLE_FRAME_BYTES, LEGACY_MAGIC)) {
        return kn_read_legacy_torch;
    }
    return holds(reader, 0, "{") ? NULL : read_unknown;
}

static kn_status read_content(kn_reader *reader, bool *is_index) {
    const size_t size = reader->file->size;
    if (!size) return kn_fail(KN_ERROR_FORMAT, "the file is cut short: it is empty");
    if (size < sizeof(uint64_t))
        return kn_fail(KN_ERROR_FORMAT, "the file is cut short: it holds %zu bytes", size);
    KN_TRY(kn_extent_read((kn_extent){reader->file, 0, KN_MIN(size, sizeof reader->start)},
                          reader->start));
    const read_function read = reader_for(reader);
    *is_index = !read;
    if (!read) return KN_OK;
    if (reader->options->require_checksum && read != kn_read_safetensors && read != read_unknown)
        return kn_fail(KN_ERROR_FORMAT, "it has no checksum");
    reader->max_bytes = reader->options->max_bytes;
    if (!reader->max_bytes) reader->max_bytes = MAX_GROWTH * (uint64_t)size + SPARE_BYTES;
    return read(reader);
}

/* Reads nothing from an index. */
static kn_status read_file(kn_weights *weights, const char *path, const kn_load_options *options,
                           bool *is_index) {
    kn_reader reader = {.weights = weights, .file = kn_region_open(path), .options = options};
    if (!reader.file) return kn_error_status();
    const kn_status status = kn_region_outcome(reader.file, read_content(&reader, is_index));
    kn_region_release(reader.file);
    return status;
}

static kn_status read_shard(kn_weights *weights, const char *index, const kn_weight_shard *shard,
                            const kn_load_options *options) {
    char *path = kn_path_beside(index, shard->path);
    if (!path) return kn_error_status();
    const int64_t first = (int64_t)kn_weights_count(weights);
    bool is_index = false;
    const kn_status status = read_file(weights, path, options, &is_index);
    kn_free(path);
    KN_TRY(status);
    if (is_index) return kn_fail(KN_ERROR_FORMAT, "it is an index itself");
    for (size_t i = 0; i < shard->tensor_names.count; i++) {
        const char *name = shard->tensor_names.items[i];
        if (kn_weights_position(weights, name) >= first) continue;
        return kn_fail(KN_ERROR_FORMAT, "it lacks \"%s\", which the index puts there",
                       KN_PRINTABLE(name));
    }
    return KN_OK;
}

static kn_status read_file_or_shards(kn_weights *weights, const char *path,
                                     const kn_load_options *options) {
    bool is_index = false;
    KN_TRY(read_file(weights, path, options, &is_index));
    if (!is_index) return KN_OK;
    kn_shard_index index;
    kn_status status = kn_read_shard_index(path, &index);
    for (size_t i = 0; status == KN_OK && i < index.shards.count; i++) {
        const kn_weight_shard *shard = &index.shards.items[i];
        status = read_shard(weights, path, shard, options);
        if (status != KN_OK)
            kn_fail(status, "shard \"%s\": %s", KN_PRINTABLE(shard->path), kn_error_message());
    }
    kn_shard_index_free(&index);
    return status;
}

static kn_status read_path(kn_weights *weights, const char *path, const kn_load_options *options) {
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return read_file_or_shards(weights, path, options);
    for (size_t i = 0; i < KN_WEIGHT_NAME_COUNT; i++) {
        kn_text inside = {0};
        kn_text_append(&inside, "%s/%s", path, kn_weight_names[i]);
        const bool is_there = !inside.failed && access(inside.data, F_OK) == 0;
        kn_status status = inside.failed ? KN_ERROR_MEMORY : KN_OK;
        if (is_there) status = read_file_or_shards(weights, inside.data, options);
        kn_text_free(&inside);
        if (status != KN_OK)
            return kn_fail(status, "%s: %s", kn_weight_names[i], kn_error_message());
        if (is_there) return KN_OK;
    }
    return kn_fail(KN_ERROR_IO, "the folder has " KN_NO_WEIGHTS_TEXT);
}

static kn_status check_any_is_readable(const kn_weights *weights) {
    for (size_t i = 0; i < kn_weights_count(weights); i++) {
        if (kn_weights_info(weights, i).dtype) return KN_OK;
    }
    return kn_weights_count(weights) ? kn_weights_check(weights, 0) : KN_OK;
}

static kn_status cannot_load(kn_status status, const char *path) {
    char printable[KN_MESSAGE_CAPACITY / 2];
    kn_escape_name(path, printable, sizeof printable);
    return kn_fail(status, "cannot load %s: %s", printable, kn_error_message());
}

kn_weights *kn_weights_load(const char *path, const kn_load_options *options) {
    if (!path) {
        kn_fail(KN_ERROR_ARGUMENT, "cannot load weights without a path");
        return NULL;
    }
    const kn_load_options given = options ? *options : (kn_load_options){0};
    kn_weights *weights = kn_weights_new();
    if (!weights) return NULL;
    kn_status status = read_path(weights, path, &given);
    if (status == KN_OK) status = check_any_is_readable(weights);
    if (status == KN_OK && !given.rule_count) return weights;
    kn_weights *selected =
        status == KN_OK ? kn_weights_select(weights, given.rules, given.rule_count) : NULL;
    if (!selected) cannot_load(status == KN_OK ? kn_error_status() : status, path);
    kn_weights_free(weights);
    return selected;
}

kn_status kn_module_load(kn_module *module, const char *path, const kn_load_options *options) {
    KN_TRY(kn_module_status(module));
    kn_weights *weights = kn_weights_load(path, options);
    if (!weights) return kn_error_status();
    const kn_status status =
        kn_weights_assign(weights, &(kn_named_module){.module = module}, 1, options);
    kn_weights_free(weights);
    return status == KN_OK ? KN_OK : cannot_load(status, path);
}
