/* A chain is a run of cheap steps that take turns on a few vectors at a time, which stay in
 * registers: the accumulator. Only a value that a later step reads from memory is stored. */
#ifndef KILN_BACKEND_CPU_INTERPRETER_CHAIN_H
#define KILN_BACKEND_CPU_INTERPRETER_CHAIN_H

#include "backend/cpu/isa.h"

/* The step's place in kn_isa.linkable, or -1. */
int kn_linkable_op(const kn_isa *isa, const kn_cpu_step *step);

/* Makes a chain of `count` steps, with its links in `links`, and returns their number. `uses`
 * counts the readers of each value. */
int kn_link_steps(kn_cpu_step *steps, int count, const kn_isa *isa, const int *uses,
                  kn_planned_link *links);

#endif
