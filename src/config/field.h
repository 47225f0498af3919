/* What flags and JSON share: one field of a config as text, and a draft, the working copy that lets
 * a failed parse leave the caller's struct unchanged. */
#ifndef KILN_CONFIG_FIELD_H
#define KILN_CONFIG_FIELD_H

#include "base/text.h"

#include <kiln/config.h>

#define KN_CONFIG_VERSION_KEY "format_version"

/* Appends the value as a user would type it. A value that the field does not allow is
 * KN_ERROR_ARGUMENT, with a message that reads on from the field's name. */
kn_status kn_config_field_get(const kn_config_field *field, const void *config, kn_text *text);

/* Whether a flag's `length` characters spell this name, with '-' for '_' and '.'. */
bool kn_config_spells(const char *flag, size_t length, const char *name);

kn_status kn_config_check_schema(const kn_config_schema *schema);

/* A working copy of the caller's struct. */
typedef struct kn_config_draft {
    const kn_config_schema *schema;
    unsigned char *values;
    bool *is_given; /* For each field: whether JSON or a flag has set it. */
} kn_config_draft;

/* Checks the table and starts from its defaults. End the draft on failure too. */
kn_status kn_config_draft_begin(kn_config_draft *draft, const kn_config_schema *schema);
kn_status kn_config_draft_set(kn_config_draft *draft, const kn_config_field *field,
                              const char *text);

/* Copies the fields, or only the given ones, into the caller's struct. */
void kn_config_draft_apply(const kn_config_draft *draft, void *config, bool only_given);
void kn_config_draft_end(kn_config_draft *draft);

/* Sets the keys of a JSON file. */
kn_status kn_config_draft_load(kn_config_draft *draft, const char *path);

#endif
