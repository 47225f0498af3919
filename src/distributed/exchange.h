/* One collective on a tensor. NCCL carries it between CUDA devices, and MPI all else, through host
 * memory. The order is: choose the route, prepare, vote, load, start, finish, free. */
#ifndef KILN_DISTRIBUTED_EXCHANGE_H
#define KILN_DISTRIBUTED_EXCHANGE_H

#include "distributed/vote.h"
#include "ops/support.h"

typedef struct kn_exchange {
    kn_collective call; /* the caller sets all but the memory */
    kn_device home;     /* of the tensors; the caller sets it too */
    kn_device carrier;  /* of the buffers */
    bool uses_nccl, is_running;
    kn_buffer *from, *to;
    void *request;
} kn_exchange;

/* Connects the GPUs when a CUDA device is first named. That takes votes of its own, so after a
 * failure the caller must not vote. */
kn_status kn_choose_route(kn_device home);

/* Takes the result's memory. */
kn_status kn_exchange_prepare(kn_exchange *exchange, const char *op);

/* Continues a hash with what the ranks must agree on. */
uint64_t kn_exchange_terms(const kn_exchange *exchange, uint64_t hash);

/* Submits the tensor that this rank sends, which has the call's type. */
kn_status kn_exchange_load(kn_exchange *exchange, kn_tensor x);

/* If nothing is loaded, it sends whatever is in `filler`, host memory of the same size. */
kn_status kn_exchange_start(kn_exchange *exchange, const void *filler);

/* The result, with one axis. */
kn_tensor kn_exchange_finish(kn_exchange *exchange);

/* Waits, if it still runs. The last error stays. */
void kn_exchange_free(kn_exchange *exchange);

/* A variable, and a value of its shape that is to be sent, or was received. */
typedef struct kn_bucket_entry {
    kn_tensor variable, value;
} kn_bucket_entry;

typedef struct kn_bucket_list {
    const char *op;
    kn_collective_kind kind; /* KN_ALL_REDUCE, which adds in at least f32, or KN_BROADCAST */
    int root;
    size_t bucket_bytes; /* 0: the default */
    KN_VECTOR(kn_bucket_entry) entries;
} kn_bucket_list;

/* Sends the parcels in buckets, and computes each bucket while those before it travel. An absent
 * value stands for zeros. It needs an open step, since only the step's next vote tells the others
 * of a failure on the way; `status` is told at once. It frees nothing. */
kn_status kn_send_buckets(kn_bucket_list *list, kn_status status);

/* Ships the variables' own values from `root`, and stages them on every rank. */
kn_status kn_broadcast_variables(kn_bucket_list *list, kn_status status);

/* The same in a step of its own; it frees the parcels. */
kn_status kn_commit_broadcast(kn_bucket_list *list, kn_status status);

/* kn_module_broadcast from rank 0, of the variables that are not parameters. */
kn_status kn_broadcast_buffers(kn_module *module);

/* KN_ERROR_STATE inside a step. */
kn_status kn_require_no_step(const char *op);

#endif
