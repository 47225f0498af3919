/* Parses, validates and writes the JSON header, and computes the parts of the checksum that do not
 * come from the tensors' bytes. */
#include "weights/formats/safetensors.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* A parsed JSON value takes up to 80 times the bytes of its text, so their number has a limit of
 * its own. It allows about 200,000 tensors. */
#define MAX_HEADER_VALUES ((size_t)1 << 21)

static const char *const dtype_names[KN_DTYPE_COUNT] = {
    [KN_BOOL] = "BOOL", [KN_I8] = "I8",   [KN_I16] = "I16", [KN_I32] = "I32", [KN_I64] = "I64",
    [KN_U8] = "U8",     [KN_U16] = "U16", [KN_U32] = "U32", [KN_U64] = "U64", [KN_F16] = "F16",
    [KN_BF16] = "BF16", [KN_F32] = "F32", [KN_F64] = "F64",
};

kn_status kn_check_value_count(const char *text, size_t length) {
    size_t values = 0;
    bool in_string = false;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '"') {
            in_string = !in_string;
        } else if (in_string) {
            i += text[i] == '\\';
        } else {
            values += text[i] == ',' || text[i] == '[' || text[i] == '{';
        }
    }
    if (values <= MAX_HEADER_VALUES) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "the header holds more than %zu values", MAX_HEADER_VALUES);
}

static kn_status bad_field(const kn_safetensors_entry *tensor, const char *field) {
    return kn_fail(KN_ERROR_FORMAT, "tensor \"%s\" has no valid \"%s\"", KN_PRINTABLE(tensor->name),
                   field);
}

/* -1 for anything but an integer that is 0 or more. */
static int64_t size_at(const json_t *array, size_t index) {
    const json_t *item = json_array_get(array, index);
    return json_is_integer(item) ? KN_MAX(json_integer_value(item), -1) : -1;
}

static kn_status parse_dtype(const json_t *field, kn_safetensors_entry *tensor) {
    const char *name = json_string_value(field);
    if (!name) return bad_field(tensor, "dtype");
    for (int dtype = KN_BOOL; dtype < KN_DTYPE_COUNT; dtype++) {
        tensor->dtype = (kn_dtype)dtype;
        if (strcmp(name, dtype_names[dtype]) == 0) return KN_OK;
    }
    tensor->foreign_type = name;
    for (const kn_float8 *type = kn_float8_types; type < kn_float8_types + KN_FLOAT8_COUNT;
         type++) {
        if (strcmp(name, type->safetensors_name) == 0) tensor->float8 = type;
    }
    tensor->dtype = tensor->float8 ? KN_U8 : KN_DTYPE_DEFAULT;
    return KN_OK;
}

static kn_status parse_shape(const json_t *field, kn_safetensors_entry *tensor) {
    if (!json_is_array(field)) return bad_field(tensor, "shape");
    const size_t rank = json_array_size(field);
    if (rank > KN_MAX_RANK) {
        tensor->excess_rank = rank;
        return KN_OK;
    }
    tensor->shape.rank = (int)rank;
    for (size_t axis = 0; axis < rank; axis++) tensor->shape.dims[axis] = size_at(field, axis);
    return kn_shape_count(tensor->shape) < 0 ? bad_field(tensor, "shape") : KN_OK;
}

static kn_status parse_offsets(const json_t *field, kn_safetensors_entry *tensor) {
    const int64_t begin = size_at(field, 0), end = size_at(field, 1);
    if (json_array_size(field) != 2 || begin < 0 || end < begin) {
        return bad_field(tensor, "data_offsets");
    }
    tensor->begin = (uint64_t)begin;
    tensor->end = (uint64_t)end;
    const uint64_t needed = (uint64_t)kn_shape_count(tensor->shape) * kn_dtype_size(tensor->dtype);
    if (tensor->end - tensor->begin == needed || !tensor->dtype || tensor->excess_rank)
        return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "tensor \"%s\" has %" PRId64 " bytes, but %s %s takes %" PRIu64,
                   KN_PRINTABLE(tensor->name), end - begin, kn_dtype_name(tensor->dtype),
                   KN_SHAPE_TEXT(tensor->shape), needed);
}

static kn_status parse_metadata(json_t *field, kn_safetensors_header *header) {
    if (json_is_null(field)) return KN_OK;
    if (!json_is_object(field)) return kn_fail(KN_ERROR_FORMAT, "the metadata is not an object");
    const char *key;
    json_t *value;
    json_object_foreach(field, key, value) {
        if (json_is_string(value)) continue;
        return kn_fail(KN_ERROR_FORMAT, "the metadata \"%s\" is not a string", KN_PRINTABLE(key));
    }
    header->metadata = json_incref(field);
    return KN_OK;
}

static int compare_offsets(const void *left, const void *right) {
    const kn_safetensors_entry *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end) return a->end < b->end ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* Without overlaps, a file cannot ask for more memory than its size. */
static kn_status check_layout(const kn_safetensors_header *header, uint64_t data_bytes) {
    uint64_t end = 0;
    for (size_t i = 0; i < header->count; i++) {
        const kn_safetensors_entry *tensor = &header->tensors[i];
        if (tensor->begin != end) {
            return kn_fail(KN_ERROR_FORMAT, "tensor \"%s\" %s", KN_PRINTABLE(tensor->name),
                           tensor->begin < end ? "overlaps another" : "follows a gap in the data");
        }
        end = tensor->end;
    }
    if (end == data_bytes) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT,
                   "the file is %s: its tensors take %" PRIu64 " bytes, and it holds %" PRIu64,
                   end > data_bytes ? "cut short" : "too long", end, data_bytes);
}

kn_status kn_safetensors_parse(const char *text, size_t length, uint64_t data_bytes,
                               kn_safetensors_header *header) {
    *header = (kn_safetensors_header){0};
    KN_TRY(kn_check_value_count(text, length));
    json_error_t error = {0};
    header->parsed = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    if (!header->parsed) {
        if (!error.text[0] || json_error_code(&error) == json_error_out_of_memory) {
            return kn_json_out_of_memory();
        }
        return kn_fail(KN_ERROR_FORMAT, "the header is damaged at byte %d: %s", error.position,
                       KN_PRINTABLE(error.text));
    }
    if (!json_is_object(header->parsed)) {
        return kn_fail(KN_ERROR_FORMAT, "the header is not a JSON object");
    }

    header->tensors = kn_alloc(json_object_size(header->parsed), sizeof *header->tensors);
    if (!header->tensors) return KN_ERROR_MEMORY;
    const char *name;
    json_t *entry;
    json_object_foreach(header->parsed, name, entry) {
        if (strcmp(name, KN_METADATA_NAME) == 0) {
            KN_TRY(parse_metadata(entry, header));
            continue;
        }
        kn_safetensors_entry *tensor = &header->tensors[header->count++];
        tensor->name = name;
        KN_TRY(parse_dtype(json_object_get(entry, "dtype"), tensor));
        KN_TRY(parse_shape(json_object_get(entry, "shape"), tensor));
        KN_TRY(parse_offsets(json_object_get(entry, "data_offsets"), tensor));
    }
    qsort(header->tensors, header->count, sizeof *header->tensors, compare_offsets);
    return check_layout(header, data_bytes);
}

static json_t *tensor_json(const kn_safetensors_entry *tensor) {
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        if (json_array_append_new(shape, json_integer(tensor->shape.dims[axis])) == 0) continue;
        json_decref(shape);
        return NULL;
    }
    return json_pack("{ss so s[II]}", "dtype", dtype_names[tensor->dtype], "shape", shape,
                     "data_offsets", (json_int_t)tensor->begin, (json_int_t)tensor->end);
}

static json_t *header_json(const kn_safetensors_header *header) {
    json_t *root = json_object();
    bool failed = json_object_size(header->metadata) &&
                  json_object_set(root, KN_METADATA_NAME, header->metadata) != 0;
    for (size_t i = 0; i < header->count && !failed; i++) {
        const kn_safetensors_entry *tensor = &header->tensors[i];
        failed = json_object_set_new(root, tensor->name, tensor_json(tensor)) != 0;
    }
    if (!failed) return root;
    json_decref(root);
    return NULL;
}

static kn_status dump_header(const json_t *root, char **bytes, size_t *size) {
    const size_t length = json_dumpb(root, NULL, 0, JSON_COMPACT);
    if (length == 0) return kn_json_out_of_memory();
    const uint64_t padded = kn_round_up(length, sizeof padded);
    if (padded > KN_MAX_HEADER_BYTES) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "names and metadata take %zu bytes, and safetensors "
                       "allows %d",
                       length, KN_MAX_HEADER_BYTES);
    }
    *size = sizeof padded + padded;
    *bytes = kn_alloc(*size, 1);
    if (!*bytes) return KN_ERROR_MEMORY;
    memcpy(*bytes, &padded, sizeof padded);
    char *text = memset(*bytes + sizeof padded, ' ', padded);
    if (json_dumpb(root, text, length, JSON_COMPACT) != length) return kn_json_out_of_memory();
    /* Never write a file that a load would refuse. */
    return kn_check_value_count(text, length);
}

char *kn_safetensors_format(const kn_safetensors_header *header, size_t *size) {
    json_t *root = header_json(header);
    char *bytes = NULL;
    const kn_status status = root ? dump_header(root, &bytes, size) : kn_json_out_of_memory();
    json_decref(root);
    if (status == KN_OK) return bytes;
    kn_free(bytes);
    return NULL;
}

void kn_safetensors_header_free(kn_safetensors_header *header) {
    kn_free(header->tensors);
    json_decref(header->metadata);
    json_decref(header->parsed);
    *header = (kn_safetensors_header){0};
}

/* With its terminator, so that neighbouring texts cannot trade characters. */
static uLong crc_of_text(uLong crc, const char *text) {
    return crc32_z(crc, (const Bytef *)text, strlen(text) + 1);
}

uint32_t kn_checksum_start(const kn_safetensors_entry *tensor) {
    const char *type = tensor->foreign_type ? tensor->foreign_type : dtype_names[tensor->dtype];
    const uLong crc = crc_of_text(crc_of_text(0, tensor->name), type);
    return (uint32_t)crc32_z(crc, (const Bytef *)tensor->shape.dims,
                             sizeof(int64_t) * tensor->shape.rank);
}

uint32_t kn_checksum_metadata(json_t *metadata) {
    uint32_t sum = 0;
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (strcmp(key, KN_CHECKSUM_KEY) == 0) continue;
        sum += (uint32_t)crc_of_text(crc_of_text(0, key), json_string_value(value));
    }
    return sum;
}

kn_checksum_text kn_describe_checksum(uint32_t checksum) {
    kn_checksum_text result;
    snprintf(result.text, sizeof result.text, "crc32:%08" PRIx32, checksum);
    return result;
}
