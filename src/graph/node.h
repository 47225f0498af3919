/* The lazy graph of one context: reference-counted nodes of 64 bytes, from a pool. */
#ifndef KILN_GRAPH_NODE_H
#define KILN_GRAPH_NODE_H

#include "base/memory.h"
#include "graph/cell.h"
#include "graph/composite.h"
#include "graph/ints.h"
#include "graph/primitive.h"
#include <string.h>

enum kn_node_flag {
    KN_NODE_TAPED = 1,      /* on the open step's tape, so it keeps its sources even once stored */
    KN_NODE_PASSED = 2,     /* a submission has computed it without storing it */
    KN_NODE_RECOMPUTED = 4, /* a copy that backward made of a node of the forward pass */
    KN_NODE_WITHOUT_NAN = 8,
    /* One bit for each loop around it, from the lowest, up to the innermost in which it varies. */
    KN_NODE_LOOP_BITS = 0xF0,
};

#define KN_MAX_LOOP_DEPTH 4

typedef struct kn_node {
    uint8_t primitive, dtype, device, flags;
    uint32_t references;
    uint32_t birth; /* counts up, and wraps */
    uint32_t mark;  /* its index in whichever list is being worked on; see kn_node_index */
    kn_ints *shape;
    kn_ints *attributes; /* may be NULL */
    kn_buffer *stored;
    union {
        struct kn_node *fixed_sources[3];
        struct {
            struct kn_node *first_source;
            union {
                uint64_t words[2];
                kn_cell *cell;   /* of a leaf, if it has one, and of a staged value */
                kn_error *error; /* of a failed node */
            };
        };
        struct {
            struct kn_node **source_list;
            uint32_t listed_sources, output_count;
        };
    };
} kn_node;

typedef KN_VECTOR(kn_node *) kn_node_list;

#define KN_BLOCK_CLASSES 24

typedef struct kn_graph {
    kn_ints_table ints;
    void *free_blocks[KN_BLOCK_CLASSES]; /* of 64 << class bytes: nodes and source lists */
    KN_VECTOR(void *) chunks;
    size_t chunk_bytes, live_nodes;
    uint32_t births;
} kn_graph;

/* A node with one reference, or NULL. It takes a reference to each source, and takes over the
 * caller's to `shape` and `attributes`. */
kn_node *kn_node_new(kn_graph *graph, int primitive, kn_dtype dtype, int device, kn_ints *shape,
                     kn_ints *attributes, kn_node *const *sources, size_t source_count);

/* Frees a node without references, and all that only it held, without recursion. */
void kn_node_destroy(kn_graph *graph, kn_node *node);

/* A stored node lets go of its sources and becomes a leaf. */
void kn_node_cut(kn_graph *graph, kn_node *node);

/* The node becomes a failed one. */
void kn_node_poison(kn_graph *graph, kn_node *node, kn_error *error);

/* Gives back the memory of a large graph once no node lives. */
void kn_graph_shrink(kn_graph *graph);
void kn_graph_free(kn_graph *graph);

static inline kn_node *kn_node_retain(kn_node *node) {
    node->references++;
    return node;
}

static inline void kn_node_release(kn_graph *graph, kn_node *node) {
    if (node && --node->references == 0) kn_node_destroy(graph, node);
}

static inline kn_primitive_form kn_node_form(const kn_node *node) {
    return kn_primitives[node->primitive].form;
}

/* 0 for a node that has one value; else it has one in each trip of a loop that is nested so deep.
 */
static inline int kn_node_loop_depth(const kn_node *node) {
    return __builtin_popcount(node->flags & KN_NODE_LOOP_BITS);
}

/* Whether it is one tensor, which memory could hold. */
bool kn_node_is_storable(const kn_node *node);

static inline bool kn_node_is_elementwise(const kn_node *node) {
    return kn_node_form(node) == KN_FORM_ELEMENTWISE;
}

static inline int kn_node_source_count(const kn_node *node) {
    const int count = kn_primitives[node->primitive].sources;
    return count == KN_ANY_SOURCES ? (int)node->listed_sources : count;
}

static inline kn_node *const *kn_node_sources(const kn_node *node) {
    const bool is_listed = kn_primitives[node->primitive].sources == KN_ANY_SOURCES;
    return is_listed ? node->source_list : node->fixed_sources;
}

/* The variable or kept tensor whose value this node is, or NULL. */
static inline kn_cell *kn_node_cell(const kn_node *node) {
    return node->primitive == KN_LEAF || node->primitive == KN_STAGED ? node->cell : NULL;
}

static inline int64_t kn_node_attribute(const kn_node *node, int index) {
    return node->attributes->items[index];
}

static inline const kn_composite *kn_node_composite(const kn_node *node) {
    const kn_composite *composite;
    memcpy(&composite, node->attributes->items, sizeof(void *));
    return composite;
}

#define KN_MAX_COMPOSITE_ATTRIBUTES                                                                \
    (2 + KN_MAX_COMPOSITE_SETTINGS + KN_MAX_COMPOSITE_OUTPUTS * (2 + KN_MAX_RANK))

/* Writes the attributes of a composite, and returns their number. With no `types`, each output has
 * the node's type and shape. */
int kn_composite_attributes(const kn_composite *definition, const double *settings,
                            int setting_count, const kn_output_type *types, int type_count,
                            int64_t attributes[KN_MAX_COMPOSITE_ATTRIBUTES]);

/* Copies a composite's settings, and returns their number. */
int kn_composite_settings(const kn_node *node, double settings[KN_MAX_COMPOSITE_SETTINGS]);
kn_output_type kn_composite_output(const kn_node *node, int index);

/* Its place in `list`, or -1. Marks need no clearing, since the list confirms them. */
static inline int kn_node_index(const kn_node_list *list, const kn_node *node) {
    return node->mark < list->count && list->items[node->mark] == node ? (int)node->mark : -1;
}

static inline bool kn_node_enlist(kn_node_list *list, kn_node *node) {
    node->mark = (uint32_t)list->count;
    if (list->count == list->capacity &&
        !kn_grow(&list->items, &list->capacity, list->count + 1, sizeof(kn_node *))) {
        return false;
    }
    list->items[list->count++] = node;
    return true;
}

/* The op that records such a node alone; one that is composed of several has another name. */
void kn_node_name(const kn_node *node, char *text, size_t capacity);

/* Whether a live handle may leave it pending. */
bool kn_node_is_cheap(const kn_node *node);

typedef struct kn_walk_frame {
    kn_node *node;
    int next_source;
} kn_walk_frame;

typedef KN_VECTOR(kn_walk_frame) kn_walk_stack;

/* Appends what `root` needs and `list` lacks, sources first, stopping at stored nodes.
 * Fails with the error of a failed node on the way. */
kn_status kn_graph_walk(kn_node *root, kn_node_list *list, kn_walk_stack *stack);

#endif
