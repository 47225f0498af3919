/* The file is created on first use and unlinked at once, so it vanishes with the process. If it
 * cannot be created or written, saving fails without setting an error. */
#include "weights/undo_file.h"

#include "base/error.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Unlike /tmp, it is on a disk wherever there is one. */
#define DEFAULT_FOLDER "/var/tmp"

static FILE *open_nameless(void) {
    const char *folder = getenv("TMPDIR");
    char path[KN_PATH_CAPACITY];
    snprintf(path, sizeof path, "%s/.kiln-tmp-XXXXXX", folder && *folder ? folder : DEFAULT_FOLDER);
    const int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0) return NULL;
    unlink(path);
    FILE *stream = fdopen(descriptor, "w+b");
    if (!stream) close(descriptor);
    if (stream) setvbuf(stream, NULL, _IONBF, 0);
    return stream;
}

static bool save(kn_undo_log *log, const void *data, size_t size, uint64_t *place) {
    kn_undo_file *file = (kn_undo_file *)log;
    if (file->is_full) return false;
    if (!file->stream) file->stream = open_nameless();
    /* Passing this limit is a signal. */
    struct rlimit limit;
    file->is_full = !file->stream || getrlimit(RLIMIT_FSIZE, &limit) != 0 ||
                    file->size + size > limit.rlim_cur ||
                    fwrite(data, 1, size, file->stream) != size;
    *place = file->size;
    file->size += size;
    return !file->is_full;
}

static kn_status restore(kn_undo_log *log, void *data, size_t size, uint64_t place) {
    const kn_undo_file *file = (const kn_undo_file *)log;
    if (fseeko(file->stream, (off_t)place, SEEK_SET) == 0 &&
        fread(data, 1, size, file->stream) == size)
        return KN_OK;
    return kn_fail(KN_ERROR_IO,
                   "the initial values are lost too, since a temporary file failed: %s",
                   strerror(errno));
}

kn_undo_file kn_undo_file_new(void) {
    return (kn_undo_file){.log = {save, restore}};
}

void kn_undo_file_close(const kn_undo_file *file) {
    if (file->stream) fclose(file->stream);
}
