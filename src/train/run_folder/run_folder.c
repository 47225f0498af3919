/* Opens a run folder and writes its files, in an order that lets a killed run resume. ownership.c
 * says which of them may be touched. */
#include "train/run_folder/run_folder.h"

#include "io/atomic_file.h"
#include "train/run_folder/lock.h"
#include "train/run_folder/ownership.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define LOCK_FILE ".lock"
#define NUMBER_MARK "{n}"

/* A temporary name that no process generates. The next run deletes it if it is left behind. */
#define UNLISTED_MODEL_FILE KN_TEMPORARY_PREFIX "0-0"

/* Leaves room in a kn_path for any name below the folder. */
#define NAME_CAPACITY (PATH_MAX - 2 * NAME_MAX)

struct kn_run_folder {
    char name[NAME_CAPACITY];
    const char *config;
    kn_folder_lock lock;
    kn_folder_survey survey;
    int ledger, log, metrics; /* Descriptors, or -1. */
    size_t metrics_length;
};

static const kn_save_options with_checksum = {.checksum = true};

const char *kn_run_folder_name(const kn_run_folder *folder) {
    return folder->name;
}

kn_path kn_run_folder_file(const kn_run_folder *folder, const char *name) {
    return kn_path_in(folder->name, name);
}

kn_path kn_run_folder_checkpoint(const kn_run_folder *folder, int64_t updates) {
    return kn_run_folder_file(folder, kn_name_checkpoint(updates).text);
}

/* Adds a ledger line and fsyncs it, for a file that only the ledger shows to be the run's. */
static kn_status list_file(const kn_run_folder *folder, kn_ledger_line line) {
    if (dprintf(folder->ledger, "%s", line.text) >= 0 && fsync(folder->ledger) == 0) return KN_OK;
    return kn_file_refused("write", kn_run_folder_file(folder, KN_LEDGER_FILE).text);
}

/* Adds a ledger line without fsync, for a file whose content also shows it, unless it is
 * damaged. */
static void mention_file(const kn_run_folder *folder, kn_ledger_line line) {
    dprintf(folder->ledger, "%s", line.text);
}

static kn_status delete_file(const kn_run_folder *folder, const char *name) {
    const kn_path path = kn_run_folder_file(folder, name);
    return unlink(path.text) == 0 || errno == ENOENT ? KN_OK : kn_file_refused("delete", path.text);
}

/* ---- Checkpoints ---- */

kn_status kn_run_folder_save_checkpoint(const kn_run_folder *folder, int64_t updates,
                                        const kn_weights *snapshot) {
    const kn_path path = kn_run_folder_checkpoint(folder, updates);
    bool is_checkpoint;
    KN_TRY(kn_has_checkpoint_header(path.text, &is_checkpoint));
    if (!is_checkpoint && kn_name_is_taken(path.text)) return kn_refuse_foreign_file(path.text);
    KN_TRY(kn_weights_save(snapshot, path.text, &with_checksum));
    mention_file(folder, kn_ledger_wrote(kn_name_checkpoint(updates).text));
    return KN_OK;
}

static kn_status delete_older(const kn_run_folder *folder, const kn_checkpoint_list *list,
                              int64_t keep, int64_t best) {
    if ((int64_t)list->count <= keep) return KN_OK;
    for (size_t i = list->count; i-- > 0;) {
        const kn_checkpoint_name name = kn_name_checkpoint(list->items[i]);
        bool is_checkpoint;
        KN_TRY(
            kn_has_checkpoint_header(kn_run_folder_file(folder, name.text).text, &is_checkpoint));
        if (!is_checkpoint || keep-- > 0 || list->items[i] == best) continue;
        KN_TRY(delete_file(folder, name.text));
        mention_file(folder, kn_ledger_deleted(name.text));
    }
    return KN_OK;
}

kn_status kn_run_folder_prune(const kn_run_folder *folder, int64_t keep, int64_t best) {
    kn_checkpoint_list list = {0};
    kn_status status = kn_list_checkpoints(folder->name, &list);
    if (status == KN_OK) status = delete_older(folder, &list, keep, best);
    kn_free(list.items);
    return status;
}

kn_status kn_run_folder_set_checkpoint_aside(const kn_run_folder *folder, int64_t updates) {
    KN_TRY(kn_set_file_aside(kn_run_folder_checkpoint(folder, updates).text, "damaged"));
    mention_file(folder, kn_ledger_deleted(kn_name_checkpoint(updates).text));
    return KN_OK;
}

/* ---- The model ---- */

static kn_status set_aside(const kn_run_folder *folder, const char *name) {
    return kn_set_file_aside(kn_run_folder_file(folder, name).text, "old");
}

kn_status kn_run_folder_set_results_aside(kn_run_folder *folder, bool *had_model) {
    *had_model = folder->survey.model != KN_FILE_ABSENT;
    if (!*had_model) return KN_OK;
    if (folder->survey.config == KN_FILE_OWN) KN_TRY(set_aside(folder, KN_CONFIG_FILE));
    KN_TRY(set_aside(folder, KN_METRICS_FILE));
    folder->survey.model = KN_FILE_ABSENT;
    return set_aside(folder, KN_MODEL_FILE);
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* Someone may have put a file there while the run went on. */
static kn_status publish_model(const kn_run_folder *folder, const char *unlisted) {
    const kn_path path = kn_run_folder_file(folder, KN_MODEL_FILE);
    struct stat present;
    if (lstat(path.text, &present) == 0) {
        if (folder->survey.model == KN_FILE_ABSENT ||
            !is_same_file(&present, &folder->survey.model_info))
            return kn_refuse_foreign_file(path.text);
        (void)chmod(unlisted, present.st_mode & 0777);
        if (folder->survey.model == KN_FILE_PRESUMED_OWN) KN_TRY(set_aside(folder, KN_MODEL_FILE));
    }
    kn_ledger_line line;
    KN_TRY(kn_ledger_wrote_model(unlisted, &line));
    KN_TRY(list_file(folder, line));
    if (rename(unlisted, path.text) != 0) return kn_file_refused("write", path.text);
    return kn_sync_parent_folder(path.text);
}

kn_status kn_run_folder_save_model(kn_run_folder *folder, const kn_module *model) {
    const kn_path unlisted = kn_run_folder_file(folder, UNLISTED_MODEL_FILE);
    kn_status status = kn_module_save(model, unlisted.text, &with_checksum);
    if (status == KN_OK) status = publish_model(folder, unlisted.text);
    if (status == KN_OK) {
        kn_run_folder_log(folder, KN_MODEL_LOG_LINE);
        return KN_OK;
    }
    unlink(unlisted.text);
    return kn_fail(status, "cannot save " KN_MODEL_FILE ", whose weights are in a checkpoint: %s",
                   kn_error_message());
}

/* ---- Opening ---- */

static kn_status make_folder(const char *path) {
    if (mkdir(path, 0777) == 0) return kn_sync_parent_folder(path);
    const int reason = errno;
    struct stat info;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode)) return KN_OK;
    errno = reason == EEXIST ? ENOTDIR : reason;
    return kn_file_refused("make the folder", path);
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
    const kn_status status = kn_list_numbers(parent.text, stem, "", &used);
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
        if (errno != EEXIST) return kn_file_refused("make the folder", folder->name);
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
    *descriptor = open(path.text, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666);
    return *descriptor >= 0 ? KN_OK : kn_file_refused("write", path.text);
}

static kn_status lock_folder(kn_run_folder *folder) {
    const kn_path path = kn_run_folder_file(folder, LOCK_FILE);
    /* A folder that is refused does not even get the lock's file. */
    if (!kn_name_is_taken(path.text))
        KN_TRY(kn_survey_folder(folder->name, folder->config, &folder->survey));
    if (kn_folder_lock_take(&folder->lock, path.text)) return KN_OK;
    if (errno != EWOULDBLOCK) return kn_file_refused("lock", path.text);
    return kn_fail(KN_ERROR_STATE, "%s is in use by another run", folder->name);
}

static kn_status set_damaged_checkpoints_aside(const kn_run_folder *folder) {
    kn_checkpoint_list list = {0};
    kn_status status = kn_list_checkpoints(folder->name, &list);
    for (size_t i = 0; status == KN_OK && i < list.count; i++)
        status = kn_run_folder_set_checkpoint_aside(folder, list.items[i]);
    kn_free(list.items);
    return status;
}

/* Each file is deleted before those that prove it to be the run's, in case the process is
 * killed. */
static kn_status delete_run(kn_run_folder *folder) {
    if (folder->survey.model == KN_FILE_PRESUMED_OWN) KN_TRY(set_aside(folder, KN_MODEL_FILE));
    if (folder->survey.model == KN_FILE_OWN) KN_TRY(delete_file(folder, KN_MODEL_FILE));
    folder->survey.model = KN_FILE_ABSENT;
    if (folder->survey.config == KN_FILE_OWN) KN_TRY(delete_file(folder, KN_CONFIG_FILE));
    KN_TRY(kn_run_folder_prune(folder, 0, -1));
    KN_TRY(set_damaged_checkpoints_aside(folder));
    KN_TRY(delete_file(folder, KN_METRICS_FILE));
    KN_TRY(delete_file(folder, KN_LOG_FILE));
    return ftruncate(folder->ledger, 0) == 0 ? KN_OK : kn_file_refused("write in", folder->name);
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
    KN_TRY(kn_survey_folder(folder->name, folder->config, &folder->survey));
    /* A run that ended before its first result left nothing that its log does not also hold. */
    if (earlier == KN_REFUSE_RUN && folder->survey.holds_results)
        return kn_fail(KN_ERROR_STATE,
                       "%s holds an earlier run: resume it, overwrite it or choose another folder",
                       folder->name);
    KN_TRY(open_file(folder, KN_LEDGER_FILE, &folder->ledger));
    if (earlier == KN_DELETE_RUN) KN_TRY(delete_run(folder));
    if (lseek(folder->ledger, 0, SEEK_END) == 0)
        KN_TRY(list_file(folder, (kn_ledger_line){KN_LEDGER_HEADING}));
    const kn_path checkpoints = kn_run_folder_file(folder, KN_CHECKPOINT_FOLDER);
    KN_TRY(make_folder(checkpoints.text));
    delete_temporary_files(folder->name);
    delete_temporary_files(checkpoints.text);
    mention_file(folder, kn_ledger_wrote(KN_LOG_FILE));
    return open_file(folder, KN_LOG_FILE, &folder->log);
}

kn_run_folder *kn_run_folder_open(const char *path, kn_earlier_run earlier, const char *config) {
    kn_run_folder *folder = kn_alloc(1, sizeof *folder);
    if (!folder) return NULL;
    folder->config = config;
    folder->ledger = folder->log = folder->metrics = -1;
    if (take_folder(folder, path, earlier) == KN_OK) return folder;
    kn_run_folder_close(folder);
    return NULL;
}

void kn_run_folder_close(kn_run_folder *folder) {
    if (!folder) return;
    if (folder->metrics >= 0) close(folder->metrics);
    if (folder->log >= 0) close(folder->log);
    if (folder->ledger >= 0) close(folder->ledger);
    kn_folder_lock_release(&folder->lock);
    kn_free(folder);
}

/* ---- The log, the config and the metrics ---- */

void kn_run_folder_log(const kn_run_folder *folder, const char *line) {
    if (!folder) return;
    const time_t now = time(NULL);
    struct tm utc;
    char stamp[32] = "";
    if (gmtime_r(&now, &utc)) strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ", &utc);
    dprintf(folder->log, "%s %s\n", stamp, line);
}

static kn_status write_config(const kn_run_folder *folder) {
    /* Without this line, the log's copy of the same settings would claim the file. */
    if (folder->survey.config == KN_FILE_FOREIGN)
        return list_file(folder, (kn_ledger_line){KN_LEDGER_KEPT_CONFIG});
    const size_t size = strlen(folder->config);
    KN_TRY(list_file(folder, kn_ledger_wrote_config(folder->config, size)));
    return kn_write_file_atomically(kn_run_folder_file(folder, KN_CONFIG_FILE).text, folder->config,
                                    size);
}

kn_status kn_run_folder_begin(kn_run_folder *folder, const char *metrics) {
    KN_TRY(write_config(folder));
    folder->metrics_length = strlen(metrics);
    KN_TRY(kn_write_file_atomically(kn_run_folder_file(folder, KN_METRICS_FILE).text, metrics,
                                    folder->metrics_length));
    return open_file(folder, KN_METRICS_FILE, &folder->metrics);
}

kn_status kn_run_folder_update_metrics(kn_run_folder *folder, const char *metrics) {
    const size_t length = strlen(metrics);
    for (size_t done = folder->metrics_length; done < length;) {
        const ssize_t written = write(folder->metrics, metrics + done, length - done);
        if (written >= 0) done += (size_t)written;
        if (written >= 0 || errno == EINTR) continue;
        const kn_status status =
            kn_file_refused("write", kn_run_folder_file(folder, KN_METRICS_FILE).text);
        /* Leave no half line. If that fails too, the next resume rewrites the file. */
        if (ftruncate(folder->metrics, (off_t)folder->metrics_length) != 0)
            folder->metrics_length = done;
        return status;
    }
    folder->metrics_length = length;
    return KN_OK;
}

kn_status kn_run_folder_sync_metrics(const kn_run_folder *folder) {
    if (fsync(folder->metrics) == 0) return KN_OK;
    return kn_file_refused("sync", kn_run_folder_file(folder, KN_METRICS_FILE).text);
}
