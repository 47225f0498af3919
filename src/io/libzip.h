/* libzip, loaded on first use: it brings a cryptography library, which slows a program's start. */
#ifndef KILN_IO_LIBZIP_H
#define KILN_IO_LIBZIP_H

#include <kiln/base.h>
#include <zip.h>

#define KN_ZIP_FUNCTIONS(X)                                                                        \
    X(close)                                                                                       \
    X(discard)                                                                                     \
    X(error_fini)                                                                                  \
    X(error_strerror)                                                                              \
    X(error_to_data)                                                                               \
    X(fclose)                                                                                      \
    X(file_add)                                                                                    \
    X(file_extra_field_set)                                                                        \
    X(file_strerror)                                                                               \
    X(fopen_index)                                                                                 \
    X(fread)                                                                                       \
    X(get_num_entries)                                                                             \
    X(open_from_source)                                                                            \
    X(set_file_compression)                                                                        \
    X(source_free)                                                                                 \
    X(source_function_create)                                                                      \
    X(source_seek_compute_offset)                                                                  \
    X(stat_index)                                                                                  \
    X(strerror)

typedef struct kn_libzip {
#define KN_MEMBER(name) __typeof__(zip_##name) *(name);
    KN_ZIP_FUNCTIONS(KN_MEMBER)
#undef KN_MEMBER
} kn_libzip;

/* Usable once kn_zip_open has succeeded. */
extern kn_libzip kn_zip;

/* An archive whose bytes pass through `callback`; NULL on failure. */
zip_t *kn_zip_open(zip_source_callback callback, void *user, int flags);

/* A callback's answer to ZIP_SOURCE_STAT. */
zip_int64_t kn_zip_state_size(void *facts, uint64_t size);

#endif
