/* A data set that renumbers the classes of another, and rearranges its columns. */
#include "data/match.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "data/class_name.h"
#include "data/dataset.h"
#include "data/formats/text_file.h"

#include <string.h>

typedef struct named_field {
    char *name;
    kn_string_list names;
} named_field;

struct kn_data_names {
    KN_VECTOR(named_field) fields;
    kn_origins origins;
};

/* For each field: NULL if it stays, else the new number of each class, or the old position of each
 * column, with -1 for a category that never occurs. */
typedef struct matching {
    int64_t *maps[KN_MAX_FIELDS];
} matching;

static kn_names names_of(const kn_field *field) {
    return (kn_names){field->names, field->name_count};
}

/* ---- The names of the training data ---- */

static kn_status copy_names(kn_data_names *self, const kn_dataset *dataset) {
    for (int i = 0; i < dataset->field_count; i++) {
        const kn_field *field = &dataset->fields[i];
        if (field->name_count == 0) continue;
        if (!KN_PUSH(self->fields, (named_field){0})) return KN_ERROR_MEMORY;
        named_field *copy = &self->fields.items[self->fields.count - 1];
        copy->name = kn_copy_string(field->name);
        if (!copy->name) return KN_ERROR_MEMORY;
        for (int64_t n = 0; n < field->name_count; n++)
            KN_TRY(kn_strings_add_copy(&copy->names, field->names[n]));
    }
    return kn_inherit_origins(&self->origins, dataset, 0);
}

kn_data_names *kn_data_names_of(const kn_dataset *dataset) {
    kn_data_names *self = kn_alloc(1, sizeof *self);
    if (!self || copy_names(self, dataset) == KN_OK) return self;
    kn_data_names_free(self);
    return NULL;
}

void kn_data_names_free(kn_data_names *names) {
    if (!names) return;
    for (size_t i = 0; i < names->fields.count; i++) {
        kn_free(names->fields.items[i].name);
        kn_strings_free(&names->fields.items[i].names);
    }
    kn_free(names->fields.items);
    kn_free(names->origins.items);
    kn_free(names);
}

/* ---- Matching ---- */

/* Whether the field's names are columns, not classes. The shape alone does not tell: a sliding
 * window of labels may be as long as there are classes. */
static bool has_columns(const kn_field *field) {
    const kn_shape *shape = &field->shape;
    if (shape->rank == 0) return false;
    return !kn_dtype_is_integer(field->dtype) ||
           (shape->dims[shape->rank - 1] == field->name_count && !strstr(field->name, "label"));
}

/* Whether the training data had fields of this name, but none with these classes or columns. */
static bool differs_from_all(const kn_origins *training, const kn_origin *origin) {
    bool differs = false;
    for (size_t i = 0; i < training->count; i++) {
        if (strcmp(training->items[i].field, origin->field) != 0) continue;
        if (training->items[i].names == origin->names) return false;
        differs = true;
    }
    return differs;
}

static kn_status check_not_too_late(const kn_dataset *dataset, const kn_data_names *training) {
    for (size_t i = 0; i < dataset->origins.count; i++) {
        const kn_origin *origin = &dataset->origins.items[i];
        if (!origin->is_reworked || !differs_from_all(&training->origins, origin)) continue;
        return kn_fail(
            KN_ERROR_ARGUMENT,
            "field \"%s\" has other columns or classes than the training data, or another "
            "order, and a transform or map has used them by position; call "
            "kn_dataset_match before that",
            origin->field);
    }
    return KN_OK;
}

static kn_status match_classes(const kn_field *field, kn_names wanted, int64_t *map) {
    kn_class_index index;
    kn_status status = kn_class_index_build(&index, wanted);
    for (int64_t i = 0; status == KN_OK && i < field->name_count; i++) {
        status = kn_class_index_find(&index, field->names[i], &map[i]);
        if (status != KN_OK || map[i] >= 0) continue;
        status = kn_fail(KN_ERROR_ARGUMENT,
                         "field \"%s\" has the class \"%s\", but the training data has only %s; "
                         "open both with the same option classes",
                         field->name, KN_EXCERPT(field->names[i]), KN_NAMES_TEXT(wanted));
    }
    kn_class_index_free(&index);
    return status;
}

/* Whether `name` is as "city=Oslo", and `others` hold a category of the same column. */
static bool has_sibling(const char *name, kn_names others) {
    const char *equals = strchr(name, '=');
    for (int64_t i = 0; equals && i < others.count; i++) {
        if (kn_starts_ignoring_case(others.items[i], name, (size_t)(equals + 1 - name)))
            return true;
    }
    return false;
}

/* The first column not yet taken with this name, or else with it in another case. A category's own
 * case counts. */
static int64_t find_column(kn_names columns, const bool *is_taken, const char *name) {
    const char *category = name + strcspn(name, "=");
    int64_t loose = -1;
    for (int64_t i = 0; i < columns.count; i++) {
        const char *each = columns.items[i];
        if (is_taken[i] || !kn_equal_ignoring_case(each, name)) continue;
        if (strcmp(each, name) == 0) return i;
        if (loose < 0 && strcmp(each + (category - name), category) == 0) loose = i;
    }
    return loose;
}

static kn_status place_columns(const kn_field *field, kn_names wanted, bool *is_taken,
                               int64_t *map) {
    const kn_names columns = names_of(field);
    for (int64_t i = 0; i < wanted.count; i++) {
        map[i] = find_column(columns, is_taken, wanted.items[i]);
        if (map[i] >= 0) is_taken[map[i]] = true;
        if (map[i] >= 0 || has_sibling(wanted.items[i], columns)) continue;
        return kn_fail(KN_ERROR_ARGUMENT,
                       "field \"%s\" lacks the training data's column \"%s\"; it has %s",
                       field->name, KN_EXCERPT(wanted.items[i]), KN_NAMES_TEXT(columns));
    }
    for (int64_t i = 0; i < columns.count; i++) {
        if (is_taken[i] || !has_sibling(columns.items[i], wanted)) continue;
        return kn_fail(
            KN_ERROR_ARGUMENT,
            "field \"%s\" has the category \"%s\", which the training data lacks; to take "
            "it as missing, open the file with allow_missing and the training field's "
            "names as its option features",
            field->name, KN_EXCERPT(columns.items[i]));
    }
    return KN_OK;
}

static kn_status match_columns(kn_field *field, kn_names wanted, int64_t *map) {
    int64_t *last = &field->shape.dims[field->shape.rank - 1];
    if (*last != field->name_count) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "field \"%s\" has the names %s, unlike the training data, and they are not "
                       "those of its last axis",
                       field->name, KN_NAMES_TEXT(names_of(field)));
    }
    bool *is_taken = kn_alloc((size_t)field->name_count, sizeof *is_taken);
    const kn_status status =
        is_taken ? place_columns(field, wanted, is_taken, map) : KN_ERROR_MEMORY;
    kn_free(is_taken);
    *last = wanted.count;
    return status;
}

/* Changes `field` into what the training data has. */
static kn_status match_field(kn_field *field, const kn_data_names *training, int64_t **map) {
    kn_names wanted = {0};
    for (size_t i = 0; i < training->fields.count; i++) {
        const named_field *each = &training->fields.items[i];
        if (strcmp(each->name, field->name) == 0) wanted = kn_names_of(&each->names);
    }
    if (!wanted.count || !field->name_count || kn_names_equal(wanted, names_of(field)))
        return KN_OK;
    *map = kn_alloc((size_t)KN_MAX(wanted.count, field->name_count), sizeof **map);
    if (!*map) return KN_ERROR_MEMORY;
    KN_TRY(has_columns(field) ? match_columns(field, wanted, *map)
                              : match_classes(field, wanted, *map));
    field->names = wanted.items;
    field->name_count = wanted.count;
    return KN_OK;
}

/* ---- Reading ---- */

/* A value that is no class, such as a loss's index to ignore, stays. */
static void renumber(const kn_field *from, const int64_t *map, const char *input, char *output) {
    const size_t size = kn_dtype_size(from->dtype), count = (size_t)kn_shape_count(from->shape);
    memcpy(output, input, count * size);
    for (size_t i = 0; i < count; i++) {
        int64_t label;
        kn_convert(&label, KN_I64, input + i * size, from->dtype, 1);
        if (label >= 0 && label < from->name_count)
            kn_convert(output + i * size, from->dtype, &map[label], KN_I64, 1);
    }
}

static void rearrange(const kn_field *from, const kn_field *to, const int64_t *map,
                      const char *input, char *output) {
    const size_t size = kn_dtype_size(from->dtype);
    for (int64_t row = kn_shape_count(from->shape) / from->name_count; row > 0; row--) {
        for (int64_t i = 0; i < to->name_count; i++, output += size) {
            if (map[i] < 0) {
                memset(output, 0, size);
            } else {
                memcpy(output, input + (size_t)map[i] * size, size);
            }
        }
        input += (size_t)from->name_count * size;
    }
}

static kn_status read_matched(const kn_dataset *dataset, kn_item_request request) {
    const matching *self = dataset->state;
    const kn_dataset *source = dataset->sources[0];
    void *inputs[KN_MAX_FIELDS];
    size_t offset = 0;
    for (int i = 0; i < source->field_count; i++) {
        inputs[i] = self->maps[i] ? request.scratch + offset : request.fields[i];
        if (self->maps[i]) offset += kn_round_up(source->field_bytes[i], KN_ALIGNMENT);
    }
    kn_item_request inner = request;
    inner.fields = inputs;
    KN_TRY(kn_read_source(dataset, 0, inner));
    for (int i = 0; i < source->field_count; i++) {
        const kn_field *from = &source->fields[i];
        if (!self->maps[i]) continue;
        if (has_columns(from)) {
            rearrange(from, &dataset->fields[i], self->maps[i], inputs[i], request.fields[i]);
        } else {
            renumber(from, self->maps[i], inputs[i], request.fields[i]);
        }
    }
    return KN_OK;
}

static void free_matching(void *state) {
    matching *self = state;
    for (int i = 0; self && i < KN_MAX_FIELDS; i++) kn_free(self->maps[i]);
    kn_free(self);
}

kn_dataset *kn_dataset_match_names(kn_dataset *source, const kn_data_names *training) {
    matching *self = kn_alloc(1, sizeof *self);
    kn_status status = self ? check_not_too_late(source, training) : KN_ERROR_MEMORY;
    kn_field fields[KN_MAX_FIELDS];
    size_t scratch_bytes = 0;
    bool differs = false;
    for (int i = 0; self && status == KN_OK && i < source->field_count; i++) {
        fields[i] = source->fields[i];
        status = match_field(&fields[i], training, &self->maps[i]);
        if (!self->maps[i]) continue;
        scratch_bytes += kn_round_up(source->field_bytes[i], KN_ALIGNMENT);
        differs = true;
    }
    if (status != KN_OK || !differs) {
        free_matching(self);
        return status == KN_OK ? source : kn_dataset_abandon(source);
    }
    return kn_dataset_new(&(kn_dataset_recipe){.caller = "kn_dataset_match",
                                               .length = source->length,
                                               .fields = fields,
                                               .field_count = source->field_count,
                                               .read = read_matched,
                                               .state = self,
                                               .free_state = free_matching,
                                               .sources = &source,
                                               .source_count = 1,
                                               .scratch_bytes = scratch_bytes,
                                               .renames = true});
}

kn_dataset *kn_dataset_match(kn_dataset *source, const kn_dataset *training) {
    if (!source || !training) {
        kn_dataset_missing(__func__);
        return kn_dataset_abandon(source);
    }
    kn_data_names *names = kn_data_names_of(training);
    kn_dataset *matched =
        names ? kn_dataset_match_names(source, names) : kn_dataset_abandon(source);
    kn_data_names_free(names);
    if (!matched) kn_fail(kn_error_status(), "%s: %s", __func__, kn_error_message());
    return matched;
}
