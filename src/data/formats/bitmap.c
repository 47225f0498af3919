/* Decoding BMP, GIF, PGM and PPM with stb_image, a header that is compiled here. */
#include "base/error.h"
#include "base/memory.h"
#include "data/formats/image.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A realloc for stb_image, which passes the old size; kn_alloc has none. */
static void *reallocate(void *memory, size_t old_size, size_t size) {
    void *moved = kn_alloc(size, 1);
    if (moved && memory) memcpy(moved, memory, KN_MIN(old_size, size));
    if (moved) kn_free(memory);
    return moved;
}

#ifndef __clang_analyzer__
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#endif
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_ONLY_PNM
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition) ((void)0)
#define STBI_MALLOC(size) kn_alloc(size, 1)
#define STBI_REALLOC_SIZED reallocate
#define STBI_FREE kn_free
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_image.h>

#define WHITE_SPACE " \t\r\n"

/* stb_image takes zeros for what a file lacks, so reads past the end are noted. */
typedef struct source {
    kn_bytes file;
    size_t position;
    bool is_cut_short;
} source;

static int on_read(void *user, char *data, int size) {
    source *from = user;
    const size_t count = KN_MIN((size_t)size, from->file.size - from->position);
    memcpy(data, from->file.data + from->position, count);
    from->position += count;
    from->is_cut_short |= count == 0 && size > 0;
    return (int)count;
}

static void on_skip(void *user, int size) {
    source *from = user;
    from->position += KN_MIN((size_t)size, from->file.size - from->position);
}

static int on_end(void *user) {
    const source *from = user;
    return from->position == from->file.size;
}

/* stb_image does not scale by a PGM's or PPM's maxval, and reads its pixels in one unchecked piece.
 */
static kn_status check_netpbm(const char *path, kn_bytes file, size_t values) {
    char *at = file.data + 2;
    long white = 0;
    for (int i = 0; i < 3; i++) {
        for (at += strspn(at, WHITE_SPACE); *at == '#'; at += strspn(at, WHITE_SPACE))
            at += strcspn(at, "\r\n");
        white = strtol(at, &at, 10);
    }
    if (white != 255) {
        return kn_fail(KN_ERROR_FORMAT, "%s: its white is %ld, not 255; convert it to PNG", path,
                       white);
    }
    if (file.size - (size_t)(at - file.data) > values) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "%s: the image is cut short", path);
}

kn_status kn_decode_bitmap(const char *path, kn_bytes file, kn_image *image) {
    int height = 0, width = 0, channels = 0;
    if (file.size > INT_MAX ||
        !stbi_info_from_memory((const stbi_uc *)file.data, (int)file.size, &width, &height,
                               &channels) ||
        width < 1 || height == 0) {
        return kn_fail(KN_ERROR_FORMAT,
                       "%s: its header is damaged, or it is a compressed BMP; convert it to PNG",
                       path);
    }
    /* A BMP whose first row is the top has a negative height. */
    image->height = (size_t)llabs(height);
    image->width = (size_t)width;
    const bool is_gif = file.data[0] == 'G';
    KN_TRY(kn_check_image_size(path, file, image, is_gif ? KN_ANY_PIXELS_PER_BYTE : 8));
    if (file.data[0] == 'P')
        KN_TRY(check_netpbm(path, file, image->height * image->width * (size_t)channels));
    source from = {.file = file};
    image->pixels = stbi_load_from_callbacks(&(stbi_io_callbacks){on_read, on_skip, on_end}, &from,
                                             &width, &height, &channels, 0);
    if (from.is_cut_short) return kn_fail(KN_ERROR_FORMAT, "%s: the image is cut short", path);
    if (!image->pixels) {
        const char *reason = stbi_failure_reason();
        if (reason && strcmp(reason, "outofmem") == 0)
            return kn_fail(KN_ERROR_MEMORY, "%s: out of host memory", path);
        return kn_fail(KN_ERROR_FORMAT, "%s: unreadable image: %s", path, reason ? reason : "");
    }
    *image = (kn_image){(size_t)height, (size_t)width, (size_t)channels, .pixels = image->pixels};
    return KN_OK;
}
