/* Hands out the threads' queues. */
#include "kernel/queue.h"

#include "base/threads.h"

static atomic_uint handed_out;
static KN_THREAD_LOCAL int own_plus_one;

int kn_own_queue(void) {
    if (!own_plus_one) own_plus_one = 1 + (int)(atomic_fetch_add(&handed_out, 1) % KN_QUEUE_COUNT);
    return own_plus_one - 1;
}
