/* Running one of the cases that make_cases.py records. */
#ifndef KILN_TESTS_OPS_OP_CASE_H
#define KILN_TESTS_OPS_OP_CASE_H

#include "support/torch_cases.h"

/* Whether the op that the case names gives its value and gradients, or refuses as PyTorch does. */
bool check_op_case(const torch_case *item);

#endif
