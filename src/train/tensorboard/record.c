/* Writes the few protobuf fields of a scalar event directly, so that Kiln needs no protobuf
 * library. */
#include "train/tensorboard/record.h"

#include <string.h>

/* A frame is a length, its checksum, the message and its checksum, all little-endian. */
enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4, HEADER_BYTES = LENGTH_BYTES + CHECKSUM_BYTES };

/* Protobuf keys: the field's number times 8, plus its wire type. */
enum {
    EVENT_WALL_TIME = 1 * 8 + 1,
    EVENT_STEP = 2 * 8 + 0,
    EVENT_FILE_VERSION = 3 * 8 + 2,
    EVENT_SUMMARY = 5 * 8 + 2,
    SUMMARY_VALUE = 1 * 8 + 2,
    VALUE_TAG = 1 * 8 + 2,
    VALUE_SIMPLE = 2 * 8 + 5
};

/* TFRecord's masked CRC-32C. */
static uint32_t checksum(const unsigned char *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8U;
}

static void put_fixed(kn_event_record *record, uint64_t value, size_t size) {
    for (size_t i = 0; i < size; i++) {
        record->bytes[record->size++] = (unsigned char)(value >> 8 * i);
    }
}

static void put_varint(kn_event_record *record, uint64_t value) {
    for (; value >= 128; value >>= 7) put_fixed(record, value | 128, 1);
    put_fixed(record, value, 1);
}

static void put_bytes(kn_event_record *record, unsigned key, const void *bytes, size_t size) {
    put_varint(record, key);
    put_varint(record, size);
    memcpy(record->bytes + record->size, bytes, size);
    record->size += size;
}

static void begin_event(kn_event_record *record, double wall_time) {
    uint64_t bits;
    memcpy(&bits, &wall_time, sizeof bits);
    record->size = HEADER_BYTES;
    put_varint(record, EVENT_WALL_TIME);
    put_fixed(record, bits, sizeof bits);
}

static void end_event(kn_event_record *record) {
    const size_t length = record->size - HEADER_BYTES;
    record->size = 0;
    put_fixed(record, length, LENGTH_BYTES);
    put_fixed(record, checksum(record->bytes, LENGTH_BYTES), CHECKSUM_BYTES);
    record->size += length;
    put_fixed(record, checksum(record->bytes + HEADER_BYTES, length), CHECKSUM_BYTES);
}

void kn_event_encode_version(kn_event_record *record, double wall_time) {
    static const char version[] = "brain.Event:2";
    begin_event(record, wall_time);
    put_bytes(record, EVENT_FILE_VERSION, version, strlen(version));
    end_event(record);
}

void kn_event_encode_point(kn_event_record *record, double wall_time, const kn_event_point *point,
                           float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    kn_event_record entry = {0}, summary = {0};
    put_bytes(&entry, VALUE_TAG, point->tag, strlen(point->tag));
    put_varint(&entry, VALUE_SIMPLE);
    put_fixed(&entry, bits, sizeof bits);
    put_bytes(&summary, SUMMARY_VALUE, entry.bytes, entry.size);

    begin_event(record, wall_time);
    put_varint(record, EVENT_STEP);
    put_varint(record, (uint64_t)point->step);
    put_bytes(record, EVENT_SUMMARY, summary.bytes, summary.size);
    end_event(record);
}

static uint64_t get_fixed(const unsigned char *bytes, size_t size) {
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++) value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

static bool is_intact(const unsigned char *bytes, size_t size) {
    return get_fixed(bytes + size, CHECKSUM_BYTES) == checksum(bytes, size);
}

bool kn_event_read(FILE *file, kn_event_record *record) {
    unsigned char *bytes = record->bytes;
    if (fread(bytes, HEADER_BYTES, 1, file) != 1 || !is_intact(bytes, LENGTH_BYTES)) return false;
    const uint64_t length = get_fixed(bytes, LENGTH_BYTES);
    if (length > sizeof record->bytes - HEADER_BYTES - CHECKSUM_BYTES) return false;
    record->size = HEADER_BYTES + length + CHECKSUM_BYTES;
    return fread(bytes + HEADER_BYTES, length + CHECKSUM_BYTES, 1, file) == 1 &&
           is_intact(bytes + HEADER_BYTES, length);
}

/* Reads `key` and the varint that follows it. */
static bool get_field(const kn_event_record *record, size_t *at, unsigned key, uint64_t *value) {
    if (*at >= record->size || record->bytes[(*at)++] != key) return false;
    *value = 0;
    for (unsigned shift = 0; shift < 64 && *at < record->size; shift += 7) {
        const unsigned char byte = record->bytes[(*at)++];
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) return true;
    }
    return false;
}

bool kn_event_decode_point(const kn_event_record *record, kn_event_point *point) {
    size_t at = HEADER_BYTES + 1 + sizeof(double);
    uint64_t step, length;
    if (!get_field(record, &at, EVENT_STEP, &step) ||
        !get_field(record, &at, EVENT_SUMMARY, &length) ||
        !get_field(record, &at, SUMMARY_VALUE, &length) ||
        !get_field(record, &at, VALUE_TAG, &length) || length > KN_EVENT_MAX_TAG ||
        length > record->size - at) {
        return false;
    }
    point->step = (int64_t)step;
    memcpy(point->tag, record->bytes + at, length);
    point->tag[length] = '\0';
    return true;
}
