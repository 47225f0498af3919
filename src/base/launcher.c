/* Reads the rank and the number of ranks from the variables that mpirun or srun sets. */
#include "base/launcher.h"

#include "base/memory.h"

#include <limits.h>
#include <stdlib.h>

typedef struct launcher {
    const char *rank, *ranks, *local_rank, *local_ranks;
    int least_ranks;
} launcher;

/* Only srun sets the STEP variables, not sbatch; and srun is also how one process is started. The
 * last launcher is another MPI's, which must be refused rather than run as unrelated copies. */
static const launcher launchers[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", 1},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", 2},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", 2},
};

/* The number that the variable starts with, or -1. Slurm writes "4(x2),3". */
static int number_in(const char *name) {
    const char *text = getenv(name);
    if (!text || *text < '0' || *text > '9') return -1;
    const long long number = strtoll(text, NULL, 10);
    return number < INT_MAX ? (int)number : -1;
}

kn_process_place kn_place_of_process(void) {
    for (size_t i = 0; i < KN_COUNT_OF(launchers) && number_in("KILN_DISTRIBUTED") != 0; i++) {
        const launcher *names = &launchers[i];
        const int rank = number_in(names->rank), ranks = number_in(names->ranks);
        if (rank < 0 || rank >= ranks || ranks < names->least_ranks) continue;
        const int local_rank = KN_MAX(number_in(names->local_rank), 0);
        return (kn_process_place){true, rank, ranks, local_rank,
                                  KN_MAX(number_in(names->local_ranks), local_rank + 1)};
    }
    return (kn_process_place){.ranks = 1, .local_ranks = 1};
}
