/* What each image decoder needs of a file's header: a check of the size that it claims, and the
 * EXIF orientation. */
#include "base/error.h"
#include "base/memory.h"
#include "data/formats/image.h"
#include "data/transform/resample.h"

#include <string.h>

#define MAX_PIXELS ((size_t)1 << 28)
#define EXIF_ORIENTATION 0x0112
#define EXIF_ENTRY_BYTES 12

kn_status kn_check_image_size(const char *path, kn_bytes file, const kn_image *image,
                              size_t pixels_per_byte) {
    const uint64_t pixels = (uint64_t)image->height * image->width;
    if (pixels / pixels_per_byte > file.size) {
        return kn_fail(KN_ERROR_FORMAT,
                       "%s: its %zu bytes cannot hold the %zu x %zu pixels it claims", path,
                       file.size, image->height, image->width);
    }
    if (pixels <= MAX_PIXELS && KN_MAX(image->height, image->width) <= KN_MAX_IMAGE_SIDE)
        return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "%s: %zu x %zu pixels are too many; the limit is 2^28", path,
                   image->height, image->width);
}

/* A number of `bytes` in a TIFF block; 0 beyond its end. */
static size_t tiff_number(const unsigned char *tiff, size_t size, size_t offset, size_t bytes) {
    if (offset > size || bytes > size - offset) return 0;
    size_t value = 0;
    for (size_t i = 0; i < bytes; i++) {
        value = value << 8 | tiff[offset + (tiff[0] == 'I' ? bytes - 1 - i : i)];
    }
    return value;
}

unsigned kn_exif_orientation(const unsigned char *exif, size_t size) {
    static const char signature[] = "Exif\0";
    if (size >= sizeof signature && memcmp(exif, signature, sizeof signature) == 0) {
        exif += sizeof signature;
        size -= sizeof signature;
    }
    if (tiff_number(exif, size, 2, 2) != 42) return 0;
    const size_t directory = tiff_number(exif, size, 4, 4);
    for (size_t i = 0; i < tiff_number(exif, size, directory, 2); i++) {
        const size_t entry = directory + 2 + i * EXIF_ENTRY_BYTES;
        if (tiff_number(exif, size, entry, 2) != EXIF_ORIENTATION) continue;
        const size_t value = tiff_number(exif, size, entry + 8, 2);
        return value <= 8 ? (unsigned)value : 0;
    }
    return 0;
}
