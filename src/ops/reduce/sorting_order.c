/* The stable argsort behind every sort, as a composite that a back end may claim. Its decomposition
 * needs only elementwise ops, gathers and sums. */
#include "ops/reduce/reduce.h"

/* Up to this length, comparing every pair is cheaper than merging. */
#define MAX_COUNTED 64

static kn_tensor comes_before(kn_tensor a, kn_tensor b, bool descends) {
    const kn_tensor low = descends ? b : a, high = descends ? a : b;
    if (!kn_dtype_is_float(kn_tensor_dtype(a))) return kn_less(low, high);
    return kn_bitwise_or(kn_less(low, high), kn_bitwise_and(kn_isnan(high), kn_equal(low, low)));
}

/* Each element of [rows, length] counts those that precede it. */
static kn_tensor order_by_counting(kn_tensor keys, bool descends) {
    const int64_t rows = kn_tensor_size(keys, 0), length = kn_tensor_size(keys, 1);
    const kn_shape column = KN_SHAPE(rows, length, 1);
    const kn_tensor own = kn_unsqueeze(keys, 2), other = kn_unsqueeze(keys, 1);
    const kn_tensor own_place = kn_positions_along(own, 1),
                    other_place = kn_positions_along(other, 2);
    const kn_tensor precedes = kn_where(kn_less(other_place, own_place),
                                        kn_logical_not(comes_before(own, other, descends)),
                                        comes_before(other, own, descends));
    const kn_tensor ranks = kn_reduce_to(KN_OP_ADD, kn_cast(precedes, KN_I32), &column);
    const kn_tensor holder = kn_where(kn_equal(kn_transpose(ranks, 1, 2), own_place), other_place,
                                      kn_number_like(other_place, 0));
    return kn_reduce_to(KN_OP_ADD, holder, &column);
}

/* One pass of merge sort, over neighbouring runs of `width`. Each position of the result finds by
 * binary search how many elements the left run has given before it, and so where its own comes
 * from. Kernels clamp an index, and what they then read is not used. */
static kn_tensor merged_sources(kn_tensor keys, int64_t width, bool descends) {
    const kn_tensor place = kn_expand(kn_positions_along(keys, 1), kn_tensor_shape(keys));
    const kn_tensor length = kn_number_like(place, (double)kn_tensor_size(keys, 1));
    const kn_tensor start = kn_bitwise_and(place, kn_number_like(place, -2 * (double)width));
    const kn_tensor middle = kn_minimum(kn_add_scalar(start, (double)width), length);
    const kn_tensor end =
        kn_add(middle, kn_minimum(kn_sub(length, middle), kn_number_like(place, (double)width)));
    const kn_tensor last = kn_minimum(place, middle);
    /* The positions of the two runs' next elements add up to this. */
    const kn_tensor both = kn_add(place, middle);
    kn_tensor left = kn_maximum(start, kn_sub(both, end));
    for (int64_t step = width; step > 0; step /= 2) {
        const kn_tensor further = kn_add_scalar(left, (double)step);
        const kn_tensor overshoots =
            comes_before(kn_gather_unchecked(keys, 1, kn_sub(both, further)),
                         kn_gather_unchecked(keys, 1, kn_sub_scalar(further, 1)), descends);
        left = kn_where(kn_bitwise_or(kn_greater(further, last), overshoots), left, further);
    }
    const kn_tensor right = kn_sub(both, left);
    const kn_tensor right_wins = comes_before(kn_gather_unchecked(keys, 1, right),
                                              kn_gather_unchecked(keys, 1, left), descends);
    return kn_where(
        kn_bitwise_or(kn_equal(left, middle), kn_bitwise_and(kn_less(right, end), right_wins)),
        right, left);
}

static kn_tensor order_by_merging(kn_tensor keys, bool descends) {
    kn_tensor order = KN_ABSENT;
    for (int64_t width = 1; width < kn_tensor_size(keys, 1); width *= 2) {
        const kn_tensor sources = merged_sources(keys, width, descends);
        keys = kn_gather_unchecked(keys, 1, sources);
        order = width == 1 ? sources : kn_gather_unchecked(order, 1, sources);
    }
    return order;
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor x = call->inputs[0];
    const int64_t length = kn_tensor_size(x, -1);
    const bool descends = call->settings[0] != 0;
    const kn_tensor keys = kn_reshape(x, KN_SHAPE(-1, length));
    outputs[0] = kn_reshape(length <= MAX_COUNTED ? order_by_counting(keys, descends)
                                                  : order_by_merging(keys, descends),
                            kn_tensor_shape(x));
}

kn_tensor kn_first_in_order(kn_tensor x, int axis, bool descends, int64_t count) {
    static const kn_composite definition = {
        .name = "sort", .decompose = decompose, .claim = KN_CLAIM_SORT};
    const int64_t length = kn_tensor_size(x, axis);
    if (length > KN_MOST_SORTED) {
        return KN_REFUSE("kn_sort", KN_ERROR_SHAPE,
                         "the axis has %lld elements, but at most 2^30 can be sorted",
                         (long long)length);
    }
    if (length <= 1 || count == 0 || kn_tensor_count(x) == 0)
        return kn_narrow(kn_cast(kn_zeros_like(x), KN_I32), axis, 0, count);
    const kn_tensor keys = kn_transpose(kn_widened(x), axis, -1);
    const kn_tensor order =
        kn_composite_result((kn_composite_use){.definition = &definition,
                                               .inputs = &keys,
                                               .input_count = 1,
                                               .settings = (double[]){descends, (double)count},
                                               .setting_count = 2,
                                               .dtype = KN_I32});
    return kn_transpose(kn_narrow(order, -1, 0, count), axis, -1);
}
