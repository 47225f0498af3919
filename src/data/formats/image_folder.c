/* A folder of images, decoded, turned upright and scaled as they are read. */
#include "base/error.h"
#include "data/formats/folder.h"
#include "data/formats/image.h"
#include "data/transform/resample.h"

#include <inttypes.h>

static bool is_sideways(const kn_image *image) {
    return image->orientation >= 5;
}

static size_t upright_height(const kn_image *image) {
    return is_sideways(image) ? image->width : image->height;
}

static size_t upright_width(const kn_image *image) {
    return is_sideways(image) ? image->height : image->width;
}

/* ITU-R 601 luma. */
static unsigned char grey_of(const unsigned char *rgb) {
    return (unsigned char)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 32768) >> 16);
}

static void to_upright_planes(const kn_image *image, size_t channels, unsigned char *planes) {
    const unsigned turn = image->orientation;
    const bool from_right = turn == 2 || turn == 3 || turn == 7 || turn == 8;
    const bool from_bottom = turn == 3 || turn == 4 || turn == 6 || turn == 7;
    const size_t plane_size = image->height * image->width;
    const unsigned char *pixel = image->pixels;
    for (size_t y = 0; y < image->height; y++) {
        const size_t row = from_bottom ? image->height - 1 - y : y;
        for (size_t x = 0; x < image->width; x++, pixel += image->channels) {
            const size_t column = from_right ? image->width - 1 - x : x;
            unsigned char *to = planes + (is_sideways(image) ? column * image->height + row
                                                             : row * image->width + column);
            if (channels < image->channels) {
                *to = grey_of(pixel);
                continue;
            }
            for (size_t c = 0; c < channels; c++)
                to[c * plane_size] = pixel[image->channels > 1 ? c : 0];
        }
    }
}

static kn_status fit(const char *path, const kn_image *image, const kn_shape *shape, bool may_scale,
                     unsigned char *output) {
    const size_t channels = (size_t)shape->dims[0];
    const kn_resampling sizes = {upright_height(image), upright_width(image),
                                 (size_t)shape->dims[1], (size_t)shape->dims[2]};
    if (sizes.from_height == sizes.height && sizes.from_width == sizes.width) {
        to_upright_planes(image, channels, output);
        return KN_OK;
    }
    if (!may_scale) {
        return kn_fail(KN_ERROR_SHAPE,
                       "%s: is %zu x %zu, but the first image is %zu x %zu; give a height and a "
                       "width to scale all images to",
                       path, sizes.from_height, sizes.from_width, sizes.height, sizes.width);
    }
    const size_t work_bytes = kn_resample_work_bytes(sizes);
    unsigned char *work = kn_alloc_aligned(work_bytes + channels * image->height * image->width);
    if (!work) return KN_ERROR_MEMORY;
    to_upright_planes(image, channels, work + work_bytes);
    kn_resample(sizes, KN_U8, channels, work + work_bytes, output, work);
    kn_free_aligned(work);
    return KN_OK;
}

kn_tensor kn_image_load(const char *path, const kn_tensor_options *options) {
    if (!path) return kn_tensor_fail(KN_ERROR_ARGUMENT, "%s: the path is NULL", __func__);
    kn_image image = {0};
    unsigned char *planes =
        kn_read_image(path, &image) == KN_OK ? kn_alloc(image.height * image.width, 3) : NULL;
    if (planes) to_upright_planes(&image, 3, planes);
    kn_free(image.pixels);
    if (!planes) return kn_tensor_fail(kn_error_status(), "%s", kn_error_message());
    const kn_shape shape =
        KN_SHAPE(3, (int64_t)upright_height(&image), (int64_t)upright_width(&image));
    const kn_tensor result = kn_from_data(planes, KN_U8, shape, options);
    kn_free(planes);
    return result;
}

static kn_status read_image(const kn_dataset *dataset, const kn_folder *folder, const char *path,
                            kn_item_request request) {
    kn_image image = {0};
    kn_status status = kn_read_image(path, &image);
    if (status == KN_OK) {
        status = fit(path, &image, &dataset->fields[0].shape, folder->settings.scales_images,
                     request.fields[0]);
    }
    kn_free(image.pixels);
    return status;
}

static kn_status check_options(const kn_image_folder_options *options) {
    if (options->channels != 1 && options->channels != 3) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "kn_dataset_image_folder: channels must be 1 or 3, not %d",
                       options->channels);
    }
    if (options->height == 0 && options->width == 0) return KN_OK;
    if (KN_MIN(options->height, options->width) >= 1 &&
        KN_MAX(options->height, options->width) <= KN_MAX_IMAGE_SIDE) {
        return KN_OK;
    }
    return kn_fail(KN_ERROR_ARGUMENT,
                   "kn_dataset_image_folder: height %" PRId64 " and width %" PRId64
                   " must both be 1 to %d",
                   options->height, options->width, KN_MAX_IMAGE_SIDE);
}

static kn_status take_size_of(const char *path, kn_image_folder_options *options) {
    kn_image image = {0};
    const kn_status status = kn_read_image(path, &image);
    options->height = (int64_t)upright_height(&image);
    options->width = (int64_t)upright_width(&image);
    kn_free(image.pixels);
    return status;
}

kn_dataset *kn_dataset_image_folder(const char *folder, const kn_image_folder_options *options) {
    static const char *const extensions[] = {".png",  ".jpg", ".jpeg", ".jpe", ".jfif",
                                             ".webp", ".tif", ".tiff", ".bmp", ".gif",
                                             ".pgm",  ".ppm", ".pnm",  NULL};
    static const char *const unreadable[] = {".heic", ".heif", ".avif", ".jxl", ".jp2",
                                             ".pbm",  ".tga",  ".exr",  ".dcm", ".dng",
                                             ".cr2",  ".cr3",  ".nef",  ".arw", NULL};
    static const kn_file_kind images = {extensions, unreadable, kn_has_image_signature};
    kn_image_folder_options chosen = options ? *options : (kn_image_folder_options){0};
    if (chosen.channels == 0) chosen.channels = 3;
    if (check_options(&chosen) != KN_OK) return NULL;
    kn_folder *files = kn_folder_open(folder, &images, &chosen.folder);
    if (!files) return NULL;
    files->read = read_image;
    files->settings.scales_images = chosen.height > 0;
    if (chosen.height == 0 && take_size_of(files->paths.items[0], &chosen) != KN_OK) {
        kn_folder_free(files);
        return NULL;
    }
    const kn_field image = {.name = "image",
                            .dtype = KN_U8,
                            .shape = KN_SHAPE(chosen.channels, chosen.height, chosen.width)};
    return kn_folder_finish(__func__, files, &image, 1);
}
