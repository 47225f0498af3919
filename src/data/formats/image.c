/* Chooses an image's decoder by the file's signature, and lays what is transparent on white. */
#include "data/formats/image.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

typedef kn_status (*decoder)(const char *path, kn_bytes file, kn_image *image);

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
