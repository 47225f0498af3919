/* Fetching files, checked by SHA-256. Nothing else in Kiln uses the network. */
#ifndef KILN_DOWNLOAD_H
#define KILN_DOWNLOAD_H

#include <kiln/base.h>

KN_BEGIN_DECLS

/** Hears how many bytes of `url` have come; `total` is 0 while unknown. False stops the transfer
 *  with KN_INTERRUPTED. */
typedef bool (*kn_download_progress)(void *user, const char *url, int64_t received, int64_t total);

/** How kn_download works. */
typedef struct kn_download_options {
    bool hash_unpacked;   /**< The file is gzip, and the hash is that of its content. */
    double stall_seconds; /**< Give up after so long without data. Default 60. */
    kn_download_progress progress;
    void *user; /**< Passed to `progress`. */
} kn_download_options;

/** Fetches an http or https `url` to `path` and makes the folders above it, unless `path` has the
 *  hash `sha256` (64 hex digits) already. `path` is replaced only by a whole file with that hash.
 *  A failed transfer is KN_ERROR_IO, and another hash KN_ERROR_FORMAT. */
KN_API kn_status kn_download(const char *url, const char *path, const char *sha256,
                             const kn_download_options *options);

/** How kn_download_mnist works. */
typedef struct kn_download_mnist_options {
    /** Where the four .gz files are. Default: https://ossci-datasets.s3.amazonaws.com/mnist */
    const char *base_url;
    kn_download_progress progress;
    void *user; /**< Passed to `progress`. */
} kn_download_mnist_options;

/** Puts all of MNIST (11 MB) into `folder`, for kn_dataset_mnist. Files that are there already are
 *  checked and kept. If one has other content, that is KN_ERROR_FORMAT and nothing is replaced. */
KN_API kn_status kn_download_mnist(const char *folder, const kn_download_mnist_options *options);

KN_END_DECLS

#endif
