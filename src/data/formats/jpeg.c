/* Decoding JPEG with libjpeg, CMYK files included. A file that has lost pixels is an error, though
 * libjpeg itself only warns. */
#include "base/error.h"
#include "base/memory.h"
#include "data/formats/image.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

/* Huffman coding spends at least a bit on each block of 64 pixels; this leaves a margin. */
#define MAX_PIXELS_PER_BYTE 2048
#define EXIF_MARKER (JPEG_APP0 + 1)

typedef struct decoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    const char *path;
} decoder;

static void on_error(j_common_ptr jpeg) {
    decoder *self = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    const bool memory = jpeg->err->msg_code == JERR_OUT_OF_MEMORY;
    kn_fail(memory ? KN_ERROR_MEMORY : KN_ERROR_FORMAT, "%s: unreadable JPEG: %s", self->path,
            message);
    longjmp(self->escape, 1);
}

/* libjpeg only warns when pixels are lost, and makes them grey. The warnings listed here are
 * harmless. */
static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
        code != JWRN_ADOBE_XFORM && code != JWRN_NOT_SEQUENTIAL) {
        on_error(jpeg);
    }
}

static unsigned find_orientation(jpeg_saved_marker_ptr marker) {
    unsigned orientation = 0;
    for (; marker && !orientation; marker = marker->next)
        orientation = kn_exif_orientation(marker->data, marker->data_length);
    return orientation;
}

/* CMYK values are stored inverted, as Adobe's programs do. */
static void inks_to_rgb(kn_image *image) {
    for (size_t i = 0; i < image->height * image->width; i++) {
        const unsigned char *inks = image->pixels + 4 * i;
        const unsigned key = inks[3];
        for (size_t c = 0; c < 3; c++) {
            image->pixels[3 * i + c] = (unsigned char)((inks[c] * key + 127) / 255);
        }
    }
    image->channels = 3;
}

static kn_status read_pixels(decoder *self, kn_bytes file, kn_image *image) {
    j_decompress_ptr jpeg = &self->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, (const unsigned char *)file.data, file.size);
    jpeg_save_markers(jpeg, EXIF_MARKER, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    image->height = jpeg->image_height;
    image->width = jpeg->image_width;
    image->orientation = find_orientation(jpeg->marker_list);
    KN_TRY(kn_check_image_size(self->path, file, image, MAX_PIXELS_PER_BYTE));
    if (jpeg->out_color_space == JCS_UNKNOWN) {
        return kn_fail(KN_ERROR_FORMAT, "%s: its JPEG colour space is unknown", self->path);
    }
    jpeg_start_decompress(jpeg);
    image->channels = (size_t)jpeg->output_components;
    image->pixels = kn_alloc(image->height, image->width * image->channels);
    if (!image->pixels) return KN_ERROR_MEMORY;
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = image->pixels + jpeg->output_scanline * image->width * image->channels;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (image->channels == 4) inks_to_rgb(image);
    return KN_OK;
}

static kn_status read_guarded(decoder *self, kn_bytes file, kn_image *image) {
    if (setjmp(self->escape)) return kn_error_status();
    return read_pixels(self, file, image);
}

kn_status kn_decode_jpeg(const char *path, kn_bytes file, kn_image *image) {
    decoder self = {.path = path};
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.jpeg.client_data = &self;
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    const kn_status status = read_guarded(&self, file, image);
    jpeg_destroy_decompress(&self.jpeg);
    return status;
}
