/* Sends a learner's metrics to the dashboard, the history, the run folder and TensorBoard, and
 * formats the final summary. */
#include "train/learner/state.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

void kn_learner_note(kn_learner *learner, const char *format, ...) {
    if (!learner || !format) return;
    char line[KN_MESSAGE_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    kn_dashboard_note(learner->dashboard, "%s", line);
    kn_run_folder_log(learner->folder, line);
}

static kn_metric *metric_of(const kn_learner_metric *entry, kn_phase phase) {
    return phase == KN_PHASE_TRAIN ? entry->train : entry->held_out;
}

/* The epoch that a pass belongs to, from 1. A test belongs to the last one trained. */
static int64_t epoch_of(const kn_learner *learner, kn_phase phase) {
    const kn_run_position *position = &learner->position;
    return position->epoch + (phase != KN_PHASE_TEST || position->batch > 0);
}

static void show_progress(kn_learner *learner, kn_phase phase, int64_t done, int64_t batches) {
    const kn_progress progress = {phase, KN_MAX(epoch_of(learner, phase), 1),
                                  learner->options.epochs, done, batches};
    kn_dashboard_progress(learner->dashboard, &progress);
}

/* A metric that the dashboard has no room for still goes everywhere else. */
static void show_value(kn_learner *learner, const char *name, kn_phase phase, double epochs_done,
                       double value) {
    (void)kn_dashboard_record(learner->dashboard, name, phase, epochs_done, value);
}

kn_status kn_report_batch(kn_learner *learner, kn_phase phase, int64_t done, int64_t batches) {
    if (done == batches) return KN_OK; /* kn_measure_pass follows. */
    if (phase == KN_PHASE_TRAIN && kn_learner_values_are_due(learner)) {
        const double epochs_done = (double)learner->position.epoch + (double)done / (double)batches;
        for (size_t i = 0; i < learner->metrics.count; i++) {
            const kn_learner_metric *entry = &learner->metrics.items[i];
            double value;
            KN_TRY(kn_metric_reduce(entry->train, &value));
            show_value(learner, entry->info.name, phase, epochs_done, value);
        }
    }
    show_progress(learner, phase, done, batches);
    return KN_OK;
}

kn_status kn_report_update(kn_learner *learner) {
    const int64_t updates = learner->position.updates;
    if (!learner->events || updates % KN_UPDATES_PER_WAIT != 0) return KN_OK;
    double loss;
    KN_TRY(kn_metric_latest(learner->metrics.items[0].train, &loss));
    return kn_events_scalar(learner->events, "batch/loss", updates, loss);
}

kn_status kn_measure_pass(kn_learner *learner, kn_phase phase, int64_t batches) {
    for (size_t i = 0; i < learner->metrics.count; i++) {
        kn_learner_metric *entry = &learner->metrics.items[i];
        if (!metric_of(entry, phase)) continue;
        KN_TRY(kn_metric_reduce(metric_of(entry, phase), &entry->latest[phase]));
        show_value(learner, entry->info.name, phase, (double)epoch_of(learner, phase),
                   entry->latest[phase]);
    }
    show_progress(learner, phase, batches, batches);
    return KN_OK;
}

/* Values that depend on the clock stay out, so that a rerun repeats the history exactly. */
static kn_status add_to_history(kn_learner *learner, kn_pass pass) {
    kn_named_value *values = kn_alloc(learner->metrics.count, sizeof *values);
    if (!values) return KN_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < learner->metrics.count; i++) {
        const kn_learner_metric *entry = &learner->metrics.items[i];
        if (metric_of(entry, pass.phase) && !entry->info.is_machine_dependent)
            values[count++] = (kn_named_value){entry->info.name, entry->latest[pass.phase]};
    }
    const kn_status status = kn_history_add(&learner->history, pass, values, count);
    kn_free(values);
    return status;
}

static kn_status write_events_and_log(kn_learner *learner, kn_pass pass) {
    kn_text line = {0};
    kn_text_append(&line, "epoch %" PRId64 " %s:", pass.epoch, kn_phase_name(pass.phase));
    kn_status status = KN_OK;
    for (size_t i = 0; i < learner->metrics.count && status == KN_OK; i++) {
        const kn_learner_metric *entry = &learner->metrics.items[i];
        if (!metric_of(entry, pass.phase)) continue;
        const double value = entry->latest[pass.phase];
        kn_text_append(&line, " %s %.6g", entry->info.name, value);
        char tag[256];
        snprintf(tag, sizeof tag, "%s/%s", kn_phase_name(pass.phase), entry->info.name);
        status = kn_events_scalar(learner->events, tag, pass.updates, value);
    }
    kn_run_folder_log(learner->folder, kn_text_string(&line));
    kn_text_free(&line);
    return status;
}

kn_status kn_record_pass(kn_learner *learner, kn_phase phase) {
    const kn_pass pass = {phase, epoch_of(learner, phase), learner->position.updates};
    KN_TRY(add_to_history(learner, pass));
    if (!isfinite(learner->metrics.items[0].latest[phase]))
        kn_learner_note(learner, "The mean %s loss of epoch %" PRId64 " is not finite.",
                        kn_phase_name(phase), pass.epoch);
    if (!learner->events) return KN_OK;
    KN_TRY(kn_run_folder_update_metrics(learner->folder, kn_text_string(&learner->history.text)));
    return write_events_and_log(learner, pass);
}

void kn_report_history(kn_learner *learner) {
    for (size_t line = 0; line < kn_history_count(&learner->history); line++) {
        for (size_t i = 0; i < learner->metrics.count; i++) {
            const char *name = learner->metrics.items[i].info.name;
            const kn_result result = kn_history_at(&learner->history, line, name);
            if (result.found)
                show_value(learner, name, result.pass.phase, (double)result.pass.epoch,
                           result.value);
        }
    }
}

static void summarize_metric(const kn_learner *learner, const kn_learner_metric *entry, int width,
                             kn_text *text) {
    const kn_metric_info *info = &entry->info;
    for (kn_phase phase = KN_PHASE_TRAIN; phase <= KN_PHASE_TEST; phase++) {
        const kn_result last = kn_history_last(&learner->history, phase, info->name);
        if (!last.found && isnan(entry->latest[phase])) continue;
        kn_text_append(text, "\n%-*s  %-5s  %10.5g", width, info->name, kn_phase_name(phase),
                       isnan(last.value) ? entry->latest[phase] : last.value);
        if (info->goal == KN_GOAL_NONE || phase == KN_PHASE_TEST) continue;
        const kn_result best =
            kn_history_best(&learner->history, kn_history_count(&learner->history), phase,
                            info->name, info->goal, 0);
        if (best.found) kn_text_append(text, "  %10.5g  %8" PRId64, best.value, best.pass.epoch);
    }
}

static kn_text summarize(const kn_learner *learner) {
    kn_text text = {0};
    if (learner->has_fitted)
        kn_text_append(&text, "%" PRId64 " of %" PRId64 " epochs, %" PRId64 " updates, ",
                       learner->position.epoch, learner->options.epochs, learner->position.updates);
    kn_text_append(&text, "%" PRId64 " parameters", kn_module_parameter_count(learner->model));
    if (learner->folder) kn_text_append(&text, ", in %s", kn_run_folder_name(learner->folder));

    size_t width = strlen("metric");
    for (size_t i = 0; i < learner->metrics.count; i++)
        width = KN_MAX(width, strlen(learner->metrics.items[i].info.name));
    kn_text_append(&text, "\n%-*s  %-5s  %10s  %10s  %8s", (int)width, "metric", "data", "last",
                   "best", "in epoch");
    for (size_t i = 0; i < learner->metrics.count; i++)
        summarize_metric(learner, &learner->metrics.items[i], (int)width, &text);
    return text;
}

size_t kn_learner_format_summary(const kn_learner *learner, char *text, size_t capacity) {
    kn_text summary = learner ? summarize(learner) : (kn_text){0};
    return kn_text_deliver(&summary, text, capacity);
}

kn_status kn_learner_print_summary(const kn_learner *learner) {
    if (!learner) return kn_learner_given_null("the learner");
    if (kn_rank() != 0) return KN_OK;
    kn_text summary = summarize(learner);
    return kn_text_print(&summary);
}
