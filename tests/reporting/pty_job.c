/* Forks a minimal shell that owns the pseudo-terminal, starts the job in it, and reports the
 * job's stops and exit over a pipe. */
#include "pty_job.h"

#include "base/system.h"
#include "support/check.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 30, SHELL_FAILED = 99 };

static void become_job(int slave, int (*function)(void)) {
    setpgid(0, 0);
    tcsetpgrp(slave, getpid());
    /* Undo the handlers of cmocka and of whatever started the tests. */
    for (int number = 1; number <= SIGSYS; number++) signal(number, SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++) dup2(slave, descriptor);
    exit(function());
}

static void report(int descriptor, int value) {
    if (write(descriptor, &value, sizeof value) != sizeof value) _exit(SHELL_FAILED);
}

static void become_shell(int slave, int reports, int orders, int (*function)(void)) {
    setsid();
    ioctl(slave, TIOCSCTTY, 0);
    signal(SIGTTOU, SIG_IGN);
    const pid_t pid = fork();
    if (pid == 0) become_job(slave, function);
    report(reports, pid);
    for (int status; waitpid(pid, &status, WUNTRACED) == pid;) {
        tcsetpgrp(slave, getpid());
        report(reports, status);
        for (char order = 'b'; order == 'b';) {
            /* Staying until told keeps the terminal from being hung up. */
            if (read(orders, &order, 1) != 1) _exit(0);
            if (order == 'f') tcsetpgrp(slave, pid);
            kill(pid, SIGCONT);
        }
    }
    _exit(SHELL_FAILED);
}

void job_start(pty_job *job, const char *terminal, int (*function)(void)) {
    *job = (pty_job){.master = posix_openpt(O_RDWR | O_NOCTTY)};
    assert_true(job->master >= 0 && grantpt(job->master) == 0 && unlockpt(job->master) == 0);
    job->slave = open(ptsname(job->master), O_RDWR | O_NOCTTY);
    assert_int_equal(tcgetattr(job->slave, &job->modes), 0);
    job_resize(job, 24, 80);
    int reports[2], orders[2];
    assert_int_equal(pipe(reports), 0);
    assert_int_equal(pipe(orders), 0);
    assert_int_equal(terminal ? setenv("TERM", terminal, 1) : unsetenv("TERM"), 0);
    fflush(NULL);
    job->shell = fork();
    if (job->shell == 0) {
        close(job->master);
        close(orders[1]);
        become_shell(job->slave, reports[1], orders[0], function);
    }
    close(reports[1]);
    close(orders[0]);
    job->reports = reports[0];
    job->orders = orders[1];
    int pid;
    assert_int_equal(read(job->reports, &pid, sizeof pid), sizeof pid);
    assert_true(pid > 0);
    job->pid = pid;
}

void job_type(pty_job *job, const char *keys) {
    assert_int_equal(write(job->master, keys, strlen(keys)), strlen(keys));
}

void job_resize(pty_job *job, int rows, int columns) {
    const struct winsize size = {.ws_row = rows, .ws_col = columns};
    assert_int_equal(ioctl(job->master, TIOCSWINSZ, &size), 0);
}

static bool is_readable(int descriptor, int milliseconds) {
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds) > 0;
}

static bool collect(pty_job *job) {
    char bytes[4096];
    const ssize_t count = is_readable(job->master, 10) ? read(job->master, bytes, sizeof bytes) : 0;
    for (ssize_t i = 0; i < count; i++) {
        if (bytes[i]) kn_text_append(&job->output, "%c", bytes[i]);
    }
    return count > 0;
}

static void check_patience(pty_job *job, double start, const char *wanted) {
    if (kn_seconds() - start < PATIENCE_SECONDS) return;
    kill(job->pid, SIGKILL);
    fail_msg("waited in vain for %s", wanted);
}

void job_expect(pty_job *job, const char *text) {
    for (const double start = kn_seconds();; collect(job)) {
        const char *output = kn_text_string(&job->output);
        const char *match = strstr(output + job->seen, text);
        if (match) {
            job->seen = (size_t)(match - output) + strlen(text);
            return;
        }
        check_patience(job, start, text);
    }
}

int job_wait(pty_job *job) {
    for (const double start = kn_seconds(); !is_readable(job->reports, 0); collect(job)) {
        check_patience(job, start, "the job to end or stop");
    }
    int status;
    assert_int_equal(read(job->reports, &status, sizeof status), sizeof status);
    while (collect(job)) continue;
    return status;
}

void job_continue(pty_job *job, bool in_foreground) {
    assert_int_equal(write(job->orders, in_foreground ? "f" : "b", 1), 1);
}

bool job_has_original_modes(const pty_job *job) {
    struct termios modes;
    assert_int_equal(tcgetattr(job->slave, &modes), 0);
    return modes.c_iflag == job->modes.c_iflag && modes.c_oflag == job->modes.c_oflag &&
           modes.c_lflag == job->modes.c_lflag &&
           memcmp(modes.c_cc, job->modes.c_cc, sizeof modes.c_cc) == 0;
}

void job_free(pty_job *job) {
    close(job->orders);
    waitpid(job->shell, NULL, 0);
    close(job->reports);
    close(job->slave);
    close(job->master);
    kn_text_free(&job->output);
}
