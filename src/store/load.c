/* Reading a safetensors file, which may be damaged or hostile, into a weight set. */
#include "base/error.h"
#include "store/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <kiln/create.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_READ_BYTES ((size_t)1 << 30)

/* Files that are often mistaken for weights. */
static const struct {
    const char *start, *kind;
} other_kinds[] = {
    {"PK\x03\x04", "a zip archive, such as torch.save writes"},
    {"version ", "a Git LFS pointer"},
    {"GGUF", "a GGUF file"},
};

static kn_status system_failure(int reason) {
    return kn_fail(KN_ERROR_IO, "%s", strerror(reason));
}

static kn_status read_exactly(int file, void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t got = read(file, (char *)data + done, KN_MIN(size - done, MAX_READ_BYTES));
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return system_failure(errno);
        if (got == 0) return kn_fail(KN_ERROR_FORMAT, "the file is cut short");
        done += (size_t)got;
    }
    return KN_OK;
}

static kn_status not_safetensors(const void *first_bytes) {
    for (size_t i = 0; i < KN_COUNT_OF(other_kinds); i++) {
        if (memcmp(first_bytes, other_kinds[i].start, strlen(other_kinds[i].start)) != 0) continue;
        return kn_fail(KN_ERROR_FORMAT, "it is not a safetensors file but %s", other_kinds[i].kind);
    }
    return kn_fail(KN_ERROR_FORMAT, "it is not a safetensors file");
}

static kn_status read_header(int file, kn_safetensors_header *header) {
    struct stat facts;
    if (fstat(file, &facts) != 0) return system_failure(errno);
    if (S_ISDIR(facts.st_mode)) return system_failure(EISDIR);
    if (!S_ISREG(facts.st_mode)) return kn_fail(KN_ERROR_IO, "it is not a regular file");

    uint64_t length = 0;
    KN_TRY(read_exactly(file, &length, sizeof length));
    if (length > KN_MAX_HEADER_BYTES) return not_safetensors(&length);
    const uint64_t size = (uint64_t)facts.st_size, data_start = sizeof length + length;
    if (data_start > size) {
        return kn_fail(KN_ERROR_FORMAT,
                       "the file is cut short: its header takes %" PRIu64
                       " bytes, and it holds %" PRIu64,
                       data_start, size);
    }
    char *text = kn_alloc(length, 1);
    kn_status status = text ? read_exactly(file, text, length) : KN_ERROR_MEMORY;
    if (status == KN_OK) status = kn_safetensors_parse(text, length, size - data_start, header);
    kn_free(text);
    return status;
}

static kn_status add_tensor(kn_weights *weights, const kn_stored_tensor *stored, uint8_t *bytes) {
    if (stored->dtype == KN_BOOL) {
        for (uint64_t i = 0; i < stored->end - stored->begin; i++) bytes[i] = bytes[i] != 0;
    }
    kn_tensor_options on_cpu = {0};
    KN_TRY(kn_device_find("cpu", &on_cpu.device));
    const kn_scope scope = kn_scope_open();
    const kn_tensor tensor = kn_from_data(bytes, stored->dtype, stored->shape, &on_cpu);
    const kn_status status = kn_weights_add(weights, &(kn_named_tensor){stored->name, tensor}, 1);
    kn_scope_close(scope);
    return status;
}

/* Adds to `checksum` unless it is NULL. */
static kn_status read_tensors(int file, const kn_safetensors_header *header, kn_weights *weights,
                              uint32_t *checksum) {
    uint64_t largest = 1;
    for (size_t i = 0; i < header->count; i++) {
        largest = KN_MAX(largest, header->tensors[i].end - header->tensors[i].begin);
    }
    uint8_t *bytes = kn_alloc_aligned((size_t)KN_MIN(largest, SIZE_MAX));
    if (!bytes) return KN_ERROR_MEMORY;
    kn_status status = KN_OK;
    for (size_t i = 0; i < header->count && status == KN_OK; i++) {
        const kn_stored_tensor *stored = &header->tensors[i];
        status = read_exactly(file, bytes, stored->end - stored->begin);
        if (status == KN_OK && checksum) *checksum += kn_checksum_tensor(stored, bytes);
        if (status == KN_OK) status = add_tensor(weights, stored, bytes);
    }
    kn_free_aligned(bytes);
    return status;
}

static kn_status read_content(int file, kn_safetensors_header *header, kn_weights *weights,
                              bool require_checksum) {
    KN_TRY(read_header(file, header));
    const char *expected = json_string_value(json_object_get(header->metadata, KN_CHECKSUM_KEY));
    if (!expected && require_checksum) return kn_fail(KN_ERROR_FORMAT, "it has no checksum");

    uint32_t checksum = kn_checksum_metadata(header->metadata);
    KN_TRY(read_tensors(file, header, weights, expected ? &checksum : NULL));
    if (expected && strcmp(expected, kn_describe_checksum(checksum).text) != 0) {
        return kn_fail(KN_ERROR_FORMAT, "the file is damaged: it does not match its checksum");
    }
    if (header->metadata) {
        /* It describes this file, not whatever the set is saved as later. */
        json_object_del(header->metadata, KN_CHECKSUM_KEY);
        json_decref(weights->metadata);
        weights->metadata = json_incref(header->metadata);
    }
    return KN_OK;
}

static kn_status read_file(const char *path, kn_weights *weights, bool require_checksum) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return system_failure(errno);
    kn_safetensors_header header = {0};
    const kn_status status = read_content(file, &header, weights, require_checksum);
    kn_safetensors_header_free(&header);
    close(file);
    return status;
}

static kn_status cannot_load(kn_status status, const char *path) {
    return kn_fail(status, "cannot load %s: %s", path, kn_error_message());
}

kn_weights *kn_weights_load(const char *path, const kn_load_options *options) {
    if (!path) {
        kn_fail(KN_ERROR_ARGUMENT, "cannot load weights without a path");
        return NULL;
    }
    kn_weights *weights = kn_weights_new();
    if (!weights) return NULL;
    const kn_status status = read_file(path, weights, options && options->require_checksum);
    if (status == KN_OK) return weights;
    cannot_load(status, path);
    kn_weights_free(weights);
    return NULL;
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
