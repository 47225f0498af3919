/* Random access to the bytes of a weight or model file. A region is a reference-counted open file,
 * or the memory that a compressed entry was inflated into. It is never mmap'ed, since touching a
 * page that another program has truncated raises SIGBUS. Messages give the reason, but not the
 * path. */
#ifndef KILN_IO_REGION_H
#define KILN_IO_REGION_H

#include <kiln/base.h>
#include <stdatomic.h>
#include <sys/stat.h>

typedef struct kn_region {
    atomic_int references;
    unsigned char *bytes; /* NULL for a file, unless it is small */
    size_t size;
    int descriptor; /* -1 for memory */
    char *path;
    struct stat opened;
} kn_region;

/* A byte range of a region. It holds no reference. */
typedef struct kn_extent {
    kn_region *region;
    size_t offset, size;
} kn_extent;

/* Both give one reference, or NULL. Only a new region may be written. Anything but a regular file
 * is KN_ERROR_IO. */
kn_region *kn_region_open(const char *path);
kn_region *kn_region_new(size_t size);

kn_region *kn_region_retain(kn_region *region);
void kn_region_release(kn_region *region);

/* Fails if the file was written since it was opened, so it vouches for every read before it. */
kn_status kn_region_check(const kn_region *region);

/* The same, counted from an earlier opening of its path. */
kn_status kn_region_check_since(const kn_region *region, const struct stat *opened);

/* Ends the reading of a region: `status`, unless the file has changed, which explains any other
 * failure too. */
kn_status kn_region_outcome(const kn_region *region, kn_status status);

kn_status kn_extent_read(kn_extent extent, void *bytes);

/* The bytes in memory from kn_alloc, or NULL. */
unsigned char *kn_extent_copy(kn_extent extent);

/* Continues a CRC-32 over the extent. */
kn_status kn_extent_crc(kn_extent extent, uint32_t *crc);

#endif
