/* A config to and from JSON. Numbers that JSON readers cannot hold are strings: the infinities, and
 * integers above 2^63 - 1. */
#include "config/field.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/atomic_file.h"
#include "io/json_fault.h"
#include "io/number_text.h"
#include "io/text_encoding.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FORMAT_VERSION = 1 };

static bool is_quoted(kn_config_kind kind, const char *value) {
    switch (kind) {
    case KN_CONFIG_TEXT:
    case KN_CONFIG_CHOICE: return true;
    case KN_CONFIG_REAL: return strstr(value, "inf") != NULL;
    case KN_CONFIG_UINT: return *value != '-' && strtoull(value, NULL, 10) > INT64_MAX;
    default: return false;
    }
}

static kn_status append_string(kn_text *text, const char *value) {
    json_t *string = json_string(value);
    if (!string) return kn_fail(KN_ERROR_ARGUMENT, "must be UTF-8");
    const size_t size = json_dumpb(string, NULL, 0, JSON_ENCODE_ANY);
    char *quoted = kn_alloc(size + 1, 1);
    if (quoted) json_dumpb(string, quoted, size, JSON_ENCODE_ANY);
    json_decref(string);
    if (!quoted) return KN_ERROR_MEMORY;
    kn_text_append(text, "%s", quoted);
    kn_free(quoted);
    return KN_OK;
}

static kn_status append_value(kn_text *text, kn_config_kind kind, const char *value) {
    if (is_quoted(kind, value)) return append_string(text, value);
    /* Without a point, -0 would come back as the integer 0. */
    kn_text_append(text, "%s%s", value,
                   kind == KN_CONFIG_REAL && !strpbrk(value, ".e") ? ".0" : "");
    return KN_OK;
}

static kn_status append_member(kn_text *text, const kn_config_field *field, const void *config) {
    kn_text value = {0};
    kn_text_append(text, ",\n  ");
    kn_status status = append_string(text, field->name);
    kn_text_append(text, ": ");
    if (status == KN_OK) status = kn_config_field_get(field, config, &value);
    if (status == KN_OK) status = append_value(text, field->kind, kn_text_string(&value));
    kn_text_free(&value);
    if (status != KN_ERROR_ARGUMENT) return status;
    return kn_fail(status, "config: '%s' %s", field->name, kn_error_message());
}

static kn_status append_json(kn_text *text, const kn_config_schema *schema, const void *config) {
    if (!config) return kn_fail(KN_ERROR_ARGUMENT, "config: the struct is NULL");
    KN_TRY(kn_config_check_schema(schema));
    kn_text_append(text, "{\n  \"%s\": %d", KN_CONFIG_VERSION_KEY, FORMAT_VERSION);
    for (size_t i = 0; i < schema->count; i++) {
        if (!schema->fields[i].flag_only) KN_TRY(append_member(text, &schema->fields[i], config));
    }
    kn_text_append(text, "\n}\n");
    return text->failed ? KN_ERROR_MEMORY : KN_OK;
}

size_t kn_config_to_json(const kn_config_schema *schema, const void *config, char *text,
                         size_t capacity) {
    kn_text json = {0};
    json.failed = append_json(&json, schema, config) != KN_OK;
    return kn_text_deliver(&json, text, capacity);
}

kn_status kn_config_save(const kn_config_schema *schema, const void *config, const char *path) {
    if (!path) return kn_fail(KN_ERROR_ARGUMENT, "kn_config_save: the path is NULL");
    kn_text json = {0};
    kn_status status = append_json(&json, schema, config);
    if (status == KN_OK) status = kn_write_file_atomically(path, json.data, json.length);
    kn_text_free(&json);
    return status;
}

/* The value as a user would type it; NULL if it is of the wrong JSON type. */
static const char *text_of(kn_config_kind kind, const json_t *value,
                           char digits[KN_NUMBER_CAPACITY]) {
    if (json_is_string(value)) {
        return is_quoted(kind, json_string_value(value)) ? json_string_value(value) : NULL;
    }
    if (kind == KN_CONFIG_BOOL && json_is_boolean(value)) {
        return json_is_true(value) ? "true" : "false";
    }
    if (kind != KN_CONFIG_INT && kind != KN_CONFIG_UINT && kind != KN_CONFIG_REAL) return NULL;
    if (json_is_integer(value)) {
        snprintf(digits, KN_NUMBER_CAPACITY, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    } else if (json_is_real(value)) {
        kn_write_number(json_real_value(value), false, digits);
    }
    return json_is_number(value) ? digits : NULL;
}

static kn_status set_key(kn_config_draft *draft, const char *key, const json_t *value) {
    static const char *const wanted[] = {
        [KN_CONFIG_BOOL] = "true or false",  [KN_CONFIG_INT] = "a whole number",
        [KN_CONFIG_UINT] = "a whole number", [KN_CONFIG_REAL] = "a number",
        [KN_CONFIG_TEXT] = "a string",       [KN_CONFIG_CHOICE] = "a string"};
    for (size_t i = 0; i < draft->schema->count; i++) {
        const kn_config_field *field = &draft->schema->fields[i];
        if (strcmp(field->name, key) != 0) continue;
        char digits[KN_NUMBER_CAPACITY];
        const char *text = text_of(field->kind, value, digits);
        if (!text && json_is_string(value)) {
            return kn_fail(KN_ERROR_FORMAT, "'%s' must be %s, not the string \"%s\"", key,
                           wanted[field->kind], json_string_value(value));
        }
        if (!text) return kn_fail(KN_ERROR_FORMAT, "'%s' must be %s", key, wanted[field->kind]);
        if (kn_config_draft_set(draft, field, text) == KN_OK) return KN_OK;
        return kn_fail(KN_ERROR_FORMAT, "'%s' %s", key, kn_error_message());
    }
    return kn_fail(KN_ERROR_FORMAT, "unknown key '%s'", key);
}

static kn_status set_keys(kn_config_draft *draft, json_t *root) {
    if (!json_is_object(root)) return kn_fail(KN_ERROR_FORMAT, "not a JSON object");
    const json_t *version = json_object_get(root, KN_CONFIG_VERSION_KEY);
    if (json_is_string(version))
        return kn_fail(KN_ERROR_FORMAT, "'%s' must be a number, not a string",
                       KN_CONFIG_VERSION_KEY);
    if (version && json_number_value(version) != FORMAT_VERSION) {
        return kn_fail(KN_ERROR_FORMAT, "'%s' is not %d, the one that Kiln %s reads",
                       KN_CONFIG_VERSION_KEY, FORMAT_VERSION, kn_version());
    }
    const char *key;
    json_t *value;
    json_object_foreach(root, key, value) {
        if (value != version) KN_TRY(set_key(draft, key, value));
    }
    return KN_OK;
}

static kn_status parse_json(kn_config_draft *draft, const char *json, size_t size,
                            const char *source) {
    json_error_t error;
    const locale_t previous = kn_enter_c_locale();
    json_t *root = json_loadb(json, size, JSON_REJECT_DUPLICATES, &error);
    kn_leave_c_locale(previous);
    if (!root) {
        return kn_fail(KN_ERROR_FORMAT, "%s: line %d, column %d: %s", source, error.line,
                       error.column, kn_json_fault(&error));
    }
    const kn_status status = set_keys(draft, root);
    json_decref(root);
    return status == KN_OK ? KN_OK : kn_fail(status, "%s: %s", source, kn_error_message());
}

/* PowerShell and Notepad may save a byte-order mark, and UTF-16. */
static kn_status read_json(kn_config_draft *draft, const char *bytes, size_t size,
                           const char *source) {
    char *json = kn_alloc_copy(bytes, size + 1, 1);
    kn_status status = json ? kn_convert_to_utf8(source, NULL, &json, &size) : KN_ERROR_MEMORY;
    if (status == KN_OK) status = parse_json(draft, json, size, source);
    kn_free(json);
    return status;
}

kn_status kn_config_draft_load(kn_config_draft *draft, const char *path) {
    enum { MAX_BYTES = 1 << 20 };
    FILE *file = fopen(path, "rbe");
    if (!file) return kn_fail(KN_ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    char *json = kn_alloc(MAX_BYTES + 2, 1);
    const size_t size = json ? fread(json, 1, MAX_BYTES + 1, file) : 0;
    kn_status status = KN_ERROR_MEMORY;
    if (ferror(file)) {
        status = kn_fail(KN_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
    } else if (size > MAX_BYTES) {
        status = kn_fail(KN_ERROR_FORMAT, "%s: over 1 MiB, so not a config", path);
    } else if (json) {
        status = read_json(draft, json, size, path);
    }
    kn_free(json);
    fclose(file);
    return status;
}

static kn_status update(const kn_config_schema *schema, void *config, const char *source,
                        bool is_path) {
    if (!config || !source) return kn_fail(KN_ERROR_ARGUMENT, "config: an argument is NULL");
    kn_config_draft draft;
    kn_status status = kn_config_draft_begin(&draft, schema);
    if (status == KN_OK) {
        status = is_path ? kn_config_draft_load(&draft, source)
                         : read_json(&draft, source, strlen(source), "config");
    }
    if (status == KN_OK) kn_config_draft_apply(&draft, config, true);
    kn_config_draft_end(&draft);
    return status;
}

kn_status kn_config_from_json(const kn_config_schema *schema, void *config, const char *json) {
    return update(schema, config, json, false);
}

kn_status kn_config_load(const kn_config_schema *schema, void *config, const char *path) {
    return update(schema, config, path, true);
}
