/* Data sets that run a user's function for each item. */
#include "base/error.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "data/names.h"

#include <string.h>

typedef struct callback {
    kn_read_item read;
    kn_map_item map;
    kn_item_callback_options options;
} callback;

static void free_callback(void *state) {
    const callback *self = state;
    if (self->options.free_user) self->options.free_user(self->options.user);
    kn_free(state);
}

/* Frees the user's data if it fails, or if `wanted` is false. */
static callback *new_callback(const char *caller, callback value, bool wanted,
                              const kn_item_callback_options *options) {
    if (options) value.options = *options;
    if (wanted && !value.read && !value.map) {
        kn_fail(KN_ERROR_ARGUMENT, "%s: the function is NULL", caller);
        wanted = false;
    }
    callback *self = wanted ? kn_alloc(1, sizeof *self) : NULL;
    if (self) *self = value;
    if (!self && value.options.free_user) value.options.free_user(value.options.user);
    return self;
}

static kn_status with_message(kn_status status) {
    if (status == KN_OK || status == kn_error_status()) return status;
    return kn_fail(status, "a callback returned status %d without calling kn_fail", (int)status);
}

static kn_status read_from_callback(const kn_dataset *dataset, kn_item_request request) {
    const callback *self = dataset->state;
    return with_message(
        self->read(self->options.user, request.index, request.random, request.fields));
}

kn_dataset *kn_dataset_from_callback(int64_t length, const kn_field *fields, int field_count,
                                     kn_read_item read, const kn_item_callback_options *options) {
    callback *self = new_callback(__func__, (callback){.read = read}, true, options);
    if (!self) return NULL;
    return kn_dataset_new(&(kn_dataset_recipe){.caller = __func__,
                                               .length = length,
                                               .fields = fields,
                                               .field_count = field_count,
                                               .read = read_from_callback,
                                               .state = self,
                                               .free_state = free_callback});
}

static size_t padded_bytes(const kn_dataset *source, int field) {
    return kn_round_up(source->field_bytes[field], KN_ALIGNMENT);
}

static kn_status read_mapped(const kn_dataset *dataset, kn_item_request request) {
    const callback *self = dataset->state;
    const kn_dataset *source = dataset->sources[0];
    void *inputs[KN_MAX_FIELDS];
    size_t offset = 0;
    for (int i = 0; i < source->field_count; i++) {
        inputs[i] = request.scratch + offset;
        offset += padded_bytes(source, i);
    }
    kn_item_request inner = request;
    inner.fields = inputs;
    KN_TRY(kn_read_source(dataset, 0, inner));
    return with_message(
        self->map(self->options.user, (const void *const *)inputs, request.random, request.fields));
}

/* A bit for each field that the user's function may interpret by position. That is all but a label
 * that keeps its name and its classes, which a function on images only copies. */
static uint32_t reworked_by_map(const kn_dataset *source, const kn_field *fields, int field_count) {
    uint32_t reworked = 0;
    for (int i = 0; i < source->field_count; i++) {
        const kn_field *from = &source->fields[i];
        bool is_kept = !fields;
        for (int j = 0; fields && j < KN_MIN(field_count, KN_MAX_FIELDS); j++) {
            const kn_field *to = &fields[j];
            is_kept |= to->name && !strcmp(to->name, from->name) && to->shape.rank == 0 &&
                       kn_names_equal((kn_names){from->names, from->name_count},
                                      (kn_names){to->names, to->name_count});
        }
        if (!is_kept || from->shape.rank > 0) reworked |= 1U << i;
    }
    return reworked;
}

kn_dataset *kn_dataset_map(kn_dataset *source, const kn_field *fields, int field_count,
                           kn_map_item map, const kn_item_callback_options *options) {
    if (!source) kn_dataset_missing(__func__);
    callback *self = new_callback(__func__, (callback){.map = map}, source != NULL, options);
    if (!self || !source) return kn_dataset_abandon(source);
    size_t scratch_bytes = 0;
    for (int i = 0; i < source->field_count; i++) scratch_bytes += padded_bytes(source, i);
    return kn_dataset_new(
        &(kn_dataset_recipe){.caller = __func__,
                             .length = source->length,
                             .fields = fields ? fields : source->fields,
                             .field_count = fields ? field_count : source->field_count,
                             .read = read_mapped,
                             .state = self,
                             .free_state = free_callback,
                             .sources = &source,
                             .source_count = 1,
                             .reworked_fields = reworked_by_map(source, fields, field_count),
                             .scratch_bytes = scratch_bytes});
}
