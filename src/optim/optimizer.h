/* What an update rule is written against. A rule is a composite for one parameter. */
#ifndef KILN_OPTIM_OPTIMIZER_H
#define KILN_OPTIM_OPTIMIZER_H

#include "nn/module.h"
#include "ops/support.h"

#define KN_MAX_MOMENTS 3

/* The rule's inputs. Its outputs are the new parameter, then the new moments. */
enum kn_update_input {
    KN_UPDATE_PARAMETER,
    KN_UPDATE_GRADIENT,
    KN_UPDATE_RATE,
    KN_UPDATE_STEPS, /* i32: each parameter's number of updates, this one included */
    KN_UPDATE_MOMENTS
};

/* Setting 0 is the parameter's place in the steps; the rule's own follow. */
#define KN_UPDATE_PLACE 0

typedef struct kn_update_rule {
    const kn_composite *composite;
    const char *moment_names[KN_MAX_MOMENTS];
    int moment_count, setting_count;
    double settings[KN_MAX_COMPOSITE_SETTINGS];
    double learning_rate; /* 0: the default */
} kn_update_rule;

kn_optimizer *kn_optimizer_new(const char *op, const kn_module *module, const kn_update_rule *rule);

/* In a decomposition: an input in the compute type; a value per parameter as this one's number. */
kn_tensor kn_update_input(const kn_composite_call *call, int input);
kn_tensor kn_update_own(const kn_composite_call *call, kn_tensor per_parameter);
kn_tensor kn_update_output(const kn_composite_call *call, kn_tensor value);

/* False, with the error set, unless the option is in [0, below). */
bool kn_check_option(const char *op, const char *name, double value, double below);

#endif
