/* Sampling classes in proportion to weights, as torch.multinomial does, with no read to the
 * host. */
#include "ops/composed.h"

#include <math.h>

#define MAX_LEVELS 64

/* The Gumbel-max trick: each class scores its weight over an exponential waiting time, and the
 * order of the scores is that of a draw without replacement. Short times, which let a rare class
 * win, keep all 32 bits. */
static kn_tensor gumbel_scores(kn_tensor logits) {
    const kn_node *node = kn_input(__func__, logits);
    if (!node) return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape);
    const kn_tensor words = kn_cast(kn_random_words(node->device, &shape), KN_F32);
    const kn_tensor opposite = kn_mul_scalar(kn_add_scalar(words, 0.5), -0x1p-32);
    const kn_tensor wait = kn_neg(kn_log1p(kn_clamp(opposite, 0x1p-24 - 1, INFINITY)));
    return kn_sub(logits, kn_log(wait));
}

/* Walks down a tree of sums, with a fresh draw at each level: a weight of 0 is never reached, and
 * the work is classes + samples * log(classes). */
static kn_tensor descend(kn_tensor weights, int64_t samples) {
    kn_shape shape = kn_tensor_shape(weights);
    if (shape.rank < 1) return kn_failed();
    const int last = shape.rank - 1;
    kn_tensor left[MAX_LEVELS], both[MAX_LEVELS];
    int levels = 0;
    for (int64_t width = shape.dims[last]; width > 1; width = (width + 1) / 2) {
        weights = kn_pad(weights, last, 0, width % 2, NULL);
        left[levels] = kn_slice(weights, last, 0, INT64_MAX, 2);
        weights = both[levels] = kn_add(left[levels], kn_slice(weights, last, 1, INT64_MAX, 2));
        levels++;
    }
    shape.dims[last] = samples;
    const kn_device device = kn_tensor_device(weights);
    kn_tensor place = kn_zeros(shape, &(kn_tensor_options){KN_I64, device});
    while (levels-- > 0) {
        const kn_tensor fraction =
            kn_random_uniform(shape, 0, 1, &(kn_tensor_options){KN_F32, device});
        const kn_tensor whole = kn_gather_unchecked(both[levels], last, place);
        const kn_tensor first = kn_gather_unchecked(left[levels], last, place);
        const kn_tensor goes_right =
            kn_bitwise_and(kn_greater_equal(kn_mul(fraction, whole), first), kn_less(first, whole));
        place = kn_add(kn_add(place, place), goes_right);
    }
    return place;
}

static kn_tensor draw(kn_tensor weights, int64_t samples, const kn_categorical_options *options) {
    const kn_reduce_options kept = {.keep_dims = true};
    const kn_tensor logits = options->from_logits ? weights : kn_log(weights);
    /* Large logits would absorb the noise. A bad row becomes NaN here. */
    const kn_tensor shifted = kn_sub(logits, kn_max(logits, KN_AXES(-1), &kept));
    kn_tensor classes;
    if (samples == 1)
        classes = kn_argmax(gumbel_scores(shifted), -1, &kept);
    else if (options->without_replacement)
        classes = kn_topk(gumbel_scores(shifted), -1, samples, NULL).indices;
    else
        classes = descend(kn_exp(shifted), samples);
    const kn_tensor drawn = kn_gather_unchecked(shifted, kn_tensor_rank(weights) - 1, classes);
    return kn_where(kn_isfinite(drawn), classes, kn_number_like(classes, -1));
}

kn_tensor kn_random_categorical(kn_tensor weights, int64_t samples,
                                const kn_categorical_options *options) {
    const kn_categorical_options chosen = options ? *options : (kn_categorical_options){0};
    const kn_node *node = kn_input(__func__, weights);
    if (!node || !kn_check_floating(__func__, node)) return kn_failed();
    const int64_t classes = node->shape->count ? node->shape->items[node->shape->count - 1] : 0;
    if (classes < 1 || samples < 0 || (chosen.without_replacement && samples > classes)) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "cannot draw %lld samples from weights of shape %s", (long long)samples,
                         KN_NODE_SHAPE_TEXT(node));
    }
    KN_COMPOSED(kn_checked_indices(__func__,
                                   draw(kn_in_compute_type(kn_detach(weights)), samples, &chosen),
                                   classes, (kn_optional){0}));
}
