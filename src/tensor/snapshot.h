/* A snapshot keeps the model that a forward pass began with, while other threads commit to its
 * variables or load other weights into its layers. It costs nothing until they do, and they do not
 * wait.
 *
 * A pass that has only recorded ops takes all values at its submission, so at first only a load
 * that gives layers other variables saves into it. Once it has submitted, every commit does. */
#ifndef KILN_TENSOR_SNAPSHOT_H
#define KILN_TENSOR_SNAPSHOT_H

#include "base/hash.h"
#include "base/memory.h"
#include "graph/cell.h"

#include <kiln/quantize.h>

typedef struct kn_former_layer {
    kn_quantized quantized;
    kn_tensor next_words;   /* tells the layer from a later one at its address */
    kn_tensor variables[2]; /* owned */
} kn_former_layer;

/* What layers held before one load, such as that of a quantized file into a float model. */
typedef struct kn_former_layers {
    atomic_int more_references; /* besides the first, so that a zeroed one is ready */
    KN_VECTOR(kn_former_layer) layers;
    kn_pointer_map places; /* by the address of a layer's kn_quantized */
} kn_former_layers;

/* Takes one from kn_alloc, or NULL. */
void kn_former_layers_release(kn_former_layers *former);

typedef struct kn_saved_value {
    kn_cell *cell;
    kn_buffer *buffer;
} kn_saved_value;

/* A zeroed one is closed. It has a reference to all that it holds. */
typedef struct kn_snapshot {
    bool is_open;
    bool holds_values;
    bool lacks_memory; /* so something was not saved */
    int queue;
    struct kn_snapshot *next;
    KN_VECTOR(kn_saved_value) saved;
    kn_pointer_map places;
    KN_VECTOR(void *) loads; /* each a kn_former_layers, the oldest first */
} kn_snapshot;

/* Once, before the first snapshot is opened. */
void kn_prepare_snapshots(void);

void kn_snapshot_close(kn_snapshot *snapshot);

/* The rest is called under kn_cells_lock; the first three may hold it shared. */

void kn_snapshot_open(kn_snapshot *snapshot);

/* The value from before another context's commit, borrowed; NULL if the cell's own holds. */
kn_buffer *kn_snapshot_value(const kn_snapshot *snapshot, const kn_cell *cell);

/* What a layer's field held when the snapshot was opened. */
kn_quantized kn_snapshot_quantized(const kn_snapshot *snapshot, const kn_quantized *field);

/* While none does, a commit has nothing to save. */
bool kn_some_snapshot_holds_values(void);

/* Before a commit to the cell. The committing context's snapshot, `own`, is to see the new value.
 */
void kn_save_value_for_snapshots(kn_cell *cell, kn_snapshot *own);

/* Before a load changes layers, and before it saves the values that it replaces. */
void kn_save_layers_for_snapshots(kn_former_layers *former);

#endif
