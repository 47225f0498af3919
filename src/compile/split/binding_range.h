/* Tensors above the device's binding size. A kernel binds only a range of such a buffer, once
 * for each access. An elementwise kernel whose ranges are too large is split into several; every
 * other op is split while it is lowered. */
#ifndef KILN_COMPILE_SPLIT_BINDING_RANGE_H
#define KILN_COMPILE_SPLIT_BINDING_RANGE_H

#include "compile/value.h"

static inline bool kn_value_is_oversize(const kn_compiler *compiler, const kn_value *value) {
    /* A trace ends at the first value that is. */
    return !kn_open_size_trace &&
           kn_is_oversize(compiler->target, (kn_dtype)value->is.dtype, value->count);
}

/* The most elements that a range may span, wherever it starts. */
int64_t kn_range_room(const kn_target *target, kn_dtype dtype);

/* Whether the kernel can be bound as it is. */
bool kn_ranges_fit(const kn_target *target, const kn_kernel *kernel);

/* Splits the program's elementwise kernels where needed, and gives each range a slot. */
kn_status kn_bind_ranges(kn_compiler *compiler);

#endif
