/* A file holds tensors row-major, but training may leave a variable's axes in another order, and
 * sums over it round by that order. So a checkpoint notes it, and a resumed run restores it. */
#ifndef KILN_TRAIN_CHECKPOINT_LAYOUTS_H
#define KILN_TRAIN_CHECKPOINT_LAYOUTS_H

#include <kiln/weights.h>

kn_status kn_save_layouts(kn_weights *snapshot, const kn_named_module *modules, size_t count);

/* Changes no value. Not inside a step. */
kn_status kn_restore_layouts(const kn_weights *checkpoint, const kn_named_module *modules,
                             size_t count);

#endif
