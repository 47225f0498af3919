/* The compiler's arithmetic on sizes, strides and offsets, and on the bits of constants.
 *
 * While a template is traced, each such number but 0 and 1 is a *symbol*: a huge number with the
 * right sign, which names the fact that it came from. An instance works the facts out again on
 * other sizes. So tests against 0 and 1 are plain C, and all other tests and arithmetic must go
 * through these functions. With no trace open they are plain arithmetic. */
#ifndef KILN_COMPILE_TEMPLATE_SIZES_H
#define KILN_COMPILE_TEMPLATE_SIZES_H

#include "base/threads.h"
#include "graph/node.h"

typedef enum kn_size_op {
    KN_SIZE_GIVEN,   /* the operand is its place among the numbers of the keys */
    KN_SIZE_LITERAL, /* the operand, which no instance changes */
    KN_SIZE_TIMES,
    KN_SIZE_PLUS,
    KN_SIZE_OVER,
    KN_SIZE_EQUAL, /* a test, as are the rest */
    KN_SIZE_LESS,
    KN_SIZE_DIVIDES
} kn_size_op;

/* The trace that this thread's compiler is writing, or NULL. */
extern KN_THREAD_LOCAL struct kn_size_trace *kn_open_size_trace;

int64_t kn_trace_size_op(kn_size_op op, int64_t a, int64_t b);

/* The plan depends on sizes in a way that is not traced, so it must be compiled without a trace. */
void kn_abandon_size_trace(void);

static inline bool kn_size_is_fixed(int64_t size) {
    return size == 0 || size == 1;
}

static inline int64_t kn_apply_size_op(kn_size_op op, int64_t a, int64_t b) {
    switch (op) {
    case KN_SIZE_TIMES: return (int64_t)((uint64_t)a * (uint64_t)b);
    case KN_SIZE_PLUS: return (int64_t)((uint64_t)a + (uint64_t)b);
    case KN_SIZE_OVER: return b ? a / b : 0;
    case KN_SIZE_EQUAL: return a == b;
    case KN_SIZE_LESS: return a < b;
    case KN_SIZE_DIVIDES: return b % a == 0;
    default: return a;
    }
}

/* `is_plain`: the op gives the right result on the symbols themselves. */
static inline int64_t kn_traced(kn_size_op op, int64_t a, int64_t b, bool is_plain) {
    return is_plain || !kn_open_size_trace ? kn_apply_size_op(op, a, b)
                                           : kn_trace_size_op(op, a, b);
}

/* A number of the compiler's, of the device's or of the structure, such as a slice's step. */
static inline int64_t kn_size_literal(int64_t number) {
    return kn_traced(KN_SIZE_LITERAL, number, 0, kn_size_is_fixed(number));
}

static inline int64_t kn_size_times(int64_t a, int64_t b) {
    return kn_traced(KN_SIZE_TIMES, a, b, kn_size_is_fixed(a) || kn_size_is_fixed(b));
}

static inline int64_t kn_size_plus(int64_t a, int64_t b) {
    return kn_traced(KN_SIZE_PLUS, a, b, a == 0 || b == 0);
}

static inline int64_t kn_size_over(int64_t a, int64_t b) {
    return kn_traced(KN_SIZE_OVER, a, b, a == b || a == 0 || b == 1);
}

static inline int64_t kn_size_negated(int64_t size) {
    return kn_size_times(size, kn_size_literal(-1));
}

static inline bool kn_size_equal(int64_t a, int64_t b) {
    return kn_traced(KN_SIZE_EQUAL, a, b, a == b || kn_size_is_fixed(a) || kn_size_is_fixed(b));
}

static inline bool kn_size_less(int64_t a, int64_t b) {
    return kn_traced(KN_SIZE_LESS, a, b, a == b || kn_size_is_fixed(a) || kn_size_is_fixed(b));
}

static inline bool kn_size_divides(int64_t a, int64_t b) {
    return kn_traced(KN_SIZE_DIVIDES, a, b, a == b || a == 1 || kn_size_is_fixed(b));
}

/* No tensor comes near a limit of this many elements, so such a one needs no test. */
#define KN_NO_SIZE_LIMIT ((uint64_t)1 << 59)

static inline bool kn_size_at_most(int64_t size, uint64_t limit) {
    return limit >= KN_NO_SIZE_LIMIT || !kn_size_less(kn_size_literal((int64_t)limit), size);
}

int64_t kn_size_product(const int64_t *sizes, int count);
bool kn_sizes_equal(const int64_t *a, const int64_t *b, int count);

/* Under a trace: in each instance, these sizes must differ from all others of their `kind`. */
void kn_trace_distinct(const uint64_t *kind, size_t kind_words, const int64_t *sizes, int count);

/* A kn_size_visitor that replaces symbols with what they stand for in the open trace. */
void kn_resolve_symbols(void *unused, int64_t *sizes, int count);

/* The numbers of a node that is being lowered: its shape; its first word, if it is of a
 * decomposition; and a composite's settings, whose count it returns, and outputs. */
kn_shape kn_symbolic_shape(const kn_node *node);
int64_t kn_symbolic_word(const kn_node *node);
int kn_symbolic_settings(const kn_node *composite, double *settings);
kn_output_type kn_symbolic_output(const kn_node *composite, int index);

#endif
