/* Weights that have a scale for each block of a row: MatMulNBits and its like. One that
 * was loaded as words (import/layouts.c) runs on Kiln's quantized ops; any other is dequantized. */
#include "onnx/ops/index.h"
#include "onnx/ops/quantized/quantized.h"

#define MAX_SIZE ((int64_t)1 << 28)

/* The first `count` fields of `bits` in each row of bytes, from the lowest bits up. */
static kn_tensor unpacked(kn_tensor bytes, int bits, int64_t count) {
    const int rank = kn_tensor_rank(bytes);
    if (bits < 8 && rank > 0) {
        const kn_tensor places = kn_positions(kn_tensor_device(bytes).id, 1, 0, 8 / bits);
        const kn_tensor fields = kn_shift_right(kn_cast(kn_unsqueeze(bytes, -1), KN_I32),
                                                kn_cast(kn_mul_scalar(places, bits), KN_I32));
        bytes = kn_flatten(kn_bitwise_and_scalar(fields, (1 << bits) - 1), -2, -1);
    }
    return kn_narrow(bytes, -1, 0, count);
}

/* An input that has as many elements as `shape`, in that shape: older files have vectors. */
static kn_tensor counted_input(kn_onnx_call *call, int index, kn_shape shape) {
    const kn_onnx_value *value = kn_onnx_operand(call, index);
    if ((int64_t)value->count == kn_shape_count(shape))
        return kn_reshape(kn_onnx_input(call, index), shape);
    return kn_onnx_invalid(call, "input %d has shape %s, but needs the elements of %s", index,
                           KN_SHAPE_TEXT(value->shape), KN_SHAPE_TEXT(shape));
}

static kn_tensor bytes_input(kn_onnx_call *call, int index, kn_shape shape) {
    const kn_onnx_value *value = kn_onnx_operand(call, index);
    if (value->dtype == KN_U8 && !value->packed_bits) return counted_input(call, index, shape);
    return kn_onnx_invalid(call, "input %d must be u8", index);
}

static kn_quantized words_of(const kn_onnx_value *value, kn_tensor scales) {
    return (kn_quantized){value->word_bits == 4 ? KN_QUANTIZE_INT4 : KN_QUANTIZE_INT8,
                          value->tensor, scales};
}

kn_tensor kn_onnx_integers_in_words(const kn_onnx_value *weight, kn_tensor words) {
    if (kn_tensor_status(words) != KN_OK) return words;
    const kn_tensor ones = kn_ones(KN_SHAPE(kn_tensor_size(words, 0), 1),
                                   &(kn_tensor_options){KN_F32, kn_tensor_device(words)});
    kn_quantized rows = words_of(weight, ones);
    rows.words = words;
    return kn_add_scalar(kn_dequantize(rows), weight->word_offset);
}

/* The blocks of a matrix [rows, columns]; the last of a row may be padded. */
typedef struct blocking {
    int64_t rows, columns, size, across;
    int bits;
} blocking;

enum { A, B, SCALES, ZEROS, GROUPS, BIAS };

static blocking blocking_of(kn_onnx_call *call) {
    blocking b = {.rows = kn_onnx_bounded(call, "N", 0, 1, MAX_SIZE),
                  .columns = kn_onnx_bounded(call, "K", 0, 1, MAX_SIZE),
                  .size = kn_onnx_bounded(call, "block_size", 0, 16, MAX_SIZE),
                  .bits = (int)kn_onnx_bounded(call, "bits", 4, 2, 8)};
    if (b.size & (b.size - 1)) kn_onnx_invalid(call, "block_size is not a power of 2");
    if (8 % b.bits) kn_onnx_unsupported(call, "bits is %d, not 2, 4 or 8", b.bits);
    b.across = kn_ceil_div(b.columns, b.size);
    return b;
}

/* The scales in f32, and what the zero points add to each weight of a block, compared with the
 * usual zero point in the middle of the range; both are [rows, blocks]. */
static void prepare_blocks(kn_onnx_call *call, kn_tensor *results) {
    const blocking b = blocking_of(call);
    const kn_shape shape = KN_SHAPE(b.rows, b.across);
    kn_onnx_floating_input(call, SCALES);
    results[0] = kn_cast(counted_input(call, SCALES, shape), KN_F32);
    if (!kn_onnx_has_input(call, ZEROS) || call->error) return;
    const kn_shape packed = KN_SHAPE(b.rows, kn_ceil_div(b.across * b.bits, 8));
    const kn_tensor zeros = kn_dtype_is_float(kn_onnx_operand(call, ZEROS)->dtype)
                                ? counted_input(call, ZEROS, shape)
                                : unpacked(bytes_input(call, ZEROS, packed), b.bits, b.across);
    results[1] = kn_mul(kn_rsub_scalar(kn_cast(zeros, KN_F32), 1 << (b.bits - 1)), results[0]);
}

/* x [..., blocks * size] as [..., blocks, size], summed over the last axis. */
static kn_tensor block_sums(kn_tensor x, int64_t size) {
    const kn_tensor blocks = kn_reshape(x, KN_SHAPE(-1, kn_tensor_size(x, -1) / size, size));
    return kn_sum(blocks, KN_AXES(2), NULL);
}

static kn_tensor times_words(kn_tensor x, kn_quantized weight, kn_tensor offsets, int64_t size) {
    const kn_tensor y = kn_quantized_linear(x, weight, KN_ABSENT);
    if (kn_is_absent(offsets) || kn_tensor_count(y) <= 0) return y;
    const kn_tensor added = kn_linear(block_sums(kn_cast(x, KN_F32), size), offsets, KN_ABSENT);
    return kn_add(y, kn_cast(kn_reshape(added, kn_tensor_shape(y)), kn_tensor_dtype(y)));
}

static kn_tensor times_bytes(kn_onnx_call *call, kn_tensor x, const blocking *b, kn_tensor scales,
                             kn_tensor offsets) {
    const kn_tensor bytes =
        bytes_input(call, B, KN_SHAPE(b->rows, b->across, b->size * b->bits / 8));
    const kn_tensor integers = kn_cast(unpacked(bytes, b->bits, b->size), KN_F32);
    kn_tensor weight = kn_mul(kn_sub_scalar(integers, 1 << (b->bits - 1)), kn_unsqueeze(scales, 2));
    if (!kn_is_absent(offsets)) weight = kn_add(weight, kn_unsqueeze(offsets, 2));
    return kn_linear(x, kn_cast(kn_flatten(weight, 1, 2), kn_tensor_dtype(x)), KN_ABSENT);
}

static kn_tensor matmul_n_bits(kn_onnx_call *call) {
    if (kn_onnx_has_input(call, GROUPS)) return kn_onnx_unsupported(call, "g_idx");
    const blocking b = blocking_of(call);
    const kn_shape shape = kn_onnx_ranked_shape(call, A, 1, KN_MAX_RANK);
    kn_onnx_within(call, "the last size of A", shape.dims[shape.rank - 1], b.columns, b.columns);
    kn_tensor x = kn_onnx_floating_input(call, A), prepared[KN_ONNX_PREPARED];
    kn_onnx_prepared(call, prepared);
    if (call->error) return kn_onnx_failed(call);
    if (b.columns % b.size) x = kn_pad(x, -1, 0, b.across * b.size - b.columns, NULL);
    const kn_onnx_value *weight = kn_onnx_operand(call, B);
    const kn_tensor y = weight->word_bits
                            ? times_words(x, words_of(weight, prepared[0]), prepared[1], b.size)
                            : times_bytes(call, x, &b, prepared[0], prepared[1]);
    if (!kn_onnx_has_input(call, BIAS)) return y;
    return kn_add(y, kn_onnx_shaped_input(call, BIAS, KN_SHAPE(b.rows)));
}

/* The transpose, as a row-major copy. */
static kn_tensor as_rows(kn_tensor matrix) {
    const kn_tensor turned = kn_transpose(matrix, 0, 1);
    return kn_reshape(kn_flatten(turned, 0, 1), kn_tensor_shape(turned));
}

/* As prepare_blocks, from the [blocks, columns] of a DequantizeLinear. */
static void prepare_columns(kn_onnx_call *call, kn_tensor *results) {
    const kn_onnx_value *weight = kn_onnx_operand(call, B);
    const int64_t size = kn_onnx_bounded(call, "block_size", 0, 1, INT32_MAX);
    const kn_shape shape = KN_SHAPE(weight->shape.dims[1] * 8 / size, weight->shape.dims[0]);
    results[0] = as_rows(kn_cast(kn_onnx_shaped_input(call, SCALES, shape), KN_F32));
    if (!kn_onnx_has_input(call, ZEROS)) {
        if (weight->word_offset) results[1] = kn_mul_scalar(results[0], weight->word_offset);
        return;
    }
    const kn_tensor zeros = as_rows(kn_cast(kn_onnx_shaped_input(call, ZEROS, shape), KN_F32));
    results[1] = kn_mul(kn_rsub_scalar(zeros, weight->word_offset), results[0]);
}

static kn_tensor blocked_matmul(kn_onnx_call *call) {
    kn_tensor prepared[KN_ONNX_PREPARED];
    kn_onnx_prepared(call, prepared);
    const kn_tensor x = kn_onnx_floating_input(call, A);
    if (call->error) return kn_onnx_failed(call);
    return times_words(x, words_of(kn_onnx_operand(call, B), prepared[0]), prepared[1],
                       kn_onnx_int(call, "block_size", 0));
}

enum { TABLE, INDICES, TABLE_SCALES, TABLE_ZEROS };

/* A table of GatherBlockQuantized. One of u8 packs its last axis, and so do its zero points. */
typedef struct block_table {
    kn_tensor data;
    kn_onnx_granularity blocks; /* with the shape of its elements */
    int axis, bits;             /* `bits` is 8 unless bytes hold several elements */
    double usual_zero;
} block_table;

static block_table table_of(kn_onnx_call *call) {
    const kn_onnx_value *data = kn_onnx_operand(call, TABLE);
    const bool is_bytes = (data->dtype == KN_U8 || data->word_bits) && !data->packed_bits;
    kn_onnx_ranked_shape(call, TABLE, 1, KN_MAX_RANK - 1);
    /* import/layouts.c may have put a weight of MatMulNBits in place of its Reshape. */
    const bool is_shared =
        is_bytes && data->shape.rank == 3 && kn_onnx_input_shape(call, TABLE_SCALES).rank == 2;
    block_table t = {.data = is_shared ? kn_flatten(kn_onnx_input(call, TABLE), 1, 2)
                                       : kn_onnx_input(call, TABLE),
                     .blocks.block = kn_onnx_bounded(call, "block_size", 128, 16, MAX_SIZE),
                     .bits = is_bytes ? (int)kn_onnx_bounded(call, "bits", 4, 4, 8) : 8};
    if (call->error) return t;
    t.blocks.shape = kn_tensor_shape(t.data);
    const int rank = t.blocks.shape.rank;
    t.axis = kn_onnx_axis(call, kn_onnx_int(call, "gather_axis", 0), rank);
    t.blocks.axis = kn_onnx_axis(call, kn_onnx_int(call, "quantize_axis", 1), rank);
    t.usual_zero = is_bytes ? 1 << (t.bits - 1) : 0;
    if (!is_bytes && data->packed_bits != 4)
        kn_onnx_invalid(call, "the data must be int4, uint4 or u8");
    if (8 % t.bits) kn_onnx_invalid(call, "bits is %d, not 4 or 8", t.bits);
    if (is_bytes && (t.axis || t.blocks.axis != rank - 1 || rank < 2))
        kn_onnx_invalid(call, "u8 is gathered along its first axis, and quantized along its last");
    if (!call->error)
        t.blocks.shape.dims[rank - 1] *= data->word_bits ? 32 / data->word_bits : 8 / t.bits;
    return t;
}

/* Only the chosen rows are dequantized, unless the blocks lie along the axis that chooses them. */
static kn_tensor gather_block_quantized(kn_onnx_call *call) {
    block_table t = table_of(call);
    if (call->error) return kn_onnx_failed(call);
    const int last = t.blocks.shape.rank - 1, along = (int)t.blocks.axis;
    kn_shape each = t.blocks.shape;
    each.dims[along] = kn_ceil_div(each.dims[along], t.blocks.block);
    kn_shape packed = each;
    packed.dims[last] = kn_ceil_div(each.dims[last] * t.bits, 8);
    const kn_dtype dtype = kn_tensor_dtype(kn_onnx_floating_input(call, TABLE_SCALES));
    const kn_onnx_value *data = kn_onnx_operand(call, TABLE);
    kn_tensor parts[] = {t.data, kn_onnx_shaped_input(call, TABLE_SCALES, each),
                         kn_onnx_has_input(call, TABLE_ZEROS)
                             ? kn_onnx_shaped_input(call, TABLE_ZEROS, packed)
                             : KN_ABSENT};
    const kn_shape shape = kn_onnx_gathered_shape(call, &t.blocks.shape, t.axis);
    const kn_tensor list = kn_onnx_gathered_list(call, t.blocks.shape.dims[t.axis]);
    if (call->error) return kn_onnx_failed(call);
    for (size_t i = 0; i < KN_COUNT_OF(parts) && t.axis != along; i++) {
        if (!kn_is_absent(parts[i])) parts[i] = kn_index_select(parts[i], t.axis, list);
    }
    if (t.axis != along) t.blocks.shape.dims[t.axis] = kn_tensor_count(list);
    const kn_tensor scales = kn_cast(parts[1], KN_F32);
    kn_onnx_affine x = {.scale = kn_onnx_spread(call, scales, &t.blocks)};
    x.values = data->word_bits ? kn_onnx_integers_in_words(data, parts[0])
                               : unpacked(parts[0], t.bits, t.blocks.shape.dims[last]);
    x.zero = kn_is_absent(parts[2])
                 ? kn_number_like(scales, t.usual_zero)
                 : kn_onnx_spread(call, unpacked(parts[2], t.bits, kn_tensor_size(scales, -1)),
                                  &t.blocks);
    const kn_tensor y = kn_cast(kn_onnx_dequantized(x), dtype);
    return kn_reshape(t.axis == along ? kn_index_select(y, t.axis, list) : y, shape);
}

#define BLOCK_SETTINGS (KN_INPUT(SCALES) | KN_INPUT(ZEROS))

const kn_onnx_operator kn_onnx_blocked_matmul = {"blocked MatMul", .run = blocked_matmul,
                                                 .prepared_from = BLOCK_SETTINGS,
                                                 .prepare = prepare_columns};

const kn_onnx_operator kn_onnx_block_operators[] = {
    {KN_MICROSOFT "MatMulNBits", 1, .run = matmul_n_bits, .settings = BLOCK_SETTINGS,
     .prepared_from = BLOCK_SETTINGS, .prepare = prepare_blocks,
     .limits = "`g_idx`, and other than 2, 4 or 8 bits. `accuracy_level` is ignored."},
    {KN_MICROSOFT "GatherBlockQuantized", 1, .run = gather_block_quantized,
     .settings = KN_INPUT(TABLE_SCALES) | KN_INPUT(TABLE_ZEROS)},
    {0}};
