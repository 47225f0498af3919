/* A convolution and its two gradients as implicit GEMMs, with no im2col. The left operand is always
 * an image, read in place through its sliding windows; where a window would leave it, a copy with a
 * border of zeros is read, unless so much would be border that it is skipped. */
#include "backend/cpu/product/contraction.h"
#include "backend/cpu/product/winograd.h"
#include "base/error.h"

#include <string.h>

#define AXES KN_WINDOW_AXES

/* The border is skipped if at most this share of the terms is inside. Each tap then adds to the
 * results once more, which few channels repay only if nearly all is border. */
#define MOST_INSIDE 0.72
#define MOST_INSIDE_OF_FEW 0.1
#define FEW_CHANNELS 32

/* The image that the windows move over: the input, or for the input gradient the output. */
typedef struct image {
    int buffer;
    int64_t channels, size[AXES];
    int64_t before[AXES], padded[AXES]; /* zeros in front, and the size with both borders */
    int64_t stride[AXES], batch_stride; /* with the borders */
    bool is_copied;
} image;

static image image_of(const kn_cpu_kernel *plan, bool has_border) {
    const kn_conv_shape *conv = &plan->kernel->conv;
    const bool is_output = plan->kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT;
    image result = {.buffer = is_output ? conv->output : conv->input,
                    .channels = is_output ? conv->output_channels : conv->input_channels};
    /* Depthwise loads whole vectors of channels, and only the copy has room past its end. */
    result.is_copied = kn_is_depthwise(plan->kernel) && result.channels % plan->isa->lanes != 0;
    int64_t stride = result.channels;
    for (int axis = AXES - 1; axis >= 0; axis--) {
        const int64_t reach = (conv->kernel_size[axis] - 1) * conv->dilation[axis];
        const int64_t padding = conv->padding[axis], step = conv->stride[axis];
        const int64_t size = is_output ? conv->output_size[axis] : conv->input_size[axis];
        const int64_t first = is_output ? (padding - reach) / step : -padding;
        const int64_t last = is_output ? (conv->input_size[axis] - 1 + padding) / step
                                       : (conv->output_size[axis] - 1) * step - padding + reach;
        result.size[axis] = size;
        result.before[axis] = has_border ? KN_MAX(0, -first) : 0;
        result.padded[axis] = has_border ? result.before[axis] + KN_MAX(size, last + 1) : size;
        result.is_copied = result.is_copied || result.padded[axis] != size;
        result.stride[axis] = stride;
        stride *= result.padded[axis];
    }
    result.batch_stride = stride;
    return result;
}

static uint64_t copy_bytes(const kn_cpu_kernel *plan, const image *source) {
    if (!source->is_copied) return 0;
    const int64_t elements = plan->kernel->conv.batch * source->batch_stride + KN_BLOCK;
    return kn_aligned_bytes(elements, kn_dtype_size(plan->kernel->product_dtype));
}

/* The copy is at the end of the shared memory. */
static char *copy_of(const kn_cpu_launch *launch, const image *source) {
    return launch->shared + launch->plan->shared_bytes - copy_bytes(launch->plan, source);
}

static int64_t line_count(const kn_cpu_kernel *plan, const image *source) {
    return plan->kernel->conv.batch * source->padded[0] * source->padded[1];
}

static void copy_line(const kn_cpu_launch *launch, const image *source, char *copy, int64_t line) {
    const size_t pixel =
        (size_t)source->channels * kn_dtype_size(launch->plan->kernel->product_dtype);
    const int border = (uint8_t)kn_zero_point(launch->plan->kernel, launch->buffers, 0, 0);
    char *to = copy + (size_t)(line * source->padded[2]) * pixel;
    const int64_t plane = line / source->padded[1], item = plane / source->padded[0];
    const int64_t y = line % source->padded[1] - source->before[1];
    const int64_t z = plane % source->padded[0] - source->before[0];
    if (y < 0 || y >= source->size[1] || z < 0 || z >= source->size[0]) {
        memset(to, border, (size_t)source->padded[2] * pixel);
        return;
    }
    const size_t front = (size_t)source->before[2] * pixel, body = (size_t)source->size[2] * pixel;
    const int64_t from_line = (item * source->size[0] + z) * source->size[1] + y;
    memset(to, border, front);
    memcpy(to + front, launch->buffers[source->buffer] + (size_t)from_line * body, body);
    memset(to + front + body, border, (size_t)source->padded[2] * pixel - front - body);
}

static void copy_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const image *source = launch->argument;
    char *copy = copy_of(launch, source);
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run lines =
            kn_piece(task, launch->plan->task_size, line_count(launch->plan, source));
        for (int64_t i = 0; i < lines.count; i++) copy_line(launch, source, copy, lines.start + i);
    }
}

/* Each group is a batch; depthwise, the groups are the columns of one matrix instead. The strides
 * lead from group to group. */
static void set_groups(kn_contraction *c, const kn_cpu_kernel *plan, int64_t a_stride,
                       int64_t b_stride, int64_t c_stride) {
    const int64_t groups = plan->kernel->conv.groups;
    c->is_channelwise = kn_is_depthwise(plan->kernel);
    if (c->is_channelwise) {
        c->batches = 1;
        c->n = groups;
        c->b_column_stride = b_stride;
        c->c_column_stride = c_stride;
        return;
    }
    c->batches = groups;
    kn_access_append(&c->a_batch, groups, a_stride);
    kn_access_append(&c->b_batch, groups, b_stride);
    kn_access_append(&c->c_batch, groups, c_stride);
}

/* Adds the input's windows and the places inside one. Returns how many windows there are. */
static int64_t add_windows(const kn_conv_shape *conv, const image *input, kn_access *windows,
                           kn_access *places) {
    int64_t count = conv->batch;
    kn_access_append(windows, conv->batch, input->batch_stride);
    for (int axis = 0; axis < AXES; axis++) {
        const int64_t stride = input->stride[axis];
        windows->offset += (input->before[axis] - conv->padding[axis]) * stride;
        kn_access_append(windows, conv->output_size[axis], conv->stride[axis] * stride);
        kn_access_append(places, conv->kernel_size[axis], conv->dilation[axis] * stride);
        count *= conv->output_size[axis];
    }
    kn_access_append(places, conv->input_channels / conv->groups, 1);
    return count;
}

static int64_t tap_count(const kn_conv_shape *conv) {
    return conv->kernel_size[0] * conv->kernel_size[1] * conv->kernel_size[2];
}

static kn_window_axis forward_window(const kn_conv_shape *conv, int axis) {
    return (kn_window_axis){conv->output_size[axis], conv->kernel_size[axis],
                            -conv->padding[axis],    conv->stride[axis],
                            conv->dilation[axis],    conv->input_size[axis]};
}

static void describe_forward(kn_contraction *c, const kn_cpu_kernel *plan, const image *input) {
    const kn_conv_shape *conv = &plan->kernel->conv;
    const int64_t inputs = conv->input_channels / conv->groups;
    const int64_t outputs = conv->output_channels / conv->groups;
    c->m = add_windows(conv, input, &c->a_rows, &c->a_depth);
    c->n = outputs;
    c->k = tap_count(conv) * inputs;
    c->b_depth.offset = conv->weight_offset;
    for (int axis = 0; axis < AXES; axis++) {
        kn_access_append(&c->b_depth, conv->kernel_size[axis], conv->weight_stride[2 + axis]);
        c->window[axis] = forward_window(conv, axis);
    }
    kn_access_append(&c->b_depth, inputs, conv->weight_stride[1]);
    c->b_column_stride = conv->weight_stride[0];
    kn_access_append(&c->c_rows, c->m, conv->output_channels);
    set_groups(c, plan, inputs, outputs * conv->weight_stride[0], outputs);
}

/* Computed transposed, so that the output gradient is the right operand as it lies. */
static void describe_weight_gradient(kn_contraction *c, const kn_cpu_kernel *plan,
                                     const image *input) {
    const kn_conv_shape *conv = &plan->kernel->conv;
    const int64_t inputs = conv->input_channels / conv->groups;
    const int64_t outputs = conv->output_channels / conv->groups;
    c->m = tap_count(conv) * inputs;
    c->n = outputs;
    c->k = add_windows(conv, input, &c->a_depth, &c->a_rows);
    kn_access_append(&c->b_depth, c->k, conv->output_channels);
    c->b_column_stride = 1;
    kn_access_append(&c->c_rows, c->m, 1);
    c->c_column_stride = c->m;
    set_groups(c, plan, inputs, outputs, outputs * c->m);
}

/* The input positions that leave the same remainder by the stride form a class. The same taps
 * reach all of them, so each class is a dense convolution of the output gradient. */
static int64_t classes_on(const kn_conv_shape *conv, int axis) {
    return KN_MIN(conv->stride[axis], conv->input_size[axis]);
}

static int64_t contraction_count(const kn_cpu_kernel *plan) {
    const kn_conv_shape *conv = &plan->kernel->conv;
    if (plan->kernel->kind != KN_KERNEL_CONV_INPUT_GRADIENT) return 1;
    return classes_on(conv, 0) * classes_on(conv, 1) * classes_on(conv, 2);
}

typedef struct tap_run {
    int64_t first, step, count;
} tap_run;

static tap_run taps_reaching(const kn_conv_shape *conv, int axis, int64_t position) {
    tap_run taps = {0, 0, 0};
    for (int64_t tap = 0; tap < conv->kernel_size[axis]; tap++) {
        if ((position + conv->padding[axis] - tap * conv->dilation[axis]) % conv->stride[axis])
            continue;
        if (taps.count == 0) taps.first = tap;
        if (taps.count == 1) taps.step = tap - taps.first;
        taps.count++;
    }
    return taps;
}

static void describe_input_gradient(kn_contraction *c, const kn_cpu_kernel *plan,
                                    const image *output, int64_t class_index) {
    const kn_conv_shape *conv = &plan->kernel->conv;
    const int64_t inputs = conv->input_channels / conv->groups;
    const int64_t outputs = conv->output_channels / conv->groups;
    int64_t input_stride = plan->kernel->count / conv->batch;
    c->m = conv->batch;
    c->n = inputs;
    c->k = outputs;
    c->b_depth.offset = conv->weight_offset;
    kn_access_append(&c->a_rows, conv->batch, output->batch_stride);
    kn_access_append(&c->c_rows, conv->batch, input_stride);
    for (int axis = 0; axis < AXES; axis++) {
        const int64_t first = class_index % classes_on(conv, axis), step = conv->stride[axis];
        const int64_t count = kn_ceil_div(conv->input_size[axis] - first, step);
        const int64_t dilation = conv->dilation[axis], stride = output->stride[axis];
        const tap_run taps = taps_reaching(conv, axis, first);
        const int64_t source = (first + conv->padding[axis] - taps.first * dilation) / step;
        class_index /= classes_on(conv, axis);
        input_stride /= conv->input_size[axis];
        c->m *= count;
        c->k *= taps.count;
        c->window[axis] = (kn_window_axis){
            count, taps.count, source, 1, -taps.step * dilation / step, output->size[axis]};
        c->a_rows.offset += (output->before[axis] + source) * stride;
        c->b_depth.offset += taps.first * conv->weight_stride[2 + axis];
        c->c_rows.offset += first * input_stride;
        kn_access_append(&c->a_rows, count, stride);
        kn_access_append(&c->c_rows, count, step * input_stride);
        kn_access_append(&c->a_depth, taps.count, -taps.step * dilation / step * stride);
        kn_access_append(&c->b_depth, taps.count, taps.step * conv->weight_stride[2 + axis]);
    }
    kn_access_append(&c->a_depth, outputs, 1);
    kn_access_append(&c->b_depth, outputs, conv->weight_stride[0]);
    c->b_column_stride = conv->weight_stride[1];
    c->is_partial = contraction_count(plan) > 1;
    set_groups(c, plan, outputs, outputs * conv->weight_stride[0], inputs);
}

static int right_operand(const kn_kernel *kernel) {
    return kernel->kind == KN_KERNEL_CONV_WEIGHT_GRADIENT ? kernel->conv.output
                                                          : kernel->conv.weight;
}

static void describe(kn_contraction *c, const kn_cpu_kernel *plan, const image *source,
                     int64_t index) {
    kn_contraction_clear(c);
    kn_set_encodings(c, plan->kernel, source->buffer, right_operand(plan->kernel));
    switch (plan->kernel->kind) {
    case KN_KERNEL_CONV_FORWARD: describe_forward(c, plan, source); break;
    case KN_KERNEL_CONV_WEIGHT_GRADIENT: describe_weight_gradient(c, plan, source); break;
    default: describe_input_gradient(c, plan, source, index); break;
    }
}

/* The depth of one tap if the border is better skipped, and else 0. */
static int64_t tap_depth_to_skip(const kn_cpu_kernel *plan) {
    const kn_conv_shape *conv = &plan->kernel->conv;
    if (conv->weight < 0 || kn_is_depthwise(plan->kernel)) return 0;
    const int64_t channels =
        (conv->output < 0 ? conv->input_channels : conv->output_channels) / conv->groups;
    /* Packed words must not straddle two taps, nor the blocks that AMX takes. */
    const int64_t in_word = 4 / (int64_t)kn_dtype_size(plan->kernel->product_dtype);
    if (in_word > 1 && channels % (KN_GROUP_WORDS * in_word)) return 0;
    kn_window_axis axes[AXES];
    double share_of_gradient = 1;
    for (int axis = 0; axis < AXES; axis++) {
        axes[axis] = forward_window(conv, axis);
        share_of_gradient *= (double)conv->output_size[axis] * (double)conv->stride[axis] /
                             (double)conv->input_size[axis];
    }
    /* The gradient has the same terms inside, among those of its own rows. */
    double share = kn_share_inside(axes);
    const bool is_mostly_border = share <= MOST_INSIDE_OF_FEW;
    if (conv->input < 0) share *= share_of_gradient;
    return is_mostly_border || (share <= MOST_INSIDE && channels >= FEW_CHANNELS) ? channels : 0;
}

static void run_conv(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    const image source = image_of(plan, !plan->contraction->tap_depth);
    const char *a = launch->buffers[source.buffer];
    if (source.is_copied) {
        launch->argument = &source;
        kn_launch_job(launch, plan->threads,
                      kn_ceil_div(line_count(plan, &source), plan->task_size), copy_tasks);
        a = copy_of(launch, &source);
    }
    for (int64_t i = 0; i < contraction_count(plan); i++)
        kn_contraction_run(&plan->contraction[i], launch, a, right_operand(plan->kernel));
    kn_contraction_finish(plan->contraction, launch);
}

kn_status kn_plan_conv(kn_cpu_kernel *plan) {
    KN_TRY(kn_plan_program(plan, KN_TILE));
    if (kn_suits_sliding(plan)) {
        kn_plan_sliding(plan);
        return KN_OK;
    }
    KN_TRY(kn_plan_winograd(plan));
    if (plan->winograd) {
        kn_winograd_plan_keeping(plan);
        return KN_OK;
    }
    const int64_t tap_depth = tap_depth_to_skip(plan);
    const image source = image_of(plan, !tap_depth);
    plan->contraction = kn_alloc((size_t)contraction_count(plan), sizeof *plan->contraction);
    if (!plan->contraction) return KN_ERROR_MEMORY;
    for (int64_t i = 0; i < contraction_count(plan); i++) {
        describe(&plan->contraction[i], plan, &source, i);
        plan->contraction[i].tap_depth = tap_depth;
        kn_contraction_plan(&plan->contraction[i], plan);
    }
    if (contraction_count(plan) == 1)
        kn_plan_keeping(plan, plan->contraction, source.buffer, right_operand(plan->kernel));
    const uint64_t copied = copy_bytes(plan, &source);
    plan->shared_bytes += copied;
    plan->task_size = kn_task_size(line_count(plan, &source), (double)copied / 8, plan->threads);
    plan->run = run_conv;
    return KN_OK;
}
