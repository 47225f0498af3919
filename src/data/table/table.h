/* Collects the cells of a table, from CSV or JSON lines, column by column. */
#ifndef KILN_DATA_TABLE_TABLE_H
#define KILN_DATA_TABLE_TABLE_H

#include "data/names.h"

/* A cell that holds text: an index into its column's `words`. */
typedef struct kn_word_cell {
    size_t row, word;
} kn_word_cell;

typedef struct kn_table_column {
    bool is_read;     /* Some field needs its cells. */
    bool is_claimed;  /* It is no feature by default. */
    bool is_category; /* By the options; once it is encoded, also by its cells. */
    bool wants_words; /* Readers give even its numbers as text: they name classes. */
    bool is_encoded;

    size_t width;              /* The numbers in a cell: 1, but for JSON's arrays. */
    KN_VECTOR(double) numbers; /* NaN, or beyond the end, where a row has none. */
    kn_dictionary words;
    KN_VECTOR(kn_word_cell) word_cells;
    kn_string_list categories; /* Once it is encoded; `numbers` then are positions in this. */
} kn_table_column;

/* A zeroed one with `path` and `options` set is empty. */
typedef struct kn_table {
    const char *path;
    kn_table_options options;
    kn_string_list names; /* Of the columns; "" for one without. */
    KN_VECTOR(kn_table_column) columns;
    KN_VECTOR(int64_t) lines; /* Of each finished row. */
    int64_t line;             /* The one being read; 0 for the whole file. */
    bool has_decimal_comma;
} kn_table;

/* What a name in the options refers to: a column, or a part of one, as "city=Oslo" and "v[2]". */
typedef struct kn_column_choice {
    size_t column;
    const char *category; /* Or NULL. */
    int64_t element;      /* Or -1. */
} kn_column_choice;

kn_status kn_table_check_options(const kn_table_options *options);

/* How many of the columns that the options name are among `columns`. */
int64_t kn_table_count_matches(const kn_table_options *options, kn_names columns);

/* Whether each name in the options is a number from 1 to `width`, as with no header. */
bool kn_table_names_only_positions(const kn_table_options *options, int64_t width);

kn_status kn_table_add_column(kn_table *table, const char *name);
kn_status kn_table_find_column(const kn_table *table, const char *name, kn_column_choice *choice);

/* Marks what the options want of each column so far. With `is_complete`, all must be there. */
kn_status kn_table_assign_roles(kn_table *table, bool is_complete);

/* Fills the column with NaN up to `rows` rows. */
kn_status kn_table_pad(kn_table_column *column, size_t rows);

/* Both add to the row being read. A cell that gets nothing is missing. */
static inline kn_status kn_table_add_number(kn_table *table, size_t index, double value) {
    kn_table_column *column = &table->columns.items[index];
    if (column->numbers.count < table->lines.count * column->width &&
        kn_table_pad(column, table->lines.count) != KN_OK) {
        return KN_ERROR_MEMORY;
    }
    return KN_PUSH(column->numbers, value) ? KN_OK : KN_ERROR_MEMORY;
}
kn_status kn_table_add_word(kn_table *table, size_t index, const char *text);
kn_status kn_table_end_row(kn_table *table);

/* KN_ERROR_FORMAT, with the path, the row's line and the column before the text. */
kn_status kn_table_fail(const kn_table *table, size_t row, size_t column, const char *format, ...)
    KN_PRINTF(4, 5);

/* KN_ERROR_FORMAT for the line being read, naming the option that mends it. */
kn_status kn_table_fail_encoding(const kn_table *table);

/* The data set, if `status` is KN_OK. Frees the table either way. */
kn_dataset *kn_table_finish(kn_table *table, kn_status status);
void kn_table_free(kn_table *table);

#endif
