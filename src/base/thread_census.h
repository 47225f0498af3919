/* Which threads run kernels at present, and which of the pool's workers each may use. */
#ifndef KILN_BASE_THREAD_CENSUS_H
#define KILN_BASE_THREAD_CENSUS_H

#include <kiln/base.h>

/* The workers `first_worker` to `first_worker` + `threads` - 2. For a moment after a change, two
 * callers' teams may overlap. */
typedef struct kn_team {
    int caller; /* below KN_MAX_THREADS, and this thread's alone until its kn_end_computing */
    int first_worker;
    int threads; /* the caller included */
} kn_team;

/* Between kn_begin_computing and kn_end_computing. The team has from 1 to `wanted` threads. */
kn_team kn_census_team(int wanted);

/* For a worker, whose core is counted with the caller that it helps. It gets no team. */
void kn_census_exempt_thread(void);

#endif
