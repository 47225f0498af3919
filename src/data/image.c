#include "data/image.h"

#include "base/error.h"
#include "base/memory.h"
#include "data/resample.h"

#include <string.h>

#define MAX_PIXELS ((size_t)1 << 28)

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

kn_status kn_read_image(const char *path, kn_image *image) {
    kn_bytes file;
    KN_TRY(kn_read_whole_file(path, &file));
    kn_status status;
    if (strncmp(file.data, "\x89PNG", 4) == 0) {
        status = kn_decode_png(path, file, image);
    } else if (strncmp(file.data, "\xff\xd8", 2) == 0) {
        status = kn_decode_jpeg(path, file, image);
    } else {
        status = kn_fail(KN_ERROR_FORMAT, "%s: is %s", path,
                         file.size ? "neither a PNG nor a JPEG file" : "empty");
    }
    kn_free(file.data);
    return status;
}
