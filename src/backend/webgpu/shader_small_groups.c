/* Writes depthwise and small-group convolutions, which slide a window along strips of pixels.
 * wgsl/product/strip.wgsl has the scheme. */
#include "backend/webgpu/shader_product.h"

#define MOST_GROUP_CHANNELS 8
#define MOST_STEP 1024  /* along x, so that no coordinate of a window wraps */
#define MOST_TERMS 4096 /* of one pixel's sum, which is not split */
#define MOST_RUN_TAPS 8
#define MOST_UNPACKED_WEIGHTS 4 /* for each channel: more lie too far apart to be read in place */
#define MOST_USEFUL_CHUNKS 512
#define LEAST_CHUNK_STRIPS 4
#define MOST_CHUNK_STRIPS 1024

static int64_t taps_of(const kn_conv_shape *shape) {
    return shape->kernel_size[0] * shape->kernel_size[1] * shape->kernel_size[2];
}

bool kn_has_small_groups(const kn_kernel *kernel) {
    if (!kn_is_conv(kernel)) return false;
    const kn_conv_shape *shape = &kernel->conv;
    const int64_t channels = KN_MAX(shape->input_channels, shape->output_channels) / shape->groups;
    return shape->groups > 1 && channels <= MOST_GROUP_CHANNELS &&
           channels * taps_of(shape) <= MOST_TERMS && shape->stride[2] <= MOST_STEP &&
           shape->dilation[2] <= MOST_STEP;
}

typedef struct strip_plan {
    int64_t strips, pixels; /* in all, and in each strip */
    int64_t run_taps, row_runs;
} strip_plan;

static strip_plan write_strips(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    const kn_conv_shape *shape = &source->kernel->conv;
    const bool is_transposed = source->kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT;
    const int64_t *size = is_transposed ? shape->input_size : shape->output_size;
    const int64_t stride = shape->stride[2], dilation = shape->dilation[2];
    const int64_t window_step = is_transposed ? kn_tap_spacing(shape, 2) : stride * dilation;
    const int64_t spacing = is_transposed ? stride * window_step : dilation;
    const int64_t taps =
        is_transposed ? kn_landing_taps(shape, 2) : kn_ceil_div(shape->kernel_size[2], stride);
    const int64_t runs = kn_ceil_div(taps, MOST_RUN_TAPS);
    strip_plan plan = {.pixels = target->unrolls ? 8 : 4,
                       .run_taps = kn_ceil_div(taps, runs),
                       .row_runs = runs * KN_MIN(stride, shape->kernel_size[2])};
    const int64_t row_strips =
        kn_ceil_div(size[2], spacing * plan.pixels) * KN_MIN(spacing, size[2]);
    plan.strips = shape->batch * size[0] * size[1] * row_strips;
    kn_source_named(source, "window_step", window_step);
    kn_source_named(source, "spacing", spacing);
    kn_source_named(source, "row_strips", row_strips);
    kn_source_named(source, "strips", plan.strips);
    kn_shader_constant(shader, "THREADS", KN_SHADER_THREADS);
    kn_shader_constant(shader, "STRIP", plan.pixels);
    kn_shader_constant(shader, "TAPS", plan.run_taps);
    kn_shader_constant(shader, "WINDOW", plan.pixels + plan.run_taps - 1);
    kn_text_append(&source->body, "%s", kn_wgsl_strip);
    return plan;
}

static void write_image(kn_shader *shader, const kn_shader_target *target, strip_plan plan,
                        double work) {
    kn_source *source = &shader->source;
    const kn_conv_shape *shape = &source->kernel->conv;
    const bool is_transposed = source->kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT;
    const int64_t channels = is_transposed ? shape->input_channels : shape->output_channels;
    const int64_t weights =
        shape->input_channels / shape->groups * shape->output_channels * taps_of(shape);
    const bool packs = weights > MOST_UNPACKED_WEIGHTS * channels;
    kn_shader_write_parts(shader, target, 1, false, 0);
    kn_source_named(source, "weights", weights);
    kn_shader_flag(shader, "IS_TRANSPOSED", is_transposed);
    kn_shader_flag(shader, "PACKS_WEIGHT", packs);
    kn_text_append(&source->body, "%s", kn_wgsl_strip_conv);
    if (packs) {
        kn_shader_add_stage(shader, kn_ceil_div(weights, KN_SHADER_THREADS),
                            2 * KN_ACCESS_WORK * (double)weights);
        shader->workspace_bytes = (size_t)weights * sizeof(float);
    }
    kn_shader_add_stage(shader, kn_ceil_div(plan.strips * channels, KN_SHADER_THREADS),
                        work + kn_shader_scalar_work(source->kernel));
}

static void write_weight_gradient(kn_shader *shader, const kn_shader_target *target,
                                  strip_plan plan, double work) {
    kn_source *source = &shader->source;
    const kn_conv_shape *shape = &source->kernel->conv;
    const int64_t threads = source->kernel->count / shape->kernel_size[2] * plan.row_runs;
    const int64_t useful = KN_MAX(KN_MIN(target->busy_threads / threads, MOST_USEFUL_CHUNKS), 1);
    const int64_t chunk_strips =
        KN_MIN(KN_MAX(kn_ceil_div(plan.strips, useful), LEAST_CHUNK_STRIPS), MOST_CHUNK_STRIPS);
    const int64_t chunks = kn_ceil_div(plan.strips, chunk_strips);
    kn_source_named(source, "row_runs", plan.row_runs);
    kn_source_named(source, "chunk_strips", chunk_strips);
    kn_shader_add_stage(shader, kn_ceil_div(threads * chunks, KN_SHADER_THREADS), work);
    kn_shader_write_parts(shader, target, chunks, true, KN_SHADER_THREADS);
    kn_text_append(&source->body, "%s", kn_wgsl_strip_weight_gradient);
}

void kn_shader_write_small_groups(kn_shader *shader, const kn_shader_target *target) {
    const kn_kernel *kernel = shader->source.kernel;
    const kn_gemm gemm = kn_gemm_of(kernel);
    const double work = KN_INSTRUCTION_WORK * (double)kernel->count * (double)gemm.k;
    const strip_plan plan = write_strips(shader, target);
    if (kernel->kind == KN_KERNEL_CONV_WEIGHT_GRADIENT)
        write_weight_gradient(shader, target, plan, work);
    else
        write_image(shader, target, plan, work);
}
