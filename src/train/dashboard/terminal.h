/* Takes over the terminal for a dashboard, redraws it from a thread, and restores it however the
 * process ends. */
#ifndef KILN_TRAIN_DASHBOARD_TERMINAL_H
#define KILN_TRAIN_DASHBOARD_TERMINAL_H

#include <stdbool.h>
#include <stdio.h>

/* Both are called on the terminal's thread, and may use ncurses' `stdscr`. */
typedef struct kn_terminal_client {
    void (*draw)(void *user, bool has_unicode);
    void (*press)(void *user, int key);
    void *user;
} kn_terminal_client;

/* False, with everything as it was, if `stream` and stdin are no usable terminal or it is taken. */
bool kn_terminal_open(FILE *stream, kn_terminal_client client);
void kn_terminal_close(void);

#endif
