/* Downloads of files whose SHA-256 is known beforehand, such as MNIST's. A file that is already
 * there with that hash is not fetched again. */
#include <kiln/download.h>

#include "base/error.h"
#include "base/memory.h"
#include "hub/http.h"
#include "io/input.h"

#include <string.h>
#include <unistd.h>

#define MNIST_MIRROR "https://ossci-datasets.s3.amazonaws.com/mnist"
kn_status kn_download(const char *url, const char *path, const char *sha256,
                      const kn_download_options *options) {
    kn_transfer transfer = {.url = url, .sha256 = sha256};
    if (options) transfer.options = *options;
    if (!url || !path || !path[0]) {
        return kn_fail(KN_ERROR_ARGUMENT, "%s: needs a URL and a path", __func__);
    }
    KN_TRY(kn_transfer_check(&transfer));
    if (!sha256 || !kn_is_hex(sha256, KN_SHA256_DIGITS)) {
        return kn_fail(KN_ERROR_ARGUMENT, "%s: a SHA-256 is 64 hex digits", __func__);
    }
    if (access(path, F_OK) == 0 &&
        kn_check_sha256(path, path, sha256, transfer.options.hash_unpacked) == KN_OK) {
        return KN_OK;
    }
    return kn_transfer_file(&transfer, path);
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
    for (int gzipped = 0; gzipped < 2 && !*present; gzipped++) {
        char *path = kn_join_path(folder, file->name, gzipped ? ".gz" : "");
        if (!path) return kn_error_status();
        *present = access(path, F_OK) == 0;
        kn_status status = *present ? kn_check_sha256(path, path, file->sha256, true) : KN_OK;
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
