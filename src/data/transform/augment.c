/* Transforms that move an image's pixels: crop, flip and resize. */
#include <kiln/transform.h>

#include "base/memory.h"
#include "base/optional.h"
#include "base/shape.h"
#include "data/transform/resample.h"
#include "data/transform/transform.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct layout {
    int64_t planes, height, width;
    size_t element, row; /* Bytes. */
} layout;

static layout layout_of(const kn_field *field) {
    const kn_shape *shape = &field->shape;
    layout image = {1, shape->dims[shape->rank - 2], shape->dims[shape->rank - 1],
                    kn_dtype_size(field->dtype), 0};
    image.planes = kn_shape_count(*shape) / (image.height * image.width);
    image.row = (size_t)image.width * image.element;
    return image;
}

static bool is_side(int64_t size) {
    return size >= 1 && size <= KN_MAX_IMAGE_SIDE;
}

static bool begin_image(const char *caller, const kn_dataset *source, const char *field,
                        kn_transform *transform) {
    if (!kn_transform_begin(caller, source, field, transform)) return false;
    const kn_shape shape = transform->result.shape;
    if (shape.rank >= 2 && is_side(shape.dims[shape.rank - 2]) &&
        is_side(shape.dims[shape.rank - 1])) {
        return true;
    }
    kn_fail(KN_ERROR_SHAPE, "%s: field \"%s\" of shape %s is no image [..., height, width]", caller,
            field, KN_SHAPE_TEXT(shape));
    return false;
}

static bool set_size(const char *caller, kn_field *field, int64_t height, int64_t width) {
    if (!is_side(height) || !is_side(width)) {
        kn_fail(KN_ERROR_SHAPE, "%s: height %" PRId64 " and width %" PRId64 " must be 1 to %d",
                caller, height, width, KN_MAX_IMAGE_SIDE);
        return false;
    }
    field->shape.dims[field->shape.rank - 2] = height;
    field->shape.dims[field->shape.rank - 1] = width;
    return true;
}

static kn_dataset *finish_with(const char *caller, kn_dataset *source, kn_transform *transform,
                               const void *settings, size_t bytes) {
    transform->settings = kn_alloc(bytes, 1);
    if (!transform->settings) return kn_dataset_abandon(source);
    memcpy(transform->settings, settings, bytes);
    return kn_transform_finish(caller, source, transform);
}

/* Negative inside the padding. The centre rounds half to even, as torchvision's does. */
static int64_t crop_start(const kn_crop_options *options, int64_t from, int64_t to,
                          kn_item_random *random) {
    const int64_t slack = from + 2 * options->padding - to;
    const int64_t start =
        options->random ? kn_item_integer(random, slack + 1) : lrint((double)slack / 2);
    return start - options->padding;
}

static void apply_crop(const void *settings, const kn_transform_call *call) {
    const layout from = layout_of(call->from), to = layout_of(call->to);
    const int64_t top = crop_start(settings, from.height, to.height, call->random);
    const int64_t left = crop_start(settings, from.width, to.width, call->random);
    const int64_t first = KN_MAX(left, 0), stop = KN_MIN(left + to.width, from.width);
    memset(call->output, 0, (size_t)(to.planes * to.height) * to.row);
    for (int64_t plane = 0; first < stop && plane < to.planes; plane++) {
        for (int64_t y = KN_MAX(top, 0); y < KN_MIN(top + to.height, from.height); y++) {
            char *output = (char *)call->output + (size_t)(plane * to.height + y - top) * to.row;
            const char *input =
                (const char *)call->input + (size_t)(plane * from.height + y) * from.row;
            memcpy(output + (size_t)(first - left) * to.element, input + (size_t)first * to.element,
                   (size_t)(stop - first) * to.element);
        }
    }
}

kn_dataset *kn_dataset_crop(kn_dataset *source, const char *field, int64_t height, int64_t width,
                            const kn_crop_options *options) {
    const kn_crop_options crop = options ? *options : (kn_crop_options){0};
    kn_transform transform;
    if (!begin_image(__func__, source, field, &transform)) return kn_dataset_abandon(source);
    const layout from = layout_of(&transform.result);
    if (!set_size(__func__, &transform.result, height, width)) return kn_dataset_abandon(source);
    if (crop.padding < 0 || crop.padding > KN_MAX_IMAGE_SIDE ||
        height > from.height + 2 * crop.padding || width > from.width + 2 * crop.padding) {
        kn_fail(KN_ERROR_SHAPE,
                "%s: cannot cut %" PRId64 " x %" PRId64 " out of %" PRId64 " x %" PRId64
                " with padding %" PRId64,
                __func__, height, width, from.height, from.width, crop.padding);
        return kn_dataset_abandon(source);
    }
    transform.apply = apply_crop;
    return finish_with(__func__, source, &transform, &crop, sizeof crop);
}

static void reverse_row(char *to, const char *from, const layout *image) {
    if (image->element == 1) {
        for (size_t x = 0; x < image->row; x++) to[x] = from[image->row - 1 - x];
        return;
    }
    for (size_t x = 0; x < image->row; x += image->element) {
        memcpy(to + x, from + image->row - image->element - x, image->element);
    }
}

static void apply_flip(const void *settings, const kn_transform_call *call) {
    const kn_flip_options *options = settings;
    const layout image = layout_of(call->from);
    const bool flips = kn_item_uniform(call->random) < options->probability.value;
    for (int64_t plane = 0; plane < image.planes; plane++) {
        for (int64_t y = 0; y < image.height; y++) {
            const int64_t from_y = flips && options->vertical ? image.height - 1 - y : y;
            char *to = (char *)call->output + (size_t)(plane * image.height + y) * image.row;
            const char *from =
                (const char *)call->input + (size_t)(plane * image.height + from_y) * image.row;
            if (flips && !options->vertical) {
                reverse_row(to, from, &image);
            } else {
                memcpy(to, from, image.row);
            }
        }
    }
}

kn_dataset *kn_dataset_flip(kn_dataset *source, const char *field, const kn_flip_options *options) {
    kn_flip_options flip = options ? *options : (kn_flip_options){0};
    kn_transform transform;
    if (!begin_image(__func__, source, field, &transform)) return kn_dataset_abandon(source);
    if (!kn_is_set(flip.probability)) flip.probability = KN_SET(0.5);
    if (!(flip.probability.value >= 0 && flip.probability.value <= 1)) {
        kn_fail(KN_ERROR_ARGUMENT, "%s: the probability %g is not from 0 to 1", __func__,
                flip.probability.value);
        return kn_dataset_abandon(source);
    }
    transform.apply = apply_flip;
    return finish_with(__func__, source, &transform, &flip, sizeof flip);
}

static void apply_resize(const void *settings, const kn_transform_call *call) {
    kn_resample(*(const kn_resampling *)settings, call->from->dtype,
                (size_t)layout_of(call->from).planes, call->input, call->output, call->work);
}

kn_dataset *kn_dataset_resize(kn_dataset *source, const char *field, int64_t height,
                              int64_t width) {
    kn_transform transform;
    if (!begin_image(__func__, source, field, &transform)) return kn_dataset_abandon(source);
    const layout from = layout_of(&transform.result);
    if (!set_size(__func__, &transform.result, height, width)) return kn_dataset_abandon(source);
    const kn_resampling sizes = {(size_t)from.height, (size_t)from.width, (size_t)height,
                                 (size_t)width};
    transform.apply = apply_resize;
    transform.work_bytes = kn_resample_work_bytes(sizes);
    return finish_with(__func__, source, &transform, &sizes, sizeof sizes);
}
