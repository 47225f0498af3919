/* Python's binary pickles, parsed into inert values. An import or a call is recorded, never
 * executed. */
#ifndef KILN_WEIGHTS_FORMATS_PICKLE_H
#define KILN_WEIGHTS_FORMATS_PICKLE_H

#include "base/memory.h"

typedef enum kn_pickle_kind {
    KN_PICKLE_NONE,
    KN_PICKLE_BOOL,
    KN_PICKLE_INTEGER,
    KN_PICKLE_FLOAT,
    KN_PICKLE_TEXT,
    KN_PICKLE_OTHER,      /* bytes, or an integer beyond 64 bits */
    KN_PICKLE_GLOBAL,     /* items: the module and the name, both texts */
    KN_PICKLE_PERSISTENT, /* item: the identifier */
    KN_PICKLE_TUPLE,
    KN_PICKLE_LIST, /* or a set */
    KN_PICKLE_DICT, /* items: keys and values by turns */
    KN_PICKLE_CALL  /* items: the callable, its arguments, and whatever was added to the result */
} kn_pickle_kind;

typedef struct kn_pickle_value {
    uint8_t kind;
    uint8_t tag;    /* for the reader's use */
    uint32_t count; /* of items, or of a text's bytes */
    union {
        int64_t integer;
        double number;
        const char *text; /* in the file, with no terminator */
        struct {
            uint32_t first, last;
        } links;
    };
} kn_pickle_value;

typedef struct kn_pickle_link {
    uint32_t value, next;
} kn_pickle_link;

/* Values may be shared, and may contain themselves. */
typedef struct kn_pickle {
    KN_VECTOR(kn_pickle_value) values;
    KN_VECTOR(kn_pickle_link) links;
    const kn_pickle_value *root;
    size_t size; /* the bytes that it took */
    void *owned; /* freed with it; a caller may put those bytes here */
} kn_pickle;

/* Parses the pickle at the start of `bytes`. Free it also after a failure. */
kn_status kn_pickle_parse(kn_pickle *pickle, const unsigned char *bytes, size_t size);
void kn_pickle_free(kn_pickle *pickle);

typedef struct kn_pickle_items {
    const kn_pickle *pickle;
    uint32_t link, left;
} kn_pickle_items;

/* A value that is no container has none. */
kn_pickle_items kn_pickle_items_of(const kn_pickle *pickle, const kn_pickle_value *value);

/* Past the end it gives None. */
const kn_pickle_value *kn_pickle_next(kn_pickle_items *items);

bool kn_pickle_is_text(const kn_pickle_value *value, const char *text);

#endif
