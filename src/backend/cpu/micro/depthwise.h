/* The micro-kernels of a depthwise convolution. Each keeps a vector of channels of a few
 * neighbouring outputs in registers, and loads an input once for all the taps that meet it. */
#ifndef KILN_BACKEND_CPU_MICRO_DEPTHWISE_H
#define KILN_BACKEND_CPU_MICRO_DEPTHWISE_H

#include "backend/cpu/micro/vector.h"

INLINE void add_window_line(floats sums[KN_DEPTHWISE_PIXELS], const float *image, int64_t address,
                            int64_t step, const float *weights, int64_t channels, uint32_t inside,
                            const int taps, const int stride) {
    floats factors[KN_MAX_SLIDING_TAPS];
    UNROLLED for (int tap = 0; tap < taps; tap++) factors[tap] =
        *(const floats *)(weights + tap * channels);
    _Pragma("GCC unroll 32") for (int input = 0; input < (KN_DEPTHWISE_PIXELS - 1) * stride + taps;
                                  input++, address += step) {
        if (__builtin_expect(!(inside >> input & 1), 0)) continue;
        const floats x = *(const floats *)(image + address);
        UNROLLED for (int tap = input % stride; tap < taps; tap += stride) {
            const int output = (input - tap) / stride;
            if (input >= tap && output < KN_DEPTHWISE_PIXELS)
                sums[output] = accumulate(x, factors[tap], sums[output]);
        }
    }
}

/* The last vector of channels may overlap another. */
INLINE void slide_windows(const kn_depthwise_block *given, const int taps, const int stride) {
    const kn_depthwise_block block = *given;
    for (int64_t next = 0; next < block.channels; next += LANES) {
        const int64_t channel = KN_MIN(next, block.channels - LANES);
        floats sums[KN_DEPTHWISE_PIXELS] = {0};
        for (const kn_window_line *line = block.lines; line < block.lines + block.count; line++) {
            add_window_line(sums, block.image, line->address + channel, block.step,
                            line->weights + channel, block.channels, line->inside, taps, stride);
        }
        UNROLLED for (int i = 0; i < KN_DEPTHWISE_PIXELS; i++) {
            *(floats *)(block.results + i * block.channels + channel) = sums[i];
        }
    }
}

#define SLIDE(taps, stride)                                                                        \
    static void slide_##taps##_##stride(const kn_depthwise_block *block) {                         \
        slide_windows(block, taps, stride);                                                        \
    }

SLIDE(1, 1)
SLIDE(3, 1)
SLIDE(5, 1)
SLIDE(7, 1)
SLIDE(3, 2)
SLIDE(5, 2)

#endif
