/* Picks items in order, shuffled, or by weight with replacement. Each pick depends only on the
 * seed, the epoch and the position, so workers need no shared state and a run can resume anywhere.
 */
#include "data/sampler.h"

#include "base/memory.h"
#include "data/dataset.h"

#include <inttypes.h>
#include <math.h>

/* The random stream of an epoch's shuffle. No position has this number. */
#define ORDER_STREAM UINT64_MAX

static kn_status add_weights(kn_sampler *sampler, const double *weights) {
    sampler->cumulative = kn_alloc_items(sampler->length, sizeof(double));
    if (!sampler->cumulative) return KN_ERROR_MEMORY;
    double total = 0;
    for (int64_t i = 0; i < sampler->length; i++) {
        if (!isfinite(weights[i]) || weights[i] < 0) {
            return kn_fail(KN_ERROR_ARGUMENT,
                           "kn_loader_new: weight %" PRId64 " is %g; it must be finite and not "
                           "negative",
                           i, weights[i]);
        }
        sampler->cumulative[i] = total += weights[i];
    }
    if (isnormal(total)) return KN_OK;
    return kn_fail(KN_ERROR_ARGUMENT, "kn_loader_new: the weights add up to %g", total);
}

kn_status kn_sampler_init(kn_sampler *sampler, int64_t length, const kn_loader_options *options) {
    *sampler = (kn_sampler){.length = length,
                            .samples = options->samples ? options->samples : length,
                            .seed = options->seed,
                            .shuffle = options->shuffle};
    if (length == 0) return kn_fail(KN_ERROR_ARGUMENT, "kn_loader_new: the data set is empty");
    if (options->samples < 0 || (options->samples > 0 && !options->weights)) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "kn_loader_new: samples must be positive, and goes with weights");
    }
    return options->weights ? add_weights(sampler, options->weights) : KN_OK;
}

kn_status kn_sampler_copy(kn_sampler *copy, const kn_sampler *sampler) {
    *copy = *sampler;
    if (!sampler->cumulative) return KN_OK;
    copy->cumulative = kn_alloc_copy(sampler->cumulative, (size_t)sampler->length, sizeof(double));
    return copy->cumulative ? KN_OK : KN_ERROR_MEMORY;
}

void kn_sampler_free(kn_sampler *sampler) {
    kn_free(sampler->cumulative);
}

/* The first item whose running sum passes the draw, which one of weight 0 never is. */
static int64_t draw_weighted(const kn_sampler *sampler, kn_item_random *random) {
    const double total = sampler->cumulative[sampler->length - 1];
    const double draw = kn_item_uniform(random) * total;
    int64_t low = 0, high = sampler->length - 1;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (draw < sampler->cumulative[middle] || sampler->cumulative[middle] == total) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

int64_t kn_sampler_pick(const kn_sampler *sampler, int64_t epoch, int64_t position,
                        kn_item_random *random) {
    const uint64_t key = kn_derive_key(sampler->seed, (uint64_t)epoch);
    random->state = kn_derive_key(key, (uint64_t)position);
    if (sampler->cumulative) return draw_weighted(sampler, random);
    if (!sampler->shuffle) return position;
    return kn_permuted_index(kn_derive_key(key, ORDER_STREAM), position, sampler->length);
}
