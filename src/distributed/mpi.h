/* Collectives on host memory through Open MPI, loaded at first use. One thread at a time calls
 * these. */
#ifndef KILN_DISTRIBUTED_MPI_H
#define KILN_DISTRIBUTED_MPI_H

#include "base/error.h"
#include "kernel/collective.h"

/* MPI counts elements in an int. */
#define KN_MPI_MAX_COUNT INT32_MAX

/* Called once, in a launched process. */
kn_status kn_mpi_open(void);

/* False once MPI has failed or has been finalized. */
bool kn_mpi_is_usable(void);

/* Finalizes MPI, if Kiln initialized it. */
void kn_mpi_close(void);

/* Starts a collective on host memory. It goes on in the background until kn_mpi_wait. */
kn_status kn_mpi_start(const kn_collective *collective, void **request);
kn_status kn_mpi_wait(void **request);

/* Runs a small collective to its end, and sleeps if the other ranks take long. */
kn_status kn_mpi_run(const kn_collective *collective);

#endif
