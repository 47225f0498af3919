#include "data/table.h"

#include "base/error.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/text_file.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

static kn_names label_as_names(const kn_table_options *options) {
    return (kn_names){&options->label, options->label ? 1 : 0};
}

kn_status kn_table_check_options(const kn_table_options *options) {
    KN_TRY(kn_check_names(options->features, "features"));
    KN_TRY(kn_check_names(options->targets, "targets"));
    KN_TRY(kn_check_names(options->classes, "classes"));
    return kn_check_names(options->ignore, "ignore");
}

/* The number of columns with this name, and the last of them. Exact matches hide the others. */
static int64_t match(kn_names columns, const char *name, size_t *column) {
    const bool exact = kn_names_find(columns, name) >= 0;
    int64_t count = 0;
    for (int64_t i = 0; i < columns.count; i++) {
        const char *each = columns.items[i];
        if (exact ? strcmp(each, name) != 0 : !kn_equal_ignoring_case(each, name)) continue;
        *column = (size_t)i;
        count++;
    }
    return count;
}

int64_t kn_table_count_matches(const kn_table_options *options, kn_names columns) {
    const kn_names lists[] = {options->features, options->targets, options->ignore,
                              label_as_names(options)};
    int64_t count = 0;
    size_t column;
    for (size_t list = 0; list < KN_COUNT_OF(lists); list++) {
        for (int64_t i = 0; i < lists[list].count; i++) {
            count += match(columns, lists[list].items[i], &column) > 0;
        }
    }
    return count;
}

static kn_status find_column(const kn_table *table, const char *name, size_t *column) {
    const kn_names columns = kn_names_of(&table->columns);
    const int64_t count = match(columns, name, column);
    if (count == 1) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "%s, line %" PRId64 ": %s column is named \"%s\"; there are %s",
                   table->path, table->line, count ? "more than one" : "no", KN_EXCERPT(name),
                   KN_NAMES_TEXT(columns));
}

static kn_status add_column(kn_table *table, kn_number_group *group, size_t column,
                            const size_t *widths) {
    const char *name = table->columns.items[column];
    if (!KN_PUSH(group->columns, column)) return KN_ERROR_MEMORY;
    if (!widths || widths[column] == 1) return kn_strings_add_copy(&group->names, name);
    for (size_t i = 0; i < widths[column]; i++) {
        kn_text element = {0};
        kn_text_append(&element, "%s[%zu]", name, i);
        const kn_status status =
            element.failed ? KN_ERROR_MEMORY : kn_strings_add_copy(&group->names, element.data);
        kn_text_free(&element);
        KN_TRY(status);
    }
    return KN_OK;
}

/* Marks the named columns, and adds them to `group` if there is one. */
static kn_status claim(kn_table *table, kn_names names, kn_number_group *group,
                       const size_t *widths, bool *claimed) {
    for (int64_t i = 0; i < names.count; i++) {
        size_t column = 0;
        KN_TRY(find_column(table, names.items[i], &column));
        claimed[column] = true;
        if (group) KN_TRY(add_column(table, group, column, widths));
    }
    return KN_OK;
}

static kn_status choose(kn_table *table, const size_t *widths, bool *claimed) {
    const kn_table_options *options = &table->options;
    kn_number_group *features = &table->groups[KN_FEATURES];
    KN_TRY(claim(table, options->targets, &table->groups[KN_TARGETS], widths, claimed));
    KN_TRY(claim(table, options->features, features, widths, claimed));
    KN_TRY(claim(table, options->ignore, NULL, widths, claimed));
    if (options->label) {
        KN_TRY(find_column(table, options->label, &table->label_column));
        claimed[table->label_column] = true;
    }
    for (size_t i = 0; options->features.count == 0 && i < table->columns.count; i++) {
        if (!claimed[i] && table->columns.items[i][0])
            KN_TRY(add_column(table, features, i, widths));
    }
    return KN_OK;
}

kn_status kn_table_choose_columns(kn_table *table, const size_t *widths) {
    bool *claimed = kn_alloc(table->columns.count, sizeof *claimed);
    const kn_status status = claimed ? choose(table, widths, claimed) : KN_ERROR_MEMORY;
    kn_free(claimed);
    return status;
}

kn_status kn_table_fail(const kn_table *table, size_t column, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kn_vfail(KN_ERROR_FORMAT, format, arguments);
    va_end(arguments);
    return kn_fail(KN_ERROR_FORMAT, "%s, line %" PRId64 ", column \"%s\": %s", table->path,
                   table->line, KN_EXCERPT(table->columns.items[column]), kn_error_message());
}

kn_status kn_table_add_value(kn_table *table, int group, size_t column, double value) {
    if (isnan(value) && !table->options.allow_missing) {
        return kn_table_fail(table, column, "the value is missing");
    }
    if (fabs(value) > FLT_MAX)
        return kn_table_fail(table, column, "the value is too large for f32");
    return KN_PUSH(table->groups[group].values, (float)value) ? KN_OK : KN_ERROR_MEMORY;
}

/* The length of the sign and the digits that `text` starts with; 0 if there is no digit. */
static size_t integer_length(const char *text) {
    const size_t sign = text[0] == '-', digits = strspn(text + sign, DIGITS);
    return digits ? sign + digits : 0;
}

kn_status kn_table_add_label(kn_table *table, const char *text) {
    if (!text[0]) return kn_table_fail(table, table->label_column, "the label is missing");
    char *copy = kn_copy_string(text);
    if (!copy ||
        !KN_PUSH(table->labels, (kn_table_label){copy, table->labels.count, table->line})) {
        kn_free(copy);
        return KN_ERROR_MEMORY;
    }
    /* 3.0 is class 3: programs write whole numbers both ways. */
    char *point = copy + integer_length(copy);
    if (point > copy && point[0] == '.' && !point[1 + strspn(point + 1, "0")]) *point = '\0';
    return KN_OK;
}

static bool is_integer(const char *text) {
    return !text[integer_length(text)];
}

/* Whole numbers by value, then everything else by its bytes. */
static int compare_labels(const void *first, const void *second) {
    const char *a = ((const kn_table_label *)first)->text;
    const char *b = ((const kn_table_label *)second)->text;
    if (is_integer(a) != is_integer(b)) return is_integer(a) ? -1 : 1;
    if (is_integer(a)) {
        const long long x = strtoll(a, NULL, 10), y = strtoll(b, NULL, 10);
        if (x != y) return x < y ? -1 : 1;
    }
    return strcmp(a, b);
}

static kn_status number_labels(kn_table *table, int64_t *numbers, kn_string_list *found) {
    const kn_names given = table->options.classes;
    qsort(table->labels.items, table->rows, sizeof *table->labels.items, compare_labels);
    int64_t number = -1;
    for (size_t i = 0; i < table->rows; i++) {
        const kn_table_label *label = &table->labels.items[i];
        if (i == 0 || strcmp(label->text, label[-1].text) != 0) {
            KN_TRY(kn_strings_add_copy(found, label->text));
            number = given.count ? kn_names_find(given, label->text) : number + 1;
        }
        if (number < 0) {
            table->line = label->line;
            return kn_table_fail(table, table->label_column, "\"%s\" is none of the classes %s",
                                 KN_EXCERPT(label->text), KN_NAMES_TEXT(given));
        }
        numbers[label->row] = number;
    }
    return KN_OK;
}

static kn_dataset *make_dataset(kn_table *table, int64_t *labels, kn_names classes) {
    static const char *const group_names[KN_NUMBER_GROUPS] = {"features", "target"};
    kn_field fields[KN_NUMBER_GROUPS + 1];
    void *arrays[KN_NUMBER_GROUPS + 1];
    int count = 0;
    for (int i = 0; i < KN_NUMBER_GROUPS; i++) {
        const kn_names names = kn_names_of(&table->groups[i].names);
        if (names.count == 0) continue;
        fields[count] =
            (kn_field){group_names[i], KN_F32, KN_SHAPE(names.count), names.items, names.count};
        arrays[count++] = table->groups[i].values.items;
        table->groups[i].values.items = NULL;
    }
    if (labels) {
        fields[count] = (kn_field){"label", KN_I64, KN_SCALAR_SHAPE, classes.items, classes.count};
        arrays[count++] = labels;
    }
    return kn_dataset_adopt(table->path, (int64_t)table->rows, fields, count, arrays);
}

static kn_dataset *build(kn_table *table) {
    if (table->rows == 0) {
        kn_fail(KN_ERROR_FORMAT, "%s: has no rows of data", table->path);
        return NULL;
    }
    if (!table->options.label) return make_dataset(table, NULL, (kn_names){0});
    kn_dataset *dataset = NULL;
    kn_string_list found = {0};
    int64_t *labels = kn_alloc(table->rows, sizeof *labels);
    if (labels && number_labels(table, labels, &found) == KN_OK) {
        const kn_names given = table->options.classes;
        dataset = make_dataset(table, labels, given.count ? given : kn_names_of(&found));
    } else {
        kn_free(labels);
    }
    kn_strings_free(&found);
    return dataset;
}

kn_dataset *kn_table_finish(kn_table *table, kn_status status) {
    kn_dataset *dataset = status == KN_OK ? build(table) : NULL;
    for (int i = 0; i < KN_NUMBER_GROUPS; i++) {
        kn_free(table->groups[i].columns.items);
        kn_free(table->groups[i].values.items);
        kn_strings_free(&table->groups[i].names);
    }
    for (size_t i = 0; i < table->labels.count; i++) kn_free(table->labels.items[i].text);
    kn_free(table->labels.items);
    kn_strings_free(&table->columns);
    return dataset;
}
