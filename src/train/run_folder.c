#include "train/run_folder.h"

#include "base/error.h"
#include "store/atomic_file.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LOG_FILE "experiment.log"
#define METRICS_FILE "metrics.jsonl"
#define LOCK_FILE ".lock"
#define CHECKPOINTS "checkpoints"
#define CHECKPOINT_PREFIX "step-"
#define CHECKPOINT_SUFFIX ".safetensors"
#define NUMBER_MARK "{n}"

/* Leaves room in a kn_path for any name below the folder. */
#define NAME_CAPACITY (PATH_MAX - 2 * NAME_MAX)

struct kn_run_folder {
    char name[NAME_CAPACITY];
    int lock, log, metrics; /* Descriptors, or -1. */
    size_t metrics_length;
};

static kn_status refused(const char *action, const char *path) {
    return kn_fail(KN_ERROR_IO, "cannot %s %s: %s", action, path, strerror(errno));
}

const char *kn_run_folder_name(const kn_run_folder *folder) {
    return folder->name;
}

kn_path kn_run_folder_file(const kn_run_folder *folder, const char *name) {
    kn_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder->name, name);
    return path;
}

kn_path kn_run_folder_checkpoint(const kn_run_folder *folder, int64_t updates) {
    kn_path path;
    snprintf(path.text, sizeof path.text,
             "%s/" CHECKPOINTS "/" CHECKPOINT_PREFIX "%08" PRId64 CHECKPOINT_SUFFIX, folder->name,
             updates);
    return path;
}

/* -1 if it is missing. */
static off_t file_size(const kn_run_folder *folder, const char *name) {
    struct stat info;
    return stat(kn_run_folder_file(folder, name).text, &info) == 0 ? info.st_size : -1;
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

/* The numbers in a folder's names, in rising order. A missing folder has none. */
static kn_status list_numbers(const char *path, const char *prefix, const char *suffix,
                              kn_checkpoint_list *list) {
    DIR *entries = opendir(path);
    if (!entries) return errno == ENOENT ? KN_OK : refused("list", path);
    bool stored = true;
    for (const struct dirent *entry; stored && (entry = readdir(entries)) != NULL;) {
        const int64_t number = number_in(entry->d_name, prefix, suffix);
        if (number >= 0) stored = KN_PUSH(*list, number);
    }
    closedir(entries);
    if (list->count > 1) qsort(list->items, list->count, sizeof *list->items, compare_numbers);
    return stored ? KN_OK : KN_ERROR_MEMORY;
}

kn_status kn_run_folder_list(const kn_run_folder *folder, kn_checkpoint_list *list) {
    KN_TRY(list_numbers(kn_run_folder_file(folder, CHECKPOINTS).text, CHECKPOINT_PREFIX,
                        CHECKPOINT_SUFFIX, list));
    /* Someone's "step-5.safetensors" is not a name that Kiln gives. */
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        const int64_t updates = list->items[i];
        if (kept > 0 && list->items[kept - 1] == updates) continue;
        const bool missing =
            access(kn_run_folder_checkpoint(folder, updates).text, F_OK) != 0 && errno == ENOENT;
        if (!missing) list->items[kept++] = updates;
    }
    list->count = kept;
    return KN_OK;
}

static kn_status delete_file(const char *path) {
    return unlink(path) == 0 || errno == ENOENT ? KN_OK : refused("delete", path);
}

kn_status kn_run_folder_prune(const kn_run_folder *folder, int64_t keep, int64_t best) {
    kn_checkpoint_list list = {0};
    kn_status status = kn_run_folder_list(folder, &list);
    for (int64_t i = 0; status == KN_OK && i < (int64_t)list.count - keep; i++)
        if (list.items[i] != best)
            status = delete_file(kn_run_folder_checkpoint(folder, list.items[i]).text);
    kn_free(list.items);
    return status;
}

kn_status kn_set_file_aside(const char *path, const char *suffix) {
    kn_path target;
    snprintf(target.text, sizeof target.text, "%s.%s", path, suffix);
    for (int copy = 2; access(target.text, F_OK) == 0; copy++)
        snprintf(target.text, sizeof target.text, "%s.%s-%d", path, suffix, copy);
    return rename(path, target.text) == 0 || errno == ENOENT ? KN_OK : refused("rename", path);
}

kn_status kn_run_folder_set_results_aside(const kn_run_folder *folder, bool *had_model) {
    static const char *const results[] = {KN_CONFIG_FILE, METRICS_FILE, KN_MODEL_FILE};
    *had_model = file_size(folder, KN_MODEL_FILE) >= 0;
    for (size_t i = 0; *had_model && i < KN_COUNT_OF(results); i++)
        KN_TRY(kn_set_file_aside(kn_run_folder_file(folder, results[i]).text, "old"));
    return KN_OK;
}

static kn_status make_folder(const char *path) {
    if (mkdir(path, 0777) == 0) return kn_sync_parent_folder(path);
    const int reason = errno;
    struct stat info;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode)) return KN_OK;
    errno = reason == EEXIST ? ENOTDIR : reason;
    return refused("make the folder", path);
}

static kn_status make_parents(char *path) {
    for (char *slash = strchr(path + (*path == '/'), '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        const kn_status status = make_folder(path);
        *slash = '/';
        KN_TRY(status);
    }
    return KN_OK;
}

/* Completes the name with a number, and makes that folder. */
static kn_status make_numbered_folder(kn_run_folder *folder, bool reuse_highest) {
    char *end = folder->name + strlen(folder->name);
    const char *slash = strrchr(folder->name, '/');
    const char *stem = slash ? slash + 1 : folder->name;
    kn_path parent;
    snprintf(parent.text, sizeof parent.text, "%.*s.", (int)(stem - folder->name), folder->name);
    kn_checkpoint_list used = {0};
    const kn_status status = list_numbers(parent.text, stem, "", &used);
    int64_t number = used.count > 0 ? used.items[used.count - 1] : 0;
    kn_free(used.items);
    KN_TRY(status);
    const size_t room = sizeof folder->name - (size_t)(end - folder->name);
    if (reuse_highest) {
        snprintf(end, room, "%" PRId64, KN_MAX(number, 1));
        return make_folder(folder->name);
    }
    /* Another process may take the same number first. */
    for (;;) {
        snprintf(end, room, "%" PRId64, ++number);
        if (mkdir(folder->name, 0777) == 0) return kn_sync_parent_folder(folder->name);
        if (errno != EEXIST) return refused("make the folder", folder->name);
    }
}

static kn_status make_run_folder(kn_run_folder *folder, const char *path, kn_earlier_run earlier) {
    const size_t mark = strlen(NUMBER_MARK), room_for_number = 24;
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    if (length + room_for_number > sizeof folder->name)
        return kn_fail(KN_ERROR_ARGUMENT, "the run folder's path is too long: %zu bytes", length);
    const bool numbered = length >= mark && memcmp(path + length - mark, NUMBER_MARK, mark) == 0;
    memcpy(folder->name, path, numbered ? length - mark : length);
    KN_TRY(make_parents(folder->name));
    return numbered ? make_numbered_folder(folder, earlier == KN_RESUME_RUN)
                    : make_folder(folder->name);
}

static kn_status open_file(const kn_run_folder *folder, const char *name, int *descriptor) {
    const kn_path path = kn_run_folder_file(folder, name);
    *descriptor = open(path.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return *descriptor >= 0 ? KN_OK : refused("write", path.text);
}

/* The system drops the lock with the process, so a killed run leaves none behind. */
static kn_status lock_folder(kn_run_folder *folder) {
    KN_TRY(open_file(folder, LOCK_FILE, &folder->lock));
    if (flock(folder->lock, LOCK_EX | LOCK_NB) == 0) return KN_OK;
    if (errno == EWOULDBLOCK)
        return kn_fail(KN_ERROR_STATE, "%s is in use by another run", folder->name);
    const bool has_no_locks = errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP;
    return has_no_locks ? KN_OK : refused("lock", folder->name);
}

/* A run that ended before its first result left nothing that its log does not also hold. */
static kn_status require_unused(const kn_run_folder *folder) {
    kn_checkpoint_list list = {0};
    const kn_status status = kn_run_folder_list(folder, &list);
    kn_free(list.items);
    KN_TRY(status);
    const bool foreign_config =
        file_size(folder, KN_CONFIG_FILE) >= 0 && file_size(folder, LOG_FILE) < 0;
    if (list.count == 0 && file_size(folder, KN_MODEL_FILE) < 0 &&
        file_size(folder, METRICS_FILE) <= 0 && !foreign_config)
        return KN_OK;
    return kn_fail(KN_ERROR_STATE,
                   "%s holds an earlier run: resume it, overwrite it or choose another folder",
                   folder->name);
}

static kn_status delete_run(const kn_run_folder *folder) {
    static const char *const files[] = {KN_MODEL_FILE, METRICS_FILE, KN_CONFIG_FILE, LOG_FILE};
    KN_TRY(kn_run_folder_prune(folder, 0, -1));
    for (size_t i = 0; i < KN_COUNT_OF(files); i++)
        KN_TRY(delete_file(kn_run_folder_file(folder, files[i]).text));
    return KN_OK;
}

/* What a killed process was writing. */
static void delete_temporary_files(const char *path) {
    DIR *entries = opendir(path);
    if (!entries) return;
    for (const struct dirent *entry; (entry = readdir(entries)) != NULL;)
        if (kn_is_temporary_name(entry->d_name)) unlinkat(dirfd(entries), entry->d_name, 0);
    closedir(entries);
}

static kn_status take_folder(kn_run_folder *folder, const char *path, kn_earlier_run earlier) {
    KN_TRY(make_run_folder(folder, path, earlier));
    KN_TRY(lock_folder(folder));
    if (earlier == KN_REFUSE_RUN) KN_TRY(require_unused(folder));
    if (earlier == KN_DELETE_RUN) KN_TRY(delete_run(folder));
    const kn_path checkpoints = kn_run_folder_file(folder, CHECKPOINTS);
    KN_TRY(make_folder(checkpoints.text));
    delete_temporary_files(folder->name);
    delete_temporary_files(checkpoints.text);
    return open_file(folder, LOG_FILE, &folder->log);
}

kn_run_folder *kn_run_folder_open(const char *path, kn_earlier_run earlier) {
    kn_run_folder *folder = kn_alloc(1, sizeof *folder);
    if (!folder) return NULL;
    folder->lock = folder->log = folder->metrics = -1;
    if (take_folder(folder, path, earlier) == KN_OK) return folder;
    kn_run_folder_close(folder);
    return NULL;
}

void kn_run_folder_close(kn_run_folder *folder) {
    if (!folder) return;
    if (folder->metrics >= 0) close(folder->metrics);
    if (folder->log >= 0) close(folder->log);
    if (folder->lock >= 0) close(folder->lock);
    kn_free(folder);
}

void kn_run_folder_log(const kn_run_folder *folder, const char *line) {
    if (!folder) return;
    const time_t now = time(NULL);
    struct tm utc;
    char stamp[32] = "";
    if (gmtime_r(&now, &utc)) strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ", &utc);
    dprintf(folder->log, "%s %s\n", stamp, line);
}

kn_status kn_run_folder_begin(kn_run_folder *folder, const char *config, const char *metrics) {
    KN_TRY(kn_write_file_atomically(kn_run_folder_file(folder, KN_CONFIG_FILE).text, config,
                                    strlen(config)));
    folder->metrics_length = strlen(metrics);
    KN_TRY(kn_write_file_atomically(kn_run_folder_file(folder, METRICS_FILE).text, metrics,
                                    folder->metrics_length));
    return open_file(folder, METRICS_FILE, &folder->metrics);
}

kn_status kn_run_folder_update_metrics(kn_run_folder *folder, const char *metrics) {
    const size_t length = strlen(metrics);
    for (size_t done = folder->metrics_length; done < length;) {
        const ssize_t written = write(folder->metrics, metrics + done, length - done);
        if (written >= 0) done += (size_t)written;
        if (written >= 0 || errno == EINTR) continue;
        const kn_status status = refused("write", kn_run_folder_file(folder, METRICS_FILE).text);
        /* Leave no half line. If that fails too, the next resume rewrites the file. */
        if (ftruncate(folder->metrics, (off_t)folder->metrics_length) != 0)
            folder->metrics_length = done;
        return status;
    }
    folder->metrics_length = length;
    return KN_OK;
}
