/* The data that a dashboard shows: curves, progress, the time left and messages. The caller holds
 * the lock. */
#ifndef KILN_TRAIN_DASHBOARD_STATE_H
#define KILN_TRAIN_DASHBOARD_STATE_H

#include <kiln/dashboard.h>

enum {
    KN_PHASE_COUNT = KN_PHASE_TEST + 1,
    KN_CURVE_POINTS = 512,
    KN_MAX_SERIES = 64,
    KN_MAX_NOTES = 64,
    KN_LINE_CAPACITY = 1280,
    KN_WORD_CAPACITY = 32
};

/* Each point is the mean of 2^halvings values, except the last, which is of `in_last`. */
typedef struct kn_curve {
    struct {
        double x, y;
    } points[KN_CURVE_POINTS];
    size_t count;
    unsigned halvings;
    uint64_t in_last;
    bool has_value;
    double value; /* The latest, even if it is not finite. */
} kn_curve;

typedef struct kn_series {
    char *name;
    kn_curve curves[KN_PHASE_COUNT];
} kn_series;

/* The recent speed of a phase, as decaying sums. */
typedef struct kn_pace {
    double seconds, batches;
    int64_t pass_batches;
} kn_pace;

typedef struct kn_dashboard_state {
    char title[KN_LINE_CAPACITY];
    kn_progress progress;
    bool has_progress, wants_stop;
    double opened, progressed; /* On the monotonic clock. */
    kn_pace paces[KN_PHASE_COUNT];
    kn_series *series[KN_MAX_SERIES];
    size_t series_count, selected;
    char notes[KN_MAX_NOTES][KN_LINE_CAPACITY]; /* A ring buffer. */
    size_t note_count;
} kn_dashboard_state;

kn_status kn_dashboard_state_record(kn_dashboard_state *state, const char *name, kn_phase phase,
                                    double x, double value);
void kn_dashboard_state_advance(kn_dashboard_state *state, const kn_progress *progress, double now);
void kn_dashboard_state_free(kn_dashboard_state *state);

/* Both are NaN while unknown. */
double kn_dashboard_seconds_left(const kn_dashboard_state *state);
double kn_dashboard_share_done(const kn_dashboard_state *state);

const char *kn_phase_name(kn_phase phase);

/* Short strings, returned by value so that they can be arguments of printf. */
typedef struct kn_word {
    char text[2 * KN_WORD_CAPACITY];
} kn_word;

kn_word kn_word_of_value(double value);
kn_word kn_word_of_duration(double seconds);

/* "3/10", or "3" if the total is unknown. */
kn_word kn_word_of_count(int64_t count, int64_t total);

/* Replaces control characters by spaces. */
void kn_make_printable(char *text);

#endif
