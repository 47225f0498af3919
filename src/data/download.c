/* Downloads go to a temporary file, which takes the real name only once its hash is right. */
#include <kiln/download.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"
#include "data/input.h"
#include "data/sha256.h"
#include "store/atomic_file.h"

#include <curl/curl.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define MNIST_MIRROR "https://ossci-datasets.s3.amazonaws.com/mnist"
#ifdef __APPLE__
#define CURL_LIBRARY "libcurl.4.dylib"
#else
#define CURL_LIBRARY "libcurl.so.4"
#endif
#define DEFAULT_STALL_SECONDS 60
#define MAX_REDIRECTS 10L

typedef struct transfer {
    const char *url;
    kn_download_options options;
    kn_atomic_file file;
    int64_t received;
    double last_news;
    kn_status status; /* Why a callback stopped it. */
} transfer;

/* Loaded on first use, since linking libcurl slows the start of every program. */
static struct {
    CURLcode (*global_init)(long flags);
    CURL *(*init)(void);
    CURLcode (*set)(CURL *handle, CURLoption option, ...);
    CURLcode (*perform)(CURL *handle);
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
                  kn_library_function(library, "curl_easy_cleanup", &curl.cleanup) &&
                  kn_library_function(library, "curl_easy_strerror", &curl.describe) &&
                  curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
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

/* `origin` names the file in the message. */
static kn_status check_hash(const char *path, const char *origin, const char *expected,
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

static kn_status make_parents(const char *path) {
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

static size_t on_data(char *data, size_t size, size_t count, void *user) {
    transfer *self = user;
    self->status = kn_atomic_write(&self->file, data, size * count);
    return self->status == KN_OK ? size * count : 0;
}

static int on_progress(void *user, curl_off_t total, curl_off_t received, curl_off_t upload_total,
                       curl_off_t uploaded) {
    (void)upload_total;
    (void)uploaded;
    transfer *self = user;
    const kn_download_options *options = &self->options;
    if (received != self->received) self->last_news = kn_seconds();
    self->received = received;
    if (self->status != KN_OK) return 1;
    if (options->progress && !options->progress(options->user, self->url, received, total)) {
        self->status = kn_fail(KN_INTERRUPTED, "the download of %s was stopped", self->url);
    } else if (kn_seconds() - self->last_news > options->stall_seconds) {
        self->status = kn_fail(KN_ERROR_IO, "cannot download %s: no data for %g seconds", self->url,
                               options->stall_seconds);
    }
    return self->status != KN_OK;
}

static kn_status fetch(transfer *self) {
    static pthread_once_t loaded = PTHREAD_ONCE_INIT;
    pthread_once(&loaded, load_curl);
    CURL *handle = curl.usable ? curl.init() : NULL;
    if (!handle) {
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "cannot download %s: " CURL_LIBRARY " did not load; install libcurl",
                       self->url);
    }
    char reason[CURL_ERROR_SIZE] = "";
    curl.set(handle, CURLOPT_URL, self->url);
    curl.set(handle, CURLOPT_USERAGENT, "kiln/" KN_VERSION);
    curl.set(handle, CURLOPT_ERRORBUFFER, reason);
    curl.set(handle, CURLOPT_FAILONERROR, 1L);
    curl.set(handle, CURLOPT_FOLLOWLOCATION, 1L);
    curl.set(handle, CURLOPT_MAXREDIRS, MAX_REDIRECTS);
    curl.set(handle, CURLOPT_NOSIGNAL, 1L);
    curl.set(handle, CURLOPT_WRITEFUNCTION, on_data);
    curl.set(handle, CURLOPT_WRITEDATA, self);
    curl.set(handle, CURLOPT_NOPROGRESS, 0L);
    curl.set(handle, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl.set(handle, CURLOPT_XFERINFODATA, self);
    self->last_news = kn_seconds();
    const CURLcode code = curl.perform(handle);
    curl.cleanup(handle);
    if (self->status != KN_OK || code == CURLE_OK) return self->status;
    return kn_fail(KN_ERROR_IO, "cannot download %s: %s", self->url,
                   reason[0] ? reason : curl.describe(code));
}

static bool is_web_address(const char *url) {
    return strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0;
}

kn_status kn_download(const char *url, const char *path, const char *sha256,
                      const kn_download_options *options) {
    transfer self = {.url = url};
    if (options) self.options = *options;
    if (self.options.stall_seconds == 0) self.options.stall_seconds = DEFAULT_STALL_SECONDS;
    if (!url || !path || !path[0] || !(self.options.stall_seconds > 0)) {
        return kn_fail(KN_ERROR_ARGUMENT, "%s: needs a URL, a path and a positive stall time",
                       __func__);
    }
    if (!is_web_address(url)) {
        return kn_fail(KN_ERROR_ARGUMENT, "%s: %s is no http or https URL", __func__, url);
    }
    if (!sha256 || strspn(sha256, "0123456789abcdefABCDEF") != KN_SHA256_DIGITS ||
        sha256[KN_SHA256_DIGITS]) {
        return kn_fail(KN_ERROR_ARGUMENT, "%s: a SHA-256 is 64 hex digits", __func__);
    }
    if (access(path, F_OK) == 0 &&
        check_hash(path, path, sha256, self.options.hash_unpacked) == KN_OK) {
        return KN_OK;
    }
    KN_TRY(make_parents(path));
    KN_TRY(kn_atomic_open(&self.file, path));
    kn_status status = fetch(&self);
    if (status == KN_OK)
        status = check_hash(self.file.temporary, url, sha256, self.options.hash_unpacked);
    if (status == KN_OK) status = kn_atomic_commit(&self.file);
    kn_atomic_discard(&self.file);
    return status;
}

/* The hashes are of the content, since mirrors compress it differently. */
static const struct mnist_file {
    const char *name, *sha256;
} mnist_files[] = {
    {"t10k-labels-idx1-ubyte", "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"},
    {"train-labels-idx1-ubyte", "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"},
    {"train-images-idx3-ubyte", "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"},
    {"t10k-images-idx3-ubyte", "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"}};

/* A file of this name may be a sample or a look-alike such as Fashion-MNIST, so it is kept. */
static kn_status check_present(const char *folder, const struct mnist_file *file, bool *present) {
    *present = false;
    for (int packed = 0; packed < 2 && !*present; packed++) {
        char *path = kn_join_path(folder, file->name, packed ? ".gz" : "");
        if (!path) return kn_error_status();
        *present = access(path, F_OK) == 0;
        kn_status status = *present ? check_hash(path, path, file->sha256, true) : KN_OK;
        if (status == KN_ERROR_FORMAT) {
            status = kn_fail(status,
                             "%s is not MNIST's file of that name; remove it, or download "
                             "into another folder",
                             path);
        }
        kn_free(path);
        KN_TRY(status);
    }
    return KN_OK;
}

kn_status kn_download_mnist(const char *folder, const kn_download_mnist_options *options) {
    const kn_download_mnist_options given = options ? *options : (kn_download_mnist_options){0};
    const kn_download_options each = {
        .hash_unpacked = true, .progress = given.progress, .user = given.user};
    const char *base_url = given.base_url && given.base_url[0] ? given.base_url : MNIST_MIRROR;
    bool present[KN_COUNT_OF(mnist_files)];
    for (size_t i = 0; i < KN_COUNT_OF(mnist_files); i++) {
        KN_TRY(check_present(folder, &mnist_files[i], &present[i]));
    }
    kn_status status = KN_OK;
    for (size_t i = 0; status == KN_OK && i < KN_COUNT_OF(mnist_files); i++) {
        if (present[i]) continue;
        char *url = kn_join_path(base_url, mnist_files[i].name, ".gz");
        char *path = kn_join_path(folder, mnist_files[i].name, ".gz");
        status =
            url && path ? kn_download(url, path, mnist_files[i].sha256, &each) : KN_ERROR_MEMORY;
        kn_free(url);
        kn_free(path);
    }
    return status;
}
