/* Each scalar op against C's own, at ordinary and at extreme values. */
#include "rig.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const float edges[] = {
    0,     1e-30F, 1e-10F, 1e-4F, 0.1F,  0.5F,  0.999999F,   1,         1.000001F, 1.5F,
    2,     2.5F,   3,      7,     10,    15,    16,          17,        20,        80,
    88.7F, 89,     104,    1000,  65504, 65520, 1e10F,       1e30F,     FLT_MAX,   INFINITY,
    NAN,   6e-8F,  3e-5F,  6,     49,    2049,  1.00390625F, 3.1415927F};
enum { EDGES = 2 * KN_COUNT_OF(edges), COUNT = EDGES * EDGES + 20000 };

static float left[COUNT], right[COUNT], result[COUNT];

/* Every pair of edges, then numbers of many sizes. */
static int fill_operands(void **state) {
    (void)state;
    uint32_t seed = 1;
    for (int i = 0; i < 2 * COUNT; i++) {
        const int pair = i / 2, edge = i % 2 ? pair % EDGES : pair / EDGES;
        seed = seed * 1664525U + 1013904223U;
        const float drawn = ldexpf((float)(int32_t)seed, pair % (pair % 5 ? 9 : 61) - 34);
        (i % 2 ? right : left)[pair] =
            pair < EDGES * EDGES ? edges[edge / 2] * (edge % 2 ? -1.0F : 1.0F) : drawn;
    }
    return 0;
}

static double expected_float(kn_op op, double a, double b) {
    switch (op) {
    case KN_OP_NEG: return -a;
    case KN_OP_ABS: return fabs(a);
    case KN_OP_SQRT: return sqrt(a);
    case KN_OP_EXP: return exp(a);
    case KN_OP_EXPM1: return expm1(a);
    case KN_OP_LOG: return log(a);
    case KN_OP_LOG1P: return log1p(a);
    case KN_OP_SIN: return sin(a);
    case KN_OP_COS: return cos(a);
    case KN_OP_TANH: return tanh(a);
    case KN_OP_SIGMOID: return 1 / (1 + exp(-a));
    case KN_OP_ERF: return erf(a);
    case KN_OP_FLOOR: return floor(a);
    case KN_OP_ROUND: return rint(a);
    case KN_OP_ADD: return a + b;
    case KN_OP_SUB: return a - b;
    case KN_OP_MUL: return a * b;
    case KN_OP_DIV: return a / b;
    case KN_OP_FMOD: return fmod(a, b);
    case KN_OP_POW: return pow(a, b);
    case KN_OP_MAX: return isunordered(a, b) ? NAN : fmax(a, b);
    case KN_OP_MIN: return isunordered(a, b) ? NAN : fmin(a, b);
    case KN_OP_ATAN2: return atan2(a, b);
    case KN_OP_EQ: return a == b;
    case KN_OP_NE: return a != b;
    case KN_OP_LT: return a < b;
    default: return a <= b;
    }
}

/* Relative. */
static double tolerance_of(kn_op op, double expected) {
    if (op == KN_OP_POW) return 1e-6 + 2e-7 * fabs(log(fabs(expected)));
    return kn_ops[op].is_transcendental || op == KN_OP_SQRT || op == KN_OP_ATAN2 || op == KN_OP_DIV
               ? 5e-7
               : 0;
}

static int count_misses(kn_op op) {
    int misses = 0;
    for (int i = 0; i < COUNT; i++) {
        const double expected = (float)expected_float(op, left[i], right[i]), actual = result[i];
        /* GPUs may flush subnormal numbers. */
        if (is_close(actual, expected, 0) ||
            (isfinite(expected) && fabs(expected) < 2 * FLT_MIN && fabs(actual) < 2 * FLT_MIN) ||
            (isfinite(expected) &&
             fabs(actual - expected) <= tolerance_of(op, expected) * fabs(expected))) {
            continue;
        }
        if (misses++ >= 4) continue;
        print_error("%s(%.9g, %.9g) is %.9g, not %.9g\n", kn_op_name(op), (double)left[i],
                    (double)right[i], actual, expected);
    }
    return misses;
}

static void float_ops_match_the_math_library(void **state) {
    (void)state;
    int misses = 0;
    for (kn_op op = KN_OP_NEG; op <= KN_OP_LE; op++) {
        if (op == KN_OP_CAST) continue;
        rig r;
        rig_start(&r, GPU_PLAIN, KN_KERNEL_MAP, COUNT);
        const int a = rig_input(&r, KN_F32, left), b = rig_input(&r, KN_F32, right);
        const int value = rig_op(&r, op, kn_ops[op].is_comparison ? KN_BOOL : KN_F32, a, b);
        rig_output(&r, rig_op(&r, KN_OP_CAST, KN_F32, value, -1), KN_F32, result);
        assert_ok(rig_run(&r));
        misses += count_misses(op);
    }
    assert_int_equal(misses, 0);
}

static void half_types_round_as_on_the_host(void **state) {
    (void)state;
    static float expected[COUNT];
    static uint16_t halves[COUNT];
    for (kn_dtype dtype = KN_F16; dtype <= KN_BF16; dtype++) {
        rig r;
        rig_start(&r, GPU_PLAIN, KN_KERNEL_MAP, COUNT);
        const int value = rig_op(&r, KN_OP_NARROW, KN_F32, rig_input(&r, KN_F32, left), -1);
        r.instructions[value].narrow_to = dtype;
        rig_output(&r, value, KN_F32, result);
        assert_ok(rig_run(&r));
        kn_convert(halves, dtype, left, KN_F32, COUNT);
        kn_convert(expected, KN_F32, halves, dtype, COUNT);
        assert_same_floats(result, expected, COUNT);
    }
}

static uint64_t integer_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (int bit = 63; bit >= 0; bit--) power *= power * (exponent >> bit & 1 ? base : 1);
    return power;
}

/* Operands are extended to 64 bits by their own sign; the result's low bits count. */
static uint64_t expected_integer(kn_op op, kn_dtype dtype, uint64_t a, uint64_t b) {
    const bool is_signed = !kn_dtype_is_unsigned(dtype);
    const bool a_is_negative = is_signed && (int64_t)a < 0;
    const bool is_less = is_signed ? (int64_t)a < (int64_t)b : a < b;
    const bool shifts_out = b >= (kn_dtype_size(dtype) == 8 ? 64 : 32);
    const uint64_t quotient = b == 0            ? 0
                              : !is_signed      ? a / b
                              : b == UINT64_MAX ? -a
                                                : (uint64_t)((int64_t)a / (int64_t)b);
    switch (op) {
    case KN_OP_NEG: return -a;
    case KN_OP_ABS: return a_is_negative ? -a : a;
    case KN_OP_DIV: return quotient;
    case KN_OP_FMOD: return b == 0 ? 0 : a - quotient * b;
    case KN_OP_POW:
        return is_signed && (int64_t)b < 0 && a != 1 && a != UINT64_MAX ? 0 : integer_power(a, b);
    case KN_OP_MAX: return is_less ? b : a;
    case KN_OP_MIN: return is_less ? a : b;
    case KN_OP_SHL: return shifts_out ? 0 : a << b;
    default:
        if (a_is_negative) return shifts_out ? UINT64_MAX : ~(~a >> b);
        return shifts_out ? 0 : a >> b;
    }
}

static void check_integer_ops(kn_dtype dtype) {
    static const int64_t values[] = {0,  1,  -1, 2,  -2,        3,         7,         -7,
                                     31, 32, 63, 64, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
    static const kn_op ops[] = {KN_OP_NEG, KN_OP_ABS, KN_OP_DIV, KN_OP_FMOD, KN_OP_POW,
                                KN_OP_MAX, KN_OP_MIN, KN_OP_SHL, KN_OP_SHR};
    enum { VALUES = KN_COUNT_OF(values), PAIRS = VALUES * VALUES };
    const size_t size = kn_dtype_size(dtype);
    char a[8 * PAIRS], b[8 * PAIRS], actual[8 * PAIRS], expected[8];
    for (size_t i = 0; i < PAIRS; i++) {
        kn_convert(a + i * size, dtype, &values[i / VALUES], KN_I64, 1);
        kn_convert(b + i * size, dtype, &values[i % VALUES], KN_I64, 1);
    }
    for (size_t o = 0; o < KN_COUNT_OF(ops); o++) {
        rig r;
        rig_start(&r, GPU_PLAIN, KN_KERNEL_MAP, PAIRS);
        const int first = rig_input(&r, dtype, a), second = rig_input(&r, dtype, b);
        rig_output(&r, rig_op(&r, ops[o], dtype, first, second), dtype, actual);
        assert_ok(rig_run(&r));
        for (size_t i = 0; i < PAIRS; i++) {
            uint64_t x, y;
            kn_convert(&x, KN_U64, a + i * size, dtype, 1);
            kn_convert(&y, KN_U64, b + i * size, dtype, 1);
            kn_convert(expected, dtype, &(uint64_t){expected_integer(ops[o], dtype, x, y)}, KN_U64,
                       1);
            if (memcmp(actual + i * size, expected, size) == 0) continue;
            fail_msg("%s of %s %lld and %lld", kn_op_name(ops[o]), kn_dtype_name(dtype),
                     (long long)x, (long long)y);
        }
    }
}

static void integer_ops_wrap_and_never_trap(void **state) {
    (void)state;
    check_integer_ops(KN_I32);
    check_integer_ops(KN_U32);
    if (gpu_of(GPU_PLAIN)->limits.storage_bytes[KN_I64] != 8) skip();
    check_integer_ops(KN_I64);
    check_integer_ops(KN_U64);
}

static void casts_match_the_host(void **state) {
    (void)state;
    if (gpu_of(GPU_PLAIN)->limits.storage_bytes[KN_I64] != 8) skip();
    static const int64_t integers[] = {0, 1, -1, 200, -40000, (1LL << 40) + (1 << 20)};
    static const float floats[] = {0, 1, 0.5F, 2.75F, 200, 70000.5F};
    for (kn_dtype from = KN_BOOL; from <= KN_F32; from++) {
        if (kn_compute_dtype(from) != from) continue;
        uint64_t input[6], actual[KN_DTYPE_COUNT][6], expected[6];
        kn_convert(input, from, from == KN_F32 ? (const void *)floats : integers,
                   from == KN_F32 ? KN_F32 : KN_I64, 6);
        for (kn_dtype group = KN_BOOL; group <= KN_F32; group += 6) {
            rig r;
            rig_start(&r, GPU_PLAIN, KN_KERNEL_MAP, 6);
            const int value = rig_input(&r, from, input);
            for (kn_dtype to = group; to < group + 6; to++) {
                const int cast = rig_op(&r, KN_OP_CAST, kn_compute_dtype(to), value, -1);
                const int narrow = rig_op(&r, KN_OP_NARROW, kn_compute_dtype(to), cast, -1);
                r.instructions[narrow].narrow_to = to;
                rig_output(&r, narrow, to, actual[to]);
            }
            assert_ok(rig_run(&r));
        }
        for (kn_dtype to = KN_BOOL; to <= KN_F32; to++) {
            kn_convert(expected, to, input, from, 6);
            assert_memory_equal(actual[to], expected, 6 * kn_dtype_size(to));
        }
    }
}

static uint32_t philox(uint64_t address, uint64_t key, uint64_t stream) {
    uint32_t c[4] = {(uint32_t)(address / 4), (uint32_t)(address / 4 >> 32), (uint32_t)stream,
                     (uint32_t)(stream >> 32)};
    for (uint32_t round = 0; round < 10; round++) {
        const uint64_t p = (uint64_t)0xD2511F53U * c[0], q = (uint64_t)0xCD9E8D57U * c[2];
        c[0] = (uint32_t)(q >> 32) ^ c[1] ^ ((uint32_t)key + round * 0x9E3779B9U);
        c[2] = (uint32_t)(p >> 32) ^ c[3] ^ ((uint32_t)(key >> 32) + round * 0xBB67AE85U);
        c[1] = (uint32_t)q;
        c[3] = (uint32_t)p;
    }
    return c[address % 4];
}

static void random_words_are_philox(void **state) {
    (void)state;
    /* The published answer for a zero key and counter. */
    assert_int_equal(philox(0, 0, 0), 0x6627E8D5U);
    assert_int_equal(philox(3, 0, 0), 0x9B00DBD8U);
    const kn_access access = {2, 2, 5, {7, 9}, {1LL << 35, -3}, false};
    uint32_t words[63];
    rig r;
    rig_start(&r, GPU_CRAMPED, KN_KERNEL_MAP, 63);
    r.parameters[0] = 0x123456789ABCDEF0U;
    r.parameters[1] = 0xFEDCBA9876543210U;
    r.parameters[2] = UINT32_MAX;
    const kn_instruction random = {.op = KN_OP_RANDOM,
                                   .type = KN_U32,
                                   .level = KN_LEVEL_FULL,
                                   .access = rig_access(&r, access)};
    rig_output(&r, rig_add(&r, random), KN_U32, words);
    assert_ok(rig_run(&r));
    for (uint64_t i = 0; i < 63; i++) {
        const uint64_t address = 5 + r.parameters[2] + (i / 9 << 35) - 3 * (i % 9);
        assert_int_equal(words[i], philox(address, r.parameters[0], r.parameters[1]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float_ops_match_the_math_library),
        cmocka_unit_test(half_types_round_as_on_the_host),
        cmocka_unit_test(integer_ops_wrap_and_never_trap),
        cmocka_unit_test(casts_match_the_host),
        cmocka_unit_test(random_words_are_philox),
    };
    return cmocka_run_group_tests(tests, fill_operands, NULL);
}
