/* The micro-kernels for AVX-512. */
#define ISA_TABLE kn_isa_avx512
#define ISA_NAME "avx512"
#define LANES 16
#define PANEL_VECTORS 4

#include "backend/cpu/micro/table.h"
