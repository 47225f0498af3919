/* Writing a tensor as a PNG file. */
#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "io/atomic_file.h"

#include <kiln/formats.h>

#include <math.h>
#include <png.h>

/* The first is libpng's own limit; the second keeps its size arithmetic within 32 bits. */
#define MAX_SIDE 1000000
#define MAX_VALUES ((int64_t)1 << 30)

static kn_status write_pixels(const char *path, const int64_t *sizes, const unsigned char *pixels) {
    static const png_uint_32 formats[] = {PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                          PNG_FORMAT_RGBA};
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .format = formats[sizes[0] - 1],
                       .height = (png_uint_32)sizes[1],
                       .width = (png_uint_32)sizes[2]};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    void *file = kn_alloc(size, 1);
    if (!file) return KN_ERROR_MEMORY;
    const kn_status status = png_image_write_to_memory(&image, file, &size, 0, pixels, 0, NULL)
                                 ? kn_write_file_atomically(path, file, size)
                                 : kn_fail(KN_ERROR_IO, "cannot write %s: %s", path, image.message);
    kn_free(file);
    return status;
}

static kn_status interleave(const char *path, const float *planes, const int64_t *sizes,
                            float full_scale, unsigned char *pixels) {
    const int64_t channels = sizes[0], area = sizes[1] * sizes[2];
    for (int64_t i = 0; i < channels * area; i++) {
        const float value = planes[i % channels * area + i / channels] * full_scale;
        if (isnan(value))
            return kn_fail(KN_ERROR_ARGUMENT, "cannot write %s: a pixel is NaN", path);
        pixels[i] = (unsigned char)lrintf(fminf(fmaxf(value, 0), 255));
    }
    return KN_OK;
}

/* Floats run from 0 to 1, or hold the levels 0 to 255 that kn_image_load gives. What could be
 * either is refused, for it would come out white or black. */
static kn_status find_float_scale(const char *path, const float *values, int64_t count,
                                  float *scale) {
    enum { MAX_OVERSHOOT = 8 };
    bool are_levels = true;
    float most = 0;
    int64_t positive = 0, above_white = 0;
    for (int64_t i = 0; i < count; i++) {
        const float value = values[i];
        are_levels = are_levels && value >= 0 && value <= 255 && value == (float)(int)value;
        if (!(value > 0) || isinf(value)) continue;
        if (value > most) most = value;
        positive++;
        above_white += value > 2;
    }
    *scale = are_levels && most > MAX_OVERSHOOT ? 1 : 255;
    const bool is_unclear = are_levels ? most > 1 && most <= MAX_OVERSHOOT
                                       : most > MAX_OVERSHOOT && 2 * above_white > positive;
    if (!is_unclear) return KN_OK;
    return kn_fail(KN_ERROR_ARGUMENT,
                   "cannot write %s: its floats reach %g, so white may be 1 or 255; divide them by "
                   "255, or clamp them to 1",
                   path, (double)most);
}

kn_status kn_png_save(kn_tensor image, const char *path) {
    KN_TRY(kn_tensor_status(image));
    const kn_shape shape = kn_tensor_shape(image);
    const kn_dtype dtype = kn_tensor_dtype(image);
    const kn_shape sizes = shape.rank == 2 ? KN_SHAPE(1, shape.dims[0], shape.dims[1]) : shape;
    const int64_t count = kn_shape_count(shape);
    if (!path) return kn_fail(KN_ERROR_ARGUMENT, "%s: the path is NULL", __func__);
    if (sizes.rank != 3 || count < 1 || count > MAX_VALUES || sizes.dims[0] > 4 ||
        KN_MAX(sizes.dims[1], sizes.dims[2]) > MAX_SIDE)
        return kn_fail(KN_ERROR_SHAPE,
                       "%s: the image has shape %s, but must be [height, width] or [channels, "
                       "height, width] with 1 to 4 channels, sides of 1 to 10^6 and at most 2^30 "
                       "values",
                       __func__, KN_SHAPE_TEXT(shape));
    float *planes = kn_alloc((size_t)count, sizeof *planes);
    unsigned char *pixels = planes ? kn_alloc((size_t)count, 1) : NULL;
    kn_status status = pixels ? kn_read_f32(image, planes, (size_t)count) : KN_ERROR_MEMORY;
    float scale = 1;
    if (status == KN_OK && !kn_dtype_is_integer(dtype))
        status = find_float_scale(path, planes, count, &scale);
    if (status == KN_OK) status = interleave(path, planes, sizes.dims, scale, pixels);
    if (status == KN_OK) status = write_pixels(path, sizes.dims, pixels);
    kn_free(pixels);
    kn_free(planes);
    return status;
}
