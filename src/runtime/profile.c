#include "runtime/profile.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/system.h"
#include "graph/origin.h"
#include "runtime/trace.h"

#include <stdlib.h>

#define MAX_ROWS 8192

typedef struct table_row {
    uint64_t hash;
    kn_kernel_profile totals;
} table_row;

static kn_once environment_once = KN_ONCE_INIT;
static kn_error *environment_error;
static atomic_bool is_profiling, is_tracing;

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;
static KN_VECTOR(table_row) table;
static size_t latest_row;
static kn_trace trace;

static void print_at_exit(void) {
    kn_profile_print(stderr, kn_profile_rows_at_exit());
}

static void read_environment(void) {
    const char *path = getenv("KILN_TRACE");
    if (path && *path && kn_trace_open(&trace, path) != KN_OK)
        environment_error = kn_error_capture();
    is_tracing = trace.file != NULL;
    is_profiling = kn_profile_rows_at_exit() && atexit(print_at_exit) == 0;
}

kn_status kn_profile_status(void) {
    kn_call_once(&environment_once, read_environment);
    return environment_error ? kn_error_raise(environment_error) : KN_OK;
}

bool kn_times_kernels(void) {
    kn_call_once(&environment_once, read_environment);
    return is_profiling || is_tracing;
}

void kn_set_profiling(bool enabled) {
    kn_call_once(&environment_once, read_environment);
    is_profiling = enabled;
}

kn_status kn_set_trace(const char *path) {
    kn_call_once(&environment_once, read_environment);
    kn_mutex_lock(&lock);
    kn_status status = kn_trace_close(&trace);
    if (path && status == KN_OK) status = kn_trace_open(&trace, path);
    is_tracing = trace.file != NULL;
    kn_mutex_unlock(&lock);
    return status;
}

static kn_kernel_profile describe(const kn_open_device *device, const kn_plan *plan, int kernel) {
    kn_kernel_profile row;
    memset(&row, 0, sizeof row);
    snprintf(row.device, sizeof row.device, "%s", device->name);
    kn_kernel_describe(&plan->program.kernels[kernel], row.kernel, sizeof row.kernel);
    size_t length = 0;
    for (int i = 0; plan->origins && i < KN_KERNEL_ORIGINS && length < sizeof row.origin; i++) {
        const int origin = plan->origins[kernel].items[i];
        if (origin == KN_NO_ORIGIN) break;
        length += (size_t)snprintf(row.origin + length, sizeof row.origin - length, "%s%s",
                                   i ? ", " : "", kn_origin_text(origin));
    }
    return row;
}

static void add_to_table(const kn_kernel_profile *run) {
    const size_t text_bytes = offsetof(kn_kernel_profile, runs);
    const uint64_t hash = kn_hash_bytes(run, text_bytes);
    /* Kernels come in the same order at each step, so the search starts at the last one. */
    for (size_t i = 0; i < table.count; i++) {
        table_row *row = &table.items[(latest_row + i) % table.count];
        if (row->hash != hash || memcmp(&row->totals, run, text_bytes) != 0) continue;
        row->totals.runs++;
        row->totals.seconds += run->seconds;
        latest_row = (size_t)(row - table.items);
        return;
    }
    if (table.count < MAX_ROWS) (void)KN_PUSH(table, (table_row){hash, *run});
}

static void record(const kn_open_device *device, const kn_plan *plan, const kn_run *run,
                   double start) {
    kn_mutex_lock(&lock);
    for (int i = run->first_kernel; i < run->end_kernel; i++) {
        kn_kernel_profile row = describe(device, plan, i);
        row.runs = 1;
        row.seconds = run->kernel_seconds[i];
        if (is_profiling) add_to_table(&row);
        kn_trace_add(&trace, &row, start);
        start += row.seconds;
    }
    kn_trace_flush(&trace);
    kn_mutex_unlock(&lock);
}

static kn_status time_one_by_one(const kn_open_device *device, void *executable,
                                 const kn_run *run) {
    for (int i = run->first_kernel; i < run->end_kernel; i++) {
        const kn_run one = {run->regions, run->parameters, run->workspace, i, i + 1,
                            NULL,         run->buffers};
        const double start = kn_seconds();
        KN_TRY(device->backend->run(device->handle, executable, &one));
        KN_TRY(device->backend->wait(device->handle));
        run->kernel_seconds[i] = kn_seconds() - start;
    }
    return KN_OK;
}

kn_status kn_run_timed(kn_open_device *device, const kn_cached_plan *cached, const kn_run *run) {
    KN_TRY(device->backend->wait(device->handle));
    kn_run timed = *run;
    timed.kernel_seconds = kn_alloc((size_t)run->end_kernel, sizeof(double));
    if (!timed.kernel_seconds) return KN_ERROR_MEMORY;
    const double start = kn_seconds();
    const kn_status status = device->backend->times_kernels
                                 ? device->backend->run(device->handle, cached->executable, &timed)
                                 : time_one_by_one(device, cached->executable, &timed);
    if (status == KN_OK) record(device, &cached->plan, &timed, start);
    kn_free(timed.kernel_seconds);
    return status;
}

static int slowest_first(const void *left, const void *right) {
    const double a = ((const table_row *)left)->totals.seconds;
    const double b = ((const table_row *)right)->totals.seconds;
    return (a < b) - (a > b);
}

static void lock_sorted(void) {
    kn_mutex_lock(&lock);
    if (table.count) qsort(table.items, table.count, sizeof *table.items, slowest_first);
}

size_t kn_profile_read(kn_kernel_profile *rows, size_t capacity) {
    lock_sorted();
    const size_t count = table.count;
    for (size_t i = 0; rows && i < KN_MIN(count, capacity); i++) rows[i] = table.items[i].totals;
    kn_mutex_unlock(&lock);
    return count;
}

kn_status kn_profile_print(FILE *stream, size_t count) {
    if (!stream) stream = stdout;
    lock_sorted();
    double total = 0;
    for (size_t i = 0; i < table.count; i++) total += table.items[i].totals.seconds;
    fprintf(stream, "%6s %10s %8s %10s  %-8s %-44s %s\n", "share", "total ms", "runs", "each us",
            "device", "kernel", "origin");
    for (size_t i = 0; i < KN_MIN(count, table.count); i++) {
        const kn_kernel_profile *row = &table.items[i].totals;
        fprintf(stream, "%5.1f%% %10.3f %8llu %10.1f  %-8s %-44s %s\n",
                total > 0 ? 100 * row->seconds / total : 0, row->seconds * 1e3,
                (unsigned long long)row->runs, row->seconds * 1e6 / (double)row->runs, row->device,
                row->kernel, row->origin);
    }
    fprintf(stream, "%5.1f%% %10.3f  in %zu kernels\n", 100.0, total * 1e3, table.count);
    kn_mutex_unlock(&lock);
    return fflush(stream) == 0 ? KN_OK : kn_fail(KN_ERROR_IO, "kn_profile_print: the write failed");
}

void kn_profile_reset(void) {
    kn_mutex_lock(&lock);
    table.count = latest_row = 0;
    kn_mutex_unlock(&lock);
}
