/* What all image formats share: signatures, size limits, EXIF and transparency. */
#include "data/formats/image.h"

#include "base/error.h"
#include "base/memory.h"
#include "data/transform/resample.h"

#include <string.h>

#define MAX_PIXELS ((size_t)1 << 28)
#define EXIF_ORIENTATION 0x0112
#define EXIF_ENTRY_BYTES 12

typedef kn_status (*decoder)(const char *path, kn_bytes file, kn_image *image);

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

static decoder decoder_for(const char *head, size_t size) {
    static const struct {
        const char *signature;
        size_t offset, size;
        decoder decode;
    } formats[] = {
        {"\x89PNG", 0, 4, kn_decode_png}, {"\xff\xd8", 0, 2, kn_decode_jpeg},
        {"WEBP", 8, 4, kn_decode_webp},   {"II*\0", 0, 4, kn_decode_tiff},
        {"MM\0*", 0, 4, kn_decode_tiff},  {"II+\0", 0, 4, kn_decode_tiff},
        {"MM\0+", 0, 4, kn_decode_tiff},  {"BM", 0, 2, kn_decode_bitmap},
        {"GIF8", 0, 4, kn_decode_bitmap}, {"P5", 0, 2, kn_decode_bitmap},
        {"P6", 0, 2, kn_decode_bitmap},
    };
    for (size_t i = 0; i < KN_COUNT_OF(formats); i++) {
        if (size >= formats[i].offset + formats[i].size &&
            memcmp(head + formats[i].offset, formats[i].signature, formats[i].size) == 0) {
            return formats[i].decode;
        }
    }
    return NULL;
}

bool kn_has_image_signature(const char *head) {
    const decoder decode = decoder_for(head, 12);
    /* Any text may start with the two letters of a BMP or PGM. */
    return decode && (decode != kn_decode_bitmap || head[0] == 'G');
}

static void put_on_white(kn_image *image) {
    const size_t colours = image->channels - 1;
    const unsigned char *from = image->pixels;
    unsigned char *to = image->pixels;
    for (size_t i = 0; i < image->height * image->width; i++, from += image->channels) {
        const unsigned alpha = from[colours], weight = image->is_premultiplied ? 255 : alpha;
        for (size_t c = 0; c < colours; c++) {
            const unsigned value = (from[c] * weight + 127) / 255 + 255 - alpha;
            *to++ = (unsigned char)KN_MIN(value, 255);
        }
    }
    image->channels = colours;
}

kn_status kn_read_image(const char *path, kn_image *image) {
    kn_bytes file;
    KN_TRY(kn_read_whole_file(path, &file));
    const decoder decode = decoder_for(file.data, file.size);
    const kn_status status =
        decode ? decode(path, file, image)
               : kn_fail(KN_ERROR_FORMAT, "%s: is %s", path,
                         file.size ? "neither a PNG nor a JPEG file, nor WebP, TIFF, BMP, GIF, or "
                                     "binary PGM or PPM"
                                   : "empty");
    kn_free(file.data);
    if (status == KN_OK && image->channels % 2 == 0) put_on_white(image);
    return status;
}
