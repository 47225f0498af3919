/* Models by name. The cache has the layout of Hugging Face's clients, so that it is shared:
 * models--OWNER--NAME/refs/REVISION holds a commit, and snapshots/COMMIT/ beside it the files. */
#include "base/error.h"
#include "base/text.h"
#include "data/transfer.h"
#include "store/atomic_file.h"
#include "store/beside.h"
#include "store/shards.h"
#include "store/weights.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"

typedef struct repository {
    const char *model;
    kn_hub_options options; /* with the defaults filled in */
    bool is_folder;
    kn_text cache; /* its own folder of the cache */
    kn_text reference;
    char commit[KN_COMMIT_DIGITS + 1]; /* empty while unknown */
    bool lacks_file;                   /* why the last request failed */
} repository;

static const char *either(const char *given, const char *otherwise) {
    return given && *given ? given : otherwise;
}

static bool is_repository_name(const char *name) {
    return kn_stays_inside(name) && !name[strspn(name, PLAIN_CHARACTERS "/")] &&
           strchr(name, '/') == strrchr(name, '/') && !strstr(name, "--");
}

static void fill_defaults(kn_hub_options *options) {
    options->revision = either(options->revision, "main");
    options->endpoint =
        either(options->endpoint, either(kn_first_variable("HF_ENDPOINT", NULL), DEFAULT_ENDPOINT));
    options->token = either(options->token, kn_first_variable("HF_TOKEN", NULL));
    options->cache = either(options->cache, kn_first_variable("HF_HUB_CACHE", NULL));
    const char *offline = either(kn_first_variable("HF_HUB_OFFLINE", NULL), "0");
    options->offline |= strchr("1tTyY", *offline) || strcasecmp(offline, "on") == 0;
}

static kn_status check_options(const kn_hub_options *options) {
    if (!kn_stays_inside(options->revision)) {
        return kn_fail(KN_ERROR_ARGUMENT, "\"%s\" is no revision", KN_PRINTABLE(options->revision));
    }
    if (options->token && options->token[strspn(options->token, PLAIN_CHARACTERS "~+/=")]) {
        return kn_fail(KN_ERROR_ARGUMENT, "the hub's token has a character that no token has");
    }
    return KN_OK;
}

static kn_status find_cache(repository *self) {
    static const struct {
        const char *variable, *below;
    } places[] = {{"HF_HOME", "hub"},
                  {"XDG_CACHE_HOME", "huggingface/hub"},
                  {"HOME", ".cache/huggingface/hub"}};
    kn_text *cache = &self->cache;
    if (self->options.cache) kn_text_append(cache, "%s", self->options.cache);
    for (size_t i = 0; i < KN_COUNT_OF(places) && !cache->length; i++) {
        const char *folder = kn_first_variable(places[i].variable, NULL);
        if (folder) kn_text_append(cache, "%s/%s", folder, places[i].below);
    }
    if (!cache->length && !cache->failed) {
        return kn_fail(KN_ERROR_IO, "there is no folder to keep models in; set HF_HOME");
    }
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
    KN_TRY(check_options(&self->options));
    KN_TRY(find_cache(self));
    recall_commit(self);
    return KN_OK;
}

static void close_repository(repository *self) {
    kn_text_free(&self->cache);
    kn_text_free(&self->reference);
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

/* Without a path it asks only which commit the revision is. */
static kn_status request(repository *self, const char *file, const char *path) {
    const kn_hub_options *options = &self->options;
    const size_t length = strlen(options->endpoint);
    kn_text url = {0};
    kn_text_append(&url, "%s%s%s/resolve/", options->endpoint,
                   options->endpoint[length - 1] == '/' ? "" : "/", self->model);
    append_encoded(&url, path ? self->commit : options->revision, PLAIN_CHARACTERS);
    kn_text_append(&url, "/");
    append_encoded(&url, file, PLAIN_CHARACTERS "/");
    kn_transfer transfer = {.url = url.data,
                            .token = options->token,
                            .options = {.stall_seconds = options->stall_seconds,
                                        .progress = path ? options->progress : NULL,
                                        .user = options->user}};
    kn_status status = KN_ERROR_MEMORY;
    if (!url.failed)
        status = path ? kn_transfer_file(&transfer, path) : kn_transfer_headers(&transfer);
    kn_text_free(&url);
    self->lacks_file = transfer.response == 404;
    if (transfer.response == 401 || transfer.response == 403) {
        return kn_fail(KN_ERROR_IO, "%s; check the name, and set HF_TOKEN for a private model",
                       kn_error_message());
    }
    if (status != KN_OK || path) return status;
    if (!transfer.commit[0]) {
        return kn_fail(KN_ERROR_IO, "%s is no model hub: it names no commit", options->endpoint);
    }
    memcpy(self->commit, transfer.commit, sizeof self->commit);
    KN_TRY(kn_make_parents(self->reference.data));
    return kn_write_file_atomically(self->reference.data, self->commit, KN_COMMIT_DIGITS);
}

static kn_status find(repository *self, const char *file, bool may_fetch, char *path,
                      size_t capacity) {
    may_fetch = may_fetch && !self->is_folder && !self->options.offline;
    self->lacks_file = false;
    if (may_fetch && !self->commit[0]) KN_TRY(request(self, file, NULL));
    const int length = self->is_folder ? snprintf(path, capacity, "%s/%s", self->model, file)
                                       : snprintf(path, capacity, "%s/snapshots/%s/%s",
                                                  self->cache.data, self->commit, file);
    if (length < 0 || (size_t)length >= capacity) {
        return kn_fail(KN_ERROR_ARGUMENT, "the path of %s is too long for %zu bytes", file,
                       capacity);
    }
    if ((self->is_folder || self->commit[0]) && access(path, F_OK) == 0) return KN_OK;
    if (may_fetch) return request(self, file, path);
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

static kn_status fetch_shards(repository *self, const char *index, char *path, size_t capacity) {
    json_t *shards = kn_read_shard_index(path);
    if (!shards) return kn_fail(kn_error_status(), "%s: %s", path, kn_error_message());
    kn_status status = KN_OK;
    for (void *at = json_object_iter(shards); at && status == KN_OK;
         at = json_object_iter_next(shards, at)) {
        status = find(self, json_object_iter_key(at), true, path, capacity);
    }
    json_decref(shards);
    return status == KN_OK ? find(self, index, false, path, capacity) : status;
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
