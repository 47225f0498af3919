/* What an op's `choose` function works with: dice, and the program so far. */
#ifndef KILN_TESTS_RANDOM_GENERATOR_H
#define KILN_TESTS_RANDOM_GENERATOR_H

#include "random/model.h"

/* What the generator knows of an instruction's result. */
typedef struct value_facts {
    bool is_live;
    bool is_owned; /* kept, or a variable */
    bool is_used;  /* something consumes it */
    bool is_hidden_in_step;
    int depth; /* of the scope that holds it */
} value_facts;

struct generator {
    uint64_t dice;
    program *program;
    model *model; /* of the first run */
    value_facts facts[MAX_INSTRUCTIONS];
    int openers[MAX_DEPTH];
    kn_dtype usual_dtype;
    int64_t max_elements; /* of one tensor */
    int family_weights[FAMILY_COUNT];
};

/* C leaves the order of arguments open, so roll at most once in an expression. */
uint64_t roll(uint64_t *dice);
int64_t between(generator *g, int64_t low, int64_t high); /* both included */
int below(generator *g, int limit);
bool chance(generator *g, int percent);

/* An axis of a tensor of this rank, negative half of the time. */
int any_axis(generator *g, int rank);

/* Some of the axes in any order; all of them if `count` is the rank. */
kn_axes any_axes(generator *g, int rank, int count);

int64_t any_size(generator *g, int64_t limit);
kn_shape any_shape(generator *g, int min_rank, int max_rank);
kn_dtype any_dtype(generator *g, unsigned types);

/* A number that `dtype` holds; for a floating-point type, perhaps only after rounding. */
double any_number(generator *g, kn_dtype dtype);

/* A shape that broadcasts to `shape`. */
kn_shape any_shape_within(generator *g, kn_shape shape);

bool is_among(kn_dtype dtype, unsigned types);
bool fits(const generator *g, kn_shape shape);
array array_at(const generator *g, int value);
bool is_variable(const generator *g, int value);
bool is_available(const generator *g, int value);

/* A live value, most often a recent one; a new one if none suits. */
int pick(generator *g, unsigned types, int min_rank, int max_rank);

/* A value of just this type and shape: a live one, new data, a variable, or a view of new data. */
int pick_shaped(generator *g, kn_dtype dtype, kn_shape shape);

/* A value whose shape broadcasts with that of `value`. */
int pick_partner(generator *g, int value, unsigned types);

/* New integers in [0, limit). */
int new_indices(generator *g, kn_shape shape, int64_t limit);

void add_operand(instruction *in, int value);
instruction new_statement(statement kind);
instruction new_op(generator *g, const char *name);

/* These append to the program and return the position. */
int emit(generator *g, instruction in);
int emit_unary(generator *g, const char *name, int x);
int emit_binary(generator *g, const char *name, int a, int b);
int emit_with_number(generator *g, const char *name, int x, double number);
int emit_variable(generator *g, int initial);

/* Emits an op unless `choose` gives up or too much of the result would be beyond checking. */
bool try_op(generator *g, const op *row);

#endif
