/* Builds the micro-kernels of micro/ for AVX-512; cmake/cpu.cmake gives this file its flags. */
#define ISA_TABLE kn_isa_avx512
#define LANES 16
#define PANEL_VECTORS 4

#include "backend/cpu/micro/table.h"
