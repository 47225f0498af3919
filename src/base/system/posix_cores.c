/* Counting cores. On Linux, affinity and the cgroup quota limit them. */
#include "base/launcher.h"
#include "base/memory.h"
#include "base/threads.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__linux__) && !defined(KN_WITHOUT_FILES)
/* The file's first two numbers; 0 for one that is missing. */
static void read_numbers(const char *folder, const char *name, long numbers[2]) {
    char path[640], line[64] = "";
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file)) line[0] = '\0';
        fclose(file);
    }
    char *rest;
    numbers[0] = strtol(line, &rest, 10);
    numbers[1] = strtol(rest, NULL, 10);
}

static long within_quota(long cores, long quota, long period) {
    return quota > 0 && period > 0 ? KN_MIN(cores, kn_ceil_div(quota, period)) : cores;
}

static long within_cgroups(long cores) {
    long quota[2], period[2];
    read_numbers("/cpu", "cpu.cfs_quota_us", quota);
    read_numbers("/cpu", "cpu.cfs_period_us", period);
    cores = within_quota(cores, quota[0], period[0]);

    /* In version 2, this process's group and each one above it may have a quota. */
    char line[512], group[512] = "";
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, "0::", 3) != 0) continue;
        snprintf(group, sizeof group, "%.*s", (int)strcspn(line + 3, "\n"), line + 3);
    }
    if (file) fclose(file);
    for (;;) {
        read_numbers(group, "cpu.max", quota);
        cores = within_quota(cores, quota[0], quota[1]);
        char *slash = strrchr(group, '/');
        if (!slash) return cores;
        *slash = '\0';
    }
}
#elif defined(__linux__)
static long within_cgroups(long cores) {
    return cores;
}
#endif

static int allowed_cores(void) {
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
    cores = within_cgroups(cores);
#endif
    return (int)KN_MAX(cores, 1);
}

/* Whether the user has had the launcher give each rank cores of its own. */
static bool is_placed_on_purpose(void) {
    if (!getenv("OMPI_COMM_WORLD_RANK")) return getenv("SLURM_CPUS_PER_TASK") != NULL;
    const char *binding = getenv("OMPI_MCA_hwloc_base_binding_policy");
    if (binding) return strncmp(binding, "none", 4) != 0;
    return getenv("OMPI_MCA_orte_bound_at_launch") && getenv("OMPI_MCA_rmaps_base_mapping_policy");
}

/* Unasked, mpirun binds each of two ranks to one core, which would leave all others idle. */
static void undo_default_binding(void) {
#ifdef __linux__
    cpu_set_t of_launcher;
    if (getenv("OMPI_MCA_orte_bound_at_launch") &&
        sched_getaffinity(getppid(), sizeof of_launcher, &of_launcher) == 0)
        sched_setaffinity(0, sizeof of_launcher, &of_launcher);
#endif
}

int kn_usable_cores(void) {
    const kn_process_place place = kn_place_of_process();
    if (!place.is_launched) return allowed_cores();
    if (is_placed_on_purpose()) {
        const int fair = (int)sysconf(_SC_NPROCESSORS_ONLN) / place.local_ranks;
        return KN_MAX(KN_MIN(allowed_cores(), fair), 1);
    }
    undo_default_binding();
    return KN_MAX(allowed_cores() / place.local_ranks, 1);
}
