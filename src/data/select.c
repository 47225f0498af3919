/* Data sets that pick items out of another: subsets, slices, train and test splits, and sliding
 * windows. */
#include "base/error.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "data/random.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Keeps a split unrelated to a loader's shuffle with the same seed. */
#define SPLIT_STREAM UINT64_MAX

typedef struct range {
    int64_t start;
    bool shuffled;
    uint64_t key;
} range;

typedef struct window {
    int64_t size, stride;
} window;

/* Takes over `state`, for which NULL means that memory ran out. */
static kn_dataset *selection(const char *caller, kn_dataset *source, int64_t length,
                             const kn_field *fields, kn_dataset_reader read, void *state) {
    if (!state) return kn_dataset_abandon(source);
    return kn_dataset_new(&(kn_dataset_recipe){.caller = caller,
                                               .length = length,
                                               .fields = fields,
                                               .field_count = source->field_count,
                                               .read = read,
                                               .state = state,
                                               .free_state = kn_free,
                                               .sources = &source,
                                               .source_count = 1});
}

static kn_status read_subset(const kn_dataset *dataset, kn_item_request request) {
    request.index = ((const int64_t *)dataset->state)[request.index];
    return kn_read_source(dataset, 0, request);
}

static kn_status check_indices(const kn_dataset *source, const int64_t *indices, int64_t count) {
    if (!source) return kn_dataset_missing("kn_dataset_subset");
    if (count < 0 || (count > 0 && !indices)) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "kn_dataset_subset: the indices are NULL, or their count is negative");
    }
    for (int64_t i = 0; i < count; i++) {
        if (indices[i] >= 0 && indices[i] < source->length) continue;
        return kn_fail(KN_ERROR_INDEX,
                       "kn_dataset_subset: there is no item %" PRId64 " among %" PRId64, indices[i],
                       source->length);
    }
    return KN_OK;
}

kn_dataset *kn_dataset_subset(kn_dataset *source, const int64_t *indices, int64_t count) {
    if (check_indices(source, indices, count) != KN_OK) return kn_dataset_abandon(source);
    int64_t *copy = kn_alloc_items(count, sizeof *copy);
    if (copy && count > 0) memcpy(copy, indices, (size_t)count * sizeof *copy);
    return selection(__func__, source, count, source->fields, read_subset, copy);
}

static kn_status read_range(const kn_dataset *dataset, kn_item_request request) {
    const range *self = dataset->state;
    request.index += self->start;
    if (self->shuffled) {
        request.index = kn_permuted_index(self->key, request.index, dataset->sources[0]->length);
    }
    return kn_read_source(dataset, 0, request);
}

static kn_dataset *ranged(const char *caller, kn_dataset *source, range value, int64_t length) {
    range *self = kn_alloc(1, sizeof *self);
    if (self) *self = value;
    return selection(caller, source, length, source->fields, read_range, self);
}

kn_dataset *kn_dataset_slice(kn_dataset *source, int64_t start, int64_t stop) {
    if (!source) {
        kn_dataset_missing(__func__);
    } else if (start < 0 || start > stop || stop > source->length) {
        kn_fail(KN_ERROR_INDEX, "%s: %" PRId64 " to %" PRId64 " is no range of %" PRId64 " items",
                __func__, start, stop, source->length);
    } else {
        return ranged(__func__, source, (range){.start = start}, stop - start);
    }
    return kn_dataset_abandon(source);
}

kn_status kn_dataset_split(kn_dataset *source, double fraction, kn_dataset **rest,
                           kn_dataset **held_out, const kn_dataset_split_options *options) {
    if (rest) *rest = NULL;
    if (held_out) *held_out = NULL;
    if (!source) return kn_dataset_missing(__func__);
    if (!rest || !held_out || !(fraction >= 0 && fraction <= 1)) {
        kn_dataset_free(source);
        return kn_fail(KN_ERROR_ARGUMENT,
                       "%s: needs two results and a fraction from 0 to 1; the fraction is %g",
                       __func__, fraction);
    }
    const kn_dataset_split_options choice = options ? *options : (kn_dataset_split_options){0};
    const double wanted = round(fraction * (double)source->length);
    const int64_t held = wanted < (double)source->length ? (int64_t)wanted : source->length;
    range part = {.shuffled = !choice.in_order, .key = kn_derive_key(choice.seed, SPLIT_STREAM)};
    kn_dataset *first = ranged(__func__, kn_dataset_retain(source), part, source->length - held);
    part.start = source->length - held;
    kn_dataset *second = first ? ranged(__func__, source, part, held) : kn_dataset_abandon(source);
    if (!second) {
        kn_dataset_free(first);
        return kn_error_status();
    }
    *rest = first;
    *held_out = second;
    return KN_OK;
}

static kn_status read_window(const kn_dataset *dataset, kn_item_request request) {
    const window *self = dataset->state;
    const kn_dataset *source = dataset->sources[0];
    void *fields[KN_MAX_FIELDS];
    kn_item_request inner = request;
    inner.fields = fields;
    for (int64_t step = 0; step < self->size; step++) {
        for (int i = 0; i < source->field_count; i++) {
            fields[i] = (char *)request.fields[i] + (size_t)step * source->field_bytes[i];
        }
        inner.index = request.index * self->stride + step;
        KN_TRY(kn_read_source(dataset, 0, inner));
    }
    return KN_OK;
}

kn_dataset *kn_dataset_window(kn_dataset *source, int64_t size, int64_t stride) {
    if (!source) {
        kn_dataset_missing(__func__);
        return NULL;
    }
    if (size < 1 || stride < 1) {
        kn_fail(KN_ERROR_ARGUMENT, "%s: size %" PRId64 " and stride %" PRId64 " must be positive",
                __func__, size, stride);
        return kn_dataset_abandon(source);
    }
    kn_field fields[KN_MAX_FIELDS];
    for (int i = 0; i < source->field_count; i++) {
        const kn_shape *shape = &source->fields[i].shape;
        fields[i] = source->fields[i];
        fields[i].shape = (kn_shape){shape->rank + 1, {size}};
        memcpy(fields[i].shape.dims + 1, shape->dims, (size_t)shape->rank * sizeof(int64_t));
    }
    window *self = kn_alloc(1, sizeof *self);
    if (self) *self = (window){size, stride};
    const int64_t length = source->length < size ? 0 : (source->length - size) / stride + 1;
    return selection(__func__, source, length, fields, read_window, self);
}
