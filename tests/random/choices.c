/* Dice, and the choice of shapes, types, numbers and operands. */
#include "random/generator.h"

#include "support/default_device.h"

#define COUNT(items) ((int)(sizeof(items) / sizeof *(items)))

uint64_t roll(uint64_t *dice) { /* SplitMix64 */
    uint64_t z = *dice += UINT64_C(0x9E3779B97F4A7C15);
    z = (z ^ (z >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94D049BB133111EB);
    return z ^ (z >> 31);
}

int64_t between(generator *g, int64_t low, int64_t high) {
    return low + (int64_t)(roll(&g->dice) % (uint64_t)(high - low + 1));
}

int below(generator *g, int limit) {
    return (int)between(g, 0, limit - 1);
}

bool chance(generator *g, int percent) {
    return below(g, 100) < percent;
}

int any_axis(generator *g, int rank) {
    return (int)between(g, -rank, rank - 1);
}

kn_axes any_axes(generator *g, int rank, int count) {
    kn_axes axes = {.count = count};
    for (int i = 0; i < rank; i++) {
        const int other = below(g, i + 1);
        axes.items[i] = axes.items[other];
        axes.items[other] = chance(g, 25) ? i - rank : i;
    }
    return axes;
}

int64_t any_size(generator *g, int64_t limit) {
    static const int64_t small[] = {1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 8, 9};
    static const int64_t large[] = {12,  15,  16,  17,  24,   31,   32,   33,   64,   65,    100,
                                    129, 257, 511, 513, 1025, 1536, 4096, 4099, 9001, 20000, 66000};
    if (below(g, 70) == 0) return 0;
    const bool is_large = chance(g, limit > 1000 ? 50 : 12);
    for (int attempt = 0; attempt < 8; attempt++) {
        const int64_t size =
            is_large ? large[below(g, COUNT(large))] : small[below(g, COUNT(small))];
        if (size <= limit) return size;
    }
    return 1;
}

kn_shape any_shape(generator *g, int min_rank, int max_rank) {
    static const int ranks[] = {0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 6, 8};
    int rank = ranks[below(g, COUNT(ranks))];
    if (rank < min_rank || rank > max_rank) rank = min_rank;
    kn_shape shape = {0};
    int64_t limit = g->max_elements;
    while (shape.rank < rank) {
        const int64_t size = any_size(g, rank > 4 && limit > 3 ? 3 : limit);
        shape = with_axis(shape, below(g, shape.rank + 1), size);
        if (size > 0) limit /= size;
    }
    return shape;
}

kn_shape any_shape_within(generator *g, kn_shape shape) {
    if (chance(g, 45)) return shape;
    while (shape.rank > 0 && chance(g, 35)) shape = without_axis(shape, 0);
    for (int axis = 0; axis < shape.rank; axis++)
        if (chance(g, 35)) shape.dims[axis] = 1;
    return shape;
}

bool is_among(kn_dtype dtype, unsigned types) {
    if (dtype == KN_DTYPE_DEFAULT || !default_device_takes(dtype)) return false;
    if (dtype == KN_BOOL) return types & BOOLS;
    return types & (is_float(dtype) ? FLOATS : INTEGERS);
}

kn_dtype any_dtype(generator *g, unsigned types) {
    if (is_among(g->usual_dtype, types) && chance(g, 88)) return g->usual_dtype;
    for (;;) {
        const kn_dtype dtype = (kn_dtype)between(g, KN_BOOL, KN_F64);
        if (is_among(dtype, types)) return dtype;
    }
}

double any_number(generator *g, kn_dtype dtype) {
    static const double numbers[] = {0,   1,    1,    2,   2,   3,    -1, -2,
                                     0.5, -0.5, 0.25, 1.5, 0.1, -0.7, 2.3};
    if (is_float(dtype)) return numbers[below(g, COUNT(numbers))];
    if (dtype == KN_BOOL) return below(g, 2);
    return (double)between(g, is_unsigned(dtype) ? 0 : -4, 7);
}

/* An empty tensor must stay small when a reduction takes its empty axis away. */
bool fits(const generator *g, kn_shape shape) {
    double count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] > 0) count *= (double)shape.dims[axis];
    return count <= 2 * (double)g->max_elements;
}

array array_at(const generator *g, int value) {
    return g->model->values[value].now;
}

bool is_variable(const generator *g, int value) {
    return g->program->instructions[value].statement == DO_VARIABLE;
}

bool is_available(const generator *g, int value) {
    return g->facts[value].is_live && !g->facts[value].is_hidden_in_step;
}

static int new_data(generator *g, kn_dtype dtype, kn_shape shape) {
    instruction in = new_op(g, "from_data");
    in.dtype = dtype;
    in.shape = shape;
    in.flag = chance(g, 40);
    return emit(g, in);
}

int new_indices(generator *g, kn_shape shape, int64_t limit) {
    instruction in = new_op(g, "from_data");
    in.dtype = chance(g, 30) ? KN_I32 : KN_I64;
    if (limit < 128 && chance(g, 15)) in.dtype = any_dtype(g, INTEGERS);
    in.shape = shape;
    in.ints[0] = limit;
    const int indices = emit(g, in);
    if (shape.rank == 0 || chance(g, 70)) return indices;
    if (chance(g, 50)) return emit_with_number(g, "add_scalar", indices, 0);
    instruction flip = new_op(g, "flip");
    add_operand(&flip, indices);
    flip.axes = any_axes(g, shape.rank, 1);
    return emit(g, flip);
}

static int new_permuted(generator *g, kn_dtype dtype, kn_shape shape) {
    instruction in = new_op(g, "permute");
    in.axes = any_axes(g, shape.rank, shape.rank);
    kn_shape source = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        source.dims[positive_axis(in.axes.items[axis], shape.rank)] = shape.dims[axis];
    add_operand(&in, pick_shaped(g, dtype, source));
    return emit(g, in);
}

static int new_sliced(generator *g, kn_dtype dtype, kn_shape shape) {
    instruction in = new_op(g, "slice");
    in.axis = below(g, shape.rank);
    const int64_t step = chance(g, 70) ? 1 : 2;
    in.ints[0] = shape.dims[in.axis] * step;
    in.ints[1] = step;
    for (int run = 0; run < RUNS; run++) in.offsets[run] = below(g, 3);
    shape.dims[in.axis] = in.ints[0] + 2;
    add_operand(&in, new_data(g, dtype, shape));
    return emit(g, in);
}

static int new_shaped(generator *g, kn_dtype dtype, kn_shape shape) {
    const int way = below(g, 100);
    if (way < 15) return emit_variable(g, new_data(g, dtype, shape));
    if (way < 27 && shape.rank > 1) return new_permuted(g, dtype, shape);
    if (way < 35 && shape.rank > 0) return new_sliced(g, dtype, shape);
    if (way < 40 && shape.rank > 0) {
        instruction in = new_op(g, "flip");
        in.axes = any_axes(g, shape.rank, 1 + below(g, shape.rank));
        add_operand(&in, pick_shaped(g, dtype, shape));
        return emit(g, in);
    }
    if (way < 45) {
        instruction in = new_op(g, "expand");
        in.shape = shape;
        add_operand(&in, new_data(g, dtype, any_shape_within(g, shape)));
        return emit(g, in);
    }
    return new_data(g, dtype, shape);
}

int pick_shaped(generator *g, kn_dtype dtype, kn_shape shape) {
    for (int value = g->program->count - 1; value >= 0; value--) {
        if (!is_available(g, value)) continue;
        const array x = array_at(g, value);
        if (x.dtype == dtype && kn_shape_equal(x.shape, shape) && chance(g, 35)) return value;
    }
    return new_shaped(g, dtype, shape);
}

/* Small and empty values breed more of their kind, so they are passed over more often. */
static bool is_taken(generator *g, int value) {
    const int percent = g->facts[value].is_used ? 30 : 75;
    return chance(g, array_at(g, value).count > 1 ? percent : percent / 3);
}

int pick(generator *g, unsigned types, int min_rank, int max_rank) {
    for (int value = g->program->count - 1; value >= 0; value--) {
        if (!is_available(g, value)) continue;
        const array x = array_at(g, value);
        if (is_among(x.dtype, types) && x.shape.rank >= min_rank && x.shape.rank <= max_rank &&
            is_taken(g, value))
            return value;
    }
    const kn_dtype dtype = any_dtype(g, types);
    return new_shaped(g, dtype, any_shape(g, min_rank, max_rank));
}

int pick_partner(generator *g, int value, unsigned types) {
    const array x = array_at(g, value);
    for (int other = g->program->count - 1; other >= 0; other--) {
        if (!is_available(g, other)) continue;
        const array y = array_at(g, other);
        kn_shape shape;
        if (is_among(y.dtype, types) && broadcast_shapes(x.shape, y.shape, &shape) &&
            fits(g, shape) && chance(g, other == value ? 6 : 25))
            return other;
    }
    kn_shape shape = x.shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == 1 && chance(g, 30)) shape.dims[axis] = any_size(g, 5);
    if (shape.rank < KN_MAX_RANK && chance(g, 10)) shape = with_axis(shape, 0, any_size(g, 5));
    if (!fits(g, shape)) shape = x.shape;
    const kn_dtype dtype =
        is_among(x.dtype, types) && chance(g, 85) ? x.dtype : any_dtype(g, types);
    return new_shaped(g, dtype, any_shape_within(g, shape));
}
