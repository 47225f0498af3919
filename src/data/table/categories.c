/* Decides what each distinct text of a column means, once all its cells are known: a missing value,
 * a truth value, a category or a class. Text that looks like a mistyped number or an identifier is
 * refused. */
#include "data/table/categories.h"

#include "base/error.h"
#include "data/class_name.h"
#include "data/formats/text_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
/* Text with more distinct values is an identifier if most rows have their own. */
#define FEW_CATEGORIES 32
/* One-hot encoding takes a number in every row for each category, so more than this must be asked
 * for. */
#define MAX_CATEGORIES 1000

/* The words of one column, and the number that each stands for. */
typedef struct encoder {
    const kn_table *table;
    size_t index;
    const kn_table_column *column;
    kn_names words;
    double *meanings; /* NaN for a missing value. */
} encoder;

typedef struct found_class {
    char *name;
    double value; /* NaN if it is no number. */
    int truth;
    size_t word; /* Its first spelling. */
} found_class;

typedef KN_VECTOR(found_class) class_list;

static kn_status begin(encoder *self, const kn_table *table, size_t index) {
    const kn_table_column *column = &table->columns.items[index];
    *self = (encoder){table, index, column, kn_names_of(&column->words.names), NULL};
    self->meanings = kn_alloc(column->words.names.count, sizeof *self->meanings);
    return self->meanings ? KN_OK : KN_ERROR_MEMORY;
}

static size_t first_row_of(const encoder *self, size_t word) {
    const kn_word_cell *cell = self->column->word_cells.items;
    while (cell->word != word) cell++;
    return cell->row;
}

static kn_status refuse_word(const encoder *self, size_t word, const char *fault) {
    return kn_table_fail(self->table, first_row_of(self, word), self->index, "\"%s\" %s",
                         KN_EXCERPT(self->words.items[word]), fault);
}

/* The word, with a point for a decimal comma if that makes it a number. */
static const char *spelling_of(const encoder *self, size_t word, kn_excerpt *buffer) {
    const char *text = self->words.items[word], *comma = strchr(text, ',');
    if (!self->table->has_decimal_comma || !comma || strlen(text) >= sizeof buffer->text)
        return text;
    memcpy(buffer->text, text, strlen(text) + 1);
    buffer->text[comma - text] = '.';
    return kn_is_plain_number(buffer->text, &(double){0}) ? buffer->text : text;
}

/* ---- Classes and categories ---- */

/* Numbers by value, then text by its bytes. */
static int compare_classes(const void *first, const void *second) {
    const found_class *a = first, *b = second;
    if (!isnan(a->value) != !isnan(b->value)) return isnan(a->value) ? 1 : -1;
    if (!isnan(a->value) && a->value != b->value) return a->value < b->value ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* Sets the word's meaning to its class, numbered in order of appearance. */
static kn_status classify(encoder *self, size_t word, kn_dictionary *keys, class_list *classes) {
    kn_excerpt buffer;
    const char *text = spelling_of(self, word, &buffer);
    size_t position;
    KN_TRY(kn_dictionary_adopt(keys, kn_class_key(text), &position));
    if (position == classes->count) {
        found_class added = {.truth = kn_truth_of(text), .word = word};
        if (!kn_is_plain_number(text, &added.value)) added.value = NAN;
        /* A code such as 007 keeps its zeros, and True its capital. */
        const bool as_written = added.truth >= 0 || !text[strspn(text, DIGITS)];
        added.name = kn_copy_string(as_written ? text : keys->names.items[position]);
        if (!added.name || !KN_PUSH(*classes, added)) {
            kn_free(added.name);
            return KN_ERROR_MEMORY;
        }
    }
    self->meanings[word] = (double)position;
    return KN_OK;
}

/* Single letters are exempt: a and A are two classes of handwriting. */
static kn_status check_distinct(const encoder *self, const class_list *classes,
                                const char *remedy) {
    kn_dictionary seen = {0};
    kn_status status = KN_OK;
    for (size_t i = 0; status == KN_OK && i < classes->count; i++) {
        const char *name = classes->items[i].name;
        size_t other = i;
        /* No likeness starts with a space. */
        char exempt[8];
        const bool is_letter = kn_is_one_character(name);
        if (is_letter) snprintf(exempt, sizeof exempt, " %s", name);
        status = kn_dictionary_adopt(
            &seen, is_letter ? kn_copy_string(exempt) : kn_class_likeness(name), &other);
        if (status != KN_OK || other == i) continue;
        const found_class *earlier = &classes->items[other];
        status = kn_table_fail(self->table, first_row_of(self, classes->items[i].word), self->index,
                               "\"%s\" may be another spelling of \"%s\" in line %" PRId64
                               "; write them alike, or keep them apart by %s",
                               KN_EXCERPT(name), KN_EXCERPT(earlier->name),
                               self->table->lines.items[first_row_of(self, earlier->word)], remedy);
    }
    kn_dictionary_free(&seen);
    return status;
}

/* Sorts the classes, moves their names to `names`, and renumbers the meanings. */
static kn_status put_in_order(encoder *self, class_list *classes, kn_string_list *names) {
    size_t *ranks = kn_alloc(classes->count, sizeof *ranks);
    if (!ranks || !KN_RESERVE(*names, classes->count)) {
        kn_free(ranks);
        return KN_ERROR_MEMORY;
    }
    /* False comes before true, whichever has the capital. */
    if (classes->count == 2 && classes->items[0].truth + classes->items[1].truth == 1) {
        for (size_t i = 0; i < 2; i++) classes->items[i].value = classes->items[i].truth;
    }
    if (classes->count > 1)
        qsort(classes->items, classes->count, sizeof *classes->items, compare_classes);
    for (size_t i = 0; i < classes->count; i++) {
        ranks[(size_t)self->meanings[classes->items[i].word]] = i;
        names->items[names->count++] = classes->items[i].name;
        classes->items[i].name = NULL;
    }
    for (int64_t i = 0; i < self->words.count; i++) {
        if (!isnan(self->meanings[i])) self->meanings[i] = (double)ranks[(size_t)self->meanings[i]];
    }
    kn_free(ranks);
    return KN_OK;
}

/* With a `remedy`, spellings that may be one class or two are refused. */
static kn_status find_classes(encoder *self, const char *remedy, kn_string_list *names) {
    kn_dictionary keys = {0};
    class_list classes = {0};
    kn_status status = KN_OK;
    for (size_t word = 0; status == KN_OK && word < (size_t)self->words.count; word++) {
        self->meanings[word] = NAN;
        if (!kn_means_missing(self->words.items[word]))
            status = classify(self, word, &keys, &classes);
    }
    if (status == KN_OK && remedy) status = check_distinct(self, &classes, remedy);
    if (status == KN_OK) status = put_in_order(self, &classes, names);
    for (size_t i = 0; i < classes.count; i++) kn_free(classes.items[i].name);
    kn_free(classes.items);
    kn_dictionary_free(&keys);
    return status;
}

static kn_status look_up_class(encoder *self, size_t word, const kn_class_index *index,
                               kn_names given) {
    kn_excerpt buffer;
    int64_t position;
    KN_TRY(kn_class_index_find(index, self->words.items[word], &position));
    if (position < 0)
        KN_TRY(kn_class_index_find(index, spelling_of(self, word, &buffer), &position));
    self->meanings[word] = position < 0 ? (double)NAN : (double)position;
    if (position >= 0 || kn_means_missing(self->words.items[word])) return KN_OK;
    return kn_table_fail(self->table, first_row_of(self, word), self->index,
                         "\"%s\" is none of the classes %s", KN_EXCERPT(self->words.items[word]),
                         KN_NAMES_TEXT(given));
}

static kn_status take_classes(encoder *self, kn_names given, kn_string_list *names) {
    kn_class_index index;
    kn_status status = kn_class_index_build(&index, given);
    for (size_t word = 0; status == KN_OK && word < (size_t)self->words.count; word++)
        status = look_up_class(self, word, &index, given);
    for (int64_t i = 0; status == KN_OK && i < given.count; i++)
        status = kn_strings_add_copy(names, given.items[i]);
    kn_class_index_free(&index);
    return status;
}

static kn_status write_labels(const encoder *self, int64_t *labels) {
    const kn_table_column *column = self->column;
    for (size_t row = 0; row < self->table->lines.count; row++) {
        const kn_word_cell *cell =
            row < column->word_cells.count ? &column->word_cells.items[row] : NULL;
        if (!cell || cell->row != row || !self->words.items[cell->word][0])
            return kn_table_fail(self->table, row, self->index, "the label is missing");
        if (isnan(self->meanings[cell->word])) {
            return refuse_word(self, cell->word,
                               "says that the label is missing; remove the row, or if that is a "
                               "class, list it in the option classes");
        }
        labels[row] = (int64_t)self->meanings[cell->word];
    }
    return KN_OK;
}

kn_status kn_table_encode_labels(const kn_table *table, size_t index, int64_t *labels,
                                 kn_string_list *classes) {
    const kn_names given = table->options.classes;
    encoder self;
    KN_TRY(begin(&self, table, index));
    kn_status status = given.count ? take_classes(&self, given, classes)
                                   : find_classes(&self, "giving the option classes", classes);
    if (status == KN_OK) status = write_labels(&self, labels);
    kn_free(self.meanings);
    return status;
}

/* ---- Features and targets ---- */

/* False for text that stands for no number. */
static bool read_as_number(encoder *self, size_t word) {
    kn_excerpt buffer;
    const char *text = spelling_of(self, word, &buffer);
    const int truth = kn_truth_of(text);
    self->meanings[word] = truth >= 0 ? (double)truth : (double)NAN;
    return truth >= 0 || kn_means_missing(text) ||
           (self->column->wants_words && kn_is_plain_number(text, &self->meanings[word]));
}

/* Such as 5 kg, $5, 12% or Jan 5, 2024; but not A11 or Type 2. */
static bool looks_like_a_quantity(const char *text) {
    if (kn_is_one_of(text + (*text == '-'), (const char *[]){"inf", "infinity", NULL})) return true;
    enum { LONGEST_SIGN = 5 }; /* In bytes, as a minus, a euro sign and a space. */
    const size_t before = strcspn(text, DIGITS);
    if (!text[before]) return false;
    if (before <= LONGEST_SIGN && strcspn(text, "abcdefghijklmnopqrstuvwxyz") > before) return true;
    return strpbrk(text + before + strspn(text + before, DIGITS), DIGITS) &&
           text[before - 1] == ' ';
}

/* Refuses text that is more likely a badly written number or an identifier than a category. */
static kn_status check_is_category(const encoder *self, size_t first_text) {
    static const char not_a_number[] =
        "is not a number; correct it, or list the column in the option ignore or categories";
    const kn_table_column *column = self->column;
    for (size_t i = 0; i < column->numbers.count; i++) {
        if (!isnan(column->numbers.items[i])) return refuse_word(self, first_text, not_a_number);
    }
    const size_t count = (size_t)self->words.count;
    if (count > MAX_CATEGORIES ||
        (count > FEW_CATEGORIES && 2 * count > column->word_cells.count)) {
        return kn_table_fail(
            self->table, first_row_of(self, first_text), self->index,
            "\"%s\" is one of %zu different texts in %zu rows, so this is hardly a "
            "category; list the column in the option ignore or categories",
            KN_EXCERPT(self->words.items[first_text]), count, self->table->lines.count);
    }
    size_t present = 0, quantities = 0, example = 0;
    for (size_t word = 0; word < count; word++) {
        char *likeness = kn_class_likeness(self->words.items[word]);
        if (!likeness) return kn_error_status();
        present += !kn_means_missing(likeness);
        if (looks_like_a_quantity(likeness) && quantities++ == 0) example = word;
        kn_free(likeness);
    }
    if (2 * quantities <= present) return KN_OK;
    if (!kn_is_plain_number(self->words.items[example], &(double){0}))
        return refuse_word(self, example, not_a_number);
    return refuse_word(self, example,
                       "is in quotes, and a string is not a number; write it without them, or list "
                       "the column in the option ignore or categories");
}

static kn_status find_meanings(encoder *self, kn_table_column *column, bool may_be_category) {
    if (column->is_category) return find_classes(self, NULL, &column->categories);
    for (size_t word = 0; word < (size_t)self->words.count; word++) {
        if (read_as_number(self, word)) continue;
        if (!may_be_category)
            return refuse_word(self, word, "is not a number, as a target must be");
        KN_TRY(check_is_category(self, word));
        column->is_category = true;
        return find_classes(self, "listing the column in the option categories",
                            &column->categories);
    }
    return KN_OK;
}

static kn_status write_numbers(const encoder *self, kn_table_column *column) {
    KN_TRY(kn_table_pad(column, self->table->lines.count));
    for (size_t i = 0; i < column->word_cells.count; i++) {
        const kn_word_cell cell = column->word_cells.items[i];
        column->numbers.items[cell.row] = self->meanings[cell.word];
    }
    for (size_t i = 0; !self->table->options.allow_missing && i < column->numbers.count; i++) {
        if (!isnan(column->numbers.items[i])) continue;
        return kn_table_fail(self->table, i / column->width, self->index,
                             "the value is missing; fill it in, or set the option allow_missing");
    }
    return KN_OK;
}

kn_status kn_table_encode_column(kn_table *table, size_t index, bool may_be_category) {
    kn_table_column *column = &table->columns.items[index];
    if (column->is_encoded) return KN_OK;
    column->is_encoded = true;
    encoder self;
    KN_TRY(begin(&self, table, index));
    kn_status status = find_meanings(&self, column, may_be_category);
    if (status == KN_OK) status = write_numbers(&self, column);
    kn_free(self.meanings);
    return status;
}
