/* Reading a zip archive. Entries that are not compressed stay in the file. */
#ifndef KILN_IO_ZIP_READER_H
#define KILN_IO_ZIP_READER_H

#include "io/libzip.h"
#include "io/region.h"

typedef struct kn_archive_entry {
    const char *name;
    uint64_t size;
    uint32_t crc;
    bool is_compressed;
    kn_extent extent; /* once it is known; the archive holds a reference to its region */
} kn_archive_entry;

typedef struct kn_archive {
    kn_archive_entry *entries;
    size_t count;
    uint64_t unpacked_bytes; /* what the entries claim in all, saturating */

    kn_region *file;
    zip_t *zip;
    zip_error_t error;
    size_t position, last_read; /* where libzip reads next, and how much it last read */
    uint64_t allowance;         /* how much more it may read */
} kn_archive;

/* Reads the directory. Close it also after a failure, and do not move it. */
kn_status kn_archive_open(kn_archive *archive, kn_region *file);
void kn_archive_close(kn_archive *archive);

/* An entry's bytes. A compressed one is unpacked now. The CRC is verified if there is one. */
kn_status kn_archive_extent(kn_archive *archive, size_t index, kn_extent *extent);

#endif
