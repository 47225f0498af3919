/* The table from a case's name to the Kiln call, and the comparison of values and gradients. */
#include "ops/op_case.h"

#include "support/check.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* A case's inputs as tensors, and its numbers also as integers. */
typedef struct arguments {
    kn_tensor x[CASE_MAX_TENSORS];
    size_t count;
    const double *numbers;
    int64_t ints[CASE_MAX_NUMBERS];
    size_t int_count;
} arguments;

static kn_tensor call_clamp(const arguments *a) {
    return kn_clamp(a->x[0], a->numbers[0], a->numbers[1]);
}

static kn_tensor call_cast(const arguments *a) {
    return kn_cast(a->x[0], (kn_dtype)a->ints[0]);
}

static kn_tensor call_slice(const arguments *a) {
    return kn_slice(a->x[0], (int)a->ints[0], a->ints[1], a->ints[2], a->ints[3]);
}

static kn_tensor call_narrow(const arguments *a) {
    return kn_narrow(a->x[0], (int)a->ints[0], a->ints[1], a->ints[2]);
}

static kn_tensor call_select(const arguments *a) {
    return kn_select(a->x[0], (int)a->ints[0], a->ints[1]);
}

static kn_tensor call_pad(const arguments *a) {
    return kn_pad(a->x[0], (int)a->ints[0], a->ints[1], a->ints[2],
                  &(kn_pad_options){.value = a->numbers[3]});
}

static kn_tensor call_chunk(const arguments *a) {
    kn_tensor pieces[CASE_MAX_TENSORS];
    const kn_status status = kn_chunk(a->x[0], (int)a->ints[0], pieces, (size_t)a->ints[1]);
    return status == KN_OK ? pieces[a->ints[2]] : kn_tensor_fail(status, "%s", kn_error_message());
}

static kn_tensor call_scatter_add(const arguments *a) {
    return kn_scatter_add(a->x[0], (int)a->ints[0], a->x[1], a->x[2]);
}

static kn_tensor call_adaptive_avg_pool2d(const arguments *a) {
    return kn_adaptive_avg_pool2d(a->x[0], a->ints[0], a->ints[1]);
}

static kn_tensor call_mse_loss(const arguments *a) {
    return kn_mse_loss(a->x[0], a->x[1], &(kn_loss_options){(kn_reduction)a->ints[0]});
}

static kn_tensor call_cross_entropy(const arguments *a) {
    const kn_cross_entropy_options options = {
        .reduction = (kn_reduction)a->ints[0],
        .weight = a->x[2],
        .ignore_index = isnan(a->numbers[1]) ? (kn_optional){0} : KN_SET(a->numbers[1]),
        .label_smoothing = a->numbers[2]};
    return kn_cross_entropy(a->x[0], a->x[1], &options);
}

/* A row sets the one pointer that fits its function. */
typedef struct op_row {
    const char *name;
    kn_tensor (*unary)(kn_tensor);
    kn_tensor (*binary)(kn_tensor, kn_tensor);
    kn_tensor (*ternary)(kn_tensor, kn_tensor, kn_tensor);
    kn_tensor (*with_number)(kn_tensor, double);
    kn_tensor (*with_axis)(kn_tensor, int);
    kn_tensor (*with_two_axes)(kn_tensor, int, int);
    kn_tensor (*with_axes)(kn_tensor, kn_axes);
    kn_tensor (*with_shape)(kn_tensor, kn_shape);
    kn_tensor (*with_index)(kn_tensor, int, kn_tensor);
    kn_tensor (*join)(const kn_tensor *, size_t, int);
    kn_tensor (*reduce)(kn_tensor, kn_axes, const kn_reduce_options *);
    kn_tensor (*search)(kn_tensor, int, const kn_reduce_options *);
    kn_tensor (*conv)(kn_tensor, kn_tensor, kn_tensor, const kn_conv_options *);
    kn_tensor (*own)(const arguments *);
} op_row;

/* clang-format off */
#define ROW(kind, op) {.name = #op, .kind = kn_##op}
#define OWN(op) {.name = #op, .own = call_##op}
#define BINARY(op) ROW(binary, op), ROW(with_number, op##_scalar)
#define REDUCE(op) ROW(reduce, op), ROW(unary, op##_all)

static const op_row rows[] = {
    BINARY(add), BINARY(sub), BINARY(mul), BINARY(div), BINARY(pow), BINARY(fmod),
    BINARY(equal), BINARY(not_equal), BINARY(less), BINARY(less_equal), BINARY(greater),
    BINARY(greater_equal),
    ROW(binary, atan2), ROW(binary, maximum), ROW(binary, minimum), ROW(binary, logical_and),
    ROW(binary, logical_or), ROW(binary, bitwise_and), ROW(binary, bitwise_or),
    ROW(binary, bitwise_xor), ROW(binary, shift_left), ROW(binary, shift_right),
    ROW(unary, neg), ROW(unary, abs), ROW(unary, sign), ROW(unary, square), ROW(unary, reciprocal),
    ROW(unary, sqrt), ROW(unary, rsqrt), ROW(unary, exp), ROW(unary, expm1), ROW(unary, log),
    ROW(unary, log1p), ROW(unary, sin), ROW(unary, cos), ROW(unary, tanh), ROW(unary, erf),
    ROW(unary, floor), ROW(unary, ceil), ROW(unary, round), ROW(unary, isnan),
    ROW(unary, logical_not), ROW(ternary, where), OWN(clamp), OWN(cast),

    ROW(unary, relu), ROW(with_number, leaky_relu), ROW(unary, sigmoid), ROW(unary, log_sigmoid),
    ROW(unary, softplus), ROW(unary, silu), ROW(unary, gelu), ROW(unary, gelu_tanh),
    ROW(with_axis, softmax), ROW(with_axis, log_softmax),

    ROW(with_shape, reshape), ROW(with_shape, expand), ROW(with_two_axes, flatten),
    ROW(with_two_axes, transpose), ROW(with_axis, squeeze), ROW(with_axis, unsqueeze),
    ROW(with_axes, permute), ROW(with_axes, flip), OWN(slice), OWN(narrow), OWN(select), OWN(pad),
    OWN(chunk), ROW(join, cat), ROW(join, stack), ROW(with_index, gather),
    ROW(with_index, index_select), OWN(scatter_add),

    REDUCE(sum), REDUCE(mean), REDUCE(prod), REDUCE(max), REDUCE(min), ROW(reduce, logsumexp),
    ROW(search, argmax), ROW(search, argmin), OWN(mse_loss), OWN(cross_entropy),

    ROW(binary, matmul), ROW(ternary, linear), ROW(conv, conv1d), ROW(conv, conv2d),
    ROW(conv, conv3d), OWN(adaptive_avg_pool2d),
};
/* clang-format on */

static kn_tensor call_row(const op_row *row, const arguments *a) {
    const kn_tensor *x = a->x;
    const int64_t *n = a->ints;
    const kn_reduce_options reduce = {.keep_dims = n[0] != 0};
    const kn_conv_options conv = {.stride = {n[1], n[2], n[3]},
                                  .padding = {n[4], n[5] ? n[5] : KN_NO_PADDING, n[6]},
                                  .dilation = {n[7], n[8], n[9]},
                                  .groups = n[0]};
    if (row->unary) return row->unary(x[0]);
    if (row->binary) return row->binary(x[0], x[1]);
    if (row->ternary) return row->ternary(x[0], x[1], x[2]);
    if (row->with_number) return row->with_number(x[0], a->numbers[0]);
    if (row->with_axis) return row->with_axis(x[0], (int)n[0]);
    if (row->with_two_axes) return row->with_two_axes(x[0], (int)n[0], (int)n[1]);
    if (row->with_axes) return row->with_axes(x[0], kn_axes_of(n, a->int_count));
    if (row->with_shape) return row->with_shape(x[0], kn_shape_of(n, a->int_count));
    if (row->with_index) return row->with_index(x[0], (int)n[0], x[1]);
    if (row->join) return row->join(x, a->count, (int)n[0]);
    if (row->reduce) return row->reduce(x[0], kn_axes_of(n + 1, a->int_count - 1), &reduce);
    if (row->search) return row->search(x[0], (int)n[1], &reduce);
    if (row->conv) return row->conv(x[0], x[1], x[2], &conv);
    return row->own(a);
}

static kn_tensor call_named(const char *name, const arguments *a) {
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (strcmp(rows[i].name, name) == 0) return call_row(&rows[i], a);
    fail_msg("no row calls %s", name);
    return KN_ABSENT;
}

/* A bad index shows only once the work runs. */
static bool is_refused(kn_tensor y) {
    if (kn_tensor_status(y) != KN_OK) return *kn_error_message() != '\0';
    if (kn_eval(y) == KN_ERROR_INDEX || kn_sync() == KN_ERROR_INDEX) return true;
    print_error("PyTorch refuses these arguments\n");
    return false;
}

static bool has_outputs(const torch_case *item, const arguments *a, kn_tensor y) {
    if (kn_tensor_status(y) != KN_OK) return matches_case(y, &item->outputs[0], "the result");
    kn_tensor results[CASE_MAX_TENSORS] = {y};
    const case_tensor *expected[CASE_MAX_TENSORS] = {&item->outputs[0]};
    size_t count = 1;
    for (int i = 1; i < item->output_count; i++) {
        if (item->outputs[i].dtype == KN_DTYPE_DEFAULT) continue;
        const kn_tensor weights = pattern_tensor(kn_tensor_dtype(y), kn_tensor_shape(y), 0);
        results[count] = kn_grad_or_zeros(kn_mul(y, weights), a->x[i - 1]);
        expected[count++] = &item->outputs[i];
    }
    bool matches = kn_eval_many(results, count) == KN_OK;
    for (size_t i = 0; i < count; i++) {
        char label[48] = "the result";
        if (i > 0) snprintf(label, sizeof label, "gradient %td", expected[i] - item->outputs - 1);
        matches &= matches_case(results[i], expected[i], label);
    }
    return matches;
}

bool check_op_case(const torch_case *item) {
    arguments a = {.count = (size_t)item->input_count,
                   .numbers = item->numbers,
                   .int_count = (size_t)item->number_count};
    for (int i = 0; i < item->input_count; i++) a.x[i] = case_to_tensor(&item->inputs[i]);
    for (int i = 0; i < item->number_count; i++)
        if (fabs(item->numbers[i]) < 0x1p62) a.ints[i] = (int64_t)item->numbers[i];
    if (item->outputs[0].dtype == KN_DTYPE_DEFAULT) return is_refused(call_named(item->name, &a));

    const kn_step step = kn_step_begin();
    const bool matches = has_outputs(item, &a, call_named(item->name, &a));
    return kn_step_end(step) == KN_OK && matches;
}
