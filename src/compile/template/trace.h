/* All that one compile learned from sizes: the decompositions that it ran, its arithmetic and
 * tests, and the back end's answers. Sizes for which all of it comes out alike have the same plan
 * but for its numbers. */
#ifndef KILN_COMPILE_TEMPLATE_TRACE_H
#define KILN_COMPILE_TEMPLATE_TRACE_H

#include "compile/expansion.h"
#include "compile/template/distinct.h"
#include "compile/template/sizes.h"

/* The request, which comes first; or one decomposition, for all composites of a parent that have
 * the same attributes and shapes. */
typedef struct kn_traced_graph {
    int parent, last_child;
    uint32_t position; /* of such a composite among the parent's nodes */
    size_t first_number, number_count;
    kn_words signature, structure;
    size_t mention_count;
    uint32_t *places;         /* for each mention of its key: where in `given` its numbers begin */
    uint32_t *first_mentions; /* for each node, while the trace is written */
} kn_traced_graph;

typedef struct kn_traced_offer {
    kn_claim claim;
    bool is_taken;
} kn_traced_offer;

enum { KN_FACT_OP, KN_FACT_FIRST, KN_FACT_SECOND, KN_FACT_WORDS };

/* The graph that is being lowered, and the mark of its first node. */
typedef struct kn_trace_place {
    int graph;
    uint32_t first_mark;
} kn_trace_place;

/* A zeroed one is empty. */
typedef struct kn_size_trace {
    KN_VECTOR(kn_traced_graph) graphs; /* parents first */
    kn_words given;                    /* the numbers of their keys */
    kn_word_table facts;               /* operands first */
    KN_VECTOR(int64_t) results;        /* of the facts */
    KN_VECTOR(kn_traced_offer) offers;
    kn_distinct_sets distinct;
    bool is_abandoned; /* also when memory ran out */

    /* While it is written. */
    kn_trace_place place;
    kn_word_table known_graphs, known_offers;
    kn_words scratch;
    kn_graph_key key;
} kn_size_trace;

/* Between these the trace is this thread's open one. Shapes share their symbols if they are equal
 * in the request, and shared them in each of the `earlier` ones of its structure. */
void kn_size_trace_begin(kn_size_trace *trace, const kn_request *request,
                         const kn_traced_graph *const *earlier, int earlier_count);
void kn_size_trace_end(kn_size_trace *trace);

void kn_size_trace_free(kn_size_trace *trace);
size_t kn_size_trace_bytes(const kn_size_trace *trace);

#define KN_FIRST_SYMBOL ((int64_t)1 << 62)

/* The fact that a symbol names; SIZE_MAX or another number that is too large for any other. */
static inline size_t kn_fact_of(int64_t symbol) {
    const uint64_t magnitude = symbol < 0 ? 0 - (uint64_t)symbol : (uint64_t)symbol;
    return kn_clamp_to_size(magnitude - KN_FIRST_SYMBOL);
}

static inline int64_t kn_number_for(const int64_t *results, int64_t symbol) {
    return kn_size_is_fixed(symbol) ? symbol : results[kn_fact_of(symbol)];
}

/* Of a node that is being lowered: the place of its shape, then of its attributes or its words. */
static inline const uint32_t *kn_traced_places(const kn_size_trace *trace, const kn_node *node) {
    const kn_traced_graph *graph = &trace->graphs.items[trace->place.graph];
    return graph->places + graph->first_mentions[node->mark - trace->place.first_mark];
}

/* What a decomposition depends on. False when memory ran out, as with the next. */
bool kn_write_signature(const kn_node *composite, kn_words *signature);

/* `first_mentions` may be NULL, and else gets an entry for each node. */
bool kn_describe_expansion(const kn_request *request, const kn_open_expansion *open,
                           kn_graph_key *key, uint32_t *first_mentions);

/* These do nothing unless a trace is open. The first returns what the second takes. */
kn_trace_place kn_trace_enter_expansion(const kn_request *request, const kn_node *composite,
                                        const kn_open_expansion *open);
void kn_trace_leave_expansion(kn_trace_place outer);

/* Asks the back end about a claim whose numbers may be symbols. */
bool kn_offer_claim(const kn_target *target, const kn_claim *claim);

#endif
