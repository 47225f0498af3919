/* Builds the micro-kernels of micro/ for 128-bit vectors (SSE2, NEON, WebAssembly SIMD or plain C),
 * which need no detection at run time. */
#define ISA_TABLE kn_isa_portable
#define LANES 4

#if defined(__aarch64__)
#define PANEL_VECTORS 4 /* it has 32 registers */
#else
#define PANEL_VECTORS 2
#endif

#include "backend/cpu/micro/table.h"
