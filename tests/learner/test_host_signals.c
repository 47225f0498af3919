/* A learner in a program that has signal handlers, threads and children of its own. */
#include "learner/toy_run.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

/* A learner on a thread, which waits at its start until it is let go. */
typedef struct guest {
    pthread_t thread;
    sem_t has_started, may_go_on;
    kn_learner_options options;
    kn_status status;
} guest;

static kn_status wait_at_start(void *user, kn_learner *learner, const kn_learner_event *event) {
    (void)learner;
    guest *self = user;
    if (event->moment != KN_LEARNER_STARTED) return KN_OK;
    sem_post(&self->has_started);
    while (sem_wait(&self->may_go_on) != 0) continue;
    return KN_OK;
}

static void *train(void *argument) {
    guest *self = argument;
    self->status = toy_fit(&self->options);
    return NULL;
}

static void start(guest *self, kn_learner_options options) {
    self->options = options;
    self->options.callback = wait_at_start;
    self->options.user = self;
    assert_int_equal(sem_init(&self->has_started, 0, 0) | sem_init(&self->may_go_on, 0, 0), 0);
    assert_int_equal(pthread_create(&self->thread, NULL, train, self), 0);
    assert_int_equal(sem_wait(&self->has_started), 0);
}

static kn_status finish(guest *self) {
    sem_post(&self->may_go_on);
    pthread_join(self->thread, NULL);
    sem_destroy(&self->has_started);
    sem_destroy(&self->may_go_on);
    return self->status;
}

static atomic_int plain_calls, told_signal, chaining_calls;
static struct sigaction found;

static void plain_handler(int number) {
    (void)number;
    plain_calls++;
}

static void informed_handler(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    told_signal = info->si_signo;
}

static void chaining_handler(int number, siginfo_t *info, void *context) {
    chaining_calls++;
    found.sa_sigaction(number, info, context);
}

static struct sigaction action_of(int number) {
    struct sigaction action;
    assert_int_equal(sigaction(number, NULL, &action), 0);
    return action;
}

static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};

static int reset(void **state) {
    (void)state;
    plain_calls = told_signal = chaining_calls = 0;
    for (int i = 0; i < 4; i++) signal(signals[i], SIG_DFL);
    return 0;
}

static void the_programs_handler_runs_too(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        const struct sigaction own = {.sa_sigaction = informed_handler, .sa_flags = SA_SIGINFO};
        sigaction(signals[i], &own, NULL);
        guest run;
        start(&run, toy_options(NULL));
        const bool restarts_calls = action_of(signals[i]).sa_flags & SA_RESTART;
        raise(signals[i]);
        assert_int_equal(finish(&run), signals[i] == SIGXFSZ ? KN_OK : KN_INTERRUPTED);
        assert_int_equal(told_signal, signals[i]);
        assert_false(restarts_calls);
        assert_true(action_of(signals[i]).sa_sigaction == informed_handler);
    }
}

static void a_handler_for_one_signal_runs_once(void **state) {
    (void)state;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = plain_handler, .sa_flags = SA_RESETHAND},
              NULL);
    guest run;
    start(&run, toy_options(NULL));
    raise(SIGINT);
    raise(SIGINT);
    assert_int_equal(finish(&run), KN_INTERRUPTED);
    assert_int_equal(plain_calls, 1);
    assert_true(action_of(SIGINT).sa_handler == SIG_DFL);
}

static void ignored_signals_stay_ignored(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) signal(signals[i], SIG_IGN);
    guest run;
    start(&run, toy_options(NULL));
    for (int i = 0; i < 4; i++) raise(signals[i]);
    assert_int_equal(finish(&run), KN_OK);
    for (int i = 0; i < 4; i++) assert_true(action_of(signals[i]).sa_handler == SIG_IGN);
}

static void each_learner_hears_a_signal_and_the_program_hears_it_once(void **state) {
    (void)state;
    signal(SIGTERM, plain_handler);
    kn_learner_options deaf = toy_options(NULL);
    deaf.no_signal_handlers = true;
    guest runs[4];
    for (int i = 0; i < 4; i++) start(&runs[i], i < 3 ? toy_options(NULL) : deaf);
    const kn_status before_the_signal = finish(&runs[0]);
    raise(SIGTERM);
    assert_int_equal(finish(&runs[1]), KN_INTERRUPTED);
    assert_int_equal(finish(&runs[2]), KN_INTERRUPTED);
    assert_int_equal(finish(&runs[3]), KN_OK);
    assert_int_equal(before_the_signal, KN_OK);
    assert_int_equal(plain_calls, 1);
    assert_true(action_of(SIGTERM).sa_handler == plain_handler);
}

static void a_handler_that_came_meanwhile_stays(void **state) {
    (void)state;
    signal(SIGTERM, plain_handler);
    guest run;
    start(&run, toy_options(NULL));
    const struct sigaction own = {.sa_sigaction = chaining_handler, .sa_flags = SA_SIGINFO};
    sigaction(SIGTERM, &own, &found);
    assert_int_equal(finish(&run), KN_OK);
    assert_true(action_of(SIGTERM).sa_sigaction == chaining_handler);
    raise(SIGTERM);
    assert_true(chaining_calls == 1 && plain_calls == 1);

    /* Now Kiln's handler is both before and behind the program's. */
    start(&run, toy_options(NULL));
    raise(SIGTERM);
    assert_int_equal(finish(&run), KN_INTERRUPTED);
    assert_true(chaining_calls == 2 && plain_calls == 2);
}

static void a_forked_child_has_neither_the_handlers_nor_the_lock(void **state) {
    reset(state);
    guest run;
    start(&run, toy_resuming("run"));
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        char byte;
        close(ends[1]);
        if (read(ends[0], &byte, 1) == 0) raise(SIGTERM);
        _exit(0);
    }
    const kn_status first = finish(&run);
    const kn_learner_options options = toy_resuming("run");
    const kn_status second = toy_fit(&options);
    close(ends[0]);
    close(ends[1]);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
    assert_int_equal(first, KN_OK);
    assert_ok(second);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(the_programs_handler_runs_too, reset),
        cmocka_unit_test_setup(a_handler_for_one_signal_runs_once, reset),
        cmocka_unit_test_setup(ignored_signals_stay_ignored, reset),
        cmocka_unit_test_setup(each_learner_hears_a_signal_and_the_program_hears_it_once, reset),
        cmocka_unit_test_setup(a_handler_that_came_meanwhile_stays, reset),
        toy_test(a_forked_child_has_neither_the_handlers_nor_the_lock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
