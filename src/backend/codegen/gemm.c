/* Works out the GEMM sizes that the CUDA and WebGPU generators both tile. */
#include "backend/codegen/gemm.h"

static int64_t volume(const int64_t size[3]) {
    return size[0] * size[1] * size[2];
}

static kn_gemm matmul_gemm(const kn_matmul_shape *shape) {
    return (kn_gemm){.batches = shape->batches,
                     .m = shape->m,
                     .n = shape->n,
                     .k = shape->k,
                     .a_buffer = shape->a.buffer,
                     .b_buffer = shape->b.buffer};
}

static kn_gemm conv_gemm(kn_kernel_kind kind, const kn_conv_shape *shape) {
    const int64_t inputs = shape->input_channels / shape->groups;
    const int64_t outputs = shape->output_channels / shape->groups;
    const int64_t taps = volume(shape->kernel_size);
    const int64_t output_pixels = shape->batch * volume(shape->output_size);
    if (kind == KN_KERNEL_CONV_FORWARD) {
        return (kn_gemm){.batches = shape->groups,
                         .m = output_pixels,
                         .n = outputs,
                         .k = taps * inputs,
                         .a_buffer = shape->input,
                         .b_buffer = shape->weight,
                         .has_batch_inside = true};
    }
    if (kind == KN_KERNEL_CONV_INPUT_GRADIENT) {
        return (kn_gemm){.batches = shape->groups,
                         .m = shape->batch * volume(shape->input_size),
                         .n = inputs,
                         .k = taps * outputs,
                         .a_buffer = shape->output,
                         .b_buffer = shape->weight,
                         .has_batch_inside = true};
    }
    return (kn_gemm){.batches = shape->groups,
                     .m = outputs,
                     .n = taps * inputs,
                     .k = output_pixels,
                     .a_buffer = shape->output,
                     .b_buffer = shape->input};
}

kn_gemm kn_gemm_of(const kn_kernel *kernel) {
    kn_gemm gemm =
        kn_is_conv(kernel) ? conv_gemm(kernel->kind, &kernel->conv) : matmul_gemm(&kernel->matmul);
    gemm.batch_step = gemm.has_batch_inside ? gemm.n : gemm.m * gemm.n;
    gemm.row_step = gemm.has_batch_inside ? gemm.batches * gemm.n : gemm.n;
    return gemm;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

int64_t kn_tap_period(const kn_conv_shape *shape, int axis) {
    return shape->stride[axis] / common_divisor(shape->stride[axis], shape->dilation[axis]);
}

int64_t kn_tap_spacing(const kn_conv_shape *shape, int axis) {
    return shape->dilation[axis] / common_divisor(shape->stride[axis], shape->dilation[axis]);
}
