/* Runs the links of a chain (interpreter/chain.h), for the ops that elementwise.h lists. */
#ifndef KILN_BACKEND_CPU_MICRO_CHAIN_H
#define KILN_BACKEND_CPU_MICRO_CHAIN_H

#include "backend/cpu/micro/elementwise.h"

/* Half of the registers. */
#define CHAIN_VECTORS (4 * PANEL_VECTORS)

#define EACH_LINKABLE(ITEM)                                                                        \
    CHEAP_UNARY_OPS(ITEM)                                                                          \
    CHEAP_BINARY_OPS(ITEM) WIDENINGS(ITEM) NARROWINGS(ITEM) ITEM(word_select, )

#define FUNCTION_OF(name, ...) name,
#define NUMBER_OF(name, ...) name##_link,

static kn_step_function *const linkable[] = {EACH_LINKABLE(FUNCTION_OF) NULL};
enum { EACH_LINKABLE(NUMBER_OF) LINKABLE_COUNT };

_Static_assert(KN_FIRST_LINKED_OP + 4 * LINKABLE_COUNT <= UINT8_MAX, "a code is a byte");

#define CODE(name) (KN_FIRST_LINKED_OP + 4 * name##_link)
#define EACH_VECTOR UNROLLED for (int64_t i = 0; i < vectors; i++)

/* Vector i of an operand that may or may not repeat. */
#define EITHER(link, at)                                                                           \
    (((const ints *)((at) + i / BLOCK_VECTORS * (link)->advance))[i % BLOCK_VECTORS])

#define LINK_CASE(code, type, expression, first, second)                                           \
    case code: {                                                                                   \
        const ints same = *(const ints *)at;                                                       \
        (void)same;                                                                                \
        EACH_VECTOR {                                                                              \
            const type a = (type)(first), b = (type)(second);                                      \
            (void)b;                                                                               \
            held[i] = (ints)(expression);                                                          \
        }                                                                                          \
        break;                                                                                     \
    }

#define UNARY_CASE(name, type, expression)                                                         \
    case CODE(name):                                                                               \
        EACH_VECTOR {                                                                              \
            const type a = (type)held[i];                                                          \
            held[i] = (ints)(expression);                                                          \
        }                                                                                          \
        break;

#define BINARY_CASES(name, type, expression)                                                       \
    LINK_CASE(CODE(name), type, expression, held[i], ((const ints *)at)[i])                        \
    LINK_CASE(CODE(name) + KN_LINK_REPEATS, type, expression, held[i], same)                       \
    LINK_CASE(CODE(name) + KN_LINK_REVERSED, type, expression, ((const ints *)at)[i], held[i])     \
    LINK_CASE(CODE(name) + KN_LINK_REVERSED + KN_LINK_REPEATS, type, expression, same, held[i])

#define WIDENING_CASES(name, type, load)                                                           \
    case CODE(name): EACH_VECTOR held[i] = (ints)load((const type *)at + i * LANES); break;        \
    case CODE(name) + KN_LINK_REPEATS:                                                             \
        EACH_VECTOR held[i] = (ints)load((const type *)at);                                        \
        break;

#define NARROWING_CASE(name, type, store)                                                          \
    case CODE(name): EACH_VECTOR store((type *)at + i * LANES, (floats)held[i]); break;

/* Runs all links on `vectors` vectors, from the start of this block on. */
INLINE void run_links(const kn_link *link, int64_t block, const int vectors) {
    ints held[CHAIN_VECTORS] = {0};
    for (;; link++) {
        char *at = link->at + block * link->advance;
        switch (link->code) {
            CHEAP_UNARY_OPS(UNARY_CASE)
            CHEAP_BINARY_OPS(BINARY_CASES)
            WIDENINGS(WIDENING_CASES)
            NARROWINGS(NARROWING_CASE)
        case CODE(word_select):
        case CODE(word_select) + KN_LINK_REPEATS: {
            const char *other = link[1].at + block * link[1].advance;
            EACH_VECTOR held[i] = pick_ints(held[i], EITHER(link, at), EITHER(link + 1, other));
            link++;
            break;
        }
        case KN_LINK_LOAD: EACH_VECTOR held[i] = ((const ints *)at)[i]; break;
        case KN_LINK_LOAD + KN_LINK_REPEATS: EACH_VECTOR held[i] = *(const ints *)at; break;
        case KN_LINK_STORE: EACH_VECTOR((ints *)at)[i] = held[i]; break;
        case KN_LINK_PREFETCH:
            UNROLLED for (int i = 0; i < 4 * LANES * vectors; i += KN_ALIGNMENT) prefetch(at, i);
            break;
        case KN_LINK_END: return;
        default: __builtin_unreachable();
        }
    }
}

/* Runs from `block` on while so many vectors are left, and returns where that ends. */
INLINE int64_t run_blocks(const kn_link *links, int64_t block, int64_t blocks, const int vectors) {
    const int64_t at_once = vectors / BLOCK_VECTORS;
    for (; block + at_once <= blocks; block += at_once) run_links(links, block, vectors);
    return block;
}

static void run_chain(const kn_link *links, int64_t blocks) {
    int64_t block = 0;
    if (CHAIN_VECTORS > BLOCK_VECTORS) block = run_blocks(links, block, blocks, CHAIN_VECTORS);
    if (CHAIN_VECTORS / 2 > BLOCK_VECTORS)
        block = run_blocks(links, block, blocks, CHAIN_VECTORS / 2);
    run_blocks(links, block, blocks, BLOCK_VECTORS);
}

#endif
