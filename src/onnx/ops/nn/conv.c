/* ONNX's convolutions: plain, transposed and deformable. ONNX allows asymmetric padding, which
 * becomes an explicit pad or crop around Kiln's convolution. */
#include "ops/spatial/conv.h"
#include "onnx/ops/nn/sliding.h"
#include "ops/linalg/integer_product.h"

#include <string.h>

static bool read_conv(kn_onnx_call *call, kn_tensor x, kn_tensor weight, kn_onnx_sliding *sliding) {
    const kn_shape image = kn_tensor_shape(x), taps = kn_tensor_shape(weight);
    if (image.rank < 0 || taps.rank < 0) {
        kn_onnx_failed(call);
        return false;
    }
    const kn_onnx_ints kernel = {taps.dims + 2, (size_t)KN_MAX(taps.rank - 2, 0)};
    const kn_onnx_ints stated = kn_onnx_int_list(call, "kernel_shape");
    if (stated.count && (stated.count != kernel.count ||
                         memcmp(stated.items, kernel.items, kernel.count * sizeof(int64_t)) != 0))
        kn_onnx_invalid(call, "kernel_shape is not that of the weight, %s", KN_SHAPE_TEXT(taps));
    return kn_onnx_read_sliding(call, &image, kernel, sliding);
}

static int64_t group_count(kn_onnx_call *call, const char *name) {
    return kn_onnx_bounded(call, name, 1, 1, 1 << 24);
}

/* Kiln's convolutions pad both sides alike, so the excess of one side is padded onto `x`. */
static kn_conv_options place_conv(kn_onnx_call *call, const kn_onnx_sliding *sliding,
                                  kn_tensor *x) {
    kn_conv_options options = {.groups = group_count(call, "group")};
    for (int i = 0; i < sliding->axes; i++) {
        const kn_windows *w = &sliding->windows[i];
        const int64_t both = KN_MIN(w->padding, sliding->after[i]);
        options.stride[i] = w->stride;
        options.dilation[i] = w->dilation;
        options.padding[i] = kn_explicit_padding(both);
        if (w->padding != sliding->after[i])
            *x = kn_pad(*x, 2 + i, w->padding - both, sliding->after[i] - both, NULL);
    }
    return options;
}

kn_tensor kn_onnx_convolve(kn_onnx_call *call, kn_tensor x, kn_tensor weight, kn_tensor bias) {
    kn_onnx_sliding sliding;
    if (!read_conv(call, x, weight, &sliding) || !kn_onnx_place_sliding(call, &sliding, false))
        return kn_onnx_failed(call);
    const kn_conv_options options = place_conv(call, &sliding, &x);
    return (sliding.axes == 1   ? kn_conv1d
            : sliding.axes == 2 ? kn_conv2d
                                : kn_conv3d)(x, weight, bias, &options);
}

kn_tensor kn_onnx_convolve_integers(kn_onnx_call *call, kn_tensor x, kn_tensor x_zero,
                                    kn_tensor weight, kn_tensor weight_zero) {
    kn_onnx_sliding sliding;
    if (!read_conv(call, x, weight, &sliding) || !kn_onnx_place_sliding(call, &sliding, false))
        return kn_onnx_failed(call);
    /* A pad adds zeros, which this turns into the zero point and all else back. */
    const kn_tensor masked = kn_is_absent(x_zero) ? x : kn_bitwise_xor(x, x_zero);
    kn_tensor padded = masked;
    const kn_conv_options options = place_conv(call, &sliding, &padded);
    if (kn_tensor_count(padded) != kn_tensor_count(x))
        x = kn_is_absent(x_zero) ? padded : kn_bitwise_xor(padded, x_zero);
    return kn_integer_conv(x, x_zero, weight, weight_zero, &options);
}

static kn_tensor conv(kn_onnx_call *call) {
    return kn_onnx_convolve(call, kn_onnx_input(call, 0), kn_onnx_input(call, 1),
                            kn_onnx_optional_input(call, 2));
}

static kn_tensor deform_conv(kn_onnx_call *call) {
    kn_tensor x = kn_onnx_input(call, 0);
    const kn_tensor weight = kn_onnx_input(call, 1);
    kn_onnx_sliding sliding;
    if (!read_conv(call, x, weight, &sliding) || !kn_onnx_place_sliding(call, &sliding, false))
        return kn_onnx_failed(call);
    if (sliding.axes != 2) return kn_onnx_unsupported(call, "%d spatial axes", sliding.axes);
    const int64_t fields = kn_onnx_ranked_shape(call, 2, 4, 4).dims[1];
    const int64_t per_group = 2 * sliding.windows[0].kernel * sliding.windows[1].kernel;
    if (fields / per_group != group_count(call, "offset_group"))
        return kn_onnx_invalid(call, "%lld offsets do not fit offset_group", (long long)fields);
    const kn_conv_options plain = place_conv(call, &sliding, &x);
    return kn_deform_conv2d(
        x, kn_onnx_input(call, 2), weight, kn_onnx_optional_input(call, 3),
        &(kn_deform_conv_options){.stride = {plain.stride[0], plain.stride[1]},
                                  .padding = {plain.padding[0], plain.padding[1]},
                                  .dilation = {plain.dilation[0], plain.dilation[1]},
                                  .groups = plain.groups,
                                  .mask = kn_onnx_optional_input(call, 4)});
}

/* Derives the pads where output_shape or auto_pad fixes the result's size. A result that is larger
 * than the kernel reaches has a negative trailing pad. */
static void place_transposed(kn_onnx_call *call, kn_onnx_sliding *sliding, const int64_t *extra) {
    kn_onnx_ints given = kn_onnx_int_list(call, "output_shape");
    if (given.count == (size_t)sliding->axes + 2)
        given = (kn_onnx_ints){given.items + 2, given.count - 2};
    int64_t sizes[3];
    kn_onnx_spatial_list(call, "output_shape", given, sliding->axes, 1, sizes);
    const bool is_upper = sliding->auto_pad == KN_ONNX_SAME_UPPER;
    for (int i = 0; i < sliding->axes; i++) {
        kn_windows *w = &sliding->windows[i];
        const int64_t full = (w->size - 1) * w->stride + kn_onnx_extent(w) + extra[i];
        if (given.count || is_upper || sliding->auto_pad == KN_ONNX_SAME_LOWER) {
            const int64_t total = full - (given.count ? sizes[i] : w->size * w->stride);
            w->padding = KN_MAX(0, total + !is_upper) / 2;
            sliding->after[i] = total - w->padding;
        }
        w->count = kn_onnx_within(call, "a size of the result",
                                  full - w->padding - sliding->after[i], 1, KN_MAX_WINDOW_SETTING);
    }
}

static kn_tensor conv_transpose(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_input(call, 0), weight = kn_onnx_input(call, 1);
    kn_onnx_sliding sliding;
    if (!read_conv(call, x, weight, &sliding)) return kn_onnx_failed(call);
    const int axes = sliding.axes;
    int64_t extra[3];
    kn_onnx_spatial_list(call, "output_padding", kn_onnx_int_list(call, "output_padding"), axes, 0,
                         extra);
    place_transposed(call, &sliding, extra);
    kn_conv_transpose_options options = {.groups = group_count(call, "group")};
    if (call->error) return kn_onnx_failed(call);

    bool is_cut[3] = {0}, cuts = false;
    for (int i = 0; i < axes; i++) {
        const kn_windows *w = &sliding.windows[i];
        const int64_t behind = w->padding - sliding.after[i] + extra[i];
        options.stride[i] = w->stride;
        options.dilation[i] = w->dilation;
        cuts |= is_cut[i] = behind < 0 || behind >= w->stride;
        options.padding[i] = kn_explicit_padding(is_cut[i] ? 0 : w->padding);
        options.output_padding[i] = kn_explicit_padding(is_cut[i] ? 0 : behind);
    }
    const kn_tensor bias = kn_onnx_optional_input(call, 2);
    kn_tensor y = (axes == 1   ? kn_conv_transpose1d
                   : axes == 2 ? kn_conv_transpose2d
                               : kn_conv_transpose3d)(x, weight, cuts ? KN_ABSENT : bias, &options);
    if (!cuts) return y;
    for (int i = 0; i < axes; i++) {
        if (!is_cut[i]) continue;
        y = kn_pad(y, 2 + i, 0, KN_MAX(0, extra[i] - sliding.after[i]), NULL);
        y = kn_narrow(y, 2 + i, sliding.windows[i].padding, sliding.windows[i].count);
    }
    if (kn_is_absent(bias) || kn_tensor_status(y) != KN_OK) return y;
    const kn_tensor checked = kn_onnx_shaped_input(call, 2, KN_SHAPE(kn_tensor_size(y, 1)));
    return kn_add_channel_bias(y, kn_cast(checked, kn_tensor_dtype(y)));
}

const kn_onnx_operator kn_onnx_conv_operators[] = {
    {"Conv", 1, .run = conv, .limits = KN_ONNX_SPATIAL_LIMIT},
    {"ConvTranspose", 1, .run = conv_transpose, .limits = KN_ONNX_SPATIAL_LIMIT},
    {"DeformConv", 19, .run = deform_conv, .limits = "Other than 2 spatial axes."},
    {0}};
