/* The sliding-window attributes (kernel, strides, dilations, pads, auto_pad) that ONNX's
 * convolutions, pools and Col2Im share. */
#ifndef KILN_ONNX_OPS_NN_SLIDING_H
#define KILN_ONNX_OPS_NN_SLIDING_H

#include "onnx/run/checked.h"
#include "ops/spatial/sliding_window.h"

#define KN_ONNX_SPATIAL_LIMIT "More than 3 spatial axes."

typedef enum kn_onnx_auto_pad {
    KN_ONNX_EXPLICIT,
    KN_ONNX_SAME_UPPER,
    KN_ONNX_SAME_LOWER,
    KN_ONNX_VALID
} kn_onnx_auto_pad;

typedef struct kn_onnx_sliding {
    int axes;
    kn_onnx_auto_pad auto_pad;
    kn_windows windows[3]; /* of [batch, spatial axes..., channels]; `padding` is the leading */
    int64_t after[3];      /* the trailing padding */
} kn_onnx_sliding;

static inline int64_t kn_onnx_extent(const kn_windows *w) {
    return (w->kernel - 1) * w->dilation + 1;
}

/* Copies a list of `count` numbers, each from `low` to 2^24. An empty list gives `low` for all. */
void kn_onnx_spatial_list(kn_onnx_call *call, const char *name, kn_onnx_ints list, int count,
                          int64_t low, int64_t *values);

/* Reads strides, dilations, pads and auto_pad for an image [batch, channels, spatial axes...].
 * These all give false if the call has failed. */
bool kn_onnx_read_sliding(kn_onnx_call *call, const kn_shape *image, kn_onnx_ints kernel,
                          kn_onnx_sliding *sliding);

/* Applies auto_pad, and counts the windows. */
bool kn_onnx_place_sliding(kn_onnx_call *call, kn_onnx_sliding *sliding, bool ceil_mode);

/* Conv of these operands with the call's attributes. */
kn_tensor kn_onnx_convolve(kn_onnx_call *call, kn_tensor x, kn_tensor weight, kn_tensor bias);
kn_tensor kn_onnx_convolve_integers(kn_onnx_call *call, kn_tensor x, kn_tensor x_zero,
                                    kn_tensor weight, kn_tensor weight_zero);

#endif
