/* Decoding image files. */
#ifndef KILN_DATA_FORMATS_IMAGE_H
#define KILN_DATA_FORMATS_IMAGE_H

#include "io/input.h"

/* A zeroed one is empty. Free `pixels` with kn_free, also after a failure. */
typedef struct kn_image {
    size_t height, width;
    size_t channels;      /* 1 or 3, interleaved. A decoder may add one for alpha. */
    unsigned orientation; /* EXIF's 1 to 8, or 0: the rotation or flip still to be applied. */
    unsigned char *pixels;
    bool is_premultiplied; /* Its colours are multiplied by their alpha. */
} kn_image;

/* Goes by the content: files from the web often have another format's extension. What is
 * transparent becomes white. */
kn_status kn_read_image(const char *path, kn_image *image);

/* Whether a file that starts with these 12 bytes is of a format that kn_read_image knows. */
bool kn_has_image_signature(const char *head);

kn_status kn_decode_png(const char *path, kn_bytes file, kn_image *image);
kn_status kn_decode_jpeg(const char *path, kn_bytes file, kn_image *image);
kn_status kn_decode_webp(const char *path, kn_bytes file, kn_image *image);
kn_status kn_decode_tiff(const char *path, kn_bytes file, kn_image *image);
kn_status kn_decode_bitmap(const char *path, kn_bytes file, kn_image *image);

/* The orientation in an EXIF block, which may start with "Exif"; 0 if it has none. */
unsigned kn_exif_orientation(const unsigned char *exif, size_t size);

/* For formats that can describe a plain area of any size in a few bytes. */
#define KN_ANY_PIXELS_PER_BYTE SIZE_MAX

/* Refuses a size that is too large, or that `file` is too short for if each of its bytes gave
 * `pixels_per_byte`. */
kn_status kn_check_image_size(const char *path, kn_bytes file, const kn_image *image,
                              size_t pixels_per_byte);

#endif
