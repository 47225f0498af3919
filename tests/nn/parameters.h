/* A module's parameters as a list, in PyTorch's order. */
#ifndef KILN_TESTS_NN_PARAMETERS_H
#define KILN_TESTS_NN_PARAMETERS_H

#include "support/torch_cases.h"

typedef struct parameter_list {
    kn_tensor variables[CASE_MAX_TENSORS];
    char names[CASE_MAX_TENSORS][32];
    int count;
} parameter_list;

parameter_list list_parameters(const kn_module *module);

/* Gives the parameters the values that make_cases.py starts from, and lists them. */
parameter_list set_patterns(const kn_module *module);

#endif
