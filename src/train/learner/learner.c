/* Creates and frees a learner: checks its options, and lists its metrics and the modules that its
 * checkpoints hold. The training loop is in loop.c. */
#include "train/learner/state.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define DEFAULT_KEPT_CHECKPOINTS 2

kn_status kn_learner_given_null(const char *what) {
    if (kn_error_status() != KN_OK) return kn_error_status();
    return kn_fail(KN_ERROR_ARGUMENT, "learner: %s is NULL", what);
}

static kn_status bad_option(const char *fault) {
    return kn_fail(KN_ERROR_ARGUMENT, "learner: %s", fault);
}

static kn_status check_options(const kn_learner_options *options) {
    const struct {
        const char *name;
        int64_t value;
    } counts[] = {{"epochs", options->epochs},
                  {"accumulate", options->accumulate},
                  {"patience", options->patience},
                  {"checkpoint_every", options->checkpoint_every},
                  {"keep_checkpoints", options->keep_checkpoints}};
    for (size_t i = 0; i < KN_COUNT_OF(counts); i++)
        if (counts[i].value < 0)
            return kn_fail(KN_ERROR_ARGUMENT, "learner: %s is %" PRId64 ", but cannot be negative",
                           counts[i].name, counts[i].value);
    if (!(options->min_delta >= 0)) return bad_option("min_delta must be 0 or more");
    if (options->folder && !*options->folder) return bad_option("the folder's name is empty");
    if (options->resume && options->overwrite)
        return bad_option("resume and overwrite exclude each other");
    if (!options->folder && (options->resume || options->restore_best || options->checkpoint_every))
        return bad_option("resume, restore_best and checkpoint_every need a folder");
    if (options->allow_changes && !options->resume) return bad_option("allow_changes needs resume");
    if (!options->schema != !options->config) return bad_option("schema and config go together");
    if (options->extra_state_count > 0 && !options->extra_state)
        return bad_option("extra_state is NULL");
    return KN_OK;
}

/* NULL stays NULL. */
static bool copy_text(const char **copy, const char *text) {
    *copy = text ? kn_copy_string(text) : NULL;
    return *copy || !text;
}

static kn_status take_options(kn_learner *learner, const kn_learner_options *given) {
    kn_learner_options *options = &learner->options;
    *options = *given;
    options->epochs = KN_MAX(given->epochs, 1);
    options->accumulate = KN_MAX(given->accumulate, 1);
    if (given->keep_checkpoints == 0) options->keep_checkpoints = DEFAULT_KEPT_CHECKPOINTS;
    if (given->plateau) {
        learner->plateau = *given->plateau;
        options->plateau = &learner->plateau;
    }
    const bool monitor = copy_text(&options->monitor, given->monitor ? given->monitor : "loss");
    const bool folder = copy_text(&options->folder, given->folder);
    const bool title = copy_text(&options->dashboard.title, given->dashboard.title);
    return monitor && folder && title ? KN_OK : KN_ERROR_MEMORY;
}

static kn_status describe_config(kn_learner *learner) {
    static const kn_config_field own_fields[] = {
        KN_CONFIG_FIELD(kn_learner_options, epochs, KN_CONFIG_INT, "1", NULL, ""),
        KN_CONFIG_FIELD(kn_learner_options, accumulate, KN_CONFIG_INT, "1", NULL, ""),
    };
    static const kn_config_schema own_schema = KN_CONFIG_SCHEMA(own_fields, NULL);
    const kn_learner_options *options = &learner->options;
    const kn_config_schema *schema = options->schema ? options->schema : &own_schema;
    const void *config = options->schema ? options->config : options;
    const size_t length = kn_config_to_json(schema, config, NULL, 0);
    if (length == 0) return kn_error_status();
    learner->config = kn_alloc(length + 1, 1);
    if (!learner->config) return KN_ERROR_MEMORY;
    return kn_config_to_json(schema, config, learner->config, length + 1) ? KN_OK
                                                                          : kn_error_status();
}

static kn_status add_state(kn_learner *learner, const char *name, kn_module *module) {
    KN_TRY(module ? kn_module_status(module) : kn_learner_given_null(name));
    if (!KN_RESERVE(learner->state, learner->state.count + 1)) return KN_ERROR_MEMORY;
    const char *copy = kn_copy_string(name);
    if (!copy) return KN_ERROR_MEMORY;
    learner->state.items[learner->state.count++] = (kn_named_module){copy, module};
    return KN_OK;
}

static kn_status list_state(kn_learner *learner) {
    KN_TRY(add_state(learner, "model", learner->model));
    if (learner->optimizer)
        KN_TRY(add_state(learner, "optimizer", kn_optimizer_state(learner->optimizer)));
    for (size_t i = 0; i < learner->options.extra_state_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "extra.%zu", i);
        KN_TRY(add_state(learner, name, learner->options.extra_state[i]));
    }
    return KN_OK;
}

const kn_learner_metric *kn_learner_find_metric(const kn_learner *learner, const char *name) {
    for (size_t i = 0; i < learner->metrics.count; i++)
        if (strcmp(learner->metrics.items[i].info.name, name) == 0)
            return &learner->metrics.items[i];
    return NULL;
}

/* The learner owns `metric` only if this succeeds. */
static kn_status append_metric(kn_learner *learner, kn_metric *metric, bool training_only) {
    if (!metric) return kn_learner_given_null("a metric");
    kn_learner_metric entry = {kn_metric_get_info(metric), metric, NULL, {NAN, NAN, NAN}};
    if (kn_learner_find_metric(learner, entry.info.name) || kn_history_reserves(entry.info.name))
        return kn_fail(KN_ERROR_ARGUMENT, "learner: the metric name \"%s\" is taken",
                       entry.info.name);
    if (!KN_RESERVE(learner->metrics, learner->metrics.count + 1)) return KN_ERROR_MEMORY;
    if (!training_only) {
        entry.held_out = kn_metric_clone(metric);
        if (!entry.held_out) return kn_error_status();
    }
    learner->metrics.items[learner->metrics.count++] = entry;
    return KN_OK;
}

static kn_status take_metric(kn_learner *learner, kn_metric *metric, bool training_only) {
    const kn_status status = append_metric(learner, metric, training_only);
    if (status != KN_OK) kn_metric_free(metric);
    return status;
}

kn_status kn_learner_add_metric(kn_learner *learner, kn_metric *metric) {
    if (!learner || learner->is_working) {
        kn_metric_free(metric);
        return learner ? kn_fail(KN_ERROR_STATE, "learner: add metrics before the run starts")
                       : kn_learner_given_null("the learner");
    }
    const kn_status status = take_metric(learner, metric, false);
    if (status != KN_OK && !learner->failure) learner->failure = kn_error_capture();
    return status;
}

static kn_status set_up(kn_learner *learner, const kn_learner_options *options) {
    KN_TRY(take_options(learner, options));
    KN_TRY(list_state(learner));
    KN_TRY(describe_config(learner));
    KN_TRY(take_metric(learner, kn_metric_new(KN_METRIC_LOSS, NULL), false));
    if (!learner->optimizer) return KN_OK;
    return take_metric(learner, kn_metric_new(KN_METRIC_LEARNING_RATE, NULL), true);
}

static kn_learner *make_learner(kn_module *model, kn_optimizer *optimizer, kn_step_function step,
                                const kn_learner_options *options) {
    static const kn_learner_options defaults;
    if (!options) options = &defaults;
    if ((step ? check_options(options) : bad_option("the step function is NULL")) != KN_OK)
        return NULL;
    kn_learner *learner = kn_alloc(1, sizeof *learner);
    if (!learner) return NULL;
    learner->model = model;
    learner->optimizer = optimizer;
    learner->step = step;
    if (set_up(learner, options) == KN_OK) return learner;
    kn_learner_free(learner);
    return NULL;
}

kn_learner *kn_learner_new(kn_module *model, kn_optimizer *optimizer, kn_step_function step,
                           const kn_learner_options *options) {
    if (optimizer) return make_learner(model, optimizer, step, options);
    kn_learner_given_null("the optimizer");
    return NULL;
}

kn_learner *kn_evaluator_new(kn_module *model, kn_step_function step,
                             const kn_learner_options *options) {
    return make_learner(model, NULL, step, options);
}

void kn_learner_free(kn_learner *learner) {
    if (!learner) return;
    /* A caller may free first and print the cause of a failure afterwards. */
    const kn_status earlier = kn_error_status();
    char message[KN_MESSAGE_CAPACITY];
    snprintf(message, sizeof message, "%s", kn_error_message());
    if (kn_events_close(learner->events) != KN_OK && earlier != KN_OK)
        kn_fail(earlier, "%s", message);

    kn_run_folder_close(learner->folder);
    kn_history_free(&learner->history);
    kn_error_release(learner->failure);
    kn_data_names_free(learner->training_names);
    for (size_t i = 0; i < learner->metrics.count; i++) {
        kn_metric_free(learner->metrics.items[i].train);
        kn_metric_free(learner->metrics.items[i].held_out);
    }
    kn_free(learner->metrics.items);
    for (size_t i = 0; i < learner->state.count; i++) kn_free((char *)learner->state.items[i].name);
    kn_free(learner->state.items);
    kn_free(learner->config);
    kn_free(learner->setup);
    kn_free(learner->freezing);
    kn_not_finite_counts_free(&learner->not_finite);
    kn_free(learner->shared_folder);
    kn_free((char *)learner->options.monitor);
    kn_free((char *)learner->options.folder);
    kn_free((char *)learner->options.dashboard.title);
    kn_free(learner);
}

void kn_learner_stop(kn_learner *learner) {
    if (learner) atomic_store(&learner->stopped, true);
}

kn_result kn_learner_best_among(const kn_learner *learner, size_t lines) {
    return kn_history_best(&learner->history, lines, learner->monitored_phase,
                           learner->options.monitor, learner->monitored_goal,
                           learner->options.min_delta);
}

kn_result kn_learner_best(const kn_learner *learner) {
    return kn_learner_best_among(learner, kn_history_count(&learner->history));
}

kn_status kn_learner_value(const kn_learner *learner, kn_phase phase, const char *name,
                           double *value) {
    if (value) *value = NAN;
    if (!learner) return kn_learner_given_null("the learner");
    if (!name || !value || (unsigned)phase >= KN_PHASE_COUNT)
        return bad_option("a value needs a phase, a name and a place to go");
    const kn_learner_metric *metric = kn_learner_find_metric(learner, name);
    if (!metric) return kn_fail(KN_ERROR_ARGUMENT, "learner: there is no metric \"%s\"", name);
    const kn_result last = kn_history_last(&learner->history, phase, name);
    if (!last.found && isnan(metric->latest[phase]))
        return kn_fail(KN_ERROR_STATE, "learner: no %s pass has measured \"%s\"",
                       kn_phase_name(phase), name);
    *value = isnan(last.value) ? metric->latest[phase] : last.value;
    return KN_OK;
}

const char *kn_learner_folder(const kn_learner *learner) {
    if (!learner) return NULL;
    return learner->folder ? kn_run_folder_name(learner->folder) : learner->shared_folder;
}

const char *kn_learner_model_path(const kn_learner *learner) {
    return kn_learner_folder(learner) ? learner->model_path.text : NULL;
}
