/* Sequential reads go through zlib, which inflates gzip data and passes any other through. Also
 * builds the paths of a data set's files. */
#include "io/input.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_BYTES ((size_t)1 << 18)

kn_status kn_fail_errno(const char *action, const char *path) {
    return kn_fail(KN_ERROR_IO, "cannot %s %s: %s", action, path, strerror(errno));
}

char *kn_join_path(const char *folder, const char *name, const char *suffix) {
    if (!folder || !folder[0]) {
        kn_fail(KN_ERROR_ARGUMENT, "no folder is given for %s", name);
        return NULL;
    }
    const size_t length = strlen(folder), size = length + strlen(name) + strlen(suffix) + 2;
    char *path = kn_alloc(size, 1);
    const char *slash = folder[length - 1] == '/' ? "" : "/";
    if (path) snprintf(path, size, "%s%s%s%s", folder, slash, name, suffix);
    return path;
}

char *kn_find_data_file(const char *folder, const char *name) {
    char *path = kn_join_path(folder, name, ".gz");
    if (!path) return NULL;
    char *dot = strrchr(path, '.');
    *dot = '\0';
    if (access(path, F_OK) == 0) return path;
    *dot = '.';
    if (access(path, F_OK) == 0) return path;
    kn_fail(KN_ERROR_IO, "cannot find %s, with or without .gz, in %s: %s", name, folder,
            strerror(errno));
    kn_free(path);
    return NULL;
}

kn_status kn_input_open(kn_input *input, const char *path) {
    *input = (kn_input){.path = path, .size_on_disk = -1};
    if (!path) return kn_fail(KN_ERROR_ARGUMENT, "the path of a data file is NULL");
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return kn_fail_errno("open", path);
    struct stat facts;
    if (fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode)) {
        input->size_on_disk = facts.st_size;
    }
    input->file = gzdopen(descriptor, "rb");
    if (input->file) return KN_OK;
    close(descriptor);
    return kn_fail(KN_ERROR_MEMORY, "%s: out of host memory", path);
}

void kn_input_close(kn_input *input) {
    if (input->file) gzclose(input->file);
    input->file = NULL;
}

kn_status kn_input_read(kn_input *input, void *data, size_t size, size_t *got) {
    *got = gzfread(data, 1, size, input->file);
    int code;
    gzerror(input->file, &code);
    if (code == Z_OK) return KN_OK;
    if (code == Z_ERRNO) return kn_fail_errno("read", input->path);
    if (code == Z_MEM_ERROR) return kn_fail(KN_ERROR_MEMORY, "%s: out of host memory", input->path);
    return kn_fail(KN_ERROR_FORMAT, "%s: the gzip data is %s", input->path,
                   code == Z_BUF_ERROR ? "cut short" : "damaged");
}

kn_status kn_input_read_header(kn_input *input, void *data, size_t size, const char *kind) {
    size_t got;
    KN_TRY(kn_input_read(input, data, size, &got));
    if (got == size) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "%s: too short for the header of %s", input->path, kind);
}

/* To the end of the file, or until more than `limit` bytes have come. */
static kn_status read_rest(kn_input *input, size_t limit, kn_bytes *content) {
    KN_VECTOR(char) buffer = {0};
    const bool size_known = input->size_on_disk >= 0 && gzdirect(input->file);
    size_t wanted = size_known ? KN_MIN((size_t)input->size_on_disk, limit) + 1 : READ_BYTES;
    for (;; wanted = READ_BYTES) {
        size_t got = 0;
        const kn_status status =
            KN_RESERVE(buffer, buffer.count + wanted + 1)
                ? kn_input_read(input, buffer.items + buffer.count, wanted, &got)
                : KN_ERROR_MEMORY;
        if (status != KN_OK) {
            kn_free(buffer.items);
            return status;
        }
        buffer.count += got;
        if (got < wanted || buffer.count > limit) break;
    }
    buffer.items[buffer.count] = '\0';
    *content = (kn_bytes){buffer.items, buffer.count};
    return KN_OK;
}

static kn_status check_body_size(const kn_input *input, size_t found, size_t promised) {
    if (found == promised) return KN_OK;
    if (found > promised) {
        return kn_fail(KN_ERROR_FORMAT,
                       "%s: holds more than the %zu bytes of data that its header "
                       "promises",
                       input->path, promised);
    }
    return kn_fail(KN_ERROR_FORMAT,
                   "%s: cut short: its header promises %zu bytes of data, but %zu "
                   "follow",
                   input->path, promised, found);
}

kn_status kn_input_read_body(kn_input *input, size_t size, kn_bytes *body) {
    *body = (kn_bytes){0};
    if (input->size_on_disk >= 0 && gzdirect(input->file)) {
        KN_TRY(check_body_size(input, (size_t)(input->size_on_disk - gztell(input->file)), size));
    }
    KN_TRY(read_rest(input, size, body));
    const kn_status status = check_body_size(input, body->size, size);
    if (status != KN_OK) {
        kn_free(body->data);
        *body = (kn_bytes){0};
    }
    return status;
}

kn_status kn_read_whole_file(const char *path, kn_bytes *content) {
    *content = (kn_bytes){0};
    kn_input input;
    kn_status status = kn_input_open(&input, path);
    if (status == KN_OK) status = read_rest(&input, SIZE_MAX / 2, content);
    kn_input_close(&input);
    return status;
}
