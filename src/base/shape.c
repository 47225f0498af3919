/* Building and checking shapes, NumPy's broadcasting rule, and shapes as text. */
#include "base/shape.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

/* Leaves room to multiply by an element size and a few strides without overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 56)

static int copy_list(int64_t *to, const int64_t *from, size_t count) {
    if (count > KN_MAX_RANK || (count && !from)) return -1;
    for (size_t i = 0; i < count; i++) to[i] = from[i];
    return (int)count;
}

kn_shape kn_shape_of(const int64_t *dims, size_t rank) {
    kn_shape shape = {0};
    shape.rank = copy_list(shape.dims, dims, rank);
    return shape;
}

kn_axes kn_axes_of(const int64_t *axes, size_t count) {
    kn_axes list = {0};
    list.count = copy_list(list.items, axes, count);
    return list;
}

kn_optional kn_optional_of(double value) {
    return KN_SET(value);
}

int64_t kn_shape_count(kn_shape shape) {
    if (shape.rank < 0 || shape.rank > KN_MAX_RANK) return -1;
    int64_t count = 1;
    bool is_empty = false;
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] < 0) return -1;
        is_empty |= shape.dims[i] == 0;
        if (__builtin_mul_overflow(count, KN_MAX(shape.dims[i], 1), &count)) return -1;
    }
    return count > MAX_ELEMENTS ? -1 : is_empty ? 0 : count;
}

bool kn_shape_equal(kn_shape a, kn_shape b) {
    return a.rank == b.rank && a.rank >= 0 && a.rank <= KN_MAX_RANK &&
           memcmp(a.dims, b.dims, (size_t)a.rank * sizeof *a.dims) == 0;
}

kn_shape_text kn_describe_dims(const int64_t *dims, int rank) {
    if (rank < 0 || rank > KN_MAX_RANK) return (kn_shape_text){"[invalid, or more than 8 axes]"};
    kn_shape_text result = {"["};
    size_t length = 1;
    for (int i = 0; i < rank; i++) {
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%lld",
                                   i ? ", " : "", (long long)dims[i]);
    }
    result.text[length] = ']';
    return result;
}

bool kn_broadcast_shapes(const kn_shape *a, const kn_shape *b, kn_shape *result) {
    kn_shape joined = {.rank = KN_MAX(a->rank, b->rank)};
    for (int back = 1; back <= joined.rank; back++) {
        const int64_t left = back <= a->rank ? a->dims[a->rank - back] : 1;
        const int64_t right = back <= b->rank ? b->dims[b->rank - back] : 1;
        if (left != right && left != 1 && right != 1) return false;
        joined.dims[joined.rank - back] = left == 1 ? right : left;
    }
    *result = joined;
    return true;
}
