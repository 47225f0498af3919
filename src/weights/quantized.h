/* Loading when the file, the modules or both hold quantized weights. */
#ifndef KILN_WEIGHTS_QUANTIZED_H
#define KILN_WEIGHTS_QUANTIZED_H

#include "nn/matrices.h"
#include "weights/weights.h"

typedef struct kn_quantized_load {
    const kn_weights *weights; /* what to assign, by plain names and shapes */
    kn_tensor_list variables;  /* as they will be once the matrices are exchanged */
    kn_weights *converted;
    kn_matrix_list matrices;
    bool is_locked;
} kn_quantized_load;

/* Prepares each layer to take the form that its weight has in the set, if that is quantized. Any
 * other tensor is converted to the form of its variable. No layer changes yet. Call the second
 * function whatever the first returns. */
kn_status kn_quantized_load_begin(kn_quantized_load *load, const kn_weights *weights,
                                  const kn_named_module *modules, size_t count);
void kn_quantized_load_end(kn_quantized_load *load);

#endif
