/* Rounds a grid of f32 to f16 or bf16, for kernels that compute on tiles of such a tensor. */
#ifndef KILN_BACKEND_CPU_MICRO_HALVES_H
#define KILN_BACKEND_CPU_MICRO_HALVES_H

#include "backend/cpu/micro/elementwise.h"

static void narrow_grid(uint16_t *to, const float *from, const kn_grid *shape, kn_dtype dtype) {
    const kn_grid grid = *shape;
    for (int64_t row = 0; row < grid.rows; row++) {
        uint16_t *narrow = to + row * grid.to_row;
        const float *wide = from + row * grid.from_row;
        int64_t i = 0;
        for (; grid.to_column == 1 && i + LANES <= grid.columns; i += LANES) {
            const floats x = *(const floats *)(wide + i);
            if (dtype == KN_F16) store_f16(narrow + i, x);
            if (dtype == KN_BF16) store_bf16(narrow + i, x);
        }
        for (; i < grid.columns; i++)
            narrow[i * grid.to_column] =
                (dtype == KN_BF16 ? kn_f32_to_bf16 : kn_f32_to_f16)(wide[i]);
    }
}

#endif
