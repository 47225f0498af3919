/* The profile as text: the slowest kernels, totals by kind of kernel and by op, and the host's
 * time. */
#include "base/error.h"
#include "base/memory.h"

#include <kiln/debug.h>

static double percent(double part, double whole) {
    return whole > 0 ? 100 * part / whole : 0;
}

static void print_heading(FILE *stream) {
    fprintf(stream, "%6s %10s %8s %10s  ", "share", "total ms", "runs", "each us");
}

static void print_times(FILE *stream, double seconds, uint64_t runs, double whole) {
    fprintf(stream, "%5.1f%% %10.3f %8llu %10.1f  ", percent(seconds, whole), seconds * 1e3,
            (unsigned long long)runs, seconds * 1e6 / (double)runs);
}

typedef struct totals {
    kn_profile_total *rows;
    size_t count;
    double seconds;
} totals;

/* `rows` is NULL if memory ran out. */
static totals read_totals(kn_profile_grouping grouping) {
    const size_t capacity = kn_profile_read_totals(grouping, NULL, 0);
    totals read = {.rows = kn_alloc(capacity + 1, sizeof *read.rows)};
    if (!read.rows) return read;
    const size_t count = kn_profile_read_totals(grouping, read.rows, capacity);
    read.count = KN_MIN(count, capacity);
    for (size_t i = 0; i < read.count; i++) read.seconds += read.rows[i].seconds;
    return read;
}

static void print_totals(FILE *stream, const char *title, const totals *table, size_t most) {
    fputc('\n', stream);
    print_heading(stream);
    fprintf(stream, "%s\n", title);
    for (size_t i = 0; i < KN_MIN(most, table->count); i++) {
        print_times(stream, table->rows[i].seconds, table->rows[i].runs, table->seconds);
        fprintf(stream, "%s\n", table->rows[i].name);
    }
}

static void print_kernels(FILE *stream, kn_kernel_profile *rows, size_t most, double whole) {
    const size_t count = kn_profile_read(rows, most);
    print_heading(stream);
    fprintf(stream, "%-8s %-44s %s\n", "device", "kernel", "origin");
    for (size_t i = 0; i < KN_MIN(most, count); i++) {
        print_times(stream, rows[i].seconds, rows[i].runs, whole);
        fprintf(stream, "%-8s %-44s %s\n", rows[i].device, rows[i].kernel, rows[i].origin);
    }
    fprintf(stream, "%5.1f%% %10.3f  in %zu kernels\n", 100.0, whole * 1e3, count);
}

static void print_host(FILE *stream) {
    const kn_host_profile host = kn_profile_read_host();
    const struct {
        const char *name;
        double seconds;
    } phases[] = {{"recording ops", host.recording},
                  {"planning submissions", host.planning},
                  {"compiling new plans", host.compiling},
                  {"waiting for kernels", host.waiting},
                  {"copying in and out", host.copying}};
    double whole = 0;
    for (size_t i = 0; i < KN_COUNT_OF(phases); i++) whole += phases[i].seconds;
    fprintf(stream, "\n%6s %10s  %s\n", "share", "total ms", "the host");
    for (size_t i = 0; i < KN_COUNT_OF(phases); i++) {
        fprintf(stream, "%5.1f%% %10.3f  %s\n", percent(phases[i].seconds, whole),
                phases[i].seconds * 1e3, phases[i].name);
    }
}

kn_status kn_profile_print(FILE *stream, size_t count) {
    if (!stream) stream = stdout;
    const totals kinds = read_totals(KN_PROFILE_BY_KIND), ops = read_totals(KN_PROFILE_BY_OP);
    const size_t known = kn_profile_read(NULL, 0), shown = KN_MIN(count, known);
    kn_kernel_profile *rows = kn_alloc(shown + 1, sizeof *rows);
    kn_status status = KN_ERROR_MEMORY;
    if (rows && kinds.rows && ops.rows) {
        print_kernels(stream, rows, shown, kinds.seconds);
        print_totals(stream, "kind of kernel", &kinds, count);
        print_totals(stream, "op", &ops, count);
        print_host(stream);
        status = fflush(stream) == 0 ? KN_OK
                                     : kn_fail(KN_ERROR_IO, "kn_profile_print: the write failed");
    }
    kn_free(rows);
    kn_free(kinds.rows);
    kn_free(ops.rows);
    return status;
}
