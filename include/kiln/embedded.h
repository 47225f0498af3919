/* Weights that are part of the program, which then needs only libkiln-core and no file.
 * `kiln convert model.safetensors weights.c` writes such a table. */
#ifndef KILN_EMBEDDED_H
#define KILN_EMBEDDED_H

#include <kiln/module.h>

KN_BEGIN_DECLS

/** A tensor in the program's memory. */
typedef struct kn_embedded_tensor {
    const char *name; /**< A variable's dotted path. */
    kn_dtype dtype;
    kn_shape shape;
    const void *data; /**< In row-major order. May be NULL if there are no elements. */
} kn_embedded_tensor;

/** All tensors of a model. */
typedef struct kn_embedded_weights {
    const kn_embedded_tensor *tensors;
    size_t count;
} kn_embedded_weights;

/** Gives every variable the tensor of its name, all in one commit or none. A tied variable takes
 *  that of the first of its names that the table has. A variable on the cpu that has the tensor's
 *  type uses the data where it lies, as by kn_borrow_data, so the data must never change or go
 *  away; any other gets a converted copy. A misshapen tensor is KN_ERROR_SHAPE, a missing or
 *  unexpected one KN_ERROR_FORMAT, and a value that its variable's type cannot hold KN_ERROR_TYPE.
 *  Inside a step it is KN_ERROR_STATE. */
KN_API kn_status kn_module_load_embedded(kn_module *module, const kn_embedded_weights *weights);

KN_END_DECLS

#endif
