/* Makes symbols: from the numbers of the nodes, and from arithmetic on other symbols. */
#include "compile/template/trace.h"

KN_THREAD_LOCAL kn_size_trace *kn_open_size_trace;

void kn_abandon_size_trace(void) {
    if (kn_open_size_trace) kn_open_size_trace->is_abandoned = true;
}

static int64_t resolved(kn_size_trace *trace, int64_t symbol) {
    const size_t fact = kn_fact_of(symbol);
    if (fact < trace->results.count) return trace->results.items[fact];
    /* It went past these functions, or memory ran out. */
    trace->is_abandoned |= !kn_size_is_fixed(symbol);
    return symbol;
}

void kn_resolve_symbols(void *unused, int64_t *sizes, int count) {
    (void)unused;
    for (int i = 0; i < count; i++) sizes[i] = resolved(kn_open_size_trace, sizes[i]);
}

static int64_t add_fact(kn_size_trace *trace, kn_size_op op, int64_t a, int64_t b, int64_t result) {
    const uint64_t words[KN_FACT_WORDS] = {op, (uint64_t)a, (uint64_t)b};
    const int fact = KN_RESERVE(trace->results, trace->results.count + 1)
                         ? kn_word_table_intern(&trace->facts, words, KN_FACT_WORDS, NULL)
                         : -1;
    trace->is_abandoned |= fact < 0;
    if (fact < 0) return result;
    if ((size_t)fact == trace->results.count) trace->results.items[trace->results.count++] = result;
    return kn_size_is_fixed(result) ? result : (result < 0 ? -1 : 1) * (KN_FIRST_SYMBOL + fact);
}

int64_t kn_trace_size_op(kn_size_op op, int64_t a, int64_t b) {
    kn_size_trace *trace = kn_open_size_trace;
    if (op == KN_SIZE_LITERAL) return add_fact(trace, op, a, 0, a);
    const int64_t result = kn_apply_size_op(op, resolved(trace, a), resolved(trace, b));
    const bool commutes = op == KN_SIZE_TIMES || op == KN_SIZE_PLUS || op == KN_SIZE_EQUAL;
    return commutes && b < a ? add_fact(trace, op, b, a, result)
                             : add_fact(trace, op, a, b, result);
}

int64_t kn_size_product(const int64_t *sizes, int count) {
    int64_t product = 1;
    for (int i = 0; i < count; i++) product = kn_size_times(product, sizes[i]);
    return product;
}

/* Where they differ, one difference is all that an instance has to keep. */
bool kn_sizes_equal(const int64_t *a, const int64_t *b, int count) {
    int differing = -1;
    for (int i = 0; i < count; i++) {
        if (a[i] == b[i]) continue;
        kn_size_trace *trace = kn_open_size_trace;
        if (!trace || kn_size_is_fixed(a[i]) || kn_size_is_fixed(b[i])) return false;
        if (differing < 0 && resolved(trace, a[i]) != resolved(trace, b[i])) differing = i;
    }
    if (differing >= 0) return kn_size_equal(a[differing], b[differing]);
    for (int i = 0; i < count; i++) kn_size_equal(a[i], b[i]);
    return true;
}

void kn_trace_distinct(const uint64_t *kind, size_t kind_words, const int64_t *sizes, int count) {
    kn_size_trace *trace = kn_open_size_trace;
    trace->is_abandoned |= !kn_distinct_sets_add(&trace->distinct, kind, kind_words, sizes, count);
}

/* NULL if numbers are to stay as they are. */
static const uint32_t *places_of(const kn_node *node) {
    const kn_size_trace *trace = kn_open_size_trace;
    return trace && !trace->is_abandoned ? kn_traced_places(trace, node) : NULL;
}

static int64_t given(size_t place) {
    kn_size_trace *trace = kn_open_size_trace;
    const int64_t number = (int64_t)trace->given.items[place];
    return kn_size_is_fixed(number) ? number
                                    : add_fact(trace, KN_SIZE_GIVEN, (int64_t)place, 0, number);
}

kn_shape kn_symbolic_shape(const kn_node *node) {
    const uint32_t *places = places_of(node);
    kn_shape shape = kn_ints_shape(node->shape);
    for (int i = 0; places && i < shape.rank; i++) shape.dims[i] = given(places[0] + (size_t)i);
    return shape;
}

int64_t kn_symbolic_word(const kn_node *node) {
    const uint32_t *places = places_of(node);
    /* The request's own words are fixed only to bind ranges of oversize tensors. */
    if (places && kn_open_size_trace->place.graph) return given(places[1]);
    kn_abandon_size_trace();
    return (int64_t)node->words[0];
}

int kn_symbolic_settings(const kn_node *composite, double *settings) {
    const uint32_t *places = places_of(composite);
    const int count = kn_composite_settings(composite, settings);
    for (int i = 0; places && i < count; i++)
        memcpy(&settings[i], &(int64_t){given(places[1] + (size_t)i)}, sizeof *settings);
    return count;
}

kn_output_type kn_symbolic_output(const kn_node *composite, int index) {
    const uint32_t *places = places_of(composite);
    kn_output_type type = kn_composite_output(composite, index);
    if (!places) return type;
    const int64_t settings = kn_node_attribute(composite, 1);
    if (composite->attributes->count == 2 + settings)
        return (kn_output_type){type.dtype, kn_symbolic_shape(composite)};
    size_t place = places[1] + (size_t)settings;
    for (int i = 0; i < index; i++) place += (size_t)kn_composite_output(composite, i).shape.rank;
    for (int i = 0; i < type.shape.rank; i++) type.shape.dims[i] = given(place + (size_t)i);
    return type;
}
