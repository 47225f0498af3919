/* Transforms of one field of a data set, applied when an item is read.
 *
 * Each takes over `source`, leaves the other fields as they are, and returns NULL on failure.
 * An image is a field of shape [..., height, width]. */
#ifndef KILN_TRANSFORM_H
#define KILN_TRANSFORM_H

#include <kiln/dataset.h>

KN_BEGIN_DECLS

/** Converts the field to another element type. */
KN_API kn_dataset *kn_dataset_cast(kn_dataset *source, const char *field, kn_dtype dtype);

/** The constants of kn_dataset_normalize. A channel is an index along the field's first axis. */
typedef struct kn_dataset_normalize_options {
    double divisor;           /**< Default 1; 255 brings 8-bit pixels to [0, 1]. */
    double mean;              /**< Of every channel. */
    double deviation;         /**< Of every channel. Default 1. */
    const double *means;      /**< One for each channel, in place of `mean`. */
    const double *deviations; /**< One for each channel, in place of `deviation`. */
    int64_t channels;         /**< The length of those two arrays. */
} kn_dataset_normalize_options;

/** The field becomes (x / divisor - mean) / deviation, as f32. */
KN_API kn_dataset *kn_dataset_normalize(kn_dataset *source, const char *field,
                                        const kn_dataset_normalize_options *options);

/** Reads the whole data set, which it only borrows, for the mean and the population standard
 *  deviation of each channel. `channels` is the size of the field's first axis, or 1 for all
 *  elements together. A constant channel gets deviation 1, so that it normalizes to 0. NaN, a
 *  missing value, is left out. */
KN_API kn_status kn_dataset_moments(const kn_dataset *dataset, const char *field, double *means,
                                    double *deviations, int64_t channels);

/** Where kn_dataset_crop cuts. */
typedef struct kn_crop_options {
    bool random;     /**< At a random place. Default: the centre. */
    int64_t padding; /**< Zeros added on all four sides first. */
} kn_crop_options;

/** Cuts [..., height, width] out of an image. More than the padded image is KN_ERROR_SHAPE. */
KN_API kn_dataset *kn_dataset_crop(kn_dataset *source, const char *field, int64_t height,
                                   int64_t width, const kn_crop_options *options);

/** How kn_dataset_flip mirrors. */
typedef struct kn_flip_options {
    bool vertical;           /**< Top to bottom. Default: left to right. */
    kn_optional probability; /**< Default 0.5. */
} kn_flip_options;

/** Mirrors an image at random. */
KN_API kn_dataset *kn_dataset_flip(kn_dataset *source, const char *field,
                                   const kn_flip_options *options);

/** Scales an image to [..., height, width], as PyTorch's bilinear interpolation with antialiasing.
 *  The type stays, and integers are rounded. */
KN_API kn_dataset *kn_dataset_resize(kn_dataset *source, const char *field, int64_t height,
                                     int64_t width);

KN_END_DECLS

#endif
