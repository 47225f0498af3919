/* Where a launcher has placed this process. It takes only the environment, never MPI. */
#ifndef KILN_BASE_LAUNCHER_H
#define KILN_BASE_LAUNCHER_H

#include <kiln/base.h>

typedef struct kn_process_place {
    bool is_launched;
    int rank, ranks;
    int local_rank, local_ranks; /* on this machine */
} kn_process_place;

/* Rank 0 of 1 without a launcher, and with KILN_DISTRIBUTED=0. */
kn_process_place kn_place_of_process(void);

#endif
