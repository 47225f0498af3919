/* The data of a recurrent module, which its constructor and its forward pass share. */
#ifndef KILN_NN_RECURRENT_H
#define KILN_NN_RECURRENT_H

#include "nn/module.h"
#include "ops/sequence/recurrence.h"

/* The order of the module's members, for each layer and direction. */
typedef enum kn_recurrent_role {
    KN_WEIGHT_IH,
    KN_WEIGHT_HH,
    KN_BIAS_IH,
    KN_BIAS_HH,
    KN_RECURRENT_ROLE_COUNT
} kn_recurrent_role;

/* The module's data. A cell has one layer and one direction. */
typedef struct kn_recurrent_module {
    const kn_module *module;
    kn_recurrence kind;
    int64_t inputs, hidden;
    int layers, directions;
    bool has_bias, is_batch_first;
    double dropout;
} kn_recurrent_module;

static inline bool kn_has_role(const kn_recurrent_module *net, kn_recurrent_role role) {
    return net->has_bias || (role != KN_BIAS_IH && role != KN_BIAS_HH);
}

/* The forward functions, which also tell these modules from others. */
kn_tensor kn_recurrent_layer_output(const void *data, kn_tensor x);
kn_tensor kn_recurrent_cell_output(const void *data, kn_tensor x);

#endif
