/* The table of layers for the sweep. Their operands come from a hash, which twin.py repeats. */
#include "layers.h"

#include <math.h>

#define PRIME 2147483647
#define INDEX_SALT 6

static kn_tensor hashes(kn_shape shape, int64_t salt) {
    const kn_tensor places = kn_arange(1, kn_shape_count(shape) + 1, 1, NULL);
    const kn_tensor mixed = kn_fmod_scalar(kn_mul_scalar(places, 48271), PRIME);
    const kn_tensor salted = kn_mul(mixed, kn_add_scalar(mixed, (double)(salt * 1000003)));
    return kn_reshape(kn_fmod_scalar(salted, PRIME), shape);
}

kn_tensor scrambled(kn_shape shape, int64_t salt, kn_dtype dtype, bool channels_last) {
    kn_shape in_memory = shape;
    for (int i = 1; channels_last && i < shape.rank; i++)
        in_memory.dims[i] = shape.dims[i + 1 < shape.rank ? i + 1 : 1];
    const kn_scope scope = kn_scope_open();
    const kn_tensor doubled = kn_mul_scalar(kn_cast(hashes(in_memory, salt), KN_F32), 2.0 / PRIME);
    const kn_tensor values = kn_scope_return(scope, kn_cast(kn_sub_scalar(doubled, 1), dtype));
    kn_eval(values);
    return channels_last ? kn_movedim(values, -1, 1) : values;
}

void release_layer(const layer *self) {
    kn_module_free(self->module);
    for (int i = 0; i < MAX_OPERANDS; i++) kn_release(self->operands[i]);
    for (int i = 0; i < 2; i++) kn_release(self->indices[i]);
}

static kn_tensor scaled_weight(layer *self, int slot, kn_shape shape, double scale) {
    if (kn_is_absent(self->operands[slot])) {
        const kn_tensor values = kn_mul_scalar(scrambled(shape, slot, self->dtype, false), scale);
        self->operands[slot] = kn_variable_new(values, &(kn_variable_options){.trainable = true});
    }
    return self->operands[slot];
}

static kn_tensor weight(layer *self, int slot, kn_shape shape) {
    return scaled_weight(self, slot, shape, 1);
}

static kn_tensor indices_in(layer *self, int slot, kn_shape shape, int64_t limit) {
    if (kn_is_absent(self->indices[slot])) {
        const kn_scope scope = kn_scope_open();
        self->indices[slot] =
            kn_keep(kn_fmod_scalar(hashes(shape, INDEX_SALT + slot), (double)limit));
        kn_scope_close(scope);
        kn_eval(self->indices[slot]);
    }
    return self->indices[slot];
}

static kn_tensor indices(layer *self, kn_shape shape, int64_t limit) {
    return indices_in(self, 0, shape, limit);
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

/* Settings: keys, whether it is causal, the percentage of dropout. */
static kn_tensor attention(layer *self, kn_tensor x, const int64_t *s) {
    const kn_tensor keys = weight(self, 1, resized(x, 2, s[0]));
    const kn_attention_options options = {.is_causal = s[1], .dropout = (double)s[2] / 100};
    return kn_scaled_dot_product_attention(x, keys, weight(self, 2, resized(x, 2, s[0])), &options);
}

static kn_tensor recurrent(layer *self, kn_tensor x, int64_t hidden, bool is_lstm) {
    static const char *const names[] = {"weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"};
    if (!self->module) {
        self->module =
            (is_lstm ? kn_lstm_new : kn_gru_new)(KN_ROOT, "layer", kn_tensor_size(x, -1), hidden,
                                                 &(kn_recurrent_options){.dtype = self->dtype});
        for (int i = 0; i < 4; i++) {
            const kn_shape shape = kn_tensor_shape(kn_module_variable(self->module, names[i]));
            kn_module_tie(self->module, names[i],
                          scaled_weight(self, i + 1, shape, 1 / sqrt((double)hidden)));
        }
    }
    return kn_forward(self->module, x);
}

static kn_tensor lstm(layer *self, kn_tensor x, const int64_t *s) {
    return recurrent(self, x, s[0], true);
}

static kn_tensor gru(layer *self, kn_tensor x, const int64_t *s) {
    return recurrent(self, x, s[0], false);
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

static kn_tensor rms_norm(layer *self, kn_tensor x, const int64_t *s) {
    (void)s;
    const kn_shape width = KN_SHAPE(kn_tensor_size(x, -1));
    return kn_rms_norm(x, width, weight(self, 1, width), NULL);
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

/* Setting: the rows of the result. */
static kn_tensor index_add(layer *self, kn_tensor x, const int64_t *s) {
    const kn_tensor base = weight(self, 1, resized(x, 0, s[0]));
    return kn_index_add(base, 0, indices(self, KN_SHAPE(kn_tensor_size(x, 0)), s[0]), x);
}

/* Setting: the lookups. `x` is the table. */
static kn_tensor embedding(layer *self, kn_tensor x, const int64_t *s) {
    return kn_embedding(indices(self, KN_SHAPE(s[0]), kn_tensor_size(x, 0)), x, NULL);
}

/* Setting: the edges of a graph, whose nodes add up their neighbours. */
static kn_tensor neighbour_sum(layer *self, kn_tensor x, const int64_t *s) {
    const kn_tensor from = indices_in(self, 0, KN_SHAPE(s[0]), kn_tensor_size(x, 0));
    const kn_tensor to = indices_in(self, 1, KN_SHAPE(s[0]), kn_tensor_size(x, 0));
    return kn_index_add(kn_zeros_like(x), 0, to, kn_index_select(x, 0, from));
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
                                  KIND(lstm),
                                  KIND(gru),
                                  KIND(batch_norm),
                                  KIND(group_norm),
                                  KIND(layer_norm),
                                  KIND(rms_norm),
                                  KIND(cross_entropy),
                                  KIND(gather),
                                  KIND(index_select),
                                  KIND(scatter_add),
                                  KIND(scatter_max),
                                  KIND(index_add),
                                  KIND(embedding),
                                  KIND(neighbour_sum),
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
