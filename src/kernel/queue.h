/* Each thread has one of a few queues. A GPU runs the queues side by side, and what threads would
 * otherwise contend for on the host is kept once for each. */
#ifndef KILN_KERNEL_QUEUE_H
#define KILN_KERNEL_QUEUE_H

#include <kiln/base.h>

#ifdef KN_WITHOUT_THREADS
#define KN_QUEUE_COUNT 1
#else
#define KN_QUEUE_COUNT 24
#endif

/* So far apart, what two threads write shares no cache line, prefetched ones included. */
#define KN_APART_BYTES (KN_QUEUE_COUNT > 1 ? 128 : 8)

/* Bit i stands for queue i. */
typedef uint32_t kn_queue_set;

/* Threads get theirs in turn, at their first call, so a later thread may share one. */
int kn_own_queue(void);

#endif
