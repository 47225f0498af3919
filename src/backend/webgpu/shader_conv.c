/* Writes the addressing of convolutions, and their operands as implicit GEMMs. */
#include "backend/webgpu/shader_product.h"
#include "base/error.h"

#include <stdlib.h>

#define MOST_CONV_STEP (1 << 29)

static kn_status check_coordinates(const kn_conv_shape *shape) {
    for (int axis = 0; axis < 3; axis++) {
        if (llabs(shape->padding[axis]) > MOST_CONV_STEP || shape->stride[axis] > MOST_CONV_STEP ||
            shape->dilation[axis] > MOST_CONV_STEP / shape->kernel_size[axis]) {
            return kn_fail(KN_ERROR_UNSUPPORTED, "on WebGPU, a convolution's padding, stride and "
                                                 "dilated kernel must each be at most 2^29");
        }
    }
    return KN_OK;
}

static void name_axes(kn_source *source, const char *name, const int64_t values[3]) {
    for (int axis = 0; axis < 3; axis++)
        kn_source_named(source, kn_term_of("%s_%c", name, "zyx"[axis]).text, values[axis]);
}

int64_t kn_landing_taps(const kn_conv_shape *shape, int axis) {
    return kn_ceil_div(shape->kernel_size[axis], kn_tap_period(shape, axis));
}

static void name_landing(kn_source *source, const kn_conv_shape *shape) {
    int64_t tap_steps[3], output_steps[3], strides[3], rests[3];
    for (int axis = 0; axis < 3; axis++) {
        const int64_t stride = shape->stride[axis];
        tap_steps[axis] = kn_tap_period(shape, axis);
        output_steps[axis] = kn_tap_spacing(shape, axis);
        rests[axis] = (shape->padding[axis] % stride + stride) % stride;
        strides[axis] = (shape->padding[axis] - rests[axis]) / stride;
    }
    name_axes(source, "tap_step", tap_steps);
    name_axes(source, "output_step", output_steps);
    name_axes(source, "padding_strides", strides);
    name_axes(source, "padding_rest", rests);
}

kn_status kn_shader_write_conv(kn_shader *shader) {
    kn_source *source = &shader->source;
    const kn_conv_shape *shape = &source->kernel->conv;
    KN_TRY(check_coordinates(shape));
    name_axes(source, "input", shape->input_size);
    name_axes(source, "output", shape->output_size);
    name_axes(source, "kernel", shape->kernel_size);
    name_axes(source, "stride", shape->stride);
    name_axes(source, "padding", shape->padding);
    name_axes(source, "dilation", shape->dilation);
    name_axes(source, "weight", shape->weight_stride + 2);
    kn_source_named(source, "weight_output", shape->weight_stride[0]);
    kn_source_named(source, "weight_input", shape->weight_stride[1]);
    kn_source_named(source, "weight_offset", shape->weight_offset);
    kn_source_named(source, "input_channels", shape->input_channels);
    kn_source_named(source, "output_channels", shape->output_channels);
    kn_source_named(source, "groups", shape->groups);
    kn_source_named(source, "group_inputs", shape->input_channels / shape->groups);
    kn_source_named(source, "group_outputs", shape->output_channels / shape->groups);
    name_landing(source, shape);
    kn_shader_flag(shader, "IS_STRIDED",
                   shape->stride[0] > 1 || shape->stride[1] > 1 || shape->stride[2] > 1);
    kn_text_append(&source->body, "%s%s", kn_wgsl_conv, kn_wgsl_conv_landing);
    return KN_OK;
}

static void split_into_phases(kn_source *source, kn_gemm *gemm) {
    const kn_conv_shape *shape = &source->kernel->conv;
    int64_t phase_size[3];
    gemm->m = shape->batch;
    gemm->k = shape->output_channels / shape->groups;
    for (int axis = 0; axis < 3; axis++) {
        phase_size[axis] = kn_ceil_div(shape->input_size[axis], shape->stride[axis]);
        gemm->batches *= KN_MIN(shape->stride[axis], shape->input_size[axis]);
        gemm->m *= phase_size[axis];
        gemm->k *= kn_landing_taps(shape, axis);
    }
    name_axes(source, "phase", phase_size);
}

void kn_shader_write_conv_operands(kn_shader *shader, kn_gemm *shape) {
    kn_source *source = &shader->source;
    const kn_kernel_kind kind = source->kernel->kind;
    if (kind == KN_KERNEL_CONV_INPUT_GRADIENT) {
        split_into_phases(source, shape);
        kn_text_append(&source->body, "%s", kn_wgsl_conv_input_gradient);
    } else {
        kn_text_append(&source->body, "%s%s", kn_wgsl_product_order,
                       kind == KN_KERNEL_CONV_FORWARD ? kn_wgsl_conv_forward
                                                      : kn_wgsl_conv_weight_gradient);
    }
}
