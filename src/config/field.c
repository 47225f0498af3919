/* Parses, range-checks and prints the members of a user's settings struct by its table of fields,
 * and checks the table itself. */
#include "config/field.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "io/number_text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct interval {
    double low, high;
    bool has_low, has_high; /* Whether each end belongs to it. */
} interval;

static bool parse_interval(const char *text, interval *range) {
    if (*text != '[' && *text != '(') return false;
    range->has_low = *text == '[';
    text = kn_read_number(text + 1, &range->low);
    if (!text || *text != ',') return false;
    text = kn_read_number(text + 1, &range->high);
    if (!text || (*text != ']' && *text != ')') || text[1]) return false;
    range->has_high = *text == ']';
    return range->low <= range->high;
}

static bool is_float(const kn_config_field *field) {
    return field->kind == KN_CONFIG_REAL && field->size == sizeof(float);
}

static kn_status check_allowed(const kn_config_field *field, long double value, const char *text) {
    interval range;
    if (!field->allowed || !parse_interval(field->allowed, &range)) return KN_OK;
    const long double low = is_float(field) ? (float)range.low : range.low;
    const long double high = is_float(field) ? (float)range.high : range.high;
    if ((range.has_low ? value >= low : value > low) &&
        (range.has_high ? value <= high : value < high)) {
        return KN_OK;
    }
    return kn_fail(KN_ERROR_ARGUMENT, "must be in %s, not %s", field->allowed, text);
}

/* The element type that the member is stored as; none for text or an odd size. */
static kn_dtype storage_of(const kn_config_field *field) {
    static const kn_dtype signed_types[] = {[1] = KN_I8, [2] = KN_I16, [4] = KN_I32, [8] = KN_I64};
    static const kn_dtype unsigned_types[] = {
        [1] = KN_U8, [2] = KN_U16, [4] = KN_U32, [8] = KN_U64};
    static const kn_dtype real_types[] = {[4] = KN_F32, [8] = KN_F64};
    if (field->size > sizeof(int64_t)) return KN_DTYPE_DEFAULT;
    switch (field->kind) {
    case KN_CONFIG_BOOL: return field->size == sizeof(bool) ? KN_U8 : KN_DTYPE_DEFAULT;
    case KN_CONFIG_INT:
    case KN_CONFIG_CHOICE: return signed_types[field->size];
    case KN_CONFIG_UINT: return unsigned_types[field->size];
    case KN_CONFIG_REAL: return real_types[field->size];
    default: return KN_DTYPE_DEFAULT;
    }
}

/* The word at `position` of "a|b|c", which is not terminated; NULL if there is none. */
static const char *find_choice(const char *choices, int64_t position, size_t *length) {
    for (; choices && position > 0; position--) {
        choices = strchr(choices, '|');
        if (choices) choices++;
    }
    if (!choices || position < 0) return NULL;
    *length = strcspn(choices, "|");
    return choices;
}

static const char *choices_of(const kn_config_field *field) {
    return field->kind == KN_CONFIG_BOOL ? "false|true" : field->allowed;
}

static kn_status set_choice(const kn_config_field *field, void *member, const char *text) {
    for (int64_t position = 0;; position++) {
        size_t length;
        const char *word = find_choice(choices_of(field), position, &length);
        if (!word) break;
        if (strlen(text) != length || memcmp(text, word, length) != 0) continue;
        kn_convert(member, storage_of(field), &position, KN_I64, 1);
        return KN_OK;
    }
    return kn_fail(KN_ERROR_ARGUMENT, "must be one of %s, not '%s'", choices_of(field), text);
}

static kn_status set_integer(const kn_config_field *field, void *member, const char *text) {
    const bool is_negative = *text == '-', is_signed = field->kind == KN_CONFIG_INT;
    const char *digits = text + (is_negative || *text == '+');
    if (!*digits || digits[strspn(digits, "0123456789")]) {
        return kn_fail(KN_ERROR_ARGUMENT, "must be a whole number, not '%s'", text);
    }
    errno = 0;
    const uint64_t magnitude = strtoull(digits, NULL, 10);
    const bool overflows = errno == ERANGE;
    KN_TRY(check_allowed(field, (long double)magnitude * (is_negative ? -1 : 1), text));
    const uint64_t most = UINT64_MAX >> (64 - 8 * field->size + is_signed);
    const uint64_t least = is_signed ? most + 1 : 0;
    if (overflows || magnitude > (is_negative ? least : most)) {
        return kn_fail(KN_ERROR_ARGUMENT, "must be from %s%" PRIu64 " to %" PRIu64 ", not %s",
                       is_signed ? "-" : "", least, most, text);
    }
    const uint64_t bits = is_negative ? 0 - magnitude : magnitude;
    kn_convert(member, storage_of(field), &bits, KN_U64, 1);
    return KN_OK;
}

static kn_status set_real(const kn_config_field *field, void *member, const char *text) {
    double value;
    const char *end = kn_read_number(text, &value);
    if (!end || *end || isnan(value)) {
        return kn_fail(KN_ERROR_ARGUMENT, "must be a number such as 0.5 or 1e-4, not '%s'", text);
    }
    if (is_float(field) && isfinite(value) && isinf((float)value)) {
        return kn_fail(KN_ERROR_ARGUMENT, "must fit a float, and %s does not", text);
    }
    KN_TRY(check_allowed(field, is_float(field) ? (float)value : value, text));
    kn_convert(member, storage_of(field), &value, KN_F64, 1);
    return KN_OK;
}

static kn_status set_text(const kn_config_field *field, char *member, const char *text) {
    const size_t length = strlen(text);
    if (length >= field->size) {
        return kn_fail(KN_ERROR_ARGUMENT, "must be at most %zu bytes long, not %zu",
                       field->size - 1, length);
    }
    memset(member, 0, field->size);
    memcpy(member, text, length + 1);
    return KN_OK;
}

/* A bad value is KN_ERROR_ARGUMENT, with a message that reads on from the field's name. */
static kn_status set_field(const kn_config_field *field, void *config, const char *text) {
    char *member = (char *)config + field->offset;
    switch (field->kind) {
    case KN_CONFIG_INT:
    case KN_CONFIG_UINT: return set_integer(field, member, text);
    case KN_CONFIG_REAL: return set_real(field, member, text);
    case KN_CONFIG_TEXT: return set_text(field, member, text);
    default: return set_choice(field, member, text);
    }
}

static kn_status get_choice(const kn_config_field *field, const void *member, kn_text *text) {
    int64_t position;
    kn_convert(&position, KN_I64, member, storage_of(field), 1);
    size_t length;
    const char *word = find_choice(choices_of(field), position, &length);
    if (!word) {
        return kn_fail(KN_ERROR_ARGUMENT, "must be a position in %s, not %" PRId64,
                       choices_of(field), position);
    }
    kn_text_append(text, "%.*s", (int)length, word);
    return KN_OK;
}

static kn_status get_number(const kn_config_field *field, const void *member, kn_text *text) {
    const size_t start = text->length;
    if (field->kind == KN_CONFIG_REAL) {
        double value;
        char digits[KN_NUMBER_CAPACITY];
        kn_convert(&value, KN_F64, member, storage_of(field), 1);
        kn_write_number(value, is_float(field), digits);
        kn_text_append(text, "%s", digits);
    } else {
        int64_t value;
        kn_convert(&value, KN_I64, member, storage_of(field), 1);
        if (field->kind == KN_CONFIG_INT) kn_text_append(text, "%" PRId64, value);
        if (field->kind == KN_CONFIG_UINT) kn_text_append(text, "%" PRIu64, (uint64_t)value);
    }
    if (text->failed) return KN_ERROR_MEMORY;
    uint64_t unused;
    return field->kind == KN_CONFIG_REAL ? set_real(field, &unused, text->data + start)
                                         : set_integer(field, &unused, text->data + start);
}

kn_status kn_config_field_get(const kn_config_field *field, const void *config, kn_text *text) {
    const char *member = (const char *)config + field->offset;
    if (field->kind == KN_CONFIG_TEXT) {
        if (!memchr(member, 0, field->size)) return kn_fail(KN_ERROR_ARGUMENT, "must end in a NUL");
        kn_text_append(text, "%s", member);
    } else if (field->kind == KN_CONFIG_BOOL || field->kind == KN_CONFIG_CHOICE) {
        KN_TRY(get_choice(field, member, text));
    } else {
        KN_TRY(get_number(field, member, text));
    }
    return text->failed ? KN_ERROR_MEMORY : KN_OK;
}

bool kn_config_spells(const char *flag, size_t length, const char *name) {
    if (strlen(name) != length) return false;
    for (size_t i = 0; i < length; i++) {
        if (flag[i] != name[i] && !(strchr("-_.", flag[i]) && strchr("-_.", name[i]))) return false;
    }
    return true;
}

/* What is wrong with row `index` of the table, besides its default; NULL if nothing is. */
static const char *fault_of(const kn_config_schema *schema, size_t index) {
    static const char *const taken[] = {"help", "config", KN_CONFIG_VERSION_KEY};
    const kn_config_field *field = &schema->fields[index];
    if (!field->name || !*field->name) return "has no name";
    const size_t length = strlen(field->name);
    for (size_t i = 0; i < KN_COUNT_OF(taken); i++) {
        if (kn_config_spells(field->name, length, taken[i])) return "has a name that is taken";
    }
    for (size_t i = 0; i < index; i++) {
        if (kn_config_spells(field->name, length, schema->fields[i].name)) return "appears twice";
    }
    if (field->kind == KN_CONFIG_TEXT ? field->size == 0 : storage_of(field) == KN_DTYPE_DEFAULT) {
        return "has a size that does not fit its kind";
    }
    if (field->kind == KN_CONFIG_CHOICE) return field->allowed ? NULL : "lists no choices";
    if (!field->allowed) return NULL;
    if (field->kind == KN_CONFIG_TEXT || field->kind == KN_CONFIG_BOOL) {
        return "is of a kind that takes no `allowed`";
    }
    interval range;
    return parse_interval(field->allowed, &range) ? NULL : "needs an interval such as (0, 1]";
}

kn_status kn_config_draft_begin(kn_config_draft *draft, const kn_config_schema *schema) {
    *draft = (kn_config_draft){.schema = schema};
    if (!schema || (schema->count && !schema->fields)) {
        return kn_fail(KN_ERROR_STATE, "config: there is no field table");
    }
    size_t extent = 0;
    for (size_t i = 0; i < schema->count; i++) {
        const kn_config_field *field = &schema->fields[i];
        const char *fault = fault_of(schema, i);
        if (fault) {
            return kn_fail(KN_ERROR_STATE, "config: the table's field '%s' %s",
                           field->name ? field->name : "", fault);
        }
        extent = KN_MAX(extent, field->offset + field->size);
    }
    draft->values = kn_alloc(extent, 1);
    draft->is_given = kn_alloc(schema->count, sizeof(bool));
    if (!draft->values || !draft->is_given) return KN_ERROR_MEMORY;
    for (size_t i = 0; i < schema->count; i++) {
        const kn_config_field *field = &schema->fields[i];
        if (field->initial && set_field(field, draft->values, field->initial) != KN_OK) {
            return kn_fail(KN_ERROR_STATE, "config: the default of '%s' %s", field->name,
                           kn_error_message());
        }
    }
    return KN_OK;
}

kn_status kn_config_draft_set(kn_config_draft *draft, const kn_config_field *field,
                              const char *text) {
    KN_TRY(set_field(field, draft->values, text));
    draft->is_given[field - draft->schema->fields] = true;
    return KN_OK;
}

void kn_config_draft_apply(const kn_config_draft *draft, void *config, bool only_given) {
    for (size_t i = 0; draft->values && i < draft->schema->count; i++) {
        const kn_config_field *field = &draft->schema->fields[i];
        if (only_given && !draft->is_given[i]) continue;
        memcpy((char *)config + field->offset, draft->values + field->offset, field->size);
    }
}

void kn_config_draft_end(kn_config_draft *draft) {
    kn_free(draft->values);
    kn_free(draft->is_given);
}

kn_status kn_config_check_schema(const kn_config_schema *schema) {
    kn_config_draft draft;
    const kn_status status = kn_config_draft_begin(&draft, schema);
    kn_config_draft_end(&draft);
    return status;
}

kn_status kn_config_defaults(const kn_config_schema *schema, void *config) {
    if (!config) return kn_fail(KN_ERROR_ARGUMENT, "kn_config_defaults: the struct is NULL");
    kn_config_draft draft;
    const kn_status status = kn_config_draft_begin(&draft, schema);
    if (status == KN_OK) kn_config_draft_apply(&draft, config, false);
    kn_config_draft_end(&draft);
    return status;
}
