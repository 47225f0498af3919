/* Parses kiln-bench's command line, and reports its failures. */
#include "options.h"

#include "workloads.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SECONDS 86400

void print_help(void) {
    puts("Usage: kiln-bench NAME... [OPTION...]\n"
         "       kiln-bench shape-cost [encoder|bigru|resnet]... [OPTION...]\n"
         "       kiln-bench serving [OPTION...]\n"
         "\n"
         "Prints one JSON line for each result. step_ms is the median of five timed rounds, each\n"
         "ended by a device sync, or where sizes change the mean over whole cycles of them;\n"
         "first_ms is the first step alone. Under mpirun, each rank of a workload takes a whole\n"
         "batch of its own, and gradients are averaged; twins run in one process.\n"
         "\n"
         "  --device D     cpu, cuda[:N] or webgpu[:N] (default: KILN_DEVICE, else cpu)\n"
         "  --threads N    CPU threads (default: KILN_THREADS, else the usable cores; serving: 1)\n"
         "  --seconds S    time to spend on each measurement (default 2); 0 times one step\n"
         "  --list         print the workloads' names\n"
         "  --list-twins   print the twins' names\n"
         "For twins:\n"
         "  --size S       small or large (default: small on the CPU, else large)\n"
         "  --precision P  f32, tf32 or bf16 (default: tf32 if small, else the twin's own)\n"
         "  --cycles N     cycles to time where sizes change (default 1)\n"
         "  --check FILE   save the initial weights there, and print losses without dropout\n"
         "  --describe     print the sizes, from which the PyTorch twin is built\n"
         "For shape-cost:\n"
         "  --samples N    new sizes to time, 1 to 100 (default 20)\n"
         "  --shapes N     shapes to train on while memory is watched (default 5000)\n"
         "For serving:\n"
         "  --clients N    threads, and then processes, that serve requests (default 2)\n");
    printf("Workloads:");
    for (const workload *work = workloads; work->name; work++) printf(" %s", work->name);
    printf("\nTwins:");
    for (const twin *entry = twins; entry->name; entry++) printf(" %s", entry->name);
    puts("");
}

int wrong_usage(const char *problem, const char *argument) {
    fprintf(stderr, "kiln-bench: %s '%s'; see kiln-bench --help\n", problem, argument);
    return EXIT_USAGE;
}

int failed(const char *subject) {
    fprintf(stderr, "kiln-bench: %s: %s\n", subject, kn_error_message());
    return EXIT_FAILURE;
}

int flushed(void) {
    if (fflush(stdout) == 0) return EXIT_SUCCESS;
    perror("kiln-bench: cannot write to stdout");
    return EXIT_FAILURE;
}

kn_status use_device(const options *chosen) {
    kn_device device;
    const kn_status status = kn_device_find(chosen->device, &device);
    return status == KN_OK ? kn_set_default_device(device) : status;
}

static int parse_count(const char *flag, int64_t least, int64_t most, int64_t *count) {
    char *end, problem[80];
    *count = strtoll(optarg, &end, 10);
    if (end != optarg && !*end && *count >= least && *count <= most) return EXIT_SUCCESS;
    snprintf(problem, sizeof problem, "%s takes %lld to %lld, not", flag, (long long)least,
             (long long)most);
    return wrong_usage(problem, optarg);
}

static int parse_seconds(double *seconds) {
    char *end;
    *seconds = strtod(optarg, &end);
    if (end != optarg && !*end && *seconds >= 0 && *seconds <= MAX_SECONDS) return EXIT_SUCCESS;
    return wrong_usage("--seconds takes 0 to 86400, not", optarg);
}

static int parse_scale(twin_scale *scale) {
    if (strcmp(optarg, "small") == 0)
        *scale = SCALE_SMALL;
    else if (strcmp(optarg, "large") == 0)
        *scale = SCALE_LARGE;
    else
        return wrong_usage("--size takes small or large, not", optarg);
    return EXIT_SUCCESS;
}

static int parse_precision(twin_precision *precision) {
    for (*precision = PRECISION_F32; *precision <= PRECISION_BF16; ++*precision) {
        if (strcmp(optarg, precision_name(*precision)) == 0) return EXIT_SUCCESS;
    }
    return wrong_usage("--precision takes f32, tf32 or bf16, not", optarg);
}

static int parse_option(int letter, const char *word, options *parsed) {
    switch (letter) {
    case 'd': parsed->device = optarg; break;
    case 'k': parsed->check_path = optarg; break;
    case 'l': parsed->action = ACTION_LIST; break;
    case 'L': parsed->action = ACTION_LIST_TWINS; break;
    case 'D': parsed->action = ACTION_DESCRIBE; break;
    case 'h': parsed->action = ACTION_HELP; break;
    case 't': return parse_count("--threads", 1, 1024, &parsed->threads);
    case 'c': return parse_count("--cycles", 1, 1000, &parsed->cycles);
    case 'a': return parse_count("--samples", 1, 100, &parsed->samples);
    case 'n': return parse_count("--shapes", 0, 100000, &parsed->shapes);
    case 'C': return parse_count("--clients", 1, MAX_CLIENTS, &parsed->clients);
    case 's': return parse_seconds(&parsed->seconds);
    case 'z': return parse_scale(&parsed->scale);
    case 'p': return parse_precision(&parsed->precision);
    case ':': return wrong_usage("a value must follow", word);
    default: return wrong_usage("unknown option", word);
    }
    return EXIT_SUCCESS;
}

int parse_options(int count, char **arguments, options *parsed) {
    static const struct option flags[] = {
        {"device", required_argument, NULL, 'd'},
        {"threads", required_argument, NULL, 't'},
        {"seconds", required_argument, NULL, 's'},
        {"size", required_argument, NULL, 'z'},
        {"precision", required_argument, NULL, 'p'},
        {"cycles", required_argument, NULL, 'c'},
        {"check", required_argument, NULL, 'k'},
        {"samples", required_argument, NULL, 'a'},
        {"shapes", required_argument, NULL, 'n'},
        {"clients", required_argument, NULL, 'C'},
        {"describe", no_argument, NULL, 'D'},
        {"list", no_argument, NULL, 'l'},
        {"list-twins", no_argument, NULL, 'L'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *device = getenv("KILN_DEVICE");
    *parsed = (options){.device = device && *device ? device : "cpu",
                        .seconds = 2,
                        .cycles = 1,
                        .samples = 20,
                        .shapes = 5000,
                        .clients = 2};
    for (int letter; (letter = getopt_long(count, arguments, ":h", flags, NULL)) != -1;) {
        const int status = parse_option(letter, arguments[optind - 1], parsed);
        if (status != EXIT_SUCCESS) return status;
    }
    if (parsed->scale == SCALE_DEFAULT) {
        parsed->scale = strcmp(parsed->device, "cpu") == 0 ? SCALE_SMALL : SCALE_LARGE;
    }
    parsed->names = arguments + optind;
    parsed->name_count = count - optind;
    return EXIT_SUCCESS;
}
