/* The outline of a random program: runs of ops, scopes, steps, variables, gradients and reads. */
#include "random/generator.h"

#include "support/default_device.h"

#include <stdlib.h>

/* Sizes of the tape past which nothing new begins, and no gradient. They bound the time. */
enum { TAPE_BUDGET = 900000, GRADIENT_BUDGET = 600000 };

enum { MAX_ORDER = 2 }; /* of derivative */

static void emit_simple(generator *g, statement kind, int value) {
    instruction in = new_statement(kind);
    if (value != NO_VALUE) add_operand(&in, value);
    emit(g, in);
}

static bool is_in_step(const generator *g) {
    return g->model->step != NO_VALUE;
}

static bool has_room(const generator *g) {
    return tape_size() < TAPE_BUDGET && g->program->count < MAX_INSTRUCTIONS / 3;
}

static void add_op_from(generator *g, const op *family) {
    int total = 0;
    for (const op *row = family; row->name; row++) total += row->weight;
    for (int attempt = 0; attempt < 4; attempt++) {
        const op *row = family;
        for (int rest = below(g, total); rest >= row->weight; row++) rest -= row->weight;
        if (try_op(g, row)) return;
    }
}

static void add_op(generator *g) {
    int total = 0, family = 0;
    for (int i = 0; i < FAMILY_COUNT; i++) total += g->family_weights[i];
    for (int rest = below(g, total); rest >= g->family_weights[family]; family++)
        rest -= g->family_weights[family];
    add_op_from(g, op_families[family]);
    /* Views on views, and epilogues or views on a product, are where layouts go wrong. */
    if (op_families[family] != view_ops && op_families[family] != product_ops) return;
    while (chance(g, 45) && has_room(g)) add_op_from(g, chance(g, 65) ? view_ops : elementwise_ops);
}

/* More instructions than one kernel holds. Each link shrinks errors, so the end stays sharp. */
static void add_long_chain(generator *g) {
    static const char *const squashes[] = {"tanh", "sin", "sigmoid", "cos"};
    const int start = pick(g, FLOATS, 0, KN_MAX_RANK);
    int x = start;
    for (int links = (int)between(g, 8, 70); links > 0 && has_room(g); links--) {
        x = emit_unary(g, squashes[below(g, 4)], x);
        x = emit_with_number(g, "mul_scalar", x, 0.5 + below(g, 8) / 16.0);
        if (chance(g, 50)) x = emit_binary(g, chance(g, 50) ? "add" : "sub", x, start);
    }
}

/* More buffers than one kernel binds. */
static void add_wide_sum(generator *g) {
    int sum = pick(g, NUMBERS, 0, KN_MAX_RANK);
    const array x = array_at(g, sum);
    for (int terms = (int)between(g, 6, 45); terms > 0 && has_room(g); terms--) {
        const int term = pick_shaped(g, x.dtype, any_shape_within(g, x.shape));
        sum = emit_binary(g, "add", sum, term);
    }
}

/* Pieces of one tensor that tile it, leave gaps or overlap: their gradients are joined. */
static void add_split(generator *g) {
    const int x = pick(g, FLOATS, 1, KN_MAX_RANK);
    const kn_shape shape = array_at(g, x).shape;
    if (!fits(g, KN_SHAPE(4, count_of(shape))) || count_of(shape) == 0) return;
    instruction join = new_op(g, "cat");
    join.axis = below(g, shape.rank);
    const int64_t size = shape.dims[join.axis];
    int64_t next = 0;
    for (int pieces = (int)between(g, 2, 4); pieces > 0; pieces--) {
        instruction piece = new_op(g, "narrow");
        add_operand(&piece, x);
        piece.axis = join.axis;
        const int64_t length = piece.ints[0] = between(g, 1, (size + 1) / 2);
        for (int run = 0; run < RUNS; run++)
            piece.offsets[run] =
                next + length <= size && chance(g, 70) ? next : between(g, 0, size - length);
        next = piece.offsets[0] + length;
        const int value = emit(g, piece);
        add_operand(&join, chance(g, 60) ? emit_unary(g, "tanh", value) : value);
    }
    emit(g, join);
}

static void add_eval(generator *g) {
    instruction in = new_statement(DO_EVAL);
    for (int value = g->program->count - 1; value >= 0 && in.operand_count < MAX_OPERANDS; value--)
        if (is_available(g, value) && chance(g, g->facts[value].is_used ? 12 : 80))
            add_operand(&in, value);
    if (in.operand_count > 0) emit(g, in);
}

static void add_keep(generator *g, int value) {
    emit_simple(g, DO_KEEP, value);
    /* Whether a gradient passes through these in the rest of the step is left open. */
    g->facts[g->program->count - 1].is_hidden_in_step =
        is_in_step(g) && (is_variable(g, value) || !model_is_recording(g->model));
}

static int pick_owned(generator *g, bool needs_variable) {
    int chosen = NO_VALUE, seen = 0;
    for (int value = 0; value < g->program->count; value++)
        if (g->facts[value].is_live && g->facts[value].is_owned &&
            (!needs_variable || is_variable(g, value)) && below(g, ++seen) == 0)
            chosen = value;
    return chosen;
}

static void add_release(generator *g, int value) {
    if (value == NO_VALUE) return;
    if (!g->facts[value].is_used || chance(g, 30)) emit_simple(g, DO_READ, value);
    emit_simple(g, DO_RELEASE, value);
    g->facts[value].is_live = false;
}

static void emit_assign(generator *g, int variable, int value) {
    instruction in = new_statement(DO_ASSIGN);
    add_operand(&in, variable);
    add_operand(&in, value);
    emit(g, in);
}

/* The variable's own elements in other places: an update in place would read what it wrote. */
static int rearranged(generator *g, int variable) {
    const kn_shape shape = array_at(g, variable).shape;
    if (shape.rank == 0) return variable;
    instruction in = new_op(g, "flip");
    in.axes = any_axes(g, shape.rank, 1);
    add_operand(&in, variable);
    if (chance(g, 50)) return emit(g, in);
    in.op = op_named("permute");
    in.axes = any_axes(g, shape.rank, shape.rank);
    instruction reshape = new_op(g, "reshape");
    reshape.shape = shape;
    add_operand(&reshape, emit(g, in));
    return emit(g, reshape);
}

static void add_assign(generator *g) {
    int variable = pick_owned(g, true);
    if (variable == NO_VALUE) variable = emit_variable(g, pick(g, ANY, 0, KN_MAX_RANK));
    const array x = array_at(g, variable);
    const kn_dtype dtype = is_float(x.dtype) && chance(g, 15) ? any_dtype(g, ANY) : x.dtype;
    int value = chance(g, 25) ? rearranged(g, variable)
                              : pick_shaped(g, dtype, any_shape_within(g, x.shape));
    if (chance(g, 60)) value = emit_binary(g, chance(g, 70) ? "add" : "mul", variable, value);
    emit_assign(g, variable, value);
}

/* Whether the gradient of `y` for `x` has one right answer. It has not for a value that may be its
 * operand itself, for a variable that this step assigned, or for an intermediate that an earlier
 * gradient's formula may or may not have used. */
static bool is_fair_target(const generator *g, int x, int y) {
    const model_value *value = &g->model->values[x];
    const instruction *in = &g->program->instructions[x];
    if (!is_available(g, x) || !is_float(value->now.dtype)) return false;
    if (in->statement == DO_VARIABLE) return value->writer == x || value->writer < g->model->step;
    if (in->statement == DO_KEEP) return x < g->model->step;
    if (in->statement != DO_OP || value->may_be_operand) return false;
    for (int i = x + 1; i <= y && in->operand_count > 0 && x > g->model->step; i++) {
        const statement kind = g->program->instructions[i].statement;
        if (kind == DO_GRAD || kind == DO_GRADIENT) return false;
    }
    return true;
}

/* Random weights on `y`, so that each element's gradient counts differently. */
static int weighted(generator *g, int y) {
    const array x = array_at(g, y);
    return chance(g, 25) ? y : emit_binary(g, "mul", y, pick_shaped(g, x.dtype, x.shape));
}

static int pick_target(generator *g, int y) {
    bool upstream[MAX_INSTRUCTIONS];
    model_mark_upstream(g->model, g->model->values[y].writer, upstream);
    const bool is_any = chance(g, 4);
    int chosen = NO_VALUE;
    for (int x = g->program->count - 1; x >= 0; x--)
        if ((is_any || upstream[g->model->values[x].writer]) && is_fair_target(g, x, y) &&
            (chosen == NO_VALUE || chance(g, 50)))
            chosen = x;
    return chosen;
}

static int emit_gradient(generator *g, statement kind, int y, int x) {
    instruction in = new_statement(kind);
    in.opener = g->model->step;
    add_operand(&in, y);
    if (x != NO_VALUE) add_operand(&in, x);
    return emit(g, in);
}

/* A recent result of this step's ops; NO_VALUE if there is none. */
static int pick_differentiable(generator *g) {
    for (int y = g->program->count - 1; y > g->model->step; y--)
        if (is_available(g, y) && g->model->values[y].source_count > 0 &&
            chance(g, g->facts[y].is_used ? 50 : 90))
            return y;
    return NO_VALUE;
}

static void add_grad(generator *g, int y) {
    for (int order = 1; order <= MAX_ORDER && tape_size() < GRADIENT_BUDGET; order++) {
        const int objective = weighted(g, y);
        if (g->model->values[objective].order >= MAX_ORDER) return;
        for (int targets = 1 + below(g, 3); targets > 0 && tape_size() < TAPE_BUDGET; targets--) {
            const int x = pick_target(g, objective);
            if (x == NO_VALUE) return;
            y = emit_gradient(g, DO_GRAD, objective, x);
        }
        if (chance(g, 65)) return;
    }
}

static void add_backward(generator *g, int y) {
    const int loss = emit_unary(g, "sum_all", weighted(g, y));
    if (g->model->values[loss].order >= MAX_ORDER) return;
    const int gradients = emit_gradient(g, DO_BACKWARD, loss, NO_VALUE);
    bool upstream[MAX_INSTRUCTIONS];
    model_mark_upstream(g->model, loss, upstream);
    const bool updates = chance(g, 60);
    for (int x = 0; x < loss && has_room(g); x++) {
        if (!is_variable(g, x) || !g->program->instructions[x].flag || !is_fair_target(g, x, loss))
            continue;
        if (!upstream[g->model->values[x].writer] && chance(g, 90)) continue;
        const int gradient = emit_gradient(g, DO_GRADIENT, gradients, x);
        if (updates)
            emit_assign(
                g, x, emit_binary(g, "sub", x, emit_with_number(g, "mul_scalar", gradient, 0.125)));
    }
}

static bool has_trainable_upstream(const generator *g, int y) {
    bool upstream[MAX_INSTRUCTIONS];
    model_mark_upstream(g->model, y, upstream);
    for (int x = 0; x < y; x++)
        if (is_variable(g, x) && g->program->instructions[x].flag &&
            upstream[g->model->values[x].writer])
            return true;
    return false;
}

static void add_gradients(generator *g) {
    if (!model_is_recording(g->model) || tape_size() > GRADIENT_BUDGET) return;
    const int y = pick_differentiable(g);
    if (y == NO_VALUE) return;
    if (chance(g, has_trainable_upstream(g, y) ? 55 : 2))
        add_backward(g, y);
    else
        add_grad(g, y);
}

static void open_scope(generator *g, statement kind) {
    if (g->model->depth + 2 >= MAX_DEPTH) return;
    if (kind == DO_STEP_BEGIN && (is_in_step(g) || g->model->scopes[g->model->depth].no_grad))
        return;
    instruction in = new_statement(kind);
    if (kind == DO_SCOPE_OPEN) {
        in.flag = chance(g, 25);
        in.ints[0] = chance(g, 30) ? between(g, KN_MODE_TRAIN, KN_MODE_EVAL) : KN_MODE_INHERIT;
    }
    const int opener = emit(g, in);
    g->openers[g->model->depth] = opener;
}

static bool is_in_innermost_scope(const generator *g, int value) {
    const value_facts *facts = &g->facts[value];
    return facts->is_live && !facts->is_owned && facts->depth == g->model->depth;
}

/* Sees to it that results which nothing has used are checked, now or after their scope is gone. */
static void settle_results(generator *g, instruction *closing) {
    if (chance(g, 40)) add_eval(g);
    const int percent_kept = chance(g, 50) ? 100 : 30;
    const int end = g->program->count;
    for (int value = 0; value < end; value++) {
        if (!is_in_innermost_scope(g, value) || chance(g, g->facts[value].is_used ? 95 : 3))
            continue;
        if (closing && closing->statement == DO_SCOPE_CLOSE &&
            closing->operand_count < MAX_OPERANDS && chance(g, 75))
            add_operand(closing, value);
        else if (closing && chance(g, percent_kept))
            add_keep(g, value);
        else
            emit_simple(g, DO_READ, value);
    }
}

static void close_scope(generator *g) {
    if (g->model->depth == 0) return;
    const int opener = g->openers[g->model->depth];
    const bool is_step = opener == g->model->step;
    if (is_step && chance(g, 85)) add_gradients(g);
    instruction in = new_statement(is_step ? DO_STEP_END : DO_SCOPE_CLOSE);
    in.opener = opener;
    in.flag = is_step && chance(g, 12);
    settle_results(g, &in);
    for (int i = 0; i < in.operand_count; i++) g->facts[in.operands[i]].depth--;
    for (int value = 0; value < g->program->count; value++) {
        if (is_in_innermost_scope(g, value)) g->facts[value].is_live = false;
        if (is_step) g->facts[value].is_hidden_in_step = false;
    }
    emit(g, in);
}

static void add_any_read(generator *g) {
    emit_simple(g, DO_READ, pick(g, ANY, 0, KN_MAX_RANK));
}

static void add_sync(generator *g) {
    emit_simple(g, DO_SYNC, NO_VALUE);
}

static void add_any_keep(generator *g) {
    add_keep(g, pick(g, ANY, 0, KN_MAX_RANK));
}

static void add_any_release(generator *g) {
    add_release(g, pick_owned(g, false));
}

static void add_variable(generator *g) {
    emit_variable(g, pick(g, ANY, 0, KN_MAX_RANK));
}

static void add_scope(generator *g) {
    open_scope(g, DO_SCOPE_OPEN);
}

static void add_step_or_op(generator *g) {
    if (is_in_step(g))
        add_op(g);
    else
        open_scope(g, DO_STEP_BEGIN);
}

static void add_statement(generator *g) {
    static const struct {
        int weight;
        void (*add)(generator *);
    } moves[] = {
        {225, add_op},      {55, add_step_or_op}, {24, close_scope}, {20, add_gradients},
        {18, add_any_read}, {16, add_assign},     {12, add_scope},   {7, add_any_keep},
        {7, add_variable},  {6, add_eval},        {6, add_split},    {4, add_any_release},
        {2, add_sync},      {2, add_long_chain},  {2, add_wide_sum},
    };
    int total = 0, move = 0;
    for (size_t i = 0; i < sizeof moves / sizeof *moves; i++) total += moves[i].weight;
    for (int rest = below(g, total); rest >= moves[move].weight; move++) rest -= moves[move].weight;
    moves[move].add(g);
}

/* Each program leans to some types, sizes and families, so that rare mixtures come up. */
static void choose_character(generator *g) {
    static const int usual_weights[FAMILY_COUNT] = {2, 12, 7, 3, 5, 4, 3, 1};
    static const kn_dtype other_floats[] = {KN_F64, KN_F64, KN_F16, KN_BF16};
    const int type = below(g, 100), size = below(g, 100);
    g->usual_dtype = KN_F32;
    if (type < 22) g->usual_dtype = other_floats[below(g, 4)];
    if (type >= 88) g->usual_dtype = (kn_dtype)between(g, KN_BOOL, KN_U64);
    if (!default_device_takes(g->usual_dtype)) g->usual_dtype = KN_F32;
    g->max_elements = size < 50 ? 100 : 700;
    if (size >= 86) g->max_elements = size < 98 ? 9100 : 70000;
    for (int family = 0; family < FAMILY_COUNT; family++)
        g->family_weights[family] = usual_weights[family] * (chance(g, 25) ? 5 : 1);
}

void generate_program(uint64_t seed, program *result) {
    generator *g = allocate(1, sizeof *g);
    g->dice = roll(&seed);
    g->program = result;
    g->model = model_new(result, 0);
    result->count = 0;
    choose_character(g);

    if (chance(g, 45)) open_scope(g, DO_STEP_BEGIN);
    for (int statements = (int)between(g, 3, 36); statements > 0 && has_room(g); statements--)
        add_statement(g);
    while (g->model->depth > 0) close_scope(g);
    settle_results(g, NULL);
    for (int value = 0; value < result->count; value++)
        if (g->facts[value].is_live && g->facts[value].is_owned) add_release(g, value);

    model_free(g->model);
    free(g);
}
