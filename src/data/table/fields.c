/* Makes a data set of a table's columns: the fields "features", "target" and "label". Categories
 * are one-hot encoded, and numbers that f32 would merge are refused. */
#include "base/error.h"
#include "base/text.h"
#include "data/class_name.h"
#include "data/dataset.h"
#include "data/formats/text_file.h"
#include "data/table/categories.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Rows that are written at a time, so that they stay in the cache while each column is visited. */
#define ROW_BLOCK 64

/* One number of a field's row: an element of a column, or whether the column has a category. */
typedef struct row_slot {
    size_t column;
    int64_t part; /* The element, or the category; -1 for one that the file lacks. */
} row_slot;

typedef struct field_plan {
    KN_VECTOR(row_slot) slots;
    kn_string_list names;
} field_plan;

/* ---- Which numbers a field has ---- */

/* Frees `name`. */
static kn_status add_slot(field_plan *plan, row_slot added, kn_text *name) {
    const kn_status status = name->failed || !KN_PUSH(plan->slots, added)
                                 ? KN_ERROR_MEMORY
                                 : kn_strings_add_copy(&plan->names, kn_text_string(name));
    kn_text_free(name);
    return status;
}

static kn_status add_part(const kn_table *table, field_plan *plan, size_t index, int64_t part) {
    const kn_table_column *column = &table->columns.items[index];
    kn_text name = {0};
    kn_text_append(&name, "%s", table->names.items[index]);
    if (column->is_category) {
        kn_text_append(&name, "=%s", column->categories.items[part]);
    } else if (column->width > 1) {
        kn_text_append(&name, "[%" PRId64 "]", part);
    }
    return add_slot(plan, (row_slot){index, part}, &name);
}

static kn_status add_column(kn_table *table, field_plan *plan, size_t index, bool is_feature) {
    KN_TRY(kn_table_encode_column(table, index, is_feature));
    const kn_table_column *column = &table->columns.items[index];
    const size_t parts = column->is_category ? column->categories.count : column->width;
    for (size_t part = 0; part < parts; part++) KN_TRY(add_part(table, plan, index, (int64_t)part));
    return KN_OK;
}

/* `indexes` holds the categories of each column, once a name has asked for one. */
static kn_status add_named(kn_table *table, field_plan *plan, const char *name, bool is_feature,
                           kn_class_index *indexes) {
    kn_column_choice choice;
    KN_TRY(kn_table_find_column(table, name, &choice));
    if (!choice.category && choice.element < 0)
        return add_column(table, plan, choice.column, is_feature);
    KN_TRY(kn_table_encode_column(table, choice.column, false));
    const kn_table_column *column = &table->columns.items[choice.column];
    row_slot added = {choice.column, choice.element};
    if (choice.category) {
        kn_class_index *index = &indexes[choice.column];
        if (!index->positions)
            KN_TRY(kn_class_index_build(index, kn_names_of(&column->categories)));
        KN_TRY(kn_class_index_find(index, choice.category, &added.part));
    } else if (column->is_category || (uint64_t)choice.element >= column->width) {
        return kn_table_fail(table, 0, choice.column, "has no element %" PRId64, choice.element);
    }
    kn_text copy = {0};
    kn_text_append(&copy, "%s", name);
    return add_slot(plan, added, &copy);
}

/* A category that the options leave out would look like a missing one. */
static kn_status check_categories_are_kept(const kn_table *table, const field_plan *plan,
                                           size_t index) {
    const kn_table_column *column = &table->columns.items[index];
    bool *is_kept = kn_alloc(column->categories.count, sizeof *is_kept);
    if (!is_kept) return KN_ERROR_MEMORY;
    for (size_t i = 0; i < plan->slots.count; i++) {
        const row_slot each = plan->slots.items[i];
        if (each.column == index && each.part >= 0) is_kept[each.part] = true;
    }
    size_t row = 0;
    while (row < table->lines.count && is_kept[(size_t)column->numbers.items[row]]) row++;
    kn_free(is_kept);
    if (row == table->lines.count) return KN_OK;
    return kn_table_fail(table, row, index,
                         "\"%s\" is none of the categories that the options name; with "
                         "allow_missing it counts as missing",
                         KN_EXCERPT(column->categories.items[(size_t)column->numbers.items[row]]));
}

static kn_status plan_field(kn_table *table, field_plan *plan, kn_names names, bool is_feature) {
    const size_t count = table->columns.count;
    for (size_t i = 0; is_feature && i < count; i++) {
        if (!table->columns.items[i].is_claimed) KN_TRY(add_column(table, plan, i, true));
    }
    kn_class_index *indexes = kn_alloc(count, sizeof *indexes);
    if (!indexes) return KN_ERROR_MEMORY;
    kn_status status = KN_OK;
    for (int64_t i = 0; status == KN_OK && i < names.count; i++)
        status = add_named(table, plan, names.items[i], is_feature, indexes);
    for (size_t i = 0; i < count; i++) {
        if (status == KN_OK && indexes[i].positions && !table->options.allow_missing)
            status = check_categories_are_kept(table, plan, i);
        kn_class_index_free(&indexes[i]);
    }
    kn_free(indexes);
    return status;
}

/* ---- Whether they fit the field's type ---- */

typedef struct located_number {
    double value;
    size_t row;
} located_number;

static int compare_numbers(const void *first, const void *second) {
    const located_number *a = first, *b = second;
    if (a->value != b->value) return a->value < b->value ? -1 : 1;
    return a->row < b->row ? -1 : 1;
}

/* Refuses if f32 merges over a hundredth of the distinct values. */
static kn_status check_kept_apart(const kn_table *table, row_slot checked) {
    const kn_table_column *column = &table->columns.items[checked.column];
    located_number *sorted = kn_alloc(table->lines.count, sizeof *sorted);
    if (!sorted) return KN_ERROR_MEMORY;
    size_t count = 0, distinct = 1, merged = 0, example = 0;
    for (size_t row = 0; row < table->lines.count; row++) {
        const double value = column->numbers.items[row * column->width + (size_t)checked.part];
        if (!isnan(value)) sorted[count++] = (located_number){value, row};
    }
    qsort(sorted, count, sizeof *sorted, compare_numbers);
    for (size_t i = 1; i < count; i++) {
        if (sorted[i].value == sorted[i - 1].value) continue;
        distinct++;
        if ((float)sorted[i].value == (float)sorted[i - 1].value && merged++ == 0) example = i;
    }
    kn_status status = KN_OK;
    if (100 * merged > distinct) {
        status = kn_table_fail(table, sorted[example].row, checked.column,
                               "f32 cannot tell %.16g from %.16g in line %" PRId64
                               "; set the option dtype to f64 and normalize the field, or to f32 "
                               "to accept that, or ignore the column",
                               sorted[example].value, sorted[example - 1].value,
                               table->lines.items[sorted[example - 1].row]);
    }
    kn_free(sorted);
    return status;
}

/* Rounding to f32 loses only noise, unless most values are 2^24 or more, as Unix times are, or all
 * of them lie within a thousand ulps. */
static kn_status check_fits(const kn_table *table, row_slot checked) {
    const kn_table_column *column = &table->columns.items[checked.column];
    if (column->is_category) return KN_OK;
    const bool is_wide = table->options.dtype == KN_F64;
    double low = INFINITY, high = -INFINITY;
    size_t present = 0, large = 0;
    for (size_t row = 0; row < table->lines.count; row++) {
        const double value = column->numbers.items[row * column->width + (size_t)checked.part];
        if (fabs(value) > (is_wide ? DBL_MAX : FLT_MAX)) {
            return kn_table_fail(table, row, checked.column, "the value is too large for %s",
                                 is_wide ? "f64" : "f32");
        }
        if (value < low) low = value;
        if (value > high) high = value;
        present += !isnan(value);
        large += fabs(value) >= 0x1p24;
    }
    if (table->options.dtype != KN_DTYPE_DEFAULT || !(low < high)) return KN_OK;
    const double size = fmax(-low, high), step = fmax(size * FLT_EPSILON, FLT_TRUE_MIN);
    /* Below the second bound lies the noise of f64 itself: 0.1 + 0.2 beside 0.3. */
    const bool is_narrow = high - low < 1000 * step && high - low > 1000 * DBL_EPSILON * size;
    return is_narrow || 2 * large >= present ? check_kept_apart(table, checked) : KN_OK;
}

/* ---- The data set ---- */

static void write_rows(const kn_table *table, const field_plan *plan, size_t start, size_t stop,
                       void *array) {
    const size_t width = plan->slots.count;
    const bool is_wide = table->options.dtype == KN_F64;
    for (size_t i = 0; i < width; i++) {
        const row_slot each = plan->slots.items[i];
        const kn_table_column *column = &table->columns.items[each.column];
        for (size_t row = start; row < stop; row++) {
            const double *cell = &column->numbers.items[row * column->width];
            const double value = column->is_category ? *cell == (double)each.part : cell[each.part];
            if (is_wide) {
                ((double *)array)[row * width + i] = value;
            } else {
                ((float *)array)[row * width + i] = (float)value;
            }
        }
    }
}

typedef struct row_builder {
    field_plan features, targets;
    kn_string_list classes;
    kn_field fields[3];
    void *arrays[3];
    int count;
} row_builder;

static kn_status add_numbers(const kn_table *table, row_builder *self, const char *name,
                             const field_plan *plan) {
    const kn_names names = kn_names_of(&plan->names);
    if (names.count == 0) return KN_OK;
    for (size_t i = 0; i < plan->slots.count; i++) KN_TRY(check_fits(table, plan->slots.items[i]));
    const kn_dtype dtype = table->options.dtype == KN_F64 ? KN_F64 : KN_F32;
    const size_t rows = table->lines.count;
    void *array = kn_alloc_items((int64_t)rows, plan->slots.count * kn_dtype_size(dtype));
    if (!array) return KN_ERROR_MEMORY;
    for (size_t row = 0; row < rows; row += ROW_BLOCK)
        write_rows(table, plan, row, KN_MIN(row + ROW_BLOCK, rows), array);
    self->fields[self->count] =
        (kn_field){name, dtype, KN_SHAPE(names.count), names.items, names.count};
    self->arrays[self->count++] = array;
    return KN_OK;
}

static kn_status add_labels(const kn_table *table, row_builder *self) {
    kn_column_choice choice;
    KN_TRY(kn_table_find_column(table, table->options.label, &choice));
    int64_t *labels = kn_alloc(table->lines.count, sizeof *labels);
    if (!labels) return KN_ERROR_MEMORY;
    self->arrays[self->count++] = labels;
    KN_TRY(kn_table_encode_labels(table, choice.column, labels, &self->classes));
    const kn_names classes = kn_names_of(&self->classes);
    self->fields[self->count - 1] =
        (kn_field){"label", KN_I64, KN_SCALAR_SHAPE, classes.items, classes.count};
    return KN_OK;
}

static kn_status build(kn_table *table, row_builder *self) {
    if (table->lines.count == 0)
        return kn_fail(KN_ERROR_FORMAT, "%s: has no rows of data", table->path);
    table->line = 0;
    KN_TRY(kn_table_assign_roles(table, true));
    KN_TRY(plan_field(table, &self->features, table->options.features, true));
    KN_TRY(plan_field(table, &self->targets, table->options.targets, false));
    KN_TRY(add_numbers(table, self, "features", &self->features));
    KN_TRY(add_numbers(table, self, "target", &self->targets));
    return table->options.label ? add_labels(table, self) : KN_OK;
}

static void free_plan(field_plan *plan) {
    kn_free(plan->slots.items);
    kn_strings_free(&plan->names);
}

kn_dataset *kn_table_finish(kn_table *table, kn_status status) {
    row_builder self = {0};
    kn_dataset *dataset = NULL;
    if (status == KN_OK && build(table, &self) == KN_OK) {
        dataset = kn_dataset_adopt(table->path, (int64_t)table->lines.count, self.fields,
                                   self.count, self.arrays);
    } else {
        for (int i = 0; i < self.count; i++) kn_free(self.arrays[i]);
    }
    free_plan(&self.features);
    free_plan(&self.targets);
    kn_strings_free(&self.classes);
    kn_table_free(table);
    return dataset;
}
