/* Writes keys. It runs for every node of every submission, so each distinct shape is written once,
 * and named by its place after that. */
#include "graph/key.h"

void kn_graph_key_clear(kn_graph_key *key) {
    key->structure.count = key->numbers.count = key->lists.count = 0;
}

void kn_graph_key_free(kn_graph_key *key) {
    kn_free(key->structure.items);
    kn_free(key->numbers.items);
    kn_free(key->lists.items);
}

static bool is_described(const kn_graph_key *key, const kn_ints *list) {
    return list->mark < key->lists.count && key->lists.items[list->mark].list == list;
}

static bool enlist(kn_graph_key *key, kn_ints *list) {
    list->mark = (uint32_t)key->lists.count;
    return KN_PUSH(key->lists, (kn_described_list){list, key->numbers.count});
}

static bool add_sizes(kn_graph_key *key, const int64_t *sizes, int64_t count) {
    return KN_PUSH(key->structure, (uint64_t)count << 2) &&
           kn_words_append(&key->numbers, sizes, (size_t)count);
}

/* graph/composite.c has their layout. */
static bool add_composite_attributes(kn_graph_key *key, const kn_ints *attributes) {
    const int64_t *item = attributes->items, *end = item + attributes->count;
    bool fits = KN_PUSH(key->structure, (uint64_t)attributes->count << 2 | 2);
    for (; fits && item < end; item += 2 + item[1])
        fits = KN_PUSH(key->structure, (uint64_t)item[0]) && add_sizes(key, item + 2, item[1]);
    return fits;
}

bool kn_graph_key_add(kn_graph_key *key, const kn_node *node, uint32_t first_mark, unsigned roles) {
    const int primitive = node->stored ? KN_LEAF : node->primitive;
    const int source_count = node->stored ? 0 : kn_node_source_count(node);
    kn_ints *shape = node->shape;
    kn_ints *attributes = node->stored || primitive == KN_CHECKED ? NULL : node->attributes;
    const bool is_composite = primitive == KN_COMPOSITE;
    if (!is_described(key, shape) &&
        !(enlist(key, shape) && add_sizes(key, shape->items, shape->count)))
        return false;
    if (is_composite && !is_described(key, attributes) &&
        !(enlist(key, attributes) && add_composite_attributes(key, attributes)))
        return false;

    const int plain_count = attributes && !is_composite ? attributes->count : 0;
    kn_words *structure = &key->structure;
    if (!KN_RESERVE(*structure, structure->count + 2 + (size_t)source_count + (size_t)plain_count))
        return false;
    uint64_t *word = structure->items + structure->count;
    /* The lowest bit tells a node from the description of a list, which begins with an even word.
     */
    *word++ = 1 | (uint64_t)primitive << 1 | (uint64_t)node->dtype << 9 |
              (uint64_t)!node->stored << 15 | (uint64_t)roles << 16 |
              (uint64_t)(node->flags & KN_NODE_RECOMPUTED) << 24 | (uint64_t)shape->mark << 32;
    if (!kn_node_is_elementwise(node) && !node->stored)
        *word++ = (uint64_t)source_count | (is_composite ? attributes->mark : (uint64_t)plain_count)
                                               << 32;
    kn_node *const *sources = kn_node_sources(node);
    for (int i = 0; i < source_count; i += 2) {
        const uint64_t second = i + 1 < source_count ? sources[i + 1]->mark - first_mark : 0;
        *word++ = (sources[i]->mark - first_mark) | second << 32;
    }
    for (int i = 0; i < plain_count; i++) *word++ = (uint64_t)attributes->items[i];
    structure->count = (size_t)(word - structure->items);
    return true;
}
