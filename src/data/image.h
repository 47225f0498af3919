/* Decoding PNG and JPEG files. */
#ifndef KILN_DATA_IMAGE_H
#define KILN_DATA_IMAGE_H

#include "data/input.h"

/* A zeroed one is empty. Free `pixels` with kn_free, also after a failure. */
typedef struct kn_image {
    size_t height, width;
    size_t channels;      /* 1 or 3, interleaved. */
    unsigned orientation; /* EXIF's 1 to 8, or 0: how the pixels are still to be turned. */
    unsigned char *pixels;
} kn_image;

/* Goes by the content: files from the web often have the other format's extension. */
kn_status kn_read_image(const char *path, kn_image *image);

kn_status kn_decode_png(const char *path, kn_bytes file, kn_image *image);
kn_status kn_decode_jpeg(const char *path, kn_bytes file, kn_image *image);

/* Refuses a size that is too large, or that `file` is too short for if each of its bytes gave
 * `pixels_per_byte`. */
kn_status kn_check_image_size(const char *path, kn_bytes file, const kn_image *image,
                              size_t pixels_per_byte);

#endif
