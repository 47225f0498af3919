/* The kinds of layer in the sweep. twin.py has the same ones in PyTorch. */
#ifndef KILN_BENCH_SWEEP_LAYERS_H
#define KILN_BENCH_SWEEP_LAYERS_H

#include <kiln/kiln.h>

#define MAX_SETTINGS 8
#define MAX_OPERANDS 5

/* Operands are made at their first use, and kept. The first is the input. */
typedef struct layer {
    int64_t settings[MAX_SETTINGS];
    kn_dtype dtype;
    kn_tensor operands[MAX_OPERANDS];
    kn_tensor indices[2];
    kn_module *module; /* of a layer that has no function */
} layer;

typedef struct layer_kind {
    const char *name;
    kn_tensor (*forward)(layer *self, kn_tensor x, const int64_t *settings);
} layer_kind;

/* Ends with an entry whose name is NULL. */
extern const layer_kind layer_kinds[];

/* Values in [-1, 1) that depend only on `salt` and on their place in memory. */
kn_tensor scrambled(kn_shape shape, int64_t salt, kn_dtype dtype, bool channels_last);

void release_layer(const layer *self);

#endif
