/* The state of L-BFGS, which treats all parameters together as one flat vector. */
#ifndef KILN_OPTIM_LBFGS_H
#define KILN_OPTIM_LBFGS_H

#include "optim/rule.h"

/* A past move, and the change of the gradient over it. */
typedef struct kn_curvature_pair {
    kn_tensor move, change;
} kn_curvature_pair;

/* Indices into `numbers`. From KN_LBFGS_WEIGHTS on, it holds 1 / (move . change) for each pair. */
enum { KN_LBFGS_ITERATIONS, KN_LBFGS_PAIRS_MADE, KN_LBFGS_SCALE, KN_LBFGS_WEIGHTS };

struct kn_lbfgs {
    kn_lbfgs_options options; /* with defaults filled in */
    kn_member_list parameters;
    kn_tensor_options place; /* of the vector */
    kn_module *state;
    kn_tensor last_move, last_gradient; /* the gradient is the one before that move */
    kn_curvature_pair *pairs;           /* a ring buffer */
    kn_tensor numbers;                  /* f64 on the CPU */
    double *known;                      /* their values, during a step */
    kn_tensor *pieces;                  /* one for each parameter */
};

#endif
