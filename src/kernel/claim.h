/* A composite that a back end may run with a kernel of its own, in place of its decomposition. */
#ifndef KILN_KERNEL_CLAIM_H
#define KILN_KERNEL_CLAIM_H

#include <kiln/base.h>

#define KN_MAX_CLAIM_TENSORS 24
#define KN_MAX_CLAIM_SETTINGS 24

/* Each kind lists its inputs, then its outputs, then its settings. */
typedef enum kn_claim_kind {
    KN_CLAIM_NONE,

    /* x => order (i32, the shape of x); whether it descends, how many are wanted. Along the last
     * axis, `order` lists the positions of a stable sort in which NaN is largest and the two zeros
     * are equal. Only the first that are wanted need be written: at least 1, and perhaps more than
     * there are. */
    KN_CLAIM_SORT,

    /* x => y (the shape and type of x); the kn_op ADD, MUL, MAX or MIN. Along the last axis, y[i]
     * combines x[0] to x[i]. The type is a compute type, and not bool. */
    KN_CLAIM_SCAN,

    /* q [B, H, L, D], k [B, G, S, D], v [B, G, S, E], perhaps bias [B, H, L, S], and with dropout
     * kept (i32) [B, H, L, ceil(S / 32)] => y [B, H, L, E], lse [B, H, L]; the settings from
     * KN_ATTENTION_SCALE on, of which the window and the softcap are 0 for none.
     * Head h uses group h / (H / G). The scores are s + bias, where s is scale * q k', or else
     * softcap * tanh(s / softcap). A row sees the keys of its kn_attention_band.
     * y is their softmax times v, and lse their logsumexp, in the compute type.
     * The bias has the type of q, or its compute type. Dropout zeroes the weight of key j unless
     * bit j % 32 of word j / 32 of `kept` is set, and scales the rest; lse ignores it.
     * A row that sees no key, or only scores of -inf, has y = 0 and lse = +inf. */
    KN_CLAIM_ATTENTION,

    /* q, k, v, y, lse, the gradient of y, perhaps bias, perhaps kept => the gradients of q, k and
     * v; the settings of KN_CLAIM_ATTENTION. */
    KN_CLAIM_ATTENTION_GRADIENT,

    /* from_input [D, B, T, G * H], hidden and cell [D, B, H], weight [D, G * H, H], bias
     * [D, 1, G * H] or a number, is_real (bool) [D, B, T, 1] => hiddens [D, B, T, H], sums
     * [D, B, T, G * H], cells [D, B, T, H]; the kn_recurrence, whether there is padding.
     * One layer of D directions and G gates. An input that it has no use for repeats `hidden`, and
     * it has the first kn_recurrence_output_count outputs. `sums` is a GRU's W_hh h + b_hh and what
     * goes into an LSTM's gates; it and `cells` have the compute type. A step that is not real
     * leaves the state as it was. */
    KN_CLAIM_RECURRENCE,

    /* Its inputs, its outputs and their gradients => the gradients of W_hh h and of hidden, and
     * then of a GRU's from_input or an LSTM's cell; the same settings. */
    KN_CLAIM_RECURRENCE_GRADIENT,

    /* x [M, K], words (i32) [N, K * bits / 32], scales (f32) [N, K / block] => y [M, N]; the bits,
     * 8 or 4. y = x w', where w is the matrix of kn_quantized. */
    KN_CLAIM_QUANTIZED_PRODUCT,

    /* a [..., M, K], b [..., K, N], perhaps a's zero point [1], then perhaps b's [1] or [N] =>
     * y (i32) [..., M, N]. An operand and its zero point are i8 or u8. Never offered: see
     * `has_encoded_operands`. */
    KN_CLAIM_INTEGER_MATMUL,

    /* The same for x, a weight and their zero points; the settings are those of KN_CONV. */
    KN_CLAIM_INTEGER_CONV,

    /* x [M, K], w [G, K, N], ends (i32) [G] => y [M, N]; a setting that kernels have no use for.
     * Group g has the rows from ends[g - 1], or 0, up to ends[g], and multiplies them by w[g].
     * The ends never fall, and the last is M. x, w and y have one floating-point type. */
    KN_CLAIM_GROUPED_MATMUL,

    /* a [M, P], b [M, Q], ends => y [G, P, Q]. y[g] is a' b over the rows of group g, and zeros for
     * an empty group. Groups and types are as above. */
    KN_CLAIM_GROUPED_OUTER_PRODUCT,

    /* x, positions (i32) [N, T], weights [N, T] => y; the axis, whether it is transposed, the
     * length of y. Along the axis, y[n] sums weights[n, t] * x[positions[n, t]]. If transposed,
     * each weights[n, t] * x[n] is added to y[positions[n, t]]. The positions are valid. */
    KN_CLAIM_RESAMPLE,

    /* x => y; the axis, size, count, kernel, stride, padding and dilation of a kn_windows. Along
     * the axis, y[i] sums window i. */
    KN_CLAIM_SUM_POOL,

    /* x => y, perhaps offsets; the same settings. y[i] is the last NaN or else the first largest
     * element of window i, and offsets[i] is how far that is from the window's start. */
    KN_CLAIM_MAX_POOL,

    /* The gradient of either's y, and a maximum's offsets => that of x; the same settings. */
    KN_CLAIM_POOL_GRADIENT,

    /* A user's op; see kernel/custom.h. */
    KN_CLAIM_CUSTOM
} kn_claim_kind;

#define KN_MOST_SORTED (1 << 30) /* elements along the axis */

typedef enum kn_recurrence {
    KN_RECURRENCE_TANH,
    KN_RECURRENCE_RELU,
    KN_RECURRENCE_LSTM,
    KN_RECURRENCE_GRU
} kn_recurrence;

enum { KN_RECURRENT_FROM_INPUT, KN_RECURRENT_HIDDEN, KN_RECURRENT_IS_REAL = 5 };

#define KN_RECURRENT_MOST_OUTPUTS 3

static inline int kn_gate_count(kn_recurrence kind) {
    return kind == KN_RECURRENCE_LSTM ? 4 : kind == KN_RECURRENCE_GRU ? 3 : 1;
}

static inline int kn_recurrence_output_count(kn_recurrence kind) {
    return kind == KN_RECURRENCE_LSTM ? 3 : kind == KN_RECURRENCE_GRU ? 2 : 1;
}

enum { KN_QUANTIZED_X, KN_QUANTIZED_WORDS, KN_QUANTIZED_SCALES, KN_QUANTIZED_Y };

/* A block is a whole number of these columns. */
#define KN_QUANTIZED_GROUP 32

/* Every back end takes a quantized product with so many rows of x. */
#define KN_FEW_QUANTIZED_ROWS 16

/* The element at an index is at offset + parameters[offset_parameter] + sum of index * stride.
 * An input's strides may be 0 or negative. An output is dense, in some order of its axes, unless
 * the device's limits say otherwise. */
typedef struct kn_claim_tensor {
    int buffer; /* of the kernel; -1 while the claim is only offered */
    int offset_parameter;
    kn_dtype dtype;
    int rank;
    int64_t offset;
    int64_t dims[KN_MAX_RANK], strides[KN_MAX_RANK]; /* the stride of a size 1 is 0 */
} kn_claim_tensor;

/* No tensor is empty. */
typedef struct kn_claim {
    kn_claim_kind kind;
    int input_count, output_count, setting_count;
    const void *definition;
    double settings[KN_MAX_CLAIM_SETTINGS];
    kn_claim_tensor tensors[KN_MAX_CLAIM_TENSORS]; /* the inputs, then the outputs */
} kn_claim;

enum {
    KN_ATTENTION_SCALE,
    KN_ATTENTION_IS_CAUSAL,
    KN_ATTENTION_DROPOUT,
    KN_ATTENTION_WINDOW,
    KN_ATTENTION_SOFTCAP,
    KN_ATTENTION_SETTING_COUNT
};

/* Query i sees the keys from i - before to i + after. Each is less than the length on its side. */
typedef struct kn_attention_band {
    int64_t before, after;
} kn_attention_band;

kn_attention_band kn_claimed_attention_band(const kn_claim *claim);

#define KN_KEYS_IN_WORD 32

/* The optional inputs of attention or its gradient: their places, or 0 for one that is absent. */
typedef struct kn_attention_extras {
    int bias, kept;
    double kept_scale; /* of the weights that dropout leaves */
} kn_attention_extras;

kn_attention_extras kn_attention_extras_of(bool is_gradient, int input_count, double dropout);

kn_attention_extras kn_claimed_attention_extras(const kn_claim *claim);

/* Whether the address is the row-major position. */
bool kn_claim_tensor_is_dense(const kn_claim_tensor *tensor);

#endif
