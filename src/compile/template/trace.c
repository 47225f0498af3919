/* Adds the request, the decompositions and the offers to a trace. A model repeats its layers, so
 * each is kept once. */
#include "compile/template/trace.h"

#include "compile/template/template.h"
#include "kernel/visit.h"

static bool add_node(kn_graph_key *key, const kn_node *node, uint32_t first_mark,
                     uint32_t *first_mentions) {
    if (first_mentions) first_mentions[node->mark - first_mark] = (uint32_t)key->mentions.count;
    return kn_graph_key_add(key, node, first_mark, 0);
}

bool kn_describe_expansion(const kn_request *request, const kn_open_expansion *open,
                           kn_graph_key *key, uint32_t *first_mentions) {
    const uint32_t first = (uint32_t)open->first_node;
    bool fits = true;
    kn_graph_key_clear(key);
    for (size_t i = first; fits && i < request->nodes.count; i++) {
        const kn_node *node = request->nodes.items[i];
        fits = add_node(key, node, first, first_mentions) && kn_graph_key_add_words(key, node);
    }
    for (size_t i = 0; fits && i < KN_MAX_COMPOSITE_OUTPUTS && open->nodes.outputs[i]; i++)
        fits = KN_PUSH(key->structure, open->nodes.outputs[i]->mark - first);
    return fits;
}

static bool add_type(kn_words *words, const kn_node *node) {
    return KN_PUSH(*words, (uint64_t)node->shape->count << 8 | node->dtype) &&
           kn_words_append(words, node->shape->items, (size_t)node->shape->count);
}

bool kn_write_signature(const kn_node *composite, kn_words *signature) {
    const kn_ints *attributes = composite->attributes;
    signature->count = 0;
    bool fits = KN_PUSH(*signature, (uint64_t)attributes->count << 32 | composite->output_count) &&
                kn_words_append(signature, attributes->items, (size_t)attributes->count) &&
                add_type(signature, composite);
    for (uint32_t i = 0; i < composite->listed_sources; i++)
        fits = fits && add_type(signature, composite->source_list[i]);
    return fits;
}

/* NULL when memory ran out. */
static kn_traced_graph *new_graph(kn_size_trace *trace, size_t node_count) {
    if (!KN_PUSH(trace->graphs, (kn_traced_graph){.first_number = trace->given.count})) return NULL;
    kn_traced_graph *graph = &trace->graphs.items[trace->graphs.count - 1];
    graph->first_mentions = kn_alloc(node_count, sizeof *graph->first_mentions);
    return graph->first_mentions ? graph : NULL;
}

/* Adds the numbers of the trace's key, once for all mentions that share their symbols. */
static bool take_numbers(kn_size_trace *trace, kn_traced_graph *graph,
                         const kn_traced_graph *const *earlier, int earlier_count) {
    const kn_graph_key *key = &trace->key;
    kn_word_table classes = {0};
    KN_VECTOR(uint32_t) place_of_class = {0};
    graph->mention_count = key->mentions.count;
    graph->places = kn_alloc(graph->mention_count, sizeof *graph->places);
    bool fits = graph->places != NULL;
    for (size_t i = 0; fits && i < graph->mention_count; i++) {
        const kn_described_list *list = &key->lists.items[key->mentions.items[i]];
        uint64_t likeness[1 + KN_MAX_TEMPLATES] = {key->mentions.items[i]};
        for (int j = 0; j < earlier_count; j++) likeness[1 + j] = earlier[j]->places[i];
        const int number =
            kn_word_table_intern(&classes, likeness, 1 + (size_t)earlier_count, NULL);
        fits =
            number >= 0 && ((size_t)number < place_of_class.count ||
                            (KN_PUSH(place_of_class, (uint32_t)trace->given.count) &&
                             kn_words_append(&trace->given, key->numbers.items + list->first_number,
                                             list->count)));
        if (fits) graph->places[i] = place_of_class.items[number];
    }
    graph->number_count = trace->given.count - graph->first_number;
    kn_word_table_free(&classes);
    kn_free(place_of_class.items);
    return fits;
}

void kn_size_trace_begin(kn_size_trace *trace, const kn_request *request,
                         const kn_traced_graph *const *earlier, int earlier_count) {
    kn_open_size_trace = trace;
    kn_traced_graph *graph = new_graph(trace, request->nodes.count);
    bool fits = graph != NULL;
    for (size_t i = 0; fits && i < request->nodes.count; i++)
        fits = add_node(&trace->key, request->nodes.items[i], 0, graph->first_mentions);
    trace->is_abandoned = !fits || !take_numbers(trace, graph, earlier, earlier_count);
}

void kn_size_trace_end(kn_size_trace *trace) {
    kn_open_size_trace = NULL;
    for (size_t i = 0; i < trace->graphs.count; i++) kn_free(trace->graphs.items[i].first_mentions);
    trace->is_abandoned |= !kn_distinct_sets_finish(&trace->distinct);
    kn_word_table_free(&trace->known_graphs);
    kn_word_table_free(&trace->known_offers);
    kn_free(trace->scratch.items);
    kn_graph_key_free(&trace->key);
}

/* Composites whose numbers share their symbols are equal in each instance too. */
static bool add_places(const kn_size_trace *trace, const kn_node *composite, kn_words *words) {
    const uint32_t *own = kn_traced_places(trace, composite);
    bool fits = KN_APPEND_WORDS(words, trace->place.graph, own[0], own[1]);
    for (uint32_t i = 0; i < composite->listed_sources; i++)
        fits = fits && KN_PUSH(*words, *kn_traced_places(trace, composite->source_list[i]));
    return fits;
}

static int intern_expansion(kn_size_trace *trace, const kn_request *request,
                            const kn_node *composite, const kn_open_expansion *open) {
    kn_words *signature = &trace->scratch;
    bool is_new = false;
    if (!kn_write_signature(composite, signature)) return -1;
    const size_t signature_count = signature->count;
    if (!add_places(trace, composite, signature)) return -1;
    const int known =
        kn_word_table_intern(&trace->known_graphs, signature->items, signature->count, &is_new);
    if (known < 0) return -1;
    if (!is_new) return 1 + known;
    kn_traced_graph *graph = new_graph(trace, request->nodes.count - open->first_node);
    if (!graph) return -1;
    graph->parent = trace->place.graph;
    trace->graphs.items[graph->parent].last_child = 1 + known;
    graph->position = composite->mark - trace->place.first_mark;
    const bool fits = kn_words_append(&graph->signature, signature->items, signature_count) &&
                      kn_describe_expansion(request, open, &trace->key, graph->first_mentions) &&
                      kn_words_append(&graph->structure, trace->key.structure.items,
                                      trace->key.structure.count) &&
                      take_numbers(trace, graph, NULL, 0);
    return fits ? 1 + known : -1;
}

kn_trace_place kn_trace_enter_expansion(const kn_request *request, const kn_node *composite,
                                        const kn_open_expansion *open) {
    kn_size_trace *trace = kn_open_size_trace;
    if (!trace || trace->is_abandoned) return (kn_trace_place){0};
    const kn_trace_place outer = trace->place;
    const int graph = intern_expansion(trace, request, composite, open);
    trace->place = (kn_trace_place){graph, (uint32_t)open->first_node};
    trace->is_abandoned |= graph < 0;
    return outer;
}

void kn_trace_leave_expansion(kn_trace_place outer) {
    if (kn_open_size_trace) kn_open_size_trace->place = outer;
}

static void forget_which_parameter(void *unused, int *parameter, int count) {
    (void)unused, (void)count;
    *parameter = 0;
}

bool kn_offer_claim(const kn_target *target, const kn_claim *claim) {
    kn_size_trace *trace = kn_open_size_trace;
    if (!trace) return target->claims(target->device, claim);
    kn_claim plain = *claim;
    kn_visit_claim_sizes(&plain, kn_resolve_symbols, NULL);
    if (trace->is_abandoned) return false;
    kn_traced_offer offer = {*claim, target->claims(target->device, &plain)};
    kn_visit_claim_parameters(&offer.claim, forget_which_parameter, NULL);
    trace->scratch.count = 0;
    bool is_new = false;
    trace->is_abandoned = !kn_write_claim(&offer.claim, &trace->scratch) ||
                          kn_word_table_intern(&trace->known_offers, trace->scratch.items,
                                               trace->scratch.count, &is_new) < 0 ||
                          (is_new && !KN_PUSH(trace->offers, offer));
    return offer.is_taken;
}

size_t kn_size_trace_bytes(const kn_size_trace *trace) {
    size_t words = trace->given.capacity + trace->results.capacity;
    for (size_t i = 0; i < trace->graphs.count; i++) {
        const kn_traced_graph *graph = &trace->graphs.items[i];
        words += graph->signature.capacity + graph->structure.capacity + graph->mention_count / 2;
    }
    return words * sizeof(uint64_t) + kn_word_table_bytes(&trace->facts) +
           kn_word_table_bytes(&trace->distinct.sets) +
           trace->offers.capacity * sizeof(kn_traced_offer);
}

void kn_size_trace_free(kn_size_trace *trace) {
    for (size_t i = 0; i < trace->graphs.count; i++) {
        kn_free(trace->graphs.items[i].signature.items);
        kn_free(trace->graphs.items[i].structure.items);
        kn_free(trace->graphs.items[i].places);
    }
    kn_word_table_free(&trace->distinct.sets);
    kn_word_table_free(&trace->facts);
    kn_free(trace->graphs.items);
    kn_free(trace->given.items);
    kn_free(trace->results.items);
    kn_free(trace->offers.items);
}
