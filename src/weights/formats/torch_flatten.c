/* From a checkpoint's nested containers to dotted names. Containers may be shared or hold
 * themselves, so the walk has limits of its own. */
#include "base/error.h"
#include "io/number_text.h"
#include "weights/formats/torch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MAX_DEPTH 32
#define MAX_VISITS (1 << 20)
#define MAX_NAME_BYTES 1024
#define MAX_ALL_NAME_BYTES (8 << 20)
#define MAX_TENSORS 100000
#define MAX_METADATA_ENTRIES 1000
#define MAX_METADATA_BYTES 1024

typedef struct walk {
    kn_checkpoint *checkpoint;
    char name[MAX_NAME_BYTES + 1];
    size_t length;
    int depth, lists; /* how many containers are open, and how many of them are lists */
    size_t visits, tensors, name_bytes, metadata_entries;
} walk;

static kn_status visit(walk *self, const kn_pickle_value *value);

static kn_status too_much(const char *what, int limit) {
    return kn_fail(KN_ERROR_FORMAT, "its pickle holds more than %d %s", limit, what);
}

/* The text of a number, a bool or a text, in `room` if need be; false for anything else. */
static bool spell(const kn_pickle_value *value, char room[KN_NUMBER_CAPACITY], const char **text,
                  size_t *length) {
    *text = room;
    switch (value->kind) {
    case KN_PICKLE_TEXT: *text = value->text; break;
    case KN_PICKLE_BOOL: *text = value->integer ? "True" : "False"; break;
    case KN_PICKLE_FLOAT: kn_write_number(value->number, false, room); break;
    case KN_PICKLE_INTEGER: snprintf(room, KN_NUMBER_CAPACITY, "%" PRId64, value->integer); break;
    default: return false;
    }
    *length = value->kind == KN_PICKLE_TEXT ? value->count : strlen(*text);
    return true;
}

static kn_status add_metadata(walk *self, const kn_pickle_value *value) {
    char room[KN_NUMBER_CAPACITY];
    const char *text;
    size_t length;
    if (self->lists || !self->length || self->metadata_entries++ >= MAX_METADATA_ENTRIES ||
        !spell(value, room, &text, &length) || length > MAX_METADATA_BYTES) {
        return KN_OK;
    }
    char copy[MAX_METADATA_BYTES + 1];
    snprintf(copy, sizeof copy, "%.*s", (int)length, text);
    /* Python 2's texts may be any bytes; those are left out. */
    const kn_status status =
        kn_weights_set_metadata(self->checkpoint->reader->weights, self->name, copy);
    return status == KN_ERROR_ARGUMENT ? KN_OK : status;
}

static kn_status add_tensor(walk *self, const kn_pickle_value *function,
                            const kn_pickle_value *arguments) {
    self->name_bytes += self->length;
    if (++self->tensors > MAX_TENSORS) return too_much("tensors", MAX_TENSORS);
    if (self->name_bytes > MAX_ALL_NAME_BYTES)
        return too_much("bytes of names", MAX_ALL_NAME_BYTES);
    const char *name = self->length ? self->name : KN_UNNAMED_TENSOR;
    kn_stored_tensor source;
    const kn_status status = kn_checkpoint_tensor(self->checkpoint, function, arguments, &source);
    KN_TRY(kn_about_tensor(name, status));
    return kn_reader_add(self->checkpoint->reader, name, &source);
}

/* A key that has no spelling, such as a tuple, gives way to the entry's position. */
static kn_status visit_entry(walk *self, const kn_pickle_value *key, size_t position,
                             const kn_pickle_value *value) {
    char room[KN_NUMBER_CAPACITY];
    const char *text = room;
    size_t length;
    if (!key || key->kind == KN_PICKLE_FLOAT || !spell(key, room, &text, &length))
        length = (size_t)snprintf(room, sizeof room, "%zu", position);
    const size_t outer = self->length, start = outer + (outer > 0);
    if (start + length > MAX_NAME_BYTES) return too_much("bytes in a name", MAX_NAME_BYTES);
    if (memchr(text, 0, length)) return kn_fail(KN_ERROR_FORMAT, "a name holds a zero byte");
    self->name[outer] = '.';
    memcpy(self->name + start, text, length);
    self->length = start + length;
    self->name[self->length] = '\0';
    const kn_status status = visit(self, value);
    self->length = outer;
    self->name[outer] = '\0';
    return status;
}

static kn_status visit_list(walk *self, kn_pickle_items items) {
    self->lists++;
    for (size_t i = 0; items.left; i++) KN_TRY(visit_entry(self, NULL, i, kn_pickle_next(&items)));
    self->lists--;
    return KN_OK;
}

static kn_status visit_dict(walk *self, kn_pickle_items items) {
    for (size_t i = 0; items.left; i++) {
        const kn_pickle_value *key = kn_pickle_next(&items);
        KN_TRY(visit_entry(self, key, i, kn_pickle_next(&items)));
    }
    return KN_OK;
}

static kn_status visit_call(walk *self, kn_pickle_items items) {
    const kn_pickle *pickle = items.pickle;
    const kn_pickle_value *function = kn_pickle_next(&items);
    const kn_pickle_value *tuple = kn_pickle_next(&items);
    kn_pickle_items arguments = kn_pickle_items_of(pickle, tuple);
    const kn_pickle_value *first = kn_pickle_next(&arguments);
    if (function->tag == KN_TORCH_SUBCLASS) { /* (function, class, arguments, state) */
        function = first;
        kn_pickle_next(&arguments);
        tuple = kn_pickle_next(&arguments);
    }
    const int tag = function->tag;
    if (tag == KN_TORCH_TENSOR || tag == KN_TORCH_TYPED_TENSOR || tag == KN_TORCH_FOREIGN_TENSOR)
        return add_tensor(self, function, tuple);
    if (tag == KN_TORCH_PARAMETER) return visit(self, first);
    if (tag != KN_TORCH_DICT) return KN_OK;
    /* Python 2 passes the entries as a list of pairs. */
    kn_pickle_items pairs = kn_pickle_items_of(pickle, first);
    for (size_t i = 0; pairs.left; i++) {
        kn_pickle_items pair = kn_pickle_items_of(pickle, kn_pickle_next(&pairs));
        const kn_pickle_value *key = kn_pickle_next(&pair);
        KN_TRY(visit_entry(self, key, i, kn_pickle_next(&pair)));
    }
    return visit_dict(self, items);
}

static kn_status visit(walk *self, const kn_pickle_value *value) {
    if (++self->visits > MAX_VISITS) return too_much("values", MAX_VISITS);
    if (++self->depth > MAX_DEPTH)
        return kn_fail(KN_ERROR_FORMAT, "its pickle nests more than %d levels deep", MAX_DEPTH);
    const kn_pickle_items items = kn_pickle_items_of(&self->checkpoint->pickle, value);
    kn_status status;
    switch (value->kind) {
    case KN_PICKLE_TUPLE:
    case KN_PICKLE_LIST: status = visit_list(self, items); break;
    case KN_PICKLE_DICT: status = visit_dict(self, items); break;
    case KN_PICKLE_CALL: status = visit_call(self, items); break;
    default: status = add_metadata(self, value);
    }
    self->depth--;
    return status;
}

kn_status kn_checkpoint_flatten(kn_checkpoint *checkpoint) {
    walk self = {.checkpoint = checkpoint};
    return visit(&self, checkpoint->pickle.root);
}
