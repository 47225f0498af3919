/* One collective on a tensor. NCCL carries it between CUDA devices, and MPI all else, through host
 * memory. The order is: choose the route, prepare, vote, load, start, finish, free. */
#ifndef KILN_DISTRIBUTED_EXCHANGE_H
#define KILN_DISTRIBUTED_EXCHANGE_H

#include "distributed/vote.h"
#include "ops/support.h"

typedef struct kn_exchange {
    kn_collective call; /* the caller sets all but the memory */
    kn_device home;     /* of the tensors; the caller sets it too */
    kn_device carrier;  /* of the buffers: `home` with NCCL, else the CPU */
    bool uses_nccl, is_running;
    kn_buffer *from, *to;
    void *request;
} kn_exchange;

/* Connects the GPUs by NCCL the first time that `home` is a CUDA device. That takes votes of its
 * own, so after a failure the caller must not vote. */
kn_status kn_choose_route(kn_device home);

/* Allocates the result. */
kn_status kn_exchange_prepare(kn_exchange *exchange, const char *op);

/* Adds to `hash` the settings that all ranks must agree on, for a vote's `terms`. */
uint64_t kn_exchange_terms(const kn_exchange *exchange, uint64_t hash);

/* Submits the tensor that this rank sends, which has the call's type. */
kn_status kn_exchange_load(kn_exchange *exchange, kn_tensor x);

/* If nothing is loaded, it sends whatever is in `filler`, host memory of the same size. */
kn_status kn_exchange_start(kn_exchange *exchange, const void *filler);

/* Waits, and gives the flattened result. */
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

/* Sends the entries in buckets, and computes each bucket while those before it are in flight. An
 * absent value stands for zeros. It needs an open step, since the other ranks learn of a failure
 * midway only at the step's next vote; they learn of `status` at once. It frees nothing. */
kn_status kn_send_buckets(kn_bucket_list *list, kn_status status);

/* Broadcasts the variables' own values from `root`, and stages their assigns on every rank. */
kn_status kn_broadcast_variables(kn_bucket_list *list, kn_status status);

/* The same in a step of its own; it frees the entries. */
kn_status kn_commit_broadcast(kn_bucket_list *list, kn_status status);

/* kn_module_broadcast from rank 0, of the variables that are not parameters. */
kn_status kn_broadcast_buffers(kn_module *module);

/* KN_ERROR_STATE inside a step. */
kn_status kn_require_no_step(const char *op);

#endif
