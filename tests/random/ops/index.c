/* Joining and indexing. */
#include "random/ops/along_axis.h"

/* Adds operands like the first; along `free_axis`, unless that is -1, their sizes differ. */
static bool add_pieces(generator *g, instruction *in, int free_axis) {
    const array first = array_at(g, in->operands[0]);
    kn_dtype common = first.dtype;
    const int count = 1 + below(g, chance(g, 85) || first.count > 200 ? 4 : MAX_OPERANDS);
    while (in->operand_count < count) {
        kn_shape shape = first.shape;
        if (free_axis >= 0 && chance(g, 60)) shape.dims[free_axis] = below(g, 4);
        if (!fits(g, shape)) return false;
        const kn_dtype dtype = chance(g, 92) ? first.dtype : any_dtype(g, ANY);
        common = promote_dtypes(common, dtype);
        if (!is_among(common, ANY)) return false;
        add_operand(in, pick_shaped(g, dtype, shape));
    }
    return true;
}

static array join(const array *pieces, int count, int axis) {
    kn_shape shape = pieces[0].shape;
    kn_dtype dtype = pieces[0].dtype;
    for (int p = 1; p < count; p++) {
        shape.dims[axis] += pieces[p].shape.dims[axis];
        dtype = promote_dtypes(dtype, pieces[p].dtype);
    }
    const array result = array_new(dtype, shape);
    int64_t start = 0, at[KN_MAX_RANK] = {0};
    for (int p = 0; p < count; p++) {
        for (int64_t i = 0; i < pieces[p].count; i++) {
            coordinates_of(pieces[p].shape, i, at);
            at[axis] += start;
            result.items[position_of(shape, at)] = real_convert(pieces[p].items[i], dtype);
        }
        start += pieces[p].shape.dims[axis];
    }
    return result;
}

static bool choose_cat(generator *g, instruction *in) {
    add_operand(in, pick(g, ANY, 1, KN_MAX_RANK));
    const int rank = array_at(g, in->operands[0]).shape.rank;
    in->axis = any_axis(g, rank);
    return add_pieces(g, in, positive_axis(in->axis, rank));
}

static array reference_cat(const call *c) {
    return join(c->x, c->in->operand_count, axis_of(c));
}

static kn_tensor run_cat(const call *c) {
    return kn_cat(c->t, (size_t)c->in->operand_count, c->in->axis);
}

static bool choose_stack(generator *g, instruction *in) {
    add_operand(in, pick(g, ANY, 0, KN_MAX_RANK - 1));
    in->axis = any_axis(g, array_at(g, in->operands[0]).shape.rank + 1);
    return add_pieces(g, in, -1);
}

static array reference_stack(const call *c) {
    const int axis = positive_axis(c->in->axis, c->x[0].shape.rank + 1);
    array pieces[MAX_OPERANDS] = {{0}};
    for (int p = 0; p < c->in->operand_count; p++)
        pieces[p] = array_reshape(c->x[p], with_axis(c->x[p].shape, axis, 1));
    return join(pieces, c->in->operand_count, axis);
}

static kn_tensor run_stack(const call *c) {
    return kn_stack(c->t, (size_t)c->in->operand_count, c->in->axis);
}

/* Adds `x` and an index for it: of its rank, or of rank 1. */
static bool add_indexed(generator *g, instruction *in, bool is_list) {
    add_operand(in, pick(g, in->op->traits, 1, KN_MAX_RANK));
    kn_shape shape = array_at(g, in->operands[0]).shape;
    in->axis = any_axis(g, shape.rank);
    const int axis = positive_axis(in->axis, shape.rank);
    const int64_t size = shape.dims[axis];
    for (int i = 0; i < shape.rank && !is_list; i++)
        if (shape.dims[i] > 1 && chance(g, 20)) shape.dims[i] = between(g, 1, shape.dims[i]);
    shape.dims[axis] = size > 0 ? any_size(g, g->max_elements / 4) : 0;
    if (!fits(g, shape)) return false;
    add_operand(in, new_indices(g, is_list ? KN_SHAPE(shape.dims[axis]) : shape, size));
    return true;
}

static bool choose_gather(generator *g, instruction *in) {
    return add_indexed(g, in, false);
}

static array reference_gather(const call *c) {
    const array result = array_new(c->x[0].dtype, c->x[1].shape);
    int64_t at[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result.count; i++) {
        coordinates_of(result.shape, i, at);
        at[axis_of(c)] = (int64_t)value_of(c->x[1].items[i]);
        result.items[i] = c->x[0].items[position_of(c->x[0].shape, at)];
    }
    return result;
}

static kn_tensor run_gather(const call *c) {
    return kn_gather(c->t[0], c->in->axis, c->t[1]);
}

static bool choose_index_select(generator *g, instruction *in) {
    return add_indexed(g, in, true);
}

static array reference_index_select(const call *c) {
    kn_shape shape = c->x[0].shape;
    shape.dims[axis_of(c)] = c->x[1].count;
    const array result = array_new(c->x[0].dtype, shape);
    int64_t at[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result.count; i++) {
        coordinates_of(shape, i, at);
        at[axis_of(c)] = (int64_t)value_of(c->x[1].items[at[axis_of(c)]]);
        result.items[i] = c->x[0].items[position_of(c->x[0].shape, at)];
    }
    return result;
}

static kn_tensor run_index_select(const call *c) {
    return kn_index_select(c->t[0], c->in->axis, c->t[1]);
}

static bool choose_scatter_add(generator *g, instruction *in) {
    if (!add_indexed(g, in, false)) return false;
    kn_shape shape = array_at(g, in->operands[1]).shape;
    if (chance(g, 25)) shape.dims[below(g, shape.rank)]++;
    add_operand(in, pick_shaped(g, array_at(g, in->operands[0]).dtype, shape));
    return true;
}

static array reference_scatter_add(const call *c) {
    const array index = c->x[1], source = c->x[2];
    const array result = array_new(c->x[0].dtype, c->x[0].shape);
    for (int64_t i = 0; i < result.count; i++) result.items[i] = c->x[0].items[i];
    int64_t at[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < index.count; i++) {
        coordinates_of(index.shape, i, at);
        const real term = source.items[position_of(source.shape, at)];
        at[axis_of(c)] = (int64_t)value_of(index.items[i]);
        real *sum = &result.items[position_of(result.shape, at)];
        *sum = real_add(*sum, term);
    }
    return result;
}

static kn_tensor run_scatter_add(const call *c) {
    return kn_scatter_add(c->t[0], c->in->axis, c->t[1], c->t[2]);
}

/* ints[0] is the reduction; the flag excludes the base. */
static bool choose_scatter_reduce(generator *g, instruction *in) {
    in->ints[0] = between(g, KN_SCATTER_ASSIGN, KN_SCATTER_MEAN);
    in->flag = chance(g, 40);
    return choose_scatter_add(g, in) && array_at(g, in->operands[1]).count < 2000 &&
           (in->ints[0] != KN_SCATTER_MEAN || is_float(array_at(g, in->operands[0]).dtype));
}

/* `items` are an element of the base, and then its sources. */
static real reduce_sources(const instruction *in, const real *items, int64_t count) {
    static const char *const folds[] = {NULL, "sum", "prod", "min", "max", "mean"};
    const kn_dtype dtype = dtype_of(items[0]);
    if (in->ints[0] != KN_SCATTER_ASSIGN) {
        const op *row = op_named(folds[in->ints[0]]);
        return row->formula.fold(items + in->flag, count - in->flag, dtype);
    }
    const real last = items[count - 1];
    if (!is_float(dtype)) return last;
    real_sum carrier = {0};
    for (int64_t i = 1; i < count; i++) sum_add(&carrier, items[i]);
    return real_carried(dtype, value_of(last), error_of(last), sum_result(&carrier, dtype));
}

static array reference_scatter_reduce(const call *c) {
    const array base = c->x[0], index = c->x[1], source = c->x[2];
    const array result = array_new(base.dtype, base.shape);
    const int axis = axis_of(c);
    real *items = array_new(base.dtype, KN_SHAPE(index.shape.dims[axis] + 1)).items;
    int64_t at[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result.count; i++) {
        coordinates_of(base.shape, i, at);
        bool is_reached = true;
        for (int j = 0; j < base.shape.rank; j++)
            is_reached &= j == axis || at[j] < index.shape.dims[j];
        const double place = (double)at[axis];
        int64_t count = 1;
        items[0] = base.items[i];
        for (at[axis] = 0; is_reached && at[axis] < index.shape.dims[axis]; at[axis]++) {
            if (value_of(index.items[position_of(index.shape, at)]) == place)
                items[count++] = source.items[position_of(source.shape, at)];
        }
        result.items[i] = count > 1 ? reduce_sources(c->in, items, count) : items[0];
    }
    return result;
}

static kn_tensor run_scatter_reduce(const call *c) {
    return kn_scatter_reduce(c->t[0], c->in->axis, c->t[1], c->t[2],
                             (kn_scatter_reduction)c->in->ints[0],
                             &(kn_scatter_options){c->in->flag});
}

const op index_ops[] = {
    OWN_ROW(cat, 4, ANY | MAY_PASS),
    OWN_ROW(stack, 2, ANY),
    OWN_ROW(gather, 3, ANY),
    OWN_ROW(index_select, 3, ANY),
    OWN_ROW(scatter_add, 3, NUMBERS | MAY_PASS),
    OWN_ROW(scatter_reduce, 5, NUMBERS | MAY_PASS),
    {0},
};
