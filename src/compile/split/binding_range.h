/* Tensors above the device's binding size. A kernel binds only a window of such a buffer, once for
 * each access. A map whose windows are too large is cut into several kernels; every other op is cut
 * while it is lowered. */
#ifndef KILN_COMPILE_SPLIT_BINDING_RANGE_H
#define KILN_COMPILE_SPLIT_BINDING_RANGE_H

#include "compile/value.h"

static inline bool kn_value_is_oversize(const kn_compiler *compiler, const kn_value *value) {
    return kn_is_oversize(compiler->target, (kn_dtype)value->is.dtype, value->count);
}

/* The most elements that a window may span, wherever it starts. */
int64_t kn_range_room(const kn_target *target, kn_dtype dtype);

/* Whether the kernel can be bound as it is. */
bool kn_ranges_fit(const kn_target *target, const kn_kernel *kernel);

/* Cuts the program's maps where needed, and gives each window a slot. */
kn_status kn_bind_ranges(kn_compiler *compiler);

#endif
