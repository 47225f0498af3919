/* The POSIX calls behind listing, reading and renaming the files of a run folder. */
#include "train/run_folder/files.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define CHECKPOINT_PREFIX "step-"
#define CHECKPOINT_SUFFIX ".safetensors"

kn_path kn_path_in(const char *folder, const char *name) {
    kn_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

kn_checkpoint_name kn_name_checkpoint(int64_t updates) {
    kn_checkpoint_name name;
    snprintf(name.text, sizeof name.text,
             KN_CHECKPOINT_FOLDER "/" CHECKPOINT_PREFIX "%08" PRId64 CHECKPOINT_SUFFIX, updates);
    return name;
}

kn_status kn_file_refused(const char *action, const char *path) {
    return kn_fail(KN_ERROR_IO, "cannot %s %s: %s", action, path, strerror(errno));
}

bool kn_name_is_taken(const char *path) {
    struct stat info;
    return lstat(path, &info) == 0;
}

char *kn_read_file_start(const char *path, size_t limit, size_t *size) {
    struct stat info;
    FILE *file = stat(path, &info) == 0 ? fopen(path, "rbe") : NULL;
    if (!file) {
        kn_file_refused("read", path);
        return NULL;
    }
    const size_t wanted = KN_MIN(limit, (size_t)info.st_size);
    char *bytes = kn_alloc(wanted + 1, 1);
    const size_t length = bytes ? fread(bytes, 1, wanted, file) : 0;
    if (ferror(file)) {
        kn_file_refused("read", path);
        kn_free(bytes);
        bytes = NULL;
    }
    fclose(file);
    if (size) *size = length;
    return bytes;
}

/* The number between `prefix` and `suffix` in `name`; -1 if it has another form. */
static int64_t number_in(const char *name, const char *prefix, const char *suffix) {
    const size_t length = strlen(prefix);
    if (strncmp(name, prefix, length) != 0 || !isdigit((unsigned char)name[length])) return -1;
    char *end;
    const long long number = strtoll(name + length, &end, 10);
    return strcmp(end, suffix) == 0 && number < LLONG_MAX ? number : -1;
}

static int compare_numbers(const void *a, const void *b) {
    const int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

kn_status kn_list_numbers(const char *path, const char *prefix, const char *suffix,
                          kn_checkpoint_list *list) {
    DIR *entries = opendir(path);
    if (!entries) return errno == ENOENT ? KN_OK : kn_file_refused("list", path);
    bool stored = true;
    for (const struct dirent *entry; stored && (entry = readdir(entries)) != NULL;) {
        const int64_t number = number_in(entry->d_name, prefix, suffix);
        if (number >= 0) stored = KN_PUSH(*list, number);
    }
    closedir(entries);
    if (list->count > 1) qsort(list->items, list->count, sizeof *list->items, compare_numbers);
    return stored ? KN_OK : KN_ERROR_MEMORY;
}

kn_status kn_list_checkpoints(const char *folder, kn_checkpoint_list *list) {
    KN_TRY(kn_list_numbers(kn_path_in(folder, KN_CHECKPOINT_FOLDER).text, CHECKPOINT_PREFIX,
                           CHECKPOINT_SUFFIX, list));
    /* Someone's "step-5.safetensors" is not a name that Kiln gives. */
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        const int64_t updates = list->items[i];
        if (kept > 0 && list->items[kept - 1] == updates) continue;
        if (kn_name_is_taken(kn_path_in(folder, kn_name_checkpoint(updates).text).text) ||
            errno != ENOENT)
            list->items[kept++] = updates;
    }
    list->count = kept;
    return KN_OK;
}

kn_status kn_set_file_aside(const char *path, const char *suffix) {
    kn_path target;
    snprintf(target.text, sizeof target.text, "%s.%s", path, suffix);
    for (int copy = 2; kn_name_is_taken(target.text); copy++)
        snprintf(target.text, sizeof target.text, "%s.%s-%d", path, suffix, copy);
    if (rename(path, target.text) == 0 || errno == ENOENT) return KN_OK;
    return kn_file_refused("rename", path);
}
