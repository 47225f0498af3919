/* The optimizer struct and its private functions, shared with the learner and distributed training.
 * A moment is any tensor of state that a rule keeps for each parameter. */
#ifndef KILN_OPTIM_OPTIMIZER_H
#define KILN_OPTIM_OPTIMIZER_H

#include "autodiff/row_gradient.h"
#include "optim/rule.h"

typedef struct kn_parameter_state {
    size_t group;
    kn_tensor moments[KN_MAX_MOMENTS];
    kn_tensor average;
    kn_tensor set_aside; /* kept while the parameter holds its average */
    kn_tensor
        accumulated; /* its host counter counts the gradients in it, so a failed step undoes that */
    kn_tensor gradient;      /* during an update */
    kn_row_gradient by_rows; /* then, unless absent, the only rows that `gradient` holds */
    bool has_state;          /* on this rank or another */
    bool is_elsewhere;       /* another rank holds the moments, and makes the update */
    int owner;               /* that rank, if the state is sharded */
} kn_parameter_state;

/* What kn_optimizer_distribute adds to an update. */
typedef struct kn_optimizer_ranks {
    /* `status` is that of the update so far. */
    kn_status (*average_gradients)(kn_optimizer *optimizer, kn_status status);
    kn_status (*share_updates)(kn_optimizer *optimizer); /* only if the state is sharded */
    size_t bucket_bytes;
    bool keeps_recording;
} kn_optimizer_ranks;

struct kn_optimizer {
    KN_VECTOR(kn_update_rule) groups; /* with the rates that they were made with */
    double learning_rate;
    kn_member_list parameters; /* with handles of its own */
    kn_parameter_state *states;
    int32_t *increments;
    kn_module *state;
    kn_tensor steps;
    uint64_t
        whole_tree; /* the `tree` of the root module whose parameters it took unfiltered, or 0 */
    bool is_in_use; /* stepped or configured, so it can no longer be joined */

    /* The rate that its latest learner started from, and the one that it left. */
    struct {
        kn_optional start, end;
    } learner_rates;

    kn_clip_options clipping;
    kn_optimizer_ranks ranks;

    kn_loss_scaling_options scaling;
    kn_tensor loss_scale, good_updates; /* absent without loss scaling */
    bool has_scaled_a_loss;

    kn_averaging_options averaging;
    kn_tensor averaged_updates; /* absent without averaging */
    bool holds_averages;
};

static inline bool kn_optimizer_averages(const kn_optimizer *optimizer) {
    return optimizer && !kn_is_absent(optimizer->averaged_updates);
}

/* A parameter's moments are those of its rule. A 16-bit one then has its master copy in f32, in
 * which updates that are too small for 16 bits add up. */
int kn_moment_count(const kn_optimizer *optimizer, size_t index);
const char *kn_moment_name(const kn_optimizer *optimizer, size_t index, int moment);

/* Fails if `gradients` has one for a parameter that came after the optimizer, and that none
 * updates. */
kn_status kn_check_no_latecomer(const char *op, const kn_optimizer *optimizer,
                                kn_gradients gradients);

/* Adds "PREFIX.NAME", or "NAME" for a NULL prefix, unless `*variable` is there already. */
kn_status kn_optimizer_add_state(kn_optimizer *optimizer, const char *prefix, const char *name,
                                 kn_tensor initial, kn_tensor *variable);

/* Takes `*variable` out of the state, and leaves it absent. */
void kn_optimizer_drop_state(kn_optimizer *optimizer, kn_tensor *variable);

/* A parameter that is frozen from the start gets its moments and average only when it is first
 * updated, or when a checkpoint has them. */
kn_status kn_optimizer_ensure_state(kn_optimizer *optimizer, size_t index);

/* Does that for the parameters of which `is_saved` knows an entry, by its name in the state. */
kn_status kn_optimizer_expect_state(kn_optimizer *optimizer,
                                    bool (*is_saved)(const void *user, const char *name),
                                    const void *user);

/* Divides the gradients by the loss scale, and stages the scale's next value. Gives `is_made`, a
 * bool tensor that is false if the update must be skipped; absent without loss scaling. */
kn_tensor kn_unscale_gradients(kn_optimizer *optimizer);

/* The sum of all gradients' squares; absent if there are none. */
kn_tensor kn_gradient_squares(const kn_optimizer *optimizer);

/* Stages the averages, after the parameters. */
kn_status kn_update_averages(kn_optimizer *optimizer, kn_tensor is_made);

/* Assigns `value` if `is_made` is absent or true. */
kn_status kn_assign_if(kn_tensor is_made, kn_tensor variable, kn_tensor value);

#endif
