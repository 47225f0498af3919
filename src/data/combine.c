/* Data sets made of several: one after another (PyTorch's ConcatDataset), or side by side with the
 * fields of all (StackDataset). */
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "data/dataset.h"
#include "data/names.h"

#include <inttypes.h>
#include <string.h>

static kn_dataset *abandon_parts(kn_dataset *const *parts, int count) {
    for (int i = 0; parts && i < count; i++) kn_dataset_free(parts[i]);
    return NULL;
}

static kn_status check_parts(const char *caller, kn_dataset *const *parts, int count) {
    if (!parts || count < 1) return kn_fail(KN_ERROR_ARGUMENT, "%s: there are no parts", caller);
    for (int i = 0; i < count; i++) {
        if (!parts[i]) return kn_dataset_missing(caller);
    }
    return KN_OK;
}

static kn_status check_same_fields(const kn_dataset *first, const kn_dataset *part, int number) {
    if (part->field_count != first->field_count) {
        return kn_fail(KN_ERROR_SHAPE,
                       "kn_dataset_concatenate: part %d has %d fields, part 0 has %d", number,
                       part->field_count, first->field_count);
    }
    for (int i = 0; i < first->field_count; i++) {
        const kn_field *a = &part->fields[i], *b = &first->fields[i];
        if (strcmp(a->name, b->name) != 0 || a->dtype != b->dtype ||
            !kn_shape_equal(a->shape, b->shape)) {
            return kn_fail(KN_ERROR_SHAPE,
                           "kn_dataset_concatenate: part %d has \"%s\" %s %s where part 0 has "
                           "\"%s\" %s %s",
                           number, a->name, kn_dtype_name(a->dtype), KN_SHAPE_TEXT(a->shape),
                           b->name, kn_dtype_name(b->dtype), KN_SHAPE_TEXT(b->shape));
        }
        if (!kn_names_equal((kn_names){a->names, a->name_count},
                            (kn_names){b->names, b->name_count})) {
            return kn_fail(KN_ERROR_ARGUMENT,
                           "kn_dataset_concatenate: field \"%s\" has other classes or columns in "
                           "part %d than in part 0; see kn_dataset_match",
                           a->name, number);
        }
    }
    return KN_OK;
}

static kn_status read_concatenated(const kn_dataset *dataset, kn_item_request request) {
    const int64_t *ends = dataset->state;
    int low = 0, high = dataset->source_count - 1;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (request.index < ends[middle]) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    if (low > 0) request.index -= ends[low - 1];
    return kn_read_source(dataset, low, request);
}

static kn_status find_ends(kn_dataset *const *parts, int count, int64_t *ends) {
    int64_t length = 0;
    for (int i = 0; i < count; i++) {
        KN_TRY(check_same_fields(parts[0], parts[i], i));
        if (parts[i]->length > INT64_MAX - length) {
            return kn_fail(KN_ERROR_ARGUMENT, "kn_dataset_concatenate: more than 2^63 items");
        }
        ends[i] = length += parts[i]->length;
    }
    return KN_OK;
}

kn_dataset *kn_dataset_concatenate(kn_dataset *const *parts, int count) {
    if (check_parts(__func__, parts, count) != KN_OK) return abandon_parts(parts, count);
    int64_t *ends = kn_alloc((size_t)count, sizeof *ends);
    if (!ends || find_ends(parts, count, ends) != KN_OK) {
        kn_free(ends);
        return abandon_parts(parts, count);
    }
    return kn_dataset_new(&(kn_dataset_recipe){.caller = __func__,
                                               .length = ends[count - 1],
                                               .fields = parts[0]->fields,
                                               .field_count = parts[0]->field_count,
                                               .read = read_concatenated,
                                               .state = ends,
                                               .free_state = kn_free,
                                               .sources = parts,
                                               .source_count = count});
}

static kn_status read_zipped(const kn_dataset *dataset, kn_item_request request) {
    for (int i = 0; i < dataset->source_count; i++) {
        KN_TRY(kn_read_source(dataset, i, request));
        request.fields += dataset->sources[i]->field_count;
    }
    return KN_OK;
}

kn_dataset *kn_dataset_zip(kn_dataset *const *parts, int count) {
    if (check_parts(__func__, parts, count) != KN_OK) return abandon_parts(parts, count);
    kn_field fields[KN_MAX_FIELDS];
    int field_count = 0;
    for (int i = 0; i < count; i++) {
        if (parts[i]->length != parts[0]->length) {
            kn_fail(KN_ERROR_SHAPE, "%s: \"%s\" has %" PRId64 " items, but \"%s\" has %" PRId64,
                    __func__, parts[i]->fields[0].name, parts[i]->length, parts[0]->fields[0].name,
                    parts[0]->length);
            return abandon_parts(parts, count);
        }
        if (field_count + parts[i]->field_count > KN_MAX_FIELDS) {
            kn_fail(KN_ERROR_ARGUMENT, "%s: more than %d fields", __func__, KN_MAX_FIELDS);
            return abandon_parts(parts, count);
        }
        for (int j = 0; j < parts[i]->field_count; j++) fields[field_count++] = parts[i]->fields[j];
    }
    return kn_dataset_new(&(kn_dataset_recipe){.caller = __func__,
                                               .length = parts[0]->length,
                                               .fields = fields,
                                               .field_count = field_count,
                                               .read = read_zipped,
                                               .sources = parts,
                                               .source_count = count});
}
