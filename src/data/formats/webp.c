/* Decoding WebP with libwebp. Its decoder of animations also takes still images. */
#include "base/error.h"
#include "base/memory.h"
#include "data/first_use.h"
#include "data/formats/image.h"

#include <webp/demux.h>

#define WEBP_FUNCTIONS(X)                                                                          \
    X(WebPAnimDecoderDelete)                                                                       \
    X(WebPAnimDecoderGetDemuxer)                                                                   \
    X(WebPAnimDecoderGetNext)                                                                      \
    X(WebPAnimDecoderNewInternal)                                                                  \
    X(WebPDemuxGetChunk)                                                                           \
    X(WebPDemuxReleaseChunkIterator)                                                               \
    X(WebPGetInfo)
KN_FIRST_USE_LIBRARY(webp, WEBP_FUNCTIONS, "libwebp and libwebpdemux", "libwebpdemux.so.2",
                     "libwebpdemux.2.dylib")

static kn_status fail_as_damaged(const char *path) {
    return kn_fail(KN_ERROR_FORMAT, "%s: the WebP data is damaged or cut short", path);
}

static kn_status read_first_frame(const char *path, WebPAnimDecoder *decoder, kn_image *image) {
    uint8_t *rgba;
    int time;
    if (!webp.WebPAnimDecoderGetNext(decoder, &rgba, &time)) return fail_as_damaged(path);
    WebPChunkIterator exif;
    if (webp.WebPDemuxGetChunk(webp.WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &exif)) {
        image->orientation = kn_exif_orientation(exif.chunk.bytes, exif.chunk.size);
        webp.WebPDemuxReleaseChunkIterator(&exif);
    }
    image->channels = 4;
    image->pixels = kn_alloc_copy(rgba, image->height * image->width, 4);
    return image->pixels ? KN_OK : KN_ERROR_MEMORY;
}

kn_status kn_decode_webp(const char *path, kn_bytes file, kn_image *image) {
    KN_TRY(load_webp(path));
    const WebPData data = {(const uint8_t *)file.data, file.size};
    int height, width;
    if (!webp.WebPGetInfo(data.bytes, data.size, &width, &height)) return fail_as_damaged(path);
    image->height = (size_t)height;
    image->width = (size_t)width;
    KN_TRY(kn_check_image_size(path, file, image, KN_ANY_PIXELS_PER_BYTE));
    WebPAnimDecoder *decoder = webp.WebPAnimDecoderNewInternal(&data, NULL, WEBP_DEMUX_ABI_VERSION);
    if (!decoder) return fail_as_damaged(path);
    const kn_status status = read_first_frame(path, decoder, image);
    webp.WebPAnimDecoderDelete(decoder);
    return status;
}
