/* Restores the terminal after a crash, a signal or exit(), where ncurses cannot be called. This is
 * called a rescue, and follows a plan that was prepared in advance. */
#ifndef KILN_TRAIN_DASHBOARD_RESCUE_H
#define KILN_TRAIN_DASHBOARD_RESCUE_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <termios.h>

typedef struct kn_rescue_plan {
    int descriptor;
    struct termios modes;
    char sequence[256];
    size_t length;
} kn_rescue_plan;

/* Catches Ctrl-Z and the signals that would end the process. A byte on `wake` announces Ctrl-Z. */
void kn_rescue_install(int wake);
void kn_rescue_uninstall(void);
void kn_rescue_wake(void);
bool kn_rescue_is_handler(const struct sigaction *action);

/* All writing to the terminal goes between these, so that none follows a rescue. The first is false
 * once there has been one. */
bool kn_rescue_begin_output(void);
void kn_rescue_end_output(void);

/* Sets what a rescue must do; NULL while the terminal is in its original state. */
void kn_rescue_arm(const kn_rescue_plan *plan);
bool kn_rescue_is_armed(void);

bool kn_rescue_take_suspend_request(void);

/* Stops the process as Ctrl-Z would have, and returns when it is continued. */
void kn_rescue_suspend(void);

#endif
