/* Validates the sliding-window attributes, and derives the padding and the output size by ONNX's
 * rules for auto_pad and ceil_mode. */
#include "onnx/ops/nn/sliding.h"

#define MAX_SETTING ((int64_t)1 << 24)

void kn_onnx_spatial_list(kn_onnx_call *call, const char *name, kn_onnx_ints list, int count,
                          int64_t low, int64_t *values) {
    const bool fits = list.count == (size_t)count;
    if (list.count && !fits)
        kn_onnx_invalid(call, "%s has %zu entries, but needs %d", name, list.count, count);
    for (int i = 0; i < count; i++)
        values[i] = fits ? kn_onnx_within(call, name, list.items[i], low, MAX_SETTING) : low;
}

static void read_list(kn_onnx_call *call, const char *name, int count, int64_t low,
                      int64_t *values) {
    kn_onnx_spatial_list(call, name, kn_onnx_int_list(call, name), count, low, values);
}

bool kn_onnx_read_sliding(kn_onnx_call *call, const kn_shape *image, kn_onnx_ints kernel,
                          kn_onnx_sliding *sliding) {
    const int axes = image->rank - 2;
    if (axes < 1 || axes > 3) {
        (axes < 1 ? kn_onnx_invalid : kn_onnx_unsupported)(
            call, "shape %s is not [batch, channels] and one to three spatial axes",
            KN_SHAPE_TEXT(*image));
        return false;
    }
    int64_t sizes[3], strides[3], dilations[3], pads[6];
    if (!kernel.count) kn_onnx_invalid(call, "the kernel's shape is missing");
    kn_onnx_spatial_list(call, "the kernel's shape", kernel, axes, 1, sizes);
    read_list(call, "strides", axes, 1, strides);
    read_list(call, "dilations", axes, 1, dilations);
    read_list(call, "pads", 2 * axes, 0, pads);
    *sliding =
        (kn_onnx_sliding){.axes = axes,
                          .auto_pad = (kn_onnx_auto_pad)KN_ONNX_CHOICE(
                              call, "auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")};
    for (int i = 0; i < axes; i++) {
        if (sliding->auto_pad != KN_ONNX_EXPLICIT && (pads[i] || pads[axes + i]))
            kn_onnx_invalid(call, "pads and auto_pad cannot both be given");
        sliding->windows[i] =
            (kn_windows){.axis = 1 + i,
                         .size = kn_onnx_within(call, "a spatial size", image->dims[2 + i], 1,
                                                KN_MAX_WINDOW_SETTING),
                         .kernel = sizes[i],
                         .stride = strides[i],
                         .padding = pads[i],
                         .dilation = dilations[i]};
        sliding->after[i] = pads[axes + i];
        kn_onnx_within(call, "the dilated kernel's size", kn_onnx_extent(&sliding->windows[i]), 1,
                       MAX_SETTING);
    }
    return !call->error;
}

bool kn_onnx_place_sliding(kn_onnx_call *call, kn_onnx_sliding *sliding, bool ceil_mode) {
    const kn_onnx_auto_pad auto_pad = sliding->auto_pad;
    for (int i = 0; i < sliding->axes; i++) {
        kn_windows *w = &sliding->windows[i];
        const int64_t extent = kn_onnx_extent(w);
        if (auto_pad == KN_ONNX_SAME_UPPER || auto_pad == KN_ONNX_SAME_LOWER) {
            w->count = kn_ceil_div(w->size, w->stride);
            const int64_t total = KN_MAX(0, (w->count - 1) * w->stride + extent - w->size);
            w->padding = (total + (auto_pad == KN_ONNX_SAME_LOWER)) / 2;
            sliding->after[i] = total - w->padding;
            continue;
        }
        const int64_t padded = w->size + w->padding + sliding->after[i];
        const int64_t room = padded - extent + (ceil_mode ? w->stride - 1 : 0);
        if (room < 0) {
            kn_onnx_invalid(call,
                            "a window of %lld does not fit axis %d, whose padded size is %lld",
                            (long long)extent, 2 + i, (long long)padded);
            return false;
        }
        w->count = room / w->stride + 1;
        if (ceil_mode && (w->count - 1) * w->stride >= w->size + w->padding) w->count--;
    }
    return !call->error;
}
