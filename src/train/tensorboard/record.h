/* Encodes and decodes the records of a TensorBoard event file: TFRecord frames around TensorFlow's
 * Event messages. */
#ifndef KILN_TRAIN_TENSORBOARD_RECORD_H
#define KILN_TRAIN_TENSORBOARD_RECORD_H

#include <kiln/base.h>
#include <stdio.h>

#define KN_EVENT_MAX_TAG 255

typedef struct kn_event_record {
    unsigned char bytes[KN_EVENT_MAX_TAG + 64];
    size_t size;
} kn_event_record;

typedef struct kn_event_point {
    char tag[KN_EVENT_MAX_TAG + 1];
    int64_t step;
} kn_event_point;

/* The record that a file begins with. */
void kn_event_encode_version(kn_event_record *record, double wall_time);
void kn_event_encode_point(kn_event_record *record, double wall_time, const kn_event_point *point,
                           float value);

/* False at the end of the file, and at a record that is cut short or damaged. */
bool kn_event_read(FILE *file, kn_event_record *record);

/* False unless kn_event_encode_point made the record. */
bool kn_event_decode_point(const kn_event_record *record, kn_event_point *point);

#endif
