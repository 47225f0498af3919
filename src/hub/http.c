/* The libcurl side of a download. Transient failures are retried with exponential backoff and
 * resume with a Range request. The data goes to a temporary file, renamed once it is whole. */
#include "hub/http.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"
#include "io/atomic_file.h"
#include "io/escape.h"
#include "io/input.h"

#include <curl/curl.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#define CURL_LIBRARY "libcurl.4.dylib"
#else
#define CURL_LIBRARY "libcurl.so.4"
#endif
#define DEFAULT_STALL_SECONDS 60
#define MAX_REDIRECTS 10L
#define DEFAULT_RETRIES 5
#define FIRST_WAIT_SECONDS 0.5
#define MAX_WAIT_SECONDS 8.0
/* The hub counts requests over five minutes. A server that asks for longer is not waited for. */
#define MAX_ASKED_WAIT_SECONDS 330
#define POLL_SECONDS 0.1

/* The headers of one response, of which a redirect makes several. */
typedef struct response_headers {
    kn_hub_answer hub;
    bool tag_is_linked;
    long status;
    int64_t range_start;
    double rate_limit_seconds;
} response_headers;

/* One attempt. */
typedef struct session {
    kn_transfer *transfer;
    kn_atomic_file *file; /* NULL to ask only for headers */
    response_headers headers;
    int64_t start; /* the bytes that the file held when the body began */
    double last_data_time;
    kn_status status;  /* Why a callback stopped it. */
    bool is_transient; /* The failure is worth a retry. */
    double asked_wait;
} session;

/* Loaded on first use, since linking libcurl slows the start of every program. */
static struct {
    CURLcode (*global_init)(long flags);
    CURL *(*init)(void);
    CURLcode (*set)(CURL *handle, CURLoption option, ...);
    CURLcode (*perform)(CURL *handle);
    CURLcode (*info)(CURL *handle, CURLINFO what, ...);
    void (*cleanup)(CURL *handle);
    const char *(*describe)(CURLcode code);
    bool usable;
} curl;

static void load_curl(void) {
    void *library = kn_library_open(CURL_LIBRARY);
    curl.usable = library && kn_library_function(library, "curl_global_init", &curl.global_init) &&
                  kn_library_function(library, "curl_easy_init", &curl.init) &&
                  kn_library_function(library, "curl_easy_setopt", &curl.set) &&
                  kn_library_function(library, "curl_easy_perform", &curl.perform) &&
                  kn_library_function(library, "curl_easy_getinfo", &curl.info) &&
                  kn_library_function(library, "curl_easy_cleanup", &curl.cleanup) &&
                  kn_library_function(library, "curl_easy_strerror", &curl.describe) &&
                  curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

const char *kn_first_variable(const char *name, const char *other) {
    const char *value = getenv(name);
    if ((!value || !*value) && other) value = getenv(other);
    return value && *value ? value : NULL;
}

bool kn_is_hex(const char *text, size_t digits) {
    return strspn(text, "0123456789abcdefABCDEF") == digits && !text[digits];
}

static kn_status hash_unpacked(const char *path, kn_sha256 *hash) {
    char buffer[1 << 14];
    kn_input input;
    kn_status status = kn_input_open(&input, path);
    for (size_t got = 1; status == KN_OK && got > 0;) {
        status = kn_input_read(&input, buffer, sizeof buffer, &got);
        kn_sha256_add(hash, buffer, got);
    }
    kn_input_close(&input);
    return status;
}

static kn_status hash_as_stored(const char *path, kn_sha256 *hash) {
    char buffer[1 << 14];
    FILE *file = fopen(path, "rbe");
    if (!file) return kn_fail_errno("open", path);
    for (size_t got = sizeof buffer; got == sizeof buffer;) {
        got = fread(buffer, 1, sizeof buffer, file);
        kn_sha256_add(hash, buffer, got);
    }
    const kn_status status = ferror(file) ? kn_fail_errno("read", path) : KN_OK;
    fclose(file);
    return status;
}

kn_status kn_check_sha256(const char *path, const char *origin, const char *expected,
                          bool unpacked) {
    kn_sha256 hash = kn_sha256_begin();
    const kn_status status = unpacked ? hash_unpacked(path, &hash) : hash_as_stored(path, &hash);
    if (status == KN_ERROR_FORMAT) return kn_fail(status, "%s: the gzip data is damaged", origin);
    if (status != KN_OK) return status;
    char found[KN_SHA256_DIGITS + 1];
    kn_sha256_finish(&hash, found);
    if (strcasecmp(found, expected) == 0) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "%s: its SHA-256 is %s, not %s", origin, found, expected);
}

kn_status kn_make_parents(const char *path) {
    char *copy = kn_copy_string(path);
    if (!copy) return KN_ERROR_MEMORY;
    kn_status status = KN_OK;
    for (char *slash = strchr(copy + 1, '/'); slash && !status; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(copy, 0777) != 0 && errno != EEXIST) status = kn_fail_errno("create", copy);
        *slash = '/';
    }
    kn_free(copy);
    return status;
}

static kn_status report_progress(const kn_transfer *transfer) {
    const kn_download_options *options = &transfer->options;
    if (!options->progress ||
        options->progress(options->user, transfer->url, transfer->received, transfer->total))
        return KN_OK;
    return kn_fail(KN_INTERRUPTED, "the download of %s was stopped", transfer->url);
}

kn_status kn_transfer_wait(const kn_transfer *transfer, double seconds) {
    const double end = kn_seconds() + seconds;
    while (seconds > 0) {
        KN_TRY(report_progress(transfer));
        nanosleep(&(struct timespec){.tv_nsec = (long)(KN_MIN(seconds, POLL_SECONDS) * 1e9)}, NULL);
        seconds = end - kn_seconds();
    }
    return KN_OK;
}

static bool is_success(long status) {
    return status / 100 == 2;
}

/* A server may answer a request for the rest with the whole file. */
static kn_status begin_body(session *self) {
    kn_transfer *transfer = self->transfer;
    if (self->headers.range_start == transfer->received) return KN_OK;
    if (self->headers.range_start) {
        return kn_fail(KN_ERROR_IO, "cannot download %s: the server sent the wrong part",
                       transfer->url);
    }
    self->start = transfer->received = 0;
    if (ftruncate(self->file->descriptor, 0) != 0) return kn_fail_errno("write", self->file->path);
    return kn_atomic_seek(self->file, 0);
}

static size_t on_data(char *data, size_t size, size_t count, void *user) {
    session *self = user;
    if (!is_success(self->headers.status)) return 0;
    self->status = kn_atomic_write(self->file, data, size * count);
    self->transfer->received += (int64_t)(size * count);
    self->last_data_time = kn_seconds();
    return self->status == KN_OK ? size * count : 0;
}

static int on_progress(void *user, curl_off_t total, curl_off_t received, curl_off_t upload_total,
                       curl_off_t uploaded) {
    (void)received;
    (void)upload_total;
    (void)uploaded;
    session *self = user;
    kn_transfer *transfer = self->transfer;
    if (total && self->file && is_success(self->headers.status))
        transfer->total = self->start + total;
    if (self->status == KN_OK) self->status = report_progress(transfer);
    if (self->status == KN_OK &&
        kn_seconds() - self->last_data_time > transfer->options.stall_seconds) {
        self->status = kn_fail(KN_ERROR_IO, "cannot download %s: no data for %g seconds",
                               transfer->url, transfer->options.stall_seconds);
    }
    return self->status != KN_OK;
}

/* What follows `name` in a header's line; NULL if it has another. */
static const char *value_of(const char *line, const char *name) {
    if (strncasecmp(line, name, strlen(name)) != 0) return NULL;
    return line + strlen(name) + strspn(line + strlen(name), " ");
}

/* Copies a value that holds just `digits` hex digits. */
static bool take_hex(const char *value, size_t digits, char *text) {
    if (!value) return false;
    value += strspn(value, "W/\"");
    if (strspn(value, "0123456789abcdef") != digits || !strchr("\"", value[digits])) return false;
    snprintf(text, digits + 1, "%.*s", (int)digits, value);
    return true;
}

static bool take_tag(const char *value, char *tag) {
    return take_hex(value, KN_SHA256_DIGITS, tag) || take_hex(value, KN_COMMIT_DIGITS, tag);
}

static void parse_header(response_headers *headers, const char *line) {
    kn_hub_answer *hub = &headers->hub;
    const char *version = value_of(line, "HTTP/"), *range = value_of(line, "content-range: bytes"),
               *code = value_of(line, "x-error-code:"), *text = value_of(line, "x-error-message:"),
               *reset = value_of(line, "ratelimit:") ? strstr(line, ";t=") : NULL;
    if (version)
        *headers = (response_headers){.status = strtol(line + strcspn(line, " "), NULL, 10)};
    if (range) headers->range_start = strtoll(range, NULL, 10);
    if (reset) headers->rate_limit_seconds = (double)strtol(reset + strlen(";t="), NULL, 10);
    if (code) snprintf(hub->error_code, sizeof hub->error_code, "%s", code);
    if (text) snprintf(hub->error_message, sizeof hub->error_message, "%s", text);
    take_hex(value_of(line, "x-repo-commit:"), KN_COMMIT_DIGITS, hub->commit);
    headers->tag_is_linked |= take_tag(value_of(line, "x-linked-etag:"), hub->tag);
    if (!headers->tag_is_linked) take_tag(value_of(line, "etag:"), hub->tag);
}

/* Only a response that names a commit is the hub's own: a storage server's ETag is no hash. */
static size_t on_header(char *data, size_t size, size_t count, void *user) {
    session *self = user;
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)KN_MIN(size * count, sizeof line), data);
    line[strcspn(line, "\r\n")] = '\0';
    parse_header(&self->headers, line);
    if (*line) return size * count;
    const kn_hub_answer *hub = &self->headers.hub;
    if (*hub->commit && !*self->transfer->hub.commit) self->transfer->hub = *hub;
    if (self->file && is_success(self->headers.status)) self->status = begin_body(self);
    return self->status == KN_OK ? size * count : 0;
}

static kn_status fail_by_status(session *self) {
    kn_transfer *transfer = self->transfer;
    const long status = self->headers.status;
    const kn_hub_answer *hub = &self->headers.hub;
    memcpy(transfer->hub.error_code, hub->error_code, sizeof hub->error_code);
    if (status == 429)
        self->asked_wait = KN_MAX(self->asked_wait, self->headers.rate_limit_seconds);
    self->is_transient =
        status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
    return kn_fail(KN_ERROR_IO, "cannot download %s: the server answered %ld%s%s", transfer->url,
                   status, *hub->error_message ? ", " : "", KN_PRINTABLE(hub->error_message));
}

/* A machine without a network should fail at once, so a failure to connect counts as transient only
 * after the server has answered once. */
static bool is_transient(const kn_transfer *transfer, CURLcode code) {
    switch (code) {
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return true;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT: return transfer->response != 0;
    default: return false;
    }
}

static kn_status attempt(session *self) {
    kn_transfer *transfer = self->transfer;
    static pthread_once_t loaded = PTHREAD_ONCE_INIT;
    pthread_once(&loaded, load_curl);
    CURL *handle = curl.usable ? curl.init() : NULL;
    if (!handle) {
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "cannot download %s: " CURL_LIBRARY " did not load; install libcurl",
                       transfer->url);
    }
    char reason[CURL_ERROR_SIZE] = "";
    curl.set(handle, CURLOPT_URL, transfer->url);
    curl.set(handle, CURLOPT_USERAGENT, "kiln/" KN_VERSION);
    curl.set(handle, CURLOPT_ERRORBUFFER, reason);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    curl.set(handle, CURLOPT_REDIR_PROTOCOLS_STR, "http,https");
#else
    curl.set(handle, CURLOPT_REDIR_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    curl.set(handle, CURLOPT_FOLLOWLOCATION, 1L);
    curl.set(handle, CURLOPT_MAXREDIRS, MAX_REDIRECTS);
    curl.set(handle, CURLOPT_NOSIGNAL, 1L);
    curl.set(handle, CURLOPT_WRITEFUNCTION, on_data);
    curl.set(handle, CURLOPT_WRITEDATA, self);
    curl.set(handle, CURLOPT_NOPROGRESS, 0L);
    curl.set(handle, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl.set(handle, CURLOPT_XFERINFODATA, self);
    curl.set(handle, CURLOPT_HEADERFUNCTION, on_header);
    curl.set(handle, CURLOPT_HEADERDATA, self);
    curl.set(handle, CURLOPT_NOBODY, self->file ? 0L : 1L);
    curl.set(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    char range[24];
    snprintf(range, sizeof range, "%lld-", (long long)self->start);
    if (self->start) curl.set(handle, CURLOPT_RANGE, range);
    const char *certificates = kn_first_variable("CURL_CA_BUNDLE", "SSL_CERT_FILE");
    if (certificates) curl.set(handle, CURLOPT_CAINFO, certificates);
    if (transfer->token) {
        /* libcurl keeps it from any other host that a redirect names. */
        curl.set(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl.set(handle, CURLOPT_XOAUTH2_BEARER, transfer->token);
    }
    self->last_data_time = kn_seconds();
    const CURLcode code = curl.perform(handle);
    curl_off_t retry_after = 0;
    curl.info(handle, CURLINFO_RETRY_AFTER, &retry_after);
    curl.cleanup(handle);
    self->asked_wait = (double)retry_after;
    const long status = self->headers.status;
    if (status) transfer->response = status;
    if (self->status != KN_OK) return self->status;
    if (!is_success(status) && (status >= 400 || code == CURLE_OK)) return fail_by_status(self);
    if (code == CURLE_OK) return KN_OK;
    self->is_transient = is_transient(transfer, code);
    return kn_fail(KN_ERROR_IO, "cannot download %s: %s", transfer->url,
                   reason[0] ? reason : curl.describe(code));
}

/* Each attempt resumes where the last one ended, and one that makes progress resets the count of
 * retries. */
static kn_status fetch(kn_transfer *transfer, kn_atomic_file *file) {
    const int retries = transfer->options.retries ? transfer->options.retries : DEFAULT_RETRIES;
    int64_t furthest = 0;
    double wait = FIRST_WAIT_SECONDS;
    for (int failures = 0;; failures++) {
        session self = {.transfer = transfer, .file = file, .start = transfer->received};
        const kn_status status = attempt(&self);
        if (status == KN_OK || !self.is_transient) return status;
        if (transfer->received > furthest) {
            furthest = transfer->received;
            failures = 0;
            wait = FIRST_WAIT_SECONDS;
        }
        if (self.asked_wait > MAX_ASKED_WAIT_SECONDS)
            return kn_fail(status, "%s; try again in %.0f seconds", kn_error_message(),
                           self.asked_wait);
        if (failures >= retries) return status;
        KN_TRY(kn_transfer_wait(transfer, KN_MAX(wait, self.asked_wait)));
        wait = KN_MIN(2 * wait, MAX_WAIT_SECONDS);
    }
}

kn_status kn_transfer_check(kn_transfer *transfer) {
    double *stall = &transfer->options.stall_seconds;
    if (*stall == 0) *stall = DEFAULT_STALL_SECONDS;
    if (!(*stall > 0))
        return kn_fail(KN_ERROR_ARGUMENT, "a download's stall time must be positive");
    const char *url = transfer->url;
    if (strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0) return KN_OK;
    return kn_fail(KN_ERROR_ARGUMENT, "cannot download %s: it is no http or https URL", url);
}

kn_status kn_transfer_headers(kn_transfer *transfer) {
    KN_TRY(kn_transfer_check(transfer));
    return fetch(transfer, NULL);
}

kn_status kn_transfer_file(kn_transfer *transfer, const char *path) {
    kn_atomic_file file;
    KN_TRY(kn_transfer_check(transfer));
    KN_TRY(kn_make_parents(path));
    KN_TRY(kn_atomic_open(&file, path));
    kn_status status = fetch(transfer, &file);
    const char *expected = transfer->sha256 ? transfer->sha256 : transfer->hub.tag;
    if (status == KN_OK && strlen(expected) == KN_SHA256_DIGITS) {
        status = kn_check_sha256(file.temporary, transfer->url, expected,
                                 transfer->options.hash_unpacked);
    }
    if (status == KN_OK) status = kn_atomic_commit(&file);
    kn_atomic_discard(&file);
    return status;
}
