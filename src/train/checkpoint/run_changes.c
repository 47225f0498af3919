/* Compares a run's config and setup with those of the checkpoint that it resumes from. A difference
 * is an error, or with `allow_changes` a line in the log. */
#include "base/optional.h"
#include "optim/optimizer.h"
#include "train/checkpoint/format.h"
#include "weights/weights.h"

#include <inttypes.h>
#include <stdlib.h>

#define SCHEDULE_LENGTH_KEY "schedule total_updates"

static kn_status differ(kn_learner *learner, const char *format, ...) KN_PRINTF(2, 3);

static kn_status differ(kn_learner *learner, const char *format, ...) {
    char words[KN_MESSAGE_CAPACITY / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    if (!learner->options.allow_changes)
        return kn_fail(KN_ERROR_STATE, "the run has %s; set allow_changes to go on with that",
                       words);
    kn_learner_note(learner, "A change: until here the run had %s.", words);
    return KN_OK;
}

static kn_status differ_in(kn_learner *learner, const char *key, const json_t *before,
                           const json_t *now) {
    const size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    char *old_text = json_dumps(before, flags), *new_text = json_dumps(now, flags);
    const kn_status status =
        old_text && new_text
            ? differ(learner, "%s %s, not %s", key, KN_PRINTABLE(old_text), KN_PRINTABLE(new_text))
            : kn_json_out_of_memory();
    free(old_text);
    free(new_text);
    return status;
}

/* A key that only one side has belongs to another version of the program, and is ignored. */
static kn_status compare_objects(kn_learner *learner, const json_t *saved, json_t *now,
                                 bool *differs) {
    const char *key;
    json_t *value;
    json_object_foreach(now, key, value) {
        const json_t *before = json_object_get(saved, key);
        if (!before || json_equal(before, value)) continue;
        if (differs) *differs = true;
        KN_TRY(differ_in(learner, key, before, value));
    }
    return KN_OK;
}

static kn_status compare_configs(kn_learner *learner, const char *saved_text) {
    json_t *saved = json_loads(saved_text, 0, NULL), *config = json_loads(learner->config, 0, NULL);
    json_object_del(config, "epochs");
    json_object_del(config, "format_version");
    const kn_status status = saved && config ? compare_objects(learner, saved, config, NULL)
                                             : kn_fail(KN_ERROR_FORMAT, "its config is not JSON");
    json_decref(saved);
    json_decref(config);
    return status;
}

static kn_status compare_counts(kn_learner *learner, const kn_saved_progress *saved,
                                bool *differs) {
    if (saved->items != learner->items || saved->batches != learner->batches) {
        *differs = true;
        KN_TRY(differ(learner, "%lld items in %lld batches, not %" PRId64 " in %" PRId64 "%s",
                      saved->items, saved->batches, learner->items, learner->batches,
                      saved->items == learner->items ? ", which is another batch size" : ""));
    }
    if (saved->accumulate == learner->options.accumulate) return KN_OK;
    *differs = true;
    return differ(learner, "accumulate %lld, not %" PRId64, saved->accumulate,
                  learner->options.accumulate);
}

static kn_status compare_rates(kn_learner *learner, const kn_saved_progress *saved, bool *differs) {
    /* An optimizer that is reused from an earlier fit still has that fit's last scheduled rate. */
    const kn_optimizer *optimizer = learner->optimizer;
    if (kn_value_or(optimizer->learner_rates.end, NAN) == learner->base_rate)
        learner->base_rate = optimizer->learner_rates.start.value;
    *differs = saved->base_rate != learner->base_rate;
    return *differs ? differ(learner, "learning rate %.15g, not %.15g", saved->base_rate,
                             learner->base_rate)
                    : KN_OK;
}

/* A schedule whose length grows in proportion to `epochs` does not count as changed. */
static void excuse_longer_schedule(const json_t *saved, json_t *now) {
    const json_t *setups[] = {saved, now};
    double per_epoch[2];
    for (size_t i = 0; i < KN_COUNT_OF(setups); i++) {
        const json_t *schedule = json_object_get(setups[i], KN_SETUP_SCHEDULE);
        per_epoch[i] = json_number_value(json_object_get(schedule, SCHEDULE_LENGTH_KEY)) /
                       json_number_value(json_object_get(setups[i], "epochs"));
    }
    if (per_epoch[0] == per_epoch[1])
        json_object_del(json_object_get(now, KN_SETUP_SCHEDULE), SCHEDULE_LENGTH_KEY);
}

static kn_status compare_section(kn_learner *learner, const json_t *saved, const json_t *now,
                                 const char *section, bool *differs) {
    return compare_objects(learner, json_object_get(saved, section), json_object_get(now, section),
                           differs);
}

/* Causes come before their effects, since a refusal names the first difference. */
static kn_status compare_setups(kn_learner *learner, const kn_saved_progress *progress,
                                const json_t *saved, json_t *now, kn_run_changes *changes) {
    excuse_longer_schedule(saved, now);
    KN_TRY(compare_section(learner, saved, now, KN_SETUP_BATCHES, &changes->batches));
    KN_TRY(compare_counts(learner, progress, &changes->batches));
    KN_TRY(compare_section(learner, saved, now, KN_SETUP_DATA, NULL));
    KN_TRY(compare_section(learner, saved, now, KN_SETUP_OPTIMIZER, &changes->optimizer));
    KN_TRY(compare_section(learner, saved, now, KN_SETUP_UPDATE, NULL));
    KN_TRY(compare_rates(learner, progress, &changes->rate));
    KN_TRY(compare_section(learner, saved, now, KN_SETUP_SCHEDULE, &changes->rate));
    return compare_section(learner, saved, now, KN_SETUP_MONITOR, &changes->monitor);
}

static kn_status find_variable(void *checkpoint, const kn_module_entry *entry) {
    kn_text name = {0};
    kn_text_append(&name, "model.%s", entry->name);
    kn_status status = name.failed ? KN_ERROR_MEMORY : KN_OK;
    if (status == KN_OK && kn_weights_position(checkpoint, name.data) < 0)
        status = kn_fail(KN_ERROR_FORMAT, "it is of another model, which has no %s",
                         KN_PRINTABLE(entry->name));
    kn_text_free(&name);
    return status;
}

kn_status kn_compare_with_checkpoint(kn_learner *learner, const kn_weights *checkpoint,
                                     const kn_saved_progress *progress, kn_run_changes *changes) {
    *changes = (kn_run_changes){0};
    KN_TRY(compare_configs(learner, kn_weights_metadata(checkpoint, "config")));
    KN_TRY(kn_module_visit(learner->model, find_variable, (void *)checkpoint));
    json_t *saved, *now = NULL;
    KN_TRY(kn_read_json_entry(checkpoint, "setup", &saved));
    kn_status status = kn_describe_setup(learner, saved);
    if (status == KN_OK) now = json_loads(learner->setup, 0, NULL);
    if (status == KN_OK)
        status =
            now ? compare_setups(learner, progress, saved, now, changes) : kn_json_out_of_memory();
    json_decref(saved);
    json_decref(now);
    return status;
}
