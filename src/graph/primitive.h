/* The primitives that a graph is made of. */
#ifndef KILN_GRAPH_PRIMITIVE_H
#define KILN_GRAPH_PRIMITIVE_H

#include "kernel/kernel.h"

/* Below KN_LEAF, a primitive is the elementwise kn_op of that number; its sources broadcast.
 * "a0, a1" are the node's attributes, and "w0, w1" its words, which may change from run to run
 * without a new plan. */
typedef enum kn_primitive {
    KN_LEAF = KN_OP_SELECT + 1, /* a stored value, or a variable that is read at submission */
    KN_FAILED,
    KN_SCALAR, /* every element has the bits w0 */
    KN_IOTA,   /* 0, 1, 2 ... along its one axis */
    KN_RANDOM, /* u32 words of seed w0 and draw w1 */
    KN_IDENTITY,
    KN_STAGED,  /* the source, as the next value of a variable */
    KN_CHECKED, /* source 0; fails if the i32 source 1 is not KN_NO_BAD_INDEX. a: the message */
    KN_RESHAPE,
    KN_PERMUTE, /* a: the axes */
    KN_EXPAND,
    KN_SLICE,        /* along a0, from w0, in steps of a1 */
    KN_PADDED_SLICE, /* a slice that may overhang; what lies outside is undefined */
    KN_CONCAT,       /* along a0 */
    KN_REDUCE,       /* with the kn_op a0, over the axes whose size becomes 1 */
    KN_GATHER,  /* (data, index) along a0; the other sizes are equal. a1: no lane repeats an index.
                 */
    KN_SCATTER, /* (base, index, source) along a0, combined with the kn_op a1; a2: as a gather's a1
                 */
    KN_MATMUL,  /* a0, a1: whether each source is transposed; a2: no TF32. Batches broadcast. */
    KN_CONV,    /* (input, weight); a: kn_conv_attribute */
    KN_CONV_INPUT_GRADIENT,  /* (output, weight) */
    KN_CONV_WEIGHT_GRADIENT, /* (output, input) */
    KN_TRANSFER,             /* a stored copy of the source, which is on another device */
    KN_COMPOSITE,            /* a0: its kn_composite; the rest are its own */
    KN_OUTPUT,               /* output a0 of a composite that has several */
    /* Loops; ops/sequence/loop.h records them. `loop` and `end` are not tensors. */
    KN_LOOP,       /* (the loop around it, if any); its one size is the number of trips */
    KN_LOOP_STATE, /* (loop, first value): what a trip gets from the one before */
    KN_LOOP_ITEM,  /* (loop, sequence): the trip's slice along a0, from the far end if a1 */
    KN_LOOP_SAVED, /* source 0, which was saved from a value that source 1 would compute again */
    KN_LOOP_END,   /* (loop, a0 pairs of a state and its next value, then values to stack) */
    KN_LOOP_STACK, /* (end, value): of all trips, along a new axis a0, from the far end if a1 */
    KN_LOOP_LAST,  /* (end): state a0 after the last trip */
    KN_GRADIENTS,  /* not a tensor: pairs of variable and gradient */
    KN_PRIMITIVE_COUNT
} kn_primitive;

typedef enum kn_conv_attribute {
    KN_CONV_STRIDE = 0,
    KN_CONV_PADDING = 3,
    KN_CONV_DILATION = 6,
    KN_CONV_GROUPS = 9,
    KN_CONV_ATTRIBUTE_COUNT = 10
} kn_conv_attribute;

#define KN_NO_BAD_INDEX INT32_MIN
#define KN_ANY_SOURCES (-1)

/* What it takes to get a node's elements. */
typedef enum kn_primitive_form {
    KN_FORM_SOURCE,      /* nothing: they are stored or generated, or there are none */
    KN_FORM_ELEMENTWISE, /* a kn_op on its sources' elements */
    KN_FORM_ALIAS,       /* they are the first source's */
    KN_FORM_VIEW,        /* the source's, at other addresses */
    KN_FORM_KERNEL       /* a kernel or a copy of its own */
} kn_primitive_form;

typedef struct kn_primitive_row {
    kn_primitive_form form;
    int16_t sources, words;
    bool is_cheap;    /* need not be stored for a live handle, since it can be computed again */
    const char *name; /* of the op that records it; NULL for elementwise ones */
} kn_primitive_row;

extern const kn_primitive_row kn_primitives[KN_PRIMITIVE_COUNT];

#endif
