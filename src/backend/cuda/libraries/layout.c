/* Matches Kiln's strides to what the libraries accept (a contiguous axis, one batch stride,
 * channels last), and pads sizes so that tensor cores can be used. */
#include "backend/cuda/libraries/layout.h"

#include "base/memory.h"

#include <string.h>

#define MAX_BATCHES 65535 /* a grid's third axis */

int64_t kn_padded_count(const kn_library_operand *operand) {
    int64_t count = 1;
    for (int i = 0; i < operand->rank; i++) count *= operand->padded[i];
    return count;
}

int64_t kn_library_stride(const kn_library_operand *operand, int axis) {
    if (!operand->is_copied && operand->size[axis] > 1) return operand->stride[axis];
    int64_t stride = 1;
    for (int i = axis + 1; i < operand->rank; i++) stride *= operand->padded[i];
    return stride;
}

int kn_library_alignment(const kn_library_operand *operand, int most) {
    if (operand->is_copied || !operand->rank) return most;
    const int64_t bytes = operand->offset * (int64_t)kn_dtype_size(operand->dtype) | most;
    return (int)(bytes & -bytes);
}

static kn_library_operand operand_in(const kn_kernel *kernel, int buffer, int64_t offset,
                                     int parameter) {
    return (kn_library_operand){.buffer = buffer,
                                .offset_parameter = parameter,
                                .dtype = kernel->buffers[buffer].dtype,
                                .offset = offset,
                                .is_copied = parameter != KN_NO_PARAMETER};
}

static void add_axis(kn_library_operand *operand, int64_t size, int64_t stride, int64_t padded) {
    operand->size[operand->rank] = size;
    operand->stride[operand->rank] = stride;
    operand->padded[operand->rank++] = padded;
    operand->is_copied |= padded != size;
}

static int64_t aligned_size(int64_t size, kn_dtype dtype) {
    return (int64_t)kn_round_up((size_t)size, KN_VECTOR_BYTES / kn_dtype_size(dtype));
}

static bool has_aligned_rows(const kn_library_operand *operand) {
    bool is_aligned = kn_library_alignment(operand, KN_VECTOR_BYTES) == KN_VECTOR_BYTES;
    for (int i = 0; i < operand->rank - 1; i++) {
        const int64_t stride = kn_library_stride(operand, i);
        is_aligned &= aligned_size(stride, operand->dtype) == stride;
    }
    return is_aligned;
}

/* One of a matmul's three sizes, as an operand has it. */
typedef struct matrix_axis {
    int64_t size, stride, padded;
} matrix_axis;

static bool is_contiguous(matrix_axis axis) {
    return axis.size > 1 && axis.stride == 1;
}

static bool sums_last_axis(matrix_axis kept, matrix_axis summed) {
    return is_contiguous(summed) || !(is_contiguous(kept) || (kept.size == 1 && summed.size > 1));
}

static kn_library_operand matrix_operand(const kn_kernel *kernel, const kn_matrix *matrix,
                                         matrix_axis rows, matrix_axis columns, bool pads) {
    const kn_access *batch = &matrix->batch;
    kn_library_operand operand =
        operand_in(kernel, matrix->buffer, batch->offset, batch->offset_parameter);
    for (int i = 0; i < batch->rank; i++)
        add_axis(&operand, batch->size[i], batch->stride[i], batch->size[i]);
    add_axis(&operand, rows.size, rows.stride, rows.padded);
    add_axis(&operand, columns.size, columns.stride, columns.padded);
    operand.is_copied |= batch->rank > 1 || (batch->size[0] > 1 && batch->stride[0] < 0) ||
                         (columns.size > 1 && columns.stride != 1) ||
                         (rows.size > 1 && (rows.stride < columns.size || rows.stride > INT32_MAX));
    if (pads && !operand.is_copied) operand.is_copied = !has_aligned_rows(&operand);
    return operand;
}

static kn_library_operand addend_operand(const kn_kernel *kernel, int load) {
    const kn_access *access = &kernel->accesses[kernel->instructions[load].access];
    kn_library_operand operand = operand_in(kernel, kernel->instructions[load].buffer,
                                            access->offset, access->offset_parameter);
    operand.is_copied |= operand.offset != aligned_size(operand.offset, operand.dtype);
    return operand;
}

static void add_result_axes(kn_library_operand *operand, int64_t batches, matrix_axis m,
                            matrix_axis n) {
    add_axis(operand, batches, m.size * n.size, batches);
    add_axis(operand, m.size, n.size, m.padded);
    add_axis(operand, n.size, 1, n.padded);
}

static bool lay_out_matmul(const kn_kernel *kernel, bool pads, kn_product_layout *layout) {
    const kn_matmul_shape *shape = &kernel->matmul;
    const kn_matrix *matrices[] = {&shape->a, &shape->b};
    if (shape->a.batch.guarded || shape->b.batch.guarded || shape->batches > MAX_BATCHES ||
        KN_MAX(shape->k, KN_MAX(shape->m, shape->n)) > INT32_MAX - KN_VECTOR_BYTES) {
        return false;
    }
    matrix_axis kept[] = {{shape->m, shape->a.row_stride, shape->m},
                          {shape->n, shape->b.column_stride, shape->n}};
    matrix_axis summed[] = {{shape->k, shape->a.column_stride, shape->k},
                            {shape->k, shape->b.row_stride, shape->k}};
    bool *sums_last = layout->sums_last_axis;
    for (int i = 0; i < 2; i++) sums_last[i] = sums_last_axis(kept[i], summed[i]);
    if (pads) {
        kept[1].padded = aligned_size(shape->n, kernel->product_dtype);
        if (!sums_last[0]) kept[0].padded = aligned_size(shape->m, kernel->product_dtype);
        if (sums_last[0] || sums_last[1])
            summed[0].padded = summed[1].padded = aligned_size(shape->k, kernel->product_dtype);
    }
    kn_library_operand *operands = layout->operands;
    for (int i = 0; i < 2; i++) {
        operands[i] = matrix_operand(kernel, matrices[i], sums_last[i] ? kept[i] : summed[i],
                                     sums_last[i] ? summed[i] : kept[i], pads);
    }
    if (layout->epilogue.bias >= 0) {
        operands[KN_BIAS] = addend_operand(kernel, layout->epilogue.bias);
        add_axis(&operands[KN_BIAS], shape->n, 1, kept[1].padded);
    }
    if (layout->epilogue.residual >= 0) {
        operands[KN_RESIDUAL] = addend_operand(kernel, layout->epilogue.residual);
        add_result_axes(&operands[KN_RESIDUAL], shape->batches, kept[0], kept[1]);
    }
    add_result_axes(&operands[KN_RESULT], shape->batches, kept[0], kept[1]);
    return true;
}

/* [outer][three sizes][channels]; dense, unless `strides` has those of kn_conv_shape's weight. */
static void add_conv_axes(kn_library_operand *operand, int64_t outer, const int64_t sizes[3],
                          int64_t channels, int64_t padded, const int64_t *strides) {
    const int64_t size[] = {outer, sizes[0], sizes[1], sizes[2], channels};
    static const int weight_axis[] = {0, 2, 3, 4, 1};
    int64_t dense = outer * sizes[0] * sizes[1] * sizes[2] * channels;
    for (int i = 0; i < 5; i++) {
        dense /= size[i];
        const int64_t stride = strides ? strides[weight_axis[i]] : dense;
        add_axis(operand, size[i], stride, i == 4 ? padded : size[i]);
        operand->is_copied |= size[i] > 1 && stride != dense;
    }
    operand->is_copied |= operand->offset != aligned_size(operand->offset, operand->dtype);
}

/* Only input channels are padded, which serves the first layer of a network for images. */
static bool lay_out_conv(const kn_kernel *kernel, bool pads, kn_product_layout *layout) {
    const kn_conv_shape *shape = &kernel->conv;
    if (pads && shape->groups > 1) return false;
    const int buffers[] = {shape->input, shape->output, shape->weight};
    kn_library_operand *operands[3];
    for (int i = 0, operand = 0; i < 3; i++) {
        operands[i] = &layout->operands[buffers[i] < 0 ? KN_RESULT : operand++];
        if (buffers[i] < 0) continue;
        *operands[i] =
            operand_in(kernel, buffers[i], i == 2 ? shape->weight_offset : 0, KN_NO_PARAMETER);
    }
    const int64_t channels = shape->input_channels;
    const int64_t padded = pads ? aligned_size(channels, kernel->product_dtype) : channels;
    add_conv_axes(operands[0], shape->batch, shape->input_size, channels, padded, NULL);
    add_conv_axes(operands[1], shape->batch, shape->output_size, shape->output_channels,
                  shape->output_channels, NULL);
    add_conv_axes(operands[2], shape->output_channels, shape->kernel_size, channels / shape->groups,
                  padded / shape->groups, shape->weight < 0 ? NULL : shape->weight_stride);
    return true;
}

static bool lay_out(const kn_kernel *kernel, bool takes_addends, bool pads,
                    kn_product_layout *layout) {
    *layout = (kn_product_layout){.epilogue = kn_leading_epilogue(kernel, takes_addends)};
    layout->operands[KN_RESULT] = (kn_library_operand){
        .buffer = -1, .offset_parameter = KN_NO_PARAMETER, .dtype = layout->epilogue.dtype};
    return kernel->kind == KN_KERNEL_MATMUL ? lay_out_matmul(kernel, pads, layout)
                                            : lay_out_conv(kernel, pads, layout);
}

bool kn_lay_out_product(const kn_kernel *kernel, bool takes_addends, bool pads,
                        kn_product_layout *layout) {
    if (!lay_out(kernel, takes_addends, pads, layout)) return false;
    kn_product_layout plain;
    if (!pads || !lay_out(kernel, takes_addends, false, &plain)) return true;
    for (int i = 0; i < KN_OPERAND_COUNT; i++) {
        const kn_library_operand *a = &layout->operands[i], *b = &plain.operands[i];
        if (a->is_copied != b->is_copied || memcmp(a->padded, b->padded, sizeof a->padded) != 0)
            return true;
    }
    return false;
}
