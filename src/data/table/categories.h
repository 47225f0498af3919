/* Turns the text in a table's cells into numbers: truth values, categories and classes. */
#ifndef KILN_DATA_TABLE_CATEGORIES_H
#define KILN_DATA_TABLE_CATEGORIES_H

#include "data/table/table.h"

/* Afterwards the column has a number for each row, or NaN where the options allow that. A column of
 * text gets its `categories`, if it `may_be_category`. */
kn_status kn_table_encode_column(kn_table *table, size_t index, bool may_be_category);

/* Gives the position of each row's label among `classes`, which it fills. */
kn_status kn_table_encode_labels(const kn_table *table, size_t index, int64_t *labels,
                                 kn_string_list *classes);

#endif
