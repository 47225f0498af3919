/* Collects the rows of a table, from CSV or JSON lines, into a data set. */
#ifndef KILN_DATA_TABLE_H
#define KILN_DATA_TABLE_H

#include "data/names.h"

/* The two fields that hold numbers. */
enum { KN_FEATURES, KN_TARGETS, KN_NUMBER_GROUPS };

typedef struct kn_number_group {
    KN_VECTOR(size_t) columns;
    kn_string_list names; /* One for each value of a row. */
    KN_VECTOR(float) values;
} kn_number_group;

typedef struct kn_table_label {
    char *text;
    size_t row;
    int64_t line;
} kn_table_label;

/* A zeroed one with `path` and `options` set is ready for kn_table_choose_columns. */
typedef struct kn_table {
    const char *path;
    kn_table_options options;
    kn_string_list columns; /* "" for one without a name. */
    kn_number_group groups[KN_NUMBER_GROUPS];
    size_t label_column; /* If the options name one. */
    KN_VECTOR(kn_table_label) labels;
    size_t rows;
    int64_t line; /* The one being read, for messages. */
} kn_table;

kn_status kn_table_check_options(const kn_table_options *options);

/* How many of the columns that the options name are among `columns`. */
int64_t kn_table_count_matches(const kn_table_options *options, kn_names columns);

/* Gives each of `columns` its role. `widths` holds the values in each; NULL means one. */
kn_status kn_table_choose_columns(kn_table *table, const size_t *widths);

/* A row is the values of each group in the order of its columns, and a label. NaN is "missing". */
kn_status kn_table_add_value(kn_table *table, int group, size_t column, double value);
kn_status kn_table_add_label(kn_table *table, const char *text);

/* KN_ERROR_FORMAT, with the path, the line and the column before the text. */
kn_status kn_table_fail(const kn_table *table, size_t column, const char *format, ...)
    KN_PRINTF(3, 4);

/* The data set, if `status` is KN_OK. Frees the table either way. */
kn_dataset *kn_table_finish(kn_table *table, kn_status status);

#endif
