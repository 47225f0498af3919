/* Bytes that are costly to compute, kept between processes in the folder KILN_CACHE_DIR.
 *
 * Nothing here fails or sets an error: an entry that is missing, damaged or cannot be written is a
 * miss. Any thread and any process may use the folder at any time. The library's version is part
 * of every key; whatever else the value depends on, such as the device, belongs in `key`. */
#ifndef KILN_BASE_SYSTEM_DISK_CACHE_H
#define KILN_BASE_SYSTEM_DISK_CACHE_H

#include <kiln/base.h>

/* The entries that were used longest ago go when the folder holds more. */
#define KN_DISK_CACHE_BYTES ((uint64_t)512 << 20)

/* NULL for a miss; else free it with kn_free. A zero byte follows the value. */
void *kn_disk_cache_read(const char *key, size_t *bytes);
void kn_disk_cache_write(const char *key, const void *value, size_t bytes);

/* Changes when the folder does, and when this process removes entries. A copy of a value that is
 * kept in memory is good as long as this is what it was before the read. */
uint64_t kn_disk_cache_identity(void);

/* Removes the least recently used entries until at most `bytes` are left. */
void kn_disk_cache_trim(uint64_t bytes);

#endif
