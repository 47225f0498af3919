/* A file is named after the kernel's row in the profile, and a hash of its text: fused kernels of
 * one kind and size may differ in their epilogue. */
#include "backend/cuda/saved_source.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* "matmul 1 of m 64, n 128" becomes "matmul-1-of-m-64-n-128". */
static void keep_words(char *text) {
    char *to = text;
    for (const char *from = text; *from; from++) {
        const bool is_kept = (*from >= '0' && *from <= '9') || (*from >= 'a' && *from <= 'z') ||
                             (*from >= 'A' && *from <= 'Z');
        if (is_kept)
            *to++ = *from;
        else if (to > text && to[-1] != '-')
            *to++ = '-';
    }
    if (to > text && to[-1] == '-') to--;
    *to = '\0';
}

kn_status kn_cuda_save_source(const kn_kernel *kernel, const char *source) {
    const char *folder = getenv("KILN_CUDA_SOURCES");
    if (!folder || !*folder) return KN_OK;
    char name[104], path[KN_PATH_CAPACITY];
    kn_kernel_describe(kernel, name, sizeof name);
    keep_words(name);
    const int length = snprintf(path, sizeof path, "%s/%s.%08x.cu", folder, name,
                                (unsigned)kn_hash_text(0, source, strlen(source)));
    errno = ENAMETOOLONG;
    FILE *file = length < (int)sizeof path ? kn_create_stream(path) : NULL;
    const bool is_written = file && fputs(source, file) >= 0;
    if (file && fclose(file) == 0 && is_written) return KN_OK;
    return kn_fail(KN_ERROR_IO, "KILN_CUDA_SOURCES: cannot write %s: %s", path, strerror(errno));
}
