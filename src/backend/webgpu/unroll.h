/* Unrolls the loops that a WGSL template marks. wgpu adds a counter to every loop, after which
 * drivers may not unroll it, and an array that it indexes may not stay in registers. */
#ifndef KILN_BACKEND_WEBGPU_UNROLL_H
#define KILN_BACKEND_WEBGPU_UNROLL_H

#include "base/text.h"

/* Appends `text`, in which `unroll NAME < COUNT { BODY }` becomes a block for each value of the
 * constant NAME. COUNT is a number, or a name that the text defines as `const COUNT = NUMBER`.
 * Whatever does not have this form is left for the compiler. */
void kn_unroll(kn_text *out, const char *text);

#endif
