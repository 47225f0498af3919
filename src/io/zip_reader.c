/* libzip parses the archive through a callback that limits how much it may read, so a hostile
 * directory or overlapping entries cannot cost unbounded time. */
#include "io/zip_reader.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/escape.h"

#include <string.h>

#define MAX_DIRECTORY_BYTES (16 << 20)

static zip_int64_t read_file(kn_archive *archive, void *data, uint64_t length) {
    const kn_extent extent = {archive->file, archive->position,
                              KN_MIN(length, archive->file->size - archive->position)};
    if (extent.size > archive->allowance) archive->allowance = 0;
    if (extent.size > archive->allowance || kn_extent_read(extent, data) != KN_OK) {
        archive->error.zip_err = ZIP_ER_INCONS;
        return -1;
    }
    archive->last_read = extent.size;
    archive->position += extent.size;
    archive->allowance -= extent.size;
    return (zip_int64_t)extent.size;
}

static zip_int64_t serve(void *user, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    kn_archive *archive = user;
    const size_t size = archive->file->size;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_STAT: return kn_zip_state_size(data, size);
    case ZIP_SOURCE_READ: return read_file(archive, data, length);
    case ZIP_SOURCE_TELL: return (zip_int64_t)archive->position;
    case ZIP_SOURCE_ERROR: return kn_zip.error_to_data(&archive->error, data, length);
    case ZIP_SOURCE_SEEK: {
        const zip_int64_t position = kn_zip.source_seek_compute_offset(
            archive->position, size, data, length, &archive->error);
        if (position < 0) return -1;
        archive->position = (size_t)position;
        return 0;
    }
    default: return 0;
    }
}

static kn_status damaged(const kn_archive_entry *entry, const char *reason) {
    return kn_fail(KN_ERROR_FORMAT, "the archive's entry \"%s\" is damaged: %s",
                   KN_PRINTABLE(entry->name), reason);
}

static kn_status list_entry(kn_archive *archive, size_t index) {
    zip_stat_t facts;
    if (kn_zip.stat_index(archive->zip, index, ZIP_FL_ENC_RAW, &facts) != 0 || !facts.name)
        return kn_fail(KN_ERROR_FORMAT, "the zip archive's directory is damaged");
    kn_archive_entry *entry = &archive->entries[index];
    *entry = (kn_archive_entry){.name = facts.name,
                                .size = facts.size,
                                .crc = facts.crc,
                                .is_compressed = facts.comp_method != ZIP_CM_STORE};
    if (facts.encryption_method != ZIP_EM_NONE ||
        (entry->is_compressed && facts.comp_method != ZIP_CM_DEFLATE)) {
        return kn_fail(
            KN_ERROR_UNSUPPORTED,
            "the archive's entry \"%s\" is encrypted, or compressed other than by deflate",
            KN_PRINTABLE(entry->name));
    }
    if (facts.comp_size > archive->file->size ||
        (!entry->is_compressed && facts.comp_size != facts.size))
        return damaged(entry, "its size is impossible");
    archive->unpacked_bytes += KN_MIN(facts.size, UINT64_MAX - archive->unpacked_bytes);
    return KN_OK;
}

kn_status kn_archive_open(kn_archive *archive, kn_region *file) {
    *archive = (kn_archive){.file = file, .allowance = MAX_DIRECTORY_BYTES};
    archive->zip = kn_zip_open(serve, archive, ZIP_RDONLY);
    if (!archive->zip && !archive->allowance)
        return kn_fail(KN_ERROR_FORMAT, "its zip directory has over %d bytes", MAX_DIRECTORY_BYTES);
    if (!archive->zip) return kn_error_status();
    /* Entries that overlap could have the same bytes unpacked over and over. */
    const size_t count = (size_t)kn_zip.get_num_entries(archive->zip, 0);
    archive->allowance = 2 * (uint64_t)file->size + MAX_DIRECTORY_BYTES;
    archive->entries = kn_alloc(count, sizeof *archive->entries);
    if (!archive->entries) return KN_ERROR_MEMORY;
    archive->count = count;
    for (size_t i = 0; i < count; i++) KN_TRY(list_entry(archive, i));
    return KN_OK;
}

void kn_archive_close(kn_archive *archive) {
    for (size_t i = 0; i < archive->count; i++)
        kn_region_release(archive->entries[i].extent.region);
    kn_free(archive->entries);
    if (archive->zip) kn_zip.discard(archive->zip);
}

static kn_status unpack(kn_archive_entry *entry, zip_file_t *file) {
    kn_region *region = kn_region_new(entry->size);
    if (!region) return KN_ERROR_MEMORY;
    entry->extent = (kn_extent){region, 0, region->size};
    /* Reading past the end makes libzip compare the CRC. */
    char extra;
    zip_int64_t got = kn_zip.fread(file, region->bytes, region->size);
    const bool is_full = got == (zip_int64_t)region->size;
    if (is_full) got = kn_zip.fread(file, &extra, 1);
    if (got < 0) return damaged(entry, kn_zip.file_strerror(file));
    return is_full && got == 0 ? KN_OK : damaged(entry, "it does not have the size that it claims");
}

/* libzip does not tell where an entry starts, but shows it by fetching the first byte. */
static kn_status locate(kn_archive *archive, kn_archive_entry *entry, zip_file_t *file) {
    char first;
    archive->last_read = 0;
    if (kn_zip.fread(file, &first, 1) != 1 || archive->last_read != 1 ||
        archive->position > archive->file->size ||
        entry->size > archive->file->size - (archive->position - 1)) {
        return damaged(entry, "it lies beyond the end of the file");
    }
    entry->extent =
        (kn_extent){kn_region_retain(archive->file), archive->position - 1, entry->size};
    return KN_OK;
}

kn_status kn_archive_extent(kn_archive *archive, size_t index, kn_extent *extent) {
    kn_archive_entry *entry = &archive->entries[index];
    if (!entry->extent.region) {
        const bool is_in_place = !entry->is_compressed && entry->size;
        zip_file_t *file = kn_zip.fopen_index(archive->zip, index, 0);
        if (!file) return damaged(entry, kn_zip.strerror(archive->zip));
        const kn_status status = is_in_place ? locate(archive, entry, file) : unpack(entry, file);
        kn_zip.fclose(file);
        KN_TRY(status);
        /* PyTorch can be told to write 0 in place of each CRC. */
        if (is_in_place && entry->crc) {
            uint32_t crc = 0;
            KN_TRY(kn_extent_crc(entry->extent, &crc));
            if (crc != entry->crc) return damaged(entry, "it does not match its CRC");
        }
    }
    *extent = entry->extent;
    return KN_OK;
}
