/* A table with one JSON object on each line. */
#include "base/error.h"
#include "data/table.h"
#include "data/text_file.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct reader {
    kn_table table;
    size_t *widths; /* Of each column; NULL before the first line. */
} reader;

static const char *kind_of(const json_t *value) {
    if (json_is_string(value)) return "a string";
    return json_is_object(value) ? "an object" : "an array";
}

/* Jansson bounds the depth of nested arrays. */
static size_t width_of(const json_t *value) {
    if (!json_is_array(value)) return 1;
    size_t width = 0;
    for (size_t i = 0; i < json_array_size(value); i++) width += width_of(json_array_get(value, i));
    return width;
}

static kn_status learn_columns(reader *self, json_t *row) {
    kn_string_list *columns = &self->table.columns;
    self->widths = kn_alloc(json_object_size(row), sizeof *self->widths);
    if (!self->widths) return KN_ERROR_MEMORY;
    for (void *at = json_object_iter(row); at; at = json_object_iter_next(row, at)) {
        self->widths[columns->count] = width_of(json_object_iter_value(at));
        KN_TRY(kn_strings_add_copy(columns, json_object_iter_key(at)));
    }
    return kn_table_choose_columns(&self->table, self->widths);
}

static kn_status add_numbers(kn_table *table, int group, size_t column, const json_t *value) {
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            KN_TRY(add_numbers(table, group, column, json_array_get(value, i)));
        }
        return KN_OK;
    }
    if (json_is_null(value)) return kn_table_add_value(table, group, column, NAN);
    if (json_is_boolean(value))
        return kn_table_add_value(table, group, column, json_is_true(value));
    if (json_is_number(value)) {
        return kn_table_add_value(table, group, column, json_number_value(value));
    }
    return kn_table_fail(table, column, "%s is not a number", kind_of(value));
}

static kn_status add_cell(reader *self, int group, size_t column, const json_t *row) {
    kn_table *table = &self->table;
    const json_t *value = json_object_get(row, table->columns.items[column]);
    const size_t width = self->widths[column];
    if (!value || json_is_null(value)) {
        for (size_t i = 0; i < width; i++) KN_TRY(kn_table_add_value(table, group, column, NAN));
        return KN_OK;
    }
    if (width_of(value) == width) return add_numbers(table, group, column, value);
    return kn_table_fail(table, column, "has %zu values, but the first line has %zu",
                         width_of(value), width);
}

static kn_status add_label(kn_table *table, const json_t *row) {
    const json_t *value = json_object_get(row, table->columns.items[table->label_column]);
    if (!value || json_is_null(value)) return kn_table_add_label(table, "");
    if (json_is_string(value)) return kn_table_add_label(table, json_string_value(value));
    if (json_is_boolean(value)) {
        return kn_table_add_label(table, json_is_true(value) ? "true" : "false");
    }
    const double number = json_number_value(value);
    if (!json_is_number(value) || number != trunc(number) || fabs(number) >= 0x1p53) {
        return kn_table_fail(table, table->label_column,
                             "a label must be a string, a boolean or a whole number below 2^53");
    }
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, (int64_t)number);
    return kn_table_add_label(table, text);
}

static kn_status add_row(reader *self, json_t *row) {
    kn_table *table = &self->table;
    if (!json_is_object(row)) {
        return kn_fail(KN_ERROR_FORMAT, "%s, line %" PRId64 ": each line must be a JSON object",
                       table->path, table->line);
    }
    if (!self->widths) KN_TRY(learn_columns(self, row));
    for (int group = 0; group < KN_NUMBER_GROUPS; group++) {
        for (size_t i = 0; i < table->groups[group].columns.count; i++) {
            KN_TRY(add_cell(self, group, table->groups[group].columns.items[i], row));
        }
    }
    table->rows++;
    return table->options.label ? add_label(table, row) : KN_OK;
}

static kn_status add_line(reader *self, const char *line, size_t length) {
    if (strspn(line, " \t") == length) return KN_OK;
    json_error_t error;
    json_t *row =
        json_loadb(line, length, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
    if (!row) {
        return kn_fail(KN_ERROR_FORMAT, "%s, line %" PRId64 ": not one whole JSON object: %s",
                       self->table.path, self->table.line, KN_EXCERPT(error.text));
    }
    const kn_status status = add_row(self, row);
    json_decref(row);
    return status;
}

kn_dataset *kn_dataset_json_lines(const char *path, const kn_table_options *options) {
    reader self = {.table.path = path};
    if (options) self.table.options = *options;
    kn_bytes text = {0};
    kn_status status = kn_table_check_options(&self.table.options);
    if (status == KN_OK) status = kn_read_text_file(path, &text);
    for (size_t start = 0, length = 0; status == KN_OK && start < text.size; start += length + 1) {
        self.table.line++;
        length = strcspn(text.data + start, "\n");
        status = add_line(&self, text.data + start, length);
    }
    kn_free(text.data);
    kn_free(self.widths);
    return kn_table_finish(&self.table, status);
}
