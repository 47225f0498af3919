/* Scatter kernels against a plain loop that takes the sources in order, to the last bit. */
#include "harness.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum source_kind {
    STORED,
    TRANSPOSED,
    LOADED,
    GATHERED,
    WEIGHTED, /* gathered, and times a number for each line */
    CONSTANT,
    SOURCE_KINDS
} source_kind;

typedef struct scatter_case {
    int64_t outer, extent, inner, sources;
    int64_t run; /* of positions that share an index */
} scatter_case;

#define TABLE_ROWS 37

static double rounded(kn_dtype dtype, double x) {
    return dtype == KN_F32 ? (float)x : x;
}

static double combined(kn_op op, double a, double b) {
    if (op == KN_OP_SELECT) return b;
    if (op == KN_OP_ADD) return a + b;
    return op == KN_OP_MAX ? fmax(a, b) : fmin(a, b);
}

static int64_t clamped(double index, int64_t limit) {
    return (int64_t)fmin(fmax(index, 0), (double)limit - 1);
}

static double evaluate(const test_kernel *test, int number, int64_t position) {
    const kn_instruction *is = &test->instructions[number];
    if (is->op == KN_OP_CONSTANT) return 3;
    if (is->op == KN_OP_MUL)
        return rounded(is->type, evaluate(test, is->operands[0], position) *
                                     evaluate(test, is->operands[1], position));
    int64_t address = address_of(&test->accesses[is->access], position);
    if (is->op == KN_OP_GATHER)
        address +=
            clamped(evaluate(test, is->operands[0], position), is->index_limit) * is->index_stride;
    return value_at(test, is->buffer, address);
}

static double *plain_scatter(const test_kernel *test) {
    const kn_scatter_shape *shape = &test->kernel.scatter;
    const kn_dtype dtype = test->buffers[shape->destination_buffer].dtype;
    const int64_t inner = shape->inner;
    double *expected = calloc((size_t)test->kernel.count, sizeof *expected);
    assert_non_null(expected);
    for (int64_t i = 0; i < test->kernel.count; i++)
        expected[i] = value_at(test, shape->base_buffer, address_of(&shape->base, i));
    for (int64_t i = 0; i < shape->outer * shape->sources * inner; i++) {
        const int64_t row = clamped(
            value_at(test, shape->index_buffer, address_of(&shape->index, i)), shape->extent);
        const double source =
            shape->source_buffer < 0
                ? evaluate(test, shape->source_instruction, i)
                : value_at(test, shape->source_buffer, address_of(&shape->source, i));
        double *place =
            &expected[(i / inner / shape->sources * shape->extent + row) * inner + i % inner];
        *place = rounded(dtype, combined(shape->combine, *place, source));
    }
    return expected;
}

static void check_scatter(const test_kernel *test, const void *context) {
    const double *expected = context;
    for (int64_t i = 0; i < test->kernel.count; i++)
        assert_close(value_at(test, test->kernel.scatter.destination_buffer, i), expected[i], 0);
}

/* Some are out of range, and sometimes most are the same, or rise. */
static int add_indices(test_kernel *test, int64_t count, int64_t limit) {
    const kn_dtype dtype = (kn_dtype)ONE_OF(KN_I32, KN_I64);
    const int buffer = add_buffer(test, dtype, count);
    enum { UNIFORM, CLUSTERED, RISING };
    const int64_t kind = ONE_OF(UNIFORM, CLUSTERED, RISING);
    for (int64_t i = 0; i < count; i++) {
        const int64_t usual = kind == RISING ? i * limit / count : limit / 2;
        const int64_t index =
            kind != UNIFORM && random_between(0, 40) ? usual : random_between(-1, limit);
        kn_convert((char *)test->data[buffer] + (size_t)i * kn_dtype_size(dtype), dtype, &index,
                   KN_I64, 1);
    }
    return buffer;
}

static kn_access grid_access(int64_t rows, int64_t columns, int64_t down, int64_t across) {
    return (kn_access){2, KN_NO_PARAMETER, 0, {rows, columns}, {down, across}, false};
}

static int add_gather(test_kernel *test, kn_dtype dtype, int64_t lines, int64_t inner) {
    const int index =
        add_load(test, add_indices(test, lines, TABLE_ROWS), grid_access(lines, inner, 1, 0));
    return add_instruction(
        test, (kn_instruction){.op = KN_OP_GATHER,
                               .type = kn_compute_dtype(dtype),
                               .level = KN_LEVEL_FULL,
                               .operands = {index},
                               .buffer = add_buffer(test, dtype, TABLE_ROWS * inner),
                               .access = add_access(test, grid_access(lines, inner, 0, 1)),
                               .index_stride = inner,
                               .index_limit = TABLE_ROWS});
}

static void add_source(test_kernel *test, source_kind kind, kn_dtype dtype) {
    kn_scatter_shape *shape = &test->kernel.scatter;
    const int64_t inner = shape->inner, lines = shape->outer * shape->sources;
    const kn_dtype wide = kn_compute_dtype(dtype);
    shape->source_buffer = -1;
    shape->source = dense_access(lines * inner);
    shape->source.offset = 5;
    if (kind == STORED || kind == TRANSPOSED) {
        shape->source_buffer = add_buffer(test, dtype, lines * inner + 5);
        if (kind == TRANSPOSED) shape->source = grid_access(lines, inner, 1, lines);
    } else if (kind == LOADED) {
        shape->source_instruction =
            add_load(test, add_buffer(test, dtype, lines * inner + 5), shape->source);
    } else if (kind == CONSTANT) {
        shape->source_instruction = add_instruction(
            test,
            (kn_instruction){.op = KN_OP_CONSTANT, .type = wide, .bits = kn_scalar_bits(3, wide)});
    } else {
        shape->source_instruction = add_gather(test, dtype, lines, inner);
    }
    if (kind != WEIGHTED || (dtype != KN_F32 && dtype != KN_F64)) return;
    const int weight =
        add_load(test, add_buffer(test, dtype, lines), grid_access(lines, inner, 1, 0));
    shape->source_instruction = add_op(test, KN_OP_MUL, dtype, shape->source_instruction, weight);
}

static void check_case(scatter_case c, source_kind kind, kn_dtype dtype, kn_op combine) {
    const int64_t count = c.outer * c.extent * c.inner,
                  runs = c.outer * c.sources * c.inner / c.run;
    test_kernel test;
    begin_kernel(&test, KN_KERNEL_SCATTER, count);
    kn_scatter_shape *shape = &test.kernel.scatter;
    *shape = (kn_scatter_shape){.outer = c.outer,
                                .extent = c.extent,
                                .inner = c.inner,
                                .sources = c.sources,
                                .combine = combine,
                                .order_buffer = -1,
                                .base = dense_access(count),
                                .index = c.run > 1 ? grid_access(runs, c.run, 1, 0)
                                                   : dense_access(runs)};
    shape->base_buffer = shape->destination_buffer = add_buffer(&test, dtype, count);
    if (ONE_OF(false, true, true)) {
        shape->destination_buffer = add_buffer(&test, dtype, count);
        shape->base.stride[0] = ONE_OF(0, 1);
    }
    test.buffers[shape->destination_buffer].is_written = true;
    shape->index_buffer = add_indices(&test, runs, c.extent);
    add_source(&test, kind, dtype);
    double *expected = plain_scatter(&test);
    run_and_check(&test, check_scatter, expected);
    free(expected);
    end_kernel(&test);
}

/* Floats are added from each kind of source; other types and ops are drawn. */
static void check_cases(const scatter_case *cases, size_t count) {
    for (size_t i = 0; i < count; i++) {
        for (source_kind kind = 0; kind < SOURCE_KINDS; kind++) {
            check_case(cases[i], kind, KN_F32, KN_OP_ADD);
            const kn_dtype dtype = (kn_dtype)ONE_OF(KN_F32, KN_F64, KN_I32, KN_I64, KN_BF16);
            const kn_op combine = (kn_op)ONE_OF(KN_OP_ADD, KN_OP_MAX, KN_OP_MIN, KN_OP_SELECT);
            const bool overflows = dtype == KN_I32 && cases[i].sources > 1000;
            check_case(cases[i], kind, dtype,
                       dtype == KN_BF16 || overflows ? KN_OP_SELECT : combine);
        }
    }
}

static void threads_share_many_lanes(void **state) {
    (void)state;
    static const scatter_case cases[] = {
        {1, 1, 1, 1, 1},      {400, 7, 1, 30, 1},      {130, 7, 3, 30, 1},   {130, 7, 3, 30, 3},
        {2, 7, 200, 30, 25},  {2, 1, 200, 30, 400},    {1, 9, 900, 100, 1},  {1, 9, 900, 100, 900},
        {3, 5, 1000, 40, 50}, {1, 3, 70001, 2, 70001}, {30, 400, 1, 600, 1}, {9, 50, 47, 60, 47}};
    check_cases(cases, KN_COUNT_OF(cases));
}

static void threads_share_the_destination_of_few_lanes(void **state) {
    (void)state;
    static const scatter_case cases[] = {{1, 700, 64, 5000, 64},  {1, 10, 31, 9000, 31},
                                         {1, 1, 16, 9000, 16},    {1, 20000, 16, 5, 16},
                                         {1, 3000, 1, 130001, 1}, {1, 10, 1, 70000, 1},
                                         {2, 900, 3, 20000, 1},   {1, 5000, 3, 70000, 3},
                                         {1, 300, 48, 3000, 12},  {1, 300000, 1, 60000, 1}};
    check_cases(cases, KN_COUNT_OF(cases));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_many_lanes),
        cmocka_unit_test(threads_share_the_destination_of_few_lanes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
