/* A description of nodes in two parts: their structure, and the numbers that change with sizes.
 * Equal keys give equal plans, and keys of equal structure may share a template. */
#ifndef KILN_GRAPH_KEY_H
#define KILN_GRAPH_KEY_H

#include "base/word_table.h"
#include "graph/node.h"

/* A shape or a composite's attributes, and where its numbers are. */
typedef struct kn_described_list {
    const kn_ints *list;
    uint32_t first_number, count;
} kn_described_list;

/* A zeroed one is empty. */
typedef struct kn_graph_key {
    kn_words structure;
    kn_words numbers;                   /* sizes, and the bits of composites' settings */
    KN_VECTOR(kn_described_list) lists; /* by their marks, so that describing one once is enough */
    /* The mark of each node's shape, and then of a composite's attributes. They are no part of the
     * structure, since shapes may be equal by chance. */
    KN_VECTOR(uint32_t) mentions;
} kn_graph_key;

void kn_graph_key_clear(kn_graph_key *key);
void kn_graph_key_free(kn_graph_key *key);

/* Describes a node, but not its words; a stored one as a leaf. Sources are named by their marks,
 * counted from `first_mark`. `roles` are up to 8 bits of the caller's. False when memory ran out.
 */
bool kn_graph_key_add(kn_graph_key *key, const kn_node *node, uint32_t first_mark, unsigned roles);

/* Mentions the words of a node that has some, as a list of their own. */
bool kn_graph_key_add_words(kn_graph_key *key, const kn_node *node);

#endif
