/* Follows RFC 4180's quoting, where "" is a quote and a quoted cell may span lines. Spaces around a
 * cell are trimmed, and blank lines are skipped. */
#include "data/table/csv_scanner.h"

#include "base/error.h"

#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"

static bool is_space(char byte) {
    return byte == ' ' || byte == '\t';
}

/* Spaces as delimiter come in runs, so they too are skipped before a cell. */
static void skip_padding(kn_csv_cursor *cursor, bool before_cell) {
    while (is_space(*cursor->at) &&
           (*cursor->at != cursor->delimiter || (before_cell && *cursor->at == ' '))) {
        cursor->at++;
    }
}

static bool at_cell_end(const kn_csv_cursor *cursor) {
    return !*cursor->at || *cursor->at == '\n' || *cursor->at == cursor->delimiter;
}

static kn_status copy_quoted(kn_csv_cursor *cursor, kn_csv_record *record) {
    for (cursor->at++; *cursor->at != '"' || *++cursor->at == '"'; cursor->at++) {
        if (!*cursor->at) {
            record->fault = "a quote is never closed";
            return KN_OK;
        }
        cursor->line += *cursor->at == '\n';
        if (!KN_PUSH(record->text, *cursor->at)) return KN_ERROR_MEMORY;
    }
    skip_padding(cursor, false);
    if (!at_cell_end(cursor)) {
        record->fault = "text follows a closing quote; inside quotes, write a quote twice";
    }
    return KN_OK;
}

/* Returns the length that is left. */
static size_t trim(char *text, size_t length) {
    size_t first = 0;
    while (first < length) {
        if (is_space(text[first])) {
            first++;
        } else if (is_space(text[length - 1])) {
            length--;
        } else if (length - first >= 2 && memcmp(text + first, NO_BREAK_SPACE, 2) == 0) {
            first += 2;
        } else if (length - first >= 2 && memcmp(text + length - 2, NO_BREAK_SPACE, 2) == 0) {
            length -= 2;
        } else {
            break;
        }
    }
    if (first > 0) memmove(text, text + first, length - first);
    return length - first;
}

static kn_status read_cell(kn_csv_cursor *cursor, kn_csv_record *record) {
    const size_t start = record->text.count;
    skip_padding(cursor, true);
    if (*cursor->at == '"') KN_TRY(copy_quoted(cursor, record));
    const char *plain = cursor->at;
    while (!record->fault && !at_cell_end(cursor)) cursor->at++;
    const size_t count = (size_t)(cursor->at - plain);
    if (!KN_RESERVE(record->text, record->text.count + count + 1)) return KN_ERROR_MEMORY;
    memcpy(record->text.items + record->text.count, plain, count);
    record->text.count += count;
    const size_t length = trim(record->text.items + start, record->text.count - start);
    record->text.items[start + length] = '\0';
    record->text.count = start + length + 1;
    record->cells.count++;
    if (length > 0) record->used = record->cells.count;
    return KN_OK;
}

void kn_csv_skip_line(kn_csv_cursor *cursor) {
    cursor->at += strcspn(cursor->at, "\n");
    if (*cursor->at) cursor->at++;
    cursor->line++;
}

static kn_status read_record(kn_csv_cursor *cursor, kn_csv_record *record) {
    const kn_csv_cursor start = *cursor;
    record->line = cursor->line;
    record->cells.count = 0;
    record->text.count = 0;
    for (;; cursor->at++) {
        KN_TRY(read_cell(cursor, record));
        if (record->fault || *cursor->at != cursor->delimiter) break;
    }
    if (record->fault) {
        *cursor = start;
        record->used = 0;
    }
    const bool is_blank_line = start.at + strspn(start.at, " ") >= cursor->at;
    const bool keeps_empty = record->empty_width > 0 && record->cells.count >= record->empty_width;
    if (record->used == 0 && (is_blank_line || !keeps_empty)) record->cells.count = 0;
    kn_csv_skip_line(cursor);
    return KN_OK;
}

kn_status kn_csv_next(kn_csv_cursor *cursor, kn_csv_record *record) {
    record->used = record->cells.count = 0;
    record->fault = NULL;
    while (*cursor->at && kn_csv_ended(record)) KN_TRY(read_record(cursor, record));
    const int64_t count = record->cells.count;
    if (!KN_RESERVE(record->starts, (size_t)count)) return KN_ERROR_MEMORY;
    const char *cell = record->text.items;
    for (int64_t i = 0; i < count; i++) {
        record->starts.items[i] = cell;
        cell += strlen(cell) + 1;
    }
    record->cells = (kn_names){record->starts.items, count};
    return KN_OK;
}

void kn_csv_record_free(kn_csv_record *record) {
    kn_free(record->text.items);
    kn_free(record->starts.items);
}
