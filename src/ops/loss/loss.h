/* The frame of every loss: open it, compute one loss for each element, and close it to reduce
 * them. */
#ifndef KILN_OPS_LOSS_LOSS_H
#define KILN_OPS_LOSS_LOSS_H

#include "ops/support.h"

/* A loss that is being computed, in a scope of its own. */
typedef struct kn_loss {
    const char *op;
    kn_scope scope;
    kn_reduction reduction;
    kn_dtype dtype, wide; /* of the result, and of the arithmetic */
} kn_loss;

/* Opens the scope for operands of this floating-point type. False, with the error set and no scope
 * open, if it fails. */
bool kn_loss_open(kn_loss *loss, const char *op, kn_reduction reduction, kn_dtype dtype);

/* The same for operands that must have one shape. They are cast in place to the type `wide`. */
bool kn_loss_open_on(kn_loss *loss, const char *op, kn_reduction reduction, kn_tensor **operands,
                     int count);

/* Reduces the losses, which have the type `wide`, or passes a failure on, and closes the scope. */
kn_tensor kn_loss_close(const kn_loss *loss, kn_tensor losses);

#endif
