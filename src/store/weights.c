#include "store/weights.h"

#include "base/error.h"
#include "base/text.h"

#include <string.h>

kn_status kn_json_out_of_memory(void) {
    return kn_fail(KN_ERROR_MEMORY, "out of host memory");
}

kn_printable_text kn_printable(const char *text) {
    kn_printable_text result = {{0}};
    size_t length = strnlen(text, sizeof result.text - sizeof "...");
    while (length && ((unsigned char)text[length] & 0xC0) == 0x80)
        length--; /* inside a character */
    for (size_t i = 0; i < length; i++) {
        result.text[i] = (unsigned char)text[i] < ' ' || text[i] == '\x7f' ? '?' : text[i];
    }
    if (text[length]) memcpy(result.text + length, "...", sizeof "...");
    return result;
}

void *kn_tensor_bytes(kn_tensor tensor, size_t *size) {
    if (kn_tensor_status(tensor) != KN_OK) return NULL;
    const kn_dtype dtype = kn_tensor_dtype(tensor);
    const size_t count = (size_t)kn_tensor_count(tensor);
    *size = count * kn_dtype_size(dtype);
    void *bytes = kn_alloc_aligned(KN_MAX(*size, 1));
    if (!bytes || kn_read(tensor, dtype, bytes, count) == KN_OK) return bytes;
    kn_free_aligned(bytes);
    return NULL;
}

/* On failure the list is as it was. */
static kn_status append_named(kn_tensor_list *list, const char *prefix, kn_named_tensor item) {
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
    return append_named(walk->list, walk->prefix, (kn_named_tensor){entry->name, entry->variable});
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
    weights->positions = json_object();
    weights->metadata = json_object();
    if (weights->positions && weights->metadata) return weights;
    kn_weights_free(weights);
    kn_json_out_of_memory();
    return NULL;
}

static void truncate_tensors(kn_weights *weights, size_t count) {
    while (weights->tensors.count > count) {
        const kn_named_tensor *last = &weights->tensors.items[--weights->tensors.count];
        json_object_del(weights->positions, last->name);
        kn_release(last->tensor);
        kn_free((void *)last->name);
    }
}

void kn_weights_free(kn_weights *weights) {
    if (!weights) return;
    truncate_tensors(weights, 0);
    kn_tensor_list_free(&weights->tensors);
    json_decref(weights->positions);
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
    /* jansson fails alike for bad text and for want of memory; only the first is the caller's. */
    json_t *checked = json_string(text);
    json_t *unchecked = checked ? NULL : json_string_nocheck(text);
    kn_status status = KN_OK;
    if (unchecked) {
        status = kn_fail(KN_ERROR_ARGUMENT, "%s is not UTF-8", role);
    } else if (!checked) {
        status = kn_json_out_of_memory();
    }
    json_decref(checked);
    json_decref(unchecked);
    return status;
}

/* Appends the name with an absent tensor. */
static kn_status reserve_name(kn_weights *weights, kn_named_tensor item) {
    KN_TRY(check_text(item.name, "a tensor's name"));
    if (strcmp(item.name, KN_METADATA_NAME) == 0 || kn_weights_position(weights, item.name) >= 0) {
        return kn_fail(KN_ERROR_ARGUMENT, "the name \"%s\" is taken", KN_PRINTABLE(item.name));
    }
    const kn_status status = kn_tensor_status(item.tensor);
    if (status != KN_OK) {
        return kn_fail(status, "cannot add \"%s\" to the weights: %s", KN_PRINTABLE(item.name),
                       kn_error_message());
    }
    const json_int_t position = (json_int_t)weights->tensors.count;
    KN_TRY(append_named(&weights->tensors, "", (kn_named_tensor){.name = item.name}));
    if (json_object_set_new(weights->positions, item.name, json_integer(position)) == 0) {
        return KN_OK;
    }
    return kn_json_out_of_memory();
}

/* Gives `entries` kept handles, which are to be released also on failure. */
static kn_status keep_together(const kn_named_tensor *tensors, size_t count,
                               kn_named_tensor *entries) {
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
    const size_t first = weights->tensors.count;
    kn_status status = KN_OK;
    for (size_t i = 0; i < count && status == KN_OK; i++) {
        status = reserve_name(weights, tensors[i]);
    }
    if (status == KN_OK) status = keep_together(tensors, count, weights->tensors.items + first);
    if (status != KN_OK) truncate_tensors(weights, first);
    return status;
}

kn_status kn_weights_add_modules(kn_weights *weights, const kn_named_module *modules,
                                 size_t count) {
    KN_TRY(kn_weights_status(weights));
    kn_tensor_list variables = {0};
    kn_status status = kn_list_variables(modules, count, &variables);
    if (status == KN_OK) status = kn_weights_add(weights, variables.items, variables.count);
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
    return weights ? weights->tensors.count : 0;
}

kn_named_tensor kn_weights_at(const kn_weights *weights, size_t index) {
    return index < kn_weights_count(weights) ? weights->tensors.items[index] : (kn_named_tensor){0};
}

int64_t kn_weights_position(const kn_weights *weights, const char *name) {
    const json_t *position = weights && name ? json_object_get(weights->positions, name) : NULL;
    return position ? json_integer_value(position) : -1;
}

kn_tensor kn_weights_find(const kn_weights *weights, const char *name) {
    const int64_t position = kn_weights_position(weights, name);
    return position < 0 ? KN_ABSENT : weights->tensors.items[position].tensor;
}

const char *kn_weights_metadata(const kn_weights *weights, const char *key) {
    return weights && key ? json_string_value(json_object_get(weights->metadata, key)) : NULL;
}

const char *kn_weights_metadata_key(const kn_weights *weights, size_t index) {
    void *entry = weights ? json_object_iter(weights->metadata) : NULL;
    for (; entry && index; index--) entry = json_object_iter_next(weights->metadata, entry);
    return entry ? json_object_iter_key(entry) : NULL;
}
