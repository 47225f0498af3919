/* Reads a model file's structure into memory, but not its tensors' data, which later goes straight
 * to their buffers. The copy has the file's size and offsets; its holes are untouched pages, which
 * take no memory. */
#include "onnx/import/import.h"

#include <sys/mman.h>

#define READ_AHEAD_BYTES ((size_t)4 << 10)

typedef struct outline {
    const kn_onnx_import *import;
    size_t done;
} outline;

kn_status kn_onnx_read_part(const kn_onnx_import *import, kn_octets part, void *data) {
    return kn_extent_read(
        (kn_extent){import->region, (size_t)(part.at - import->file.at), part.size}, data);
}

static kn_status fetch(void *user, kn_octets wanted) {
    outline *self = user;
    const kn_octets file = self->import->file;
    const size_t offset = (size_t)(wanted.at - file.at), start = KN_MAX(offset, self->done);
    if (offset + wanted.size <= self->done) return KN_OK;
    self->done = KN_MIN(offset + wanted.size + READ_AHEAD_BYTES, file.size);
    return kn_onnx_read_part(self->import, (kn_octets){file.at + start, self->done - start},
                             (uint8_t *)file.at + start);
}

kn_status kn_onnx_open_file(kn_onnx_import *import) {
    import->region = kn_region_open(import->path);
    if (!import->region) return kn_error_status();
    const size_t size = import->region->size;
    if (!size) return kn_fail(KN_ERROR_FORMAT, "the file is empty");
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (copy == MAP_FAILED) return kn_fail(KN_ERROR_MEMORY, "out of host memory");
#ifdef MADV_NOHUGEPAGE
    madvise(copy, size, MADV_NOHUGEPAGE);
#endif
    import->file = (kn_octets){copy, size};
    return kn_wire_check(import->file, fetch, &(outline){.import = import});
}

void kn_onnx_close_file(const kn_onnx_import *import) {
    if (import->file.at) munmap((void *)import->file.at, import->file.size);
    kn_region_release(import->region);
}
