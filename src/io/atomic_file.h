/* Files that appear whole or not at all. Every failure names the path and the system's reason. */
#ifndef KILN_IO_ATOMIC_FILE_H
#define KILN_IO_ATOMIC_FILE_H

#include <kiln/base.h>

/* The process ID, a dash and a serial number follow it. */
#define KN_TEMPORARY_PREFIX ".kiln-tmp-"

/* A file being written under a temporary name beside its target. */
typedef struct kn_atomic_file {
    int descriptor;
    char *path, *temporary; /* NULL unless it is open */
} kn_atomic_file;

/* A link at `path` is followed, and a file that is replaced passes on its permissions. */
kn_status kn_atomic_open(kn_atomic_file *file, const char *path);
kn_status kn_atomic_write(kn_atomic_file *file, const void *data, size_t size);

/* Moves the position of the next write. */
kn_status kn_atomic_seek(kn_atomic_file *file, uint64_t offset);

/* Syncs the file, renames it and syncs its folder. The file is closed, also on failure. */
kn_status kn_atomic_commit(kn_atomic_file *file);

/* Removes the temporary file. Does nothing to one that is zeroed, committed or failed to open. */
void kn_atomic_discard(kn_atomic_file *file);

/* Open, write and commit. */
kn_status kn_write_file_atomically(const char *path, const void *data, size_t size);

/* Makes a rename or removal of `path` durable. */
kn_status kn_sync_parent_folder(const char *path);

/* Whether a file name is that of a temporary file, as a killed process leaves behind. */
bool kn_is_temporary_name(const char *name);

#endif
