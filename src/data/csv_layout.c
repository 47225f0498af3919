#include "data/csv_layout.h"

#include "base/error.h"
#include "data/number.h"
#include "data/table.h"
#include "data/text_file.h"

#include <inttypes.h>
#include <string.h>

/* The records that are looked at. */
#define SAMPLE 100

/* The most common number of cells above one, and how many records have it. */
typedef struct agreement {
    int64_t width, records;
} agreement;

static kn_status measure(kn_csv_cursor cursor, kn_csv_record *record, agreement *best) {
    int64_t widths[SAMPLE];
    *best = (agreement){1, 0};
    for (int i = 0; i < SAMPLE && *cursor.at; i++) {
        KN_TRY(kn_csv_next(&cursor, record));
        widths[i] = record->cells.count;
        agreement found = {widths[i], 0};
        for (int j = 0; j <= i; j++) found.records += widths[j] == found.width;
        if (found.width > 1 && found.records >= best->records) *best = found;
    }
    return KN_OK;
}

/* A comma loses a tie, since it is also a decimal mark. */
static kn_status choose_delimiter(kn_csv_cursor *cursor, kn_csv_record *record, int64_t *width) {
    const char given[] = {cursor->delimiter, '\0'};
    const char *candidates = given[0] ? given : "\t;|,";
    if (!given[0]) cursor->delimiter = ',';
    agreement best = {1, 0};
    for (; *candidates; candidates++) {
        agreement found;
        KN_TRY(measure((kn_csv_cursor){cursor->at, cursor->line, *candidates}, record, &found));
        if (found.records <= best.records) continue;
        best = found;
        cursor->delimiter = *candidates;
    }
    *width = best.width;
    return KN_OK;
}

static int64_t count_filled(const kn_csv_record *record) {
    int64_t count = 0;
    for (int64_t i = 0; i < record->used; i++) count += record->cells.items[i][0] != '\0';
    return count;
}

static const char *first_number(const kn_csv_record *record) {
    for (int64_t i = 0; i < record->used; i++) {
        const char *cell = record->cells.items[i];
        double value;
        if (kn_parse_written_number(cell, '.', &value) ||
            kn_parse_written_number(cell, ',', &value)) {
            return cell;
        }
    }
    return NULL;
}

/* The record that holds most of the columns that the options name. A line of export details may
 * hold one too, so of two the wider wins. */
static kn_status find_named_header(kn_csv_cursor *start, const kn_table_options *options,
                                   kn_csv_record *record, bool *found) {
    kn_csv_cursor cursor = *start;
    int64_t best = 0, best_filled = 0;
    for (int i = 0; i < SAMPLE && *cursor.at; i++) {
        const kn_csv_cursor before = cursor;
        KN_TRY(kn_csv_next(&cursor, record));
        const int64_t matches = kn_table_count_matches(options, record->cells);
        const bool wider =
            matches > 0 && count_filled(record) > best_filled && !first_number(record);
        if (matches < best || (matches == best && !wider)) continue;
        best = matches;
        best_filled = count_filled(record);
        *start = before;
    }
    *found = best > 0;
    return KN_OK;
}

/* Without names to go by: the fullest record above the first row that holds a number. */
static kn_status guess_header(const char *path, kn_csv_cursor *start, int64_t width,
                              kn_csv_record *record) {
    kn_csv_cursor cursor = *start;
    int64_t best_filled = 0;
    for (int i = 0; i < SAMPLE && *cursor.at; i++) {
        const kn_csv_cursor before = cursor;
        KN_TRY(kn_csv_next(&cursor, record));
        const int64_t filled = count_filled(record);
        const char *number = first_number(record);
        if (number && (best_filled > 0 || 2 * filled > width) && record->cells.count >= width) {
            if (best_filled > 0) return KN_OK;
            return kn_fail(KN_ERROR_FORMAT,
                           "%s, line %" PRId64 ": \"%s\" looks like data, but no line above names "
                           "the columns; add a header, or set no_header or first_line",
                           path, record->line, KN_EXCERPT(number));
        }
        if (number || 2 * filled < width || filled <= best_filled) continue;
        best_filled = filled;
        *start = before;
    }
    return KN_OK;
}

kn_status kn_csv_find_table(const char *path, const char *text, const kn_csv_options *options,
                            kn_csv_record *record, kn_csv_cursor *start) {
    *start = (kn_csv_cursor){text, 1, options->delimiter};
    /* Excel's hint. */
    if (strncmp(text, "sep=", 4) == 0 && text[4] && strchr(",;\t|", text[4]) && text[5] == '\n') {
        if (!start->delimiter) start->delimiter = text[4];
        kn_csv_skip_line(start);
    }
    while (*start->at && start->line < options->first_line) kn_csv_skip_line(start);
    int64_t width;
    KN_TRY(choose_delimiter(start, record, &width));
    if (options->first_line > 0 || options->no_header) return KN_OK;
    bool found;
    KN_TRY(find_named_header(start, &options->table, record, &found));
    return found ? KN_OK : guess_header(path, start, width, record);
}
