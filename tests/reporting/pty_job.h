/* Runs a function as the foreground job of a new pseudo-terminal, under a stand-in for a shell. */
#ifndef KILN_TESTS_REPORTING_PTY_JOB_H
#define KILN_TESTS_REPORTING_PTY_JOB_H

#include "base/text.h"

#include <stdbool.h>
#include <sys/types.h>
#include <termios.h>

typedef struct pty_job {
    int master, slave, reports, orders;
    pid_t shell, pid;
    struct termios modes; /* Before the job began. */
    kn_text output;
    size_t seen; /* Where the next job_expect starts looking. */
} pty_job;

/* `terminal` is TERM, or NULL to unset it. The job exits with the function's result. */
void job_start(pty_job *job, const char *terminal, int (*function)(void));
void job_type(pty_job *job, const char *keys);
void job_resize(pty_job *job, int rows, int columns);

/* Waits until `text` has been written since the previous match. */
void job_expect(pty_job *job, const char *text);

/* Waits until the job ends or stops, and returns waitpid's status. */
int job_wait(pty_job *job);

/* A shell's `fg` or `bg`. */
void job_continue(pty_job *job, bool in_foreground);

bool job_has_original_modes(const pty_job *job);
void job_free(pty_job *job);

#endif
