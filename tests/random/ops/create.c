/* New tensors: data, constants, counting and random draws. */
#include "random/generator.h"

#include "support/check.h"
#include "support/plain_philox.h"

#include <math.h>
#include <stdlib.h>

static kn_tensor_options options_of(const call *c) {
    return (kn_tensor_options){.dtype = c->in->dtype};
}

static bool choose_new(generator *g, instruction *in) {
    in->dtype = any_dtype(g, in->op->traits);
    in->shape = any_shape(g, 0, KN_MAX_RANK);
    if (g->program->count > 0 && chance(g, 60))
        in->shape = array_at(g, pick(g, ANY, 0, KN_MAX_RANK)).shape;
    in->flag = chance(g, 40);
    for (int run = 0; run < RUNS; run++) in->numbers[run][0] = any_number(g, in->dtype);
    return true;
}

/* With the flag, floats are quarters, which give ties and exact zeros, and integers stay small.
 * ints[0], if set, limits indices. */
static double next_datum(const instruction *in, uint64_t *dice) {
    const uint64_t bits = roll(dice);
    if (in->ints[0] > 0) return (double)(bits % (uint64_t)in->ints[0]);
    if (in->dtype == KN_BOOL) return (double)(bits % 2);
    if (is_float(in->dtype)) {
        if (in->flag) return (double)(bits % 21) / 4 - 2.5;
        return nearest(in->dtype, (double)(bits >> 11) * 0x1p-51 - 2);
    }
    double range = 16;
    if (!in->flag && bits >> 61 == 0)
        range =
            kn_dtype_size(in->dtype) == 8 ? 0x1p31 : ldexp(1, 8 * (int)kn_dtype_size(in->dtype));
    return (double)(bits % (uint64_t)range) - (is_unsigned(in->dtype) ? 0 : range / 2);
}

static array reference_data(const call *c) {
    const array result = array_new(c->in->dtype, c->in->shape);
    uint64_t dice = c->seed;
    for (int64_t i = 0; i < result.count; i++)
        result.items[i] = real_within(result.dtype, next_datum(c->in, &dice), 0);
    return result;
}

static kn_tensor run_data(const call *c) {
    const int64_t count = count_of(c->in->shape);
    double *data = allocate((size_t)count, sizeof *data);
    uint64_t dice = c->seed;
    for (int64_t i = 0; i < count; i++) data[i] = next_datum(c->in, &dice);
    const kn_tensor_options options = options_of(c);
    const kn_tensor result = kn_from_f64(data, c->in->shape, &options);
    free(data);
    return result;
}

static array reference_full(const call *c) {
    return array_filled(c->in->shape, real_number(c->in->dtype, c->numbers[0]));
}

static kn_tensor run_full(const call *c) {
    const kn_tensor_options options = options_of(c);
    if (c->in->flag && c->numbers[0] == 0) return kn_zeros(c->in->shape, &options);
    if (c->in->flag && c->numbers[0] == 1) return kn_ones(c->in->shape, &options);
    return kn_full(c->in->shape, c->numbers[0], &options);
}

static bool choose_full_like(generator *g, instruction *in) {
    add_operand(in, pick(g, ANY, 0, KN_MAX_RANK));
    for (int run = 0; run < RUNS; run++)
        in->numbers[run][0] = any_number(g, array_at(g, in->operands[0]).dtype);
    return true;
}

static array reference_full_like(const call *c) {
    return array_filled(c->x[0].shape, real_number(c->x[0].dtype, c->numbers[0]));
}

static kn_tensor run_full_like(const call *c) {
    if (c->numbers[0] == 0) return kn_zeros_like(c->t[0]);
    return c->numbers[0] == 1 ? kn_ones_like(c->t[0]) : kn_full_like(c->t[0], c->numbers[0]);
}

/* ints: the count and the step. */
static bool choose_arange(generator *g, instruction *in) {
    in->dtype = chance(g, 50) ? KN_I64 : any_dtype(g, NUMBERS);
    in->ints[0] = any_size(g, g->max_elements);
    in->ints[1] = between(g, 1, 3);
    if (chance(g, 30)) in->ints[1] = -in->ints[1];
    for (int run = 0; run < RUNS; run++) in->offsets[run] = between(g, -5, 20);
    return true;
}

static array reference_arange(const call *c) {
    const array result = array_new(c->in->dtype, KN_SHAPE(c->in->ints[0]));
    for (int64_t i = 0; i < result.count; i++)
        result.items[i] = real_number(result.dtype, (double)(c->offset + i * c->in->ints[1]));
    return result;
}

static kn_tensor run_arange(const call *c) {
    const kn_tensor_options options = options_of(c);
    const int64_t step = c->in->ints[1];
    return kn_arange(c->offset, c->offset + c->in->ints[0] * step, step, &options);
}

/* Each draw sets the stream itself, so removing one from a program leaves the others alone. */
static kn_random_state stream_of(const call *c) {
    return (kn_random_state){.seed = c->seed, .draws = c->seed >> (c->seed % 64)};
}

static bool is_drawn(const call *c, int64_t element) {
    return plain_philox_word(stream_of(c), (uint64_t)element) < c->numbers[0] * 0x1p32;
}

static bool choose_range(generator *g, instruction *in) {
    choose_new(g, in);
    for (int run = 0; run < RUNS; run++) in->numbers[run][1] = (double)between(g, 1, 5);
    return true;
}

/* Where the headers leave the formula open, a draw must equal the same draw made alone on the CPU.
 * The tests of ops check its distribution. */
static array drawn_alone(const call *c, double error) {
    const array result = array_new(c->in->dtype, c->in->shape);
    double *data = allocate((size_t)result.count, sizeof *data);
    kn_device cpu;
    kn_context *context = kn_context_new();
    kn_context *previous = kn_context_swap(context);
    assert_ok(kn_device_find("cpu", &cpu));
    assert_ok(kn_set_default_device(cpu));
    kn_scope_open();
    assert_ok(kn_read_f64(c->in->op->run(c), data, (size_t)result.count));
    kn_context_swap(previous);
    kn_context_free(context);
    for (int64_t i = 0; i < result.count; i++)
        result.items[i] = real_within(result.dtype, data[i], error);
    free(data);
    return result;
}

static array reference_uniform(const call *c) {
    const double error = unit_of(c->in->dtype) * (fabs(c->numbers[0]) + c->numbers[1]);
    if (c->in->dtype != KN_F32) return drawn_alone(c, error);
    const array result = array_new(KN_F32, c->in->shape);
    for (int64_t i = 0; i < result.count; i++) {
        const double fraction = (plain_philox_word(stream_of(c), (uint64_t)i) >> 8) * 0x1p-24;
        result.items[i] = real_within(KN_F32, c->numbers[0] + c->numbers[1] * fraction, error);
    }
    return result;
}

static kn_tensor run_uniform(const call *c) {
    const kn_tensor_options options = options_of(c);
    kn_set_random_state(stream_of(c));
    return kn_random_uniform(c->in->shape, c->numbers[0], c->numbers[0] + c->numbers[1], &options);
}

static array reference_normal(const call *c) {
    const double units = is_half(c->in->dtype) ? 4 : 64;
    return drawn_alone(c, units * unit_of(c->in->dtype) * c->numbers[1]);
}

static kn_tensor run_normal(const call *c) {
    const kn_tensor_options options = options_of(c);
    kn_set_random_state(stream_of(c));
    return kn_random_normal(c->in->shape, c->numbers[0], c->numbers[1], &options);
}

static array reference_integers(const call *c) {
    return drawn_alone(c, 0);
}

static kn_tensor run_integers(const call *c) {
    const kn_tensor_options options = options_of(c);
    const int64_t low = (int64_t)c->numbers[0];
    kn_set_random_state(stream_of(c));
    return kn_random_integers(c->in->shape, low, low + (int64_t)c->numbers[1], &options);
}

static void choose_probabilities(generator *g, instruction *in) {
    static const double probabilities[] = {0, 0.1, 0.25, 0.3, 0.5, 0.5, 0.8, 1};
    for (int run = 0; run < RUNS; run++) in->numbers[run][0] = probabilities[below(g, 8)];
}

static bool choose_bernoulli(generator *g, instruction *in) {
    choose_new(g, in);
    choose_probabilities(g, in);
    return true;
}

static array reference_bernoulli(const call *c) {
    const array result = array_new(c->in->dtype, c->in->shape);
    for (int64_t i = 0; i < result.count; i++)
        result.items[i] = real_number(result.dtype, is_drawn(c, i));
    return result;
}

static kn_tensor run_bernoulli(const call *c) {
    const kn_tensor_options options = options_of(c);
    kn_set_random_state(stream_of(c));
    return kn_random_bernoulli(c->in->shape, c->numbers[0], &options);
}

static bool choose_dropout(generator *g, instruction *in) {
    add_operand(in, pick(g, FLOATS, 0, KN_MAX_RANK));
    choose_probabilities(g, in);
    return true;
}

static array reference_dropout(const call *c) {
    if (!c->is_training || c->numbers[0] == 0) return c->x[0];
    const array result = array_new(c->x[0].dtype, c->x[0].shape);
    for (int64_t i = 0; i < result.count; i++)
        result.items[i] =
            real_scale(c->x[0].items[i], is_drawn(c, i) ? 0 : 1 / (1 - c->numbers[0]));
    return result;
}

static kn_tensor run_dropout(const call *c) {
    kn_set_random_state(stream_of(c));
    return kn_dropout(c->t[0], c->numbers[0]);
}

#define ROW(name, weight, traits, choose, suffix)                                                  \
    {                                                                                              \
        name, weight, traits, choose, reference_##suffix, run_##suffix, {NULL}, {                  \
            NULL                                                                                   \
        }                                                                                          \
    }

const op create_ops[] = {
    ROW("from_data", 6, ANY, choose_new, data),
    ROW("full", 3, ANY, choose_new, full),
    ROW("full_like", 2, ANY | NO_GRADIENT, choose_full_like, full_like),
    ROW("arange", 2, NUMBERS, choose_arange, arange),
    ROW("random_uniform", 3, FLOATS, choose_range, uniform),
    ROW("random_normal", 2, FLOATS, choose_range, normal),
    ROW("random_integers", 1, INTEGERS, choose_range, integers),
    ROW("random_bernoulli", 2, ANY, choose_bernoulli, bernoulli),
    ROW("dropout", 6, FLOATS | MAY_PASS, choose_dropout, dropout),
    {0},
};
