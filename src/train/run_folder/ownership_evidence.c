/* Compares the config with the copies in the log and the checkpoints, and the model's tensors with
 * those of each checkpoint. */
#include "train/run_folder/ownership_evidence.h"

#include "base/text.h"
#include "train/learner/finite_weights.h"
#include "weights/weights.h"

#include <string.h>

/* Empty if there is none; NULL on failure. */
static char *read_log(const char *folder) {
    const kn_path path = kn_path_in(folder, KN_LOG_FILE);
    return kn_name_is_taken(path.text) ? kn_read_file_start(path.text, SIZE_MAX, NULL)
                                       : kn_copy_string("");
}

/* A file that does not load as weights gives NULL, and is no failure. */
static kn_status try_to_load(const char *folder, const char *name, kn_weights **weights) {
    *weights = kn_weights_load(kn_path_in(folder, name).text, NULL);
    return !*weights && kn_error_status() == KN_ERROR_MEMORY ? KN_ERROR_MEMORY : KN_OK;
}

/* `checkpoint` is NULL for a damaged one. */
typedef kn_status (*checkpoint_test)(void *user, const kn_weights *checkpoint, bool *passes);

static kn_status test_checkpoints(const char *folder, checkpoint_test test, void *user,
                                  bool *any_passes) {
    kn_checkpoint_list list = {0};
    kn_status status = kn_list_checkpoints(folder, &list);
    for (size_t i = list.count; status == KN_OK && !*any_passes && i-- > 0;) {
        kn_weights *checkpoint;
        status = try_to_load(folder, kn_name_checkpoint(list.items[i]).text, &checkpoint);
        if (status == KN_OK) status = test(user, checkpoint, any_passes);
        kn_weights_free(checkpoint);
    }
    kn_free(list.items);
    return status;
}

static kn_status holds_config(void *text, const kn_weights *checkpoint, bool *passes) {
    const char *config = checkpoint ? kn_weights_metadata(checkpoint, "config") : NULL;
    *passes = config && strcmp(config, text) == 0;
    return KN_OK;
}

kn_status kn_find_config_evidence(const char *folder, const char *text, bool *is_own) {
    char *log = read_log(folder);
    if (!log) return kn_error_status();
    kn_text logged = {0};
    kn_text_append(&logged, " batches, settings ");
    for (const char *c = text; *c; c++)
        if (*c != '\n') kn_text_append(&logged, "%c", *c);
    kn_text_append(&logged, "\n");
    const bool failed = logged.failed;
    *is_own = !failed && strstr(log, logged.data);
    kn_text_free(&logged);
    kn_free(log);
    return failed ? KN_ERROR_MEMORY : test_checkpoints(folder, holds_config, (void *)text, is_own);
}

typedef struct model_search {
    const kn_weights *model;
    bool has_compared;
    bool has_doubt; /* A checkpoint is damaged, or the model may hold averages. */
} model_search;

static kn_status compare_tensors(kn_tensor left, kn_tensor right, bool *is_same) {
    size_t left_bytes = 0, right_bytes = 0;
    void *left_elements = kn_read_elements(left, &left_bytes);
    void *right_elements = left_elements ? kn_read_elements(right, &right_bytes) : NULL;
    const bool are_read = right_elements != NULL;
    *is_same = are_read && left_bytes == right_bytes &&
               memcmp(left_elements, right_elements, left_bytes) == 0;
    kn_free_aligned(left_elements);
    kn_free_aligned(right_elements);
    return are_read ? KN_OK : kn_error_status();
}

static kn_status holds_tensor(const kn_weights *checkpoint, const kn_weights *model, size_t index,
                              bool *is_held) {
    kn_text name = {0};
    kn_text_append(&name, "model.%s", kn_weights_info(model, index).name);
    kn_status status = name.failed ? KN_ERROR_MEMORY : KN_OK;
    const int64_t position = kn_weights_position(checkpoint, kn_text_string(&name));
    kn_text_free(&name);
    *is_held = false;
    if (status != KN_OK || position < 0) return status;
    return compare_tensors(kn_weights_at(checkpoint, (size_t)position).tensor,
                           kn_weights_at(model, index).tensor, is_held);
}

static kn_status holds_model(void *user, const kn_weights *checkpoint, bool *passes) {
    model_search *search = user;
    search->has_compared = true;
    search->has_doubt |=
        !checkpoint || kn_weights_position(checkpoint, "optimizer.averaged_updates") >= 0;
    *passes = checkpoint && kn_weights_count(search->model) > 0;
    for (size_t i = 0; *passes && i < kn_weights_count(search->model); i++)
        KN_TRY(holds_tensor(checkpoint, search->model, i, passes));
    return KN_OK;
}

static kn_status weigh_evidence(const char *folder, const kn_weights *model, const char *log,
                                kn_ownership *owner) {
    model_search search = {.model = model};
    bool is_held = false;
    KN_TRY(test_checkpoints(folder, holds_model, &search, &is_held));
    const char *written = NULL;
    for (const char *at = log; (at = strstr(at, KN_MODEL_LOG_LINE)) != NULL; at++) written = at;
    /* A run that went on may have pruned the checkpoint that its model came from. */
    const bool is_presumed =
        written && (!search.has_compared || search.has_doubt || strstr(written, KN_LOGGED_START));
    if (is_presumed) *owner = KN_FILE_PRESUMED_OWN;
    if (is_held) *owner = KN_FILE_OWN;
    return KN_OK;
}

kn_status kn_find_model_evidence(const char *folder, kn_ownership *owner) {
    *owner = KN_FILE_FOREIGN;
    char *log = read_log(folder);
    if (!log) return kn_error_status();
    kn_weights *model;
    kn_status status = try_to_load(folder, KN_MODEL_FILE, &model);
    /* A learner's model has no metadata, and nearly every downloaded one has. */
    if (model && !kn_weights_metadata_key(model, 0))
        status = weigh_evidence(folder, model, log, owner);
    kn_weights_free(model);
    kn_free(log);
    return status;
}
