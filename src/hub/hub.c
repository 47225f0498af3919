/* Fetches models by name from the Hugging Face Hub. The cache has the layout of Hugging Face's
 * clients, so that it is shared: models--OWNER--NAME/refs/REVISION holds a commit, and
 * snapshots/COMMIT/ beside it the files, which are links into blobs/. .locks/models--OWNER--NAME/
 * has a lock for each blob. */
#include "base/error.h"
#include "base/text.h"
#include "hub/http.h"
#include "hub/settings.h"
#include "io/atomic_file.h"
#include "io/escape.h"
#include "io/input.h"
#include "io/sibling_files.h"
#include "weights/shards.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define LOCK_POLL_SECONDS 0.05

typedef struct repository {
    const char *model;
    kn_hub_options options; /* with the defaults filled in */
    bool is_folder;
    kn_text cache; /* its own folder of the cache */
    kn_text reference, url, token;
    char commit[KN_COMMIT_DIGITS + 1]; /* empty while unknown */
    bool lacks_file;                   /* why the last request failed */
} repository;

static const char *either(const char *given, const char *otherwise) {
    return given && *given ? given : otherwise;
}

static bool is_repository_name(const char *name) {
    return kn_stays_inside(name) && !name[strspn(name, KN_URL_PLAIN_CHARACTERS "/")] &&
           strchr(name, '/') == strrchr(name, '/') && !strstr(name, "--");
}

static void fill_defaults(kn_hub_options *options) {
    options->revision = either(options->revision, "main");
    options->endpoint =
        either(options->endpoint, either(kn_first_variable("HF_ENDPOINT", NULL), DEFAULT_ENDPOINT));
    options->offline |= kn_hub_flag("HF_HUB_OFFLINE");
}

static kn_status find_cache(repository *self) {
    kn_text *cache = &self->cache;
    KN_TRY(kn_hub_cache(self->options.cache, cache));
    const int owner = (int)strcspn(self->model, "/");
    kn_text_append(cache, "/models--%.*s", owner, self->model);
    if (self->model[owner]) kn_text_append(cache, "--%s", self->model + owner + 1);
    kn_text_append(&self->reference, "%s/refs/%s", kn_text_string(cache), self->options.revision);
    return cache->failed || self->reference.failed ? KN_ERROR_MEMORY : KN_OK;
}

static void recall_commit(repository *self) {
    char text[KN_COMMIT_DIGITS + 2] = "";
    const char *commit = self->options.revision;
    const bool may_recall = self->options.offline || !self->options.refresh;
    FILE *file = may_recall && !kn_is_hex(commit, KN_COMMIT_DIGITS)
                     ? fopen(self->reference.data, "rbe")
                     : NULL;
    if (file) {
        if (fread(text, 1, KN_COMMIT_DIGITS, file) == KN_COMMIT_DIGITS) commit = text;
        fclose(file);
    }
    if (kn_is_hex(commit, KN_COMMIT_DIGITS)) memcpy(self->commit, commit, sizeof self->commit);
}

/* Close it also after a failure. */
static kn_status open_repository(repository *self, const char *model, char *path, size_t capacity,
                                 const kn_hub_options *options) {
    *self = (repository){.model = model};
    if (options) self->options = *options;
    fill_defaults(&self->options);
    if (!model || !path || !capacity) {
        kn_fail(KN_ERROR_ARGUMENT, "finding a model needs its name and room for a path");
        return KN_ERROR_ARGUMENT;
    }
    *path = '\0';
    struct stat facts;
    self->is_folder = stat(model, &facts) == 0 && S_ISDIR(facts.st_mode);
    if (self->is_folder) return KN_OK;
    if (!is_repository_name(model)) {
        return kn_fail(KN_ERROR_IO, "\"%s\" is neither a folder nor a name such as owner/model",
                       KN_PRINTABLE(model));
    }
    if (!kn_stays_inside(self->options.revision))
        return kn_fail(KN_ERROR_ARGUMENT, "\"%s\" is no revision",
                       KN_PRINTABLE(self->options.revision));
    KN_TRY(find_cache(self));
    recall_commit(self);
    return KN_OK;
}

static void close_repository(repository *self) {
    kn_text_free(&self->cache);
    kn_text_free(&self->reference);
    kn_text_free(&self->url);
    kn_text_free(&self->token);
}

static void append_encoded(kn_text *url, const char *text, const char *plain) {
    for (; *text; text++) {
        if (strchr(plain, *text)) {
            kn_text_append(url, "%c", *text);
        } else {
            kn_text_append(url, "%%%02X", (unsigned)(unsigned char)*text);
        }
    }
}

/* The transfer is valid until the next one is made. */
static kn_status new_transfer(repository *self, const char *file, kn_transfer *transfer) {
    const kn_hub_options *options = &self->options;
    if (!self->token.length) KN_TRY(kn_hub_token(options->token, &self->token));
    kn_text *url = &self->url;
    kn_text_free(url);
    kn_text_append(url, "%s%s%s/resolve/", options->endpoint,
                   options->endpoint[strlen(options->endpoint) - 1] == '/' ? "" : "/", self->model);
    append_encoded(url, self->commit[0] ? self->commit : options->revision,
                   KN_URL_PLAIN_CHARACTERS);
    kn_text_append(url, "/");
    append_encoded(url, file, KN_URL_PLAIN_CHARACTERS "/");
    *transfer = (kn_transfer){.url = url->data,
                              .token = self->token.data,
                              .options = {.stall_seconds = options->stall_seconds,
                                          .progress = options->progress,
                                          .user = options->user,
                                          .retries = options->retries}};
    return url->failed ? KN_ERROR_MEMORY : KN_OK;
}

/* Puts what the hub's answer means before the message of a failure. */
static kn_status explained(repository *self, const kn_transfer *transfer, kn_status status) {
    if (status != KN_ERROR_IO) return status;
    const char *code = transfer->hub.error_code, *model = self->model;
    self->lacks_file = transfer->response == 404 && (!*code || strcmp(code, "EntryNotFound") == 0);
    if (strcmp(code, "RevisionNotFound") == 0) {
        return kn_fail(status, "%s has no revision \"%s\" (%s)", model,
                       KN_PRINTABLE(self->options.revision), kn_error_message());
    }
    if (strcmp(code, "GatedRepo") == 0) {
        return kn_fail(status, "%s is gated: ask for access on its page, and set HF_TOKEN (%s)",
                       model, kn_error_message());
    }
    if (strcmp(code, "RepoNotFound") == 0 || transfer->response == 401 ||
        transfer->response == 403) {
        return kn_fail(status,
                       "there is no model %s that you may read; check the name, and set HF_TOKEN "
                       "for a private one (%s)",
                       model, kn_error_message());
    }
    return status;
}

/* Learns the file's ETag, and the revision's commit if that is unknown. */
static kn_status ask_about(repository *self, const char *file, kn_hub_answer *answer) {
    kn_transfer transfer;
    KN_TRY(new_transfer(self, file, &transfer));
    KN_TRY(explained(self, &transfer, kn_transfer_headers(&transfer)));
    *answer = transfer.hub;
    if (self->commit[0]) return KN_OK;
    if (!answer->commit[0]) {
        return kn_fail(KN_ERROR_IO, "%s is no model hub: it names no commit",
                       self->options.endpoint);
    }
    memcpy(self->commit, answer->commit, sizeof self->commit);
    KN_TRY(kn_make_parents(self->reference.data));
    return kn_write_file_atomically(self->reference.data, self->commit, KN_COMMIT_DIGITS);
}

/* The lock only spares a second download, so where none can be had, `*lock` is -1. */
static kn_status take_lock(const repository *self, const kn_transfer *transfer, const char *name,
                           int *lock) {
    const char *folder = strrchr(self->cache.data, '/');
    kn_text path = {0};
    kn_text_append(&path, "%.*s/.locks%s/%s.lock", (int)(folder - self->cache.data),
                   self->cache.data, folder, name);
    const kn_status status = path.failed ? KN_ERROR_MEMORY : kn_make_parents(path.data);
    *lock = status == KN_OK ? open(path.data, O_RDWR | O_CREAT | O_CLOEXEC, 0664) : -1;
    kn_text_free(&path);
    while (*lock >= 0 && flock(*lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        KN_TRY(kn_transfer_wait(transfer, LOCK_POLL_SECONDS));
    return status == KN_ERROR_MEMORY ? status : KN_OK;
}

/* On a file system without links, the blob moves to the snapshot. */
static kn_status link_blob(const char *blob, const char *tag, const char *file, const char *path) {
    KN_TRY(kn_make_parents(path));
    kn_text target = {0};
    for (const char *slash = file; (slash = strchr(slash, '/')); slash++)
        kn_text_append(&target, "../");
    kn_text_append(&target, "../../blobs/%s", tag);
    kn_status status = target.failed ? KN_ERROR_MEMORY : KN_OK;
    if (status == KN_OK && symlink(target.data, path) != 0 && errno != EEXIST &&
        rename(blob, path) != 0)
        status = kn_fail_errno("create", path);
    kn_text_free(&target);
    return status;
}

/* Whether the path leads to a file. A link that leads nowhere is removed. */
static bool is_present(const char *path) {
    if (access(path, F_OK) == 0) return true;
    char first;
    if (readlink(path, &first, 1) > 0) unlink(path);
    return false;
}

/* Another process may have fetched it meanwhile, or another commit have the same blob. */
static kn_status fetch_locked(repository *self, kn_transfer *transfer, const char *tag,
                              const char *file, const char *path) {
    if (is_present(path)) return KN_OK;
    if (!*tag) return explained(self, transfer, kn_transfer_file(transfer, path));
    if (strlen(tag) == KN_SHA256_DIGITS) transfer->sha256 = tag;
    kn_text blob = {0};
    kn_text_append(&blob, "%s/blobs/%s", self->cache.data, tag);
    kn_status status = blob.failed ? KN_ERROR_MEMORY : KN_OK;
    if (status == KN_OK && !is_present(blob.data))
        status = explained(self, transfer, kn_transfer_file(transfer, blob.data));
    if (status == KN_OK) status = link_blob(blob.data, tag, file, path);
    kn_text_free(&blob);
    return status;
}

static kn_status fetch(repository *self, const char *tag, const char *file, const char *path) {
    kn_transfer transfer;
    KN_TRY(new_transfer(self, file, &transfer));
    int lock;
    kn_status status = take_lock(self, &transfer, *tag ? tag : self->commit, &lock);
    if (status == KN_OK) status = fetch_locked(self, &transfer, tag, file, path);
    if (lock < 0) return status;
    /* Closing would not release it while a forked child has the descriptor. */
    flock(lock, LOCK_UN);
    close(lock);
    return status;
}

static kn_status find(repository *self, const char *file, bool may_fetch, char *path,
                      size_t capacity) {
    may_fetch = may_fetch && !self->is_folder && !self->options.offline;
    self->lacks_file = false;
    kn_hub_answer answer = {0};
    if (may_fetch && !self->commit[0]) KN_TRY(ask_about(self, file, &answer));
    const int length = self->is_folder ? snprintf(path, capacity, "%s/%s", self->model, file)
                                       : snprintf(path, capacity, "%s/snapshots/%s/%s",
                                                  self->cache.data, self->commit, file);
    if (length < 0 || (size_t)length >= capacity) {
        return kn_fail(KN_ERROR_ARGUMENT, "the path of %s is too long for %zu bytes", file,
                       capacity);
    }
    if ((self->is_folder || self->commit[0]) && access(path, F_OK) == 0) return KN_OK;
    if (may_fetch && !answer.commit[0]) KN_TRY(ask_about(self, file, &answer));
    if (may_fetch) return fetch(self, answer.tag, file, path);
    self->lacks_file = true;
    if (self->is_folder) return kn_fail(KN_ERROR_IO, "the folder %s has no %s", self->model, file);
    return kn_fail(KN_ERROR_IO, "%s of %s is not in the cache, and the hub is set to offline", file,
                   self->model);
}

kn_status kn_hub_file(const char *model, const char *file, char *path, size_t capacity,
                      const kn_hub_options *options) {
    if (!file || !kn_stays_inside(file)) {
        return kn_fail(KN_ERROR_ARGUMENT, "%s: the file \"%s\" is outside the model's folder",
                       __func__, KN_PRINTABLE(file ? file : ""));
    }
    repository self;
    kn_status status = open_repository(&self, model, path, capacity, options);
    if (status == KN_OK) status = find(&self, file, true, path, capacity);
    close_repository(&self);
    return status;
}

static kn_status fetch_shards(repository *self, const char *index_name, char *path,
                              size_t capacity) {
    kn_shard_index index;
    kn_status status = kn_read_shard_index(path, &index);
    if (status != KN_OK) return kn_fail(status, "%s: %s", path, kn_error_message());
    for (size_t i = 0; status == KN_OK && i < index.shards.count; i++)
        status = find(self, index.shards.items[i].path, true, path, capacity);
    kn_shard_index_free(&index);
    return status == KN_OK ? find(self, index_name, false, path, capacity) : status;
}

static kn_status find_weights(repository *self, char *path, size_t capacity) {
    for (int may_fetch = 0; may_fetch < 2; may_fetch++) {
        for (size_t i = 0; i < KN_WEIGHT_NAME_COUNT; i++) {
            const char *name = kn_weight_names[i];
            const kn_status status = find(self, name, may_fetch, path, capacity);
            if (self->lacks_file) continue;
            if (status != KN_OK || !strstr(name, ".json")) return status;
            return fetch_shards(self, name, path, capacity);
        }
    }
    return kn_fail(KN_ERROR_IO, "%s%s has " KN_NO_WEIGHTS_TEXT,
                   self->options.offline && !self->is_folder ? "the cache of " : "", self->model);
}

kn_status kn_hub_weights(const char *model, char *path, size_t capacity,
                         const kn_hub_options *options) {
    repository self;
    kn_status status = open_repository(&self, model, path, capacity, options);
    if (status == KN_OK) status = find_weights(&self, path, capacity);
    close_repository(&self);
    return status;
}
