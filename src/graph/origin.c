/* The process's table of origins, which fills only while a profile or a NaN is wanted. */
#include "graph/origin.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/threads.h"

#include <stdio.h>
#include <string.h>

#define MAX_ORIGINS (1 << 17)

typedef struct origin_texts {
    const char *op, *text;
} origin_texts;

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;
static KN_VECTOR(origin_texts) origins; /* an origin is 1 + its place */
static kn_string_map origin_of_text;

static int find_or_add(const char *op, const char *text) {
    const int64_t known = kn_string_map_get(&origin_of_text, text, strlen(text));
    if (known >= 0) return (int)known;
    if (origins.count == MAX_ORIGINS || !KN_RESERVE(origins, origins.count + 1))
        return KN_NO_ORIGIN;
    char *own_op = kn_copy_string(op), *own_text = kn_copy_string(text);
    if (own_op && own_text &&
        kn_string_map_put(&origin_of_text, own_text, strlen(text), (int64_t)origins.count + 1)) {
        origins.items[origins.count++] = (origin_texts){own_op, own_text};
        return (int)origins.count;
    }
    kn_free(own_op);
    kn_free(own_text);
    return KN_NO_ORIGIN;
}

int kn_origin_number(const char *op, const char *text) {
    kn_mutex_lock(&lock);
    const int origin = find_or_add(op, text);
    kn_mutex_unlock(&lock);
    return origin;
}

static origin_texts texts_of(int origin) {
    if (origin == KN_NO_ORIGIN) return (origin_texts){"an unnamed op", "an unnamed op"};
    kn_mutex_lock(&lock);
    const origin_texts texts = origins.items[origin - 1];
    kn_mutex_unlock(&lock);
    return texts;
}

int kn_backward_origin(int origin) {
    const origin_texts forward = texts_of(origin);
    char op[104], text[384];
    snprintf(op, sizeof op, "backward of %s", forward.op);
    snprintf(text, sizeof text, "backward of %s", forward.text);
    return kn_origin_number(op, text);
}

const char *kn_origin_text(int origin) {
    return texts_of(origin).text;
}

const char *kn_origin_op(int origin) {
    return texts_of(origin).op;
}
