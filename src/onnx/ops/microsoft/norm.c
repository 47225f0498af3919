/* ONNX Runtime's layer norms that first add a residual, or look up and add BERT's embeddings. */
#include "onnx/ops/quantized/quantized.h"
#include "ops/norm/standardize.h"

static double epsilon_of(kn_onnx_call *call) {
    const double epsilon = kn_onnx_float(call, "epsilon", (double)1e-12F);
    if (!(epsilon >= 0)) kn_onnx_invalid(call, "epsilon is %g, but must be 0 or more", epsilon);
    return epsilon;
}

/* An optional vector as long as a row of `shape`. */
static kn_tensor row_input(kn_onnx_call *call, int index, const kn_shape *shape) {
    if (!kn_onnx_has_input(call, index)) return KN_ABSENT;
    kn_onnx_shaped_input(call, index, KN_SHAPE(shape->dims[shape->rank - 1]));
    return kn_onnx_floating_input(call, index);
}

/* SkipLayerNormalization, and as variant 1 its RMS norm, which has no beta. */
static kn_tensor skip_norm(kn_onnx_call *call) {
    enum { X, SKIP, GAMMA, BETA };
    enum { MEAN = 1, INVERSE_DEVIATION, SUM };
    const bool is_rms = kn_onnx_row(call)->variant;
    const kn_shape shape = kn_onnx_ranked_shape(call, X, 2, 3);
    const kn_tensor bias = row_input(call, is_rms ? BETA : BETA + 1, &shape);
    kn_tensor sum = kn_add(kn_onnx_floating_input(call, X),
                           kn_expand(kn_onnx_floating_input(call, SKIP), shape));
    if (!kn_is_absent(bias)) sum = kn_add(sum, bias);
    kn_onnx_operand(call, GAMMA);
    const kn_standardization use = {.x = sum,
                                    .weight = row_input(call, GAMMA, &shape),
                                    .bias = is_rms ? KN_ABSENT : row_input(call, BETA, &shape),
                                    .axes = 1U << (shape.rank - 1),
                                    .weight_axes = 1U << (shape.rank - 1),
                                    .epsilon = epsilon_of(call),
                                    .is_uncentered = is_rms};
    if (call->error || kn_tensor_status(sum) != KN_OK) return kn_onnx_failed(call);
    const kn_standardized found = kn_standardize(&use);
    if (kn_onnx_wants_output(call, MEAN)) {
        kn_onnx_set_output(call, MEAN,
                           kn_cast(is_rms ? kn_zeros_like(found.variance) : found.mean, KN_F32));
    }
    if (kn_onnx_wants_output(call, INVERSE_DEVIATION)) {
        kn_onnx_set_output(call, INVERSE_DEVIATION,
                           kn_cast(kn_rsqrt(kn_add_scalar(found.variance, use.epsilon)), KN_F32));
    }
    kn_onnx_set_output(call, SUM, sum);
    return found.y;
}

/* QEmbedLayerNormalization has the scales and then the zero points of WORDS to BETA after MASK. */
enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
enum { TO_SCALE = MASK + 1 - WORDS, TO_ZERO = TO_SCALE + MASK - WORDS };

static bool is_quantized(const kn_onnx_call *call) {
    return kn_onnx_row(call)->variant;
}

/* Elements of input `index`, in floating point. */
static kn_tensor decoded(kn_onnx_call *call, int index, kn_tensor elements) {
    if (!is_quantized(call)) return elements;
    return kn_onnx_dequantized((kn_onnx_affine){elements,
                                                kn_onnx_scale(call, index + TO_SCALE, NULL),
                                                kn_onnx_zero_point(call, index + TO_ZERO, NULL)});
}

static kn_tensor looked_up(kn_onnx_call *call, int table, kn_tensor ids, int64_t width) {
    kn_onnx_within(call, "an embedding's width", kn_onnx_ranked_shape(call, table, 2, 2).dims[1],
                   width, width);
    return decoded(call, table, kn_gather_nd(kn_onnx_input(call, table), kn_unsqueeze(ids, -1)));
}

static kn_tensor embedded_positions(kn_onnx_call *call, const kn_shape *tokens, int64_t width) {
    if (!is_quantized(call) && kn_onnx_has_input(call, POSITION_IDS)) {
        const kn_tensor ids = kn_expand(kn_onnx_integer_input(call, POSITION_IDS), *tokens);
        return looked_up(call, POSITIONS, ids, width);
    }
    const kn_shape table = kn_onnx_ranked_shape(call, POSITIONS, 2, 2);
    kn_onnx_within(call, "an embedding's width", table.dims[1], width, width);
    kn_onnx_within(call, "the sequence's length", tokens->dims[1], 0, table.dims[0]);
    return decoded(call, POSITIONS,
                   kn_narrow(kn_onnx_input(call, POSITIONS), 0, 0, tokens->dims[1]));
}

/* How many tokens of each sequence are real; zeros without a mask. */
static kn_tensor token_counts(kn_onnx_call *call, const kn_shape *tokens) {
    if (!kn_onnx_has_input(call, MASK))
        return kn_zeros(KN_SHAPE(tokens->dims[0]), KN_ONNX_PLACE(call, KN_I32));
    const kn_tensor is_real = kn_equal_scalar(kn_onnx_shaped_input(call, MASK, *tokens), 1);
    return kn_cast(kn_sum(is_real, KN_AXES(1), NULL), KN_I32);
}

static kn_tensor embed_norm(kn_onnx_call *call) {
    const kn_shape tokens = kn_onnx_ranked_shape(call, IDS, 2, 2),
                   row = KN_SHAPE(kn_onnx_ranked_shape(call, WORDS, 2, 2).dims[1]);
    if (kn_onnx_has_input(call, SEGMENT_IDS) != kn_onnx_has_input(call, SEGMENTS))
        return kn_onnx_invalid(call, "segment_ids and segment_embedding go together");
    kn_tensor sum = kn_add(looked_up(call, WORDS, kn_onnx_integer_input(call, IDS), row.dims[0]),
                           embedded_positions(call, &tokens, row.dims[0]));
    if (kn_onnx_has_input(call, SEGMENTS)) {
        const kn_tensor ids = kn_onnx_shaped_input(call, SEGMENT_IDS, tokens);
        sum = kn_add(sum, looked_up(call, SEGMENTS, ids, row.dims[0]));
    }
    if (kn_onnx_wants_output(call, 1)) kn_onnx_set_output(call, 1, token_counts(call, &tokens));
    kn_onnx_set_output(call, 2, sum);
    return kn_layer_norm(sum, row, decoded(call, GAMMA, kn_onnx_shaped_input(call, GAMMA, row)),
                         decoded(call, BETA, kn_onnx_shaped_input(call, BETA, row)),
                         &(kn_norm_options){KN_SET(epsilon_of(call))});
}

const kn_onnx_operator kn_onnx_microsoft_norm_operators[] = {
    {KN_MICROSOFT "SkipLayerNormalization", 1, .run = skip_norm},
    {KN_MICROSOFT "SkipSimplifiedLayerNormalization", 1, .run = skip_norm, .variant = 1},
    {KN_MICROSOFT "EmbedLayerNormalization", 1, .run = embed_norm},
    {KN_MICROSOFT "QEmbedLayerNormalization", 1, .run = embed_norm, .variant = 1},
    {0}};
