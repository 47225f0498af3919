/* ONNX operators that resample or rearrange an image: grid sampling, col2im, pixel shuffle and
 * centre crop. */
#include "onnx/ops/nn/sliding.h"

static kn_tensor grid_sample(kn_onnx_call *call) {
    const int mode = call->opset < 20
                         ? KN_ONNX_CHOICE(call, "mode", "bilinear", "nearest", "bicubic")
                         : KN_ONNX_CHOICE(call, "mode", "linear", "nearest", "cubic");
    const kn_grid_sample_options options = {
        (kn_grid_sample_mode)mode,
        (kn_grid_padding)KN_ONNX_CHOICE(call, "padding_mode", "zeros", "border", "reflection"),
        kn_onnx_flag(call, "align_corners", false)};
    const kn_tensor x = kn_onnx_input(call, 0);
    const kn_dtype dtype = kn_tensor_dtype(x);
    return kn_cast(
        kn_grid_sample(kn_cast(x, kn_floating_dtype(dtype)), kn_onnx_input(call, 1), &options),
        dtype);
}

static kn_tensor affine_grid(kn_onnx_call *call) {
    return kn_affine_grid(kn_onnx_input(call, 0), kn_onnx_shape(call, kn_onnx_input_ints(call, 1)),
                          &(kn_affine_grid_options){kn_onnx_flag(call, "align_corners", false)});
}

static kn_tensor col2im(kn_onnx_call *call) {
    const kn_shape columns = kn_onnx_ranked_shape(call, 0, 3, 3);
    const kn_onnx_ints sizes = kn_onnx_input_ints(call, 1);
    if (sizes.count > 3) return kn_onnx_unsupported(call, "%zu spatial axes", sizes.count);
    kn_shape image = {2 + (int)sizes.count, {columns.dims[0]}};
    for (size_t i = 0; i < sizes.count; i++) image.dims[2 + i] = sizes.items[i];
    kn_onnx_sliding sliding;
    if (!kn_onnx_read_sliding(call, &image, kn_onnx_input_ints(call, 2), &sliding) ||
        !kn_onnx_place_sliding(call, &sliding, false))
        return kn_onnx_failed(call);

    /* From [planes, taps..., windows...] to [windows, taps, windows, taps, ..., planes]. */
    const int axes = sliding.axes;
    kn_shape parts = {.rank = 1 + 2 * axes};
    kn_axes order = {.count = parts.rank};
    for (int i = 0; i < axes; i++) {
        parts.dims[1 + i] = sliding.windows[i].kernel;
        parts.dims[1 + axes + i] = sliding.windows[i].count;
        order.items[2 * i] = 1 + axes + i;
        order.items[2 * i + 1] = 1 + i;
    }
    const int64_t taps = kn_shape_count(kn_shape_of(parts.dims + 1, (size_t)axes));
    const int64_t windows = kn_shape_count(kn_shape_of(parts.dims + 1 + axes, (size_t)axes));
    if (taps < 1 || columns.dims[1] % taps || columns.dims[2] != windows) {
        return kn_onnx_invalid(call, "shape %s is not [batch, channels * %lld, %lld]",
                               KN_SHAPE_TEXT(columns), (long long)taps, (long long)windows);
    }
    image.dims[1] = columns.dims[1] / taps;
    parts.dims[0] = image.dims[0] * image.dims[1];
    const kn_tensor x = kn_onnx_input(call, 0);
    const kn_dtype dtype = kn_tensor_dtype(x);
    kn_tensor y = kn_permute(kn_reshape(kn_cast(x, kn_compute_dtype(dtype)), parts), order);
    for (int i = 0; i < axes && kn_tensor_status(y) == KN_OK; i++) {
        sliding.windows[i].axis = i;
        y = kn_add_windows(y, &sliding.windows[i]);
    }
    return kn_reshape(kn_movedim(kn_cast(y, dtype), -1, 0), image);
}

static int64_t block_size(kn_onnx_call *call) {
    return kn_onnx_bounded(call, "blocksize", 0, 1, 1 << 24);
}

/* Transposes the channel axis from [outer, inner] to [inner, outer]. */
static kn_tensor swapped_channels(kn_tensor x, int64_t outer, int64_t inner) {
    const kn_shape shape = kn_tensor_shape(x);
    if (shape.rank < 0) return x;
    return kn_reshape(kn_transpose(kn_reshape(x, kn_split_axis(shape, 1, outer, inner)), 1, 2),
                      shape);
}

static kn_tensor depth_to_space(kn_onnx_call *call) {
    const int64_t channels = kn_onnx_ranked_shape(call, 0, 4, 4).dims[1], block = block_size(call);
    const bool has_blocks_first = KN_ONNX_CHOICE(call, "mode", "DCR", "CRD") == 0;
    const kn_tensor x = kn_onnx_input(call, 0);
    if (call->error) return kn_onnx_failed(call);
    const int64_t area = block * block;
    const bool swaps = has_blocks_first && channels % area == 0;
    return kn_pixel_shuffle(swaps ? swapped_channels(x, area, channels / area) : x, block);
}

static kn_tensor space_to_depth(kn_onnx_call *call) {
    const int64_t channels = kn_onnx_ranked_shape(call, 0, 4, 4).dims[1], block = block_size(call);
    const bool has_blocks_first = KN_ONNX_CHOICE(call, "mode", "DCR", "CRD") == 0;
    const kn_tensor x = kn_onnx_input(call, 0);
    if (call->error) return kn_onnx_failed(call);
    const kn_tensor y = kn_pixel_unshuffle(x, block);
    return has_blocks_first ? swapped_channels(y, channels, block * block) : y;
}

static kn_tensor center_crop_pad(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const kn_axes axes = kn_onnx_has(call, "axes")
                             ? kn_onnx_axes(call, kn_onnx_int_list(call, "axes"), shape.rank)
                             : kn_onnx_axes_from(0, shape.rank);
    const kn_onnx_ints sizes = kn_onnx_input_ints(call, 1);
    if (sizes.count != (size_t)axes.count)
        return kn_onnx_invalid(call, "it has %zu sizes for %d axes", sizes.count, axes.count);
    kn_tensor y = kn_onnx_input(call, 0);
    for (int i = 0; i < axes.count; i++) {
        const int axis = (int)axes.items[i];
        const int64_t added =
            kn_onnx_within(call, "a size", sizes.items[i], 0, INT32_MAX) - shape.dims[axis];
        y = kn_pad(y, axis, added / 2, added - added / 2, NULL);
    }
    return y;
}

const kn_onnx_operator kn_onnx_image_operators[] = {
    {"GridSample", 16, .run = grid_sample, .limits = "Other than 2 or 3 spatial axes."},
    {"AffineGrid", 20, .run = affine_grid},
    {"Col2Im", 18, .run = col2im, .limits = KN_ONNX_SPATIAL_LIMIT},
    {"DepthToSpace", 1, .run = depth_to_space},
    {"SpaceToDepth", 1, .run = space_to_depth},
    {"CenterCropPad", 18, .run = center_crop_pad},
    {0}};
