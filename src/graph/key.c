/* Writes keys. It runs for every node of every submission, so each distinct shape is written once,
 * and named by its place after that. */
#include "graph/key.h"

void kn_graph_key_clear(kn_graph_key *key) {
    key->structure.count = key->numbers.count = key->lists.count = key->mentions.count = 0;
}

void kn_graph_key_free(kn_graph_key *key) {
    kn_free(key->structure.items);
    kn_free(key->numbers.items);
    kn_free(key->lists.items);
    kn_free(key->mentions.items);
}

static bool is_described(const kn_graph_key *key, const kn_ints *list) {
    return list->mark < key->lists.count && key->lists.items[list->mark].list == list;
}

/* The list's numbers are those from `first` on. */
static bool enlist(kn_graph_key *key, kn_ints *list, size_t first) {
    if (list) list->mark = (uint32_t)key->lists.count;
    return KN_PUSH(key->lists, (kn_described_list){list, (uint32_t)first,
                                                   (uint32_t)(key->numbers.count - first)});
}

static bool add_shape(kn_graph_key *key, kn_ints *shape) {
    const size_t first = key->numbers.count;
    return kn_words_append(&key->numbers, shape->items, (size_t)shape->count) &&
           enlist(key, shape, first);
}

/* They are groups of a tag, a count and so many numbers; see graph/composite.c. */
static bool add_composite_attributes(kn_graph_key *key, kn_ints *attributes) {
    const int64_t *item = attributes->items, *end = item + attributes->count;
    const size_t first = key->numbers.count;
    for (; item < end; item += 2 + item[1]) {
        if (!kn_words_append(&key->numbers, item + 2, (size_t)item[1])) return false;
    }
    return enlist(key, attributes, first);
}

bool kn_graph_key_add_words(kn_graph_key *key, const kn_node *node) {
    const size_t first = key->numbers.count, count = (size_t)kn_primitives[node->primitive].words;
    return !count ||
           (KN_PUSH(key->mentions, (uint32_t)key->lists.count) &&
            kn_words_append(&key->numbers, node->words, count) && enlist(key, NULL, first));
}

bool kn_graph_key_add(kn_graph_key *key, const kn_node *node, uint32_t first_mark, unsigned roles) {
    const int primitive = node->stored ? KN_LEAF : node->primitive;
    const int source_count = node->stored ? 0 : kn_node_source_count(node);
    kn_ints *shape = node->shape;
    kn_ints *attributes = node->stored || primitive == KN_CHECKED ? NULL : node->attributes;
    const int attribute_count = attributes ? attributes->count : 0;
    const bool is_composite = attributes && primitive == KN_COMPOSITE;
    kn_words *structure = &key->structure;
    if ((!is_described(key, shape) && !add_shape(key, shape)) ||
        (is_composite && !is_described(key, attributes) &&
         !add_composite_attributes(key, attributes)) ||
        !KN_RESERVE(key->mentions, key->mentions.count + 2) ||
        !KN_RESERVE(*structure,
                    structure->count + 2 + (size_t)source_count + (size_t)attribute_count))
        return false;
    key->mentions.items[key->mentions.count++] = shape->mark;
    if (is_composite) key->mentions.items[key->mentions.count++] = attributes->mark;

    uint64_t *word = structure->items + structure->count;
    *word++ = (uint64_t)primitive | (uint64_t)node->dtype << 8 | (uint64_t)!node->stored << 15 |
              (uint64_t)roles << 16 | (uint64_t)(node->flags & KN_NODE_RECOMPUTED) << 24 |
              (uint64_t)shape->count << 32;
    if (!kn_node_is_elementwise(node) && !node->stored)
        *word++ = (uint64_t)source_count | (uint64_t)attribute_count << 32;
    kn_node *const *sources = kn_node_sources(node);
    for (int i = 0; i < source_count; i += 2) {
        const uint64_t second = i + 1 < source_count ? sources[i + 1]->mark - first_mark : 0;
        *word++ = (sources[i]->mark - first_mark) | second << 32;
    }
    for (int i = 0; i < attribute_count; i++) {
        *word++ = (uint64_t)attributes->items[i];
        if (!is_composite) continue;
        *word++ = (uint64_t)attributes->items[++i];
        i += (int)attributes->items[i];
    }
    structure->count = (size_t)(word - structure->items);
    return true;
}
