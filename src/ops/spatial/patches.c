/* Moves patches of an image into its channels and back: im2col, col2im and the pixel shuffles. */
#include "ops/spatial/sliding_window.h"

static bool place_patches(const char *op, const kn_shape *image, kn_shape kernel,
                          const kn_fold_options *options, kn_windows *windows) {
    const kn_fold_options o = options ? *options : (kn_fold_options){0};
    const kn_window_options chosen = {.axes = 2,
                                      .kernel = kernel,
                                      .stride = o.stride,
                                      .padding = o.padding,
                                      .dilation = o.dilation};
    return kn_place_windows(op, &chosen, image, windows);
}

/* The position of each tap (along `axis`) of each window (along `axis` + 2). */
static kn_tensor tap_table(const kn_windows *w, int device, int axis) {
    const kn_tensor taps =
        kn_mul_scalar(kn_positions(device, 4, axis, w->kernel), (double)w->dilation);
    const kn_tensor starts =
        kn_mul_scalar(kn_positions(device, 4, axis + 2, w->count), (double)w->stride);
    return kn_add(kn_sub_scalar(taps, (double)w->padding), starts);
}

kn_tensor kn_unfold2d(kn_tensor x, kn_shape kernel, const kn_fold_options *options) {
    const kn_node *node = kn_input(__func__, x);
    if (!node) return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape);
    kn_windows w[2];
    if (!place_patches(__func__, &shape, kernel, options, w)) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    /* One gather from the flat image, by a table [kh, kw, rows, columns]. */
    const int device = kn_tensor_device(x).id;
    const kn_tensor down = tap_table(&w[0], device, 0), across = tap_table(&w[1], device, 1);
    const kn_tensor row = kn_clamp(down, 0, (double)(w[0].size - 1));
    const kn_tensor column = kn_clamp(across, 0, (double)(w[1].size - 1));
    const kn_dtype index_type = w[0].size * w[1].size > INT32_MAX ? KN_I64 : KN_I32;
    const kn_tensor places =
        kn_add(kn_mul_scalar(kn_cast(row, index_type), (double)w[1].size), column);
    const int last = shape.rank - 2;
    kn_shape listed = kn_shape_of(shape.dims, (size_t)last + 1);
    listed.dims[last] = -1;
    kn_shape table = {last + 1, {1, 1, 1}};
    table.dims[last] = -1;
    x = kn_gather_unchecked(kn_flatten(x, -2, -1), last,
                            kn_expand(kn_reshape(places, table), listed));
    if (w[0].padding || w[1].padding) {
        const kn_tensor is_inside = kn_bitwise_and(kn_equal(row, down), kn_equal(column, across));
        x = kn_where(kn_reshape(is_inside, table), x, kn_number_like(x, 0));
    }
    if (kn_tensor_status(x) != KN_OK) return kn_scope_return(scope, x);
    listed.dims[last - 1] *= w[0].kernel * w[1].kernel;
    listed.dims[last] = w[0].count * w[1].count;
    return kn_scope_return(scope, kn_reshape(x, listed));
}

kn_tensor kn_fold2d(kn_tensor x, int64_t height, int64_t width, kn_shape kernel,
                    const kn_fold_options *options) {
    const kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_floating(__func__, node)) return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape);
    const kn_dtype dtype = node->dtype;
    kn_windows w[2];
    if (!place_patches(__func__, &(kn_shape){4, {1, 1, height, width}}, kernel, options, w))
        return kn_failed();
    const int64_t taps = w[0].kernel * w[1].kernel, patches = w[0].count * w[1].count;
    const bool is_batch = shape.rank == 3;
    if ((shape.rank != 2 && !is_batch) || shape.dims[is_batch] % taps ||
        shape.dims[is_batch + 1] != patches) {
        return KN_REFUSE(
            __func__, KN_ERROR_SHAPE,
            "shape %s is not [batch, channels * %lld, %lld], or that without the batch",
            KN_SHAPE_TEXT(shape), (long long)taps, (long long)patches);
    }
    const kn_scope scope = kn_enter_op(__func__);
    x = kn_reshape(kn_cast(x, kn_compute_dtype(dtype)),
                   KN_SHAPE(is_batch ? shape.dims[0] : 1, shape.dims[is_batch] / taps, w[0].kernel,
                            w[1].kernel, w[0].count, w[1].count));
    x = kn_add_windows(kn_add_windows(kn_permute(x, KN_AXES(0, 4, 2, 5, 3, 1)), &w[0]), &w[1]);
    x = kn_channels_to_front(kn_cast(x, dtype), 2);
    return kn_scope_return(scope, is_batch ? x : kn_squeeze(x, 0));
}

static kn_tensor shuffle(const char *op, kn_tensor x, int64_t factor, bool into_space) {
    const kn_node *node = kn_input(op, x);
    if (!node) return kn_failed();
    if (factor < 1 || factor > KN_MAX_WINDOW_SETTING) {
        return KN_REFUSE(op, KN_ERROR_ARGUMENT, "the factor is %lld, but must be from 1 to 2^29",
                         (long long)factor);
    }
    kn_shape shape = kn_ints_shape(node->shape);
    int64_t *last = shape.dims + KN_MAX(shape.rank - 3, 0);
    if (shape.rank < 3 ||
        (into_space ? last[0] % (factor * factor) : last[1] % factor || last[2] % factor)) {
        return KN_REFUSE(
            op, KN_ERROR_SHAPE, "shape %s is not %s with f = %lld", KN_SHAPE_TEXT(shape),
            into_space ? "[..., c * f * f, h, w]" : "[..., c, h * f, w * f]", (long long)factor);
    }
    const int64_t batch = kn_shape_count(kn_shape_of(shape.dims, (size_t)shape.rank - 3));
    const kn_shape parts =
        into_space ? KN_SHAPE(batch, last[0] / (factor * factor), factor, factor, last[1], last[2])
                   : KN_SHAPE(batch, last[0], last[1] / factor, factor, last[2] / factor, factor);
    if (!kn_check_shape(op, &parts)) return kn_failed();
    last[0] = into_space ? parts.dims[1] : last[0] * factor * factor;
    for (int i = 1; i < 3; i++) last[i] = into_space ? last[i] * factor : last[i] / factor;
    const kn_axes order = into_space ? KN_AXES(0, 1, 4, 2, 5, 3) : KN_AXES(0, 1, 3, 5, 2, 4);
    const kn_scope scope = kn_enter_op(op);
    return kn_scope_return(scope, kn_reshape(kn_permute(kn_reshape(x, parts), order), shape));
}

kn_tensor kn_pixel_shuffle(kn_tensor x, int64_t factor) {
    return shuffle(__func__, x, factor, true);
}

kn_tensor kn_pixel_unshuffle(kn_tensor x, int64_t factor) {
    return shuffle(__func__, x, factor, false);
}
