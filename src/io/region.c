/* Reads a file with pread, detects by its size and timestamps that another program has overwritten
 * it, and computes CRC-32s on the thread pool. */
#include "io/region.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/thread_pool.h"

#include <errno.h>
#include <fcntl.h>
#include <kiln/settings.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

/* A file of this size is read whole as it is opened. */
#define SMALL_BYTES ((size_t)64 << 10)
#define CRC_STEP_BYTES ((size_t)256 << 10)
#define MAX_READ_BYTES ((size_t)1 << 30)
#define MAX_TICK_MILLISECONDS 10

static kn_status system_failure(void) {
    return kn_fail(errno == ENOMEM ? KN_ERROR_MEMORY : KN_ERROR_IO, "%s", strerror(errno));
}

static kn_status overwritten(void) {
    return kn_fail(KN_ERROR_IO, "the file was overwritten after it was opened; load it again, and "
                                "replace such a file by renaming another to it");
}

static bool same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Waits until any later change to the file is sure to move its timestamps. Linux stamps a write as
 * it begins, and by a clock that ticks only every few milliseconds. */
static void await_quiet(const kn_region *region) {
#ifdef __linux__
    const struct timespec changed = region->opened.st_ctim;
    for (int i = 0; i < MAX_TICK_MILLISECONDS; i++) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME_COARSE, &now);
        if (!same_time(now, changed)) break;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    /* Unlike a read, this waits for a write that is under way. */
    lseek(region->descriptor, 0, SEEK_DATA);
#else
    (void)region;
#endif
}

/* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
static kn_status open_file(kn_region *region, const char *path) {
    region->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (region->descriptor < 0 || fstat(region->descriptor, &region->opened) != 0)
        return system_failure();
    if (!S_ISREG(region->opened.st_mode)) return kn_fail(KN_ERROR_IO, "it is not a regular file");
    region->size = (size_t)region->opened.st_size;
    region->path = kn_copy_string(path);
    if (!region->path) return KN_ERROR_MEMORY;
    if (region->size > SMALL_BYTES) {
        await_quiet(region);
        return KN_OK;
    }
    region->bytes = kn_extent_copy((kn_extent){region, 0, region->size});
    return region->bytes ? kn_region_check(region) : kn_error_status();
}

kn_region *kn_region_open(const char *path) {
    kn_region *region = kn_alloc(1, sizeof *region);
    if (!region) return NULL;
    atomic_init(&region->references, 1);
    if (open_file(region, path) == KN_OK) return region;
    kn_region_release(region);
    return NULL;
}

kn_region *kn_region_new(size_t size) {
    kn_region *region = kn_alloc(1, sizeof *region);
    if (!region) return NULL;
    *region =
        (kn_region){.references = 1, .bytes = kn_alloc(size, 1), .size = size, .descriptor = -1};
    if (region->bytes) return region;
    kn_free(region);
    return NULL;
}

kn_region *kn_region_retain(kn_region *region) {
    atomic_fetch_add_explicit(&region->references, 1, memory_order_relaxed);
    return region;
}

void kn_region_release(kn_region *region) {
    if (!region || atomic_fetch_sub_explicit(&region->references, 1, memory_order_acq_rel) != 1)
        return;
    if (region->descriptor >= 0) close(region->descriptor);
    kn_free(region->bytes);
    kn_free(region->path);
    kn_free(region);
}

static bool same_entry(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_nlink == b->st_nlink &&
           a->st_mode == b->st_mode && a->st_uid == b->st_uid && a->st_gid == b->st_gid;
}

kn_status kn_region_check_since(const kn_region *region, const struct stat *opened) {
    if (region->descriptor < 0) return KN_OK;
    struct stat now;
    if (fstat(region->descriptor, &now) != 0) return system_failure();
    if (now.st_ino != opened->st_ino || now.st_size != opened->st_size ||
        !same_time(now.st_mtim, opened->st_mtim))
        return overwritten();
    /* `cp -p` can restore the mtime, but not the ctime. A new name, link, mode or owner moves the
     * ctime too, and is harmless. */
    if (same_time(now.st_ctim, opened->st_ctim)) return KN_OK;
    return stat(region->path, &now) == 0 && same_entry(&now, opened) ? overwritten() : KN_OK;
}

kn_status kn_region_check(const kn_region *region) {
    return kn_region_check_since(region, &region->opened);
}

kn_status kn_region_outcome(const kn_region *region, kn_status status) {
    KN_TRY(kn_region_check(region));
    return status;
}

/* 0, an errno, or EOF. It leaves no message, so a worker thread may call it. */
static int read_quietly(kn_extent extent, void *bytes) {
    const kn_region *region = extent.region;
    if (region->bytes) {
        if (extent.size) memcpy(bytes, region->bytes + extent.offset, extent.size);
        return 0;
    }
    for (size_t done = 0; done < extent.size;) {
        const ssize_t got =
            pread(region->descriptor, (char *)bytes + done,
                  KN_MIN(extent.size - done, MAX_READ_BYTES), (off_t)(extent.offset + done));
        if (got == 0) return EOF;
        if (got < 0 && errno != EINTR) return errno;
        if (got > 0) done += (size_t)got;
    }
    return 0;
}

static kn_status status_of_read(int reason) {
    if (reason == EOF) return overwritten();
    return reason ? kn_fail(KN_ERROR_IO, "%s", strerror(reason)) : KN_OK;
}

kn_status kn_extent_read(kn_extent extent, void *bytes) {
    return status_of_read(read_quietly(extent, bytes));
}

unsigned char *kn_extent_copy(kn_extent extent) {
    unsigned char *bytes = kn_alloc(extent.size, 1);
    if (!bytes || kn_extent_read(extent, bytes) == KN_OK) return bytes;
    kn_free(bytes);
    return NULL;
}

typedef struct crc_job {
    kn_extent extent;
    unsigned char *pieces; /* one for each thread */
    uint32_t *crcs;        /* one for each step */
    atomic_int reason;     /* for a read that failed */
} crc_job;

static kn_extent step_of(kn_extent extent, size_t index) {
    const size_t done = index * CRC_STEP_BYTES;
    return (kn_extent){extent.region, extent.offset + done,
                       KN_MIN(extent.size - done, CRC_STEP_BYTES)};
}

static void take_crcs(void *context, kn_worker *worker) {
    crc_job *job = context;
    unsigned char *piece = job->pieces + (size_t)worker->index * CRC_STEP_BYTES;
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_extent step = step_of(job->extent, (size_t)task);
        const int reason = read_quietly(step, piece);
        if (reason)
            atomic_store(&job->reason, reason);
        else
            job->crcs[task] = (uint32_t)crc32_z(0, piece, step.size);
    }
}

kn_status kn_extent_crc(kn_extent extent, uint32_t *crc) {
    if (!extent.size) return KN_OK;
    const size_t steps = (extent.size - 1) / CRC_STEP_BYTES + 1,
                 threads = KN_MIN(steps, (size_t)kn_threads());
    crc_job job = {.extent = extent,
                   .pieces = kn_alloc_aligned(threads * step_of(extent, 0).size),
                   .crcs = kn_alloc(steps, sizeof *job.crcs)};
    kn_status status = KN_ERROR_MEMORY;
    if (job.pieces && job.crcs) {
        kn_parallel((int)threads, (int64_t)steps, take_crcs, &job);
        status = status_of_read(atomic_load(&job.reason));
        for (size_t i = 0; i < steps; i++)
            *crc = (uint32_t)crc32_combine(*crc, job.crcs[i], (z_off_t)step_of(extent, i).size);
    }
    kn_free_aligned(job.pieces);
    kn_free(job.crcs);
    return status;
}
