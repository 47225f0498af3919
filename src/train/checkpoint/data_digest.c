/* The digest is a CRC-32 of the names of the fields and classes, then of items in a fixed
 * pseudo-random order. */
#include "train/checkpoint/data_digest.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"
#include "data/dataset.h"
#include "data/random.h"

#include <string.h>
#include <zlib.h>

#define LEAST_ITEMS 64
#define MOST_SECONDS 0.2

typedef struct item_reader {
    const kn_dataset *dataset;
    uint64_t seed;
    void *fields[KN_MAX_FIELDS];
} item_reader;

static uint32_t add_bytes(uint32_t checksum, const void *bytes, size_t size) {
    return (uint32_t)crc32_z(checksum, bytes, size);
}

static uint32_t checksum_of_names(const kn_dataset *dataset) {
    uint32_t checksum = 0;
    for (const kn_field *field = dataset->fields; field < dataset->fields + dataset->field_count;
         field++) {
        checksum = add_bytes(checksum, field->name, strlen(field->name) + 1);
        for (int64_t i = 0; field->names && i < field->name_count; i++)
            checksum = add_bytes(checksum, field->names[i], strlen(field->names[i]) + 1);
    }
    return checksum;
}

static kn_status add_item(const item_reader *reader, int64_t position, uint32_t *checksum) {
    const kn_dataset *dataset = reader->dataset;
    const int64_t index = kn_permuted_index(0, position, dataset->length);
    KN_TRY(kn_dataset_read(dataset, index, reader->seed, reader->fields));
    for (int i = 0; i < dataset->field_count; i++)
        *checksum = add_bytes(*checksum, reader->fields[i], dataset->field_bytes[i]);
    return KN_OK;
}

static kn_status cover_a_moment(const item_reader *reader, kn_data_digest *digest) {
    const double deadline = kn_seconds() + MOST_SECONDS;
    while (digest->items < reader->dataset->length &&
           (digest->items < LEAST_ITEMS || kn_seconds() < deadline)) {
        uint32_t first = digest->checksum, second = digest->checksum;
        kn_status status = add_item(reader, digest->items, &first);
        if (status == KN_OK) status = add_item(reader, digest->items, &second);
        /* Training reports a bad item itself, and the run must resume once that is fixed. */
        if (status != KN_OK) return status == KN_ERROR_MEMORY ? status : KN_OK;
        if (first != second) {
            digest->items = 0;
            break;
        }
        *digest = (kn_data_digest){digest->items + 1, first};
    }
    return KN_OK;
}

kn_status kn_digest_data(const kn_dataset *dataset, uint64_t seed, int64_t items,
                         kn_data_digest *digest) {
    *digest = (kn_data_digest){.checksum = checksum_of_names(dataset)};
    item_reader reader = {.dataset = dataset, .seed = seed};
    kn_status status = KN_OK;
    for (int i = 0; status == KN_OK && i < dataset->field_count; i++) {
        reader.fields[i] = kn_alloc(KN_MAX(dataset->field_bytes[i], 1), 1);
        if (!reader.fields[i]) status = KN_ERROR_MEMORY;
    }
    if (status == KN_OK && items <= 0) status = cover_a_moment(&reader, digest);
    while (status == KN_OK && digest->items < KN_MIN(items, dataset->length))
        status = add_item(&reader, digest->items++, &digest->checksum);
    for (int i = 0; i < dataset->field_count; i++) kn_free(reader.fields[i]);
    return status;
}
