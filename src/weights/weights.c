/* Keeps a weight set's entries, its index by name and its metadata. A tensor of a file is read
 * lazily, the first time that its values are asked for. */
#include "weights/weights.h"

#include "base/error.h"
#include "base/text.h"
#include "io/utf8.h"
#include "tensor/call.h"
#include "tensor/load/replace.h"

#include <string.h>

kn_status kn_json_out_of_memory(void) {
    return kn_fail(KN_ERROR_MEMORY, "out of host memory");
}

static pthread_rwlock_t layers_lock = PTHREAD_RWLOCK_INITIALIZER;

static void reset_layers_lock(void) {
    layers_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

static void prepare_for_forks(void) {
    kn_at_fork(NULL, NULL, reset_layers_lock);
}

bool kn_lock_layers(bool changes_them) {
    static pthread_once_t prepared = PTHREAD_ONCE_INIT;
    pthread_once(&prepared, prepare_for_forks);
    return (changes_them ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&layers_lock) == 0;
}

void kn_unlock_layers(void) {
    pthread_rwlock_unlock(&layers_lock);
}

kn_status kn_tensor_list_add(kn_tensor_list *list, const char *prefix, kn_named_tensor item) {
    kn_text name = {0};
    kn_text_append(&name, "%s%s%s", prefix, *prefix ? "." : "", item.name);
    if (!name.failed && KN_PUSH(*list, (kn_named_tensor){name.data, item.tensor})) return KN_OK;
    kn_text_free(&name);
    return KN_ERROR_MEMORY;
}

typedef struct variable_walk {
    const char *prefix;
    kn_tensor_list *list;
} variable_walk;

static kn_status append_variable(void *user, const kn_module_entry *entry) {
    const variable_walk *walk = user;
    return kn_tensor_list_add(walk->list, walk->prefix,
                              (kn_named_tensor){entry->name, entry->variable});
}

kn_status kn_list_variables(const kn_named_module *modules, size_t count, kn_tensor_list *list) {
    if (!modules && count) return kn_fail(KN_ERROR_ARGUMENT, "the list of modules is NULL");
    for (size_t i = 0; i < count; i++) {
        variable_walk walk = {modules[i].name ? modules[i].name : "", list};
        KN_TRY(kn_module_status(modules[i].module));
        KN_TRY(kn_module_visit(modules[i].module, append_variable, &walk));
    }
    return KN_OK;
}

void kn_tensor_list_free(kn_tensor_list *list) {
    for (size_t i = 0; i < list->count; i++) kn_free((void *)list->items[i].name);
    kn_free(list->items);
    *list = (kn_tensor_list){0};
}

kn_weights *kn_weights_new(void) {
    kn_weights *weights = kn_alloc(1, sizeof *weights);
    if (!weights) return NULL;
    pthread_mutex_init(&weights->reading, NULL);
    weights->metadata = json_object();
    if (weights->metadata) return weights;
    kn_weights_free(weights);
    kn_json_out_of_memory();
    return NULL;
}

static void truncate_tensors(kn_weights *weights, size_t count) {
    while (weights->entries.count > count) {
        const kn_weight *last = &weights->entries.items[--weights->entries.count];
        kn_string_map_remove(&weights->positions, last->name, strlen(last->name));
        kn_release(last->tensor);
        kn_region_release(last->source.region);
        kn_free(last->name);
    }
}

void kn_weights_free(kn_weights *weights) {
    if (!weights) return;
    kn_string_map_free(&weights->positions);
    truncate_tensors(weights, 0);
    kn_free(weights->entries.items);
    pthread_mutex_destroy(&weights->reading);
    json_decref(weights->metadata);
    kn_free(weights);
}

kn_status kn_weights_status(const kn_weights *weights) {
    if (weights) return KN_OK;
    const kn_status cause = kn_error_status();
    if (cause != KN_OK) return cause;
    return kn_fail(KN_ERROR_ARGUMENT, "the weights are NULL");
}

static kn_status check_text(const char *text, const char *role) {
    if (!text) return kn_fail(KN_ERROR_ARGUMENT, "%s is NULL", role);
    return kn_is_utf8(text) ? KN_OK : kn_fail(KN_ERROR_ARGUMENT, "%s is not UTF-8", role);
}

/* Appends the name with an absent tensor. */
static kn_status reserve_name(kn_weights *weights, const char *name) {
    KN_TRY(check_text(name, "a tensor's name"));
    if (strcmp(name, KN_METADATA_NAME) == 0 || kn_weights_position(weights, name) >= 0) {
        return kn_fail(KN_ERROR_ARGUMENT, "the name \"%s\" is taken", KN_PRINTABLE(name));
    }
    const size_t position = weights->entries.count;
    char *copy = KN_RESERVE(weights->entries, position + 1) ? kn_copy_string(name) : NULL;
    if (!copy) return KN_ERROR_MEMORY;
    if (!kn_string_map_put(&weights->positions, copy, strlen(copy), (int64_t)position)) {
        kn_free(copy);
        return KN_ERROR_MEMORY;
    }
    weights->entries.items[weights->entries.count++] = (kn_weight){.name = copy};
    return KN_OK;
}

static kn_status reserve_tensor(kn_weights *weights, kn_named_tensor item) {
    KN_TRY(reserve_name(weights, item.name));
    const kn_status status = kn_tensor_status(item.tensor);
    if (status == KN_OK) return KN_OK;
    return kn_fail(status, "cannot add \"%s\" to the weights: %s", KN_PRINTABLE(item.name),
                   kn_error_message());
}

kn_status kn_weights_add_source(kn_weights *weights, const char *name,
                                const kn_stored_tensor *source) {
    KN_TRY(reserve_name(weights, name));
    weights->entries.items[weights->entries.count - 1].source = *source;
    kn_region_retain(source->region);
    return KN_OK;
}

kn_status kn_weights_share(kn_weights *weights, const kn_weights *other, size_t index) {
    const kn_weight *entry = &other->entries.items[index];
    if (kn_weights_unread(other, index))
        return kn_weights_add_source(weights, entry->name, &entry->source);
    return kn_weights_add(weights, &(kn_named_tensor){entry->name, entry->tensor}, 1);
}

/* Gives `entries` kept handles, which are to be released also on failure. */
static kn_status keep_together(const kn_named_tensor *tensors, size_t count, kn_weight *entries) {
    kn_tensor *handles = kn_alloc(2 * count, sizeof *handles);
    if (!handles) return KN_ERROR_MEMORY;
    kn_tensor *kept = handles + count;
    for (size_t i = 0; i < count; i++) handles[i] = tensors[i].tensor;
    const kn_status status = kn_keep_many(handles, count, kept);
    for (size_t i = 0; i < count; i++) entries[i].tensor = kept[i];
    kn_free(handles);
    return status;
}

kn_status kn_weights_add(kn_weights *weights, const kn_named_tensor *tensors, size_t count) {
    KN_TRY(kn_weights_status(weights));
    if (count == 0) return KN_OK;
    if (!tensors) return kn_fail(KN_ERROR_ARGUMENT, "the list of tensors is NULL");
    const size_t first = weights->entries.count;
    kn_status status = KN_OK;
    for (size_t i = 0; i < count && status == KN_OK; i++) {
        status = reserve_tensor(weights, tensors[i]);
    }
    if (status == KN_OK) status = keep_together(tensors, count, weights->entries.items + first);
    if (status != KN_OK) truncate_tensors(weights, first);
    return status;
}

kn_status kn_weights_add_modules(kn_weights *weights, const kn_named_module *modules,
                                 size_t count) {
    KN_TRY(kn_weights_status(weights));
    kn_tensor_list variables = {0};
    const bool is_locked = kn_lock_layers(false);
    kn_status status = kn_list_variables(modules, count, &variables);
    if (status == KN_OK) status = kn_weights_add(weights, variables.items, variables.count);
    if (is_locked) kn_unlock_layers();
    kn_tensor_list_free(&variables);
    return status;
}

kn_status kn_weights_set_metadata(kn_weights *weights, const char *key, const char *value) {
    KN_TRY(kn_weights_status(weights));
    KN_TRY(check_text(key, "a metadata key"));
    KN_TRY(check_text(value, "a metadata value"));
    if (strcmp(key, KN_CHECKSUM_KEY) == 0) {
        return kn_fail(KN_ERROR_ARGUMENT, "the metadata key \"" KN_CHECKSUM_KEY "\" is reserved");
    }
    if (json_object_set_new(weights->metadata, key, json_string(value)) == 0) return KN_OK;
    return kn_json_out_of_memory();
}

size_t kn_weights_count(const kn_weights *weights) {
    return weights ? weights->entries.count : 0;
}

const kn_stored_tensor *kn_weights_source(const kn_weights *weights, size_t index) {
    const kn_stored_tensor *source = &weights->entries.items[index].source;
    return source->region ? source : NULL;
}

const kn_stored_tensor *kn_weights_unread(const kn_weights *weights, size_t index) {
    pthread_mutex_t *reading = (pthread_mutex_t *)&weights->reading;
    pthread_mutex_lock(reading);
    const bool is_read = !kn_is_absent(weights->entries.items[index].tensor);
    pthread_mutex_unlock(reading);
    return is_read ? NULL : kn_weights_source(weights, index);
}

kn_status kn_about_tensor(const char *name, kn_status status) {
    if (status == KN_OK) return KN_OK;
    return kn_fail(status, "tensor \"%s\": %s", KN_PRINTABLE(name), kn_error_message());
}

kn_status kn_weights_check(const kn_weights *weights, size_t index) {
    const kn_weight *entry = &weights->entries.items[index];
    if (!entry->source.region) return kn_tensor_status(entry->tensor);
    if (entry->source.dtype) return kn_region_check(entry->source.region);
    return kn_fail(KN_ERROR_UNSUPPORTED, "tensor \"%s\" has %s, which Kiln lacks; skip that tensor",
                   KN_PRINTABLE(entry->name), entry->source.obstacle);
}

kn_weight_info kn_weights_info(const kn_weights *weights, size_t index) {
    if (index >= kn_weights_count(weights)) return (kn_weight_info){0};
    const kn_weight *entry = &weights->entries.items[index];
    if (entry->source.region)
        return (kn_weight_info){entry->name, entry->source.dtype, entry->source.shape};
    return (kn_weight_info){entry->name, kn_tensor_dtype(entry->tensor),
                            kn_tensor_shape(entry->tensor)};
}

static kn_tensor read_source(const kn_weights *weights, size_t index) {
    const kn_weight *entry = &weights->entries.items[index];
    const kn_stored_tensor *source = &entry->source;
    kn_device cpu = {0};
    int id = 0;
    const bool is_readable =
        kn_weights_check(weights, index) == KN_OK && kn_device_find("cpu", &cpu) == KN_OK;
    kn_open_device *device = is_readable ? kn_resolve_device(cpu, &id) : NULL;
    const size_t bytes = (size_t)kn_shape_count(source->shape) * kn_dtype_size(source->dtype);
    kn_buffer *buffer = device ? kn_pool_take(&device->pool, bytes) : NULL;
    if (buffer && kn_about_tensor(entry->name, kn_stored_tensor_read(source, source->dtype,
                                                                     buffer->memory)) != KN_OK) {
        kn_buffer_release(buffer);
        buffer = NULL;
    }
    return kn_keep_buffer(buffer, id, source->dtype, &source->shape);
}

kn_named_tensor kn_weights_at(const kn_weights *weights, size_t index) {
    if (index >= kn_weights_count(weights)) return (kn_named_tensor){0};
    kn_weight *entry = &weights->entries.items[index];
    if (entry->source.region) {
        pthread_mutex_t *reading = (pthread_mutex_t *)&weights->reading;
        pthread_mutex_lock(reading);
        if (kn_is_absent(entry->tensor)) entry->tensor = read_source(weights, index);
        pthread_mutex_unlock(reading);
    }
    return (kn_named_tensor){entry->name, entry->tensor};
}

int64_t kn_weights_position(const kn_weights *weights, const char *name) {
    return weights && name ? kn_string_map_get(&weights->positions, name, strlen(name)) : -1;
}

kn_tensor kn_weights_find(const kn_weights *weights, const char *name) {
    const int64_t position = kn_weights_position(weights, name);
    return position < 0 ? KN_ABSENT : kn_weights_at(weights, (size_t)position).tensor;
}

const char *kn_weights_metadata(const kn_weights *weights, const char *key) {
    return weights && key ? json_string_value(json_object_get(weights->metadata, key)) : NULL;
}

const char *kn_weights_metadata_key(const kn_weights *weights, size_t index) {
    if (!weights || index >= json_object_size(weights->metadata)) return NULL;
    kn_weights *self = (kn_weights *)weights;
    pthread_mutex_lock(&self->reading);
    if (!self->bookmark || self->bookmark_index > index) {
        self->bookmark = json_object_iter(self->metadata);
        self->bookmark_index = 0;
    }
    for (; self->bookmark_index < index; self->bookmark_index++)
        self->bookmark = json_object_iter_next(self->metadata, self->bookmark);
    const char *key = json_object_iter_key(self->bookmark);
    pthread_mutex_unlock(&self->reading);
    return key;
}
