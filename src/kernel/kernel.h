/* The description of a kernel: all that a back end learns about the computation.
 *
 * A kernel covers the flat positions 0 .. count - 1. Its instructions are a scalar program in SSA
 * form that runs once for each position; loads and stores turn a position into an address through
 * an access. No kernel is empty, and no buffer has zero elements. */
#ifndef KILN_KERNEL_KERNEL_H
#define KILN_KERNEL_KERNEL_H

#include "kernel/claim.h"

/* Operands of an op have one type, which is the result's unless noted. Integer arithmetic wraps.
 * NaN and infinities follow C's math library unless noted. */
typedef enum kn_op {
    KN_OP_NEG,  /* numbers */
    KN_OP_ABS,  /* numbers */
    KN_OP_SQRT, /* floats, from here to KN_OP_ROUND */
    KN_OP_EXP,
    KN_OP_EXPM1,
    KN_OP_LOG,
    KN_OP_LOG1P,
    KN_OP_SIN,
    KN_OP_COS,
    KN_OP_TANH,
    KN_OP_SIGMOID,
    KN_OP_ERF,
    KN_OP_FLOOR,
    KN_OP_ROUND, /* ties to even */
    KN_OP_CAST, /* from any compute type. To bool: != 0. Float to integer: toward zero; out of range
                   any value, but no trap. Between integers: wraps. */
    KN_OP_ADD,  /* numbers, from here to KN_OP_MIN */
    KN_OP_SUB,
    KN_OP_MUL,
    KN_OP_DIV,  /* integers: toward zero; x / 0 = 0; lowest / -1 = lowest */
    KN_OP_FMOD, /* sign of the dividend; integers: x % 0 = 0; lowest % -1 = 0 */
    KN_OP_POW,  /* integers, negative exponent: 0, except for the bases 1 and -1 */
    KN_OP_MAX,  /* NaN if either is */
    KN_OP_MIN,
    KN_OP_ATAN2, /* floats */
    KN_OP_EQ,    /* numbers to bool, from here to KN_OP_LE */
    KN_OP_NE,
    KN_OP_LT,
    KN_OP_LE,
    KN_OP_AND, /* integers and bool, from here to KN_OP_XOR */
    KN_OP_OR,
    KN_OP_XOR,
    KN_OP_SHL, /* integers. A count below 0 or past the width shifts everything out. */
    KN_OP_SHR,
    KN_OP_SELECT, /* operand 0, a bool, picks operand 1 when true, else operand 2; any type */

    KN_OP_NARROW,    /* operand 0 as the type `narrow_to` would hold it: rounded or wrapped */
    KN_OP_CONSTANT,  /* `bits` */
    KN_OP_PARAMETER, /* the bits in the parameter `parameter` */
    KN_OP_LOAD,      /* buffer[address], widened to the compute type */
    KN_OP_GATHER,    /* buffer[address + clamp(operand 0, 0, index_limit - 1) * index_stride];
                        operand 0 is i32 or i64 */
    KN_OP_IOTA,      /* the address itself, as i32 or i64 */
    KN_OP_RANDOM,    /* u32: word (address % 4) of Philox-4x32-10. Key: low and high half of
                        parameter `parameter`. Counter: low and high half of address / 4, then of
                        parameter `parameter + 1`. */
    KN_OP_PRODUCT,   /* the matmul's or convolution's result at this position */
    KN_OP_REDUCE,    /* operand 0 combined over the reduced extent with `combine` */
    KN_OP_NONE,      /* in no kernel: it marks the steps that a back end adds */
    KN_OP_COUNT
} kn_op;

typedef struct kn_op_row {
    const char *name;
    int8_t operands;
    bool is_elementwise;    /* also a primitive of the graph; the others exist only in kernels */
    bool is_transcendental; /* a polynomial of one operand, so many times as costly as an add */
    bool is_comparison;
    bool is_bitwise;
    bool takes_bool; /* of the ops with two operands */
    bool has_access;
} kn_op_row;

extern const kn_op_row kn_ops[KN_OP_COUNT];

static inline const char *kn_op_name(kn_op op) {
    return kn_ops[op].name;
}

static inline int kn_op_operand_count(kn_op op) {
    return kn_ops[op].operands;
}

#define KN_MAX_PARTS 12
#define KN_NO_PARAMETER (-1)

/* Position to address, in elements: write the position in the mixed radix `size`, outermost digit
 * first, and sum digit * stride, `offset`, and the signed parameter `offset_parameter`. The sizes
 * multiply to the number of positions. Rank is at least 1; strides may be 0 or negative. */
typedef struct kn_access {
    int rank;
    int offset_parameter;
    int64_t offset;
    int64_t size[KN_MAX_PARTS];
    int64_t stride[KN_MAX_PARTS];
    bool guarded; /* A load's address may lie outside its buffer. Such a load must not touch memory
                     outside it, and may give any value. */
} kn_access;

/* Whether the address is the position. */
static inline bool kn_access_is_identity(const kn_access *access) {
    return access->rank == 1 && (access->stride[0] == 1 || access->size[0] == 1) &&
           access->offset == 0 && access->offset_parameter == KN_NO_PARAMETER && !access->guarded;
}

/* From the number of a row, along the last axis, to its first element. */
kn_access kn_claim_tensor_rows(const kn_claim_tensor *tensor);

/* Which positions an instruction runs over. An operand has its user's level or is uniform, except
 * that KN_OP_REDUCE takes a full (or uniform) operand, and in a row kernel a full instruction may
 * take a reduced one: the value of its row. */
typedef enum kn_level {
    KN_LEVEL_UNIFORM, /* the same everywhere: constants, parameters, and ops on these alone */
    KN_LEVEL_FULL,    /* 0 .. count - 1 */
    KN_LEVEL_REDUCED, /* 0 .. outer * inner - 1 */
    /* Only of a store, in a row kernel or an ungrouped matmul of one batch, on a device with a
     * `least_large_count`: for each column, the sum of a full f32 instruction over the rows. */
    KN_LEVEL_COLUMN
} kn_level;

/* Bits of a constant or parameter: a bool is 0 or 1, and a 32-bit type is in the low half. */
typedef struct kn_instruction {
    kn_op op;
    kn_dtype type; /* of the result; always a compute type (kn_compute_dtype) */
    kn_level level;
    int operands[3]; /* earlier instructions */
    int buffer;      /* LOAD, GATHER */
    int access;      /* LOAD, GATHER, IOTA, RANDOM */
    int parameter;
    kn_op combine; /* ADD, MUL, MAX or MIN; never on bool */
    kn_dtype narrow_to;
    uint64_t bits;
    int64_t index_stride, index_limit;
} kn_instruction;

/* Writes a value that its buffer's type holds exactly. No two positions share an address.
 * A buffer that a kernel both loads and stores has identity accesses at the full level only, and
 * the kernel is a map or a row kernel; each position's loads see the old value. */
typedef struct kn_store {
    int value;      /* an instruction of this level, or a uniform one */
    kn_level level; /* not uniform */
    int buffer;
    int access;
} kn_store;

typedef struct kn_kernel_buffer {
    kn_dtype dtype;
    int64_t count;
    bool is_read, is_written;
} kn_kernel_buffer;

/* Position (o * extent + r) * inner + i reduces into o * inner + i. `extent` is at least 2. */
typedef struct kn_reduction_shape {
    int64_t outer, extent, inner;
} kn_reduction_shape;

typedef struct kn_matrix {
    int buffer;
    kn_access batch; /* batch number to the address of the matrix's first element */
    int64_t row_stride, column_stride; /* any values, 0 and negative too */
} kn_matrix;

/* In a grouped matmul each batch is a group, which has the rows or the terms of the sum from the
 * end of the one before it to its own. The ends are i32, dense, and known only on the device. */
typedef enum kn_grouping {
    KN_UNGROUPED,
    KN_GROUPED_ROWS, /* the groups fill one result of [m, n] */
    KN_GROUPED_TERMS
} kn_grouping;

/* a [m, k] by b [k, n]; the result's position is (batch * m + row) * n + column. */
typedef struct kn_matmul_shape {
    int64_t batches, m, n, k;
    kn_matrix a, b;
    bool refuses_tf32;   /* whatever the program allows */
    kn_grouping grouped; /* only on a device that `has_grouped_matmuls` */
    int ends_buffer;
} kn_matmul_shape;

/* One convolution, whichever of its three tensors is computed. Unused spatial axes come first and
 * have size 1. For each axis: input position = output * stride - padding + tap * dilation, and
 * positions outside the input count as zero. Channel counts are totals over the groups.
 *   input   [batch][input size...][input_channels], dense
 *   output  [batch][output size...][output_channels], dense
 *   weight  when read, by `weight_stride` from `weight_offset`; when computed, positions run over
 *           [output_channels][kernel size...][input_channels / groups] */
typedef struct kn_conv_shape {
    int64_t batch, groups, input_channels, output_channels;
    int64_t input_size[3], output_size[3], kernel_size[3];
    int64_t stride[3], padding[3], dilation[3];
    int64_t weight_stride[5]; /* output channel, input channel in its group, three taps */
    int64_t weight_offset;
    int input, output, weight; /* buffers; -1 for the one that is computed */
} kn_conv_shape;

/* The destination is dense, [outer][extent][inner]. It starts as `base`; then for each lane
 * (o, i), for j = 0 .. sources - 1 in order, the source value is combined into the element at
 * clamp(index, 0, extent - 1). `index` and `source` take positions [outer][sources][inner].
 * Base, source and destination have one compute type, which is not bool, or to overwrite also f16
 * or bf16; the index is i32 or i64. The base may be the destination, and then needs no copy.
 *
 * Without a source buffer, its instructions compute the source at each position. A sorted scatter
 * has none. Its index is i32, in range, and dense along j. At the same addresses, the order buffer
 * lists each lane's j by rising index, and equal ones by rising j. It may group an element's
 * sources in any fixed way. */
typedef struct kn_scatter_shape {
    int64_t outer, extent, inner, sources;
    kn_op combine;    /* ADD, MUL, MAX, MIN, or SELECT to overwrite */
    bool is_distinct; /* if the device `has_atomic_scatter`: it overwrites, and no lane repeats an
                         index */
    int base_buffer, index_buffer, destination_buffer;
    int source_buffer, order_buffer; /* at least one of them is -1 */
    int source_instruction;          /* if there is no source buffer */
    kn_access base, index, source;
} kn_scatter_shape;

/* What else it takes to know the elements of a product's operands. All are dense buffers. */
typedef struct kn_encoded_operands {
    /* Zero points to take off i8 and u8 operands: perhaps the left one's, and then perhaps the
     * right one's, which may have one for each column or output channel. A convolution's padding
     * counts as the left one. */
    int zero_count, zeros[2];
    /* If not 0, a matmul of one batch has a dense f32 `a`, and its `b` is the transpose of a
     * kn_quantized: the buffer holds the words, and the strides count integers. */
    int quantized_bits, scales;
} kn_encoded_operands;

typedef enum kn_kernel_kind {
    KN_KERNEL_MAP,
    KN_KERNEL_REDUCE, /* no full instruction uses a reduced one, so the extent may be split */
    KN_KERNEL_ROW,    /* inner is 1, and full instructions use reduced ones */
    KN_KERNEL_MATMUL, /* this and the convolutions: the instructions are the epilogue */
    KN_KERNEL_CONV_FORWARD,
    KN_KERNEL_CONV_INPUT_GRADIENT, /* also transposed convolution */
    KN_KERNEL_CONV_WEIGHT_GRADIENT,
    KN_KERNEL_SCATTER, /* no stores, and instructions only for its source */
    KN_KERNEL_CLAIM,   /* neither */
    KN_KERNEL_KIND_COUNT
} kn_kernel_kind;

typedef struct kn_kernel_kind_row {
    const char *name;
    bool is_product; /* a matmul or a convolution */
    bool is_conv;
} kn_kernel_kind_row;

extern const kn_kernel_kind_row kn_kernel_kinds[KN_KERNEL_KIND_COUNT];

/* Bounds that the compiler keeps for every device. */
#define KN_MAX_INSTRUCTIONS 192
#define KN_MAX_BUFFERS 32
#define KN_MAX_STORES 32
#define KN_MAX_COLUMN_SUMS 4
#define KN_MAX_SUMMED_ROW 4096 /* the extent of a row kernel with column sums */
#define KN_MAX_PARAMETERS (3 * KN_MAX_INSTRUCTIONS + KN_MAX_STORES)

typedef struct kn_kernel {
    kn_kernel_kind kind;
    int64_t count; /* full positions */
    /* Of a matmul's or convolution's operands: f32, f64, or one of the device's `narrow_products`.
     * Sums and the result have its compute type. On a device that `has_encoded_operands` it is that
     * of the left operand, and each has the type of its buffer. */
    kn_dtype product_dtype;
    kn_encoded_operands encoded;
    union {
        kn_reduction_shape reduction;
        kn_matmul_shape matmul;
        kn_conv_shape conv;
        kn_scatter_shape scatter;
        kn_claim *claim;
    };
    kn_instruction *instructions;
    kn_access *accesses;
    kn_store *stores;
    kn_kernel_buffer *buffers; /* Different entries never overlap, unless neither is written. */
    int instruction_count, access_count, store_count, buffer_count;
    int parameter_count; /* each call gives it its own, numbered from 0 */
} kn_kernel;

static inline bool kn_is_product(const kn_kernel *kernel) {
    return kn_kernel_kinds[kernel->kind].is_product;
}

static inline bool kn_is_conv(const kn_kernel *kernel) {
    return kn_kernel_kinds[kernel->kind].is_conv;
}

static inline bool kn_is_sorted_scatter(const kn_kernel *kernel) {
    return kernel->kind == KN_KERNEL_SCATTER && kernel->scatter.order_buffer >= 0;
}

/* How many stores have KN_LEVEL_COLUMN, and how many elements each writes. */
int kn_column_sum_count(const kn_kernel *kernel);

static inline int64_t kn_summed_columns(const kn_kernel *kernel) {
    return kernel->kind == KN_KERNEL_MATMUL ? kernel->matmul.n : kernel->reduction.extent;
}

/* Whether integer atomics can combine sources of this type, in any order with the same result. They
 * serve a destination of up to so many times the elements of the sources. */
bool kn_atomics_can_combine(kn_op combine, kn_dtype dtype);
#define KN_MOST_ATOMIC_SPARSITY 8
#define KN_MOST_ATOMIC_SOURCES (1 << 26)

/* Such as "matmul", or for a claim "attention". */
const char *kn_kernel_kind_name(const kn_kernel *kernel);

/* Its kind and sizes, such as "map 4096, 3 buffers". */
void kn_kernel_describe(const kn_kernel *kernel, char *text, size_t capacity);

/* A copy with arrays of its own. After a failure it must still be freed. */
bool kn_kernel_copy(kn_kernel *copy, const kn_kernel *kernel);
void kn_kernel_free(kn_kernel *kernel);

/* Of the host's memory, with its arrays. */
size_t kn_kernel_bytes(const kn_kernel *kernel);

#endif
