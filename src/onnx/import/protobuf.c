/* Decodes varints and fields, and validates a model against a table of which messages nest in
 * which. Fields are found by scanning a message each time; no index is built. */
#include "onnx/import/protobuf.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

/* How deeply messages may nest. Each level of subgraph takes three. */
#define MAX_DEPTH 100

/* A tag and a number or a length. */
#define MAX_FIELD_HEAD_BYTES 20

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };

typedef struct field {
    uint64_t number, bits;
    int type;
    kn_octets content;
} field;

static bool take(kn_octets *bytes, uint64_t size, kn_octets *taken) {
    if (size > bytes->size) return false;
    *taken = (kn_octets){bytes->at, (size_t)size};
    *bytes = (kn_octets){bytes->at + size, bytes->size - (size_t)size};
    return true;
}

static bool take_number(kn_octets *bytes, int width, uint64_t *bits) {
    kn_octets taken;
    *bits = 0;
    if (width) {
        if (!take(bytes, (uint64_t)width, &taken)) return false;
        memcpy(bits, taken.at, taken.size);
        return true;
    }
    for (int shift = 0; shift < 64 && take(bytes, 1, &taken); shift += 7) {
        *bits |= (uint64_t)(*taken.at & 0x7FU) << shift;
        if (*taken.at < 0x80) return true;
    }
    return false;
}

static bool take_field(kn_octets *message, field *taken) {
    uint64_t tag;
    if (!take_number(message, 0, &tag) || tag < 8) return false;
    *taken = (field){.number = tag >> 3, .type = (int)(tag & 7)};
    switch (taken->type) {
    case VARINT: return take_number(message, 0, &taken->bits);
    case FIXED64: return take_number(message, 8, &taken->bits);
    case FIXED32: return take_number(message, 4, &taken->bits);
    case DELIMITED:
        return take_number(message, 0, &taken->bits) && take(message, taken->bits, &taken->content);
    default: return false;
    }
}

typedef enum message_kind {
    NO_MESSAGE,
    FLAT,
    MODEL,
    GRAPH,
    CALL,
    ATTRIBUTE,
    FUNCTION,
    STORED,
    PORT,
    TYPE,
    CONTAINER,
    TENSOR_TYPE,
    SHAPE,
    KIND_COUNT
} message_kind;

/* For each kind of message, the kinds that its fields hold. */
static const uint8_t nested[KIND_COUNT][KN_MODEL_FUNCTION + 1] = {
    [MODEL] = {[KN_MODEL_GRAPH] = GRAPH,
               [KN_MODEL_OPSET] = FLAT,
               [KN_MODEL_METADATA] = FLAT,
               [KN_MODEL_FUNCTION] = FUNCTION},
    [GRAPH] = {[KN_GRAPH_NODE] = CALL,
               [KN_GRAPH_INITIALIZER] = STORED,
               [KN_GRAPH_INPUT] = PORT,
               [KN_GRAPH_OUTPUT] = PORT},
    [CALL] = {[KN_CALL_ATTRIBUTE] = ATTRIBUTE},
    [ATTRIBUTE] = {[KN_FIELD_TENSOR] = STORED, [KN_FIELD_GRAPH] = GRAPH},
    [FUNCTION] =
        {[KN_FUNCTION_NODE] = CALL, [KN_FUNCTION_OPSET] = FLAT, [KN_FUNCTION_DEFAULT] = ATTRIBUTE},
    [STORED] = {[KN_STORED_EXTERNAL] = FLAT},
    [PORT] = {[KN_PORT_TYPE] = TYPE},
    [TYPE] = {[KN_TYPE_TENSOR] = TENSOR_TYPE,
              [KN_TYPE_SEQUENCE] = CONTAINER,
              [KN_TYPE_OPTIONAL] = CONTAINER},
    [CONTAINER] = {[KN_TYPE_ELEMENT] = TYPE},
    [TENSOR_TYPE] = {[KN_TYPE_SHAPE] = SHAPE},
    [SHAPE] = {[KN_SHAPE_DIM] = FLAT},
};

typedef struct checker {
    const uint8_t *start;
    kn_wire_fetch *fetch;
    void *user;
} checker;

static bool is_bulk(message_kind kind, uint64_t number) {
    return kind == STORED &&
           (number == KN_STORED_RAW || number == KN_STORED_FLOATS || number == KN_STORED_DOUBLES);
}

static kn_status check(const checker *work, kn_octets message, message_kind kind, int depth) {
    if (depth > MAX_DEPTH)
        return kn_fail(KN_ERROR_FORMAT, "its messages nest more than %d deep", MAX_DEPTH);
    while (message.size) {
        const size_t offset = (size_t)(message.at - work->start);
        KN_TRY(work->fetch(work->user,
                           (kn_octets){message.at, KN_MIN(message.size, MAX_FIELD_HEAD_BYTES)}));
        field next;
        if (!take_field(&message, &next)) {
            return kn_fail(
                KN_ERROR_FORMAT,
                "it is cut short, damaged or not an ONNX model: no whole field at byte %zu",
                offset);
        }
        if (next.number < KN_COUNT_OF(nested[0]) && nested[kind][next.number])
            KN_TRY(check(work, next.content, nested[kind][next.number], depth + 1));
        else if (next.content.size && !is_bulk(kind, next.number))
            KN_TRY(work->fetch(work->user, next.content));
    }
    return KN_OK;
}

kn_status kn_wire_check(kn_octets model, kn_wire_fetch *fetch, void *user) {
    return check(&(checker){model.at, fetch, user}, model, MODEL, 0);
}

bool kn_wire_next(kn_octets *message, int number, kn_octets *content) {
    for (field next; take_field(message, &next);) {
        if (next.number != (uint64_t)number || next.type != DELIMITED) continue;
        *content = next.content;
        return true;
    }
    return false;
}

size_t kn_wire_count(kn_octets message, int number) {
    size_t count = 0;
    for (kn_octets content; kn_wire_next(&message, number, &content);) count++;
    return count;
}

kn_octets kn_wire_bytes(kn_octets message, int number) {
    kn_octets last = {0};
    while (kn_wire_next(&message, number, &last)) continue;
    return last;
}

int64_t kn_wire_int(kn_octets message, int number, int64_t fallback) {
    for (field next; take_field(&message, &next);) {
        if (next.number == (uint64_t)number && next.type == VARINT) fallback = (int64_t)next.bits;
    }
    return fallback;
}

bool kn_wire_next_number(kn_wire_numbers *numbers, uint64_t *bits) {
    const int type = numbers->width == 4 ? FIXED32 : numbers->width == 8 ? FIXED64 : VARINT;
    while (!take_number(&numbers->packed, numbers->width, bits)) {
        field next;
        if (!take_field(&numbers->message, &next)) return false;
        if (next.number != (uint64_t)numbers->number) continue;
        numbers->packed = next.content;
        *bits = next.bits;
        if (next.type == type) break;
    }
    return true;
}

size_t kn_wire_count_numbers(kn_wire_numbers numbers) {
    size_t count = 0;
    for (uint64_t bits; kn_wire_next_number(&numbers, &bits); count++) {
        if (!numbers.width) continue;
        count += numbers.packed.size / (size_t)numbers.width;
        numbers.packed.size = 0;
    }
    return count;
}

bool kn_octets_equal(kn_octets a, kn_octets b) {
    return a.size == b.size && (!a.size || memcmp(a.at, b.at, a.size) == 0);
}

kn_octets kn_octets_of(const char *text) {
    return (kn_octets){(const uint8_t *)text, strlen(text)};
}
