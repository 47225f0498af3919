/* Decoding the first page of a TIFF file with libtiff. */
#include "base/error.h"
#include "base/memory.h"
#include "data/first_use.h"
#include "data/formats/image.h"

#include <stdio.h>
#include <string.h>
#include <tiffio.h>

/* Before 4.5, its messages can be caught only by handlers that the host program shares. */
#if TIFFLIB_VERSION < 20221213

kn_status kn_decode_tiff(const char *path, kn_bytes file, kn_image *image) {
    (void)file;
    (void)image;
    return kn_fail(KN_ERROR_UNSUPPORTED, "%s: to read TIFF, build Kiln with libtiff 4.5 or later",
                   path);
}

#else

#define TIFF_FUNCTIONS(X)                                                                          \
    X(TIFFClientOpenExt)                                                                           \
    X(TIFFClose)                                                                                   \
    X(TIFFGetFieldDefaulted)                                                                       \
    X(TIFFOpenOptionsAlloc)                                                                        \
    X(TIFFOpenOptionsFree)                                                                         \
    X(TIFFOpenOptionsSetErrorHandlerExtR)                                                          \
    X(TIFFOpenOptionsSetWarningHandlerExtR)                                                        \
    X(TIFFReadRGBAImageOriented)
KN_FIRST_USE_LIBRARY(tiff, TIFF_FUNCTIONS, "libtiff", "libtiff.so.6", "libtiff.6.dylib")

typedef struct tiff_source {
    const char *path;
    kn_bytes file;
    uint64_t position;
    char fault[200]; /* libtiff's last. */
} tiff_source;

static tmsize_t on_read(thandle_t handle, void *data, tmsize_t size) {
    tiff_source *from = handle;
    if (from->position >= from->file.size || size < 0) return 0;
    const size_t count = KN_MIN((size_t)size, from->file.size - (size_t)from->position);
    memcpy(data, from->file.data + from->position, count);
    from->position += count;
    return (tmsize_t)count;
}

static toff_t on_seek(thandle_t handle, toff_t offset, int origin) {
    tiff_source *from = handle;
    if (origin != SEEK_SET) offset += origin == SEEK_CUR ? from->position : from->file.size;
    return from->position = offset;
}

static toff_t on_size(thandle_t handle) {
    return ((const tiff_source *)handle)->file.size;
}

static int on_close(thandle_t handle) {
    (void)handle;
    return 0;
}

/* Warnings come with no source. Returning 1 keeps libtiff from printing. */
KN_PRINTF(4, 0)
static int on_message(TIFF *file, void *user, const char *module, const char *format,
                      va_list arguments) {
    (void)file;
    (void)module;
    tiff_source *from = user;
    if (from) vsnprintf(from->fault, sizeof from->fault, format, arguments);
    return 1;
}

static kn_status fail_to_read(const tiff_source *from) {
    return kn_fail(KN_ERROR_FORMAT, "%s: unreadable TIFF: %s", from->path, from->fault);
}

static uint16_t short_field(TIFF *file, uint32_t tag) {
    uint16_t value = 0;
    tiff.TIFFGetFieldDefaulted(file, tag, &value);
    return value;
}

/* libtiff multiplies colours by their alpha, but leaves greys as the file has them. */
static bool gives_premultiplied(TIFF *file) {
    uint16_t count = 0, *kinds = NULL;
    tiff.TIFFGetFieldDefaulted(file, TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return short_field(file, TIFFTAG_PHOTOMETRIC) > PHOTOMETRIC_MINISBLACK ||
           short_field(file, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ||
           (count > 0 && kinds[0] == EXTRASAMPLE_ASSOCALPHA);
}

static kn_status read_pixels(TIFF *file, const tiff_source *from, kn_image *image) {
    uint32_t height = 0, width = 0;
    tiff.TIFFGetFieldDefaulted(file, TIFFTAG_IMAGELENGTH, &height);
    tiff.TIFFGetFieldDefaulted(file, TIFFTAG_IMAGEWIDTH, &width);
    image->height = height;
    image->width = width;
    const bool is_compressed = short_field(file, TIFFTAG_COMPRESSION) != COMPRESSION_NONE;
    KN_TRY(kn_check_image_size(from->path, from->file, image,
                               is_compressed ? KN_ANY_PIXELS_PER_BYTE : 8));
    if (short_field(file, TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT) {
        return kn_fail(KN_ERROR_FORMAT,
                       "%s: its samples are signed or floats, which have no white; save it as .npy",
                       from->path);
    }
    uint32_t *raster = kn_alloc(image->height * image->width, sizeof *raster);
    if (!raster) return KN_ERROR_MEMORY;
    image->pixels = (unsigned char *)raster;
    /* libtiff mirrors but does not turn, so it is asked for the pixels as they are stored. */
    const uint16_t orientation = short_field(file, TIFFTAG_ORIENTATION);
    if (!tiff.TIFFReadRGBAImageOriented(file, width, height, raster, orientation, 1))
        return fail_to_read(from);
    image->orientation = orientation;
    image->channels = 4;
    image->is_premultiplied = gives_premultiplied(file);
    for (size_t i = 0; i < image->height * image->width; i++) {
        const uint32_t pixel = raster[i];
        for (size_t c = 0; c < 4; c++) image->pixels[4 * i + c] = (unsigned char)(pixel >> 8 * c);
    }
    return KN_OK;
}

kn_status kn_decode_tiff(const char *path, kn_bytes file, kn_image *image) {
    KN_TRY(load_tiff(path));
    tiff_source from = {.path = path, .file = file};
    TIFFOpenOptions *options = tiff.TIFFOpenOptionsAlloc();
    if (!options) return kn_fail(KN_ERROR_MEMORY, "%s: out of host memory", path);
    tiff.TIFFOpenOptionsSetErrorHandlerExtR(options, on_message, &from);
    tiff.TIFFOpenOptionsSetWarningHandlerExtR(options, on_message, NULL);
    /* It demands a function for writing, which it never calls in this mode. */
    TIFF *opened = tiff.TIFFClientOpenExt(path, "rm", &from, on_read, on_read, on_seek, on_close,
                                          on_size, NULL, NULL, options);
    tiff.TIFFOpenOptionsFree(options);
    if (!opened) return fail_to_read(&from);
    const kn_status status = read_pixels(opened, &from, image);
    tiff.TIFFClose(opened);
    return status;
}

#endif
