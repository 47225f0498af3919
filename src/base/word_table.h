/* Interns lists of 64-bit words: each distinct list gets the next number. */
#ifndef KILN_BASE_WORD_TABLE_H
#define KILN_BASE_WORD_TABLE_H

#include "base/memory.h"

typedef KN_VECTOR(uint64_t) kn_words;

/* A zeroed one is empty. */
typedef struct kn_word_table {
    kn_words words; /* the lists, one after the other */
    KN_VECTOR(size_t) ends;
    int *buckets; /* 1 + the number of a list, or 0 */
    size_t bucket_count;
} kn_word_table;

/* The list's number, or -1 when memory ran out. `is_new` may be NULL. */
int kn_word_table_intern(kn_word_table *table, const uint64_t *words, size_t count, bool *is_new);

const uint64_t *kn_word_table_list(const kn_word_table *table, int number, size_t *count);
size_t kn_word_table_bytes(const kn_word_table *table);
void kn_word_table_free(kn_word_table *table);

/* False when memory ran out. */
bool kn_words_append(kn_words *words, const void *more, size_t count);
#define KN_APPEND_WORDS(words, ...)                                                                \
    kn_words_append(words, (const int64_t[]){__VA_ARGS__},                                         \
                    sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

bool kn_words_equal(const kn_words *words, const uint64_t *others, size_t count);

#endif
