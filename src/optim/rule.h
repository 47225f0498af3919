/* The interface for writing an update rule, such as Adam. A rule is a composite that updates one
 * parameter and its moments; sgd.c is a short example. */
#ifndef KILN_OPTIM_RULE_H
#define KILN_OPTIM_RULE_H

#include "nn/module.h"
#include "ops/support.h"

#include <math.h>

/* A rule's own moments, and the master copy of a half-precision parameter. */
#define KN_MAX_MOMENTS 5

/* The rule's inputs. Its outputs are the new parameter, then the new moments. The parameter and the
 * moments are f32 or f64. */
enum kn_update_input {
    KN_UPDATE_PARAMETER,
    KN_UPDATE_GRADIENT,
    KN_UPDATE_RATE,
    KN_UPDATE_STEPS, /* i32: each parameter's number of updates, this one included */
    KN_UPDATE_MOMENTS
};

/* Setting 0 is the parameter's index into KN_UPDATE_STEPS; the rule's own settings follow. */
#define KN_UPDATE_PLACE 0

typedef struct kn_update_rule {
    const kn_composite *composite;
    const char *const *setting_names; /* checkpoints store them, so they never change */
    const char *moment_names[KN_MAX_MOMENTS];
    int moment_count, setting_count;
    double settings[KN_MAX_COMPOSITE_SETTINGS];
    double learning_rate;
    double initial_moment;
    int least_rank; /* of a parameter */
    /* It treats each row alone, and one whose gradient is zero keeps its value and its moments. So
     * it may be given only the rows of a table that were looked up. */
    bool spares_idle_rows;
} kn_update_rule;

kn_optimizer *kn_optimizer_new(const char *op, const kn_module *module,
                               const kn_parameter_filter *filter, const kn_update_rule *rule);

/* The distinct parameters that pass the filter, with handles of their own. */
kn_status kn_choose_parameters(const char *op, const kn_module *module,
                               const kn_parameter_filter *filter, kn_member_list *list);
void kn_release_parameters(kn_member_list *list);

/* Fails, with the likely cause, unless `gradients` has one for a trainable one of the parameters.
 */
kn_status kn_check_reach(const char *op, const kn_member_list *parameters, kn_gradients gradients);

/* For a rule's decomposition. The first gives an input in the parameter's type; the second picks
 * this parameter's element from a vector with one for each parameter. */
kn_tensor kn_update_input(const kn_composite_call *call, int input);
kn_tensor kn_update_own(const kn_composite_call *call, kn_tensor per_parameter);

/* The gradient plus `weight_decay` times the parameter. */
kn_tensor kn_decayed_gradient(const kn_composite_call *call, double weight_decay);

/* The parameter times 1 - rate * weight_decay. */
kn_tensor kn_decayed_parameter(const kn_composite_call *call, double weight_decay);

/* Moves moment `index` towards `value`, keeping the share `decay`; sets that output and gives it.
 */
kn_tensor kn_update_mean(const kn_composite_call *call, kn_tensor *outputs, int index,
                         kn_tensor value, double decay);

/* 1 - decay^steps, for all parameters at once, so that they share one small kernel. */
kn_tensor kn_bias_correction(const kn_composite_call *call, double decay);

/* Whether this is the parameter's first update. */
kn_tensor kn_is_first_update(const kn_composite_call *call);

/* False, with the error set, unless the option is in [0, below). */
bool kn_check_option(const char *op, const char *name, double value, double below);

/* For an option whose zero stands for its default. */
static inline double kn_nonzero_or(double option, double fallback) {
    return option != 0 ? option : fallback;
}

/* For the NULL of a constructor that failed, whose message is still the last one. */
kn_status kn_missing_optimizer(void);

#endif
