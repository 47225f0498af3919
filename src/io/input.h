/* Reading a file that may be gzip-compressed. Every error starts with its path. */
#ifndef KILN_IO_INPUT_H
#define KILN_IO_INPUT_H

#include <kiln/base.h>
#include <zlib.h>

typedef struct kn_input {
    const char *path;
    gzFile file;
    int64_t size_on_disk; /* -1 for a pipe. */
} kn_input;

/* Content with a zero byte after it. Free `data` with kn_free. */
typedef struct kn_bytes {
    char *data;
    size_t size;
} kn_bytes;

/* Close it also after a failure. */
kn_status kn_input_open(kn_input *input, const char *path);
void kn_input_close(kn_input *input);

/* Fewer than `size` bytes only at the end of the file. */
kn_status kn_input_read(kn_input *input, void *data, size_t size, size_t *got);

/* All of `size` bytes, which belong to the header of a file of this kind. */
kn_status kn_input_read_header(kn_input *input, void *data, size_t size, const char *kind);

/* The rest of the file, which must be the `size` bytes that its header promised. Memory grows
 * with what is really there, not with the promise. */
kn_status kn_input_read_body(kn_input *input, size_t size, kn_bytes *body);

kn_status kn_read_whole_file(const char *path, kn_bytes *content);

/* folder/name followed by `suffix`, from kn_alloc; NULL on failure. */
char *kn_join_path(const char *folder, const char *name, const char *suffix);

/* folder/name if it exists, else that with .gz; NULL with an error if neither does. */
char *kn_find_data_file(const char *folder, const char *name);

/* KN_ERROR_IO: "cannot ACTION PATH: " and errno's text. */
kn_status kn_fail_errno(const char *action, const char *path);

#endif
