/* Sums the kernels' times three ways: by description and origin, by kind of kernel, and by op. */
#include "runtime/profile.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/system.h"
#include "graph/origin.h"
#include "runtime/host_time.h"
#include "runtime/trace.h"

#include <stdlib.h>

#define MAX_ROWS 8192

typedef struct table_row {
    uint64_t hash;
    kn_kernel_profile totals;
} table_row;

typedef KN_VECTOR(kn_profile_total) total_list;

static kn_once environment_once = KN_ONCE_INIT;
static kn_error *environment_error;
static atomic_bool is_profiling, is_tracing;

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;
static KN_VECTOR(table_row) table;
static size_t latest_row;
static total_list by_kind, by_op; /* these go on counting when the table is full */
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
    kn_set_host_clock(is_profiling);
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
    kn_set_host_clock(enabled);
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

static const kn_kernel *kernel_of(const kn_plan *plan, int call) {
    return &plan->program.kernels[plan->program.calls[call].kernel];
}

static kn_kernel_profile describe(const kn_open_device *device, const kn_plan *plan, int call) {
    kn_kernel_profile row;
    memset(&row, 0, sizeof row);
    snprintf(row.device, sizeof row.device, "%s", device->name);
    kn_kernel_describe(kernel_of(plan, call), row.kernel, sizeof row.kernel);
    size_t length = 0;
    for (int i = 0; plan->origins && i < KN_KERNEL_ORIGINS && length < sizeof row.origin; i++) {
        const int origin = plan->origins[call].items[i];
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
        row->totals.runs += run->runs;
        row->totals.seconds += run->seconds;
        latest_row = (size_t)(row - table.items);
        return;
    }
    if (table.count < MAX_ROWS) (void)KN_PUSH(table, (table_row){hash, *run});
}

static void add_to_total(total_list *totals, const char *name, const kn_kernel_profile *row) {
    kn_profile_total run = {.runs = row->runs, .seconds = row->seconds};
    snprintf(run.name, sizeof run.name, "%s", name);
    for (size_t i = 0; i < totals->count; i++) {
        if (strcmp(totals->items[i].name, run.name) != 0) continue;
        totals->items[i].runs += run.runs;
        totals->items[i].seconds += run.seconds;
        return;
    }
    (void)KN_PUSH(*totals, run);
}

static void record(const kn_open_device *device, const kn_plan *plan, const kn_run *run,
                   double start) {
    kn_mutex_lock(&lock);
    for (int i = run->first_call; i < run->end_call; i++) {
        kn_kernel_profile row = describe(device, plan, i);
        row.runs = (uint64_t)kn_call_trips(&plan->program, &plan->program.calls[i]);
        row.seconds = run->call_seconds[i];
        if (is_profiling) {
            add_to_table(&row);
            add_to_total(&by_kind, kn_kernel_kind_name(kernel_of(plan, i)), &row);
            add_to_total(&by_op, kn_origin_op(plan->origins[i].items[0]), &row);
        }
        kn_trace_add(&trace, &row, start);
        start += row.seconds;
    }
    kn_trace_flush(&trace);
    kn_mutex_unlock(&lock);
}

static kn_status time_one_by_one(const kn_open_device *device, const kn_cached_plan *cached,
                                 const kn_run *run) {
    kn_run one = *run;
    one.is_one_call = true;
    one.call_seconds = NULL;
    for (kn_call_cursor at = kn_walk_calls(&cached->plan.program, run); kn_next_call(&at);) {
        one.first_call = kn_call_number(&at);
        one.end_call = one.first_call + 1;
        const double start = kn_seconds();
        KN_TRY(device->backend->run(device->handle, cached->executable, &one));
        KN_TRY(device->backend->wait(device->handle));
        run->call_seconds[one.first_call] += kn_seconds() - start;
    }
    return KN_OK;
}

kn_status kn_run_timed(kn_open_device *device, const kn_cached_plan *cached, const kn_run *run) {
    kn_run timed = *run;
    timed.call_seconds = kn_alloc((size_t)run->end_call, sizeof(double));
    if (!timed.call_seconds) return KN_ERROR_MEMORY;
    const kn_host_phase outer = kn_enter_host_phase(KN_HOST_WAITING);
    kn_status status = device->backend->wait(device->handle);
    const double start = kn_seconds();
    if (status == KN_OK) {
        status = device->backend->times_kernels
                     ? device->backend->run(device->handle, cached->executable, &timed)
                     : time_one_by_one(device, cached, &timed);
    }
    kn_enter_host_phase(KN_HOST_UNTIMED);
    if (status == KN_OK) record(device, &cached->plan, &timed, start);
    kn_enter_host_phase(outer);
    kn_free(timed.call_seconds);
    return status;
}

static int slowest_first(const void *left, const void *right) {
    const double a = ((const table_row *)left)->totals.seconds;
    const double b = ((const table_row *)right)->totals.seconds;
    return (a < b) - (a > b);
}

size_t kn_profile_read(kn_kernel_profile *rows, size_t capacity) {
    kn_mutex_lock(&lock);
    const size_t count = table.count;
    if (count) qsort(table.items, count, sizeof *table.items, slowest_first);
    for (size_t i = 0; rows && i < KN_MIN(count, capacity); i++) rows[i] = table.items[i].totals;
    kn_mutex_unlock(&lock);
    return count;
}

static int largest_first(const void *left, const void *right) {
    const double a = ((const kn_profile_total *)left)->seconds;
    const double b = ((const kn_profile_total *)right)->seconds;
    return (a < b) - (a > b);
}

size_t kn_profile_read_totals(kn_profile_grouping grouping, kn_profile_total *rows,
                              size_t capacity) {
    if (grouping != KN_PROFILE_BY_KIND && grouping != KN_PROFILE_BY_OP) return 0;
    total_list *totals = grouping == KN_PROFILE_BY_KIND ? &by_kind : &by_op;
    kn_mutex_lock(&lock);
    const size_t count = totals->count;
    if (count) qsort(totals->items, count, sizeof *totals->items, largest_first);
    for (size_t i = 0; rows && i < KN_MIN(count, capacity); i++) rows[i] = totals->items[i];
    kn_mutex_unlock(&lock);
    return count;
}

void kn_profile_reset(void) {
    kn_mutex_lock(&lock);
    table.count = latest_row = by_kind.count = by_op.count = 0;
    kn_mutex_unlock(&lock);
    kn_reset_host_clock();
}
