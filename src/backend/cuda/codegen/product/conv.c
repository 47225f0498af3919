/* Writes a convolution's addressing as an implicit GEMM; cu/conv*.cu are the templates. */
#include "backend/cuda/codegen/product/product.h"

/* If every phase has all its taps, they can share the loads of A. */
static bool has_phases_as_columns(const kn_conv_shape *shape) {
    for (int axis = 0; axis < 3; axis++) {
        const int64_t stride = shape->stride[axis];
        if (stride > 1 && (shape->dilation[axis] > 1 || shape->kernel_size[axis] % stride))
            return false;
    }
    return true;
}

/* One axis of an input gradient; cu/conv_input_gradient.cu explains the terms. */
typedef struct phased_axis {
    int64_t shift, phases, cells, phase_taps;
} phased_axis;

static phased_axis phased_axis_of(const kn_conv_shape *shape, int axis) {
    const int64_t stride = shape->stride[axis], size = shape->input_size[axis];
    const bool shares_cells = has_phases_as_columns(shape);
    const int64_t shift = shares_cells ? shape->padding[axis] % stride : 0;
    return (phased_axis){shift, shares_cells ? stride : KN_MIN(stride, size),
                         kn_ceil_div(size + shift, stride),
                         kn_ceil_div(shape->kernel_size[axis], kn_tap_period(shape, axis))};
}

/* Of a number that has no factor in common with the modulus, by Euclid's algorithm. */
static int64_t modular_inverse(int64_t number, int64_t modulus) {
    int64_t rests[] = {modulus, number % modulus}, factors[] = {0, 1};
    int last = 1;
    for (; rests[last]; last = !last) {
        factors[!last] -= rests[!last] / rests[last] * factors[last];
        rests[!last] %= rests[last];
    }
    return (factors[!last] + modulus) % modulus;
}

kn_gemm kn_cuda_gemm_of(const kn_kernel *kernel) {
    kn_gemm gemm = kn_gemm_of(kernel);
    if (kernel->kind != KN_KERNEL_CONV_INPUT_GRADIENT) return gemm;
    const kn_conv_shape *shape = &kernel->conv;
    gemm.m = shape->batch;
    gemm.k = shape->output_channels / shape->groups;
    for (int axis = 0; axis < 3; axis++) {
        const phased_axis phased = phased_axis_of(shape, axis);
        gemm.m *= phased.cells;
        gemm.k *= phased.phase_taps;
        *(has_phases_as_columns(shape) ? &gemm.n : &gemm.batches) *= phased.phases;
    }
    return gemm;
}

static void add_axis_index(kn_cuda_code *code, const char *name, int axis, int64_t value) {
    kn_cuda_index(code, kn_term_of("%s_%c", name, "zyx"[axis]).text, value);
}

static void add_axis_divisor(kn_cuda_code *code, const char *name, int axis, int64_t value) {
    kn_cuda_divisor(code, kn_term_of("%s_%c", name, "zyx"[axis]).text, value);
}

void kn_cuda_write_conv_geometry(kn_cuda_code *code) {
    const kn_conv_shape *shape = &code->source.kernel->conv;
    int axes = 1;
    for (int axis = 2; axis >= 0; axis--) {
        const int64_t period = kn_tap_period(shape, axis);
        add_axis_divisor(code, "input", axis, shape->input_size[axis]);
        add_axis_divisor(code, "output", axis, shape->output_size[axis]);
        add_axis_divisor(code, "kernel", axis, shape->kernel_size[axis]);
        add_axis_divisor(code, "stride", axis, shape->stride[axis]);
        add_axis_divisor(code, "period", axis, period);
        add_axis_index(code, "padding", axis, shape->padding[axis]);
        add_axis_index(code, "dilation", axis, shape->dilation[axis]);
        add_axis_index(code, "spacing", axis, kn_tap_spacing(shape, axis));
        add_axis_index(code, "weight", axis, shape->weight_stride[2 + axis]);
        const bool is_used = shape->input_size[axis] > 1 || shape->output_size[axis] > 1 ||
                             shape->kernel_size[axis] > 1 || shape->padding[axis] != 0 ||
                             shape->stride[axis] > 1;
        if (is_used) axes = 3 - axis;
    }
    kn_cuda_define(code, "AXES", axes);
    kn_cuda_divisor(code, "group_inputs", shape->input_channels / shape->groups);
    kn_cuda_divisor(code, "group_outputs", shape->output_channels / shape->groups);
    kn_cuda_index(code, "input_channels", shape->input_channels);
    kn_cuda_index(code, "output_channels", shape->output_channels);
    kn_cuda_index(code, "weight_offset", shape->weight_offset);
    kn_cuda_index(code, "weight_output", shape->weight_stride[0]);
    kn_cuda_index(code, "weight_input", shape->weight_stride[1]);
    KN_EMIT(code, "%s", kn_cu_conv);
}

static void write_phases(kn_cuda_code *code) {
    const kn_conv_shape *shape = &code->source.kernel->conv;
    bool is_strided = false, is_dilated = false;
    for (int axis = 0; axis < 3; axis++) {
        const phased_axis phased = phased_axis_of(shape, axis);
        const int64_t period = kn_tap_period(shape, axis);
        add_axis_index(code, "shift", axis, phased.shift);
        add_axis_index(code, "inverse", axis, modular_inverse(kn_tap_spacing(shape, axis), period));
        add_axis_divisor(code, "phases", axis, phased.phases);
        add_axis_divisor(code, "cells", axis, phased.cells);
        add_axis_divisor(code, "phase_taps", axis, phased.phase_taps);
        is_strided |= shape->stride[axis] > 1;
        is_dilated |= shape->stride[axis] > 1 && shape->dilation[axis] > 1;
    }
    kn_cuda_define(code, "STRIDES_DILATED_AXIS", is_dilated);
    kn_cuda_define(code, "IS_STRIDED", is_strided);
    kn_cuda_define(code, "PHASES_ARE_COLUMNS", has_phases_as_columns(shape));
    KN_EMIT(code, "%s", kn_cu_conv_input_gradient);
}

/* Whether the taps along x cover one stretch of the input, as a patch's do. Their channels then
 * join into longer vectors. */
static bool has_joined_taps(const kn_conv_shape *shape) {
    const int64_t end = (shape->output_size[2] - 1) * shape->stride[2] + shape->kernel_size[2];
    return shape->groups == 1 && shape->dilation[2] == 1 && shape->padding[2] == 0 &&
           end <= shape->input_size[2];
}

static int input_width(const kn_conv_shape *shape) {
    const int64_t pixels = shape->kernel_size[2] | shape->stride[2] | shape->input_size[2];
    return kn_cuda_common_width(shape->input_channels / shape->groups *
                                    (has_joined_taps(shape) ? pixels & -pixels : 1),
                                KN_CUDA_WIDEST_PACK);
}

/* How many input channels of the weight can be read as one aligned vector. */
static int weight_width(const kn_conv_shape *shape, bool joins_taps) {
    const int64_t inputs = shape->input_channels / shape->groups;
    joins_taps &= shape->weight_stride[4] == inputs;
    int64_t steps = shape->weight_offset | shape->weight_stride[0] |
                    inputs * (joins_taps ? shape->kernel_size[2] : 1);
    for (int axis = 0; axis < (joins_taps ? 2 : 3); axis++)
        if (shape->kernel_size[axis] > 1) steps |= shape->weight_stride[2 + axis];
    const bool is_dense = shape->weight_stride[1] == 1 || (inputs == 1 && joins_taps);
    return is_dense ? kn_cuda_common_width(steps, KN_CUDA_WIDEST_PACK) : 1;
}

void kn_cuda_write_conv_operands(kn_cuda_code *code, kn_cuda_product *product) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_conv_shape *shape = &kernel->conv;
    const int inputs =
        kn_cuda_common_width(shape->input_channels / shape->groups, KN_CUDA_WIDEST_PACK);
    const int outputs =
        kn_cuda_common_width(shape->output_channels / shape->groups, KN_CUDA_WIDEST_PACK);
    kn_cuda_write_conv_geometry(code);
    if (kernel->kind == KN_KERNEL_CONV_FORWARD) {
        KN_EMIT(code, "%s", kn_cu_conv_forward);
        product->a = (kn_cuda_operand){true, input_width(shape)};
        product->b = (kn_cuda_operand){true, weight_width(shape, true)};
    } else if (kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT) {
        write_phases(code);
        product->a = (kn_cuda_operand){true, outputs};
        product->b = (kn_cuda_operand){false, weight_width(shape, false)};
        product->result_width = inputs;
    } else {
        KN_EMIT(code, "%s", kn_cu_conv_weight_gradient);
        product->a = (kn_cuda_operand){false, outputs};
        product->b = (kn_cuda_operand){false, input_width(shape)};
    }
}
