/* The reference interpreter: what each instruction of a program should give. One at a time. */
#ifndef KILN_TESTS_RANDOM_MODEL_H
#define KILN_TESTS_RANDOM_MODEL_H

#include "random/program.h"

enum { MAX_DEPTH = 8 };

typedef struct model_value {
    array now;
    array before_step; /* of a variable: what cancelling the step restores */
    int writer;        /* the instruction that made `now`: for a variable, the latest assign */
    int writer_before_step;
    tape_range range;
    int sources[MAX_OPERANDS], source_count; /* writers that a gradient flows back to */
    int order;                               /* of derivative */
    bool may_be_operand;                     /* see MAY_PASS */
} model_value;

typedef struct model {
    const program *program;
    int run;
    int step; /* the open step's DO_STEP_BEGIN, or NO_VALUE */
    int depth;
    kn_scope_options scopes[MAX_DEPTH]; /* with what they inherit filled in */
    model_value values[MAX_INSTRUCTIONS];
} model;

model *model_new(const program *p, int run);
void model_free(model *m);

bool model_is_recording(const model *m);

/* The arguments of an instruction, without the library's tensors. */
call model_call(const model *m, int index);

void model_execute(model *m, int index);

/* Marks each instruction that the gradient of `y` flows back to in the open step. */
void model_mark_upstream(const model *m, int y, bool marks[MAX_INSTRUCTIONS]);

/* Whether the bound is tight enough to show a wrong result. */
bool is_sharp(real x);

#endif
