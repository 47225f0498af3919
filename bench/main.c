/* kiln-bench: times workloads, twins, new shapes or serving, and prints JSON lines. */
#include "modes/modes.h"
#include "workloads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int run(options chosen) {
    if (chosen.name_count == 0) return wrong_usage("name a workload, such as", workloads[0].name);
    if (chosen.threads && kn_set_threads((int)chosen.threads) != KN_OK) return failed("--threads");
    int (*mode)(const options *) = NULL;
    if (strcmp(chosen.names[0], "shape-cost") == 0) mode = run_shape_cost;
    if (strcmp(chosen.names[0], "serving") == 0) mode = run_serving;
    if (!mode) return run_workloads(&chosen);
    chosen.names++;
    chosen.name_count--;
    return mode(&chosen);
}

int main(int count, char **arguments) {
    options chosen;
    const int status = parse_options(count, arguments, &chosen);
    if (status != EXIT_SUCCESS) return status;
    switch (chosen.action) {
    case ACTION_RUN: return run(chosen);
    case ACTION_DESCRIBE: return describe_twins(&chosen);
    case ACTION_HELP: print_help(); break;
    case ACTION_LIST:
        for (const workload *work = workloads; work->name; work++) puts(work->name);
        break;
    case ACTION_LIST_TWINS:
        for (const twin *entry = twins; entry->name; entry++) puts(entry->name);
        break;
    }
    return flushed();
}
