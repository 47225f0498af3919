/* Low-rank adaptation (Hu et al., 2021): fine-tuning that trains two small matrices beside each
 * frozen weight. These calls change the tree, so no other thread may use it meanwhile. Inside a
 * step they are KN_ERROR_STATE. */
#ifndef KILN_LORA_H
#define KILN_LORA_H

#include <kiln/module.h>

KN_BEGIN_DECLS

/** Options of kn_lora_attach. */
typedef struct kn_lora_options {
    kn_optional alpha; /**< The update is scaled by alpha / rank. Default: the rank. */
    double dropout;    /**< The probability for kn_dropout of the adapter's input. Default 0. */
} kn_lora_options;

/** Adapts `module` if it is from kn_linear_new, else every such layer below it; call it before
 *  making an optimizer. A layer keeps its place and its variables' names, is frozen, and then
 *  computes linear(x) + alpha / rank * x A' B'.
 *
 *  A is the new "lora_A.weight" [rank, inputs], which starts like a linear layer's weight, and B is
 *  "lora_B.weight" [outputs, rank], which starts at 0. They are f32, or f64 if the layer is.
 *  If there is no linear layer, or one has an adapter already, it fails and changes nothing. If
 * memory runs out, the module fails as it would in a constructor. */
KN_API kn_status kn_lora_attach(kn_module *module, int64_t rank, const kn_lora_options *options);

/** Adds the update of each adapter in the tree to its layer's weight, so that the model computes
 *  what it did with them. It removes the adapters, and unfreezes what kn_lora_attach froze.
 *
 *  A tied weight becomes the layer's own. A quantized weight becomes an f32 parameter, and so does
 *  one of 16 bits whose rounding would err by more than 1/32 of the update; handles to these go
 *  stale, and the layer's result keeps its type. If there is no adapter, it is KN_ERROR_ARGUMENT.
 */
KN_API kn_status kn_lora_merge(kn_module *module);

KN_END_DECLS

#endif
