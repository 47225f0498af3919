#include "backend/cuda/libraries/layout.h"

#include "base/memory.h"

#include <string.h>

#define MAX_BATCHES 65535 /* a grid's third axis */

int64_t kn_padded_count(const kn_window *window) {
    int64_t count = 1;
    for (int i = 0; i < window->rank; i++) count *= window->padded[i];
    return count;
}

int64_t kn_library_stride(const kn_window *window, int axis) {
    if (!window->is_copied && window->size[axis] > 1) return window->stride[axis];
    int64_t stride = 1;
    for (int i = axis + 1; i < window->rank; i++) stride *= window->padded[i];
    return stride;
}

int kn_library_alignment(const kn_window *window, int most) {
    if (window->is_copied || !window->rank) return most;
    const int64_t bytes = window->offset * (int64_t)kn_dtype_size(window->dtype) | most;
    return (int)(bytes & -bytes);
}

static kn_window window_in(const kn_kernel *kernel, int buffer, int64_t offset, int parameter) {
    return (kn_window){.buffer = buffer,
                       .offset_parameter = parameter,
                       .dtype = kernel->buffers[buffer].dtype,
                       .offset = offset,
                       .is_copied = parameter != KN_NO_PARAMETER};
}

static void add_axis(kn_window *window, int64_t size, int64_t stride, int64_t padded) {
    window->size[window->rank] = size;
    window->stride[window->rank] = stride;
    window->padded[window->rank++] = padded;
    window->is_copied |= padded != size;
}

static int64_t aligned_size(int64_t size, kn_dtype dtype) {
    return (int64_t)kn_round_up((size_t)size, KN_VECTOR_BYTES / kn_dtype_size(dtype));
}

static bool has_aligned_rows(const kn_window *window) {
    bool is_aligned = kn_library_alignment(window, KN_VECTOR_BYTES) == KN_VECTOR_BYTES;
    for (int i = 0; i < window->rank - 1; i++) {
        const int64_t stride = kn_library_stride(window, i);
        is_aligned &= aligned_size(stride, window->dtype) == stride;
    }
    return is_aligned;
}

/* One of a matmul's three sizes, as an operand has it. */
typedef struct extent {
    int64_t size, stride, padded;
} extent;

static bool is_contiguous(extent axis) {
    return axis.size > 1 && axis.stride == 1;
}

static bool sums_last_axis(extent kept, extent summed) {
    return is_contiguous(summed) || !(is_contiguous(kept) || (kept.size == 1 && summed.size > 1));
}

static kn_window operand_window(const kn_kernel *kernel, const kn_matrix *matrix, extent rows,
                                extent columns, bool pads) {
    const kn_access *batch = &matrix->batch;
    kn_window window = window_in(kernel, matrix->buffer, batch->offset, batch->offset_parameter);
    for (int i = 0; i < batch->rank; i++)
        add_axis(&window, batch->size[i], batch->stride[i], batch->size[i]);
    add_axis(&window, rows.size, rows.stride, rows.padded);
    add_axis(&window, columns.size, columns.stride, columns.padded);
    window.is_copied |= batch->rank > 1 || (batch->size[0] > 1 && batch->stride[0] < 0) ||
                        (columns.size > 1 && columns.stride != 1) ||
                        (rows.size > 1 && (rows.stride < columns.size || rows.stride > INT32_MAX));
    if (pads && !window.is_copied) window.is_copied = !has_aligned_rows(&window);
    return window;
}

static kn_window addend_window(const kn_kernel *kernel, int load) {
    const kn_access *access = &kernel->accesses[kernel->instructions[load].access];
    kn_window window = window_in(kernel, kernel->instructions[load].buffer, access->offset,
                                 access->offset_parameter);
    window.is_copied |= window.offset != aligned_size(window.offset, window.dtype);
    return window;
}

static void add_result_axes(kn_window *window, int64_t batches, extent m, extent n) {
    add_axis(window, batches, m.size * n.size, batches);
    add_axis(window, m.size, n.size, m.padded);
    add_axis(window, n.size, 1, n.padded);
}

static bool lay_out_matmul(const kn_kernel *kernel, bool pads, kn_product_layout *layout) {
    const kn_matmul_shape *shape = &kernel->matmul;
    const kn_matrix *matrices[] = {&shape->a, &shape->b};
    if (shape->a.batch.guarded || shape->b.batch.guarded || shape->batches > MAX_BATCHES ||
        KN_MAX(shape->k, KN_MAX(shape->m, shape->n)) > INT32_MAX - KN_VECTOR_BYTES) {
        return false;
    }
    extent kept[] = {{shape->m, shape->a.row_stride, shape->m},
                     {shape->n, shape->b.column_stride, shape->n}};
    extent summed[] = {{shape->k, shape->a.column_stride, shape->k},
                       {shape->k, shape->b.row_stride, shape->k}};
    bool *sums_last = layout->sums_last_axis;
    for (int i = 0; i < 2; i++) sums_last[i] = sums_last_axis(kept[i], summed[i]);
    if (pads) {
        kept[1].padded = aligned_size(shape->n, kernel->product_dtype);
        if (!sums_last[0]) kept[0].padded = aligned_size(shape->m, kernel->product_dtype);
        if (sums_last[0] || sums_last[1])
            summed[0].padded = summed[1].padded = aligned_size(shape->k, kernel->product_dtype);
    }
    kn_window *windows = layout->windows;
    for (int i = 0; i < 2; i++) {
        windows[i] = operand_window(kernel, matrices[i], sums_last[i] ? kept[i] : summed[i],
                                    sums_last[i] ? summed[i] : kept[i], pads);
    }
    if (layout->epilogue.bias >= 0) {
        windows[KN_BIAS] = addend_window(kernel, layout->epilogue.bias);
        add_axis(&windows[KN_BIAS], shape->n, 1, kept[1].padded);
    }
    if (layout->epilogue.residual >= 0) {
        windows[KN_RESIDUAL] = addend_window(kernel, layout->epilogue.residual);
        add_result_axes(&windows[KN_RESIDUAL], shape->batches, kept[0], kept[1]);
    }
    add_result_axes(&windows[KN_RESULT], shape->batches, kept[0], kept[1]);
    return true;
}

/* [outer][three sizes][channels]; dense, unless `strides` has those of kn_conv_shape's weight. */
static void add_conv_axes(kn_window *window, int64_t outer, const int64_t sizes[3],
                          int64_t channels, int64_t padded, const int64_t *strides) {
    const int64_t size[] = {outer, sizes[0], sizes[1], sizes[2], channels};
    static const int weight_axis[] = {0, 2, 3, 4, 1};
    int64_t dense = outer * sizes[0] * sizes[1] * sizes[2] * channels;
    for (int i = 0; i < 5; i++) {
        dense /= size[i];
        const int64_t stride = strides ? strides[weight_axis[i]] : dense;
        add_axis(window, size[i], stride, i == 4 ? padded : size[i]);
        window->is_copied |= size[i] > 1 && stride != dense;
    }
    window->is_copied |= window->offset != aligned_size(window->offset, window->dtype);
}

/* Only input channels are padded, which serves the first layer of a network for images. */
static bool lay_out_conv(const kn_kernel *kernel, bool pads, kn_product_layout *layout) {
    const kn_conv_shape *shape = &kernel->conv;
    if (pads && shape->groups > 1) return false;
    const int buffers[] = {shape->input, shape->output, shape->weight};
    kn_window *windows[3];
    for (int i = 0, operand = 0; i < 3; i++) {
        windows[i] = &layout->windows[buffers[i] < 0 ? KN_RESULT : operand++];
        if (buffers[i] < 0) continue;
        *windows[i] =
            window_in(kernel, buffers[i], i == 2 ? shape->weight_offset : 0, KN_NO_PARAMETER);
    }
    const int64_t channels = shape->input_channels;
    const int64_t padded = pads ? aligned_size(channels, kernel->product_dtype) : channels;
    add_conv_axes(windows[0], shape->batch, shape->input_size, channels, padded, NULL);
    add_conv_axes(windows[1], shape->batch, shape->output_size, shape->output_channels,
                  shape->output_channels, NULL);
    add_conv_axes(windows[2], shape->output_channels, shape->kernel_size, channels / shape->groups,
                  padded / shape->groups, shape->weight < 0 ? NULL : shape->weight_stride);
    return true;
}

static bool lay_out(const kn_kernel *kernel, bool takes_addends, bool pads,
                    kn_product_layout *layout) {
    *layout = (kn_product_layout){.epilogue = kn_leading_epilogue(kernel, takes_addends)};
    layout->windows[KN_RESULT] = (kn_window){
        .buffer = -1, .offset_parameter = KN_NO_PARAMETER, .dtype = layout->epilogue.dtype};
    return kernel->kind == KN_KERNEL_MATMUL ? lay_out_matmul(kernel, pads, layout)
                                            : lay_out_conv(kernel, pads, layout);
}

bool kn_lay_out_product(const kn_kernel *kernel, bool takes_addends, bool pads,
                        kn_product_layout *layout) {
    if (!lay_out(kernel, takes_addends, pads, layout)) return false;
    kn_product_layout plain;
    if (!pads || !lay_out(kernel, takes_addends, false, &plain)) return true;
    for (int i = 0; i < KN_WINDOW_COUNT; i++) {
        const kn_window *a = &layout->windows[i], *b = &plain.windows[i];
        if (a->is_copied != b->is_copied || memcmp(a->padded, b->padded, sizeof a->padded) != 0)
            return true;
    }
    return false;
}
