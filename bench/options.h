/* kiln-bench's command line, and its exit statuses. */
#ifndef KILN_BENCH_OPTIONS_H
#define KILN_BENCH_OPTIONS_H

#include "twins/twins.h"

#define EXIT_USAGE 2
#define MAX_CLIENTS 256

typedef enum action {
    ACTION_RUN,
    ACTION_HELP,
    ACTION_LIST,
    ACTION_LIST_TWINS,
    ACTION_DESCRIBE
} action;

typedef struct options {
    action action;
    char *const *names;
    int name_count;
    const char *device;
    int64_t threads; /* 0 if not given */
    double seconds;
    twin_scale scale;
    twin_precision precision;
    int64_t cycles;
    const char *check_path; /* NULL unless losses are wanted in place of times */
    int64_t samples, shapes;
    int64_t clients;
} options;

/* EXIT_SUCCESS, or EXIT_USAGE after a message. */
int parse_options(int count, char **arguments, options *parsed);

void print_help(void);

/* Makes the chosen device this thread's default. */
kn_status use_device(const options *chosen);

/* Each of these gives an exit status, and explains a failure on stderr. */
int wrong_usage(const char *problem, const char *argument);
int failed(const char *subject);
int flushed(void);

#endif
