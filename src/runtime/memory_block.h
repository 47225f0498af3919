/* Running inside a block of memory that the caller gives, as on a small device. */
#ifndef KILN_RUNTIME_MEMORY_BLOCK_H
#define KILN_RUNTIME_MEMORY_BLOCK_H

#include <stddef.h>

/* The size of the caller's block, or SIZE_MAX without one. Caches keep to a small share of it:
 * once they fill a block, what is allocated between their entries splits it for good. */
size_t kn_memory_budget(void);

#endif
