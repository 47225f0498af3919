/* Builds the micro-kernels of micro/ for AVX2 with FMA; cmake/cpu.cmake gives this file its
 * flags. */
#define ISA_TABLE kn_isa_avx2
#define LANES 8
#define PANEL_VECTORS 2

#include "backend/cpu/micro/table.h"
