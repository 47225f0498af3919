/* Copies a tensor from a file to row-major memory. One that is already in that form is a single
 * read. Any other goes through a small staging buffer, in which it is gathered, byte-swapped and
 * cast. */
#include "weights/stored_tensor.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "io/byte_order.h"
#include "tensor/load/narrowing.h"

#include <stdio.h>
#include <string.h>

#define RUN_ELEMENTS 1024
#define TILE_SIDE 64

/* A strided part of a tensor is read together with its gaps, if that fits the staging buffer and is
 * at most MAX_WASTE times the elements that are wanted. */
#define STAGING_BYTES ((size_t)1 << 20)
#define MAX_WASTE 64

kn_stored_tensor kn_unreadable_tensor(kn_region *region, kn_shape shape, const char *format, ...) {
    kn_stored_tensor source = {.region = region, .shape = shape};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(source.obstacle, sizeof source.obstacle, format, arguments);
    va_end(arguments);
    return source;
}

kn_stored_tensor kn_stored_tensor_at(kn_extent extent, kn_dtype dtype, kn_shape shape) {
    kn_stored_tensor source = {.region = extent.region,
                               .offset = extent.offset,
                               .stored = dtype,
                               .dtype = dtype,
                               .shape = shape};
    if (kn_shape_count(shape) <= 0) return source;
    for (int64_t axis = shape.rank - 1, stride = 1; axis >= 0; stride *= shape.dims[axis--])
        source.strides[axis] = stride;
    return source;
}

bool kn_stored_tensor_fits(const kn_stored_tensor *source, size_t size) {
    const int64_t count = kn_shape_count(source->shape);
    if (count <= 0) return count == 0;
    uint64_t room = size / kn_dtype_size(source->stored);
    if (room-- == 0) return false;
    for (int axis = 0; axis < source->shape.rank; axis++) {
        const uint64_t steps = (uint64_t)source->shape.dims[axis] - 1;
        if (source->strides[axis] < 0 || (steps && (uint64_t)source->strides[axis] > room / steps))
            return false;
        room -= steps * (uint64_t)source->strides[axis];
    }
    return true;
}

typedef struct axis {
    size_t size, from, to; /* the strides are in elements */
} axis;

/* Innermost first, with neighbours merged where they can be. There is at least one. */
static int merge_axes(const kn_stored_tensor *source, axis axes[KN_MAX_RANK]) {
    int count = 0;
    size_t to = 1;
    axes[0] = (axis){1, 1, 1};
    for (int i = source->shape.rank - 1; i >= 0; i--) {
        const axis next = {(size_t)source->shape.dims[i], (size_t)source->strides[i], to};
        to *= next.size;
        if (next.size == 1) continue;
        if (count && next.from == axes[count - 1].from * axes[count - 1].size) {
            axes[count - 1].size *= next.size;
        } else {
            axes[count++] = next;
        }
    }
    return KN_MAX(count, 1);
}

bool kn_stored_tensor_is_row_major(const kn_stored_tensor *source) {
    axis axes[KN_MAX_RANK];
    return merge_axes(source, axes) == 1 && axes[0].from == 1;
}

bool kn_same_stored_tensor(const kn_stored_tensor *a, const kn_stored_tensor *b) {
    return a->region == b->region && a->offset == b->offset && a->stored == b->stored &&
           a->dtype == b->dtype && a->float8 == b->float8 && kn_shape_equal(a->shape, b->shape) &&
           memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

typedef struct reading {
    const kn_stored_tensor *source;
    kn_dtype dtype;
    unsigned char *elements, *staging;
    size_t width, to_width;
    int axis_count;
    uint16_t widened[UINT8_MAX + 1];
} reading;

static inline void gather(void *to, const unsigned char *from, size_t count, size_t stride,
                          size_t width) {
    for (size_t i = 0; i < count; i++)
        memcpy((char *)to + i * width, from + i * stride * width, width);
}

static kn_status convert_run(const reading *work, size_t from, size_t to, size_t count,
                             size_t stride) {
    const kn_stored_tensor *source = work->source;
    const size_t width = work->width;
    const unsigned char *start = work->staging + from * width;
    const void *run = start;
    uint64_t gathered[RUN_ELEMENTS], cast[RUN_ELEMENTS];
    uint16_t widened[RUN_ELEMENTS];
    kn_dtype dtype = source->stored;
    if (source->float8) {
        for (size_t i = 0; i < count; i++) widened[i] = work->widened[start[i * stride]];
        run = widened;
        dtype = KN_BF16;
    } else if (stride != 1 || source->is_swapped) {
        /* A constant width makes the copy one instruction. */
        if (width == sizeof(float)) {
            gather(gathered, run, count, stride, sizeof(float));
        } else {
            gather(gathered, run, count, stride, width);
        }
        if (source->is_swapped) kn_swap_bytes(gathered, count * width, width);
        run = gathered;
    }
    if (source->dtype != dtype && source->dtype != work->dtype) {
        KN_TRY(kn_convert_checked(cast, source->dtype, run, dtype, count));
        run = cast;
        dtype = source->dtype;
    }
    return kn_convert_checked(work->elements + to * work->to_width, work->dtype, run, dtype, count);
}

/* Runs go along `inner`. They are short where `across` is the file's fast axis, so that the cache
 * lines of one run serve the next. */
static kn_status convert_plane(const reading *work, size_t from, size_t to, axis inner,
                               axis across) {
    const size_t length = across.size > 1 ? TILE_SIDE : RUN_ELEMENTS;
    for (size_t i = 0; i < inner.size; i += length) {
        for (size_t j = 0; j < across.size; j++) {
            KN_TRY(convert_run(work, from + i * inner.from + j * across.from,
                               to + i + j * across.to, KN_MIN(length, inner.size - i), inner.from));
        }
    }
    return KN_OK;
}

static kn_status convert_staged(const reading *work, const axis *part, size_t first) {
    axis axes[KN_MAX_RANK], across = {1, 0, 0};
    memcpy(axes, part, sizeof axes);
    int fastest = 0;
    for (int i = 1; i < work->axis_count; i++) {
        if (axes[i].from < axes[fastest].from) fastest = i;
    }
    if (fastest) {
        across = axes[fastest];
        axes[fastest].size = 1;
    }
    size_t planes = 1;
    for (int i = 1; i < work->axis_count; i++) planes *= axes[i].size;
    for (size_t plane = 0; plane < planes; plane++) {
        size_t from = 0, to = first, rest = plane;
        for (int i = 1; i < work->axis_count; rest /= axes[i++].size) {
            from += rest % axes[i].size * axes[i].from;
            to += rest % axes[i].size * axes[i].to;
        }
        KN_TRY(convert_plane(work, from, to, axes[0], across));
    }
    return KN_OK;
}

/* In elements, from the first to the last. */
static size_t span_of(const axis *axes, int count) {
    size_t span = 1;
    for (int i = 0; i < count; i++) span += (axes[i].size - 1) * axes[i].from;
    return span;
}

/* Halves the axis that is slowest in the file, until a part is worth reading at once. */
static kn_status read_part(const reading *work, axis *axes, size_t from, size_t to) {
    const size_t span = span_of(axes, work->axis_count);
    size_t count = 1;
    axis *slowest = axes;
    for (axis *next = axes; next < axes + work->axis_count; next++) {
        count *= next->size;
        if (next->size > 1 && (slowest->size == 1 || next->from > slowest->from)) slowest = next;
    }
    if (span * work->width <= STAGING_BYTES && span <= MAX_WASTE * count + RUN_ELEMENTS) {
        const kn_stored_tensor *source = work->source;
        KN_TRY(kn_extent_read(
            (kn_extent){source->region, source->offset + from * work->width, span * work->width},
            work->staging));
        return convert_staged(work, axes, to);
    }
    const size_t size = slowest->size, half = size / 2;
    slowest->size = half;
    KN_TRY(read_part(work, axes, from, to));
    slowest->size = size - half;
    KN_TRY(read_part(work, axes, from + half * slowest->from, to + half * slowest->to));
    slowest->size = size;
    return KN_OK;
}

static kn_status read_and_convert(const kn_stored_tensor *source, kn_dtype dtype, void *elements) {
    axis axes[KN_MAX_RANK] = {{0}};
    reading work = {.source = source,
                    .dtype = dtype,
                    .elements = elements,
                    .width = kn_dtype_size(source->stored),
                    .to_width = kn_dtype_size(dtype),
                    .axis_count = merge_axes(source, axes)};
    if (source->float8) kn_float8_table(source->float8, work.widened);
    work.staging =
        kn_alloc_aligned(KN_MIN(span_of(axes, work.axis_count) * work.width, STAGING_BYTES));
    const kn_status status = work.staging ? read_part(&work, axes, 0, 0) : KN_ERROR_MEMORY;
    kn_free_aligned(work.staging);
    return status;
}

kn_status kn_stored_tensor_read(const kn_stored_tensor *source, kn_dtype dtype, void *elements) {
    const kn_extent all = {source->region, source->offset,
                           (size_t)kn_shape_count(source->shape) * kn_dtype_size(dtype)};
    if (!all.size) return KN_OK;
    const bool is_verbatim = source->stored == dtype && source->dtype == dtype &&
                             dtype != KN_BOOL && !source->float8 && !source->is_swapped &&
                             kn_stored_tensor_is_row_major(source);
    return kn_region_outcome(source->region, is_verbatim
                                                 ? kn_extent_read(all, elements)
                                                 : read_and_convert(source, dtype, elements));
}
