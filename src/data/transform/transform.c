/* Reads the transformed field from the source into scratch memory, and applies the transform's
 * function from there into the caller's buffer. */
#include "data/transform/transform.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

static size_t input_bytes(const kn_dataset *source, int field) {
    return kn_round_up(source->field_bytes[field], KN_ALIGNMENT);
}

/* The other fields go straight to the caller's buffers. */
static kn_status read_transformed(const kn_dataset *dataset, kn_item_request request) {
    const kn_transform *self = dataset->state;
    const kn_dataset *source = dataset->sources[0];
    void *fields[KN_MAX_FIELDS];
    for (int i = 0; i < dataset->field_count; i++) fields[i] = request.fields[i];
    fields[self->field] = request.scratch;
    kn_item_request inner = request;
    inner.fields = fields;
    KN_TRY(kn_read_source(dataset, 0, inner));
    if (dataset->field_bytes[self->field] == 0) return KN_OK;
    self->apply(self->settings,
                &(kn_transform_call){.from = &source->fields[self->field],
                                     .to = &dataset->fields[self->field],
                                     .input = request.scratch,
                                     .output = request.fields[self->field],
                                     .random = request.random,
                                     .work = request.scratch + input_bytes(source, self->field)});
    return KN_OK;
}

static void free_transform(void *state) {
    kn_free(((kn_transform *)state)->settings);
    kn_free(state);
}

bool kn_transform_begin(const char *caller, const kn_dataset *source, const char *field,
                        kn_transform *transform) {
    if (!source) {
        kn_dataset_missing(caller);
        return false;
    }
    const int index = kn_dataset_find_field(source, field);
    if (index < 0) {
        kn_fail(kn_error_status(), "%s: %s", caller, kn_error_message());
        return false;
    }
    *transform = (kn_transform){.field = index, .result = source->fields[index]};
    return true;
}

kn_dataset *kn_transform_finish(const char *caller, kn_dataset *source,
                                const kn_transform *transform) {
    kn_transform *self = kn_alloc(1, sizeof *self);
    if (!self) {
        kn_free(transform->settings);
        return kn_dataset_abandon(source);
    }
    *self = *transform;
    kn_field fields[KN_MAX_FIELDS];
    memcpy(fields, source->fields, sizeof fields);
    fields[self->field] = self->result;
    return kn_dataset_new(
        &(kn_dataset_recipe){.caller = caller,
                             .length = source->length,
                             .fields = fields,
                             .field_count = source->field_count,
                             .read = read_transformed,
                             .state = self,
                             .free_state = free_transform,
                             .sources = &source,
                             .source_count = 1,
                             .reworked_fields = self->keeps_values ? 0 : 1U << self->field,
                             .scratch_bytes = input_bytes(source, self->field) + self->work_bytes});
}
