/* A load may give layers other variables, as when a quantized file meets a float model. A request
 * that has begun with the old ones must end with them, and with the values that all other variables
 * had beside them. So such a load leaves its former state behind until those requests are done, and
 * waits for none. */
#ifndef KILN_TENSOR_FORMER_H
#define KILN_TENSOR_FORMER_H

#include "base/hash.h"
#include "tensor/context.h"

#include <kiln/quantize.h>

/* A variable's cell with a value, and a reference to each. */
typedef struct kn_cell_value {
    kn_cell *cell;
    kn_buffer *buffer;
} kn_cell_value;

typedef struct kn_former_layer {
    kn_quantized packed;
    kn_tensor next_words;   /* tells the layer from a later one at its address */
    kn_tensor variables[2]; /* owned */
} kn_former_layer;

/* It owns all that it holds. */
typedef struct kn_former_state {
    KN_VECTOR(kn_cell_value) values;
    KN_VECTOR(kn_former_layer) layers;
    kn_pointer_map places; /* of cells in `values`, and of layers' kn_quantized in `layers` */
    uint64_t serial;
    size_t requests; /* that began before the load, and have not ended */
    struct kn_former_state *later;
} kn_former_state;

/* Takes one from kn_alloc, or NULL. */
void kn_former_state_free(kn_former_state *state);

/* The quantized form of a layer's weight for the running request, which this begins if need be.
 * The words are absent if the weight itself counts. */
kn_quantized kn_form_for_request(const kn_quantized *packed);

/* From here on the context sees the newest state. */
void kn_end_request(kn_context *context);

/* The rest needs kn_cells_lock. */

void kn_begin_request(kn_context *context);
kn_buffer *kn_value_for_request(const kn_context *context, const kn_cell *cell);

/* Takes the state over, unless no request needs it. */
bool kn_leave_behind(kn_former_state *state);

#endif
