/* Groups values by kind while a trace is written, and looks for equal ones by hashing, so that
 * neither a trace nor an instance tests each pair. A model repeats its layers, so each set is kept
 * once. */
#include "compile/template/distinct.h"

#include "base/hash.h"
#include "compile/template/trace.h"

bool kn_distinct_sets_add(kn_distinct_sets *all, const uint64_t *kind, size_t kind_words,
                          const int64_t *symbols, int count) {
    bool is_new;
    if (!KN_RESERVE(all->of_kind, all->of_kind.count + 1)) return false;
    const int number = kn_word_table_intern(&all->kinds, kind, kind_words, &is_new);
    if (number < 0) return false;
    if (is_new) all->of_kind.items[all->of_kind.count++] = (kn_words){0};
    kn_words *set = &all->of_kind.items[number];
    return (!is_new || KN_PUSH(*set, (uint64_t)count)) &&
           kn_words_append(set, symbols, (size_t)count);
}

bool kn_distinct_sets_finish(kn_distinct_sets *all) {
    bool fits = true;
    for (size_t i = 0; i < all->of_kind.count; i++) {
        const kn_words *set = &all->of_kind.items[i];
        if (set->count && set->count > 1 + set->items[0])
            fits = fits && kn_word_table_intern(&all->sets, set->items, set->count, NULL) >= 0;
        kn_free(set->items);
    }
    kn_free(all->of_kind.items);
    kn_word_table_free(&all->kinds);
    *all = (kn_distinct_sets){.sets = all->sets};
    return fits;
}

kn_status kn_distinct_sets_check(const kn_distinct_sets *all, const int64_t *results, bool *fits) {
    kn_word_table seen = {0};
    bool has_memory = true;
    for (int number = 0; *fits && has_memory && number < (int)all->sets.ends.count; number++) {
        size_t count;
        const uint64_t *set = kn_word_table_list(&all->sets, number, &count);
        for (size_t at = 1; *fits && has_memory && at < count;) {
            /* A collision only costs a compile. */
            uint64_t hash = kn_hash_word(0, (uint64_t)number + 1);
            for (const size_t end = at + (size_t)set[0]; at < end; at++)
                hash = kn_hash_word(hash, (uint64_t)kn_number_for(results, (int64_t)set[at]));
            has_memory = kn_word_table_intern(&seen, &hash, 1, fits) >= 0;
        }
    }
    kn_word_table_free(&seen);
    return has_memory ? KN_OK : KN_ERROR_MEMORY;
}
