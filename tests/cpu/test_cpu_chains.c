/* Seeded random programs of the cheap ops that run as chains, against the same ops one element at a
 * time. Each op must round, and loads must see the values from before the stores. */
#include "harness.h"

#include <math.h>
#include <stdlib.h>

enum { INPUTS = 4, MOST_INSTRUCTIONS = 30 };

static double narrowed(double x, kn_dtype dtype) {
    if (dtype == KN_BF16) return kn_bf16_to_f32(kn_f32_to_bf16((float)x));
    if (dtype == KN_F16) return kn_f16_to_f32(kn_f32_to_f16((float)x));
    const int64_t low = (int64_t)x & 0xFF;
    return (double)(dtype == KN_I8 && low > INT8_MAX ? low - 256 : low);
}

/* A double holds each f32 and each of these integers exactly. */
static double result_of(const kn_instruction *at, const double *values) {
    const double a = values[at->operands[0]], b = values[at->operands[1]];
    switch (at->op) {
    case KN_OP_NEG: return -a;
    case KN_OP_ABS: return fabs(a);
    case KN_OP_ROUND: return nearbyint(a);
    case KN_OP_FLOOR: return floor(a);
    case KN_OP_CAST: return at->type == KN_I32 ? trunc(a) : a;
    case KN_OP_NARROW: return narrowed(a, at->narrow_to);
    case KN_OP_ADD: return a + b;
    case KN_OP_SUB: return a - b;
    case KN_OP_MUL: return a * b;
    case KN_OP_DIV: return a / b;
    case KN_OP_MAX: return fmax(a, b);
    case KN_OP_MIN: return fmin(a, b);
    case KN_OP_LT: return a < b;
    case KN_OP_LE: return a <= b;
    default: return a != 0 ? b : values[at->operands[2]];
    }
}

/* What each store should write, as [store][position]; NULL if a value leaves the range in which
 * the plain ops are sure to agree. */
static double *expected_results(const test_kernel *test) {
    const kn_kernel *kernel = &test->kernel;
    double *results = malloc((size_t)(kernel->store_count * kernel->count) * sizeof *results);
    assert_non_null(results);
    for (int64_t i = 0; i < kernel->count; i++) {
        double values[MOST_INSTRUCTIONS + 2] = {0};
        for (int j = 0; j < kernel->instruction_count; j++) {
            const kn_instruction *at = &kernel->instructions[j];
            values[j] = at->op == KN_OP_LOAD
                            ? value_at(test, at->buffer, address_of(&test->accesses[at->access], i))
                            : result_of(at, values);
            if (values[j] != 0 && !(fabs(values[j]) > 1e-30 && fabs(values[j]) < 6e4)) {
                free(results);
                return NULL;
            }
            values[j] = (float)values[j];
        }
        for (int j = 0; j < kernel->store_count; j++)
            results[j * kernel->count + i] = values[kernel->stores[j].value];
    }
    return results;
}

static void check_stores(const test_kernel *test, const void *context) {
    const double *expected = context;
    for (int j = 0; j < test->kernel.store_count; j++) {
        for (int64_t i = 0; i < test->kernel.count; i++)
            assert_true(value_at(test, test->stores[j].buffer, i) == *expected++);
    }
}

/* Mostly the latest, as expressions have it. -1 if there is none. */
static int some_value(const test_kernel *test, kn_dtype type) {
    int found = -1;
    for (int i = test->kernel.instruction_count; i-- > 0;) {
        if (test->instructions[i].type != type) continue;
        found = i;
        if (random_between(0, 1)) break;
    }
    return found;
}

static int add_narrow(test_kernel *test, int value, kn_dtype dtype) {
    const int narrow = add_op(test, KN_OP_NARROW, kn_compute_dtype(dtype), value, 0);
    test->instructions[narrow].narrow_to = dtype;
    return narrow;
}

static void add_some_op(test_kernel *test) {
    const int a = some_value(test, KN_F32), b = some_value(test, KN_F32),
              integer = some_value(test, KN_I32);
    switch (random_between(0, 9)) {
    case 0:
        add_op(test, (kn_op)ONE_OF(KN_OP_NEG, KN_OP_ABS, KN_OP_ROUND, KN_OP_FLOOR), KN_F32, a, 0);
        break;
    case 1: add_op(test, KN_OP_CAST, KN_I32, a, 0); break;
    case 2: add_op(test, KN_OP_CAST, KN_F32, integer, 0); break;
    case 3: add_narrow(test, a, (kn_dtype)ONE_OF(KN_BF16, KN_F16)); break;
    case 4: add_narrow(test, integer, (kn_dtype)ONE_OF(KN_U8, KN_I8)); break;
    case 5:
        add_op(test, (kn_op)ONE_OF(KN_OP_ADD, KN_OP_SUB, KN_OP_MAX), KN_I32, integer,
               some_value(test, KN_I32));
        break;
    case 6: {
        const int condition =
            add_op(test, (kn_op)ONE_OF(KN_OP_LT, KN_OP_LT, KN_OP_LE), KN_BOOL, a, b);
        const int other = (int)ONE_OF(a, b, some_value(test, KN_F32));
        const int choice = add_op(test, KN_OP_SELECT, KN_F32, condition, (int)ONE_OF(a, b));
        test->instructions[choice].operands[2] = other;
        break;
    }
    default:
        add_op(test,
               (kn_op)ONE_OF(KN_OP_ADD, KN_OP_SUB, KN_OP_MUL, KN_OP_DIV, KN_OP_MAX, KN_OP_MIN),
               KN_F32, a, b);
    }
}

/* The first is dense f32, and the second has integers. The others may repeat along either axis. */
static void add_inputs(test_kernel *test, int64_t rows, int64_t columns) {
    for (int i = 0; i < INPUTS; i++) {
        const kn_dtype dtype = i == 0   ? KN_F32
                               : i == 1 ? (kn_dtype)ONE_OF(KN_U8, KN_I8)
                                        : (kn_dtype)ONE_OF(KN_F32, KN_F32, KN_BF16, KN_F16);
        const kn_access repeating = {
            2, KN_NO_PARAMETER, 0, {rows, columns}, {ONE_OF(0, 1), ONE_OF(0, 1)}, false};
        add_load(test, add_buffer(test, dtype, rows * columns),
                 i && random_between(0, 1) ? repeating : dense_access(rows * columns));
    }
}

static void add_results(test_kernel *test) {
    const int64_t count = test->kernel.count;
    if (random_between(0, 1)) add_store(test, some_value(test, KN_F32), 0, dense_access(count));
    const kn_dtype narrow = (kn_dtype)ONE_OF(KN_BF16, KN_F16, KN_U8, KN_I8);
    add_result(test, add_narrow(test, some_value(test, kn_compute_dtype(narrow)), narrow), narrow,
               count);
    add_result(test, some_value(test, KN_F32), KN_F32, count);
}

static void random_chains_match_plain_ops(void **state) {
    (void)state;
    for (int checked = 0; checked < 400;) {
        const int64_t rows = ONE_OF(1, 1, 3, 40), columns = ONE_OF(1, 31, 64, 160, 700);
        test_kernel test;
        begin_kernel(&test, KN_KERNEL_MAP, rows * columns);
        add_inputs(&test, rows, columns);
        const int64_t length = random_between(INPUTS + 1, MOST_INSTRUCTIONS - 1);
        while (test.kernel.instruction_count < length) add_some_op(&test);
        add_results(&test);
        double *expected = expected_results(&test);
        if (expected) run_and_check(&test, check_stores, expected);
        checked += expected != NULL;
        free(expected);
        end_kernel(&test);
    }
}

static void check_casts(const test_kernel *test, const void *context) {
    (void)context;
    for (int64_t i = 0; i < test->kernel.count; i++)
        assert_true(value_at(test, 1, i) == trunc(value_at(test, 0, i)));
}

static void casts_to_integers_reach_the_ends_of_their_types(void **state) {
    (void)state;
    static const struct {
        kn_dtype dtype;
        float lowest, highest;
    } types[] = {{KN_I32, -0x1p31F, 0x1.fffffep30F},
                 {KN_U32, 0, 0x1.fffffep31F},
                 {KN_I64, -0x1p63F, 0x1.fffffep62F}};
    for (size_t i = 0; i < KN_COUNT_OF(types); i++) {
        test_kernel test;
        begin_kernel(&test, KN_KERNEL_MAP, 200);
        const int x = add_load(&test, add_buffer(&test, KN_F32, 200), dense_access(200));
        for (int j = 0; j < 200; j++)
            ((float *)test.data[0])[j] =
                (j % 2 ? types[i].lowest : types[i].highest) * powf(0.65F, (float)(j >> 1));
        add_result(&test, add_op(&test, KN_OP_CAST, types[i].dtype, x, 0), types[i].dtype, 200);
        run_and_check(&test, check_casts, NULL);
        end_kernel(&test);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_chains_match_plain_ops),
        cmocka_unit_test(casts_to_integers_reach_the_ends_of_their_types)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
