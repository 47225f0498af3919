/* Work in a child process. Start it before any device is opened: a GPU does not survive a fork. */
#ifndef KILN_BENCH_CHILD_H
#define KILN_BENCH_CHILD_H

#include <stdbool.h>
#include <sys/types.h>

/* The child exits with what `work` returns. -1 after a message if there can be none. */
pid_t start_child(int (*work)(void *user), void *user);

/* Waits for the child; false for -1. */
bool child_succeeded(pid_t child);

#endif
