/* Heuristics over the first records: the delimiter is the one that gives most of them the same
 * width, and the header is found by the names in the options or by where the numbers begin. */
#include "data/table/csv_layout.h"

#include "base/error.h"
#include "data/formats/text_file.h"
#include "data/table/number.h"
#include "data/table/table.h"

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
        widths[i] = cursor.delimiter == ' ' ? record->used : record->cells.count;
        agreement found = {widths[i], 0};
        for (int j = 0; j <= i; j++) found.records += widths[j] == found.width;
        if (found.width > 1 && found.records >= best->records) *best = found;
    }
    return KN_OK;
}

static int64_t count_filled(const kn_csv_record *record) {
    int64_t count = 0;
    for (int64_t i = 0; i < record->used; i++) count += record->cells.items[i][0] != '\0';
    return count;
}

/* Its position, or -1. */
static int64_t first_number(const kn_csv_record *record) {
    for (int64_t i = 0; i < record->used; i++) {
        if (kn_is_written_number(record->cells.items[i])) return i;
    }
    return -1;
}

static bool has_number(const kn_csv_record *record) {
    return first_number(record) >= 0;
}

/* Whether some line has several cells between spaces, a number among them, and is not one number.
 */
static kn_status shows_spaces(kn_csv_cursor cursor, kn_csv_record *record, bool *shown) {
    for (int i = 0; i < SAMPLE && *cursor.at && !*shown; i++) {
        kn_csv_cursor spaced = {cursor.at, cursor.line, ' '};
        KN_TRY(kn_csv_next(&spaced, record));
        const bool splits = record->used > 1 && has_number(record);
        KN_TRY(kn_csv_next(&cursor, record));
        *shown = splits && !has_number(record);
    }
    return KN_OK;
}

/* A comma loses a tie, since it is also a decimal mark. Spaces are tried last. */
static kn_status choose_delimiter(kn_csv_cursor *cursor, kn_csv_record *record, int64_t *width) {
    const char given[] = {cursor->delimiter, '\0'};
    if (!given[0]) cursor->delimiter = ',';
    agreement best = {1, 0};
    for (const char *candidate = given[0] ? given : "\t;|, "; *candidate; candidate++) {
        bool is_likely = given[0] || *candidate != ' ';
        if (!is_likely && best.records <= 1) KN_TRY(shows_spaces(*cursor, record, &is_likely));
        agreement found = {1, 0};
        if (is_likely)
            KN_TRY(measure((kn_csv_cursor){cursor->at, cursor->line, *candidate}, record, &found));
        /* A title has spaces too, so one line proves nothing. */
        if (found.records <= best.records || (*candidate == ' ' && !given[0] && found.records < 2))
            continue;
        best = found;
        cursor->delimiter = *candidate;
    }
    *width = best.width;
    return KN_OK;
}

static bool looks_like_data(const kn_csv_record *record, int64_t width) {
    return record->cells.count >= width && 2 * count_filled(record) > width && has_number(record);
}

/* The record that holds most of the columns that the options name. A line of export details may
 * hold one too, so of two the wider wins. Below a row of data, one with numbers is data too. */
static kn_status find_named_header(kn_csv_cursor *start, const kn_table_options *options,
                                   int64_t width, kn_csv_record *record, bool *found) {
    kn_csv_cursor cursor = *start;
    int64_t best = 0, best_filled = 0;
    bool is_below_data = false;
    for (int i = 0; i < SAMPLE && *cursor.at; i++) {
        const kn_csv_cursor before = cursor;
        KN_TRY(kn_csv_next(&cursor, record));
        if (is_below_data && has_number(record)) continue;
        is_below_data |= looks_like_data(record, width);
        const int64_t matches = kn_table_count_matches(options, record->cells);
        const bool wider = matches > 0 && count_filled(record) > best_filled && !has_number(record);
        if (matches < best || (matches == best && !wider)) continue;
        best = matches;
        best_filled = count_filled(record);
        *start = before;
    }
    *found = best > 0;
    return KN_OK;
}

/* Without names to go by: the fullest record above the first row that holds a number. In a table of
 * text alone, the first that reaches its last column. */
static kn_status find_unnamed_header(const char *path, kn_csv_cursor *start, int64_t width,
                                     kn_csv_record *record) {
    kn_csv_cursor cursor = *start, fullest = *start;
    int64_t best_filled = 0, best_used = 0;
    for (int i = 0; i < SAMPLE && *cursor.at; i++) {
        const kn_csv_cursor before = cursor;
        KN_TRY(kn_csv_next(&cursor, record));
        const int64_t filled = count_filled(record);
        const int64_t number = first_number(record);
        if (number >= 0 && best_filled > 0 && record->cells.count >= width) {
            *start = fullest;
            return KN_OK;
        }
        if (looks_like_data(record, width)) {
            return kn_fail(KN_ERROR_FORMAT,
                           "%s, line %" PRId64 ": \"%s\" looks like data, but no line above names "
                           "the columns; add a header, or set no_header or first_line",
                           path, record->line, KN_EXCERPT(record->cells.items[number]));
        }
        if (number >= 0 || 2 * filled < width) continue;
        if (filled > best_filled) fullest = before;
        if (record->used > best_used) *start = before;
        best_filled = KN_MAX(best_filled, filled);
        best_used = KN_MAX(best_used, record->used);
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
    /* A name such as "3" may mean the third column, so a cell that holds it proves no header. */
    bool found = false;
    if (!kn_table_names_only_positions(&options->table, width))
        KN_TRY(find_named_header(start, &options->table, width, record, &found));
    return found ? KN_OK : find_unnamed_header(path, start, width, record);
}
