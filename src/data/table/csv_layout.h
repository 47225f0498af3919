/* Finds the delimiter of a CSV file, and where its table starts. */
#ifndef KILN_DATA_TABLE_CSV_LAYOUT_H
#define KILN_DATA_TABLE_CSV_LAYOUT_H

#include "data/table/csv_scanner.h"

/* Sets `start` before the header, or before the first row if there is none. `record` is scratch. */
kn_status kn_csv_find_table(const char *path, const char *text, const kn_csv_options *options,
                            kn_csv_record *record, kn_csv_cursor *start);

#endif
