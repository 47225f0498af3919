/* Runs as whole processes: signals, terminals and disks that refuse. With arguments, this program
 * is the training process. KILN_SOAK_EPOCHS lengthens the test of everything at once. */
#include "base/memory.h"
#include "learner/toy_run.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define ENTER_SCREEN "\033[?1049h"
#define LEAVE_SCREEN "\033[?1049l"
#define WAITING "waiting-for-a-key"

/* ---- The training process ---- */

typedef enum mishap {
    NONE,
    TIMED_SIGNAL,      /* Some microseconds later, wherever the threads are by then. */
    VALIDATION_SIGNAL, /* In the next validation. */
    KEY,               /* The test types one. */
    SIZE_LIMIT,
    FOLDER_GONE,
} mishap;

/* A mishap comes `after` so many updates of this process. */
typedef struct plan {
    int epochs, every;
    mishap mishap;
    int after, signal, microseconds;
} plan;

typedef struct trainee {
    plan plan;
    int updates;
    timer_t timer;
} trainee;

static kn_status start_timer(trainee *self) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = self->plan.signal};
    const struct itimerspec delay = {.it_value = {.tv_nsec = 1 + 1000L * self->plan.microseconds}};
    if (timer_create(CLOCK_MONOTONIC, &event, &self->timer) == 0 &&
        timer_settime(self->timer, 0, &delay, NULL) == 0)
        return KN_OK;
    return kn_fail(KN_ERROR_IO, "no timer: %s", strerror(errno));
}

/* The test creates this file once it has typed. */
static void wait_for_key(kn_learner *learner) {
    kn_learner_note(learner, WAITING);
    while (access("typed", F_OK) != 0) usleep(1000);
}

static kn_status cause_mishap(void *user, kn_learner *learner, const kn_learner_event *event) {
    trainee *self = user;
    if (event->moment != KN_LEARNER_UPDATED) return KN_OK;
    const int late = ++self->updates - self->plan.after;
    /* However fast the machine, the run must not end before the signal or the key arrives. */
    if (self->plan.mishap == TIMED_SIGNAL && late >= 3) usleep(2000);
    if (self->plan.mishap == KEY && late > 0) usleep(20000);
    if (late != 0) return KN_OK;
    switch (self->plan.mishap) {
    case TIMED_SIGNAL: return start_timer(self);
    case KEY: wait_for_key(learner); break;
    case SIZE_LIMIT: setrlimit(RLIMIT_FSIZE, &(struct rlimit){2048, 2048}); break;
    case FOLDER_GONE: rename("run", "moved"); break;
    default: break;
    }
    return KN_OK;
}

static kn_step_result step_with_mishap(void *user, const kn_module *model, const kn_batch *batch) {
    const trainee *self = user;
    if (self->plan.mishap == VALIDATION_SIGNAL && self->updates >= self->plan.after &&
        !kn_is_training() && batch->position.batch == 1)
        raise(self->plan.signal);
    return toy_step(user, model, batch);
}

static int train_as_planned(char **words) {
    int numbers[6];
    for (size_t i = 0; i < KN_COUNT_OF(numbers); i++) numbers[i] = (int)strtol(words[i], NULL, 10);
    trainee self = {
        .plan = {numbers[0], numbers[1], (mishap)numbers[2], numbers[3], numbers[4], numbers[5]}};
    kn_learner_options options = toy_options("run");
    options.epochs = self.plan.epochs;
    options.checkpoint_every = self.plan.every;
    options.resume = true;
    options.dashboard = (kn_dashboard_options){.interval = 0.01};
    options.callback = cause_mishap;
    options.user = &self;
    toy_run run = toy_open(&options, step_with_mishap, 4);
    const kn_status status = kn_learner_fit(run.learner, run.train, run.valid);
    if (status != KN_OK) fprintf(stderr, "toy: %s\n", kn_error_message());
    toy_close(&run);
    if (status == KN_OK) return 0;
    return status == KN_INTERRUPTED ? 130 : 1;
}

/* ---- Starting and watching it ---- */

typedef struct outcome {
    int exit_code; /* Minus the signal, if one ended it. */
    char *output;
    size_t length;
} outcome;

/* A terminal becomes the child's stdin and stdout; with a pipe, its stdin is closed. */
static pid_t start(plan what, int output, bool is_terminal) {
    const int numbers[] = {what.epochs, what.every,  (int)what.mishap,
                           what.after,  what.signal, what.microseconds};
    char words[KN_COUNT_OF(numbers)][16];
    char *arguments[KN_COUNT_OF(numbers) + 2] = {"toy"};
    for (size_t i = 0; i < KN_COUNT_OF(numbers); i++) {
        snprintf(words[i], sizeof words[i], "%d", numbers[i]);
        arguments[i + 1] = words[i];
    }
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0) return child;
    dup2(open("stderr", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), STDERR_FILENO);
    dup2(output, STDOUT_FILENO);
    close(STDIN_FILENO);
    if (is_terminal) {
        setsid();
        ioctl(output, TIOCSCTTY, 0);
        dup2(output, STDIN_FILENO);
    }
    execv("/proc/self/exe", arguments);
    _exit(127);
}

static outcome watch(pid_t child, int descriptor, char key) {
    outcome result = {0};
    FILE *output = open_memstream(&result.output, &result.length);
    char buffer[4096];
    for (ssize_t count; (count = read(descriptor, buffer, sizeof buffer)) > 0;) {
        fwrite(buffer, 1, (size_t)count, output);
        fflush(output);
        if (!key || !strstr(result.output, WAITING)) continue;
        assert_int_equal(write(descriptor, &key, 1), 1);
        close(creat("typed", 0666));
        key = 0;
    }
    fclose(output);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    result.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    return result;
}

static void expect_exit(outcome result, int exit_code) {
    free(result.output);
    if (result.exit_code != exit_code)
        fail_msg("exit %d, not %d: %s", result.exit_code, exit_code, toy_read_file("stderr", NULL));
}

static outcome run_piped(plan what) {
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    const pid_t child = start(what, ends[1], false);
    close(ends[1]);
    const outcome result = watch(child, ends[0], 0);
    close(ends[0]);
    return result;
}

/* Also checks that the dashboard took the screen, and that the terminal is as it was. */
static outcome run_in_terminal(plan what, char key) {
    const int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    assert_true(master >= 0 && grantpt(master) == 0 && unlockpt(master) == 0);
    const int slave = open(ptsname(master), O_RDWR | O_NOCTTY | O_CLOEXEC);
    assert_int_equal(ioctl(slave, TIOCSWINSZ, &(struct winsize){.ws_row = 30, .ws_col = 100}), 0);
    struct termios before = {0}, after = {0};
    assert_int_equal(tcgetattr(slave, &before), 0);
    const pid_t child = start(what, slave, true);
    close(slave);
    const outcome result = watch(child, master, key);
    assert_int_equal(tcgetattr(master, &after), 0);
    close(master);

    assert_memory_equal(&after, &before, sizeof before);
    const char *last_entry = strstr(result.output, ENTER_SCREEN);
    assert_non_null(last_entry);
    for (const char *next; (next = strstr(last_entry + 1, ENTER_SCREEN)) != NULL;)
        last_entry = next;
    assert_non_null(strstr(last_entry, LEAVE_SCREEN));
    return result;
}

static void expect_one_message(const char *words) {
    char *text = toy_read_file("stderr", NULL);
    const char *newline = strchr(text, '\n');
    if (!strstr(text, words) || !newline || newline[1]) fail_msg("stderr holds: %s", text);
    free(text);
}

/* Finishes the run, and compares it with one that nothing disturbed. */
static void expect_same_as_unbroken(int epochs) {
    expect_exit(run_piped((plan){.epochs = epochs}), 0);
    kn_learner_options options = toy_options("unbroken");
    options.epochs = epochs;
    assert_ok(toy_fit(&options));
    toy_assert_same_results("run", "unbroken");
}

/* ---- The tests ---- */

static void a_dozen_signals_at_random_moments_change_nothing(void **state) {
    (void)state;
    static const int signals[] = {SIGKILL, SIGINT, SIGKILL, SIGTERM};
    enum { EPOCHS = 25 };
    unsigned seed = 1;
    for (int i = 0; i < 12; i++) {
        plan what = {
            .epochs = EPOCHS, .every = 2, .mishap = TIMED_SIGNAL, .signal = signals[i % 4]};
        what.after = 1 + rand_r(&seed) % 6;
        what.microseconds = rand_r(&seed) % 3000;
        expect_exit(run_piped(what), what.signal == SIGKILL ? -SIGKILL : 130);
    }
    expect_same_as_unbroken(EPOCHS);
    assert_true(toy_file_holds("run/experiment.log", "Resumed"));
    assert_false(toy_file_holds("run/experiment.log", "damaged"));
    assert_int_equal(toy_count_files("run/checkpoints/.[!.]*") +
                         toy_count_files("run/checkpoints/*"),
                     toy_count_files("run/checkpoints/step-*.safetensors"));
}

static void a_signal_in_validation_changes_nothing(void **state) {
    (void)state;
    plan what = {.epochs = 4, .mishap = VALIDATION_SIGNAL, .signal = SIGTERM};
    expect_exit(run_piped(what), 130);
    expect_one_message("interrupted by SIGTERM after 6 updates");
    what.after = 1;
    what.signal = SIGHUP;
    expect_exit(run_piped(what), 130);
    expect_one_message("interrupted by SIGHUP after 12 updates");
    what.signal = SIGKILL;
    expect_exit(run_piped(what), -SIGKILL);
    expect_same_as_unbroken(4);
}

static void without_a_terminal_there_are_plain_lines(void **state) {
    (void)state;
    const outcome result = run_piped((plan){.epochs = 2});
    assert_non_null(strstr(result.output, "accuracy"));
    for (size_t i = 0; i < result.length; i++)
        assert_true(result.output[i] == '\n' || (unsigned char)result.output[i] >= ' ');
    expect_exit(result, 0);
}

static void quitting_at_step_3_restores_the_terminal_and_resumes(void **state) {
    (void)state;
    const plan what = {.epochs = 20, .mishap = KEY, .after = 3};
    expect_exit(run_in_terminal(what, '\003'), 130);
    expect_one_message("interrupted by SIGINT");
    assert_int_equal(unlink("typed"), 0);
    expect_exit(run_in_terminal(what, 'q'), 130);
    expect_one_message("interrupted by the stop key");
    assert_true(toy_file_holds("run/experiment.log", "Resumed"));
    expect_same_as_unbroken(what.epochs);
}

static void a_file_size_limit_is_one_message(void **state) {
    (void)state;
    expect_exit(run_in_terminal((plan){.epochs = 4, .mishap = SIZE_LIMIT, .after = 13}, 0), 1);
    expect_one_message(strerror(EFBIG));
    expect_one_message("checkpoint failed");
    expect_same_as_unbroken(4);
    assert_true(toy_file_holds("run/experiment.log", "Resumed"));
    assert_false(toy_file_holds("run/experiment.log", "damaged"));
}

static void a_folder_that_is_gone_is_one_message(void **state) {
    (void)state;
    expect_exit(run_in_terminal((plan){.epochs = 4, .mishap = FOLDER_GONE, .after = 13}, 0), 1);
    expect_one_message(strerror(ENOENT));
    assert_int_equal(rename("moved", "run"), 0);
    expect_same_as_unbroken(4);
    assert_true(toy_file_holds("run/experiment.log", "Resumed"));
}

static void workers_dashboard_and_a_checkpoint_each_step_run_together(void **state) {
    (void)state;
    const char *soak = getenv("KILN_SOAK_EPOCHS");
    const int epochs = soak ? (int)strtol(soak, NULL, 10) : 25;
    expect_exit(run_in_terminal((plan){.epochs = epochs, .every = 1}, 0), 0);
    assert_true(toy_count_files("run/checkpoints/*") <= 3);
    expect_same_as_unbroken(epochs);
}

int main(int argc, char **argv) {
    if (argc == 7) return train_as_planned(argv + 1);
    setenv("TERM", "xterm", 1);
    /* A shell ignores these for a job in the background, and the training process would too. */
    signal(SIGINT, SIG_DFL);
    signal(SIGHUP, SIG_DFL);
    const struct CMUnitTest tests[] = {
        toy_test(a_dozen_signals_at_random_moments_change_nothing),
        toy_test(a_signal_in_validation_changes_nothing),
        toy_test(without_a_terminal_there_are_plain_lines),
        toy_test(quitting_at_step_3_restores_the_terminal_and_resumes),
        toy_test(a_file_size_limit_is_one_message),
        toy_test(a_folder_that_is_gone_is_one_message),
        toy_test(workers_dashboard_and_a_checkpoint_each_step_run_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
