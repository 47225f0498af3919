#include "graph/origin.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/threads.h"

#include <string.h>

#define TABLE_SIZE (1 << 16)

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;
static char **texts; /* an open-addressed table; an origin is 1 + its place */
static int text_count;

static int find_or_add(const char *text) {
    if (!texts) texts = kn_alloc(TABLE_SIZE, sizeof *texts);
    if (!texts) return KN_NO_ORIGIN;
    uint64_t hash = 0;
    for (const char *c = text; *c; c++) hash = kn_hash_word(hash, (unsigned char)*c);
    int place = (int)(hash % TABLE_SIZE);
    while (texts[place] && strcmp(texts[place], text) != 0) place = (place + 1) % TABLE_SIZE;
    if (!texts[place] && text_count < TABLE_SIZE / 2) {
        texts[place] = kn_copy_string(text);
        text_count++;
    }
    return texts[place] ? 1 + place : KN_NO_ORIGIN;
}

int kn_origin_number(const char *text) {
    kn_mutex_lock(&lock);
    const int origin = find_or_add(text);
    kn_mutex_unlock(&lock);
    return origin;
}

const char *kn_origin_text(int origin) {
    return origin == KN_NO_ORIGIN ? "an unnamed op" : texts[origin - 1];
}
