/* An open-addressed hash table over lists that are stored end to end. */
#include "base/word_table.h"

#include "base/hash.h"

#include <string.h>

#define FIRST_BUCKET_COUNT 32

const uint64_t *kn_word_table_list(const kn_word_table *table, int number, size_t *count) {
    const size_t first = number ? table->ends.items[number - 1] : 0;
    *count = table->ends.items[number] - first;
    return table->words.items + first;
}

static int *bucket_of(const kn_word_table *table, const uint64_t *words, size_t count) {
    for (size_t i = (size_t)(kn_hash_bytes(words, count * sizeof *words) >> 8);; i++) {
        int *bucket = &table->buckets[i & (table->bucket_count - 1)];
        if (!*bucket) return bucket;
        size_t known_count;
        const uint64_t *known = kn_word_table_list(table, *bucket - 1, &known_count);
        if (known_count == count && memcmp(known, words, count * sizeof *words) == 0) return bucket;
    }
}

static bool grow(kn_word_table *table) {
    const size_t bucket_count = KN_MAX(4 * table->bucket_count, FIRST_BUCKET_COUNT);
    int *buckets = kn_alloc(bucket_count, sizeof *buckets);
    if (!buckets) return false;
    kn_free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = bucket_count;
    for (int i = 0; i < (int)table->ends.count; i++) {
        size_t count;
        const uint64_t *words = kn_word_table_list(table, i, &count);
        *bucket_of(table, words, count) = i + 1;
    }
    return true;
}

int kn_word_table_intern(kn_word_table *table, const uint64_t *words, size_t count, bool *is_new) {
    if (2 * (table->ends.count + 1) > table->bucket_count && !grow(table)) return -1;
    int *bucket = bucket_of(table, words, count);
    if (is_new) *is_new = !*bucket;
    if (*bucket) return *bucket - 1;
    if (!KN_RESERVE(table->ends, table->ends.count + 1) ||
        !kn_words_append(&table->words, words, count))
        return -1;
    table->ends.items[table->ends.count++] = table->words.count;
    *bucket = (int)table->ends.count;
    return *bucket - 1;
}

size_t kn_word_table_bytes(const kn_word_table *table) {
    return table->words.capacity * sizeof(uint64_t) + table->ends.capacity * sizeof(size_t) +
           table->bucket_count * sizeof(int);
}

void kn_word_table_free(kn_word_table *table) {
    kn_free(table->words.items);
    kn_free(table->ends.items);
    kn_free(table->buckets);
}

bool kn_words_append(kn_words *words, const void *more, size_t count) {
    if (!KN_RESERVE(*words, words->count + count)) return false;
    if (count) memcpy(words->items + words->count, more, count * sizeof(uint64_t));
    words->count += count;
    return true;
}

bool kn_words_equal(const kn_words *words, const uint64_t *others, size_t count) {
    return words->count == count &&
           (!count || memcmp(words->items, others, count * sizeof *others) == 0);
}
