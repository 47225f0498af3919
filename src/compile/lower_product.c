/* Lowering of matmuls and convolutions: the types and layouts in which they read their operands. */
#include "base/shape.h"
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"
#include "compile/view.h"

static kn_value *swap_last_axes(kn_compiler *compiler, kn_value *value) {
    int64_t axes[KN_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    if (!value) return NULL;
    axes[value->is.rank - 1]--;
    axes[value->is.rank - 2]++;
    return kn_view_permute(compiler, value, axes);
}

static kn_value *product(kn_compiler *compiler, kn_definition *definition, kn_value *first,
                         kn_value *second, kn_order order, kn_preference preference) {
    definition->operands[0] = kn_value_in_memory(compiler, first);
    definition->operands[1] = kn_value_in_memory(compiler, second);
    if (!definition->operands[0] || !definition->operands[1]) return NULL;
    kn_value *value = kn_value_intern(compiler, definition, NULL);
    if (!value) return NULL;
    value->order = order;
    value->preference = preference;
    return value;
}

/* Integers have no GEMM kernel: they are multiplied as [batch, m, k, n] and summed over k. */
static kn_value *integer_matmul(kn_compiler *compiler, kn_value *a, kn_value *b,
                                const kn_shape *shape) {
    const int64_t m = shape->dims[shape->rank - 2], n = shape->dims[shape->rank - 1];
    const int64_t k = a->is.dims[a->is.rank - 1],
                  batch = kn_size_product(shape->dims, shape->rank - 2);
    const kn_dtype dtype = (kn_dtype)a->is.dtype;
    kn_value *factors[] = {kn_view_reshape(compiler, a, &(kn_shape){4, {batch, m, k, 1}}),
                           kn_view_reshape(compiler, b, &(kn_shape){4, {batch, 1, k, n}})};
    kn_value *terms =
        kn_value_map(compiler, KN_OP_MUL, dtype, &(kn_shape){4, {batch, m, k, n}}, factors);
    kn_value *sums =
        kn_lower_reduction(compiler, KN_OP_ADD, terms, &(kn_shape){4, {batch, m, 1, n}});
    return kn_view_reshape(compiler, sums, shape);
}

/* The type in which a matmul or convolution reads its operands. */
static kn_dtype operand_dtype(const kn_compiler *compiler, kn_dtype dtype) {
    return (compiler->target->limits.narrow_products >> dtype) & 1U ? dtype
                                                                    : kn_compute_dtype(dtype);
}

/* The 16-bit floats in memory that this widens to f32, or else itself. */
static kn_value *before_widening(kn_compiler *compiler, kn_value *value) {
    const kn_value *cast = kn_value_base(value);
    if (cast->is.kind != KN_VALUE_MAP || cast->is.op != KN_OP_CAST || cast->is.dtype != KN_F32)
        return value;
    kn_value *narrow = cast->is.operands[0];
    if (!kn_dtype_is_half((kn_dtype)narrow->is.dtype) ||
        kn_value_base(narrow)->is.kind != KN_VALUE_INPUT)
        return value;
    if (cast == value) return narrow;
    if (value->is.view.guarded || !kn_value_is_aligned(narrow, &cast->order)) return value;
    const kn_shape shape = kn_value_shape(value);
    return kn_view_new(compiler, kn_value_base(narrow), &shape, &value->is.view);
}

static kn_value *matmul_operand(kn_compiler *compiler, kn_value *value) {
    const kn_dtype dtype = (kn_dtype)value->is.dtype;
    if (compiler->target->limits.has_encoded_operands && kn_dtype_is_float(dtype))
        return compiler->target->fuses ? before_widening(compiler, value) : value;
    return kn_value_cast(compiler, value, operand_dtype(compiler, dtype));
}

/* With one stride for its rows and one for its columns, and the batches of `shape`. */
static kn_value *as_matrices(kn_compiler *compiler, kn_value *side, bool is_transposed,
                             const kn_shape *shape) {
    if (side) side = kn_view_unsplit(compiler, side, 3U << (side->is.rank - 2));
    if (is_transposed) side = swap_last_axes(compiler, side);
    if (!side) return NULL;
    kn_shape batched = *shape;
    for (int back = 1; back <= 2; back++)
        batched.dims[batched.rank - back] = side->is.dims[side->is.rank - back];
    return kn_view_expand(compiler, side, &batched);
}

static kn_value *lower_matmul(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                              const kn_shape *shape) {
    const kn_dtype dtype = kn_compute_dtype(node->dtype);
    kn_value *sides[2];
    for (int i = 0; i < 2; i++) {
        sides[i] = as_matrices(compiler, matmul_operand(compiler, sources[i]),
                               kn_node_attribute(node, i), shape);
        if (!sides[i]) return NULL;
    }
    kn_definition definition = kn_define(KN_VALUE_PRODUCT, KN_KERNEL_MATMUL, dtype, shape);
    definition.refuses_tf32 = kn_node_attribute(node, 2) != 0;
    kn_value *result = kn_dtype_is_float(dtype)
                           ? product(compiler, &definition, sides[0], sides[1], kn_row_major(),
                                     KN_PREFERS_AS_MATMUL)
                           : integer_matmul(compiler, sides[0], sides[1], shape);
    return kn_value_cast(compiler, result, node->dtype);
}

/* In a buffer of its own, in row-major order. */
static kn_value *whole_buffer(kn_compiler *compiler, kn_value *value) {
    const kn_order row_major = kn_row_major();
    if (!value) return NULL;
    if (!kn_value_is_aligned(value, &row_major)) return kn_value_copy(compiler, value, row_major);
    value->is_pinned = true;
    return kn_value_in_memory(compiler, value);
}

kn_value *kn_lower_grouped_matmul(kn_compiler *compiler, const kn_node *node,
                                  kn_value *const *sources, const kn_shape *shape) {
    const bool groups_rows = kn_node_composite(node)->claim == KN_CLAIM_GROUPED_MATMUL;
    const kn_order row_major = kn_row_major();
    kn_value *sides[2], *ends = sources[2];
    for (int i = 0; i < 2; i++) {
        kn_value *side = kn_value_cast(compiler, sources[i], operand_dtype(compiler, node->dtype));
        side = kn_view_unsplit(compiler, side, ~0U);
        if (i == 0 && !groups_rows) side = swap_last_axes(compiler, side);
        if (!side) return NULL;
        const int64_t *matrix = side->is.dims + side->is.rank - 2;
        sides[i] =
            kn_view_expand(compiler, side, &(kn_shape){3, {ends->count, matrix[0], matrix[1]}});
    }
    kn_definition definition =
        kn_define(KN_VALUE_PRODUCT, KN_KERNEL_MATMUL, kn_compute_dtype(node->dtype), shape);
    definition.grouped = groups_rows ? KN_GROUPED_ROWS : KN_GROUPED_TERMS;
    definition.operands[2] = whole_buffer(compiler, ends);
    if (!definition.operands[2]) return NULL;
    kn_value *result =
        product(compiler, &definition, sides[0], sides[1], row_major, KN_PREFERS_AS_MATMUL);
    return kn_value_cast(compiler, result, node->dtype);
}

static kn_value *channels_last(kn_compiler *compiler, kn_value *value) {
    if (!value) return NULL;
    const kn_order order = kn_channels_last(value->is.rank);
    kn_suggest_order(value, &order, KN_PREFERS_AS_CONV);
    if (!kn_value_is_aligned(value, &order)) return kn_value_copy(compiler, value, order);
    value->is_pinned = true;
    return value;
}

static kn_value *readable_weight(kn_compiler *compiler, kn_value *weight) {
    if (compiler->target->wants_weights_channels_last) {
        kn_value *relaid = channels_last(compiler, weight);
        if (relaid && relaid != weight && weight->is.kind == KN_VALUE_INPUT)
            weight->relaid = relaid;
        return relaid;
    }
    weight = kn_view_unsplit(compiler, weight, ~0U);
    if (!weight || kn_view_of(weight).offset_parameter == KN_NO_PARAMETER) return weight;
    return kn_value_copy(compiler, weight, kn_channels_last(weight->is.rank));
}

/* Whether each group has one channel on both sides. */
static bool is_depthwise(const kn_value *first, const kn_value *second, const kn_shape *shape,
                         int64_t groups) {
    const int64_t channels = kn_size_literal(groups);
    return groups > 1 && kn_size_equal(first->is.dims[1], channels) &&
           (second->is.dims[1] == 1 || kn_size_equal(second->is.dims[1], channels)) &&
           (shape->dims[1] == 1 || kn_size_equal(shape->dims[1], channels));
}

static kn_value *lower_conv(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                            const kn_shape *shape) {
    const kn_dtype dtype = kn_compute_dtype(node->dtype);
    static const kn_kernel_kind kinds[] = {[KN_CONV] = KN_KERNEL_CONV_FORWARD,
                                           [KN_CONV_INPUT_GRADIENT] = KN_KERNEL_CONV_INPUT_GRADIENT,
                                           [KN_CONV_WEIGHT_GRADIENT] =
                                               KN_KERNEL_CONV_WEIGHT_GRADIENT};
    const kn_kernel_kind kind = kinds[node->primitive];
    kn_definition definition = kn_define(KN_VALUE_PRODUCT, (int)kind, dtype, shape);
    memcpy(definition.conv, node->attributes->items, sizeof definition.conv);
    const bool widens =
        compiler->target->limits.has_encoded_operands && node->dtype != dtype &&
        is_depthwise(sources[0], sources[1], shape, definition.conv[KN_CONV_GROUPS]);
    const kn_dtype read_as = widens ? dtype : operand_dtype(compiler, node->dtype);
    kn_value *first = channels_last(compiler, kn_value_cast(compiler, sources[0], read_as));
    kn_value *second = kn_value_cast(compiler, sources[1], read_as);
    second = kind == KN_KERNEL_CONV_WEIGHT_GRADIENT ? channels_last(compiler, second)
                                                    : readable_weight(compiler, second);
    if (second && kn_value_is_oversize(compiler, kn_value_base(second)))
        second = kn_value_copy(compiler, second, kn_channels_last(shape->rank));
    if (first && second &&
        (kn_value_is_oversize(compiler, first) || kn_value_is_oversize(compiler, second) ||
         (!kn_open_size_trace &&
          kn_is_oversize(compiler->target, dtype, kn_shape_count(*shape))))) {
        kn_fail(KN_ERROR_UNSUPPORTED,
                "a convolution's weight, and each item of its batch, must fit one binding on %s, "
                "which is %llu bytes; this one has the shapes %s, %s and %s",
                compiler->target->name,
                (unsigned long long)compiler->target->limits.max_binding_bytes,
                KN_SHAPE_TEXT(first->is), KN_SHAPE_TEXT(second->is), KN_SHAPE_TEXT(*shape));
        return NULL;
    }
    kn_value *result = product(compiler, &definition, first, second, kn_channels_last(shape->rank),
                               KN_PREFERS_AS_CONV);
    return kn_value_cast(compiler, result, node->dtype);
}

kn_value *kn_lower_product(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                           const kn_shape *shape) {
    return (node->primitive == KN_MATMUL ? lower_matmul : lower_conv)(compiler, node, sources,
                                                                      shape);
}

/* Settings are numbers to a template, and these are part of a kernel's structure. */
static void fix_settings(const kn_node *node, int64_t *settings) {
    double real[KN_MAX_COMPOSITE_SETTINGS], symbolic[KN_MAX_COMPOSITE_SETTINGS];
    const int count = kn_composite_settings(node, real);
    kn_symbolic_settings(node, symbolic);
    for (int i = 0; i < count; i++) {
        int64_t symbol;
        memcpy(&symbol, &symbolic[i], sizeof symbol);
        kn_size_equal(symbol, kn_size_literal((int64_t)kn_scalar_bits(real[i], KN_F64)));
        settings[i] = (int64_t)real[i];
    }
}

bool kn_is_encoded_product(const kn_compiler *compiler, const kn_node *node,
                           kn_value *const *sources, const kn_shape *shape) {
    const kn_claim_kind kind = kn_node_composite(node)->claim;
    if (!compiler->target->limits.has_encoded_operands) return false;
    if (kind == KN_CLAIM_QUANTIZED_PRODUCT) {
        return compiler->target->fuses && kn_compute_dtype(node->dtype) == KN_F32 &&
               kn_fits_one_kernel(compiler, node, sources);
    }
    if ((kind != KN_CLAIM_INTEGER_MATMUL && kind != KN_CLAIM_INTEGER_CONV) ||
        !kn_fits_one_kernel(compiler, node, sources))
        return false;
    int64_t conv[KN_CONV_ATTRIBUTE_COUNT] = {0};
    fix_settings(node, conv);
    return !is_depthwise(sources[0], sources[1], shape, conv[KN_CONV_GROUPS]);
}

static kn_value *lower_quantized(kn_compiler *compiler, const kn_node *node,
                                 kn_value *const *sources, const kn_shape *shape) {
    kn_definition definition = kn_define(KN_VALUE_PRODUCT, KN_KERNEL_MATMUL, KN_F32, shape);
    int64_t bits = 0;
    fix_settings(node, &bits);
    definition.quantized_bits = (int)bits;
    definition.operands[2] = whole_buffer(compiler, sources[KN_QUANTIZED_SCALES]);
    if (!definition.operands[2]) return NULL;
    kn_value *x = whole_buffer(compiler, kn_value_cast(compiler, sources[KN_QUANTIZED_X], KN_F32));
    kn_value *words = whole_buffer(compiler, sources[KN_QUANTIZED_WORDS]);
    return kn_value_cast(
        compiler, product(compiler, &definition, x, words, kn_row_major(), KN_PREFERS_AS_MATMUL),
        node->dtype);
}

kn_value *kn_lower_encoded_product(kn_compiler *compiler, const kn_node *node,
                                   kn_value *const *sources, const kn_shape *shape) {
    const kn_claim_kind kind = kn_node_composite(node)->claim;
    if (kind == KN_CLAIM_QUANTIZED_PRODUCT) return lower_quantized(compiler, node, sources, shape);
    const bool is_conv = kind == KN_CLAIM_INTEGER_CONV;
    kn_definition definition = kn_define(
        KN_VALUE_PRODUCT, is_conv ? KN_KERNEL_CONV_FORWARD : KN_KERNEL_MATMUL, KN_I32, shape);
    for (uint32_t i = 2; i < node->listed_sources; i++) {
        definition.operands[i] = whole_buffer(compiler, sources[i]);
        if (!definition.operands[i]) return NULL;
    }
    if (!is_conv) {
        kn_value *a = as_matrices(compiler, sources[0], false, shape);
        return product(compiler, &definition, a, as_matrices(compiler, sources[1], false, shape),
                       kn_row_major(), KN_PREFERS_AS_MATMUL);
    }
    fix_settings(node, definition.conv);
    kn_value *image = channels_last(compiler, sources[0]);
    return product(compiler, &definition, image, readable_weight(compiler, sources[1]),
                   kn_channels_last(shape->rank), KN_PREFERS_AS_CONV);
}
