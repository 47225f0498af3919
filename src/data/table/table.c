/* The columns of a table, their roles and their cells. fields.c makes a data set of them. */
#include "data/table/table.h"

#include "base/error.h"
#include "data/formats/text_file.h"
#include "io/utf8.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

typedef enum role { TARGETS, FEATURES, IGNORED, LABEL, CATEGORIES, ROLE_COUNT } role;

static kn_names names_for(const kn_table_options *options, role which) {
    const kn_names lists[ROLE_COUNT] = {options->targets,
                                        options->features,
                                        options->ignore,
                                        {&options->label, options->label ? 1 : 0},
                                        options->categories};
    return lists[which];
}

kn_status kn_table_check_options(const kn_table_options *options) {
    KN_TRY(kn_check_names(options->features, "features"));
    KN_TRY(kn_check_names(options->targets, "targets"));
    KN_TRY(kn_check_names(options->classes, "classes"));
    KN_TRY(kn_check_names(options->categories, "categories"));
    KN_TRY(kn_check_names(options->ignore, "ignore"));
    if (options->dtype == KN_DTYPE_DEFAULT || options->dtype == KN_F32 || options->dtype == KN_F64)
        return KN_OK;
    return kn_fail(KN_ERROR_TYPE, "the option dtype of a table must be f32 or f64");
}

/* The number of columns named by the first `length` bytes of `name`, and the last of them. Exact
 * matches hide those in another case. */
static int64_t match(kn_names columns, const char *name, size_t length, size_t *column) {
    int64_t exact = 0, loose = 0;
    for (int64_t i = 0; i < columns.count; i++) {
        const char *each = columns.items[i];
        if (!kn_starts_ignoring_case(each, name, length) || each[length]) continue;
        const bool is_exact = memcmp(each, name, length) == 0;
        if (is_exact || exact == 0) *column = (size_t)i;
        exact += is_exact;
        loose++;
    }
    return exact ? exact : loose;
}

static int64_t choose(kn_names columns, const char *name, kn_column_choice *choice) {
    *choice = (kn_column_choice){.element = -1};
    int64_t count = match(columns, name, strlen(name), &choice->column);
    for (const char *at = name; count == 0 && *at; at++) {
        const size_t digits = *at == '[' ? strspn(at + 1, DIGITS) : 0;
        if (*at != '=' && (digits == 0 || strcmp(at + 1 + digits, "]") != 0)) continue;
        count = match(columns, name, (size_t)(at - name), &choice->column);
        if (count > 0 && *at == '=') choice->category = at + 1;
        if (count > 0 && *at == '[') choice->element = strtoll(at + 1, NULL, 10);
    }
    return count;
}

int64_t kn_table_count_matches(const kn_table_options *options, kn_names columns) {
    int64_t count = 0;
    for (role which = 0; which < ROLE_COUNT; which++) {
        const kn_names names = names_for(options, which);
        for (int64_t i = 0; i < names.count; i++)
            count += choose(columns, names.items[i], &(kn_column_choice){0}) > 0;
    }
    return count;
}

bool kn_table_names_only_positions(const kn_table_options *options, int64_t width) {
    for (role which = 0; which < ROLE_COUNT; which++) {
        const kn_names names = names_for(options, which);
        for (int64_t i = 0; i < names.count; i++) {
            char *end;
            const long long position = strtoll(names.items[i], &end, 10);
            if (*end || position < 1 || position > width) return false;
        }
    }
    return true;
}

kn_status kn_table_fail_encoding(const kn_table *table) {
    return kn_fail(KN_ERROR_FORMAT,
                   "%s, line %" PRId64 ": is not UTF-8; set the option encoding to that of the "
                   "file, such as \"CP1252\" or \"CP932\", or save it as UTF-8",
                   table->path, table->line);
}

kn_status kn_table_add_column(kn_table *table, const char *name) {
    if (!kn_is_utf8(name)) return kn_table_fail_encoding(table);
    KN_TRY(kn_strings_add_copy(&table->names, name));
    return KN_PUSH(table->columns, (kn_table_column){.width = 1}) ? KN_OK : KN_ERROR_MEMORY;
}

static kn_status fail_to_find(const kn_table *table, const char *name, int64_t count) {
    const kn_names columns = kn_names_of(&table->names);
    kn_fail(KN_ERROR_FORMAT, "%s column is named \"%s\"; there are %s",
            count > 1 ? "more than one" : "no", KN_EXCERPT(name), KN_NAMES_TEXT(columns));
    if (table->line == 0)
        return kn_fail(KN_ERROR_FORMAT, "%s: %s", table->path, kn_error_message());
    return kn_fail(KN_ERROR_FORMAT, "%s, line %" PRId64 ": %s", table->path, table->line,
                   kn_error_message());
}

kn_status kn_table_find_column(const kn_table *table, const char *name, kn_column_choice *choice) {
    const int64_t count = choose(kn_names_of(&table->names), name, choice);
    return count == 1 ? KN_OK : fail_to_find(table, name, count);
}

static kn_status assign_role(kn_table *table, role which, const char *name, bool must_exist) {
    kn_column_choice choice;
    int64_t count = choose(kn_names_of(&table->names), name, &choice);
    const bool is_part = choice.category || choice.element >= 0;
    if (is_part && which != FEATURES && which != TARGETS) count = 0;
    if (count != 1) return must_exist ? fail_to_find(table, name, count) : KN_OK;
    kn_table_column *column = &table->columns.items[choice.column];
    column->is_claimed |= which != CATEGORIES;
    column->is_read |= which != CATEGORIES && which != IGNORED;
    column->is_category |= which == CATEGORIES || choice.category;
    column->wants_words |= which == LABEL || column->is_category;
    return KN_OK;
}

kn_status kn_table_assign_roles(kn_table *table, bool is_complete) {
    for (role which = 0; which < ROLE_COUNT; which++) {
        const kn_names names = names_for(&table->options, which);
        for (int64_t i = 0; i < names.count; i++)
            KN_TRY(assign_role(table, which, names.items[i], is_complete));
    }
    for (size_t i = 0; i < table->columns.count; i++) {
        kn_table_column *column = &table->columns.items[i];
        column->is_claimed |= table->options.features.count > 0 || !table->names.items[i][0];
        column->is_read |= !column->is_claimed;
    }
    return KN_OK;
}

kn_status kn_table_pad(kn_table_column *column, size_t rows) {
    if (!KN_RESERVE(column->numbers, rows * column->width)) return KN_ERROR_MEMORY;
    while (column->numbers.count < rows * column->width)
        column->numbers.items[column->numbers.count++] = NAN;
    return KN_OK;
}

kn_status kn_table_add_word(kn_table *table, size_t index, const char *text) {
    kn_table_column *column = &table->columns.items[index];
    const size_t known = column->words.names.count;
    kn_word_cell cell = {.row = table->lines.count};
    KN_TRY(kn_dictionary_add(&column->words, text, &cell.word));
    if (cell.word == known && !kn_is_utf8(text)) return kn_table_fail_encoding(table);
    return KN_PUSH(column->word_cells, cell) ? KN_OK : KN_ERROR_MEMORY;
}

kn_status kn_table_end_row(kn_table *table) {
    return KN_PUSH(table->lines, table->line) ? KN_OK : KN_ERROR_MEMORY;
}

kn_status kn_table_fail(const kn_table *table, size_t row, size_t column, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kn_vfail(KN_ERROR_FORMAT, format, arguments);
    va_end(arguments);
    return kn_fail(KN_ERROR_FORMAT, "%s, line %" PRId64 ", column \"%s\": %s", table->path,
                   row < table->lines.count ? table->lines.items[row] : table->line,
                   KN_EXCERPT(table->names.items[column]), kn_error_message());
}

void kn_table_free(kn_table *table) {
    for (size_t i = 0; i < table->columns.count; i++) {
        kn_table_column *column = &table->columns.items[i];
        kn_free(column->numbers.items);
        kn_dictionary_free(&column->words);
        kn_free(column->word_cells.items);
        kn_strings_free(&column->categories);
    }
    kn_free(table->columns.items);
    kn_free(table->lines.items);
    kn_strings_free(&table->names);
}
