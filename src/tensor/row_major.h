/* Copies a tensor in the host's memory from its own order of axes to row-major order. */
#ifndef KILN_TENSOR_ROW_MAJOR_H
#define KILN_TENSOR_ROW_MAJOR_H

#include "kernel/buffer.h"

/* Converts as kn_convert does. The tensor is not empty, and `to` needs no alignment. */
void kn_copy_to_row_major(void *to, kn_dtype to_dtype, const void *from, kn_dtype from_dtype,
                          const kn_shape *shape, kn_layout layout);

#endif
