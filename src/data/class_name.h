/* What the text of a label or a category means: when two spellings are one class. */
#ifndef KILN_DATA_CLASS_NAME_H
#define KILN_DATA_CLASS_NAME_H

#include "data/names.h"

/* Whether it is empty, or a word such as NA that stands for no value. */
bool kn_means_missing(const char *text);

/* 1 for true and yes, 0 for false and no, in any case; else -1. */
int kn_truth_of(const char *text);

/* Whether it is a number as programs write one, such as -1.5e+03. */
bool kn_is_plain_number(const char *text, double *value);

/* Equal for all spellings of a class: a number by its value, a truth word in lower case, and other
 * text in Unicode's composed form. From kn_alloc; NULL on failure. */
char *kn_class_key(const char *text);

/* Equal for texts that may be one class or two: they differ only in case, in the width of letters,
 * in spaces around them or in a final period. From kn_alloc; NULL on failure. */
char *kn_class_likeness(const char *text);

/* Finds a class among some by its own spelling, or else by any other. */
typedef struct kn_class_index {
    kn_dictionary spellings;
    int64_t *positions; /* Of the class of each spelling. */
} kn_class_index;

/* Free it also after a failure. */
kn_status kn_class_index_build(kn_class_index *index, kn_names classes);

/* `position` is -1 if it is none of them. */
kn_status kn_class_index_find(const kn_class_index *index, const char *name, int64_t *position);
void kn_class_index_free(kn_class_index *index);

#endif
