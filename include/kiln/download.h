/* Fetching files, data sets and models. Nothing else in Kiln uses the network. */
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
    /** How often to go on after a cut connection or a busy server, with waits that grow or that the
     *  server asks for. An attempt that gets further is free. Default 5; negative for never. */
    int retries;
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

/** How kn_hub_file and kn_hub_weights work. */
typedef struct kn_hub_options {
    const char *revision; /**< A branch, tag or commit. Default "main". */
    const char *endpoint; /**< Default: HF_ENDPOINT, else Hugging Face's own hub. */
    /** For a private or gated model; only the endpoint's own host gets it. Default: HF_TOKEN, else
     *  the file that `hf auth login` wrote. */
    const char *token;
    /** Default: HF_HUB_CACHE, else `hub` in HF_HOME, else ~/.cache/huggingface/hub. A leading ~ is
     *  the home folder. */
    const char *cache;
    bool offline; /**< Use the cache alone, as HF_HUB_OFFLINE=1 does. */
    bool refresh; /**< Ask the hub which commit `revision` is now, even if the cache has one. */
    double stall_seconds; /**< Give up after so long without data. Default 60. */
    kn_download_progress progress;
    void *user;  /**< Passed to `progress`. */
    int retries; /**< As in kn_download_options. */
} kn_hub_options;

/** Writes the path of a model's `file`, such as "config.json", to `path`. `model` is a folder if
 *  one of that name exists, else a hub repository such as "timm/resnet18.a1_in1k". A repository's
 *  file is fetched once, whole or not at all, into the cache that Hugging Face's clients use. Its
 *  files come from one commit and share a folder. KN_ERROR_IO if the file cannot be had. */
KN_API kn_status kn_hub_file(const char *model, const char *file, char *path, size_t capacity,
                             const kn_hub_options *options);

/** kn_hub_file for a model's weights, to be given to kn_module_load. It takes the first of
 *  model.safetensors, model.safetensors.index.json, pytorch_model.bin and
 *  pytorch_model.bin.index.json that is at hand, else the first that the hub has, and fetches an
 *  index's shards too. */
KN_API kn_status kn_hub_weights(const char *model, char *path, size_t capacity,
                                const kn_hub_options *options);

KN_END_DECLS

#endif
