/* Reads JSON Lines into a table: each line is an object, and each key a column. */
#include "base/error.h"
#include "data/formats/text_file.h"
#include "data/table/table.h"
#include "io/json_fault.h"
#include "io/number_text.h"
#include "io/utf8.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct json_reader {
    kn_table table;
    kn_dictionary keys;      /* In the order of the columns. */
    char *mended;            /* The line, if it had to be made JSON. */
    KN_VECTOR(size_t) cells; /* The column of each key of the line. */
} json_reader;

/* Jansson bounds the depth of nested arrays. */
static size_t width_of(const json_t *value) {
    if (!json_is_array(value)) return 1;
    size_t width = 0;
    for (size_t i = 0; i < json_array_size(value); i++) width += width_of(json_array_get(value, i));
    return width;
}

static kn_status add_numbers(kn_table *table, size_t column, const json_t *value) {
    if (json_is_number(value)) return kn_table_add_number(table, column, json_number_value(value));
    if (json_is_null(value)) return kn_table_add_number(table, column, NAN);
    if (json_is_boolean(value)) return kn_table_add_number(table, column, json_is_true(value));
    if (!json_is_array(value)) {
        return kn_table_fail(table, table->lines.count, column,
                             "%s is not a number; list the column in the option ignore",
                             json_is_string(value) ? "a string" : "an object");
    }
    for (size_t i = 0, count = json_array_size(value); i < count; i++)
        KN_TRY(add_numbers(table, column, json_array_get(value, i)));
    return KN_OK;
}

static kn_status add_number_as_word(kn_table *table, size_t column, const json_t *value) {
    if (!json_is_number(value) || fabs(json_number_value(value)) >= 0x1p53) {
        return kn_table_fail(table, table->lines.count, column,
                             "a label or category must be a string, a boolean or a number below "
                             "2^53");
    }
    char text[KN_NUMBER_CAPACITY];
    const double number = json_number_value(value);
    if (number == trunc(number)) {
        snprintf(text, sizeof text, "%" PRId64, (int64_t)number);
    } else {
        kn_write_number(number, false, text);
    }
    return kn_table_add_word(table, column, text);
}

static kn_status add_value(kn_table *table, size_t index, const json_t *value) {
    if (json_is_string(value)) return kn_table_add_word(table, index, json_string_value(value));
    if (json_is_boolean(value))
        return kn_table_add_word(table, index, json_is_true(value) ? "true" : "false");
    return table->columns.items[index].wants_words ? add_number_as_word(table, index, value)
                                                   : add_numbers(table, index, value);
}

static kn_status add_cell(kn_table *table, size_t index, const json_t *value) {
    kn_table_column *column = &table->columns.items[index];
    if (!column->is_read || json_is_null(value)) return KN_OK;
    if (column->numbers.count == 0 && column->word_cells.count == 0 && column->width == 1)
        column->width = width_of(value);
    const bool is_array = json_is_array(value);
    if (is_array) KN_TRY(kn_table_pad(column, table->lines.count));
    const size_t before = column->numbers.count;
    KN_TRY(add_value(table, index, value));
    const size_t width = is_array ? column->numbers.count - before : 1;
    if (width == column->width) return KN_OK;
    return kn_table_fail(table, table->lines.count, index,
                         "has %zu values, but an earlier line has %zu", width, column->width);
}

static kn_status find_columns(json_reader *self, json_t *row) {
    kn_table *table = &self->table;
    const size_t known = table->columns.count;
    self->cells.count = 0;
    for (void *at = json_object_iter(row); at; at = json_object_iter_next(row, at)) {
        const char *key = json_object_iter_key(at);
        /* Most lines have their keys in the order of the columns. */
        size_t column = self->cells.count;
        if (column >= known || strcmp(table->names.items[column], key) != 0)
            KN_TRY(kn_dictionary_add(&self->keys, key, &column));
        if (column == table->columns.count) KN_TRY(kn_table_add_column(table, key));
        if (!KN_PUSH(self->cells, column)) return KN_ERROR_MEMORY;
    }
    return table->columns.count > known ? kn_table_assign_roles(table, false) : KN_OK;
}

static kn_status add_row(json_reader *self, json_t *row) {
    kn_table *table = &self->table;
    KN_TRY(find_columns(self, row));
    void *at = json_object_iter(row);
    for (size_t i = 0; i < self->cells.count; i++, at = json_object_iter_next(row, at))
        KN_TRY(add_cell(table, self->cells.items[i], json_object_iter_value(at)));
    return kn_table_end_row(table);
}

/* Python writes NaN and Infinity, which JSON lacks. The first becomes null, and the second a
 * string, which only a column of numbers refuses. */
static kn_status mend_python_numbers(json_reader *self, const char **line) {
    static const char *const swaps[][2] = {
        {"NaN", "null"}, {"Infinity", "\"Infinity\""}, {"-Infinity", "\"-Infinity\""}};
    if (!strstr(*line, "NaN") && !strstr(*line, "Infinity")) return KN_OK;
    kn_free(self->mended);
    char *to = self->mended = kn_alloc(strlen(*line) + 1, 2);
    if (!to) return KN_ERROR_MEMORY;
    bool in_string = false;
    for (const char *from = *line; *from;) {
        size_t swap = in_string ? KN_COUNT_OF(swaps) : 0;
        while (swap < KN_COUNT_OF(swaps) &&
               strncmp(from, swaps[swap][0], strlen(swaps[swap][0])) != 0)
            swap++;
        if (swap < KN_COUNT_OF(swaps)) {
            to = stpcpy(to, swaps[swap][1]);
            from += strlen(swaps[swap][0]);
            continue;
        }
        in_string ^= *from == '"';
        if (*from == '\\' && from[1]) *to++ = *from++;
        *to++ = *from++;
    }
    *to = '\0';
    *line = self->mended;
    return KN_OK;
}

static kn_status add_line(json_reader *self, const char *line) {
    line += strspn(line, " \t");
    if (!*line) return KN_OK;
    if (*line == '[') {
        return kn_fail(KN_ERROR_FORMAT,
                       "%s, line %" PRId64
                       ": each line must be a JSON object, but this starts an array",
                       self->table.path, self->table.line);
    }
    KN_TRY(mend_python_numbers(self, &line));
    json_error_t error;
    json_t *row =
        json_loadb(line, strlen(line), JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
    if (!row && !kn_is_utf8(line)) return kn_table_fail_encoding(&self->table);
    if (!row) {
        return kn_fail(KN_ERROR_FORMAT, "%s, line %" PRId64 ": not one whole JSON object: %s",
                       self->table.path, self->table.line, KN_EXCERPT(kn_json_fault(&error)));
    }
    const kn_status status = add_row(self, row);
    json_decref(row);
    return status;
}

kn_dataset *kn_dataset_json_lines(const char *path, const kn_table_options *options) {
    json_reader self = {.table.path = path};
    if (options) self.table.options = *options;
    kn_bytes text = {0};
    kn_status status = kn_table_check_options(&self.table.options);
    if (status == KN_OK) status = kn_read_text_file(path, self.table.options.encoding, &text);
    for (size_t start = 0, length = 0; status == KN_OK && start < text.size; start += length + 1) {
        self.table.line++;
        length = strcspn(text.data + start, "\n");
        text.data[start + length] = '\0';
        status = add_line(&self, text.data + start);
    }
    kn_free(text.data);
    kn_free(self.mended);
    kn_free(self.cells.items);
    kn_dictionary_free(&self.keys);
    return kn_table_finish(&self.table, status);
}
