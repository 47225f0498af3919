/* Decoding PNG with libpng. Palettes are expanded, and 16-bit samples are scaled to 8 bits. */
#include "base/error.h"
#include "base/memory.h"
#include "data/formats/image.h"

#include <png.h>
#include <string.h>

/* Deflate packs at most 1032 bytes into one, and a pixel takes at least a bit. */
#define MAX_PIXELS_PER_BYTE (1032 * 8)

typedef struct png_source {
    const char *path;
    kn_bytes file;
    size_t position;
} png_source;

static void on_error(png_structp png, png_const_charp message) {
    const png_source *from = png_get_error_ptr(png);
    kn_fail(KN_ERROR_FORMAT, "%s: damaged PNG: %s", from->path, message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

static void on_read(png_structp png, png_bytep data, size_t size) {
    png_source *from = png_get_io_ptr(png);
    if (size > from->file.size - from->position) png_error(png, "the file is cut short");
    memcpy(data, from->file.data + from->position, size);
    from->position += size;
}

static kn_status read_pixels(png_structp png, png_infop info, const png_source *from,
                             kn_image *image) {
    png_read_info(png, info);
    image->height = png_get_image_height(png, info);
    image->width = png_get_image_width(png, info);
    KN_TRY(kn_check_image_size(from->path, from->file, image, MAX_PIXELS_PER_BYTE));
    png_set_expand(png);
    png_set_scale_16(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    image->channels = png_get_channels(png, info);
    const size_t row_bytes = png_get_rowbytes(png, info);
    image->pixels = kn_alloc(image->height, row_bytes);
    if (!image->pixels) return KN_ERROR_MEMORY;
    for (int pass = 0; pass < passes; pass++) {
        for (size_t y = 0; y < image->height; y++)
            png_read_row(png, image->pixels + y * row_bytes, NULL);
    }
    png_read_end(png, info);
    png_bytep exif;
    png_uint_32 exif_size;
    if (png_get_eXIf_1(png, info, &exif_size, &exif))
        image->orientation = kn_exif_orientation(exif, exif_size);
    return KN_OK;
}

static kn_status read_guarded(png_structp png, png_infop info, png_source *from, kn_image *image) {
    if (setjmp(png_jmpbuf(png))) return KN_ERROR_FORMAT;
    png_set_read_fn(png, from, on_read);
    /* Skips text and colour profiles, which may unpack to any size. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    return read_pixels(png, info, from, image);
}

kn_status kn_decode_png(const char *path, kn_bytes file, kn_image *image) {
    png_source from = {path, file, 0};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &from, on_error, on_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    const kn_status status = info ? read_guarded(png, info, &from, image)
                                  : kn_fail(KN_ERROR_MEMORY, "%s: libpng did not start", path);
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
