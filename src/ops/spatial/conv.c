/* Convolutions, plain and transposed: argument checks, padding and the gradient rule. They record
 * one of three primitives, whose kernels are in the back ends. */
#include "ops/spatial/conv.h"

#include "ops/gradient.h"
#include "ops/spatial/sliding_window.h"

/* Larger strides, paddings and dilations could overflow, and no real model has them. */
#define MAX_SETTING ((int64_t)1 << 24)
#define MAX_TRANSPOSED_SIZE ((int64_t)1 << 36)

kn_tensor kn_convolution(int primitive, kn_tensor a, kn_tensor b, const kn_shape *shape,
                         const int64_t *attributes) {
    kn_node *first = kn_input("kn_conv", a), *second = first ? kn_input("kn_conv", b) : NULL;
    if (!second || !kn_same_device("kn_conv", first, second)) return kn_failed();
    return kn_emit(&(kn_node_spec){.primitive = primitive,
                                   .dtype = first->dtype,
                                   .shape = shape,
                                   .attributes = attributes,
                                   .attribute_count = KN_CONV_ATTRIBUTE_COUNT,
                                   .sources = (kn_node *[]){first, second},
                                   .source_count = 2});
}

bool kn_read_conv_options(const char *op, int axes, kn_shape weight, const kn_conv_options *given,
                          int64_t attributes[KN_CONV_ATTRIBUTE_COUNT]) {
    const kn_conv_options options = given ? *given : (kn_conv_options){0};
    if (!kn_check_each_axis(op, "stride", options.stride, axes) ||
        !kn_check_each_axis(op, "dilation", options.dilation, axes))
        return false;
    if (weight.rank == axes + 2 &&
        !kn_check_padding(op, "padding", options.padding, weight.dims + 2, axes))
        return false;
    bool is_dense = true;
    for (int i = 0; i < 3; i++) {
        attributes[KN_CONV_STRIDE + i] = i < axes && options.stride[i] ? options.stride[i] : 1;
        attributes[KN_CONV_PADDING + i] = i < axes ? kn_padding_amount(options.padding[i]) : 0;
        attributes[KN_CONV_DILATION + i] =
            i < axes && options.dilation[i] ? options.dilation[i] : 1;
        is_dense &= attributes[KN_CONV_STRIDE + i] == 1 && !attributes[KN_CONV_PADDING + i];
    }
    attributes[KN_CONV_GROUPS] = options.groups ? options.groups : 1;
    for (int i = 0; i < KN_CONV_ATTRIBUTE_COUNT; i++) {
        if (attributes[i] >= 0 && attributes[i] <= MAX_SETTING) continue;
        kn_report(op, KN_ERROR_ARGUMENT,
                  "stride, padding, dilation and groups must be from 0 to 2^24, not %lld",
                  (long long)attributes[i]);
        return false;
    }
    if ((unsigned)options.padding_mode > KN_PAD_CIRCULAR) {
        kn_report(op, KN_ERROR_ARGUMENT, "%d is not a padding mode", (int)options.padding_mode);
        return false;
    }
    if (!options.same || is_dense) return true;
    kn_report(op, KN_ERROR_ARGUMENT, "`same` needs stride 1, and chooses the padding itself");
    return false;
}

bool kn_read_conv_transpose_options(const char *op, int axes, kn_shape weight,
                                    const kn_conv_transpose_options *options,
                                    int64_t attributes[KN_CONV_ATTRIBUTE_COUNT]) {
    if (!options) return kn_read_conv_options(op, axes, weight, NULL, attributes);
    kn_conv_options forward = {.groups = options->groups};
    memcpy(forward.stride, options->stride, sizeof forward.stride);
    memcpy(forward.padding, options->padding, sizeof forward.padding);
    memcpy(forward.dilation, options->dilation, sizeof forward.dilation);
    if (!kn_read_conv_options(op, axes, weight, &forward, attributes)) return false;
    int64_t limits[3] = {0};
    for (int i = 0; i < axes; i++) {
        const int64_t extra = kn_padding_amount(options->output_padding[i]);
        limits[i] = KN_MAX(attributes[KN_CONV_STRIDE + i], attributes[KN_CONV_DILATION + i]);
        if (extra >= 0 && extra < limits[i]) continue;
        kn_report(op, KN_ERROR_ARGUMENT,
                  "output padding %lld must be from 0 to below the stride or the dilation, %lld",
                  (long long)extra, (long long)limits[i]);
        return false;
    }
    return kn_check_padding(op, "output padding", options->output_padding, limits, axes);
}

bool kn_check_conv_channels(const char *op, int axes, const kn_shape *x, const kn_shape *weight,
                            int64_t groups, bool is_transposed) {
    const int64_t inputs = x->dims[1], *taps = weight->dims;
    if (x->rank == axes + 2 && weight->rank == axes + 2 && inputs % groups == 0 &&
        taps[0] % groups == 0 && taps[1] <= INT64_MAX / groups &&
        inputs == (is_transposed ? taps[0] : taps[1] * groups))
        return true;
    kn_report(op, KN_ERROR_SHAPE,
              "an input of shape %s does not fit a weight of shape %s with %lld group(s): they "
              "must have rank %d, as [batch, in, ...] and %s",
              KN_SHAPE_TEXT(*x), KN_SHAPE_TEXT(*weight), (long long)groups, axes + 2,
              is_transposed ? "[in, out / groups, ...]" : "[out, in / groups, ...]");
    return false;
}

/* The types and channels of all operands. Gives their shapes, and the result's first two sizes. */
static bool check_operands(const char *op, int axes, const kn_tensor operands[3], int64_t groups,
                           bool is_transposed, kn_shape shapes[3]) {
    const kn_node *x = kn_input(op, operands[0]), *weight = x ? kn_input(op, operands[1]) : NULL;
    const kn_node *bias = !weight || kn_is_absent(operands[2]) ? weight : kn_input(op, operands[2]);
    if (!bias || !kn_check_floating(op, x)) return false;
    if (x->dtype != weight->dtype || x->dtype != bias->dtype) {
        const bool is_bias = x->dtype == weight->dtype;
        kn_report(op, KN_ERROR_TYPE, "the input is %s and the %s %s; use kn_cast",
                  kn_dtype_name(x->dtype), is_bias ? "bias" : "weight",
                  kn_dtype_name((is_bias ? bias : weight)->dtype));
        return false;
    }
    shapes[0] = kn_ints_shape(x->shape);
    shapes[1] = kn_ints_shape(weight->shape);
    if (!kn_check_conv_channels(op, axes, &shapes[0], &shapes[1], groups, is_transposed))
        return false;
    const int64_t *taps = shapes[1].dims;
    const int64_t outputs = is_transposed ? taps[1] * groups : taps[0];
    shapes[2] = (kn_shape){axes + 2, {shapes[0].dims[0], outputs}};
    if (kn_is_absent(operands[2]) || (bias->shape->count == 1 && bias->shape->items[0] == outputs))
        return true;
    kn_report(op, KN_ERROR_SHAPE, "a bias of shape %s does not fit a weight of shape %s",
              KN_NODE_SHAPE_TEXT(bias), KN_NODE_SHAPE_TEXT(weight));
    return false;
}

bool kn_conv_result_shape(const char *op, const kn_shape *x, const kn_shape *weight,
                          const int64_t *attributes, kn_shape *shape) {
    *shape = (kn_shape){x->rank, {x->dims[0], weight->dims[0]}};
    for (int i = 0; i < x->rank - 2; i++) {
        const int64_t padded = x->dims[2 + i] + 2 * attributes[KN_CONV_PADDING + i];
        const int64_t taps = weight->dims[2 + i], dilation = attributes[KN_CONV_DILATION + i];
        if (taps < 1 || padded < 1 || taps - 1 > (padded - 1) / dilation) {
            kn_report(
                op, KN_ERROR_SHAPE,
                "the kernel of weight %s is empty, or larger than the padded input of shape %s",
                KN_SHAPE_TEXT(*weight), KN_SHAPE_TEXT(*x));
            return false;
        }
        shape->dims[2 + i] =
            (padded - 1 - dilation * (taps - 1)) / attributes[KN_CONV_STRIDE + i] + 1;
    }
    return kn_check_shape(op, shape);
}

bool kn_check_conv(const char *op, int axes, kn_tensor x, kn_tensor weight, kn_tensor bias,
                   const int64_t *attributes, kn_shape *shape) {
    kn_shape shapes[3];
    return check_operands(op, axes, (kn_tensor[]){x, weight, bias}, attributes[KN_CONV_GROUPS],
                          false, shapes) &&
           kn_conv_result_shape(op, &shapes[0], &shapes[1], attributes, shape);
}

kn_tensor kn_add_channel_bias(kn_tensor y, kn_tensor bias) {
    if (kn_is_absent(bias) || kn_tensor_status(y) != KN_OK) return y;
    const kn_shape channels = {kn_tensor_rank(y) - 1, {kn_tensor_size(y, 1), 1, 1, 1}};
    return kn_add(y, kn_reshape(bias, channels));
}

/* The primitive pads both sides alike, and with zeros. This does all other padding. */
static kn_tensor pad_beforehand(const char *op, int axes, kn_tensor x, kn_tensor weight,
                                const kn_conv_options *options, int64_t *attributes) {
    if (kn_tensor_rank(x) != axes + 2 || kn_tensor_rank(weight) != axes + 2) return x;
    const kn_pad_options how = {.mode = options->padding_mode};
    for (int i = 0; i < axes; i++) {
        int64_t *padding = &attributes[KN_CONV_PADDING + i], total = 2 * *padding;
        const int64_t gaps = KN_MAX(0, kn_tensor_size(weight, 2 + i) - 1);
        if (options->same && gaps > MAX_SETTING / attributes[KN_CONV_DILATION + i])
            return KN_REFUSE(op, KN_ERROR_SHAPE, "`same` would pad by more than 2^24");
        if (options->same) total = gaps * attributes[KN_CONV_DILATION + i];
        *padding = how.mode == KN_PAD_CONSTANT ? total / 2 : 0;
        if (total > 2 * *padding)
            x = kn_pad(x, 2 + i, total / 2 - *padding, total - total / 2 - *padding, &how);
    }
    return x;
}

static kn_tensor batched_conv(const char *op, int axes, const kn_tensor operands[3],
                              const void *given) {
    const kn_conv_options *options = given;
    int64_t attributes[KN_CONV_ATTRIBUTE_COUNT];
    kn_shape shape;
    if (!kn_read_conv_options(op, axes, kn_tensor_shape(operands[1]), options, attributes))
        return kn_failed();
    kn_tensor x = operands[0];
    if (options && (options->same || options->padding_mode))
        x = pad_beforehand(op, axes, x, operands[1], options, attributes);
    if (!kn_check_conv(op, axes, x, operands[1], operands[2], attributes, &shape))
        return kn_failed();
    return kn_convolution(KN_CONV, x, operands[1], &shape, attributes);
}

static kn_tensor batched_transpose(const char *op, int axes, const kn_tensor operands[3],
                                   const void *given) {
    const kn_conv_transpose_options *options = given;
    int64_t attributes[KN_CONV_ATTRIBUTE_COUNT];
    kn_shape shapes[3];
    if (!kn_read_conv_transpose_options(op, axes, kn_tensor_shape(operands[1]), options,
                                        attributes) ||
        !check_operands(op, axes, operands, attributes[KN_CONV_GROUPS], true, shapes))
        return kn_failed();
    kn_tensor x = operands[0];
    for (int i = 0; i < axes; i++) {
        const int64_t size = shapes[0].dims[2 + i], taps = shapes[1].dims[2 + i];
        const int64_t stride = attributes[KN_CONV_STRIDE + i];
        const int64_t extra = options ? kn_padding_amount(options->output_padding[i]) : 0;
        int64_t *length = &shapes[2].dims[2 + i];
        if (size > 0 && taps > 0 && KN_MAX(size, taps) <= MAX_TRANSPOSED_SIZE) {
            *length = (size - 1) * stride - 2 * attributes[KN_CONV_PADDING + i] +
                      (taps - 1) * attributes[KN_CONV_DILATION + i] + extra + 1;
        }
        if (*length < 1) {
            return KN_REFUSE(op, KN_ERROR_SHAPE,
                             "an input of shape %s and a weight of shape %s leave nothing on axis "
                             "%d, or are longer than 2^36",
                             KN_SHAPE_TEXT(shapes[0]), KN_SHAPE_TEXT(shapes[1]), 2 + i);
        }
        /* A back end may rely on the convolution of the result having the shape of `x`. */
        if (extra >= stride) x = kn_pad(x, 2 + i, 0, extra / stride, NULL);
    }
    if (!kn_check_shape(op, &shapes[2])) return kn_failed();
    return kn_convolution(KN_CONV_INPUT_GRADIENT, x, operands[1], &shapes[2], attributes);
}

typedef kn_tensor batched_function(const char *op, int axes, const kn_tensor operands[3],
                                   const void *options);

static kn_tensor conv(const char *op, int axes, batched_function *function, kn_tensor x,
                      kn_tensor weight, kn_tensor bias, const void *options) {
    const kn_node *node = kn_input(op, x);
    if (!node) return kn_failed();
    const bool is_single = node->shape->count == axes + 1;
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor operands[] = {kn_autocast_narrow(is_single ? kn_unsqueeze(x, 0) : x),
                                  kn_autocast_narrow(weight), kn_autocast_narrow(bias)};
    const kn_tensor y = kn_add_channel_bias(function(op, axes, operands, options), operands[2]);
    return kn_scope_return(scope, is_single ? kn_squeeze(y, 0) : y);
}

kn_tensor kn_conv1d(kn_tensor x, kn_tensor weight, kn_tensor bias, const kn_conv_options *options) {
    return conv(__func__, 1, batched_conv, x, weight, bias, options);
}

kn_tensor kn_conv2d(kn_tensor x, kn_tensor weight, kn_tensor bias, const kn_conv_options *options) {
    return conv(__func__, 2, batched_conv, x, weight, bias, options);
}

kn_tensor kn_conv3d(kn_tensor x, kn_tensor weight, kn_tensor bias, const kn_conv_options *options) {
    return conv(__func__, 3, batched_conv, x, weight, bias, options);
}

kn_tensor kn_conv_transpose1d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                              const kn_conv_transpose_options *options) {
    return conv(__func__, 1, batched_transpose, x, weight, bias, options);
}

kn_tensor kn_conv_transpose2d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                              const kn_conv_transpose_options *options) {
    return conv(__func__, 2, batched_transpose, x, weight, bias, options);
}

kn_tensor kn_conv_transpose3d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                              const kn_conv_transpose_options *options) {
    return conv(__func__, 3, batched_transpose, x, weight, bias, options);
}

/* The three primitives are the partial derivatives of one trilinear form, so each one's gradients
 * are the other two. */
kn_tensor kn_conv_gradient(kn_node *node, int index, kn_tensor g) {
    const kn_shape shape = kn_ints_shape(kn_node_sources(node)[index]->shape);
    const kn_tensor other = kn_source_handle(node, 1 - index);
    const int64_t *attributes = node->attributes->items;
    switch (node->primitive) {
    case KN_CONV:
        return kn_convolution(index ? KN_CONV_WEIGHT_GRADIENT : KN_CONV_INPUT_GRADIENT, g, other,
                              &shape, attributes);
    case KN_CONV_INPUT_GRADIENT:
        return index ? kn_convolution(KN_CONV_WEIGHT_GRADIENT, other, g, &shape, attributes)
                     : kn_convolution(KN_CONV, g, other, &shape, attributes);
    default:
        return kn_convolution(index ? KN_CONV_INPUT_GRADIENT : KN_CONV, other, g, &shape,
                              attributes);
    }
}
