/* The operands of the kernels that read memory in their own way: sizes and strides for a matmul,
 * a convolution, a scatter or a claim. */
#include "compile/kernel_builder.h"

#include "compile/layout.h"
#include "compile/view.h"

static int read_buffer(kn_kernel_builder *builder, kn_value *operand) {
    return kn_builder_buffer(builder, kn_value_base(operand), false);
}

static kn_matrix matrix_of(kn_kernel_builder *builder, kn_value *operand) {
    const int rank = operand->is.rank;
    const kn_view view = kn_view_of(operand);
    const kn_order row_major = kn_row_major();
    return (kn_matrix){read_buffer(builder, operand), kn_view_access(&view, &row_major, rank - 2),
                       kn_view_stride(&view, rank - 2), kn_view_stride(&view, rank - 1)};
}

static void describe_matmul(kn_kernel_builder *builder, kn_value *value) {
    kn_matmul_shape *shape = &builder->kernel.matmul;
    const kn_definition *a = &value->is.operands[0]->is;
    shape->m = a->dims[a->rank - 2];
    shape->n = value->is.dims[value->is.rank - 1];
    shape->k = a->dims[a->rank - 1];
    shape->batches = kn_size_product(a->dims, a->rank - 2);
    shape->grouped = value->is.grouped;
    if (shape->grouped) shape->ends_buffer = read_buffer(builder, value->is.operands[2]);
    shape->refuses_tf32 = value->is.refuses_tf32;
    shape->a = matrix_of(builder, value->is.operands[0]);
    shape->b = matrix_of(builder, value->is.operands[1]);
    if (!value->is.quantized_bits) return;
    builder->kernel.encoded =
        (kn_encoded_operands){.quantized_bits = value->is.quantized_bits,
                              .scales = read_buffer(builder, value->is.operands[2])};
    shape->b.row_stride = 1;
    shape->b.column_stride = shape->k;
}

static void describe_zero_points(kn_kernel_builder *builder, kn_value *const *zeros) {
    kn_encoded_operands *encoded = &builder->kernel.encoded;
    for (; zeros[encoded->zero_count]; encoded->zero_count++)
        encoded->zeros[encoded->zero_count] = read_buffer(builder, zeros[encoded->zero_count]);
}

static void describe_conv(kn_kernel_builder *builder, kn_value *value) {
    kn_value *const *operands = value->is.operands;
    const bool is_forward = value->is.op == KN_KERNEL_CONV_FORWARD;
    const bool computes_weight = value->is.op == KN_KERNEL_CONV_WEIGHT_GRADIENT;
    kn_value *input = is_forward ? operands[0] : computes_weight ? operands[1] : value;
    kn_value *output = is_forward ? value : operands[0];
    kn_value *weight = computes_weight ? value : operands[1];
    const kn_view taps = kn_view_of(weight);
    kn_conv_shape *shape = &builder->kernel.conv;
    *shape = (kn_conv_shape){.batch = input->is.dims[0],
                             .groups = value->is.conv[KN_CONV_GROUPS],
                             .input_channels = input->is.dims[1],
                             .output_channels = output->is.dims[1],
                             .weight_stride = {kn_view_stride(&taps, 0), kn_view_stride(&taps, 1)},
                             .weight_offset = taps.offset};
    shape->input = input == value ? -1 : read_buffer(builder, input);
    shape->output = output == value ? -1 : read_buffer(builder, output);
    shape->weight = weight == value ? -1 : read_buffer(builder, weight);
    for (int i = 0; i < 3; i++) {
        const int spatial = i - (5 - value->is.rank), axis = spatial + 2;
        const bool exists = spatial >= 0;
        shape->input_size[i] = exists ? input->is.dims[axis] : 1;
        shape->output_size[i] = exists ? output->is.dims[axis] : 1;
        shape->kernel_size[i] = exists ? weight->is.dims[axis] : 1;
        shape->stride[i] = exists ? value->is.conv[KN_CONV_STRIDE + spatial] : 1;
        shape->padding[i] = exists ? value->is.conv[KN_CONV_PADDING + spatial] : 0;
        shape->dilation[i] = exists ? value->is.conv[KN_CONV_DILATION + spatial] : 1;
        shape->weight_stride[2 + i] = exists ? kn_view_stride(&taps, axis) : 0;
    }
}

static void describe_scatter(kn_kernel_builder *builder, kn_value *value) {
    kn_value *const *operands = value->is.operands;
    const int axis = value->is.axis;
    const kn_order row_major = kn_row_major();
    kn_scatter_shape *shape = &builder->kernel.scatter;
    *shape = (kn_scatter_shape){
        .outer = kn_size_product(value->is.dims, axis),
        .extent = value->is.dims[axis],
        .inner = kn_size_product(value->is.dims + axis + 1, value->is.rank - axis - 1),
        .sources = operands[KN_SCATTER_INDEX]->is.dims[axis],
        .combine = (kn_op)value->is.op,
        .is_distinct = value->is.is_distinct,
        .base = kn_value_access(operands[KN_SCATTER_BASE], &row_major),
        .index = kn_value_access(operands[KN_SCATTER_INDEX], &row_major),
        .source = kn_value_access(operands[KN_SCATTER_SOURCE], &row_major)};
    kn_value *order = operands[KN_SCATTER_ORDER];
    shape->base_buffer = read_buffer(builder, operands[KN_SCATTER_BASE]);
    shape->index_buffer = read_buffer(builder, operands[KN_SCATTER_INDEX]);
    shape->source_buffer =
        order || value->inlines_source ? -1 : read_buffer(builder, operands[KN_SCATTER_SOURCE]);
    shape->order_buffer = order ? read_buffer(builder, order) : -1;
    shape->destination_buffer = kn_builder_buffer(builder, value, true);
}

static void describe_claim(kn_kernel_builder *builder, kn_claimed *claimed) {
    kn_claim *claim = &claimed->claim;
    builder->kernel.claim = claim;
    for (int i = 0; i < claim->input_count; i++)
        claim->tensors[i].buffer = read_buffer(builder, claimed->inputs[i]);
    for (int i = 0; i < claim->output_count; i++) {
        claim->tensors[claim->input_count + i].buffer =
            kn_builder_buffer(builder, claimed->outputs[i], true);
    }
}

void kn_builder_set_operands(kn_kernel_builder *builder, kn_value *value) {
    if (value->is.kind == KN_VALUE_CLAIM) {
        builder->kernel.kind = KN_KERNEL_CLAIM;
        describe_claim(builder, value->claimed);
        return;
    }
    if (value->is.kind == KN_VALUE_SCATTER) {
        builder->kernel.kind = KN_KERNEL_SCATTER;
        describe_scatter(builder, value);
        return;
    }
    builder->kernel.kind = (kn_kernel_kind)value->is.op;
    builder->kernel.product_dtype = (kn_dtype)value->is.operands[0]->is.dtype;
    if (value->is.dtype == KN_I32) describe_zero_points(builder, value->is.operands + 2);
    if (value->is.op == KN_KERNEL_MATMUL)
        describe_matmul(builder, value);
    else
        describe_conv(builder, value);
}
