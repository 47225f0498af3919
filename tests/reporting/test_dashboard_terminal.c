/* The dashboard in a pseudo-terminal: keys, sizes, job control and every way out. */
#include "base/memory.h"
#include "pty_job.h"
#include "support/check.h"

#include <kiln/dashboard.h>

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* xterm's sequences. */
#define ENTER_SCREEN "\033[?1049h"
#define LEAVE_SCREEN "\033[?1049l"
#define HIDE_CURSOR "\033[?25l"
#define SHOW_CURSOR "\033[?25h"
#define CLEAR "\033[2J"
#define ARROW_DOWN "\033OB"

static atomic_bool is_interrupted;

/* Shows a run until it is told to stop. */
static kn_dashboard *train(void) {
    kn_dashboard *dashboard = kn_dashboard_open(&(kn_dashboard_options){.title = "digits"});
    kn_dashboard_note(dashboard, "saved %d", 7);
    for (int step = 1; !kn_dashboard_wants_stop(dashboard) && !is_interrupted; step++) {
        kn_dashboard_record(dashboard, "loss", KN_PHASE_TRAIN, step / 1e3, 1.0 / step);
        kn_dashboard_record(dashboard, "loss", KN_PHASE_VALID, step / 1e3, 0.5);
        kn_dashboard_record(dashboard, "score", KN_PHASE_TRAIN, step / 1e3, 1000);
        kn_dashboard_progress(dashboard, &(kn_progress){KN_PHASE_TRAIN, 1, 2, step, 100000});
        if (!kn_dashboard_is_interactive(dashboard)) break;
        poll(NULL, 0, 1);
    }
    return dashboard;
}

static int train_and_close(void) {
    kn_dashboard_close(train());
    return 0;
}

static const char *last_of(const char *text, const char *part) {
    const char *last = NULL;
    for (; (text = strstr(text, part)); text++) last = text;
    return last;
}

static void check_restored(const pty_job *job) {
    const char *output = kn_text_string(&job->output), *left = last_of(output, LEAVE_SCREEN);
    assert_true(job_has_original_modes(job));
    assert_non_null(left);
    assert_null(strstr(left, ENTER_SCREEN));
    assert_null(strstr(left, "epoch"));
    assert_non_null(strstr(last_of(output, HIDE_CURSOR), SHOW_CURSOR));
}

static void start_showing(pty_job *job, int (*function)(void)) {
    job_start(job, "xterm", function);
    job_expect(job, "digits");
    job_expect(job, "epoch 1/2");
    assert_false(job_has_original_modes(job));
}

static void finish(pty_job *job, int code, int signal_number) {
    const int status = job_wait(job);
    assert_int_equal(WIFSIGNALED(status) ? WTERMSIG(status) : 0, signal_number);
    assert_int_equal(WIFEXITED(status) ? WEXITSTATUS(status) : 0, code);
    check_restored(job);
    job_free(job);
}

static void keys_switch_the_metric_and_stop(void **state) {
    (void)state;
    pty_job job;
    start_showing(&job, train_and_close);
    /* The top of the axis for a constant 1000. */
    assert_null(strstr(kn_text_string(&job.output), "1100"));
    job_type(&job, ARROW_DOWN "\f");
    job_expect(&job, "1100");
    job_type(&job, "q");
    job_expect(&job, LEAVE_SCREEN);
    job_expect(&job, "saved 7\r\n");
    finish(&job, 0, 0);
}

static void it_follows_the_window(void **state) {
    (void)state;
    static const int sizes[][2] = {{1, 1}, {2, 300}, {200, 3}, {7, 25}, {12, 40}, {70, 250}};
    pty_job job;
    start_showing(&job, train_and_close);
    for (size_t i = 0; i < KN_COUNT_OF(sizes); i++) {
        job_resize(&job, sizes[i][0], sizes[i][1]);
        job_expect(&job, CLEAR);
    }
    job_expect(&job, "\033[70");
    job_type(&job, "q");
    finish(&job, 0, 0);
}

static void fatal_signals_restore_the_terminal(void **state) {
    (void)state;
    static const int numbers[] = {SIGTERM, SIGHUP, SIGQUIT, SIGABRT, SIGSEGV, SIGXFSZ, SIGPIPE};
    pty_job job;
    for (size_t i = 0; i < KN_COUNT_OF(numbers); i++) {
        start_showing(&job, train_and_close);
        kill(job.pid, numbers[i]);
        finish(&job, 0, numbers[i]);
    }
    start_showing(&job, train_and_close);
    job_type(&job, "\003");
    finish(&job, 0, SIGINT);
}

static int train_and_exit(void) {
    static kn_dashboard *volatile left_open;
    left_open = train();
    return left_open ? 3 : 0;
}

static void report_crash(int number) {
    (void)number;
    _exit(4);
}

static int train_and_crash(void) {
    signal(SIGSEGV, report_crash);
    train();
    *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
    return 0;
}

static void exits_and_crashes_restore_the_terminal(void **state) {
    (void)state;
    pty_job job;
    start_showing(&job, train_and_exit);
    job_type(&job, "q");
    finish(&job, 3, 0);
    start_showing(&job, train_and_crash);
    job_type(&job, "q");
    finish(&job, 4, 0);
}

static void interrupt(int number) {
    (void)number;
    is_interrupted = true;
}

static bool is_default(int number) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_DFL;
}

static int train_with_a_handler(void) {
    signal(SIGINT, interrupt);
    kn_dashboard_close(train());
    const bool is_as_before = signal(SIGINT, SIG_DFL) == interrupt && is_default(SIGTERM) &&
                              is_default(SIGTSTP) && is_default(SIGWINCH) && is_default(SIGSEGV);
    return is_as_before ? 130 : 1;
}

static void restore_and_exit(int number) {
    kn_dashboard_restore_terminal();
    _exit(number);
}

static int train_with_a_fatal_handler(void) {
    sigaction(SIGINT, &(struct sigaction){.sa_handler = restore_and_exit}, NULL);
    return train_and_close();
}

static void a_programs_handler_can_restore_the_terminal(void **state) {
    (void)state;
    pty_job job;
    start_showing(&job, train_with_a_fatal_handler);
    job_type(&job, "\003");
    finish(&job, SIGINT, 0);
}

static void a_programs_handler_is_left_alone(void **state) {
    (void)state;
    pty_job job;
    start_showing(&job, train_with_a_handler);
    job_type(&job, "\003");
    finish(&job, 130, 0);
}

static struct sigaction found;
static atomic_int signals_heard;

static void hear(int number) {
    (void)number;
    signals_heard++;
}

static void hear_and_pass_on(int number, siginfo_t *info, void *context) {
    signals_heard++;
    found.sa_sigaction(number, info, context);
}

static int train_among_handlers(void) {
    signal(SIGWINCH, hear);
    signal(SIGTSTP, hear);
    signal(SIGQUIT, SIG_IGN);
    kn_dashboard *dashboard = train();
    const struct sigaction late = {.sa_sigaction = hear_and_pass_on, .sa_flags = SA_SIGINFO};
    sigaction(SIGTERM, &late, &found);
    static const int numbers[] = {SIGWINCH, SIGTSTP, SIGQUIT, SIGTERM};
    for (size_t i = 0; i < KN_COUNT_OF(numbers); i++) raise(numbers[i]);
    kn_dashboard_close(dashboard);
    raise(SIGTERM);
    return signals_heard;
}

static void a_programs_handlers_run_whenever_they_were_installed(void **state) {
    (void)state;
    pty_job job;
    start_showing(&job, train_among_handlers);
    job_type(&job, "q");
    finish(&job, 4, 0);
}

static void control_z_gives_the_terminal_back(void **state) {
    (void)state;
    pty_job job;
    start_showing(&job, train_and_close);
    for (int round = 0; round < 2; round++) {
        job_type(&job, "\032");
        assert_true(WIFSTOPPED(job_wait(&job)));
        check_restored(&job);
        if (round == 1) {
            job_continue(&job, false);
            poll(NULL, 0, 250);
            assert_true(job_has_original_modes(&job));
        }
        job_continue(&job, true);
        job_expect(&job, ENTER_SCREEN);
        job_expect(&job, "epoch 1/2");
        assert_false(job_has_original_modes(&job));
    }
    job_type(&job, "q");
    finish(&job, 0, 0);
}

static int open_several(void) {
    kn_dashboard_close(kn_dashboard_open(NULL));
    kn_dashboard *first = kn_dashboard_open(NULL), *second = kn_dashboard_open(NULL);
    const bool is_shared =
        !kn_dashboard_is_interactive(first) || kn_dashboard_is_interactive(second);
    kn_dashboard_close(second);
    kn_dashboard_close(first);
    return is_shared ? 1 : train_and_close();
}

static void one_dashboard_at_a_time_has_the_screen(void **state) {
    (void)state;
    pty_job job;
    start_showing(&job, open_several);
    job_type(&job, "q");
    finish(&job, 0, 0);
}

static int train_without_stdin(void) {
    close(STDIN_FILENO);
    return train_and_close();
}

static void a_useless_terminal_gets_plain_lines(void **state) {
    (void)state;
    static const char *const terminals[] = {NULL,      "",     "dumb", "no-such-terminal",
                                            "unknown", "xterm"};
    for (size_t i = 0; i < KN_COUNT_OF(terminals); i++) {
        pty_job job;
        job_start(&job, terminals[i],
                  i + 1 < KN_COUNT_OF(terminals) ? train_and_close : train_without_stdin);
        assert_int_equal(job_wait(&job), 0);
        assert_string_equal(kn_text_string(&job.output),
                            "saved 7\r\nepoch 1/2  train 1/100000  loss 1.0000  score 1000\r\n");
        assert_true(job_has_original_modes(&job));
        job_free(&job);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_switch_the_metric_and_stop),
        cmocka_unit_test(it_follows_the_window),
        cmocka_unit_test(fatal_signals_restore_the_terminal),
        cmocka_unit_test(exits_and_crashes_restore_the_terminal),
        cmocka_unit_test(a_programs_handler_can_restore_the_terminal),
        cmocka_unit_test(a_programs_handler_is_left_alone),
        cmocka_unit_test(a_programs_handlers_run_whenever_they_were_installed),
        cmocka_unit_test(control_z_gives_the_terminal_back),
        cmocka_unit_test(one_dashboard_at_a_time_has_the_screen),
        cmocka_unit_test(a_useless_terminal_gets_plain_lines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
