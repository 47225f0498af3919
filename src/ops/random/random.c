/* The context's random stream, and the distributions. A draw is one node of counter-based Philox
 * words; elementwise ops turn them into the distribution, so it fuses with its users. */
#include "ops/composed.h"
#include "ops/loop/loop.h"

#include <math.h>

static kn_random_state *stream(void) {
    static atomic_uint_fast64_t next_seed;
    kn_context *context = kn_current_context();
    if (!context->is_seeded) kn_set_seed(atomic_fetch_add(&next_seed, 1));
    return &context->random;
}

void kn_set_seed(uint64_t seed) {
    kn_set_random_state((kn_random_state){seed, 0});
}

kn_random_state kn_get_random_state(void) {
    return *stream();
}

void kn_set_random_state(kn_random_state state) {
    kn_context *context = kn_current_context();
    context->random = state;
    context->is_seeded = true;
}

/* Inside a loop, one draw has the words of all trips. */
static kn_tensor words_in(kn_open_loop *loop, int device, const kn_shape *shape) {
    if (loop && loop->device == device) {
        const kn_shape all = {2, {loop->trips, kn_shape_count(*shape)}};
        if (!kn_check_shape(loop->op, &all)) return kn_failed();
        const kn_tensor words = words_in(loop->outer, device, &all);
        return kn_reshape(kn_loop_item(loop, words, (kn_loop_axis){0}), *shape);
    }
    if (loop) return KN_REFUSE(loop->op, KN_ERROR_DEVICE, "its body draws on another device");
    kn_random_state *state = stream();
    return kn_emit(&(kn_node_spec){.primitive = KN_RANDOM,
                                   .dtype = KN_U32,
                                   .device = device,
                                   .shape = shape,
                                   .words = {state->seed, state->draws++}});
}

kn_tensor kn_random_words(int device, const kn_shape *shape) {
    const kn_frame *frame = kn_innermost_frame(kn_current_context());
    return words_in(frame ? frame->loop : NULL, device, shape);
}

/* In [0, 1), with as many bits as the compute type holds exactly. */
static kn_tensor unit_uniform(const kn_tensor_options *place, const kn_shape *shape) {
    const kn_tensor words = kn_random_words(place->device.id, shape);
    if (place->dtype == KN_F64) return kn_mul_scalar(kn_cast(words, KN_F64), 0x1p-32);
    return kn_mul_scalar(
        kn_cast(kn_cast(kn_shift_right(words, kn_number_like(words, 8)), KN_I32), KN_F32), 0x1p-24);
}

kn_tensor kn_random_uniform(kn_shape shape, double low, double high,
                            const kn_tensor_options *options) {
    kn_tensor_options place;
    if (!kn_resolve_floating_options(__func__, &shape, options, &place)) return kn_failed();
    if (!(low <= high) || !isfinite(high - low))
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "[%g, %g) is not a range", low, high);
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor y = kn_cast(
        kn_add_scalar(kn_mul_scalar(unit_uniform(&place, &shape), high - low), low), place.dtype);
    /* Rounding can reach the open end. */
    return kn_scope_return(scope, kn_where(kn_less_scalar(y, high), y, kn_number_like(y, low)));
}

kn_tensor kn_random_normal(kn_shape shape, double mean, double deviation,
                           const kn_tensor_options *options) {
    kn_tensor_options place;
    if (!kn_resolve_floating_options(__func__, &shape, options, &place)) return kn_failed();
    if (!(deviation >= 0))
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "the deviation is %g, but must be 0 or more",
                         deviation);
    const kn_scope scope = kn_enter_op(__func__);
    /* The Box-Muller transform. */
    const kn_tensor first = unit_uniform(&place, &shape);
    const kn_tensor second = unit_uniform(&place, &shape);
    const kn_tensor radius = kn_sqrt(kn_mul_scalar(kn_log1p(kn_neg(first)), -2));
    const kn_tensor y = kn_mul(radius, kn_cos(kn_mul_scalar(second, 2 * M_PI)));
    return kn_scope_return(scope,
                           kn_cast(kn_add_scalar(kn_mul_scalar(y, deviation), mean), place.dtype));
}

kn_tensor kn_random_bernoulli(kn_shape shape, double probability,
                              const kn_tensor_options *options) {
    kn_tensor_options place;
    if (!kn_resolve_options(__func__, &shape, options, KN_F32, &place)) return kn_failed();
    if (!(probability >= 0 && probability <= 1)) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                         "the probability is %g, but must be from 0 to 1", probability);
    }
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor words = kn_random_words(place.device.id, &shape);
    const double threshold = ceil(probability * 0x1p32);
    if (threshold > UINT32_MAX) return kn_scope_return(scope, kn_ones(shape, &place));
    return kn_scope_return(scope, kn_cast(kn_less_scalar(words, threshold), place.dtype));
}

/* u32 below `range`. The remainder of one word favours the small values of a large range, so bits
 * of a second word are shifted in until 16 are to spare. No step needs more than 32 bits. */
static kn_tensor words_below(int device, const kn_shape *shape, uint32_t range) {
    kn_tensor y = kn_fmod_scalar(kn_random_words(device, shape), range);
    int bits = 0;
    while ((range - 1) >> bits) bits++;
    if (bits <= 16 || (range & (range - 1)) == 0) return y;
    const kn_tensor more = kn_random_words(device, shape);
    const int room = 32 - bits;
    for (int used = 0; used < bits - 16; used += room) {
        const kn_tensor fresh = kn_bitwise_and(kn_shift_right(more, kn_number_like(more, used)),
                                               kn_number_like(more, (1 << room) - 1));
        y = kn_fmod_scalar(kn_bitwise_or(kn_shift_left(y, kn_number_like(y, room)), fresh), range);
    }
    return y;
}

kn_tensor kn_random_integers(kn_shape shape, int64_t low, int64_t high,
                             const kn_tensor_options *options) {
    kn_tensor_options place;
    if (!kn_resolve_options(__func__, &shape, options, KN_I64, &place)) return kn_failed();
    const uint64_t range = (uint64_t)high - (uint64_t)low;
    if (high <= low || range > (uint64_t)1 << 31) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                         "[%lld, %lld) must hold from 1 to 2^31 integers", (long long)low,
                         (long long)high);
    }
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor offsets =
        kn_cast(words_below(place.device.id, &shape, (uint32_t)range), KN_I64);
    const kn_tensor first = kn_arange(low, low + 1, 1, &(kn_tensor_options){KN_I64, place.device});
    return kn_scope_return(scope, kn_cast(kn_add(offsets, kn_squeeze(first, 0)), place.dtype));
}

#define LIKE(call, ...)                                                                            \
    const kn_node *node = kn_input(__func__, like);                                                \
    if (!node) return kn_failed();                                                                 \
    const kn_tensor_options place = kn_options_like(node, node->dtype);                            \
    KN_COMPOSED(call(kn_ints_shape(node->shape), __VA_ARGS__, &place))

kn_tensor kn_random_uniform_like(kn_tensor like, double low, double high) {
    LIKE(kn_random_uniform, low, high);
}

kn_tensor kn_random_normal_like(kn_tensor like, double mean, double deviation) {
    LIKE(kn_random_normal, mean, deviation);
}

kn_tensor kn_random_bernoulli_like(kn_tensor like, double probability) {
    LIKE(kn_random_bernoulli, probability);
}

kn_tensor kn_random_integers_like(kn_tensor like, int64_t low, int64_t high) {
    LIKE(kn_random_integers, low, high);
}

kn_tensor kn_random_bernoulli_each(kn_tensor probabilities) {
    const kn_node *node = kn_input(__func__, probabilities);
    if (!node || !kn_check_floating(__func__, node)) return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape);
    const kn_tensor_options place = kn_options_like(node, node->dtype);
    KN_COMPOSED(kn_cast(kn_less(unit_uniform(&place, &shape), kn_in_compute_type(probabilities)),
                        place.dtype));
}

kn_tensor kn_random_permutation(int64_t count, const kn_tensor_options *options) {
    const kn_shape shape = {1, {count}};
    kn_tensor_options place;
    if (!kn_resolve_options(__func__, &shape, options, KN_I64, &place)) return kn_failed();
    KN_COMPOSED(
        kn_cast(kn_argsort(kn_random_words(place.device.id, &shape), 0, NULL), place.dtype));
}
