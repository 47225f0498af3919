/* Writes each kernel's run as a JSON event, and leaves the array closed after each submission. */
#include "runtime/trace.h"

#include "base/error.h"
#include "base/system.h"
#include "base/threads.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>

static const char ending[] = "\n]\n";

kn_status kn_trace_open(kn_trace *trace, const char *path) {
    *trace = (kn_trace){.file = kn_create_stream(path), .opened_at = kn_seconds()};
    if (!trace->file)
        return kn_fail(KN_ERROR_IO, "cannot write the trace %s: %s", path, strerror(errno));
    fputc('[', trace->file);
    kn_trace_flush(trace);
    return KN_OK;
}

static void write_string(FILE *file, const char *before, const char *text) {
    fprintf(file, "%s\"", before);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\')
            fprintf(file, "\\u%04x", *c);
        else
            fputc(*c, file);
    }
    fputc('"', file);
}

/* Whole numbers, since the locale may spell a decimal point as a comma. */
static void write_microseconds(FILE *file, const char *key, double seconds) {
    const long long nanoseconds = seconds > 0 ? (long long)(seconds * 1e9) : 0;
    fprintf(file, ",\"%s\":%lld.%03lld", key, nanoseconds / 1000, nanoseconds % 1000);
}

void kn_trace_add(kn_trace *trace, const kn_kernel_profile *row, double start) {
    static atomic_int threads;
    static KN_THREAD_LOCAL int thread;
    if (!trace->file) return;
    if (!thread) thread = atomic_fetch_add(&threads, 1) + 1;
    fprintf(trace->file, "%s\n{\"ph\":\"X\",\"pid\":1,\"tid\":%d", trace->events++ ? "," : "",
            thread);
    write_microseconds(trace->file, "ts", start - trace->opened_at);
    write_microseconds(trace->file, "dur", row->seconds);
    write_string(trace->file, ",\"name\":", row->kernel);
    write_string(trace->file, ",\"cat\":", row->device);
    write_string(trace->file, ",\"args\":{\"origin\":", row->origin);
    fputs("}}", trace->file);
}

void kn_trace_flush(kn_trace *trace) {
    if (!trace->file) return;
    /* The next event overwrites the ending. A pipe gets none, which the format allows. */
    const bool seeks = ftell(trace->file) >= 0;
    if (seeks) fputs(ending, trace->file);
    if (fflush(trace->file) != 0 && !trace->write_error) trace->write_error = errno;
    if (seeks) fseek(trace->file, 1 - (long)sizeof ending, SEEK_CUR);
}

kn_status kn_trace_close(kn_trace *trace) {
    const int error = trace->write_error;
    if (trace->file) fclose(trace->file);
    *trace = (kn_trace){0};
    return error ? kn_fail(KN_ERROR_IO, "the trace is cut short: %s", strerror(error)) : KN_OK;
}
