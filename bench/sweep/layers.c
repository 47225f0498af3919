/* The table of layers for the sweep. Their operands come from a hash, which twin.py repeats. */
#include "layers.h"

#define PRIME 2147483647

static kn_tensor hashes(kn_shape shape, int64_t salt) {
    const kn_tensor places = kn_arange(1, kn_shape_count(shape) + 1, 1, NULL);
    const kn_tensor mixed = kn_fmod_scalar(kn_mul_scalar(places, 48271), PRIME);
    const kn_tensor salted = kn_mul(mixed, kn_add_scalar(mixed, (double)(salt * 1000003)));
    return kn_reshape(kn_fmod_scalar(salted, PRIME), shape);
}

kn_tensor scrambled(kn_shape shape, int64_t salt) {
    return kn_sub_scalar(kn_mul_scalar(kn_cast(hashes(shape, salt), KN_F32), 2.0 / PRIME), 1);
}

static kn_tensor weight(layer *self, int slot, kn_shape shape) {
    if (kn_is_absent(self->operands[slot]))
        self->operands[slot] =
            kn_variable_new(scrambled(shape, slot), &(kn_variable_options){.trainable = true});
    return self->operands[slot];
}

static kn_tensor indices(layer *self, kn_shape shape, int64_t limit) {
    kn_tensor *last = &self->operands[MAX_OPERANDS - 1];
    if (kn_is_absent(*last))
        *last = kn_keep(kn_fmod_scalar(hashes(shape, MAX_OPERANDS - 1), (double)limit));
    return *last;
}

static kn_shape resized(kn_tensor x, int64_t axis, int64_t size) {
    kn_shape shape = kn_tensor_shape(x);
    shape.dims[axis] = size;
    return shape;
}

static int image_axes(kn_tensor x) {
    return kn_tensor_rank(x) - 2;
}

static kn_shape filter_shape(kn_tensor x, int64_t first, int64_t second, int64_t side) {
    return (kn_shape){kn_tensor_rank(x), {first, second, side, side, side}};
}

/* One value for each spatial axis. */
#define EACH_AXIS(x, value)                                                                        \
    { (value), image_axes(x) > 1 ? (value) : 0, image_axes(x) > 2 ? (value) : 0 }

/* Settings: output channels, kernel, stride, padding, dilation, groups. */
static kn_tensor conv(layer *self, kn_tensor x, const int64_t *s) {
    const kn_conv_options options = {.stride = EACH_AXIS(x, s[2]),
                                     .padding = EACH_AXIS(x, s[3]),
                                     .dilation = EACH_AXIS(x, s[4]),
                                     .groups = s[5]};
    const kn_tensor w =
        weight(self, 1, filter_shape(x, s[0], kn_tensor_size(x, 1) / (s[5] ? s[5] : 1), s[1]));
    const int axes = image_axes(x);
    return (axes == 1   ? kn_conv1d
            : axes == 2 ? kn_conv2d
                        : kn_conv3d)(x, w, weight(self, 2, KN_SHAPE(s[0])), &options);
}

/* Settings: output channels, kernel, stride, padding. */
static kn_tensor conv_transpose(layer *self, kn_tensor x, const int64_t *s) {
    const kn_conv_transpose_options options = {.stride = EACH_AXIS(x, s[2]),
                                               .padding = EACH_AXIS(x, s[3])};
    const kn_tensor w = weight(self, 1, filter_shape(x, kn_tensor_size(x, 1), s[0], s[1]));
    const int axes = image_axes(x);
    return (axes == 1   ? kn_conv_transpose1d
            : axes == 2 ? kn_conv_transpose2d
                        : kn_conv_transpose3d)(x, w, weight(self, 2, KN_SHAPE(s[0])), &options);
}

static kn_tensor linear(layer *self, kn_tensor x, const int64_t *s) {
    const kn_tensor w = weight(self, 1, KN_SHAPE(s[0], kn_tensor_size(x, -1)));
    return kn_linear(x, w, weight(self, 2, KN_SHAPE(s[0])));
}

static kn_tensor matmul(layer *self, kn_tensor x, const int64_t *s) {
    return kn_matmul(x,
                     weight(self, 1, KN_SHAPE(kn_tensor_size(x, 0), kn_tensor_size(x, -1), s[0])));
}

static kn_tensor attention(layer *self, kn_tensor x, const int64_t *s) {
    const kn_tensor keys = weight(self, 1, resized(x, 2, s[0]));
    return kn_scaled_dot_product_attention(x, keys, weight(self, 2, resized(x, 2, s[0])), NULL);
}

static kn_tensor batch_norm(layer *self, kn_tensor x, const int64_t *s) {
    (void)s;
    const kn_shape channels = KN_SHAPE(kn_tensor_size(x, 1));
    const kn_tensor scale = weight(self, 1, channels);
    return kn_batch_norm(x, KN_ABSENT, KN_ABSENT, scale, weight(self, 2, channels), NULL);
}

static kn_tensor group_norm(layer *self, kn_tensor x, const int64_t *s) {
    const kn_shape channels = KN_SHAPE(kn_tensor_size(x, 1));
    const kn_tensor scale = weight(self, 1, channels);
    return kn_group_norm(x, s[0], scale, weight(self, 2, channels), NULL);
}

static kn_tensor layer_norm(layer *self, kn_tensor x, const int64_t *s) {
    (void)s;
    const kn_shape width = KN_SHAPE(kn_tensor_size(x, -1));
    const kn_tensor scale = weight(self, 1, width);
    return kn_layer_norm(x, width, scale, weight(self, 2, width), NULL);
}

static kn_tensor cross_entropy(layer *self, kn_tensor x, const int64_t *s) {
    (void)s;
    return kn_cross_entropy(x, indices(self, KN_SHAPE(kn_tensor_size(x, 0)), kn_tensor_size(x, 1)),
                            NULL);
}

/* Settings of these four: the axis, and its length in the other tensor. */
static kn_tensor gather(layer *self, kn_tensor x, const int64_t *s) {
    return kn_gather(x, (int)s[0],
                     indices(self, resized(x, s[0], s[1]), kn_tensor_size(x, (int)s[0])));
}

static kn_tensor index_select(layer *self, kn_tensor x, const int64_t *s) {
    return kn_index_select(x, (int)s[0],
                           indices(self, KN_SHAPE(s[1]), kn_tensor_size(x, (int)s[0])));
}

static kn_tensor scatter_add(layer *self, kn_tensor x, const int64_t *s) {
    const kn_tensor base = weight(self, 1, resized(x, s[0], s[1]));
    return kn_scatter_add(base, (int)s[0], indices(self, kn_tensor_shape(x), s[1]), x);
}

static kn_tensor scatter_max(layer *self, kn_tensor x, const int64_t *s) {
    const kn_tensor base = weight(self, 1, resized(x, s[0], s[1]));
    return kn_scatter_reduce(base, (int)s[0], indices(self, kn_tensor_shape(x), s[1]), x,
                             KN_SCATTER_MAX, NULL);
}

/* A layer of `x` and the settings `s` alone. */
#define PLAIN(name, ...)                                                                           \
    static kn_tensor name(layer *self, kn_tensor x, const int64_t *s) {                            \
        (void)self;                                                                                \
        (void)s;                                                                                   \
        return __VA_ARGS__;                                                                        \
    }

PLAIN(max_pool,
      kn_max_pool2d(x, KN_SHAPE(s[0]),
                    &(kn_max_pool_options){.stride = {s[1], s[1]}, .padding = {s[2], s[2]}}))
PLAIN(avg_pool,
      kn_avg_pool2d(x, KN_SHAPE(s[0]),
                    &(kn_avg_pool_options){.stride = {s[1], s[1]}, .padding = {s[2], s[2]}}))
PLAIN(adaptive_avg_pool, kn_adaptive_avg_pool2d(x, s[0], s[1]))
PLAIN(adaptive_max_pool, kn_adaptive_max_pool2d(x, s[0], s[1]))
PLAIN(nearest, kn_interpolate(x, &(kn_interpolate_options){.size = {s[0], s[1]}}))
PLAIN(bilinear, kn_interpolate(x, &(kn_interpolate_options){.size = {s[0], s[1]},
                                                            .mode = KN_INTERPOLATE_LINEAR}))
PLAIN(pad, kn_pad(kn_pad(x, -1, s[0], s[0], NULL), -2, s[0], s[0], NULL))
PLAIN(unfold, kn_unfold2d(x, KN_SHAPE(s[0]),
                          &(kn_fold_options){.stride = {s[1], s[1]}, .padding = {s[2], s[2]}}))
PLAIN(pixel_shuffle, kn_pixel_shuffle(x, s[0]))
PLAIN(sum, kn_sum(x, KN_AXES((int)s[0]), NULL))
PLAIN(amax, kn_max(x, KN_AXES((int)s[0]), NULL))
PLAIN(var, kn_var(x, KN_AXES((int)s[0]), NULL))
PLAIN(softmax, kn_softmax(x, (int)s[0]))
PLAIN(cumsum, kn_cumsum(x, (int)s[0]))
PLAIN(sort, kn_sort(x, (int)s[0], NULL).values)
PLAIN(topk, kn_topk(x, (int)s[0], s[1], NULL).values)
PLAIN(cat, kn_cat((kn_tensor[]){x, kn_silu(x)}, 2, (int)s[0]))
PLAIN(gelu, kn_gelu(x))

#define KIND(name)                                                                                 \
    { #name, name }

const layer_kind layer_kinds[] = {KIND(conv),
                                  KIND(conv_transpose),
                                  KIND(linear),
                                  KIND(matmul),
                                  KIND(attention),
                                  KIND(batch_norm),
                                  KIND(group_norm),
                                  KIND(layer_norm),
                                  KIND(cross_entropy),
                                  KIND(gather),
                                  KIND(index_select),
                                  KIND(scatter_add),
                                  KIND(scatter_max),
                                  KIND(max_pool),
                                  KIND(avg_pool),
                                  KIND(adaptive_avg_pool),
                                  KIND(adaptive_max_pool),
                                  KIND(nearest),
                                  KIND(bilinear),
                                  KIND(pad),
                                  KIND(unfold),
                                  KIND(pixel_shuffle),
                                  KIND(sum),
                                  KIND(amax),
                                  KIND(var),
                                  KIND(softmax),
                                  KIND(cumsum),
                                  KIND(sort),
                                  KIND(topk),
                                  KIND(cat),
                                  KIND(gelu),
                                  {0}};
