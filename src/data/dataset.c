/* Creates, checks, reads and frees data sets of every kind. They are reference-counted, and each
 * owns a copy of the descriptions of its fields. */
#include "data/dataset.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/text.h"
#include "data/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Reading and freeing recurse through the sources. */
#define MAX_DEPTH 100

kn_status kn_dataset_missing(const char *caller) {
    if (kn_error_status() != KN_OK) return kn_error_status();
    return kn_fail(KN_ERROR_ARGUMENT, "%s: the data set is NULL", caller);
}

kn_dataset *kn_dataset_abandon(kn_dataset *source) {
    kn_dataset_free(source);
    return NULL;
}

kn_status kn_blame_item(kn_status status, int64_t index) {
    return kn_fail(status, "item %" PRId64 ": %s", index, kn_error_message());
}

void *kn_alloc_items(int64_t count, size_t item_bytes) {
    if (item_bytes == 0) return kn_alloc(0, 1);
    if ((uint64_t)count <= SIZE_MAX / 2 / item_bytes) return kn_alloc((size_t)count, item_bytes);
    kn_fail(KN_ERROR_MEMORY, "%" PRId64 " items of %zu bytes do not fit in host memory", count,
            item_bytes);
    return NULL;
}

static kn_status check_field(const char *caller, const kn_field *field, size_t *bytes) {
    const size_t element = kn_dtype_size(field->dtype);
    if (element == 0) {
        return kn_fail(KN_ERROR_TYPE, "%s: field \"%s\" has no valid element type", caller,
                       field->name);
    }
    if (field->shape.rank >= KN_MAX_RANK) {
        return kn_fail(KN_ERROR_SHAPE, "%s: field \"%s\" has more than %d axes; a batch adds one",
                       caller, field->name, KN_MAX_RANK - 1);
    }
    const int64_t count = kn_shape_count(field->shape);
    if (count < 0 || (uint64_t)count > KN_MAX_DATA_BYTES / element) {
        return kn_fail(KN_ERROR_SHAPE, "%s: the shape %s of field \"%s\" is invalid or too large",
                       caller, KN_SHAPE_TEXT(field->shape), field->name);
    }
    bool named = field->name_count == 0 || (field->name_count > 0 && field->names);
    for (int64_t i = 0; named && i < field->name_count; i++) named = field->names[i] != NULL;
    if (!named) {
        return kn_fail(KN_ERROR_ARGUMENT, "%s: field \"%s\" lacks some of its %" PRId64 " names",
                       caller, field->name, field->name_count);
    }
    *bytes = (size_t)count * element;
    return KN_OK;
}

kn_status kn_check_fields(const char *caller, const kn_field *fields, int count, size_t *bytes) {
    if (!fields || count < 1 || count > KN_MAX_FIELDS) {
        return kn_fail(KN_ERROR_ARGUMENT, "%s: an item needs 1 to %d fields, not %d", caller,
                       KN_MAX_FIELDS, fields ? count : 0);
    }
    for (int i = 0; i < count; i++) {
        if (!fields[i].name || !fields[i].name[0]) {
            return kn_fail(KN_ERROR_ARGUMENT, "%s: field %d has no name", caller, i);
        }
        for (int j = 0; j < i; j++) {
            if (strcmp(fields[i].name, fields[j].name) != 0) continue;
            return kn_fail(KN_ERROR_ARGUMENT, "%s: two fields are named \"%s\"", caller,
                           fields[i].name);
        }
        KN_TRY(check_field(caller, &fields[i], &bytes[i]));
    }
    return KN_OK;
}

/* Returns the one block that holds the copy's strings. */
static void *copy_field(kn_field *copy, const kn_field *field) {
    const size_t count = (size_t)field->name_count;
    size_t bytes = count * sizeof(char *) + strlen(field->name) + 1;
    for (size_t i = 0; i < count; i++) bytes += strlen(field->names[i]) + 1;
    const char **names = kn_alloc(bytes, 1);
    if (!names) return NULL;
    char *text = (char *)(names + count);
    *copy = *field;
    copy->names = count ? names : NULL;
    copy->name = text;
    text = stpcpy(text, field->name) + 1;
    for (size_t i = 0; i < count; i++) {
        names[i] = text;
        text = stpcpy(text, field->names[i]) + 1;
    }
    return names;
}

kn_status kn_inherit_origins(kn_origins *to, const kn_dataset *from, uint32_t reworked) {
    for (size_t i = 0; i < from->origins.count; i++) {
        kn_origin origin = from->origins.items[i];
        for (int f = 0; f < from->field_count; f++) {
            origin.is_reworked |= (reworked >> f & 1) && strncmp(from->fields[f].name, origin.field,
                                                                 sizeof origin.field - 1) == 0;
        }
        bool is_known = false;
        for (size_t j = 0; j < to->count; j++) {
            const kn_origin *each = &to->items[j];
            is_known |= each->names == origin.names && each->is_reworked == origin.is_reworked &&
                        strcmp(each->field, origin.field) == 0;
        }
        if (!is_known && !KN_PUSH(*to, origin)) return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

static kn_status find_origins(kn_dataset *dataset, const kn_dataset_recipe *recipe) {
    const int inherited = recipe->renames ? 0 : recipe->source_count;
    for (int i = 0; i < inherited; i++)
        KN_TRY(kn_inherit_origins(&dataset->origins, recipe->sources[i], recipe->reworked_fields));
    for (int i = 0; inherited == 0 && i < dataset->field_count; i++) {
        const kn_field *field = &dataset->fields[i];
        if (!field->names) continue;
        kn_origin origin = {0};
        snprintf(origin.field, sizeof origin.field, "%s", field->name);
        for (int64_t n = 0; n < field->name_count; n++)
            origin.names = kn_hash_text(origin.names, field->names[n], strlen(field->names[n]));
        if (!KN_PUSH(dataset->origins, origin)) return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

static kn_status describe(kn_dataset *dataset, const kn_dataset_recipe *recipe) {
    if (recipe->length < 0) {
        return kn_fail(KN_ERROR_ARGUMENT, "%s: the length %" PRId64 " is negative", recipe->caller,
                       recipe->length);
    }
    KN_TRY(
        kn_check_fields(recipe->caller, recipe->fields, recipe->field_count, dataset->field_bytes));
    size_t source_scratch = 0;
    for (int i = 0; i < recipe->source_count; i++) {
        source_scratch = KN_MAX(source_scratch, recipe->sources[i]->scratch_bytes);
        dataset->depth = KN_MAX(dataset->depth, recipe->sources[i]->depth + 1);
    }
    if (dataset->depth > MAX_DEPTH) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "%s: data sets nest at most %d deep; combine many parts in one call",
                       recipe->caller, MAX_DEPTH);
    }
    dataset->own_scratch_bytes = kn_round_up(recipe->scratch_bytes, KN_ALIGNMENT);
    dataset->scratch_bytes = dataset->own_scratch_bytes + source_scratch;
    if (dataset->scratch_bytes > KN_MAX_DATA_BYTES) {
        return kn_fail(KN_ERROR_MEMORY, "%s: reading one item would take %zu bytes", recipe->caller,
                       dataset->scratch_bytes);
    }
    dataset->field_count = recipe->field_count;
    for (int i = 0; i < recipe->field_count; i++) {
        dataset->field_text[i] = copy_field(&dataset->fields[i], &recipe->fields[i]);
        if (!dataset->field_text[i]) return KN_ERROR_MEMORY;
    }
    return find_origins(dataset, recipe);
}

kn_dataset *kn_dataset_new(const kn_dataset_recipe *recipe) {
    const size_t source_bytes = (size_t)recipe->source_count * sizeof(kn_dataset *);
    kn_dataset *dataset = kn_alloc(sizeof *dataset + source_bytes, 1);
    if (!dataset) {
        if (recipe->free_state) recipe->free_state(recipe->state);
        for (int i = 0; i < recipe->source_count; i++) kn_dataset_free(recipe->sources[i]);
        return NULL;
    }
    atomic_init(&dataset->references, 1);
    dataset->length = recipe->length;
    dataset->read = recipe->read;
    dataset->state = recipe->state;
    dataset->free_state = recipe->free_state;
    dataset->source_count = recipe->source_count;
    for (int i = 0; i < recipe->source_count; i++) dataset->sources[i] = recipe->sources[i];
    return describe(dataset, recipe) == KN_OK ? dataset : kn_dataset_abandon(dataset);
}

kn_dataset *kn_dataset_retain(kn_dataset *dataset) {
    if (dataset) atomic_fetch_add(&dataset->references, 1);
    return dataset;
}

void kn_dataset_free(kn_dataset *dataset) {
    if (!dataset || atomic_fetch_sub(&dataset->references, 1) != 1) return;
    if (dataset->free_state) dataset->free_state(dataset->state);
    for (int i = 0; i < dataset->source_count; i++) kn_dataset_free(dataset->sources[i]);
    for (int i = 0; i < dataset->field_count; i++) kn_free(dataset->field_text[i]);
    kn_free(dataset->origins.items);
    kn_free(dataset);
}

int64_t kn_dataset_length(const kn_dataset *dataset) {
    return dataset ? dataset->length : -1;
}

int kn_dataset_field_count(const kn_dataset *dataset) {
    return dataset ? dataset->field_count : -1;
}

const kn_field *kn_dataset_field(const kn_dataset *dataset, int field) {
    return dataset && field >= 0 && field < dataset->field_count ? &dataset->fields[field] : NULL;
}

int kn_find_field(const kn_field *fields, int count, const char *name) {
    for (int i = 0; name && i < count; i++) {
        if (strcmp(fields[i].name, name) == 0) return i;
    }
    kn_text names = {0};
    for (int i = 0; i < count; i++)
        kn_text_append(&names, "%s\"%s\"", i ? ", " : "", fields[i].name);
    kn_fail(KN_ERROR_ARGUMENT, "there is no field \"%s\"; the fields are %s", name ? name : "",
            kn_text_string(&names));
    kn_text_free(&names);
    return -1;
}

int kn_dataset_find_field(const kn_dataset *dataset, const char *name) {
    if (dataset) return kn_find_field(dataset->fields, dataset->field_count, name);
    kn_dataset_missing(__func__);
    return -1;
}

kn_status kn_dataset_read(const kn_dataset *dataset, int64_t index, uint64_t seed,
                          void *const *fields) {
    if (!dataset) return kn_dataset_missing(__func__);
    if (index < 0 || index >= dataset->length) {
        return kn_fail(KN_ERROR_INDEX, "%s: there is no item %" PRId64 " among %" PRId64, __func__,
                       index, dataset->length);
    }
    for (int i = 0; i < dataset->field_count; i++) {
        if (fields && fields[i]) continue;
        return kn_fail(KN_ERROR_ARGUMENT, "%s: the buffer for field \"%s\" is NULL", __func__,
                       dataset->fields[i].name);
    }
    unsigned char *scratch = kn_alloc_aligned(dataset->scratch_bytes);
    if (!scratch) return KN_ERROR_MEMORY;
    kn_item_random random = {kn_derive_key(seed, (uint64_t)index)};
    const kn_status status =
        dataset->read(dataset, (kn_item_request){index, &random, fields, scratch});
    kn_free_aligned(scratch);
    return status == KN_OK ? KN_OK : kn_blame_item(status, index);
}
