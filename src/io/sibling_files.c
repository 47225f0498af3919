/* Guards against path traversal: first by a name's spelling, then by its real path once symbolic
 * links are resolved. */
#include "io/sibling_files.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A blob is named by a hash, the shortest of which is Git's. */
#define MIN_HASH_DIGITS 40

bool kn_stays_inside(const char *path) {
    for (const char *c = path; *c; c++) {
        if ((unsigned char)*c < ' ' || *c == '\\' || *c == '\x7f') return false;
    }
    for (const char *part = path;;) {
        const size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length) return false;
        if (!part[length]) return true;
        part += length + 1;
    }
}

/* All paths here come from realpath, so they start with a slash. The root becomes empty. */
static char *cut_last_part(char *path) {
    char *slash = strrchr(path, '/');
    if (!slash) return path;
    *slash = '\0';
    return slash + 1;
}

static bool lies_in(const char *file, const char *folder) {
    const size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(file, folder, length) == 0 && file[length] == '/';
}

/* The folder of blobs may itself be a link, as to another disk. Then only a blob's name will do. */
static bool is_blob_of(const char *file, const char *owner) {
    char blobs[PATH_MAX], real[PATH_MAX];
    if (snprintf(blobs, sizeof blobs, "%s/blobs", owner) >= PATH_MAX) return false;
    const char *name = strrchr(file, '/') + 1;
    const size_t digits = strspn(name, "0123456789abcdef");
    return lies_in(file, blobs) || (digits >= MIN_HASH_DIGITS && !name[digits] &&
                                    realpath(blobs, real) && lies_in(file, real));
}

/* A snapshot is CACHE/KIND--NAME/snapshots/COMMIT, and `folder` may lie below it. */
static bool is_blob_for(const char *file, char *folder) {
    cut_last_part(folder);
    while (*folder && strcmp(cut_last_part(folder), "snapshots") != 0) continue;
    if (!*folder) return false;
    if (is_blob_of(file, folder)) return true;
    return strstr(cut_last_part(folder), "--") && is_blob_of(file, folder);
}

static bool resolve(const char *origin, const char *name, char real[PATH_MAX]) {
    const char *slash = strrchr(origin, '/');
    char spelt[PATH_MAX];
    errno = ENAMETOOLONG;
    return snprintf(spelt, sizeof spelt, "%.*s%s", slash ? (int)(slash - origin) + 1 : 0, origin,
                    name) < PATH_MAX &&
           realpath(spelt, real);
}

char *kn_path_beside(const char *origin, const char *name) {
    if (!kn_stays_inside(name)) {
        kn_fail(KN_ERROR_FORMAT, "it is outside the model's folder");
        return NULL;
    }
    char file[PATH_MAX], folder[PATH_MAX], target[PATH_MAX];
    if (!resolve(origin, name, file) || !resolve(origin, ".", folder) ||
        !realpath(origin, target)) {
        kn_fail(KN_ERROR_IO, "%s", strerror(errno));
        return NULL;
    }
    cut_last_part(target);
    if (lies_in(file, folder) || lies_in(file, target) || is_blob_for(file, folder))
        return kn_copy_string(file);
    kn_fail(KN_ERROR_FORMAT, "it is a link that leads outside the model's folder");
    return NULL;
}
