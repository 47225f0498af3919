/* Random programs, and the table of the ops that they are made of.
 *
 * To cover a new op, add a row to the table of its family in ops/: how to choose its arguments,
 * what it gives in terms of real.h, and how to call it. Its gradients follow from the second. */
#ifndef KILN_TESTS_RANDOM_PROGRAM_H
#define KILN_TESTS_RANDOM_PROGRAM_H

#include "random/array.h"

#include <kiln/core.h>

enum { MAX_INSTRUCTIONS = 1024, MAX_OPERANDS = 12, NO_VALUE = -1 };

/* Each program runs this often, with the same shapes but other data, numbers and offsets. */
enum { RUNS = 2 };

typedef enum statement {
    DO_OP,
    DO_READ,
    DO_EVAL,
    DO_SYNC,
    DO_KEEP,
    DO_RELEASE,
    DO_VARIABLE, /* flag: trainable */
    DO_ASSIGN,
    DO_SCOPE_OPEN,  /* flag: no_grad; ints[0]: the mode */
    DO_SCOPE_CLOSE, /* the operands go on to the enclosing scope */
    DO_STEP_BEGIN,
    DO_STEP_END, /* flag: cancel */
    DO_GRAD,     /* of operand 0 for operand 1 */
    DO_BACKWARD,
    DO_GRADIENT /* from the DO_BACKWARD in operand 0, for operand 1 */
} statement;

/* An instruction's result is named by its position in the program. */
typedef struct instruction {
    statement statement;
    const struct op *op;
    int operands[MAX_OPERANDS], operand_count;
    int opener; /* the scope or step that it closes or needs, else NO_VALUE */
    bool is_removed;

    kn_dtype dtype;
    kn_shape shape;
    kn_axes axes;
    int axis;
    bool flag;
    int64_t ints[3];
    kn_conv_options conv;
    double numbers[RUNS][2];
    int64_t offsets[RUNS];
    uint64_t seeds[RUNS];
} instruction;

typedef struct program {
    instruction instructions[MAX_INSTRUCTIONS];
    int count;
} program;

/* An instruction in one run. */
typedef struct call {
    const instruction *in;
    const double *numbers;
    int64_t offset;
    uint64_t seed;
    bool is_training;
    array x[MAX_OPERANDS];     /* for the reference */
    kn_tensor t[MAX_OPERANDS]; /* for the library */
} call;

typedef struct generator generator;

/* Sets of element types. */
enum { BOOLS = 1, INTEGERS = 2, FLOATS = 4, NUMBERS = INTEGERS | FLOATS, ANY = BOOLS | NUMBERS };

/* What a row can say about its op, besides the types that it takes. */
enum {
    IN_FLOAT = 8,  /* integers and bool become f32 */
    TO_BOOL = 16,  /* the result is bool */
    TO_I64 = 32,   /* integers and bool become i64 */
    POSITIVE = 64, /* most of the time, the first operand should be above 0 */
    NO_GRADIENT = 128,
    NOT_EMPTY = 256, /* the reduced axes need elements */
    MAY_PASS = 512   /* it may return its operand itself where shape and type stay the same */
};

typedef struct op {
    const char *name;
    int weight; /* how often it is chosen, within its family */
    unsigned traits;
    bool (*choose)(generator *g, instruction *in); /* false gives up */
    array (*reference)(const call *c);
    kn_tensor (*run)(const call *c);
    union { /* for a `run` that several rows share */
        kn_tensor (*unary)(kn_tensor);
        kn_tensor (*binary)(kn_tensor, kn_tensor);
        kn_tensor (*with_number)(kn_tensor, double);
        kn_tensor (*along_axis)(kn_tensor, int);
        kn_tensor (*reduce)(kn_tensor, kn_axes, const kn_reduce_options *);
        kn_tensor (*search)(kn_tensor, int, const kn_reduce_options *);
        kn_tensor (*conv)(kn_tensor, kn_tensor, kn_tensor, const kn_conv_options *);
    } function;
    union { /* for a `reference` that several rows share */
        real (*unary)(real);
        real (*binary)(real, real);
        real (*fold)(const real *items, int64_t count, kn_dtype dtype);
        rule rule;
        int spatial_axes;
    } formula;
} op;

/* The row of an op whose three functions are its own. */
/* clang-format off */
#define OWN_ROW(name, weight, traits) \
    {#name, weight, traits, choose_##name, reference_##name, run_##name, {NULL}, {NULL}}
/* clang-format on */

/* Each family ends with a zeroed row. */
extern const op create_ops[], elementwise_ops[], view_ops[], index_ops[], reduce_ops[],
    product_ops[], rearrange_ops[], loop_ops[];

enum { FAMILY_COUNT = 8 };
extern const op *const op_families[FAMILY_COUNT];

const op *op_named(const char *name);

void generate_program(uint64_t seed, program *result);

/* Removes an instruction and all that need it. A list of tensors just gets shorter. */
void remove_instruction(program *p, int first);

/* Prints the instructions with the arguments of every run and the type of each result. */
void print_program(const program *p);

#endif
