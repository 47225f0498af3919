/* Matmuls, convolution and pooling. */
#include "random/generator.h"

/* Whether the reference can afford this many multiplications. */
static bool is_affordable(const generator *g, int64_t products) {
    return products <= (g->max_elements > 1000 ? 150000 : 25000);
}

static int64_t size_from_end(kn_shape shape, int place) {
    return shape.dims[shape.rank - place];
}

static bool choose_matmul(generator *g, instruction *in) {
    const int known = pick(g, chance(g, 90) ? FLOATS : NUMBERS, 1, 5);
    const array x = array_at(g, known);
    const bool is_left = chance(g, 65);
    const int64_t inner = size_from_end(x.shape, is_left || x.shape.rank == 1 ? 1 : 2);
    const int64_t outer = any_size(g, g->max_elements / 8);
    kn_shape batch = x.shape, other = KN_SHAPE(inner);
    batch.rank = batch.rank > 2 ? batch.rank - 2 : 0;
    int64_t repeats = 1;
    if (chance(g, 88)) {
        other = chance(g, 35) ? KN_SCALAR_SHAPE : any_shape_within(g, batch);
        if (other.rank == batch.rank && chance(g, 20)) {
            repeats = any_size(g, 3);
            other = with_axis(other, 0, repeats);
        }
        other = with_axis(other, other.rank, is_left ? inner : outer);
        other = with_axis(other, other.rank, is_left ? outer : inner);
    }
    if (!fits(g, other) || !is_affordable(g, x.count * outer * repeats) ||
        (x.count == 0 && !fits(g, with_axis(x.shape, 0, outer * repeats))))
        return false;
    const int fresh = pick_shaped(g, x.dtype, other);
    add_operand(in, is_left ? known : fresh);
    add_operand(in, is_left ? fresh : known);
    return true;
}

/* `bias` has no items, or one for each column. */
static array multiply(array a, array b, array bias) {
    const bool is_row = a.shape.rank == 1, is_column = b.shape.rank == 1;
    if (is_row) a.shape = with_axis(a.shape, 0, 1);
    if (is_column) b.shape = with_axis(b.shape, 1, 1);
    const int64_t m = size_from_end(a.shape, 2), k = size_from_end(a.shape, 1);
    const int64_t n = size_from_end(b.shape, 1);
    kn_shape batch_a = a.shape, batch_b = b.shape, shape;
    batch_a.rank -= 2;
    batch_b.rank -= 2;
    broadcast_shapes(batch_a, batch_b, &shape);
    const int rank = shape.rank;
    a = array_broadcast(a, with_axis(with_axis(shape, rank, k), rank, m));
    b = array_broadcast(b, with_axis(with_axis(shape, rank, n), rank, k));
    if (!is_row) shape = with_axis(shape, shape.rank, m);
    if (!is_column) shape = with_axis(shape, shape.rank, n);

    const array result = array_new(a.dtype, shape);
    for (int64_t i = 0; i < result.count; i++) {
        const int64_t row = i / n, column = i % n, batch = row / m;
        real_sum sum = {0};
        if (bias.items) sum_add(&sum, bias.items[column]);
        for (int64_t j = 0; j < k; j++)
            sum_add(&sum, real_mul(a.items[row * k + j], b.items[(batch * k + j) * n + column]));
        result.items[i] = sum_result(&sum, a.dtype);
    }
    return result;
}

static array reference_matmul(const call *c) {
    return multiply(c->x[0], c->x[1], (array){0});
}

static kn_tensor run_matmul(const call *c) {
    return kn_matmul(c->t[0], c->t[1]);
}

static void add_weight_and_bias(generator *g, instruction *in, kn_dtype dtype, kn_shape shape) {
    add_operand(in, pick_shaped(g, dtype, shape));
    add_operand(in, chance(g, 65) ? pick_shaped(g, dtype, KN_SHAPE(shape.dims[0])) : NO_VALUE);
}

static bool choose_linear(generator *g, instruction *in) {
    add_operand(in, pick(g, FLOATS, 1, 4));
    const array x = array_at(g, in->operands[0]);
    const int64_t outputs = any_size(g, g->max_elements / 8);
    const kn_shape weight = KN_SHAPE(outputs, size_from_end(x.shape, 1));
    if (!fits(g, weight) || !is_affordable(g, x.count * outputs) ||
        (x.count == 0 && !fits(g, with_axis(x.shape, 0, outputs))))
        return false;
    add_weight_and_bias(g, in, x.dtype, weight);
    return true;
}

static array reference_linear(const call *c) {
    return multiply(c->x[0], array_permute(c->x[1], (const int[]){1, 0}), c->x[2]);
}

static kn_tensor run_linear(const call *c) {
    return kn_linear(c->t[0], c->t[1], c->t[2]);
}

static int64_t or_one(int64_t option) {
    return option ? option : 1;
}

static kn_shape conv_result_shape(kn_shape x, kn_shape weight, const kn_conv_options *options) {
    x.dims[1] = weight.dims[0];
    for (int i = 0; i + 2 < x.rank; i++) {
        const int64_t reach = (weight.dims[i + 2] - 1) * or_one(options->dilation[i]) + 1;
        x.dims[i + 2] =
            (x.dims[i + 2] + 2 * options->padding[i] - reach) / or_one(options->stride[i]) + 1;
    }
    return x;
}

/* Only the batch may be empty. */
static bool is_image(kn_shape shape) {
    return count_of(without_axis(shape, 0)) > 0;
}

static int pick_image(generator *g, int rank) {
    if (chance(g, 60)) return pick(g, FLOATS, rank, rank);
    kn_shape shape = {0};
    shape = with_axis(shape, 0, any_size(g, 3));
    shape = with_axis(shape, 1, 1 + any_size(g, g->max_elements > 100 ? 33 : 3));
    while (shape.rank < rank) {
        shape = with_axis(shape, shape.rank, between(g, 1, rank == 5 ? 4 : 9));
        if (!fits(g, shape)) shape.dims[shape.rank - 1] = 1;
    }
    return pick_shaped(g, any_dtype(g, FLOATS), shape);
}

static bool choose_conv(generator *g, instruction *in) {
    const int spatial_axes = in->op->formula.spatial_axes;
    add_operand(in, pick_image(g, spatial_axes + 2));
    const array x = array_at(g, in->operands[0]);
    if (!is_image(x.shape)) return false;
    int64_t groups = 1;
    if (chance(g, 35)) {
        groups = chance(g, 40) ? x.shape.dims[1] : between(g, 1, 4);
        while (x.shape.dims[1] % groups) groups--;
        in->conv.groups = groups;
    }
    kn_shape weight = x.shape;
    weight.dims[0] = groups * or_one(any_size(g, groups > 1 ? 3 : 40));
    weight.dims[1] /= groups;
    for (int i = 0; i < spatial_axes; i++) {
        in->conv.stride[i] = chance(g, 35) ? between(g, 1, 4) : 0;
        in->conv.padding[i] = chance(g, 45) ? between(g, 1, 3) : 0;
        in->conv.dilation[i] = chance(g, 25) ? between(g, 1, 3) : 0;
        const int64_t room = x.shape.dims[i + 2] + 2 * in->conv.padding[i];
        const int64_t largest = (room - 1) / or_one(in->conv.dilation[i]) + 1;
        weight.dims[i + 2] = between(g, 1, largest < 4 ? largest : 4);
    }
    /* A setting for the first axis alone is refused as a likely mistake. */
    if (spatial_axes > 1 && in->conv.stride[0]) in->conv.stride[1] = or_one(in->conv.stride[1]);
    if (spatial_axes > 1 && in->conv.dilation[0])
        in->conv.dilation[1] = or_one(in->conv.dilation[1]);
    const kn_shape result = conv_result_shape(x.shape, weight, &in->conv);
    if (!fits(g, weight) || !fits(g, result) ||
        !is_affordable(g, count_of(result) * count_of(without_axis(weight, 0))))
        return false;
    add_weight_and_bias(g, in, x.dtype, weight);
    return true;
}

/* The input element that weight element `tap` meets at output element `at`, or `zero`. */
static real conv_input(const call *c, const int64_t *at, const int64_t *tap, real zero) {
    const kn_conv_options *options = &c->in->conv;
    const kn_shape shape = c->x[0].shape, weight = c->x[1].shape;
    const int64_t group = at[1] / (weight.dims[0] / or_one(options->groups));
    int64_t from[KN_MAX_RANK] = {at[0], group * weight.dims[1] + tap[1]};
    for (int i = 0; i + 2 < shape.rank; i++) {
        from[i + 2] = at[i + 2] * or_one(options->stride[i]) - options->padding[i] +
                      tap[i + 2] * or_one(options->dilation[i]);
        if (from[i + 2] < 0 || from[i + 2] >= shape.dims[i + 2]) return zero;
    }
    return c->x[0].items[position_of(shape, from)];
}

static array reference_conv(const call *c) {
    const array weight = c->x[1], bias = c->x[2];
    const array result =
        array_new(weight.dtype, conv_result_shape(c->x[0].shape, weight.shape, &c->in->conv));
    const int64_t taps = weight.count / weight.shape.dims[0];
    const real zero = real_number(weight.dtype, 0);
    int64_t at[KN_MAX_RANK] = {0}, tap[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result.count; i++) {
        coordinates_of(result.shape, i, at);
        real_sum sum = {0};
        if (bias.items) sum_add(&sum, bias.items[at[1]]);
        for (int64_t w = at[1] * taps; w < (at[1] + 1) * taps; w++) {
            coordinates_of(weight.shape, w, tap);
            sum_add(&sum, real_mul(conv_input(c, at, tap, zero), weight.items[w]));
        }
        result.items[i] = sum_result(&sum, result.dtype);
    }
    return result;
}

static kn_tensor run_conv(const call *c) {
    kn_conv_options options = c->in->conv;
    if (!options.padding[1]) options.padding[1] = KN_NO_PADDING;
    return c->in->op->function.conv(c->t[0], c->t[1], c->t[2], &options);
}

static bool choose_adaptive_avg_pool2d(generator *g, instruction *in) {
    add_operand(in, pick_image(g, chance(g, 70) ? 4 : 3));
    kn_shape shape = array_at(g, in->operands[0]).shape;
    if (!is_image(shape)) return false;
    for (int i = 0; i < 2; i++) shape.dims[shape.rank - 2 + i] = in->ints[i] = between(g, 1, 5);
    return fits(g, shape);
}

static array reference_adaptive_avg_pool2d(const call *c) {
    const array x = c->x[0];
    const int64_t height = size_from_end(x.shape, 2), width = size_from_end(x.shape, 1);
    const int64_t rows = c->in->ints[0], columns = c->in->ints[1];
    kn_shape shape = x.shape;
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    const array result = array_new(x.dtype, shape);
    for (int64_t i = 0; i < result.count; i++) {
        const int64_t column = i % columns, row = i / columns % rows, plane = i / columns / rows;
        real_sum sum = {0};
        for (int64_t v = row * height / rows; v * rows < (row + 1) * height; v++)
            for (int64_t u = column * width / columns; u * columns < (column + 1) * width; u++)
                sum_add(&sum, x.items[(plane * height + v) * width + u]);
        /* Dividing before adding would round each term. */
        sum.error += 2 * unit_of(x.dtype) * sum.magnitude;
        const real total = sum_result(&sum, x.dtype);
        result.items[i] = real_div(total, real_number(x.dtype, sum.count));
    }
    return result;
}

static kn_tensor run_adaptive_avg_pool2d(const call *c) {
    return kn_adaptive_avg_pool2d(c->t[0], c->in->ints[0], c->in->ints[1]);
}

/* clang-format off */
#define CONV(name, weight, axes) \
    {#name, weight, FLOATS, choose_conv, reference_conv, run_conv, \
     {.conv = kn_##name}, {.spatial_axes = (axes)}}
/* clang-format on */

const op product_ops[] = {
    OWN_ROW(matmul, 7, NUMBERS),
    OWN_ROW(linear, 4, FLOATS),
    CONV(conv1d, 3, 1),
    CONV(conv2d, 6, 2),
    CONV(conv3d, 2, 3),
    OWN_ROW(adaptive_avg_pool2d, 2, FLOATS),
    {0},
};
