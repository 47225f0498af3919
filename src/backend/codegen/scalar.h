/* Writes the statements that a GPU kernel runs for one element. Buffer N is the array `bN`, and
 * instruction N the value `vN`. */
#ifndef KILN_BACKEND_CODEGEN_SCALAR_H
#define KILN_BACKEND_CODEGEN_SCALAR_H

#include "backend/codegen/source.h"

/* Adds the function `name`, from a position to its address, to the source's functions. */
void kn_write_access(kn_source *source, const char *name, const kn_access *access);

/* The rest append to the source's body. `position` is an expression. */

/* An expression: `op` on operands of type `dtype`. */
void kn_write_op(kn_source *source, kn_op op, kn_dtype dtype, const char *first, const char *second,
                 const char *third);

/* An expression for a constant. */
kn_term kn_constant_term(kn_source *source, kn_dtype dtype, uint64_t bits);

/* Any instruction but KN_OP_REDUCE. KN_OP_PRODUCT is the value named `product`. */
void kn_write_instruction(kn_source *source, int index, const char *position);
void kn_write_stores(kn_source *source, kn_level level, const char *position);

#endif
