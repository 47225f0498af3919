/* A live view of training in the terminal, or plain lines where there is none.
 *
 * A thread of its own draws and reads keys, so these calls only store numbers. Any thread may call
 * them, and all accept NULL. While the full screen is up, print through kn_dashboard_note.
 *
 * The terminal is restored by kn_dashboard_close, by exit(), by Ctrl-Z and by any signal that ends
 * the process, except SIGKILL. SIGINT, SIGTERM, SIGTSTP and the like stay yours if you ignore them
 * or have a handler for them, whenever you install it. */
#ifndef KILN_DASHBOARD_H
#define KILN_DASHBOARD_H

#include <kiln/base.h>

#include <stdio.h>

KN_BEGIN_DECLS

/** How progress is shown. */
typedef enum kn_dashboard_mode {
    KN_DASHBOARD_AUTO = 0,  /**< The full screen if stdin and the stream are a capable terminal, the
                                 process is in its foreground and no other dashboard has it. */
    KN_DASHBOARD_PLAIN = 1, /**< Lines with no control byte but the newline. */
    KN_DASHBOARD_OFF = 2    /**< Nothing. */
} kn_dashboard_mode;

/** Options of kn_dashboard_open. */
typedef struct kn_dashboard_options {
    const char *title; /**< Copied. Default "Kiln". */
    kn_dashboard_mode mode;
    FILE *stream;    /**< Default stdout. */
    double interval; /**< Seconds between fresh values. Default 0.25, or 5 for plain lines. */
} kn_dashboard_options;

/** The data that a value or a pass belongs to. */
typedef enum kn_phase { KN_PHASE_TRAIN = 0, KN_PHASE_VALID = 1, KN_PHASE_TEST = 2 } kn_phase;

/** Where a run stands. A total of 0 means that it is unknown. */
typedef struct kn_progress {
    kn_phase phase;
    int64_t epoch; /**< The present one, from 1. */
    int64_t epochs;
    int64_t batch; /**< Batches done in this pass over the data. */
    int64_t batches;
} kn_progress;

/** A dashboard. */
typedef struct kn_dashboard kn_dashboard;

/** Opens one, falling back to plain lines if the terminal cannot be used. NULL for a bad option or
 *  when memory ran out. */
KN_API kn_dashboard *kn_dashboard_open(const kn_dashboard_options *options);

/** Restores the terminal, prints the notes that the full screen showed, and frees it. */
KN_API void kn_dashboard_close(kn_dashboard *dashboard);

/** Gives the terminal back for good, whichever dashboard has it. It is safe in a signal handler:
 *  call it in one of your own that ends the process. */
KN_API void kn_dashboard_restore_terminal(void);

/** Whether it has the full screen. */
KN_API bool kn_dashboard_is_interactive(const kn_dashboard *dashboard);

/** Whether fresh values are wanted: `interval` has passed since it last said so. Reading metrics
 *  only then keeps a GPU busy. */
KN_API bool kn_dashboard_is_due(kn_dashboard *dashboard);

/** Sets a metric's current value and adds it to the curve at `epochs_done`, such as 2.5 in the
 *  middle of the third epoch. Old points merge, so memory is bounded. The 65th name is refused. */
KN_API kn_status kn_dashboard_record(kn_dashboard *dashboard, const char *name, kn_phase phase,
                                     double epochs_done, double value);

/** Says where the run stands; call it after each batch, and after recording that batch's values.
 *  In plain mode it prints a line once in `interval`, and when `batch` reaches `batches`. */
KN_API void kn_dashboard_progress(kn_dashboard *dashboard, const kn_progress *progress);

/** Shows one line of text. */
KN_API void kn_dashboard_note(kn_dashboard *dashboard, const char *format, ...) KN_PRINTF(2, 3);

/** Whether the user has pressed the key to stop. */
KN_API bool kn_dashboard_wants_stop(const kn_dashboard *dashboard);

KN_END_DECLS

#endif
