/* Deformable convolution: it samples the input bilinearly at every moved tap of the kernel, as
 * im2col with offsets, and applies the weight as a 1x1 convolution. */
#include "ops/spatial/conv.h"
#include "ops/spatial/grid_sample.h"

typedef struct deformation {
    int64_t attributes[KN_CONV_ATTRIBUTE_COUNT];
    kn_shape input, weight, result;
    int64_t taps, offset_groups;
} deformation;

/* `field` must have `per_tap` channels for each tap of each offset group. */
static bool check_field(const char *op, const char *name, kn_tensor field, int64_t per_tap,
                        deformation *d) {
    const kn_node *node = kn_input(op, field);
    if (!node || !kn_check_floating(op, node)) return false;
    const kn_shape shape = kn_ints_shape(node->shape);
    if (!d->offset_groups) d->offset_groups = KN_MAX(1, shape.dims[1] / (per_tap * d->taps));
    kn_shape expected = d->result;
    expected.dims[1] = d->offset_groups * d->taps * per_tap;
    if (kn_shape_equal(shape, expected) && d->input.dims[1] % d->offset_groups == 0) return true;
    kn_report(op, KN_ERROR_SHAPE,
              "the %s has shape %s, but must be [%lld, g * %lld, %lld, %lld], where g divides the "
              "%lld input channels and is the same for offset and mask",
              name, KN_SHAPE_TEXT(shape), (long long)expected.dims[0], (long long)d->taps * per_tap,
              (long long)expected.dims[2], (long long)expected.dims[3],
              (long long)d->input.dims[1]);
    return false;
}

/* [n * g, kh, kw, rows, columns] to [n * g, points], with the taps innermost. */
static kn_tensor as_points(kn_tensor field) {
    return kn_flatten(kn_permute(field, KN_AXES(0, 3, 4, 1, 2)), 1, -1);
}

/* `offset` is [n * g, kh, kw, 2, rows, columns]. */
static kn_tensor tap_coordinates(kn_tensor offset, int axis, const deformation *d) {
    const int device = kn_tensor_device(offset).id;
    if (kn_tensor_status(offset) != KN_OK) return offset;
    const kn_dtype dtype = kn_tensor_dtype(offset);
    const kn_tensor window =
        kn_cast(kn_positions(device, 5, 3 + axis, d->result.dims[2 + axis]), dtype);
    const kn_tensor tap =
        kn_cast(kn_positions(device, 5, 1 + axis, d->weight.dims[2 + axis]), dtype);
    const kn_tensor regular =
        kn_sub_scalar(kn_add(kn_mul_scalar(window, (double)d->attributes[KN_CONV_STRIDE + axis]),
                             kn_mul_scalar(tap, (double)d->attributes[KN_CONV_DILATION + axis])),
                      (double)d->attributes[KN_CONV_PADDING + axis]);
    return as_points(kn_add(regular, kn_select(offset, 3, axis)));
}

/* Gives [n, in * taps, rows, columns], with the taps innermost among the channels. */
static kn_tensor sample_taps(kn_tensor x, kn_tensor offset, kn_tensor mask, const deformation *d) {
    const kn_dtype dtype = kn_tensor_dtype(x), wide = kn_compute_dtype(dtype);
    const int64_t *in = d->input.dims, *w = d->weight.dims, *out = d->result.dims;
    const int64_t images = in[0] * d->offset_groups, channels = in[1] / d->offset_groups;
    offset = kn_reshape(kn_cast(offset, wide), KN_SHAPE(images, w[2], w[3], 2, out[2], out[3]));
    const kn_tensor coordinates[] = {tap_coordinates(offset, 0, d), tap_coordinates(offset, 1, d)};
    x = kn_channels_to_back(kn_reshape(x, KN_SHAPE(images, channels, in[2], in[3])), 2);
    kn_tensor samples = kn_sample_points(x, coordinates, 2, &(kn_grid_sample_options){0});
    if (!kn_is_absent(mask)) {
        mask = kn_reshape(kn_cast(mask, wide), KN_SHAPE(images, w[2], w[3], out[2], out[3]));
        samples = kn_mul(samples, kn_unsqueeze(as_points(mask), -1));
    }
    samples =
        kn_reshape(kn_cast(samples, dtype), KN_SHAPE(images, out[2], out[3], d->taps, channels));
    return kn_reshape(kn_permute(samples, KN_AXES(0, 4, 3, 1, 2)),
                      KN_SHAPE(in[0], in[1] * d->taps, out[2], out[3]));
}

static kn_tensor deform(const char *op, kn_tensor x, kn_tensor offset, kn_tensor weight,
                        kn_tensor bias, const kn_deform_conv_options *options) {
    const kn_conv_options plain = {.stride = {options->stride[0], options->stride[1]},
                                   .padding = {options->padding[0], options->padding[1]},
                                   .dilation = {options->dilation[0], options->dilation[1]},
                                   .groups = options->groups};
    deformation d = {0};
    if (!kn_read_conv_options(op, 2, kn_tensor_shape(weight), &plain, d.attributes) ||
        !kn_check_conv(op, 2, x, weight, bias, d.attributes, &d.result))
        return kn_failed();
    d.input = kn_tensor_shape(x);
    d.weight = kn_tensor_shape(weight);
    const kn_shape patches =
        KN_SHAPE(d.input.dims[0], d.input.dims[1], d.weight.dims[2], d.weight.dims[3]);
    if (!kn_check_image(op, &d.input, 2) || !kn_check_shape(op, &patches)) return kn_failed();
    d.taps = d.weight.dims[2] * d.weight.dims[3];
    if (!check_field(op, "offset", offset, 2, &d) ||
        (!kn_is_absent(options->mask) && !check_field(op, "mask", options->mask, 1, &d)))
        return kn_failed();
    weight = kn_reshape(weight, KN_SHAPE(d.weight.dims[0], d.weight.dims[1] * d.taps, 1, 1));
    return kn_conv2d(sample_taps(x, offset, options->mask, &d), weight, bias,
                     &(kn_conv_options){.groups = options->groups});
}

kn_tensor kn_deform_conv2d(kn_tensor x, kn_tensor offset, kn_tensor weight, kn_tensor bias,
                           const kn_deform_conv_options *options) {
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, deform(__func__, kn_autocast_narrow(x), offset,
                                         kn_autocast_narrow(weight), kn_autocast_narrow(bias),
                                         options ? options : &(kn_deform_conv_options){0}));
}
