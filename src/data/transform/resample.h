/* Bilinear resizing of image planes on the host, with antialiasing: the filter widens when the
 * image shrinks. */
#ifndef KILN_DATA_TRANSFORM_RESAMPLE_H
#define KILN_DATA_TRANSFORM_RESAMPLE_H

#include <kiln/base.h>

#define KN_MAX_IMAGE_SIDE (1 << 20)

/* Each from 1 to KN_MAX_IMAGE_SIDE. */
typedef struct kn_resampling {
    size_t from_height, from_width, height, width;
} kn_resampling;

size_t kn_resample_work_bytes(kn_resampling sizes);

void kn_resample(kn_resampling sizes, kn_dtype dtype, size_t planes, const void *from, void *to,
                 void *work);

#endif
