/* Pickle's stack machine, for the opcodes that checkpoints use. It builds a graph of values and
 * never imports or calls anything, so a hostile file cannot run code. */
#include "weights/formats/pickle.h"

#include "base/error.h"

#include <string.h>

/* A tensor takes about 35. Time and memory are in proportion to their number. */
#define MAX_INSTRUCTIONS (1 << 21)

enum opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    POP = '0',
    POP_MARK = '1',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    LONG4 = 0x8b,
    SHORT_BINUNICODE = 0x8c,
    EMPTY_SET = 0x8f,
    ADDITEMS = 0x90,
    FROZENSET = 0x91,
    NEWOBJ_EX = 0x92,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
    BYTEARRAY8 = 0x96
};

/* The bytes of the little-endian number that follows an opcode. */
static const uint8_t argument_bytes[256] = {
    [BINBYTES] = 4,         [SHORT_BINBYTES] = 1, [BINFLOAT] = 8,    [BININT] = 4,
    [BININT1] = 1,          [BININT2] = 2,        [BINSTRING] = 4,   [SHORT_BINSTRING] = 1,
    [BINUNICODE] = 4,       [BINGET] = 1,         [LONG_BINGET] = 4, [BINPUT] = 1,
    [LONG_BINPUT] = 4,      [PROTO] = 1,          [LONG1] = 1,       [LONG4] = 4,
    [SHORT_BINUNICODE] = 1, [FRAME] = 8,          [BYTEARRAY8] = 8};

typedef struct machine {
    kn_pickle *pickle;
    const unsigned char *bytes;
    size_t size, at;
    KN_VECTOR(uint32_t) stack, marks, memo; /* the memo holds indices plus one */
} machine;

static kn_status cut_short(void) {
    return kn_fail(KN_ERROR_FORMAT, "its pickle is cut short");
}

static kn_status damaged(const machine *self) {
    kn_fail(KN_ERROR_FORMAT, "its pickle is damaged before byte %zu", self->at);
    return KN_ERROR_FORMAT;
}

static uint64_t little_endian(const unsigned char *bytes, size_t count) {
    uint64_t number = 0;
    while (count--) number = number << 8 | bytes[count];
    return number;
}

static kn_status push(machine *self, kn_pickle_value value) {
    const bool is_pushed = KN_PUSH(self->stack, (uint32_t)self->pickle->values.count) &&
                           KN_PUSH(self->pickle->values, value);
    return is_pushed ? KN_OK : KN_ERROR_MEMORY;
}

static kn_status push_integer(machine *self, uint64_t bits, size_t bytes, bool is_signed) {
    if (is_signed && bytes && bytes < 8 && bits >> (8 * bytes - 1))
        bits |= UINT64_MAX << (8 * bytes);
    return push(self, (kn_pickle_value){.kind = KN_PICKLE_INTEGER, .integer = (int64_t)bits});
}

static kn_status push_float(machine *self, uint64_t reversed) {
    const uint64_t bits = __builtin_bswap64(reversed);
    kn_pickle_value value = {.kind = KN_PICKLE_FLOAT};
    memcpy(&value.number, &bits, sizeof bits);
    return push(self, value);
}

static kn_status push_bytes(machine *self, kn_pickle_kind kind, uint64_t length) {
    if (length > self->size - self->at) return cut_short();
    const unsigned char *start = self->bytes + self->at;
    self->at += length;
    if (kind == KN_PICKLE_INTEGER && length <= 8)
        return push_integer(self, little_endian(start, length), length, true);
    if (kind != KN_PICKLE_TEXT) return push(self, (kn_pickle_value){.kind = KN_PICKLE_OTHER});
    return push(self, (kn_pickle_value){.kind = KN_PICKLE_TEXT,
                                        .count = (uint32_t)length,
                                        .text = (const char *)start});
}

static kn_status push_line(machine *self) {
    const unsigned char *start = self->bytes + self->at;
    const unsigned char *end = memchr(start, '\n', KN_MIN(self->size - self->at, UINT16_MAX));
    if (!end) return cut_short();
    KN_TRY(push_bytes(self, KN_PICKLE_TEXT, (uint64_t)(end - start)));
    self->at++;
    return KN_OK;
}

/* How many values lie above the last mark. */
static size_t depth(const machine *self) {
    return self->stack.count - (self->marks.count ? self->marks.items[self->marks.count - 1] : 0);
}

static kn_pickle_value *from_top(const machine *self, size_t distance) {
    return &self->pickle->values.items[self->stack.items[self->stack.count - 1 - distance]];
}

static kn_status drop(machine *self, size_t count) {
    if (depth(self) < count) return damaged(self);
    self->stack.count -= count;
    return KN_OK;
}

/* Moves the top `count` values into the container. */
static kn_status move_into(machine *self, kn_pickle_value *container, size_t count) {
    if (count && !self->stack.items) return damaged(self);
    KN_TRY(drop(self, count));
    kn_pickle *pickle = self->pickle;
    for (size_t i = 0; i < count; i++) {
        const uint32_t link = (uint32_t)pickle->links.count;
        if (!KN_PUSH(pickle->links, (kn_pickle_link){self->stack.items[self->stack.count + i], 0}))
            return KN_ERROR_MEMORY;
        *(container->count++ ? &pickle->links.items[container->links.last].next
                             : &container->links.first) = link;
        container->links.last = link;
    }
    return KN_OK;
}

static kn_status wrap(machine *self, kn_pickle_kind kind, size_t count) {
    kn_pickle_value container = {.kind = (uint8_t)kind};
    KN_TRY(move_into(self, &container, count));
    return push(self, container);
}

static kn_status wrap_global(machine *self) {
    if (depth(self) < 2 || from_top(self, 0)->kind != KN_PICKLE_TEXT ||
        from_top(self, 1)->kind != KN_PICKLE_TEXT) {
        return damaged(self);
    }
    return wrap(self, KN_PICKLE_GLOBAL, 2);
}

static kn_status extend(machine *self, kn_pickle_kind kind, size_t count) {
    if (depth(self) <= count || (kind == KN_PICKLE_DICT && count % 2)) return damaged(self);
    kn_pickle_value *container = from_top(self, count);
    if (container->kind != kind && container->kind != KN_PICKLE_CALL) return damaged(self);
    return move_into(self, container, count);
}

static kn_status close_mark(machine *self, int opcode) {
    if (!self->marks.count) return damaged(self);
    const size_t count = depth(self);
    self->marks.count--;
    if (opcode == POP_MARK) return drop(self, count);
    if (opcode == TUPLE || opcode == FROZENSET) return wrap(self, KN_PICKLE_TUPLE, count);
    return extend(self, opcode == SETITEMS ? KN_PICKLE_DICT : KN_PICKLE_LIST, count);
}

/* Python numbers its memo in order, from 0 or from 1. */
static kn_status remember(machine *self, uint64_t key) {
    if (!depth(self) || key > self->memo.count + 1) return damaged(self);
    while (self->memo.count <= key) {
        if (!KN_PUSH(self->memo, 0)) return KN_ERROR_MEMORY;
    }
    self->memo.items[key] = self->stack.items[self->stack.count - 1] + 1;
    return KN_OK;
}

static kn_status recall(machine *self, uint64_t key) {
    if (key >= self->memo.count || !self->memo.items[key]) return damaged(self);
    return KN_PUSH(self->stack, self->memo.items[key] - 1) ? KN_OK : KN_ERROR_MEMORY;
}

static kn_status execute(machine *self, int opcode, uint64_t argument) {
    switch (opcode) {
    case PROTO:
    case FRAME: return KN_OK;
    case MARK: return KN_PUSH(self->marks, (uint32_t)self->stack.count) ? KN_OK : KN_ERROR_MEMORY;
    case NONE: return push(self, (kn_pickle_value){.kind = KN_PICKLE_NONE});
    case NEWTRUE:
    case NEWFALSE:
        return push(self, (kn_pickle_value){.kind = KN_PICKLE_BOOL, .integer = opcode == NEWTRUE});
    case BININT:
    case BININT1:
    case BININT2: return push_integer(self, argument, argument_bytes[opcode], opcode == BININT);
    case LONG1:
    case LONG4: return push_bytes(self, KN_PICKLE_INTEGER, argument);
    case BINFLOAT: return push_float(self, argument);
    case BINUNICODE:
    case SHORT_BINUNICODE:
    case BINSTRING:
    case SHORT_BINSTRING: return push_bytes(self, KN_PICKLE_TEXT, argument);
    case BINBYTES:
    case SHORT_BINBYTES:
    case BYTEARRAY8: return push_bytes(self, KN_PICKLE_OTHER, argument);
    case EMPTY_TUPLE: return wrap(self, KN_PICKLE_TUPLE, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: return wrap(self, KN_PICKLE_TUPLE, (size_t)opcode - TUPLE1 + 1);
    case EMPTY_LIST:
    case EMPTY_SET: return wrap(self, KN_PICKLE_LIST, 0);
    case EMPTY_DICT: return wrap(self, KN_PICKLE_DICT, 0);
    case APPEND: return extend(self, KN_PICKLE_LIST, 1);
    case SETITEM: return extend(self, KN_PICKLE_DICT, 2);
    case TUPLE:
    case FROZENSET:
    case APPENDS:
    case ADDITEMS:
    case SETITEMS:
    case POP_MARK: return close_mark(self, opcode);
    case POP:
    case BUILD: return drop(self, 1); /* An object's attributes are of no use here. */
    case GLOBAL:
        KN_TRY(push_line(self));
        KN_TRY(push_line(self));
        return wrap_global(self);
    case STACK_GLOBAL: return wrap_global(self);
    case NEWOBJ_EX: KN_TRY(drop(self, 1)); return wrap(self, KN_PICKLE_CALL, 2);
    case NEWOBJ:
    case REDUCE: return wrap(self, KN_PICKLE_CALL, 2);
    case BINPERSID: return wrap(self, KN_PICKLE_PERSISTENT, 1);
    case BINPUT:
    case LONG_BINPUT: return remember(self, argument);
    case MEMOIZE: return remember(self, self->memo.count);
    case BINGET:
    case LONG_BINGET: return recall(self, argument);
    default:
        return kn_fail(
            KN_ERROR_FORMAT,
            "its pickle has the instruction 0x%02x at byte %zu, which no checkpoint needs",
            (unsigned)opcode, self->at - 1);
    }
}

static kn_status run(machine *self) {
    for (int done = 0; done < MAX_INSTRUCTIONS; done++) {
        if (self->at == self->size) return cut_short();
        const int opcode = self->bytes[self->at++];
        if (opcode == STOP) {
            if (self->stack.count != 1 || self->marks.count) return damaged(self);
            self->pickle->root = from_top(self, 0);
            self->pickle->size = self->at;
            return KN_OK;
        }
        const size_t width = argument_bytes[opcode];
        if (width > self->size - self->at) return cut_short();
        self->at += width;
        KN_TRY(execute(self, opcode, little_endian(self->bytes + self->at - width, width)));
    }
    return kn_fail(KN_ERROR_FORMAT, "its pickle has more than %d instructions", MAX_INSTRUCTIONS);
}

kn_status kn_pickle_parse(kn_pickle *pickle, const unsigned char *bytes, size_t size) {
    *pickle = (kn_pickle){0};
    machine self = {.pickle = pickle, .bytes = bytes, .size = size};
    const kn_status status = run(&self);
    kn_free(self.stack.items);
    kn_free(self.marks.items);
    kn_free(self.memo.items);
    return status;
}

void kn_pickle_free(kn_pickle *pickle) {
    kn_free(pickle->owned);
    kn_free(pickle->values.items);
    kn_free(pickle->links.items);
    *pickle = (kn_pickle){0};
}

static bool has_items(kn_pickle_kind kind) {
    return kind == KN_PICKLE_GLOBAL || kind == KN_PICKLE_PERSISTENT || kind == KN_PICKLE_TUPLE ||
           kind == KN_PICKLE_LIST || kind == KN_PICKLE_DICT || kind == KN_PICKLE_CALL;
}

kn_pickle_items kn_pickle_items_of(const kn_pickle *pickle, const kn_pickle_value *value) {
    if (!has_items(value->kind)) return (kn_pickle_items){.pickle = pickle};
    return (kn_pickle_items){pickle, value->links.first, value->count};
}

const kn_pickle_value *kn_pickle_next(kn_pickle_items *items) {
    static const kn_pickle_value none = {.kind = KN_PICKLE_NONE};
    if (!items->left) return &none;
    const kn_pickle_link link = items->pickle->links.items[items->link];
    items->link = link.next;
    items->left--;
    return &items->pickle->values.items[link.value];
}

bool kn_pickle_is_text(const kn_pickle_value *value, const char *text) {
    return value->kind == KN_PICKLE_TEXT && value->count == strlen(text) &&
           memcmp(value->text, text, value->count) == 0;
}
