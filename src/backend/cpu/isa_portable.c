/* The micro-kernels for any processor: 128-bit vectors, which become SSE2 or NEON. */
#define ISA_TABLE kn_isa_portable
#define ISA_NAME "portable"
#define LANES 4
#define PANEL_VECTORS 2

#include "backend/cpu/micro/table.h"
