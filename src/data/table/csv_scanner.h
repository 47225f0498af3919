/* Splits CSV text into records and cells. */
#ifndef KILN_DATA_TABLE_CSV_SCANNER_H
#define KILN_DATA_TABLE_CSV_SCANNER_H

#include "data/names.h"

/* A place in text that came from kn_read_text_file. Copy it to come back. */
typedef struct kn_csv_cursor {
    const char *at;
    int64_t line;
    char delimiter;
} kn_csv_cursor;

/* A zeroed one is ready, and it can be reused. */
typedef struct kn_csv_record {
    kn_names cells;    /* Unquoted and trimmed. None at the end of the text. */
    int64_t used;      /* The cells up to the last that is not empty. */
    int64_t line;      /* Where it starts. */
    const char *fault; /* If not NULL, what is wrong with its quotes; then it has no cells. */
    /* Set by the caller: a row of at least so many empty cells is a record. 0: none is. */
    int64_t empty_width;
    KN_VECTOR(char) text;
    KN_VECTOR(const char *) starts;
} kn_csv_record;

/* The next record that is not blank. After a fault the cursor is at the following line.
 * Fails only when memory runs out. */
kn_status kn_csv_next(kn_csv_cursor *cursor, kn_csv_record *record);

void kn_csv_skip_line(kn_csv_cursor *cursor);
void kn_csv_record_free(kn_csv_record *record);

static inline bool kn_csv_ended(const kn_csv_record *record) {
    return record->cells.count == 0 && !record->fault;
}

#endif
