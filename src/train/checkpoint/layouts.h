/* Keeps variables' memory layouts across a resume. A file holds tensors row-major, but training may
 * leave a variable channels-last, and the layout decides the order of sums and so their rounding.
 * Restoring it makes a resumed run bit-identical to an unbroken one. */
#ifndef KILN_TRAIN_CHECKPOINT_LAYOUTS_H
#define KILN_TRAIN_CHECKPOINT_LAYOUTS_H

#include <kiln/weights.h>

kn_status kn_save_layouts(kn_weights *snapshot, const kn_named_module *modules, size_t count);

/* Changes no value. Not inside a step. */
kn_status kn_restore_layouts(const kn_weights *checkpoint, const kn_named_module *modules,
                             size_t count);

#endif
