/* Reads the rows of a CSV file into a table, and infers its decimal mark. What could be read in two
 * ways is refused, with the option that settles it. */
#include "base/error.h"
#include "data/formats/text_file.h"
#include "data/table/csv_layout.h"
#include "data/table/number.h"
#include "data/table/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct reader {
    kn_table table;
    kn_csv_options options;
    kn_csv_cursor cursor;
    kn_csv_record record;
    char mark;          /* The decimal mark; 0 if no number shows it. */
    int64_t mark_line;  /* Where a number showed it. */
    kn_csv_cursor last; /* Before the last row that is not empty. */
    size_t last_row;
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
    self->table.line = record->line;
    for (int64_t i = 0; i < record->used; i++) {
        char number[24];
        snprintf(number, sizeof number, "%" PRId64, i + 1);
        KN_TRY(kn_table_add_column(&self->table,
                                   self->options.no_header ? number : record->cells.items[i]));
    }
    if (self->options.no_header) self->cursor = before;
    return kn_table_assign_roles(&self->table, true);
}

static bool holds_numbers(const kn_table_column *column) {
    return column->is_read && !column->wants_words;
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
        const size_t length = strcspn(cursor.at, "\"\n");
        const bool may_show = cursor.at[length] == '"' || memchr(cursor.at, '.', length) ||
                              (cursor.delimiter != ',' && memchr(cursor.at, ',', length));
        if (!may_show) {
            kn_csv_skip_line(&cursor);
            continue;
        }
        KN_TRY(kn_csv_next(&cursor, &self->record));
        if (record->fault) break;
        const size_t count = KN_MIN((size_t)record->used, self->table.columns.count);
        for (size_t i = 0; !self->mark && i < count; i++) {
            if (holds_numbers(&self->table.columns.items[i]))
                self->mark = mark_shown(record->cells.items[i]);
        }
        self->mark_line = record->line;
    }
    self->table.has_decimal_comma = self->mark ? self->mark == ',' : cursor.delimiter == ';';
    return KN_OK;
}

static kn_status refuse_cell(const reader *self, size_t column, const char *fault) {
    return kn_table_fail(&self->table, self->table.lines.count, column, "\"%s\" %s",
                         KN_EXCERPT(self->record.cells.items[column]), fault);
}

static kn_status add_cell(reader *self, size_t column) {
    kn_table *table = &self->table;
    const char *cell = self->record.cells.items[column];
    double value;
    if (table->columns.items[column].wants_words) return kn_table_add_word(table, column, cell);
    if (!kn_parse_written_number(cell, self->mark ? self->mark : '.', &value)) {
        if (!mark_shown(cell) || self->options.decimal_mark)
            return kn_table_add_word(table, column, cell);
        return kn_table_fail(table, table->lines.count, column,
                             "\"%s\" does not fit the decimal mark '%c' of line %" PRId64,
                             KN_EXCERPT(cell), self->mark, self->mark_line);
    }
    /* Semicolons come from places where 1.234 is a thousand and more. */
    if (!self->mark && strpbrk(cell, self->cursor.delimiter == ';' ? ".," : ",")) {
        return refuse_cell(self, column,
                           "may hold a decimal mark or a thousands mark, and no other number shows "
                           "which; set the decimal mark");
    }
    if (table->columns.count == 1 && !self->options.delimiter && strchr(cell, ' ')) {
        return refuse_cell(self, column,
                           "may be one number or several; set the delimiter to a space for "
                           "several, or to a comma for one");
    }
    return kn_table_add_number(table, column, value);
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
    for (size_t column = 0; column < table->columns.count; column++) {
        if (table->columns.items[column].is_read) KN_TRY(add_cell(self, column));
    }
    return kn_table_end_row(table);
}

/* How many numbers above `row` add up to its own; 0 if they do not, or only count 1, 2, 3. */
static size_t count_summands(const kn_table_column *column, size_t row) {
    if (row >= column->numbers.count) return 0;
    const double *values = column->numbers.items;
    double sum = 0;
    size_t count = 0;
    for (size_t i = 0; i < row; i++) {
        if (isnan(values[i]) || values[i] == 0) continue;
        sum += values[i];
        count++;
    }
    if (count < 2 || (row == 2 && values[1] == 2 * values[0])) return 0;
    return fabs(values[row] - sum) < 1e-3 * fabs(sum) ? count : 0;
}

/* A few numbers may add up by chance; less so beside a gap, or a word that no row above has. */
static kn_status check_for_total(reader *self, const char *text) {
    size_t summands = 0;
    for (size_t i = 0; i < self->table.columns.count; i++)
        summands += count_summands(&self->table.columns.items[i], self->last_row);
    if (summands < 3) return KN_OK;
    kn_csv_cursor cursor = self->last;
    KN_TRY(kn_csv_next(&cursor, &self->record));
    bool is_total = summands >= 8;
    for (size_t i = 0; !is_total && i < self->table.columns.count; i++) {
        const char *cell = self->record.cells.items[i], *first = strstr(text, cell);
        is_total = !*cell || (!kn_is_written_number(cell) && first && first >= self->last.at);
    }
    if (!is_total) return KN_OK;
    return fail_at_record(self, "this row totals the rows above it, or seems to; set last_line to "
                                "the line before it, or to its own if it is data");
}

static kn_status read_rows(reader *self, const char *text) {
    const kn_table_options *options = &self->table.options;
    const int64_t last_line = self->options.last_line;
    /* Where a label is needed, a row of bare separators can only be padding. */
    if (options->allow_missing && !options->label)
        self->record.empty_width = (int64_t)self->table.columns.count;
    for (;;) {
        const kn_csv_cursor before = self->cursor;
        KN_TRY(kn_csv_next(&self->cursor, &self->record));
        if (kn_csv_ended(&self->record) || (last_line && self->record.line > last_line)) break;
        if (self->record.used > 0) {
            self->last = before;
            self->last_row = self->table.lines.count;
        }
        KN_TRY(add_row(self));
    }
    return last_line ? KN_OK : check_for_total(self, text);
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
    if (options->first_line < 0 || options->last_line < 0) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_dataset_csv: first_line or last_line is negative");
    }
    return kn_table_check_options(&options->table);
}

static kn_status read_csv(reader *self, kn_bytes *text) {
    const char *path = self->table.path;
    KN_TRY(check_options(&self->options));
    KN_TRY(kn_read_text_file(path, self->options.table.encoding, text));
    KN_TRY(kn_csv_find_table(path, text->data, &self->options, &self->record, &self->cursor));
    KN_TRY(read_header(self));
    KN_TRY(find_decimal_mark(self));
    return read_rows(self, text->data);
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
