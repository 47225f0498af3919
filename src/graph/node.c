/* Allocating nodes from a context's pool, freeing them without recursion, and sorting a graph
 * topologically. */
#include "graph/node.h"

#include <stdio.h>

#define BLOCK_BYTES 64
#define CHUNK_BYTES (256 * (size_t)BLOCK_BYTES)
#define KEPT_CHUNK_BYTES ((size_t)16 << 20)

_Static_assert(sizeof(kn_node) <= BLOCK_BYTES, "a node fills one cache line at most");

static int class_of_list(size_t count) {
    int size_class = 0;
    while (((size_t)BLOCK_BYTES << size_class) < count * sizeof(kn_node *)) size_class++;
    return size_class;
}

static void give_block(kn_graph *graph, void *block, int size_class) {
    memcpy(block, &graph->free_blocks[size_class], sizeof(void *));
    graph->free_blocks[size_class] = block;
}

static bool add_chunk(kn_graph *graph, int size_class) {
    const size_t block_bytes = (size_t)BLOCK_BYTES << size_class;
    const size_t bytes = KN_MAX(block_bytes, CHUNK_BYTES);
    if (!KN_RESERVE(graph->chunks, graph->chunks.count + 1)) return false;
    char *chunk = kn_alloc_aligned(bytes);
    if (!chunk) return false;
    graph->chunks.items[graph->chunks.count++] = chunk;
    graph->chunk_bytes += bytes;
    for (size_t end = bytes; end; end -= block_bytes) {
        give_block(graph, chunk + end - block_bytes, size_class);
    }
    return true;
}

static void *take_block(kn_graph *graph, int size_class) {
    if (size_class >= KN_BLOCK_CLASSES) {
        kn_fail(KN_ERROR_UNSUPPORTED, "an op has too many inputs");
        return NULL;
    }
    if (!graph->free_blocks[size_class] && !add_chunk(graph, size_class)) return NULL;
    void *block = graph->free_blocks[size_class];
    memcpy(&graph->free_blocks[size_class], block, sizeof(void *));
    /* The list is scattered, and a large model's weights have pushed it out of the caches. */
    __builtin_prefetch(graph->free_blocks[size_class], 1);
    return block;
}

static uint8_t loop_bits(int primitive, unsigned of_sources) {
    if (primitive == KN_LOOP) of_sources = of_sources << 1 | 0x10U;
    if (primitive == KN_LOOP_END) of_sources >>= 1;
    return (uint8_t)(of_sources & KN_NODE_LOOP_BITS);
}

kn_node *kn_node_new(kn_graph *graph, int primitive, kn_dtype dtype, int device, kn_ints *shape,
                     kn_ints *attributes, kn_node *const *sources, size_t source_count) {
    const bool is_listed = kn_primitives[primitive].sources == KN_ANY_SOURCES;
    kn_node *node = take_block(graph, 0);
    kn_node **list = node && is_listed ? take_block(graph, class_of_list(source_count)) : NULL;
    if (!node || (is_listed && !list)) {
        if (node) give_block(graph, node, 0);
        if (shape) shape->references--;
        if (attributes) attributes->references--;
        return NULL;
    }
    *node = (kn_node){.primitive = (uint8_t)primitive,
                      .dtype = (uint8_t)dtype,
                      .device = (uint8_t)device,
                      .references = 1,
                      .birth = graph->births++,
                      .shape = shape,
                      .attributes = attributes};
    if (is_listed) {
        node->source_list = list;
        node->listed_sources = (uint32_t)source_count;
    } else {
        list = node->fixed_sources;
    }
    unsigned flags = 0;
    for (size_t i = 0; i < source_count; i++) {
        list[i] = kn_node_retain(sources[i]);
        flags |= sources[i]->flags;
    }
    if (primitive == KN_LOOP_STACK) flags = sources[0]->flags;
    node->flags = loop_bits(primitive, flags & KN_NODE_LOOP_BITS);
    graph->live_nodes++;
    return node;
}

/* Dead nodes wait in a list that runs through their `stored` field. */
static kn_node *join_dead(kn_node *node, kn_node *dead) {
    kn_buffer_release(node->stored);
    node->stored = (kn_buffer *)(void *)dead;
    return node;
}

/* Releases all that makes the node its primitive. Returns the longer list of dead nodes. */
static kn_node *strip(kn_graph *graph, kn_node *node, kn_node *dead) {
    kn_node *const *sources = kn_node_sources(node);
    const int count = kn_node_source_count(node);
    for (int i = 0; i < count; i++) {
        if (--sources[i]->references == 0) dead = join_dead(sources[i], dead);
    }
    if (sources != node->fixed_sources) {
        give_block(graph, node->source_list, class_of_list((size_t)count));
    }
    if (node->primitive == KN_FAILED) kn_error_release(node->error);
    if (kn_node_cell(node)) kn_cell_release(node->cell);
    if (node->attributes) node->attributes->references--;
    node->attributes = NULL;
    return dead;
}

static void free_dead(kn_graph *graph, kn_node *dead) {
    while (dead) {
        kn_node *node = dead;
        dead = strip(graph, node, (kn_node *)(void *)node->stored);
        if (node->shape) node->shape->references--;
        give_block(graph, node, 0);
        graph->live_nodes--;
    }
}

void kn_node_destroy(kn_graph *graph, kn_node *node) {
    free_dead(graph, join_dead(node, NULL));
}

void kn_node_cut(kn_graph *graph, kn_node *node) {
    if (node->primitive == KN_LEAF) return;
    kn_cell *cell = kn_node_cell(node) ? kn_cell_retain(node->cell) : NULL;
    free_dead(graph, strip(graph, node, NULL));
    node->primitive = KN_LEAF;
    node->cell = cell;
}

void kn_node_poison(kn_graph *graph, kn_node *node, kn_error *error) {
    kn_error_retain(error);
    free_dead(graph, strip(graph, node, NULL));
    kn_buffer_release(node->stored);
    node->stored = NULL;
    node->primitive = KN_FAILED;
    node->error = error;
}

static void free_chunks(kn_graph *graph) {
    while (graph->chunks.count) kn_free_aligned(graph->chunks.items[--graph->chunks.count]);
    memset(graph->free_blocks, 0, sizeof graph->free_blocks);
    graph->chunk_bytes = 0;
}

void kn_graph_shrink(kn_graph *graph) {
    if (!graph->live_nodes && graph->chunk_bytes > KEPT_CHUNK_BYTES) free_chunks(graph);
}

void kn_graph_free(kn_graph *graph) {
    free_chunks(graph);
    kn_free(graph->chunks.items);
    kn_ints_table_free(&graph->ints);
}

void kn_node_name(const kn_node *node, char *text, size_t capacity) {
    if (node->primitive == KN_OUTPUT) node = node->first_source;
    if (node->primitive == KN_COMPOSITE)
        snprintf(text, capacity, "%s", kn_node_composite(node)->name);
    else if (kn_node_is_elementwise(node))
        snprintf(text, capacity, "kn_%s", kn_op_name((kn_op)node->primitive));
    else
        snprintf(text, capacity, "%s", kn_primitives[node->primitive].name);
}

bool kn_node_is_storable(const kn_node *node) {
    const bool is_tuple = node->primitive == KN_COMPOSITE && node->output_count > 1;
    return !is_tuple && node->primitive != KN_LOOP_END && !(node->flags & KN_NODE_LOOP_BITS);
}

bool kn_node_is_cheap(const kn_node *node) {
    if (!kn_node_is_storable(node)) return true;
    if (node->primitive == KN_OUTPUT) return kn_node_composite(node->first_source)->is_elementwise;
    if (node->primitive == KN_COMPOSITE) return kn_node_composite(node)->is_elementwise;
    return kn_primitives[node->primitive].is_cheap;
}

kn_status kn_graph_walk(kn_node *root, kn_node_list *list, kn_walk_stack *stack) {
    if (kn_node_index(list, root) >= 0) return KN_OK;
    stack->count = 0;
    kn_walk_frame top = {root, 0};
    for (;;) {
        kn_node *node = top.node;
        if (node->primitive == KN_FAILED) return kn_error_raise(node->error);
        if (!node->stored && top.next_source < kn_node_source_count(node)) {
            kn_node *source = kn_node_sources(node)[top.next_source++];
            if (kn_node_index(list, source) >= 0) continue;
            if (!KN_PUSH(*stack, top)) return KN_ERROR_MEMORY;
            top = (kn_walk_frame){source, 0};
            continue;
        }
        if (!kn_node_enlist(list, node)) return KN_ERROR_MEMORY;
        if (!stack->count) return KN_OK;
        top = stack->items[--stack->count];
    }
}
