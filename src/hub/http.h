/* An HTTP download with retries and a SHA-256 check, and what the Hugging Face Hub says in the
 * headers of its response. */
#ifndef KILN_HUB_HTTP_H
#define KILN_HUB_HTTP_H

#include "hub/sha256.h"

#include <kiln/download.h>

#define KN_COMMIT_DIGITS 40

/* What a model hub says in the headers of an answer; empty texts from any other server. */
typedef struct kn_hub_answer {
    char commit[KN_COMMIT_DIGITS + 1];
    char tag[KN_SHA256_DIGITS + 1]; /* The SHA-256 of a large file, else Git's hash. */
    char error_code[32], error_message[160];
} kn_hub_answer;

typedef struct kn_transfer {
    const char *url;
    const char *token;  /* Or NULL. */
    const char *sha256; /* NULL takes the one that a model hub states, if it does. */
    kn_download_options options;

    long response;
    int64_t received, total; /* in bytes, over all attempts */
    kn_hub_answer hub;
} kn_transfer;

/* Checks the URL and the options, and fills in their defaults. */
kn_status kn_transfer_check(kn_transfer *transfer);

kn_status kn_transfer_headers(kn_transfer *transfer);

/* Sleeps, unless the transfer's `progress` asks to stop. */
kn_status kn_transfer_wait(const kn_transfer *transfer, double seconds);

/* Makes the folders above `path`, which is replaced only by a whole file with the right hash. */
kn_status kn_transfer_file(kn_transfer *transfer, const char *path);

/* `origin` names the file in the message. */
kn_status kn_check_sha256(const char *path, const char *origin, const char *expected,
                          bool unpacked);

kn_status kn_make_parents(const char *path);
bool kn_is_hex(const char *text, size_t digits);

/* The first of two environment variables that is not empty, or NULL. `other` may be NULL. */
const char *kn_first_variable(const char *name, const char *other);

#endif
