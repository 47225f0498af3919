/* ONNX operators that reorder elements: TopK, ReverseSequence, and Unique, which sorts on the host
 * because the size of its result depends on the data. */
#include "onnx/run/checked.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The result is sorted also where the node does not ask for that. */
static kn_tensor top_k(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", -1), shape.rank);
    const int64_t k =
        call->opset < 10 ? kn_onnx_int(call, "k", -1) : kn_onnx_input_int(call, 1, -1);
    const kn_indexed found = kn_topk(kn_onnx_input(call, 0), axis, k,
                                     &(kn_topk_options){!kn_onnx_flag(call, "largest", true)});
    kn_onnx_set_output(call, 1, found.indices);
    return found.values;
}

static kn_tensor reverse_sequence(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_ranked_shape(call, 0, 2, KN_MAX_RANK);
    const int time = (int)kn_onnx_bounded(call, "time_axis", 0, 0, 1);
    const int batch = (int)kn_onnx_bounded(call, "batch_axis", 1, 0, 1);
    if (time == batch) return kn_onnx_invalid(call, "time_axis and batch_axis are the same");
    const kn_tensor x = kn_onnx_input(call, 0);
    const kn_tensor listed = kn_onnx_shaped_input(call, 1, KN_SHAPE(shape.dims[batch]));
    const kn_tensor lengths = kn_reshape(
        kn_checked_indices("sequence_lens", listed, shape.dims[time] + 1, (kn_optional){0}),
        kn_onnx_along(shape.rank, batch, shape.dims[batch]));
    const kn_tensor steps =
        kn_positions(kn_tensor_device(x).id, shape.rank, time, shape.dims[time]);
    const kn_tensor mirrored = kn_sub(kn_sub_scalar(lengths, 1), steps);
    return kn_gather(x, time, kn_expand(kn_where(kn_less(steps, lengths), mirrored, steps), shape));
}

/* A slice along the axis of Unique, as integer keys that sort as its elements do. */
typedef struct slice {
    const uint64_t *keys;
    size_t width;
    int64_t position;
    int64_t first; /* the lowest position of an equal slice */
} slice;

#define SIGN_BIT ((uint64_t)1 << 63)

static uint64_t key_of_float(double number) {
    if (isnan(number)) return UINT64_MAX;
    if (number == 0) return SIGN_BIT;
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

static int compare_keys(const slice *a, const slice *b) {
    for (size_t i = 0; i < a->width; i++) {
        if (a->keys[i] != b->keys[i]) return a->keys[i] < b->keys[i] ? -1 : 1;
    }
    return 0;
}

static int by_keys(const void *first, const void *second) {
    const slice *a = first, *b = second;
    const int order = compare_keys(a, b);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

static int by_first(const void *first, const void *second) {
    const slice *a = first, *b = second;
    return (a->first > b->first) - (a->first < b->first);
}

/* The slices of input 0, viewed as `shape`, ordered so that equal ones are adjacent. */
static slice *grouped_slices(kn_onnx_call *call, const kn_shape *shape, int axis) {
    const kn_dtype dtype = kn_onnx_input_value(call, 0)->dtype;
    const double *floats = kn_dtype_is_float(dtype) ? kn_onnx_input_floats(call, 0).items : NULL;
    const int64_t *ints = kn_dtype_is_float(dtype) ? NULL : kn_onnx_input_ints(call, 0).items;
    const bool is_sorted = kn_onnx_flag(call, "sorted", true);
    if (call->error) return NULL;
    const size_t total = (size_t)kn_shape_count(*shape), count = (size_t)shape->dims[axis];
    const size_t width = count ? total / count : 0;
    size_t inner = 1;
    for (int i = axis + 1; i < shape->rank; i++) inner *= (size_t)shape->dims[i];
    uint64_t *keys = kn_onnx_scratch(call, total + 1, sizeof *keys);
    slice *slices = kn_onnx_scratch(call, count + 1, sizeof *slices);
    if (!keys || !slices) return NULL;
    for (size_t i = 0; i < count; i++) {
        slices[i] = (slice){keys + i * width, width, (int64_t)i, 0};
        for (size_t j = 0; j < width; j++) {
            const size_t at = (j / inner * count + i) * inner + j % inner;
            if (floats) keys[i * width + j] = key_of_float(floats[at]);
            if (ints) keys[i * width + j] = (uint64_t)ints[at] ^ (dtype == KN_U64 ? 0 : SIGN_BIT);
        }
    }
    qsort(slices, count, sizeof *slices, by_keys);
    for (size_t i = 0; i < count; i++) {
        const bool repeats = i && compare_keys(&slices[i - 1], &slices[i]) == 0;
        slices[i].first = repeats ? slices[i - 1].first : slices[i].position;
    }
    if (!is_sorted) qsort(slices, count, sizeof *slices, by_first);
    return slices;
}

static kn_tensor unique(kn_onnx_call *call) {
    const bool has_axis = kn_onnx_has(call, "axis");
    const kn_shape given = kn_onnx_input_shape(call, 0);
    const kn_shape shape = has_axis ? given : KN_SHAPE(kn_shape_count(given));
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", 0), shape.rank);
    const slice *slices = grouped_slices(call, &shape, axis);
    const int64_t count = shape.dims[axis];
    int64_t *firsts = slices ? kn_onnx_scratch(call, (size_t)count + 1, 3 * sizeof *firsts) : NULL;
    if (!firsts) return kn_onnx_failed(call);
    int64_t *groups = firsts + count, *sizes = groups + count, found = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!i || slices[i].first != slices[i - 1].first) firsts[found++] = slices[i].first;
        groups[slices[i].position] = found - 1;
        sizes[found - 1]++;
    }
    const kn_tensor_options *place = KN_ONNX_PLACE(call, KN_I64);
    const kn_tensor indices = kn_from_i64(firsts, KN_SHAPE(found), place);
    kn_onnx_set_output(call, 1, indices);
    kn_onnx_set_output(call, 2, kn_from_i64(groups, KN_SHAPE(count), place));
    kn_onnx_set_output(call, 3, kn_from_i64(sizes, KN_SHAPE(found), place));
    return kn_index_select(kn_reshape(kn_onnx_input(call, 0), shape), axis, indices);
}

const kn_onnx_operator kn_onnx_order_operators[] = {
    {"TopK", 1, .run = top_k},
    {"ReverseSequence", 10, .run = reverse_sequence},
    {"Unique", 11, .run = unique},
    {0}};
