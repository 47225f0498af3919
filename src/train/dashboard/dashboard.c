/* The dashboard's public calls. In a terminal they update the state that its thread draws;
 * elsewhere, as in a log file, they print plain lines of progress. */
#include <kiln/dashboard.h>

#include "base/memory.h"
#include "base/system.h"
#include "base/text.h"
#include "train/dashboard/terminal.h"
#include "train/dashboard/view.h"

#include <math.h>
#include <pthread.h>
#include <stdarg.h>

struct kn_dashboard {
    FILE *stream;
    bool is_interactive, is_off;
    double interval;

    pthread_mutex_t lock; /* Guards the fields below. */
    kn_dashboard_state state;
    double next_due;
    bool is_asked;    /* The caller uses kn_dashboard_is_due, so lines follow its answers. */
    bool is_line_due; /* Fresh values were asked for, and are not printed yet. */
};

static void draw(void *user, bool has_unicode) {
    kn_dashboard *dashboard = user;
    pthread_mutex_lock(&dashboard->lock);
    kn_view_draw(&dashboard->state, has_unicode);
    pthread_mutex_unlock(&dashboard->lock);
}

static void press(void *user, int key) {
    kn_dashboard *dashboard = user;
    pthread_mutex_lock(&dashboard->lock);
    kn_view_press(&dashboard->state, key);
    pthread_mutex_unlock(&dashboard->lock);
}

kn_dashboard *kn_dashboard_open(const kn_dashboard_options *options) {
    const kn_dashboard_options given = options ? *options : (kn_dashboard_options){0};
    if ((unsigned)given.mode > KN_DASHBOARD_OFF || !(given.interval >= 0)) {
        kn_fail(KN_ERROR_ARGUMENT, "kn_dashboard_open: %s",
                given.interval >= 0 ? "`mode` is no kn_dashboard_mode"
                                    : "`interval` must be positive");
        return NULL;
    }
    kn_dashboard *dashboard = kn_alloc(1, sizeof *dashboard);
    if (!dashboard) return NULL;
    if (pthread_mutex_init(&dashboard->lock, NULL) != 0) {
        kn_free(dashboard);
        kn_fail(KN_ERROR_MEMORY, "kn_dashboard_open: cannot make a lock");
        return NULL;
    }
    kn_dashboard_state *state = &dashboard->state;
    snprintf(state->title, sizeof state->title, "%s", given.title ? given.title : "Kiln");
    kn_make_printable(state->title);
    state->opened = kn_seconds();
    dashboard->stream = given.stream ? given.stream : stdout;
    dashboard->is_off = given.mode == KN_DASHBOARD_OFF;
    dashboard->is_interactive =
        given.mode == KN_DASHBOARD_AUTO &&
        kn_terminal_open(dashboard->stream, (kn_terminal_client){draw, press, dashboard});
    dashboard->interval = given.interval;
    if (given.interval == 0) dashboard->interval = dashboard->is_interactive ? 0.25 : 5;
    return dashboard;
}

/* Progress that cannot be shown is no reason to stop training, so failures are ignored. */
static void print_line(const kn_dashboard *dashboard, const char *line) {
    fprintf(dashboard->stream, "%s\n", line);
    fflush(dashboard->stream);
}

void kn_dashboard_close(kn_dashboard *dashboard) {
    if (!dashboard) return;
    if (dashboard->is_interactive) kn_terminal_close();
    kn_dashboard_state *state = &dashboard->state;
    const size_t first = state->note_count - KN_MIN(state->note_count, KN_MAX_NOTES);
    for (size_t i = first; i < state->note_count; i++) {
        print_line(dashboard, state->notes[i % KN_MAX_NOTES]);
    }
    kn_dashboard_state_free(state);
    pthread_mutex_destroy(&dashboard->lock);
    kn_free(dashboard);
}

bool kn_dashboard_is_interactive(const kn_dashboard *dashboard) {
    return dashboard && dashboard->is_interactive;
}

static bool take_turn(kn_dashboard *dashboard, double now) {
    if (now < dashboard->next_due) return false;
    dashboard->next_due = now + dashboard->interval;
    return true;
}

bool kn_dashboard_is_due(kn_dashboard *dashboard) {
    if (!dashboard || dashboard->is_off) return false;
    pthread_mutex_lock(&dashboard->lock);
    const bool is_due = take_turn(dashboard, kn_seconds());
    dashboard->is_asked = true;
    dashboard->is_line_due |= is_due;
    pthread_mutex_unlock(&dashboard->lock);
    return is_due;
}

kn_status kn_dashboard_record(kn_dashboard *dashboard, const char *name, kn_phase phase,
                              double epochs_done, double value) {
    if (!dashboard || dashboard->is_off) return KN_OK;
    if (!name || (unsigned)phase >= KN_PHASE_COUNT) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_dashboard_record: %s",
                       name ? "`phase` is no kn_phase" : "the name is NULL");
    }
    pthread_mutex_lock(&dashboard->lock);
    const kn_status status =
        kn_dashboard_state_record(&dashboard->state, name, phase, epochs_done, value);
    pthread_mutex_unlock(&dashboard->lock);
    return status;
}

static void print_progress(const kn_dashboard *dashboard) {
    const kn_dashboard_state *state = &dashboard->state;
    const kn_progress *now = &state->progress;
    kn_text line = {0};
    if (now->epoch > 0) {
        kn_text_append(&line, "epoch %s  ", kn_word_of_count(now->epoch, now->epochs).text);
    }
    kn_text_append(&line, "%s %s", kn_phase_name(now->phase),
                   kn_word_of_count(now->batch, now->batches).text);
    for (size_t i = 0; i < state->series_count; i++) {
        const kn_curve *curve = &state->series[i]->curves[now->phase];
        if (!curve->has_value) continue;
        kn_text_append(&line, "  %s %s", state->series[i]->name,
                       kn_word_of_value(curve->value).text);
    }
    const double left = kn_dashboard_seconds_left(state);
    if (!isnan(left)) kn_text_append(&line, "  %s left", kn_word_of_duration(left).text);
    if (!line.failed) {
        kn_make_printable(line.data);
        print_line(dashboard, line.data);
    }
    kn_text_free(&line);
}

void kn_dashboard_progress(kn_dashboard *dashboard, const kn_progress *progress) {
    if (!dashboard || dashboard->is_off || !progress) return;
    if ((unsigned)progress->phase >= KN_PHASE_COUNT) return;
    const double now = kn_seconds();
    pthread_mutex_lock(&dashboard->lock);
    kn_dashboard_state_advance(&dashboard->state, progress, now);
    if (!dashboard->is_interactive) {
        const bool is_due =
            dashboard->is_asked ? dashboard->is_line_due : take_turn(dashboard, now);
        const bool ends_pass = progress->batches > 0 && progress->batch == progress->batches;
        if (is_due || ends_pass) print_progress(dashboard);
        dashboard->is_line_due = false;
    }
    pthread_mutex_unlock(&dashboard->lock);
}

void kn_dashboard_note(kn_dashboard *dashboard, const char *format, ...) {
    if (!dashboard || dashboard->is_off || !format) return;
    char line[KN_LINE_CAPACITY] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    kn_make_printable(line);
    pthread_mutex_lock(&dashboard->lock);
    kn_dashboard_state *state = &dashboard->state;
    if (dashboard->is_interactive) {
        snprintf(state->notes[state->note_count++ % KN_MAX_NOTES], KN_LINE_CAPACITY, "%s", line);
    } else {
        print_line(dashboard, line);
    }
    pthread_mutex_unlock(&dashboard->lock);
}

bool kn_dashboard_wants_stop(const kn_dashboard *dashboard) {
    if (!dashboard) return false;
    pthread_mutex_t *lock = (pthread_mutex_t *)&dashboard->lock;
    pthread_mutex_lock(lock);
    const bool wants_stop = dashboard->state.wants_stop;
    pthread_mutex_unlock(lock);
    return wants_stop;
}
