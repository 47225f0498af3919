/* The rows of a CSV file as a table. What could be read two ways is refused. */
#include "base/error.h"
#include "data/csv_layout.h"
#include "data/number.h"
#include "data/table.h"
#include "data/text_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct reader {
    kn_table table;
    kn_csv_options options;
    kn_csv_cursor cursor;
    kn_csv_record record;
    char mark;         /* The decimal mark; 0 if no number shows it. */
    int64_t mark_line; /* Where a number showed it. */
    bool says_total;   /* The latest row does. */
} reader;

static kn_status fail_at_record(const reader *self, const char *cause) {
    return kn_fail(KN_ERROR_FORMAT, "%s, line %" PRId64 ": %s", self->table.path, self->record.line,
                   cause);
}

static kn_status read_header(reader *self) {
    const kn_csv_record *record = &self->record;
    const kn_csv_cursor before = self->cursor;
    KN_TRY(kn_csv_next(&self->cursor, &self->record));
    if (record->fault) return fail_at_record(self, record->fault);
    if (kn_csv_ended(record)) return kn_fail(KN_ERROR_FORMAT, "%s: is empty", self->table.path);
    for (int64_t i = 0; i < record->used; i++) {
        char number[24];
        snprintf(number, sizeof number, "%" PRId64, i + 1);
        KN_TRY(kn_strings_add_copy(&self->table.columns,
                                   self->options.no_header ? number : record->cells.items[i]));
    }
    if (self->options.no_header) self->cursor = before;
    self->table.line = record->line;
    return kn_table_choose_columns(&self->table, NULL);
}

/* The mark with which alone the cell is a number, or 0. */
static char mark_shown(const char *cell) {
    if (!strpbrk(cell, ".,")) return 0;
    double value;
    const bool with_point = kn_parse_written_number(cell, '.', &value);
    if (with_point == kn_parse_written_number(cell, ',', &value)) return 0;
    return with_point ? '.' : ',';
}

static kn_status find_decimal_mark(reader *self) {
    kn_csv_cursor cursor = self->cursor;
    const kn_csv_record *record = &self->record;
    self->mark = self->options.decimal_mark;
    while (!self->mark && *cursor.at) {
        KN_TRY(kn_csv_next(&cursor, &self->record));
        if (record->fault) break;
        for (int g = 0; g < KN_NUMBER_GROUPS; g++) {
            const kn_number_group *group = &self->table.groups[g];
            for (size_t i = 0; !self->mark && i < group->columns.count; i++) {
                const size_t column = group->columns.items[i];
                if (column < (size_t)record->used)
                    self->mark = mark_shown(record->cells.items[column]);
            }
        }
        self->mark_line = record->line;
    }
    return KN_OK;
}

static kn_status parse_word(const reader *self, size_t column, const char *cell, double *value) {
    static const char *const missing[] = {"", "na", "n/a", "#n/a", "nan", "null", "?", NULL};
    static const char *const truths[] = {"true", "false", NULL};
    if (kn_is_one_of(cell, missing) || kn_is_one_of(cell, truths)) {
        *value = kn_is_one_of(cell, missing) ? (double)NAN : kn_equal_ignoring_case(cell, "true");
        return KN_OK;
    }
    if (mark_shown(cell) && !self->options.decimal_mark) {
        return kn_table_fail(&self->table, column,
                             "\"%s\" does not fit the decimal mark '%c' of line %" PRId64,
                             KN_EXCERPT(cell), self->mark, self->mark_line);
    }
    return kn_table_fail(&self->table, column, "\"%s\" is not a number%s", KN_EXCERPT(cell),
                         self->table.rows == 0 ? "; correct the line, or ignore the column" : "");
}

static kn_status parse_cell(const reader *self, size_t column, double *value) {
    const char *cell = self->record.cells.items[column];
    if (!kn_parse_written_number(cell, self->mark ? self->mark : '.', value)) {
        return parse_word(self, column, cell, value);
    }
    /* Semicolons come from places where 1.234 is a thousand and more. */
    if (self->mark || !strpbrk(cell, self->cursor.delimiter == ';' ? ".," : ",")) return KN_OK;
    return kn_table_fail(&self->table, column,
                         "\"%s\" may hold a decimal mark or a thousands mark, and no other number "
                         "shows which; set the decimal mark",
                         KN_EXCERPT(cell));
}

static bool says_total(const kn_csv_record *record) {
    static const char *const words[] = {"total",  "totals", "total:", "grand total",
                                        "sum",    "summe",  "gesamt", "totale",
                                        "totaal", "somme",  "suma",   NULL};
    for (int64_t i = 0; i < record->used; i++) {
        if (kn_is_one_of(record->cells.items[i], words)) return true;
    }
    return false;
}

static kn_status add_row(reader *self) {
    kn_table *table = &self->table;
    const kn_csv_record *record = &self->record;
    const int64_t width = (int64_t)table->columns.count;
    if (record->fault) return fail_at_record(self, record->fault);
    if (record->cells.count < width || record->used > width) {
        return kn_fail(KN_ERROR_FORMAT,
                       "%s, line %" PRId64 ": the table has %" PRId64 " columns, but the row that "
                       "starts with \"%s\" has %" PRId64,
                       table->path, record->line, width, KN_EXCERPT(record->cells.items[0]),
                       record->used > width ? record->used : record->cells.count);
    }
    table->line = record->line;
    for (int group = 0; group < KN_NUMBER_GROUPS; group++) {
        for (size_t i = 0; i < table->groups[group].columns.count; i++) {
            const size_t column = table->groups[group].columns.items[i];
            double value = 0;
            KN_TRY(parse_cell(self, column, &value));
            KN_TRY(kn_table_add_value(table, group, column, value));
        }
    }
    table->rows++;
    self->says_total = says_total(record);
    if (!table->options.label) return KN_OK;
    return kn_table_add_label(table, record->cells.items[table->label_column]);
}

/* Whether the last value of some column is the sum of those above it. */
static bool ends_with_a_sum(const kn_table *table) {
    for (const kn_number_group *g = table->groups; g < table->groups + KN_NUMBER_GROUPS; g++) {
        const size_t width = g->columns.count;
        for (size_t i = 0; i < width; i++) {
            double sum = 0;
            for (size_t row = 0; row + 1 < table->rows; row++) {
                const float value = g->values.items[row * width + i];
                if (!isnan(value)) sum += value;
            }
            const double last = g->values.items[(table->rows - 1) * width + i];
            if (fabs(last - sum) < 1e-3 * fabs(sum)) return true;
        }
    }
    return false;
}

static kn_status read_rows(reader *self) {
    for (;;) {
        KN_TRY(kn_csv_next(&self->cursor, &self->record));
        if (kn_csv_ended(&self->record)) break;
        KN_TRY(add_row(self));
    }
    if (!self->says_total || !ends_with_a_sum(&self->table)) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT,
                   "%s, line %" PRId64 ": this row totals the rows above it; remove it",
                   self->table.path, self->table.line);
}

static kn_status check_options(const kn_csv_options *options) {
    const char delimiter = options->delimiter, mark = options->decimal_mark;
    if (delimiter == '"' || delimiter == '\n' || delimiter == '\r' ||
        (unsigned char)delimiter > 127) {
        return kn_fail(KN_ERROR_ARGUMENT,
                       "kn_dataset_csv: the delimiter must be ASCII, and no quote or line end");
    }
    if (mark && mark != '.' && mark != ',') {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_dataset_csv: the decimal mark must be '.' or ','");
    }
    if (options->first_line < 0) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_dataset_csv: first_line is negative");
    }
    return kn_table_check_options(&options->table);
}

static kn_status read_csv(reader *self, kn_bytes *text) {
    const char *path = self->table.path;
    KN_TRY(check_options(&self->options));
    KN_TRY(kn_read_text_file(path, text));
    KN_TRY(kn_ensure_utf8(path, text));
    KN_TRY(kn_csv_find_table(path, text->data, &self->options, &self->record, &self->cursor));
    KN_TRY(read_header(self));
    KN_TRY(find_decimal_mark(self));
    return read_rows(self);
}

kn_dataset *kn_dataset_csv(const char *path, const kn_csv_options *options) {
    reader self = {.table.path = path};
    if (options) self.options = *options;
    self.table.options = self.options.table;
    kn_bytes text = {0};
    const kn_status status = read_csv(&self, &text);
    kn_free(text.data);
    kn_csv_record_free(&self.record);
    return kn_table_finish(&self.table, status);
}
