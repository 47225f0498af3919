/* Requests a second, and their latency: from threads that share a model, from processes that share
 * nothing, and from threads while another one trains the model or loads weights into it. Each
 * client sends its next request when it has the last one's answer. */
#include "../timing.h"
#include "child.h"
#include "latencies.h"
#include "modes.h"
#include "served_model.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WARM_UP_REQUESTS = 100, WARM_UP_WRITES = 3, START_LIMIT_MS = 120000, POLL_US = 200 };

typedef enum writer { WRITER_NONE, WRITER_TRAINS, WRITER_LOADS } writer;

typedef struct scenario {
    const char *name;
    int processes, threads; /* the clients in each process */
    writer writer;
} scenario;

typedef struct client {
    struct trial *trial;
    const kn_module *model;
    pthread_t thread;
    latencies times;
    double elapsed_ms;
} client;

/* One run of a scenario, in memory that its processes share. */
typedef struct trial {
    const options *chosen;
    scenario scenario;
    atomic_int claimed, ready, finished; /* counts of clients; `ready` also counts the writer */
    atomic_bool has_failed;
    latencies writes;
    client clients[];
} trial;

static int client_count(const trial *run) {
    return run->scenario.processes * run->scenario.threads;
}

/* Errors belong to a thread, so each reports its own. */
static void note(trial *run, kn_status status) {
    if (status != KN_OK && !atomic_exchange(&run->has_failed, true)) failed("serving");
}

static void wait_for_the_others(trial *run) {
    const int expected = client_count(run) + (run->scenario.writer != WRITER_NONE);
    const double limit = now_ms() + START_LIMIT_MS;
    for (run->ready++; run->ready < expected && !run->has_failed; usleep(POLL_US)) {
        if (now_ms() > limit) note(run, kn_fail(KN_ERROR_STATE, "a client never became ready"));
    }
}

static void *send_requests(void *user) {
    client *self = user;
    trial *run = self->trial;
    uint64_t number = (uint64_t)(self - run->clients) << 32;
    note(run, use_device(run->chosen));
    for (int i = 0; i < WARM_UP_REQUESTS && !run->has_failed; i++)
        note(run, serve_request(self->model, number++));
    wait_for_the_others(run);
    const double start = now_ms();
    do {
        const double sent = now_ms();
        note(run, serve_request(self->model, number++));
        const double answered = now_ms();
        latencies_add(&self->times, answered - sent);
        self->elapsed_ms = answered - start;
    } while (self->elapsed_ms < 1e3 * run->chosen->seconds && !run->has_failed);
    run->finished++;
    return NULL;
}

/* Trains with `optimizer`, or without one loads `path`, until the clients have finished. */
static void keep_writing(trial *run, kn_module *model, kn_optimizer *optimizer, const char *path) {
    for (int64_t i = 0;
         !run->has_failed && (i <= WARM_UP_WRITES || run->finished < client_count(run)); i++) {
        if (i == WARM_UP_WRITES) wait_for_the_others(run);
        const double start = now_ms();
        note(run,
             optimizer ? train_served_model(model, optimizer) : kn_module_load(model, path, NULL));
        if (i >= WARM_UP_WRITES) latencies_add(&run->writes, now_ms() - start);
    }
}

static void keep_training(trial *run, kn_module *model) {
    kn_optimizer *adam = kn_adam_new(model, &(kn_adam_options){.learning_rate = 1e-4});
    if (adam)
        keep_writing(run, model, adam, NULL);
    else
        note(run, kn_error_status());
    kn_optimizer_free(adam);
}

static void keep_loading(trial *run, kn_module *model) {
    const char *folder = getenv("TMPDIR");
    char path[4096];
    snprintf(path, sizeof path, "%s/kiln-bench-XXXXXX", folder && *folder ? folder : "/tmp");
    const int file = mkstemp(path);
    if (file < 0) {
        note(run, kn_fail(KN_ERROR_IO, "cannot create %s", path));
        return;
    }
    close(file);
    note(run, kn_module_save(model, path, NULL));
    keep_writing(run, model, NULL, path);
    unlink(path);
}

static int run_process(void *user) {
    trial *run = user;
    note(run, use_device(run->chosen));
    kn_module *model = served_model_new();
    note(run, kn_module_status(model));
    note(run, kn_sync());
    client *own = &run->clients[atomic_fetch_add(&run->claimed, run->scenario.threads)];
    int started = 0;
    while (started < run->scenario.threads && !run->has_failed) {
        own[started].trial = run;
        own[started].model = model;
        if (pthread_create(&own[started].thread, NULL, send_requests, &own[started]) == 0)
            started++;
        else
            note(run, kn_fail(KN_ERROR_MEMORY, "cannot start a thread"));
    }
    if (run->scenario.writer == WRITER_TRAINS) keep_training(run, model);
    if (run->scenario.writer == WRITER_LOADS) keep_loading(run, model);
    for (int i = 0; i < started; i++) pthread_join(own[i].thread, NULL);
    kn_module_free(model);
    return run->has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void print_trial(const trial *run) {
    latencies all = {0};
    double rate = 0;
    for (const client *each = run->clients; each < run->clients + client_count(run); each++) {
        latencies_merge(&all, &each->times);
        rate += 1e3 * (double)each->times.count / each->elapsed_ms;
    }
    printf("{\"serving\": \"%s\", \"device\": \"%s\", \"clients\": %d, \"requests_per_s\": %.0f, "
           "\"p50_us\": %.1f, \"p99_us\": %.1f, \"p999_us\": %.1f, \"max_us\": %.1f",
           run->scenario.name, run->chosen->device, client_count(run), rate,
           latencies_quantile_us(&all, 0.5), latencies_quantile_us(&all, 0.99),
           latencies_quantile_us(&all, 0.999), latencies_quantile_us(&all, 1));
    if (run->writes.count) {
        printf(", \"writes\": %lld, \"write_p50_ms\": %.1f", (long long)run->writes.count,
               latencies_quantile_us(&run->writes, 0.5) / 1e3);
    }
    puts("}");
}

static int run_trial(const options *chosen, scenario plan) {
    const size_t bytes = sizeof(trial) + (size_t)(plan.processes * plan.threads) * sizeof(client);
    trial *run = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (run == MAP_FAILED) {
        perror("kiln-bench: cannot map memory for the results");
        return EXIT_FAILURE;
    }
    run->chosen = chosen;
    run->scenario = plan;
    pid_t children[MAX_CLIENTS];
    for (int i = 0; i < plan.processes; i++) {
        children[i] = start_child(run_process, run);
        if (children[i] < 0) run->has_failed = true;
    }
    for (int i = 0; i < plan.processes; i++) {
        if (!child_succeeded(children[i])) run->has_failed = true;
    }
    const bool has_failed = run->has_failed;
    if (!has_failed) print_trial(run);
    munmap(run, bytes);
    return has_failed ? EXIT_FAILURE : flushed();
}

int run_serving(const options *chosen) {
    if (chosen->name_count) return wrong_usage("serving takes no name, such as", chosen->names[0]);
    /* The clients are what fills the cores. */
    if (!chosen->threads && kn_set_threads(1) != KN_OK) return failed("serving");
    const int clients = (int)chosen->clients;
    const scenario scenarios[] = {
        {"alone", 1, 1, WRITER_NONE},
        {"threads", 1, clients, WRITER_NONE},
        {"processes", clients, 1, WRITER_NONE},
        {"while training", 1, clients, WRITER_TRAINS},
        {"while loading", 1, clients, WRITER_LOADS},
    };
    int status = EXIT_SUCCESS;
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios && status == EXIT_SUCCESS; i++) {
        status = run_trial(chosen, scenarios[i]);
    }
    return status;
}
