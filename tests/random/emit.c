/* Appending instructions to a program, and removing them. */
#include "random/generator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const op *const op_families[FAMILY_COUNT] = {create_ops, elementwise_ops, view_ops,      index_ops,
                                             reduce_ops, product_ops,     rearrange_ops, loop_ops};

const op *op_named(const char *name) {
    for (int family = 0; family < FAMILY_COUNT; family++)
        for (const op *row = op_families[family]; row->name; row++)
            if (strcmp(row->name, name) == 0) return row;
    fprintf(stderr, "the table has no op \"%s\"\n", name);
    abort();
}

void add_operand(instruction *in, int value) {
    in->operands[in->operand_count++] = value;
}

instruction new_statement(statement kind) {
    return (instruction){.statement = kind, .opener = NO_VALUE};
}

static instruction new_call(generator *g, const op *row) {
    instruction in = new_statement(DO_OP);
    in.op = row;
    for (int run = 0; run < RUNS; run++) in.seeds[run] = roll(&g->dice);
    return in;
}

instruction new_op(generator *g, const char *name) {
    return new_call(g, op_named(name));
}

static void execute_next(generator *g, instruction in) {
    if (g->program->count == MAX_INSTRUCTIONS) {
        fputs("a random program outgrew MAX_INSTRUCTIONS\n", stderr);
        abort();
    }
    g->program->instructions[g->program->count] = in;
    model_execute(g->model, g->program->count);
}

static int accept_next(generator *g) {
    const int index = g->program->count++;
    const instruction *in = &g->program->instructions[index];
    const statement kind = in->statement;
    const bool is_owned = kind == DO_KEEP || kind == DO_VARIABLE;
    g->facts[index] = (value_facts){.is_live = is_owned || kind == DO_OP || kind == DO_GRAD ||
                                               kind == DO_GRADIENT,
                                    .is_owned = is_owned,
                                    .depth = g->model->depth};
    if (kind == DO_EVAL || kind == DO_SCOPE_CLOSE || kind == DO_GRAD) return index;
    for (int i = 0; i < in->operand_count; i++)
        if (in->operands[i] != NO_VALUE) g->facts[in->operands[i]].is_used = true;
    if (kind == DO_ASSIGN) g->facts[in->operands[0]].is_used = false;
    return index;
}

int emit(generator *g, instruction in) {
    execute_next(g, in);
    return accept_next(g);
}

int emit_unary(generator *g, const char *name, int x) {
    instruction in = new_op(g, name);
    add_operand(&in, x);
    return emit(g, in);
}

int emit_binary(generator *g, const char *name, int a, int b) {
    instruction in = new_op(g, name);
    add_operand(&in, a);
    add_operand(&in, b);
    return emit(g, in);
}

int emit_with_number(generator *g, const char *name, int x, double number) {
    instruction in = new_op(g, name);
    add_operand(&in, x);
    for (int run = 0; run < RUNS; run++) in.numbers[run][0] = number;
    return emit(g, in);
}

int emit_variable(generator *g, int initial) {
    instruction in = new_statement(DO_VARIABLE);
    add_operand(&in, initial);
    in.flag = is_float(array_at(g, initial).dtype) && chance(g, 85);
    return emit(g, in);
}

static bool is_mostly_sharp(array x) {
    int64_t vague = 0;
    for (int64_t i = 0; i < x.count; i++) vague += !is_sharp(x.items[i]);
    return vague * 10 <= x.count;
}

bool try_op(generator *g, const op *row) {
    instruction in = new_call(g, row);
    if (!row->choose(g, &in)) return false;
    const real tape_before = tape_size();
    execute_next(g, in);
    const array result = array_at(g, g->program->count);
    if (!is_among(result.dtype, ANY) || !fits(g, result.shape) || !is_mostly_sharp(result)) {
        tape_truncate(tape_before);
        return false;
    }
    accept_next(g);
    return true;
}

void remove_instruction(program *p, int first) {
    p->instructions[first].is_removed = true;
    for (int index = first + 1; index < p->count; index++) {
        instruction *in = &p->instructions[index];
        const bool is_list = in->statement == DO_EVAL || in->statement == DO_SCOPE_CLOSE;
        if (in->opener != NO_VALUE && p->instructions[in->opener].is_removed) in->is_removed = true;
        for (int i = in->operand_count - 1; i >= 0; i--) {
            if (in->operands[i] == NO_VALUE || !p->instructions[in->operands[i]].is_removed)
                continue;
            if (is_list)
                in->operands[i] = in->operands[--in->operand_count];
            else
                in->is_removed = true;
        }
    }
}
