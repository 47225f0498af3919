/* A file holds a header, the whole key and the value. It appears in one rename. */
#include "base/system/disk_cache.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/settings.h"
#include "base/threads.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".kiln-cache"
#define NAME_CAPACITY 64
#define PATH_CAPACITY (PATH_MAX + NAME_CAPACITY)

typedef struct header {
    uint64_t key_bytes, value_bytes, checksum;
} header;

static kn_mutex lock = KN_MUTEX_INIT;
static char chosen_folder[PATH_MAX];
static bool is_chosen;
static atomic_uint changes;

kn_status kn_set_cache_dir(const char *folder) {
    if (folder && strlen(folder) >= sizeof chosen_folder)
        return kn_fail(KN_ERROR_ARGUMENT, "kn_set_cache_dir: the path is too long");
    kn_mutex_lock(&lock);
    changes++;
    is_chosen = folder != NULL;
    snprintf(chosen_folder, sizeof chosen_folder, "%s", folder ? folder : "");
    kn_mutex_unlock(&lock);
    return KN_OK;
}

static bool find_folder(char folder[PATH_MAX]) {
    const char *given = getenv("KILN_CACHE_DIR"), *caches = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    int length = 0;
    kn_mutex_lock(&lock);
    if (is_chosen || given)
        length = snprintf(folder, PATH_MAX, "%s", is_chosen ? chosen_folder : given);
    else if (caches && *caches == '/')
        length = snprintf(folder, PATH_MAX, "%s/kiln", caches);
    else if (home && *home)
        length = snprintf(folder, PATH_MAX, "%s/.cache/kiln", home);
    kn_mutex_unlock(&lock);
    return length > 0 && length < PATH_MAX;
}

uint64_t kn_disk_cache_identity(void) {
    char folder[PATH_MAX];
    const size_t length = find_folder(folder) ? strlen(folder) : 0;
    return kn_hash_text(kn_hash_word(1, changes), folder, length);
}

static uint64_t key_hash(const char *key) {
    return kn_hash_text(kn_hash_text(0, KN_VERSION, sizeof KN_VERSION), key, strlen(key));
}

static void path_of(char path[PATH_CAPACITY], const char *folder, uint64_t hash) {
    snprintf(path, PATH_CAPACITY, "%s/%016llx" SUFFIX, folder, (unsigned long long)hash);
}

static char *read_entry(int file, const char *key, uint64_t hash, size_t *bytes) {
    header head;
    struct stat status;
    const size_t key_bytes = strlen(key);
    if (fstat(file, &status) != 0 || read(file, &head, sizeof head) != sizeof head ||
        head.key_bytes != key_bytes || head.value_bytes > KN_DISK_CACHE_BYTES ||
        (uint64_t)status.st_size != sizeof head + key_bytes + head.value_bytes) {
        return NULL;
    }
    const size_t total = key_bytes + (size_t)head.value_bytes;
    char *data = kn_alloc_quietly(total + 1, 1);
    if (!data || read(file, data, total) != (ssize_t)total || memcmp(data, key, key_bytes) != 0 ||
        kn_hash_text(hash, data + key_bytes, total - key_bytes) != head.checksum) {
        kn_free(data);
        return NULL;
    }
    *bytes = total - key_bytes;
    memmove(data, data + key_bytes, *bytes);
    data[*bytes] = '\0';
    return data;
}

void *kn_disk_cache_read(const char *key, size_t *bytes) {
    char folder[PATH_MAX], path[PATH_CAPACITY];
    if (!find_folder(folder)) return NULL;
    const uint64_t hash = key_hash(key);
    path_of(path, folder, hash);
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return NULL;
    char *value = read_entry(file, key, hash, bytes);
    if (value) futimens(file, NULL);
    close(file);
    return value;
}

typedef struct listed_file {
    char name[NAME_CAPACITY];
    double used_at;
    uint64_t bytes;
} listed_file;

static int newest_first(const void *left, const void *right) {
    const double a = ((const listed_file *)left)->used_at,
                 b = ((const listed_file *)right)->used_at;
    return (a < b) - (a > b);
}

/* Files that a killed writer left behind have the suffix too, so they age and go like the rest. */
static int is_ours(const struct dirent *entry) {
    return strstr(entry->d_name, SUFFIX) && strlen(entry->d_name) < NAME_CAPACITY;
}

void kn_disk_cache_trim(uint64_t bytes) {
    char folder[PATH_MAX];
    struct dirent **entries = NULL;
    const int count = find_folder(folder) ? scandir(folder, &entries, is_ours, NULL) : -1;
    if (count < 0) return;
    const int directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    listed_file *files = calloc((size_t)count + 1, sizeof *files);
    size_t listed = 0;
    for (int i = 0; i < count; i++) {
        struct stat status;
        if (files && directory >= 0 && fstatat(directory, entries[i]->d_name, &status, 0) == 0) {
            listed_file *file = &files[listed++];
            memcpy(file->name, entries[i]->d_name, strlen(entries[i]->d_name));
            file->used_at = (double)status.st_mtime;
            file->bytes = (uint64_t)status.st_size;
        }
        free(entries[i]);
    }
    free((void *)entries);
    if (listed) qsort(files, listed, sizeof *files, newest_first);
    uint64_t total = 0;
    for (size_t i = 0; i < listed; i++) {
        total += files[i].bytes;
        if (total > bytes) unlinkat(directory, files[i].name, 0);
    }
    if (total > bytes) changes++;
    free(files);
    if (directory >= 0) close(directory);
}

static void make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }
}

static bool write_all(int file, const void *data, size_t bytes) {
    return write(file, data, bytes) == (ssize_t)bytes;
}

void kn_disk_cache_write(const char *key, const void *value, size_t bytes) {
    char folder[PATH_MAX], path[PATH_CAPACITY], temporary[PATH_CAPACITY + 8];
    if (!find_folder(folder)) return;
    const uint64_t hash = key_hash(key);
    path_of(path, folder, hash);
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    make_folders(temporary);
    const int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0) {
        kn_log_line(KN_LOG_WARNING, "cannot write to the cache folder %s", folder);
        return;
    }
    const header head = {strlen(key), bytes, kn_hash_text(hash, value, bytes)};
    const bool is_whole = write_all(file, &head, sizeof head) &&
                          write_all(file, key, (size_t)head.key_bytes) &&
                          write_all(file, value, bytes);
    if (close(file) != 0 || !is_whole || rename(temporary, path) != 0) unlink(temporary);

    /* Listing the folder is slow, so only a process's first write and every 1024th do it. */
    static atomic_uint writes;
    if (atomic_fetch_add(&writes, 1) % 1024 == 0) kn_disk_cache_trim(KN_DISK_CACHE_BYTES);
}
