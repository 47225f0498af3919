/* The compiler's input and output: a piece of the graph in, a plan out. */
#ifndef KILN_COMPILE_PLAN_H
#define KILN_COMPILE_PLAN_H

#include "base/hash.h"
#include "graph/node.h"
#include "graph/origin.h"
#include "kernel/backend.h"

enum kn_role {
    KN_ROLE_ROOT = 1,   /* must be stored */
    KN_ROLE_LIVE = 2,   /* something outside the request refers to it */
    KN_ROLE_PASSED = 4, /* an earlier submission computed it without storing it */
};

typedef struct kn_request_node {
    uint32_t uses; /* by other nodes of the request */
    int input;     /* of a stored node; nodes of one buffer and shape share it */
    uint8_t roles;
    bool is_held;    /* live, or a source of what may stay pending */
    bool is_checked; /* depends on an index check */
    /* A view of a tensor above the binding size. Its offset decides which range is bound, so it
     * is in the plan's key. */
    bool views_oversize;
} kn_request_node;

typedef struct kn_request_commit {
    int value, old; /* nodes */
    bool owns_old;  /* nothing else holds the old buffer, so it may be overwritten */
} kn_request_commit;

typedef struct kn_expansion {
    kn_node *placeholders[KN_MAX_COMPOSITE_INPUTS];
    kn_node *outputs[KN_MAX_COMPOSITE_OUTPUTS];
} kn_expansion;

/* One submission's work, on one device. */
typedef struct kn_request {
    kn_graph *graph;
    kn_node_list nodes; /* sources first */
    KN_VECTOR(kn_request_node) facts;
    KN_VECTOR(kn_request_commit) commits;
    KN_VECTOR(int) inputs, checks; /* nodes: the first one of each input; each KN_CHECKED */
    kn_pointer_map origins;        /* of the context's nodes, if they were watched */
    kn_walk_stack walk;
    /* Runs a composite's decomposition. The caller releases the nodes that it gets. */
    kn_status (*expand)(const kn_node *composite, kn_expansion *expansion);
} kn_request;

static inline int kn_origin_of(const kn_request *request, const kn_node *node) {
    const int origin =
        node->primitive == KN_LEAF ? -1 : kn_pointer_map_get(&request->origins, node);
    return origin < 0 ? KN_NO_ORIGIN : origin;
}

typedef struct kn_target {
    const char *name;
    kn_limits limits;
    bool fuses, allows_tf32, notes_origins;
    bool (*claims)(void *device, const kn_claim *claim); /* may be NULL */
    void *device;
    /* The host cannot look at index checks in mid-plan, so each commit keeps the old value if one
     * failed. */
    bool guards_commits;
    bool wants_weights_channels_last; /* of convolutions */
} kn_target;

/* Where a result is after a run. */
typedef struct kn_placement {
    int node; /* of the request */
    int region;
    kn_layout layout;
    bool is_written; /* by this plan; otherwise it is an input as it came */
    bool is_early;   /* complete after the program's `early_calls` */
} kn_placement;

static inline bool kn_is_oversize(const kn_target *target, kn_dtype dtype, int64_t count) {
    return (uint64_t)count * target->limits.storage_bytes[dtype] > target->limits.max_binding_bytes;
}

#define KN_KERNEL_ORIGINS 6

typedef struct kn_kernel_origins {
    int items[KN_KERNEL_ORIGINS]; /* the main op's first; KN_NO_ORIGIN after the last */
} kn_kernel_origins;

typedef KN_VECTOR(kn_placement) kn_placement_list;

/* The regions are the request's inputs, then those in `fresh_bytes`: results, then scratch.
 * The parameters are the words of the request's pending nodes in order, then the program's own. */
typedef struct kn_plan {
    kn_program program;
    KN_VECTOR(size_t) fresh_bytes;
    kn_placement_list results;   /* nodes that get stored */
    kn_placement_list relayouts; /* inputs in a better order, for their variables to adopt */
    kn_placement_list commits;   /* one for each of the request's */
    kn_placement_list checks;    /* likewise */
    kn_kernel_origins *origins;  /* for each call, if the target notes them */
    int first_scratch_region;
    int largest_node;  /* that needs the most new memory, for messages */
    int checked_calls; /* after so many, the checks are known and no input is overwritten yet */
} kn_plan;

/* On failure the plan must still be freed, as after the next. */
kn_status kn_compile(kn_request *request, const kn_target *target, kn_plan *plan);
bool kn_plan_copy(kn_plan *copy, const kn_plan *plan);
void kn_plan_free(kn_plan *plan);
size_t kn_plan_bytes(const kn_plan *plan);

/* Sets `early_calls` and each `is_early`, for a back end that has `download_early`. */
kn_status kn_find_early_results(kn_plan *plan);

#endif
