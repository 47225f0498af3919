/* The TensorBoard writer: appends scalars to a new event file, and on resume trims the earlier
 * files of the steps that will be repeated. */
#include <kiln/events.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/optional.h"
#include "base/text.h"
#include "io/atomic_file.h"
#include "io/utf8.h"
#include "train/tensorboard/record.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char name_prefix[] = "events.out.tfevents.", name_suffix[] = ".kiln";

struct kn_events {
    int descriptor;
    off_t size;
    kn_text path;
    int64_t resume_step;
    KN_VECTOR(kn_event_point) written; /* The points at `resume_step` in earlier files. */
};

static double wall_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static kn_status refuse(const char *action, const char *path) {
    return kn_fail(KN_ERROR_IO, "cannot %s %s: %s", action, path, strerror(errno));
}

static kn_status append(kn_events *events, const kn_event_record *record) {
    for (size_t done = 0; done < record->size;) {
        const ssize_t written = pwrite(events->descriptor, record->bytes + done,
                                       record->size - done, events->size + (off_t)done);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) {
            refuse("write", events->path.data);
            /* If this fails too, the next record overwrites the partial one. */
            if (done && ftruncate(events->descriptor, events->size) != 0) errno = 0;
            return KN_ERROR_IO;
        }
        done += (size_t)written;
    }
    events->size += (off_t)record->size;
    return KN_OK;
}

/* TensorBoard reads files in the order of their names. */
static kn_status start_file(kn_events *events, const char *folder) {
    if (mkdir(folder, 0777) != 0 && errno != EEXIST) return refuse("create", folder);
    do {
        kn_text_free(&events->path);
        const long long microseconds = (long long)(wall_time() * 1e6);
        kn_text_append(&events->path, "%s/%s%010lld.%06lld%s", folder, name_prefix,
                       microseconds / 1000000, microseconds % 1000000, name_suffix);
        if (events->path.failed) return KN_ERROR_MEMORY;
        events->descriptor = open(events->path.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (events->descriptor < 0 && errno == EEXIST);
    if (events->descriptor < 0) return refuse("create", events->path.data);
    kn_event_record record;
    kn_event_encode_version(&record, wall_time());
    return append(events, &record);
}

typedef struct trimmed {
    KN_VECTOR(unsigned char) bytes;
    size_t points;
} trimmed;

static kn_status keep_records(kn_events *events, FILE *file, trimmed *kept) {
    kn_event_record record;
    while (kn_event_read(file, &record)) {
        kn_event_point point;
        if (kn_event_decode_point(&record, &point)) {
            if (point.step > events->resume_step) continue;
            if (point.step == events->resume_step && !KN_PUSH(events->written, point)) {
                return KN_ERROR_MEMORY;
            }
            kept->points++;
        }
        for (size_t i = 0; i < record.size; i++) {
            if (!KN_PUSH(kept->bytes, record.bytes[i])) return KN_ERROR_MEMORY;
        }
    }
    return KN_OK;
}

/* TensorBoard's readers differ in how they treat a repeated step, so the old one is removed. */
static kn_status trim_file(kn_events *events, const char *path) {
    struct stat info;
    if (lstat(path, &info) != 0 || !S_ISREG(info.st_mode)) return KN_OK;
    FILE *file = fopen(path, "rbe");
    if (!file) return refuse("open", path);
    trimmed kept = {0};
    kn_status status = keep_records(events, file, &kept);
    if (status == KN_OK && ferror(file)) status = refuse("read", path);
    const bool is_unchanged = ftello(file) == (off_t)kept.bytes.count;
    fclose(file);
    /* A file that does not start with a record is not Kiln's. */
    const bool is_own = status == KN_OK && (kept.bytes.count > 0 || info.st_size == 0);
    if (is_own && !kept.points) {
        status = unlink(path) == 0 ? KN_OK : refuse("remove", path);
    } else if (is_own && !is_unchanged) {
        status = kn_write_file_atomically(path, kept.bytes.items, kept.bytes.count);
    }
    kn_free(kept.bytes.items);
    return status;
}

static bool is_own_name(const char *name) {
    if (strncmp(name, name_prefix, strlen(name_prefix)) != 0) return false;
    const char *time = name + strlen(name_prefix), *suffix = strrchr(name, '.');
    return strcmp(suffix, name_suffix) == 0 && time + strspn(time, "0123456789.") == suffix + 1;
}

static kn_status trim_entry(kn_events *events, const char *folder, const char *name) {
    if (!is_own_name(name)) return KN_OK;
    kn_text path = {0};
    kn_text_append(&path, "%s/%s", folder, name);
    const kn_status status = path.failed ? KN_ERROR_MEMORY : trim_file(events, path.data);
    kn_text_free(&path);
    return status;
}

static kn_status trim_folder(kn_events *events, const char *folder) {
    /* List the names first: during a readdir, a file that is replaced may appear twice. */
    struct dirent **entries;
    const int count = scandir(folder, &entries, NULL, NULL);
    if (count < 0) return errno == ENOENT ? KN_OK : refuse("list", folder);
    kn_status status = KN_OK;
    for (int i = 0; i < count; i++) {
        if (status == KN_OK) status = trim_entry(events, folder, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static void free_events(kn_events *events) {
    if (events->descriptor >= 0) close(events->descriptor);
    kn_text_free(&events->path);
    kn_free(events->written.items);
    kn_free(events);
}

kn_events *kn_events_open(const char *folder, const kn_events_options *options) {
    const bool resumes = options && kn_is_set(options->resume_step);
    const double step = resumes ? options->resume_step.value : -1;
    if (!folder || !(step >= -1 && step <= 0x1p53 && step == floor(step))) {
        kn_fail(KN_ERROR_ARGUMENT, "kn_events_open: %s",
                folder ? "`resume_step` must be a whole number from -1 up" : "the folder is NULL");
        return NULL;
    }
    kn_events *events = kn_alloc(1, sizeof *events);
    if (!events) return NULL;
    events->descriptor = -1;
    events->resume_step = (int64_t)step;
    if ((!resumes || trim_folder(events, folder) == KN_OK) && start_file(events, folder) == KN_OK) {
        return events;
    }
    if (events->descriptor >= 0) unlink(events->path.data);
    free_events(events);
    return NULL;
}

kn_status kn_events_scalar(kn_events *events, const char *tag, int64_t step, double value) {
    if (!events) return kn_fail(KN_ERROR_ARGUMENT, "kn_events_scalar: the writer is NULL");
    /* Protobuf refuses a string that is not UTF-8, and TensorBoard then reads no further. */
    if (!tag || !*tag || strlen(tag) > KN_EVENT_MAX_TAG || !kn_is_utf8(tag)) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_events_scalar: a tag is 1 to %d bytes of UTF-8",
                       KN_EVENT_MAX_TAG);
    }
    if (step < 0) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_events_scalar: the step of '%s' is negative", tag);
    }
    for (size_t i = 0; step == events->resume_step && i < events->written.count; i++) {
        if (strcmp(events->written.items[i].tag, tag) == 0) return KN_OK;
    }
    kn_event_point point = {.step = step};
    memcpy(point.tag, tag, strlen(tag) + 1);
    kn_event_record record;
    kn_event_encode_point(&record, wall_time(), &point, (float)value);
    return append(events, &record);
}

kn_status kn_events_close(kn_events *events) {
    if (!events) return KN_OK;
    const kn_status status =
        fsync(events->descriptor) == 0 ? KN_OK : refuse("sync", events->path.data);
    free_events(events);
    return status;
}
