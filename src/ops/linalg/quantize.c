/* Block-wise int8 and int4 weight quantization, and the ops that use such weights. The quantized
 * matmul is a composite: a back end may claim it, and otherwise it dequantizes the weight. */
#include "ops/linalg/quantize.h"

#include "base/pattern.h"

enum { WORD_BITS = 32 };

static int bits_of(const char *op, kn_quantization format) {
    if (format == KN_QUANTIZE_INT8) return 8;
    if (format == KN_QUANTIZE_INT4) return 4;
    kn_report(op, KN_ERROR_ARGUMENT, "%d is not a kn_quantization", (int)format);
    return 0;
}

static bool is_positive_multiple(int64_t value, int64_t unit) {
    return value > 0 && unit > 0 && value % unit == 0;
}

bool kn_resolve_quantize_options(const char *op, kn_quantization format,
                                 const kn_quantize_options *options, kn_quantize_options *result) {
    *result = options ? *options : (kn_quantize_options){0};
    if (!result->block_size) result->block_size = KN_QUANTIZED_GROUP;
    if (is_positive_multiple(result->block_size, KN_QUANTIZED_GROUP)) return bits_of(op, format);
    kn_report(op, KN_ERROR_ARGUMENT,
              "the block size is %lld, but must be a positive multiple of %d",
              (long long)result->block_size, KN_QUANTIZED_GROUP);
    return false;
}

static bool has_whole_blocks(kn_shape shape, int64_t block) {
    return shape.rank == 2 && is_positive_multiple(shape.dims[1], block);
}

bool kn_is_chosen_matrix(const kn_quantize_options *options, const char *name, kn_tensor x) {
    return kn_dtype_is_float(kn_tensor_dtype(x)) &&
           has_whole_blocks(kn_tensor_shape(x), options->block_size) &&
           (!options->include || kn_matches_pattern(options->include, name)) &&
           !(options->exclude && kn_matches_pattern(options->exclude, name));
}

bool kn_measure_quantized(const char *op, kn_quantized weight, kn_quantized_sizes *sizes) {
    const kn_node *words = kn_input(op, weight.words),
                  *scales = words ? kn_input(op, weight.scales) : NULL;
    const int bits = scales ? bits_of(op, weight.format) : 0;
    if (!bits || !kn_same_device(op, words, scales)) return false;
    if (words->dtype != KN_I32 || scales->dtype != KN_F32) {
        kn_report(op, KN_ERROR_TYPE, "the words and scales are %s and %s, but must be i32 and f32",
                  kn_dtype_name(words->dtype), kn_dtype_name(scales->dtype));
        return false;
    }
    const int64_t *word_sizes = words->shape->items, *blocks = scales->shape->items;
    if (words->shape->count == 2 && scales->shape->count == 2 && word_sizes[0] == blocks[0] &&
        word_sizes[1] <= INT64_MAX / WORD_BITS && is_positive_multiple(word_sizes[1], blocks[1])) {
        const int64_t columns = word_sizes[1] * (WORD_BITS / bits);
        *sizes = (kn_quantized_sizes){word_sizes[0], columns, columns / blocks[1], bits};
        if (sizes->block % KN_QUANTIZED_GROUP == 0) return true;
    }
    kn_report(
        op, KN_ERROR_SHAPE,
        "int%d words %s and scales %s must be matrices with the same rows, and with one scale "
        "for each %d columns or a multiple",
        bits, KN_NODE_SHAPE_TEXT(words), KN_NODE_SHAPE_TEXT(scales), KN_QUANTIZED_GROUP);
    return false;
}

/* [blocks, size] to [blocks]. */
static kn_tensor scales_of(kn_tensor blocks, double lowest_integer) {
    const kn_tensor high = kn_max(blocks, KN_AXES(1), NULL), low = kn_min(blocks, KN_AXES(1), NULL);
    return kn_div_scalar(kn_where(kn_greater(high, kn_neg(low)), high, low), lowest_integer);
}

/* Every tensor on the way has one axis, so the words are row-major whatever the weight's layout. */
static kn_tensor words_of(kn_tensor blocks, kn_tensor scales, int bits) {
    const int per_word = WORD_BITS / bits, limit = 1 << (bits - 1);
    const kn_tensor divisors = kn_flatten(
        kn_expand(kn_unsqueeze(scales, 1),
                  KN_SHAPE(kn_tensor_size(blocks, 0), kn_tensor_size(blocks, 1) / per_word)),
        0, 1);
    const kn_tensor elements = kn_flatten(blocks, 0, 1);
    kn_tensor words = KN_ABSENT;
    for (int i = 0; i < per_word; i++) {
        const kn_tensor ratios = kn_div(kn_slice(elements, 0, i, INT64_MAX, per_word), divisors);
        const kn_tensor nearest = kn_where(kn_isnan(ratios), kn_number_like(ratios, 0),
                                           kn_clamp(kn_round(ratios), -limit, limit - 1));
        const kn_tensor field = kn_shift_left_scalar(
            kn_bitwise_and_scalar(kn_cast(nearest, KN_I32), 2 * limit - 1), (int64_t)i * bits);
        words = i ? kn_bitwise_or(words, field) : field;
    }
    return words;
}

kn_quantized kn_quantize(kn_tensor weight, kn_quantization format,
                         const kn_quantize_options *options) {
    kn_quantize_options chosen;
    const kn_node *node = kn_input(__func__, weight);
    bool is_valid = node && kn_check_floating(__func__, node) &&
                    kn_resolve_quantize_options(__func__, format, options, &chosen);
    if (is_valid && !has_whole_blocks(kn_ints_shape(node->shape), chosen.block_size)) {
        kn_report(__func__, KN_ERROR_SHAPE,
                  "the weight is %s, but must be a matrix whose columns are a multiple of %lld",
                  KN_NODE_SHAPE_TEXT(node), (long long)chosen.block_size);
        is_valid = false;
    }
    const int bits = is_valid ? bits_of(__func__, format) : 0;
    if (!bits) return (kn_quantized){format, kn_failed(), kn_failed()};
    const int64_t rows = node->shape->items[0], columns = node->shape->items[1],
                  across = columns / chosen.block_size;
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor blocks =
        kn_reshape(kn_cast(kn_detach(weight), KN_F32), KN_SHAPE(rows * across, chosen.block_size));
    const kn_tensor scales = scales_of(blocks, -(1 << (bits - 1)));
    kn_tensor results[] = {
        kn_reshape(words_of(blocks, scales, bits), KN_SHAPE(rows, columns / (WORD_BITS / bits))),
        kn_reshape(scales, KN_SHAPE(rows, across))};
    kn_scope_return_many(scope, results, KN_COUNT_OF(results));
    return (kn_quantized){format, results[0], results[1]};
}

/* Dequantizes. Each integer is shifted to the top of its word, and back down to extend its sign. */
static kn_tensor dequantized(kn_tensor words, kn_tensor scales, int bits) {
    const kn_node *node = kn_input("kn_dequantize", words);
    if (!node || !kn_input("kn_dequantize", scales)) return kn_failed();
    const int64_t rows = node->shape->items[0], per_word = WORD_BITS / bits,
                  columns = node->shape->items[1] * per_word, across = kn_tensor_size(scales, 1);
    const kn_tensor places = kn_cast(kn_positions(node->device, 3, 2, per_word), KN_I32);
    const kn_tensor lifts = kn_rsub_scalar(kn_mul_scalar(places, bits), WORD_BITS - bits);
    const kn_tensor integers =
        kn_shift_right_scalar(kn_shift_left(kn_unsqueeze(words, 2), lifts), WORD_BITS - bits);
    const kn_tensor blocks =
        kn_reshape(kn_cast(integers, KN_F32), KN_SHAPE(rows, across, columns / across));
    return kn_reshape(kn_mul(blocks, kn_unsqueeze(scales, 2)), KN_SHAPE(rows, columns));
}

kn_tensor kn_dequantize(kn_quantized weight) {
    kn_quantized_sizes sizes;
    if (!kn_measure_quantized(__func__, weight, &sizes)) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, dequantized(weight.words, weight.scales, sizes.bits));
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor x = call->inputs[KN_QUANTIZED_X];
    const kn_tensor matrix = dequantized(call->inputs[KN_QUANTIZED_WORDS],
                                         call->inputs[KN_QUANTIZED_SCALES], (int)call->settings[0]);
    outputs[0] = kn_product(x, kn_cast(matrix, kn_tensor_dtype(x)), false, true);
}

static kn_tensor product(kn_tensor x, kn_quantized weight, const kn_quantized_sizes *sizes) {
    static const kn_composite definition = {
        .name = "quantized product", .decompose = decompose, .claim = KN_CLAIM_QUANTIZED_PRODUCT};
    const kn_dtype dtype = kn_tensor_dtype(x);
    const int64_t count = kn_tensor_count(x) / sizes->columns;
    x = kn_reshape(x, KN_SHAPE(count, sizes->columns));
    /* The quantized kernels take f32. For many rows, a GEMM in the input's own type is faster. */
    if (count <= KN_FEW_QUANTIZED_ROWS) x = kn_cast(x, kn_compute_dtype(dtype));
    const kn_shape shape = KN_SHAPE(count, sizes->rows);
    if (!kn_check_shape("kn_quantized_linear", &shape)) return kn_failed();
    const kn_tensor y = kn_composite_result(
        (kn_composite_use){.definition = &definition,
                           .inputs = (kn_tensor[]){x, weight.words, weight.scales},
                           .input_count = 3,
                           .settings = (double[]){sizes->bits},
                           .setting_count = 1,
                           .output_count = 1,
                           .shape = &shape});
    return kn_cast(y, dtype);
}

static bool check_bias(const char *op, kn_tensor bias, int64_t rows) {
    if (kn_is_absent(bias)) return true;
    const kn_node *node = kn_input(op, bias);
    if (!node || !kn_check_floating(op, node)) return false;
    if (node->shape->count == 1 && node->shape->items[0] == rows) return true;
    kn_report(op, KN_ERROR_SHAPE, "a bias of shape %s does not fit a weight of %lld rows",
              KN_NODE_SHAPE_TEXT(node), (long long)rows);
    return false;
}

kn_tensor kn_quantized_linear(kn_tensor x, kn_quantized weight, kn_tensor bias) {
    kn_quantized_sizes sizes;
    x = kn_autocast_narrow(x);
    const kn_node *input = kn_input(__func__, x);
    if (!input || !kn_check_floating(__func__, input) ||
        !kn_measure_quantized(__func__, weight, &sizes) || !check_bias(__func__, bias, sizes.rows))
        return kn_failed();
    kn_shape shape = kn_ints_shape(input->shape);
    if (!shape.rank || shape.dims[shape.rank - 1] != sizes.columns) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "an input of shape %s does not fit a weight of shape [%lld, %lld]: they "
                         "must be [..., in] and [out, in]",
                         KN_SHAPE_TEXT(shape), (long long)sizes.rows, (long long)sizes.columns);
    }
    shape.dims[shape.rank - 1] = sizes.rows;
    const kn_dtype dtype = input->dtype;
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor y = kn_reshape(product(x, weight, &sizes), shape);
    return kn_scope_return(scope, kn_is_absent(bias) ? y : kn_add(y, kn_cast(bias, dtype)));
}

kn_tensor kn_quantized_embedding(kn_tensor indices, kn_quantized weight) {
    kn_quantized_sizes sizes;
    const kn_node *list = kn_input(__func__, indices);
    if (!list || !kn_measure_quantized(__func__, weight, &sizes)) return kn_failed();
    kn_shape shape = kn_ints_shape(list->shape);
    if (shape.rank == KN_MAX_RANK) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE, "the indices %s must have under %d axes",
                         KN_SHAPE_TEXT(shape), KN_MAX_RANK);
    }
    shape.dims[shape.rank++] = sizes.columns;
    const kn_scope scope = kn_enter_op(__func__);
    indices = kn_flatten(indices, 0, -1);
    const kn_tensor words = kn_index_select(weight.words, 0, indices),
                    scales = kn_index_select(weight.scales, 0, indices);
    return kn_scope_return(scope, kn_reshape(dequantized(words, scales, sizes.bits), shape));
}
