/* The process's settings: read once from the KILN_ variables, then changed by their functions.
 * The log is here too. */
#include "base/settings.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/threads.h"

#include <ctype.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const level_names[] = {"off", "warning", "info", "debug"};

static kn_once environment_once = KN_ONCE_INIT;
static kn_mutex log_lock = KN_FORK_SAFE_MUTEX_INIT;
static char environment_problem[256];
static int default_threads;
static atomic_int threads, max_bindings, log_level;
static atomic_bool fusion_off, autotune_off, tf32_on, detects_nan;
static bool checks_templates;
static size_t profile_rows;
static atomic_size_t memory_limit, max_binding_bytes;

static void refuse(const char *name, const char *expected) {
    snprintf(environment_problem, sizeof environment_problem, "%s is \"%.40s\", but must be %s",
             name, getenv(name), expected);
}

/* False if the variable is unset or bad. Takes the suffixes K, M and G. */
static bool read_number(const char *name, uint64_t least, uint64_t most, const char *expected,
                        uint64_t *value) {
    static const char suffixes[] = "KMG";
    const char *text = getenv(name);
    if (!text || !*text) return false;
    char *end;
    errno = 0;
    const uint64_t number = strtoull(text, &end, 10);
    const char *suffix = *end ? strchr(suffixes, toupper((unsigned char)*end)) : NULL;
    const int shift = suffix ? 10 * (int)(suffix - suffixes + 1) : 0;
    *value = number << shift;
    if (isdigit((unsigned char)*text) && !errno && !end[suffix ? 1 : 0] &&
        number <= most >> shift && *value >= least) {
        return true;
    }
    refuse(name, expected);
    return false;
}

static void read_environment(void) {
    uint64_t value;
    const int cores = kn_usable_cores();
    default_threads = KN_MIN(cores, KN_MAX_THREADS);
    if (read_number("KILN_THREADS", 0, KN_MAX_THREADS, "from 1 to 1024", &value))
        threads = (int)value;
    if (read_number("KILN_FUSION", 0, 1, "0 or 1", &value)) fusion_off = value == 0;
    if (read_number("KILN_AUTOTUNE", 0, 1, "0 or 1", &value)) autotune_off = value == 0;
    if (read_number("KILN_TF32", 0, 1, "0 or 1", &value)) tf32_on = value == 1;
    if (read_number("KILN_DETECT_NAN", 0, 1, "0 or 1", &value)) detects_nan = value == 1;
    if (read_number("KILN_CHECK_TEMPLATES", 0, 1, "0 or 1", &value)) checks_templates = value == 1;
    if (read_number("KILN_PROFILE", 0, INT32_MAX, "a number of rows", &value))
        profile_rows = (size_t)value;
    if (read_number("KILN_MAX_BINDING_BYTES", KN_MIN_BINDING_BYTES, SIZE_MAX, "at least 1K",
                    &value))
        max_binding_bytes = (size_t)value;
    if (read_number("KILN_MAX_BINDINGS", KN_MIN_BINDINGS, INT32_MAX, "at least 4", &value)) {
        max_bindings = (int)value;
    }
    if (read_number("KILN_MEMORY_LIMIT", 0, SIZE_MAX, "bytes, such as 512M", &value)) {
        memory_limit = (size_t)value;
    }
    const char *level = getenv("KILN_LOG");
    if (!level || !*level) return;
    for (int i = 0; i < (int)KN_COUNT_OF(level_names); i++) {
        if (strcmp(level, level_names[i]) != 0) continue;
        log_level = i;
        return;
    }
    refuse("KILN_LOG", "off, warning, info or debug");
}

static void load(void) {
    kn_call_once(&environment_once, read_environment);
}

kn_status kn_settings_status(void) {
    load();
    return *environment_problem ? kn_fail(KN_ERROR_ARGUMENT, "%s", environment_problem) : KN_OK;
}

const char *kn_version(void) {
    return KN_VERSION;
}

kn_status kn_set_threads(int count) {
    load();
    if (count < 0 || count > KN_MAX_THREADS) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_set_threads: %d is not from 0 to %d", count,
                       KN_MAX_THREADS);
    }
    threads = count;
    return KN_OK;
}

int kn_threads(void) {
    load();
#ifdef KN_WITHOUT_THREADS
    return 1;
#else
    const int count = threads;
    return count ? count : default_threads;
#endif
}

void kn_set_fusion(bool enabled) {
    load();
    fusion_off = !enabled;
}

bool kn_fusion_enabled(void) {
    load();
    return !fusion_off;
}

kn_status kn_set_max_bindings(int count) {
    load();
    if (count != 0 && count < KN_MIN_BINDINGS) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_set_max_bindings: %d is too few; kernels need %d",
                       count, KN_MIN_BINDINGS);
    }
    max_bindings = count;
    return KN_OK;
}

int kn_max_bindings(void) {
    load();
    return max_bindings;
}

kn_status kn_set_max_binding_bytes(size_t bytes) {
    load();
    if (bytes != 0 && bytes < KN_MIN_BINDING_BYTES) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "kn_set_max_binding_bytes: %zu is too few; the least is %d", bytes,
                       KN_MIN_BINDING_BYTES);
    }
    max_binding_bytes = bytes;
    return KN_OK;
}

size_t kn_max_binding_bytes(void) {
    load();
    return max_binding_bytes;
}

void kn_set_autotune(bool enabled) {
    load();
    autotune_off = !enabled;
}

bool kn_autotune_enabled(void) {
    load();
    return !autotune_off;
}

void kn_set_tf32(bool allowed) {
    load();
    tf32_on = allowed;
}

bool kn_tf32_allowed(void) {
    load();
    return tf32_on;
}

void kn_set_nan_detection(bool enabled) {
    load();
    detects_nan = enabled;
}

bool kn_checks_templates(void) {
    load();
    return checks_templates;
}

bool kn_detects_nan(void) {
    load();
    return detects_nan;
}

size_t kn_profile_rows_at_exit(void) {
    load();
    return profile_rows;
}

void kn_set_memory_limit(size_t bytes) {
    load();
    memory_limit = bytes;
}

size_t kn_memory_limit(void) {
    load();
    return memory_limit;
}

void kn_set_log_level(kn_log_level level) {
    load();
    log_level = (int)level;
}

bool kn_log_enabled(kn_log_level level) {
    load();
    return (int)level <= log_level;
}

void kn_log_line(kn_log_level level, const char *format, ...) {
    if (!kn_log_enabled(level)) return;
    va_list arguments;
    va_start(arguments, format);
    kn_mutex_lock(&log_lock);
    fprintf(stderr, "kiln %s: ", level_names[level]);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    kn_mutex_unlock(&log_lock);
    va_end(arguments);
}
