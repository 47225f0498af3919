/* Reductions, softmax and losses. */
#include "random/formulas.h"
#include "random/generator.h"

#include <math.h>

static real fold_sum(const real *items, int64_t count, kn_dtype dtype) {
    real_sum sum = {0};
    for (int64_t i = 0; i < count; i++) sum_add(&sum, items[i]);
    return sum_result(&sum, dtype);
}

static real fold_mean(const real *items, int64_t count, kn_dtype dtype) {
    const real sum = fold_sum(items, count, dtype);
    return real_div(sum, real_number(dtype, (double)count));
}

/* In another order the partial products may overflow or underflow; then nothing is known. */
static real fold_prod(const real *items, int64_t count, kn_dtype dtype) {
    real product = real_number(dtype, 1);
    double largest = 1, smallest = 1;
    for (int64_t i = 0; i < count; i++) {
        const double size = fabs(value_of(items[i])), error = error_of(items[i]);
        largest *= fmax(1, size + error);
        if (size + error > 0) smallest *= fmin(1, fmax(0, size - error));
        product = real_mul(product, items[i]);
        /* A gradient may divide the product by the element, with the rounding that this brings. */
        if (is_float(dtype) && size > error)
            product = real_mul(product, real_div(items[i], items[i]));
    }
    const double limit = dtype == KN_F16 ? 1e4 : 1e18;
    if (!is_float(dtype) || (largest < limit && smallest > 1 / limit)) return product;
    return real_mul(product, real_unknown(dtype));
}

/* The elements that may be the largest, after multiplying by `sign`. */
typedef struct contest {
    double value, error; /* of the winner */
    double threshold;    /* a contender can reach this */
    int64_t contenders, first;
} contest;

static bool contends(real x, double sign, double threshold) {
    return sign * value_of(x) + error_of(x) >= threshold;
}

static contest hold_contest(const real *items, int64_t count, double sign) {
    contest result = {.value = -INFINITY, .threshold = -INFINITY};
    for (int64_t i = 0; i < count; i++) {
        result.value = fmax(result.value, sign * value_of(items[i]));
        result.threshold = fmax(result.threshold, sign * value_of(items[i]) - error_of(items[i]));
    }
    for (int64_t i = 0; i < count; i++) {
        if (!contends(items[i], sign, result.threshold)) continue;
        if (result.contenders++ == 0) result.first = i;
        result.error = fmax(result.error, error_of(items[i]));
    }
    result.value *= sign;
    return result;
}

static bool is_decided(contest result) {
    return result.contenders == 1 || result.error == 0;
}

static real fold_extreme(const real *items, int64_t count, kn_dtype dtype, double sign) {
    const contest result = hold_contest(items, count, sign);
    if (!is_float(dtype)) return real_within(dtype, result.value, result.error);
    real share = real_within(dtype, 0.5, isinf(result.error) ? INFINITY : 0.5);
    if (is_decided(result) && isfinite(result.error))
        share = real_reciprocal(real_number(dtype, (double)result.contenders));
    const real zero = isinf(result.error) ? share : real_number(dtype, 0);
    real_sum carrier = {0};
    for (int64_t i = 0; i < count; i++)
        sum_add(&carrier,
                real_mul(items[i], contends(items[i], sign, result.threshold) ? share : zero));
    return real_carried(dtype, result.value, result.error, sum_result(&carrier, dtype));
}

static real fold_max(const real *items, int64_t count, kn_dtype dtype) {
    return fold_extreme(items, count, dtype, 1);
}

static real fold_min(const real *items, int64_t count, kn_dtype dtype) {
    return fold_extreme(items, count, dtype, -1);
}

static real position_of_winner(contest result) {
    return is_decided(result) ? real_number(KN_I64, (double)result.first) : real_unknown(KN_I64);
}

static real fold_argmax(const real *items, int64_t count, kn_dtype dtype) {
    (void)dtype;
    return position_of_winner(hold_contest(items, count, 1));
}

static real fold_argmin(const real *items, int64_t count, kn_dtype dtype) {
    (void)dtype;
    return position_of_winner(hold_contest(items, count, -1));
}

/* Any shift gives the same function, so it is a constant here. Its bound stands for the rounding
 * of x - logsumexp(x), which the usual gradient takes. */
static real fold_logsumexp(const real *items, int64_t count, kn_dtype dtype) {
    if (count == 0) return real_unknown(dtype);
    const double top = hold_contest(items, count, 1).value;
    const real shift = real_within(dtype, top, unit_of(dtype) * (fabs(top) + log((double)count)));
    real_sum sum = {0};
    for (int64_t i = 0; i < count; i++)
        sum_add(&sum, real_function(RULE_EXP, real_sub(items[i], shift)));
    return real_add(shift, real_function(RULE_LOG, sum_result(&sum, dtype)));
}

/* `x` with the marked axes moved to the end. `order` receives the permutation. */
static array move_last(array x, const bool *is_marked, int *order) {
    int count = 0;
    for (int pass = 0; pass < 2; pass++)
        for (int axis = 0; axis < x.shape.rank; axis++)
            if (is_marked[axis] == pass) order[count++] = axis;
    return array_permute(x, order);
}

static array reduce(const call *c, kn_axes axes, kn_dtype result_dtype) {
    const op *row = c->in->op;
    kn_dtype dtype = c->x[0].dtype;
    if (!is_float(dtype) && (row->traits & IN_FLOAT)) dtype = KN_F32;
    if (!is_float(dtype) && (row->traits & TO_I64)) dtype = KN_I64;
    kn_shape shape = c->x[0].shape;
    bool is_reduced[KN_MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++)
        is_reduced[positive_axis(axes.items[i], shape.rank)] = true;
    int64_t extent = 1;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        if (!is_reduced[axis]) continue;
        extent *= shape.dims[axis];
        shape.dims[axis] = 1;
        if (!c->in->flag) shape = without_axis(shape, axis);
    }
    int order[KN_MAX_RANK] = {0};
    const array rows = move_last(array_convert(c->x[0], dtype), is_reduced, order);
    const array result = array_new(result_dtype ? result_dtype : dtype, shape);
    for (int64_t i = 0; i < result.count; i++)
        result.items[i] = row->formula.fold(rows.items + i * extent, extent, dtype);
    return result;
}

/* The flag keeps the reduced axes. */
static bool choose_reduce(generator *g, instruction *in) {
    add_operand(in, pick(g, in->op->traits, chance(g, 95), KN_MAX_RANK));
    const kn_shape shape = array_at(g, in->operands[0]).shape;
    const int count = shape.rank > 0 && chance(g, 60) ? 1 : (int)between(g, 0, shape.rank);
    in->axes = any_axes(g, shape.rank, count);
    in->flag = chance(g, 55);
    for (int i = 0; i < count && (in->op->traits & NOT_EMPTY); i++)
        if (shape.dims[positive_axis(in->axes.items[i], shape.rank)] == 0) return false;
    return true;
}

static array reference_reduce(const call *c) {
    return reduce(c, c->in->axes, KN_DTYPE_DEFAULT);
}

static kn_tensor run_reduce(const call *c) {
    const kn_reduce_options options = {.keep_dims = true};
    return c->in->op->function.reduce(c->t[0], c->in->axes, c->in->flag ? &options : NULL);
}

static bool choose_all(generator *g, instruction *in) {
    add_operand(in, pick(g, in->op->traits, 0, KN_MAX_RANK));
    return !(in->op->traits & NOT_EMPTY) || array_at(g, in->operands[0]).count > 0;
}

static array reference_all(const call *c) {
    return reduce(c, (kn_axes){c->x[0].shape.rank, {0, 1, 2, 3, 4, 5, 6, 7}}, KN_DTYPE_DEFAULT);
}

static kn_tensor run_all(const call *c) {
    return c->in->op->function.unary(c->t[0]);
}

static bool choose_along_axis(generator *g, instruction *in) {
    add_operand(in, pick(g, in->op->traits, 1, KN_MAX_RANK));
    const kn_shape shape = array_at(g, in->operands[0]).shape;
    in->axis = any_axis(g, shape.rank);
    in->flag = chance(g, 50);
    return !(in->op->traits & NOT_EMPTY) || shape.dims[positive_axis(in->axis, shape.rank)] > 0;
}

static array reference_search(const call *c) {
    return reduce(c, KN_AXES(c->in->axis), KN_I64);
}

static kn_tensor run_search(const call *c) {
    const kn_reduce_options options = {.keep_dims = c->in->flag};
    return c->in->op->function.search(c->t[0], c->in->axis, &options);
}

static array log_softmax(array x, int axis) {
    bool is_marked[KN_MAX_RANK] = {0};
    int order[KN_MAX_RANK] = {0}, inverse[KN_MAX_RANK] = {0};
    is_marked[axis] = true;
    const array rows = move_last(array_convert(x, floating(x.dtype)), is_marked, order);
    const int64_t extent = x.shape.dims[axis];
    for (real *row = rows.items; row < rows.items + rows.count; row += extent) {
        const real total = fold_logsumexp(row, extent, rows.dtype);
        for (int64_t i = 0; i < extent; i++) row[i] = real_sub(row[i], total);
    }
    for (int i = 0; i < x.shape.rank; i++) inverse[order[i]] = i;
    return array_permute(rows, inverse);
}

static array reference_log_softmax(const call *c) {
    return log_softmax(c->x[0], positive_axis(c->in->axis, c->x[0].shape.rank));
}

static array reference_softmax(const call *c) {
    const array result = reference_log_softmax(c);
    for (int64_t i = 0; i < result.count; i++)
        result.items[i] = real_function(RULE_EXP, result.items[i]);
    return result;
}

static kn_tensor run_along_axis(const call *c) {
    return c->in->op->function.along_axis(c->t[0], c->in->axis);
}

/* For both losses ints[0] is the reduction. */
static array combine_losses(const call *c, array losses, real divisor) {
    if (c->in->ints[0] == KN_REDUCTION_NONE) return losses;
    const real sum = fold_sum(losses.items, losses.count, losses.dtype);
    return array_filled(KN_SCALAR_SHAPE,
                        c->in->ints[0] == KN_REDUCTION_SUM ? sum : real_div(sum, divisor));
}

static bool choose_mse_loss(generator *g, instruction *in) {
    add_operand(in, pick(g, FLOATS, 0, KN_MAX_RANK));
    const array x = array_at(g, in->operands[0]);
    add_operand(in, pick_shaped(g, x.dtype, x.shape));
    in->ints[0] = below(g, 3);
    return true;
}

static array reference_mse_loss(const call *c) {
    const array losses = array_new(c->x[0].dtype, c->x[0].shape);
    for (int64_t i = 0; i < losses.count; i++)
        losses.items[i] = real_square(real_sub(c->x[0].items[i], c->x[1].items[i]));
    return combine_losses(c, losses, real_number(losses.dtype, (double)losses.count));
}

static kn_tensor run_mse_loss(const call *c) {
    return kn_mse_loss(c->t[0], c->t[1], &(kn_loss_options){(kn_reduction)c->in->ints[0]});
}

/* Operands: logits, target, weights. With the flag, the label at the offset is ignored; it may be
 * one past the classes. The number is the label smoothing. */
static bool choose_cross_entropy(generator *g, instruction *in) {
    add_operand(in, pick(g, FLOATS, 1, 4));
    const array x = array_at(g, in->operands[0]);
    const int axis = x.shape.rank > 1;
    const int64_t classes = x.shape.dims[axis];
    if (classes == 0) return false;
    in->ints[0] = below(g, 3);
    if (chance(g, 25)) {
        add_operand(in, emit_unary(g, "sigmoid", pick_shaped(g, x.dtype, x.shape)));
    } else {
        in->flag = chance(g, 40);
        const bool is_outside = in->flag && chance(g, 50);
        for (int run = 0; run < RUNS; run++)
            in->offsets[run] = is_outside ? classes : between(g, 0, classes - 1);
        add_operand(in, new_indices(g, without_axis(x.shape, axis), classes + is_outside));
    }
    add_operand(in, NO_VALUE);
    if (chance(g, 40))
        in->operands[2] = emit_unary(g, "sigmoid", pick_shaped(g, x.dtype, KN_SHAPE(classes)));
    const bool is_smoothed = chance(g, 40);
    for (int run = 0; run < RUNS && is_smoothed; run++) in->numbers[run][0] = below(g, 6) / 5.0;
    return true;
}

static real class_weight(const call *c, int64_t label) {
    return c->x[2].items ? real_detach(c->x[2].items[label]) : real_number(c->x[0].dtype, 1);
}

static array reference_cross_entropy(const call *c) {
    const kn_dtype dtype = c->x[0].dtype;
    const kn_shape shape = c->x[0].shape;
    const int axis = shape.rank > 1;
    const int64_t classes = shape.dims[axis];
    const array target = c->x[1], logs = log_softmax(c->x[0], axis);
    const array losses = array_new(dtype, without_axis(shape, axis));
    const double smoothing = c->numbers[0];
    real_sum divisor = {0};
    for (int64_t item = 0; item < losses.count; item++) {
        const int64_t label = is_float(target.dtype) ? -1 : (int64_t)value_of(target.items[item]);
        const bool is_ignored = c->in->flag && label == c->offset;
        int64_t at[KN_MAX_RANK] = {0};
        kn_shape one_class = shape;
        one_class.dims[axis] = 1;
        coordinates_of(one_class, item, at);
        real_sum loss = {0};
        for (at[axis] = 0; at[axis] < classes; at[axis]++) {
            const int64_t position = position_of(shape, at);
            real share = label < 0 ? target.items[position] : real_number(dtype, at[axis] == label);
            share = real_shift(real_scale(share, 1 - smoothing), smoothing / (double)classes);
            share = real_scale(real_mul(share, class_weight(c, at[axis])), is_ignored ? 0 : -1);
            sum_add(&loss, real_mul(share, logs.items[position]));
        }
        losses.items[item] = sum_result(&loss, dtype);
        if (!is_ignored)
            sum_add(&divisor, label < 0 ? real_number(dtype, 1) : class_weight(c, label));
    }
    return combine_losses(c, losses, sum_result(&divisor, dtype));
}

static kn_tensor run_cross_entropy(const call *c) {
    kn_cross_entropy_options options = {.reduction = (kn_reduction)c->in->ints[0],
                                        .weight = c->t[2],
                                        .label_smoothing = c->numbers[0]};
    if (c->in->flag) options.ignore_index = KN_SET((double)c->offset);
    return kn_cross_entropy(c->t[0], c->t[1], &options);
}

/* clang-format off */
#define REDUCE(name, weight, traits) \
    {#name, weight, (traits) | MAY_PASS, choose_reduce, reference_reduce, run_reduce, \
     {.reduce = kn_##name}, {.fold = fold_##name}}
#define BOTH(name, weight, traits) \
    REDUCE(name, weight, traits), \
    {#name "_all", 1, (traits) | MAY_PASS, choose_all, reference_all, run_all, \
     {.unary = kn_##name##_all}, {.fold = fold_##name}}
#define SEARCH(name, weight) \
    {#name, weight, NUMBERS | NOT_EMPTY, choose_along_axis, reference_search, run_search, \
     {.search = kn_##name}, {.fold = fold_##name}}
#define ALONG_AXIS(name, weight) \
    {#name, weight, ANY, choose_along_axis, reference_##name, run_along_axis, \
     {.along_axis = kn_##name}, {NULL}}
/* clang-format on */

const op reduce_ops[] = {
    BOTH(sum, 10, ANY | TO_I64),
    BOTH(mean, 6, FLOATS),
    BOTH(prod, 3, ANY | TO_I64),
    BOTH(max, 4, ANY | NOT_EMPTY),
    BOTH(min, 3, ANY | NOT_EMPTY),
    REDUCE(logsumexp, 3, ANY | IN_FLOAT),
    SEARCH(argmax, 2),
    SEARCH(argmin, 2),
    ALONG_AXIS(softmax, 4),
    ALONG_AXIS(log_softmax, 3),
    OWN_ROW(mse_loss, 2, FLOATS),
    OWN_ROW(cross_entropy, 5, FLOATS),
    {0},
};
