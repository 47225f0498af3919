/* Writes to a temporary file in the target's folder, syncs it and renames it over the target, so a
 * crash leaves either the old file or the new one. */
#include "io/atomic_file.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_NAME_ATTEMPTS 1000
#define MAX_WRITE_BYTES ((size_t)1 << 30)

static kn_status cannot_write(const char *path, int reason) {
    kn_fail(KN_ERROR_IO, "cannot write %s: %s", path, strerror(reason));
    return KN_ERROR_IO;
}

/* The length of the path up to and with its last slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static kn_status create_temporary(kn_atomic_file *file) {
    static atomic_uint serial;
    int reason = EEXIST;
    for (int attempt = 0; attempt < MAX_NAME_ATTEMPTS && reason == EEXIST; attempt++) {
        kn_text name = {0};
        kn_text_append(&name, "%.*s" KN_TEMPORARY_PREFIX "%ld-%u", folder_length(file->path),
                       file->path, (long)getpid(), atomic_fetch_add(&serial, 1));
        if (name.failed) {
            kn_text_free(&name);
            return KN_ERROR_MEMORY;
        }
        /* Not mkstemp: it would ignore the umask and make the file private. */
        file->descriptor = open(name.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file->descriptor >= 0) {
            file->temporary = name.data;
            return KN_OK;
        }
        reason = errno;
        kn_text_free(&name);
    }
    return cannot_write(file->path, reason);
}

kn_status kn_atomic_open(kn_atomic_file *file, const char *path) {
    *file = (kn_atomic_file){.descriptor = -1};
    if (!path || !*path) return cannot_write("a file without a path", EINVAL);

    struct stat old;
    const bool exists = lstat(path, &old) == 0;
    char resolved[PATH_MAX];
    if (exists && S_ISLNK(old.st_mode)) {
        if (!realpath(path, resolved) || stat(resolved, &old) != 0) {
            return cannot_write(path, errno);
        }
        path = resolved;
    }
    if (exists && S_ISDIR(old.st_mode)) return cannot_write(path, EISDIR);
    /* A rename would replace a device or a pipe instead of writing to it. */
    if (exists && !S_ISREG(old.st_mode)) return cannot_write(path, ENOTSUP);

    file->path = kn_copy_string(path);
    const kn_status status = file->path ? create_temporary(file) : KN_ERROR_MEMORY;
    if (status != KN_OK) {
        kn_atomic_discard(file);
        return status;
    }
    /* Some file systems have no permissions, which is no reason to lose the data. */
    if (exists) (void)fchmod(file->descriptor, old.st_mode & 0777);
    return KN_OK;
}

kn_status kn_atomic_write(kn_atomic_file *file, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(file->descriptor, (const char *)data + done,
                                      KN_MIN(size - done, MAX_WRITE_BYTES));
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) return cannot_write(file->path, written < 0 ? errno : EIO);
        done += (size_t)written;
    }
    return KN_OK;
}

kn_status kn_atomic_seek(kn_atomic_file *file, uint64_t offset) {
    if (lseek(file->descriptor, (off_t)offset, SEEK_SET) >= 0) return KN_OK;
    return cannot_write(file->path, errno);
}

static kn_status publish(kn_atomic_file *file) {
    if (fsync(file->descriptor) != 0) return cannot_write(file->path, errno);
    const int closed = close(file->descriptor);
    file->descriptor = -1;
    if (closed != 0 || rename(file->temporary, file->path) != 0) {
        return cannot_write(file->path, errno);
    }
    kn_free(file->temporary);
    file->temporary = NULL;
    return kn_sync_parent_folder(file->path);
}

kn_status kn_atomic_commit(kn_atomic_file *file) {
    const kn_status status = publish(file);
    kn_atomic_discard(file);
    return status;
}

void kn_atomic_discard(kn_atomic_file *file) {
    if (file->temporary) {
        if (file->descriptor >= 0) close(file->descriptor);
        unlink(file->temporary);
    }
    kn_free(file->temporary);
    kn_free(file->path);
    *file = (kn_atomic_file){.descriptor = -1};
}

kn_status kn_write_file_atomically(const char *path, const void *data, size_t size) {
    kn_atomic_file file;
    KN_TRY(kn_atomic_open(&file, path));
    const kn_status status = kn_atomic_write(&file, data, size);
    if (status == KN_OK) return kn_atomic_commit(&file);
    kn_atomic_discard(&file);
    return status;
}

kn_status kn_sync_parent_folder(const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    const int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const int reason = descriptor >= 0 && fsync(descriptor) == 0 ? 0 : errno;
    if (descriptor >= 0) close(descriptor);
    /* A folder may be writable but not readable, and some file systems cannot sync one. */
    if (reason == 0 || reason == EACCES || reason == EINVAL || reason == ENOTSUP) return KN_OK;
    return kn_fail(KN_ERROR_IO, "cannot sync the folder of %s: %s", path, strerror(reason));
}

bool kn_is_temporary_name(const char *name) {
    int length = 0;
    sscanf(name, KN_TEMPORARY_PREFIX "%*[0-9]-%*[0-9]%n", &length);
    return length > 0 && name[length] == '\0';
}
