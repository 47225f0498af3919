/* The compiler's form of a computation: values with a layout, and views that address them.
 *
 * Every value but a view is dense in its own order of axes. Two values are *aligned* when a
 * position in one's memory is the same position in the other's; aligned values can share a loop.
 * Functions that return a value give NULL on failure, and pass a NULL operand on. */
#ifndef KILN_COMPILE_VALUE_H
#define KILN_COMPILE_VALUE_H

#include "compile/slot_packing.h"
#include "compile/template/sizes.h"

typedef enum kn_value_kind {
    KN_VALUE_EMPTY,
    KN_VALUE_INPUT,
    KN_VALUE_GENERATOR, /* constant, parameter, iota or random: a function of its address */
    KN_VALUE_VIEW,
    KN_VALUE_MAP, /* an elementwise op, a copy (a cast to the same type) or a gather */
    KN_VALUE_REDUCE,
    KN_VALUE_PRODUCT, /* matmul or convolution */
    KN_VALUE_SCATTER,
    KN_VALUE_WRITE,  /* stores its operand in its slice of a concatenation */
    KN_VALUE_CONCAT, /* also a loop's state, and what it stacks */
    KN_VALUE_CLAIM,  /* a back end's own kernel; only its outputs are stored */
    KN_VALUE_OUTPUT
} kn_value_kind;

/* How much a value's layout matters to the values computed from it; the larger wins. */
typedef enum kn_preference {
    KN_PREFERS_NOTHING,
    KN_PREFERS_AS_STORED,
    KN_PREFERS_AS_MATMUL,
    KN_PREFERS_AS_CONV
} kn_preference;

typedef struct kn_order {
    uint8_t axes[KN_MAX_RANK]; /* outermost first */
} kn_order;

/* An axis has no part if its size is 1, and several if a reshape merged axes that are apart. */
typedef struct kn_view {
    int64_t size[KN_MAX_PARTS], stride[KN_MAX_PARTS];
    int64_t offset;
    uint8_t axis[KN_MAX_PARTS];
    int32_t part_count, offset_parameter, guarded;
} kn_view;

typedef struct kn_value kn_value;
typedef KN_VECTOR(kn_value *) kn_value_list;

/* Four operands and a NULL; 32-bit pointers take one more to fill the last word. */
#define KN_OPERAND_SLOTS (sizeof(kn_value *) == 4 ? 6 : 5)

/* What a value computes. Equal definitions are one value, and are compared as bytes, so the
 * struct has no padding. */
typedef struct kn_definition {
    int32_t kind, op, dtype, rank; /* op: a kn_op, or a product's kn_kernel_kind */
    int64_t dims[KN_MAX_RANK];
    union {
        uint64_t constant_bits;
        int parameter;         /* of a KN_OP_PARAMETER, or the first of a KN_OP_RANDOM's two */
        int input;             /* of an input: its number in the request */
        int output;            /* of a claim's output: which one */
        int axis;              /* of a scatter or a concatenation */
        kn_layout copy_layout; /* keeps apart the copies of one value in different orders */
        bool refuses_tf32;     /* of a matmul */
        int owner;             /* of a view: see kn_view_expand_for; else 0 */
    };
    union {
        kn_view view; /* of operand 0; of a write, its slice of `whole` */
        kn_reduction_shape reduction;
        int64_t conv[KN_CONV_ATTRIBUTE_COUNT];
        bool is_distinct; /* of a scatter */
        struct {
            kn_grouping grouped; /* of a matmul, whose third operand is then the groups' ends */
            int quantized_bits;  /* of one whose third is the scales; any other's are zero points */
        };
        struct {
            int64_t index_stride, index_limit;
        };
    };
    kn_value *operands[KN_OPERAND_SLOTS]; /* NULL after the last */
} kn_definition;

/* A scatter's operands. Only a sorted one has an order. */
enum { KN_SCATTER_BASE, KN_SCATTER_INDEX, KN_SCATTER_SOURCE, KN_SCATTER_ORDER };

typedef struct kn_claimed {
    kn_claim claim;
    kn_value *inputs[KN_MAX_COMPOSITE_INPUTS + 1]; /* NULL after the last */
    kn_value *outputs[KN_MAX_COMPOSITE_OUTPUTS];
} kn_claimed;

/* A value that changes from trip to trip belongs to a loop; all else is computed before it. */
typedef struct kn_value_loop {
    struct kn_value_loop *parent; /* NULL for an outermost one */
    int depth, counter;
    int64_t trips;
    kn_value_list next_values; /* of its states */
    kn_value_list roots;       /* with those of the loops inside it */
    int number, first_call, end_call;
} kn_value_loop;

/* A parameter that the program works out: a loop's counter, or an offset. */
typedef struct kn_own_parameter {
    kn_derived_parameter is; /* a counter's `start` is KN_NO_PARAMETER */
    kn_value_loop *loop;
} kn_own_parameter;

/* A kernel at its place in the program, with the plan's numbers for slots and parameters. */
typedef struct kn_placed_kernel {
    kn_kernel kernel;
    kn_value_list values; /* in each of its buffers, until they get slots */
    int slots[KN_MAX_BUFFERS];
    kn_value_loop *loop;
    kn_kernel_origins origins;
} kn_placed_kernel;

typedef KN_VECTOR(kn_placed_kernel) kn_placed_kernels;

struct kn_value {
    kn_definition is;
    int64_t count;
    int number; /* operands have smaller ones */
    kn_value *same_hash;
    int node, origin;    /* `node` is the request's */
    bool is_recomputed;  /* for backward, so it must not merge with its twin of the forward pass */
    kn_value_loop *loop; /* the innermost in which it varies, or NULL */
    kn_value *twin;      /* a loop's state and the memory for its next value name each other */

    kn_order order;
    kn_preference preference;
    bool is_pinned;       /* something relies on its order */
    bool is_uniform;      /* one number, computed from constants and parameters alone */
    kn_value *whole;      /* of a write */
    kn_value_list writes; /* of a concatenation */
    kn_claimed *claimed;
    kn_value *relaid;        /* of an input: a copy in a better layout, for its variable to keep */
    bool inlines_source;     /* of a scatter */
    kn_value *sorting_order; /* of a scatter's keys, for all scatters that have them */

    /* Which values get memory. */
    bool is_needed, is_result, is_commit, is_check;
    bool is_root;      /* computed once, in one kernel; others are inlined into their users */
    bool is_shared;    /* inlined into more than one root */
    bool frees_memory; /* a root so that what it reads can die, so it must not be put off */
    kn_value *owner;
    int last_owner; /* the number of the last value that has it in its expression */
    kn_value *first_held,
        *last_held; /* of the products and the like that only its expression reads */
    int instruction_bound, read_bound; /* of its inlined expression */

    /* Which roots share a kernel. */
    kn_value_list reads, readers;
    struct kn_group *group, *latest_reader;
    bool is_late, is_scheduled;

    /* While a kernel is built. */
    uint32_t emitted_stamp, member_stamp, visit_stamp;
    int instruction, inside_readers;

    /* Where it is stored. */
    int slot, first_kernel, last_kernel;
    bool spans_trips; /* a loop uses it again and again */
};

typedef struct kn_compiler {
    kn_request *request;
    const kn_target *target;
    kn_plan *plan;
    kn_value_list values;
    kn_value **buckets;
    size_t bucket_count;
    int graph_parameters;
    /* Set for a second try: what is oversize is cut even if it might never have been stored. */
    bool cuts_eagerly;
    uint32_t stamp;
    int node, origin;      /* of the node that is being lowered */
    bool recomputes;       /* likewise */
    kn_value_loop *loop;   /* around the decomposition that is being lowered */
    kn_value_list of_node; /* parallel to the request's nodes */
    kn_value_list commits, checks;
    KN_VECTOR(struct kn_group *) groups;
    KN_VECTOR(void *) loops;                /* each a kn_value_loop */
    KN_VECTOR(kn_own_parameter) parameters; /* they follow the graph's */
    kn_placed_kernels kernels;
    kn_memory_needs needs;
} kn_compiler;

/* As KN_PUSH; false when memory ran out. */
bool kn_value_list_push(kn_value_list *list, kn_value *value);

kn_definition kn_define(kn_value_kind kind, int op, kn_dtype dtype, const kn_shape *shape);

/* The value with this definition, made row-major if it is new. Writes, concatenations and
 * claims are always new. `is_new` may be NULL. */
kn_value *kn_value_intern(kn_compiler *compiler, const kn_definition *definition, bool *is_new);

kn_shape kn_value_shape(const kn_value *value);

/* Of two loops of which one is inside the other, or is NULL. */
static inline kn_value_loop *kn_inner_loop(kn_value_loop *a, kn_value_loop *b) {
    return !a || (b && b->depth > a->depth) ? b : a;
}

/* The loop directly inside `outer` (NULL: in no loop) that is or holds `loop`; else NULL. */
kn_value_loop *kn_loop_inside(const kn_value_loop *outer, kn_value_loop *loop);

/* A new parameter, base + start * stride; KN_NO_PARAMETER when memory ran out. */
int kn_derive_parameter(kn_compiler *compiler, int base, int start, int64_t stride);

static inline kn_value *kn_value_base(kn_value *value) {
    return value->is.kind == KN_VALUE_VIEW ? value->is.operands[0] : value;
}

/* NULL after the last. */
static inline kn_value *const *kn_value_operands(const kn_value *value) {
    return value->claimed ? value->claimed->inputs : value->is.operands;
}

/* Whether a kernel gives it its elements, unlike an input, a generator or a view. */
static inline bool kn_kind_is_computed(int kind) {
    return kind != KN_VALUE_EMPTY && kind != KN_VALUE_INPUT && kind != KN_VALUE_GENERATOR &&
           kind != KN_VALUE_VIEW;
}

/* Whether the memory of so many values of this size is worth another kernel. */
bool kn_is_worth_freeing(const kn_value *value, int64_t copies);

/* Whether `read` has many times the elements of `value`, which is made from it. */
bool kn_is_much_larger(const kn_value *read, const kn_value *value);

/* Whether other values' kernels fill its memory. */
static inline bool kn_value_is_passive(const kn_value *value) {
    return value->is.kind == KN_VALUE_CONCAT || value->is.kind == KN_VALUE_OUTPUT;
}

/* Whether a value computes this operand inside its own loop, rather than reading it from memory. */
static inline bool kn_value_inlines(const kn_value *value, int operand) {
    if (value->is.kind == KN_VALUE_MAP) return value->is.op != KN_OP_GATHER || operand == 0;
    if (value->is.kind == KN_VALUE_SCATTER)
        return operand == KN_SCATTER_SOURCE && value->inlines_source;
    return value->is.kind == KN_VALUE_REDUCE || value->is.kind == KN_VALUE_WRITE;
}

/* One number in every element: these bits, or those that a run passes in this parameter. */
kn_value *kn_value_constant(kn_compiler *compiler, uint64_t bits, kn_dtype dtype,
                            const kn_shape *shape);
kn_value *kn_value_parameter(kn_compiler *compiler, int parameter, kn_dtype dtype,
                             const kn_shape *shape);

/* An elementwise op on operands that broadcast to `shape`. `operands` ends with NULL. */
kn_value *kn_value_map(kn_compiler *compiler, kn_op op, kn_dtype dtype, const kn_shape *shape,
                       kn_value *const *operands);
kn_value *kn_value_cast(kn_compiler *compiler, kn_value *value, kn_dtype dtype);

/* A dense copy in this order. */
kn_value *kn_value_copy(kn_compiler *compiler, kn_value *value, kn_order order);

/* The same value, addressing something that can be stored: a generator is written out. */
kn_value *kn_value_in_memory(kn_compiler *compiler, kn_value *value);

#endif
