/* Walks a program at its old and its new sizes together. A new tensor follows the value that it was
 * made to fit, an argument is brought back into range, and the library says which ops are still
 * valid. So a row of the table needs nothing here, unless its arguments hold sizes. */
#include "random/resize.h"

#include "random/generator.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_KNOWN_EXTENTS = 256, TAPE_BUDGET = 2000000, GROWTH = 16, SMALL_COUNT = 1000 };

typedef struct resizer {
    const program *original;
    program *resized;
    model *model; /* of the resized program */
    kn_shape old_shapes[MAX_INSTRUCTIONS];
    int64_t from[MAX_KNOWN_EXTENTS], to[MAX_KNOWN_EXTENTS];
    int known;
} resizer;

static bool is(const instruction *in, const char *name) {
    return strcmp(in->op->name, name) == 0;
}

static int64_t clamped(int64_t value, int64_t low, int64_t high) {
    if (value > high) value = high;
    return value < low ? low : value;
}

static int place_of(const resizer *r, int64_t extent) {
    int place = 0;
    while (place < r->known && r->from[place] != extent) place++;
    return place;
}

static int64_t new_extent(const resizer *r, int64_t extent) {
    const int place = place_of(r, extent);
    return place < r->known ? r->to[place] : extent;
}

/* An extent of 1 may be there to broadcast, so it stays. */
static void learn_extent(resizer *r, int64_t from, int64_t to) {
    const int place = place_of(r, from);
    if (from < 2 || place == MAX_KNOWN_EXTENTS) return;
    r->known += place == r->known;
    r->from[place] = from;
    r->to[place] = to;
}

static void learn_from_value(resizer *r, int value) {
    const kn_shape shape = r->model->values[value].now.shape;
    for (int axis = 0; axis < shape.rank; axis++)
        learn_extent(r, r->old_shapes[value].dims[axis], shape.dims[axis]);
}

static bool uses(const instruction *in, int value) {
    for (int i = 0; i < in->operand_count; i++)
        if (in->operands[i] == value) return true;
    return false;
}

/* Follows a new tensor's first uses until they meet older values. */
static void learn_from_partners(resizer *r, int fresh) {
    bool has_met = false;
    for (int index = fresh + 1, value = fresh; index < r->original->count && !has_met; index++) {
        const instruction *in = &r->original->instructions[index];
        if (!uses(in, value) ||
            (in->statement != DO_OP && in->statement != DO_VARIABLE && in->statement != DO_ASSIGN))
            continue;
        value = index;
        for (int i = in->operand_count - 1; i >= 0; i--) {
            if (in->operands[i] == NO_VALUE || in->operands[i] >= fresh) continue;
            if (!r->resized->instructions[in->operands[i]].is_removed)
                learn_from_value(r, in->operands[i]);
            has_met = true;
        }
    }
}

/* One axis takes what the others leave; failing that, it takes all. */
static void fit_reshape(kn_shape *shape, kn_shape old, int64_t count) {
    *shape = old;
    if (old.rank == 0) return;
    int largest = 0;
    for (int axis = 0; axis < old.rank; axis++)
        if (old.dims[axis] > old.dims[largest]) largest = axis;
    for (int turn = 0; turn < old.rank; turn++) {
        const int axis = (largest + turn) % old.rank;
        const int64_t others = count_of(without_axis(old, axis));
        if (others == 0 || count % others) continue;
        shape->dims[axis] = count / others;
        return;
    }
    for (int axis = 0; axis < old.rank; axis++) shape->dims[axis] = axis == largest ? count : 1;
}

static void fit_along_axis(const resizer *r, instruction *in, int64_t size) {
    int64_t *start = &in->offsets[0];
    if (is(in, "narrow")) {
        in->ints[0] = clamped(new_extent(r, in->ints[0]), 0, size);
        *start = clamped(*start, 0, size - in->ints[0]);
    } else if (is(in, "select") || is(in, "roll")) {
        *start = clamped(*start, -size, size - 1);
    } else if (is(in, "unfold")) {
        in->ints[0] = clamped(in->ints[0], 0, size);
        in->ints[2] = (size - in->ints[0]) / in->ints[1] + 1;
    } else if (is(in, "slice") && in->ints[1] > 0 && *start >= 0) {
        const int64_t old_size =
            r->old_shapes[in->operands[0]]
                .dims[positive_axis(in->axis, r->old_shapes[in->operands[0]].rank)];
        in->ints[0] = clamped(in->ints[0] + size - old_size, 0, size);
    }
}

static void fit_arguments(resizer *r, int index) {
    instruction *in = &r->resized->instructions[index];
    if (in->operand_count == 0) {
        learn_from_partners(r, index);
        in->ints[0] = new_extent(r, in->ints[0]); /* the limit of indices, or a count */
    } else {
        learn_from_value(r, in->operands[0]);
    }
    for (int axis = 0; axis < in->shape.rank; axis++)
        in->shape.dims[axis] = new_extent(r, in->shape.dims[axis]);
    if (in->operand_count == 0) return;
    const array x = r->model->values[in->operands[0]].now;
    if (is(in, "reshape")) fit_reshape(&in->shape, r->old_shapes[index], x.count);
    if (x.shape.rank > 0 && in->axis >= -x.shape.rank && in->axis < x.shape.rank)
        fit_along_axis(r, in, x.shape.dims[positive_axis(in->axis, x.shape.rank)]);
}

/* The library takes these, but the reference does not. */
static bool is_beyond_the_reference(const call *c) {
    const instruction *in = c->in;
    if (strncmp(in->op->name, "conv", 4) == 0) return c->x[1].count == 0;
    if (!is(in, "slice_assign")) return false;
    const int64_t size = c->x[0].shape.dims[positive_axis(in->axis, c->x[0].shape.rank)];
    return c->offset >= size || c->offset + (in->ints[0] - 1) * in->ints[1] >= size;
}

/* Only integers can make an op invalid by their values. */
static kn_tensor stand_in_for(array x) {
    const kn_tensor_options options = {.dtype = x.dtype};
    if (is_float(x.dtype)) return kn_zeros(x.shape, &options);
    double *data = allocate((size_t)x.count, sizeof *data);
    for (int64_t i = 0; i < x.count; i++) data[i] = value_of(x.items[i]);
    const kn_tensor result = kn_from_f64(data, x.shape, &options);
    free(data);
    return result;
}

/* Axes in later arguments rely on the rank. */
static bool is_valid_op(const resizer *r, int index) {
    call c = model_call(r->model, index);
    if (is_beyond_the_reference(&c)) return false;
    const kn_scope scope = kn_scope_open();
    bool may_have_indices = false;
    for (int i = 0; i < c.in->operand_count; i++) {
        if (c.in->operands[i] != NO_VALUE) c.t[i] = stand_in_for(c.x[i]);
        may_have_indices |= i == 1 && !is_float(c.x[i].dtype);
    }
    const kn_tensor result = c.in->op->run(&c);
    const kn_shape old = r->old_shapes[index];
    const bool is_valid = kn_tensor_status(result) == KN_OK && kn_tensor_rank(result) == old.rank &&
                          kn_tensor_count(result) <= GROWTH * count_of(old) + SMALL_COUNT &&
                          (!may_have_indices || kn_eval(result) != KN_ERROR_INDEX);
    kn_scope_close(scope);
    return is_valid;
}

static bool is_valid(const resizer *r, int index) {
    const call c = model_call(r->model, index);
    kn_shape common;
    switch (c.in->statement) {
    case DO_OP: return tape_size() < TAPE_BUDGET && is_valid_op(r, index);
    case DO_ASSIGN:
        return broadcast_shapes(c.x[0].shape, c.x[1].shape, &common) &&
               kn_shape_equal(common, c.x[0].shape);
    case DO_GRAD:
        return tape_size() < TAPE_BUDGET && !r->model->values[c.in->operands[1]].may_be_operand;
    default: return true;
    }
}

static void note_old_shapes(resizer *r) {
    model *m = model_new(r->original, 0);
    for (int index = 0; index < r->original->count; index++) {
        model_execute(m, index);
        r->old_shapes[index] = m->values[index].now.shape;
    }
    model_free(m);
}

void resize_program(const program *p, resizing change, program *result) {
    resizer *r = allocate(1, sizeof *r);
    r->original = p;
    r->resized = result;
    *result = *p;
    note_old_shapes(r);
    r->model = model_new(result, 0);
    for (int i = 0; i < 2; i++) learn_extent(r, change.from[i], change.to[i]);

    kn_device cpu;
    kn_context *context = kn_context_new();
    kn_context *previous = kn_context_swap(context);
    assert_ok(kn_device_find("cpu", &cpu));
    assert_ok(kn_set_default_device(cpu));
    for (int index = 0; index < result->count; index++) {
        const instruction *in = &result->instructions[index];
        if (in->is_removed) continue;
        if (in->statement == DO_OP) fit_arguments(r, index);
        if (!is_valid(r, index)) {
            remove_instruction(result, index);
            continue;
        }
        model_execute(r->model, index);
        learn_from_value(r, index);
    }
    kn_context_swap(previous);
    kn_context_free(context);
    model_free(r->model);
    free(r);
}

/* The more often an extent occurs, the likelier it is. 0 if there is none. */
static int64_t any_extent(const program *p, int64_t except, uint64_t *dice) {
    int64_t chosen = 0;
    uint64_t seen = 0;
    for (const instruction *in = p->instructions; in < p->instructions + p->count; in++) {
        for (int axis = 0; in->operand_count == 0 && axis < in->shape.rank; axis++) {
            const int64_t extent = in->shape.dims[axis];
            if (extent > 1 && extent != except && roll(dice) % ++seen == 0) chosen = extent;
        }
    }
    return chosen;
}

bool choose_resizings(const program *p, uint64_t seed, resizing list[RESIZINGS]) {
    const int64_t first = any_extent(p, 0, &seed), second = any_extent(p, first, &seed);
    const int64_t a = first > second ? first : second, b = first + second - a;
    const int64_t equal = b ? b : a + 5;
    /* The first that shares a structure with an earlier one is traced, and later ones may be its
     * instances: so in turn the extents become equal and stop being so. */
    const int64_t sizes[2][RESIZINGS][2] = {{{a + 1, b},
                                             {a + 2, b},
                                             {equal, equal},
                                             {a + 4, b + 1},
                                             {1, b},
                                             {a, 1},
                                             {0, b},
                                             {a + 3, b}},
                                            {{equal, equal},
                                             {equal + 1, equal + 1},
                                             {a + 1, b},
                                             {equal + 2, equal + 2},
                                             {a, 0},
                                             {1, b},
                                             {a + 2, b},
                                             {a + 3, b + 2}}};
    const uint64_t order = roll(&seed) % 2;
    for (int i = 0; i < RESIZINGS; i++)
        list[i] = (resizing){{a, b}, {sizes[order][i][0], sizes[order][i][1]}};
    return first > 0;
}
