/* Fills a config from the command line, much as argparse does, and writes its --help. Files given
 * with --config are read first, so that flags override them. */
#include "config/field.h"

#include "base/error.h"

#include <stdio.h>
#include <string.h>

enum { HELP_WIDTH = 80, HELP_INDENT = 28, FLAG_CAPACITY = 128 };

typedef struct arguments {
    char *const *items;
    int count, next;
} arguments;

/* `--name` or `--name=value`. */
typedef struct flag {
    const char *name;
    size_t length;
    const char *value;
} flag;

static bool is_flag(const char *argument) {
    return strncmp(argument, "--", 2) == 0;
}

static flag split_flag(const char *argument) {
    const char *name = argument + 2;
    const size_t length = strcspn(name, "=");
    return (flag){name, length, name[length] ? name + length + 1 : NULL};
}

static kn_status take_value(arguments *rest, flag *given) {
    if (!given->value && rest->next < rest->count && !is_flag(rest->items[rest->next])) {
        given->value = rest->items[rest->next++];
    }
    if (given->value) return KN_OK;
    return kn_fail(KN_ERROR_ARGUMENT, "--%.*s needs a value", (int)given->length, given->name);
}

static void spell_flag(const kn_config_field *field, char text[FLAG_CAPACITY]) {
    snprintf(text, FLAG_CAPACITY, "%s", field->name);
    for (char *letter = text; *letter; letter++) {
        if (*letter == '_' || *letter == '.') *letter = '-';
    }
}

static const kn_config_field *find_field(const kn_config_schema *schema, const char *name,
                                         size_t length) {
    for (size_t i = 0; i < schema->count; i++) {
        if (kn_config_spells(name, length, schema->fields[i].name)) return &schema->fields[i];
    }
    return NULL;
}

static kn_status load_config_files(kn_config_draft *draft, arguments rest) {
    while (rest.next < rest.count) {
        const char *argument = rest.items[rest.next++];
        if (!is_flag(argument)) continue;
        flag given = split_flag(argument);
        if (!kn_config_spells(given.name, given.length, "config")) continue;
        KN_TRY(take_value(&rest, &given));
        KN_TRY(kn_config_draft_load(draft, given.value));
    }
    return KN_OK;
}

static kn_status set_next_flag(kn_config_draft *draft, arguments *rest) {
    const char *argument = rest->items[rest->next++];
    if (!is_flag(argument)) return kn_fail(KN_ERROR_ARGUMENT, "unexpected argument '%s'", argument);
    flag given = split_flag(argument);
    if (kn_config_spells(given.name, given.length, "config")) return take_value(rest, &given);

    const kn_config_field *field = find_field(draft->schema, given.name, given.length);
    if (!field && !given.value && strncmp(given.name, "no-", 3) == 0) {
        field = find_field(draft->schema, given.name + 3, given.length - 3);
        if (field && field->kind != KN_CONFIG_BOOL) field = NULL;
        given.value = "false";
    }
    if (!field) {
        return kn_fail(KN_ERROR_ARGUMENT, "unknown flag --%.*s", (int)given.length, given.name);
    }
    if (field->kind == KN_CONFIG_BOOL && !given.value) given.value = "true";
    KN_TRY(take_value(rest, &given));
    if (kn_config_draft_set(draft, field, given.value) == KN_OK) return KN_OK;
    return kn_fail(KN_ERROR_ARGUMENT, "--%.*s %s", (int)given.length, given.name,
                   kn_error_message());
}

static kn_status set_flags(kn_config_draft *draft, arguments rest) {
    KN_TRY(load_config_files(draft, rest));
    while (rest.next < rest.count) KN_TRY(set_next_flag(draft, &rest));
    for (size_t i = 0; i < draft->schema->count; i++) {
        if (draft->schema->fields[i].initial || draft->is_given[i]) continue;
        char name[FLAG_CAPACITY];
        spell_flag(&draft->schema->fields[i], name);
        return kn_fail(KN_ERROR_ARGUMENT, "--%s is required", name);
    }
    return KN_OK;
}

kn_status kn_config_parse(const kn_config_schema *schema, void *config, int argc, char *const *argv,
                          bool *wants_help) {
    if (!config || !wants_help || (argc > 0 && !argv)) {
        return kn_fail(KN_ERROR_STATE, "kn_config_parse: an argument is NULL");
    }
    *wants_help = false;
    for (int i = 1; i < argc; i++) {
        if (!argv[i]) return kn_fail(KN_ERROR_STATE, "kn_config_parse: argv[%d] is NULL", i);
        *wants_help |= strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0;
    }
    kn_config_draft draft;
    kn_status status = kn_config_draft_begin(&draft, schema);
    if (status == KN_OK && !*wants_help) {
        status = set_flags(&draft, (arguments){argv, argc, 1});
        if (status == KN_OK) kn_config_draft_apply(&draft, config, false);
    }
    kn_config_draft_end(&draft);
    return status;
}

static void append_flag(kn_text *text, const kn_config_field *field) {
    static const char *const placeholders[] = {[KN_CONFIG_INT] = "N",
                                               [KN_CONFIG_UINT] = "N",
                                               [KN_CONFIG_REAL] = "X",
                                               [KN_CONFIG_TEXT] = "TEXT"};
    char name[FLAG_CAPACITY];
    spell_flag(field, name);
    if (field->kind == KN_CONFIG_BOOL) {
        const bool is_on = field->initial && strcmp(field->initial, "true") == 0;
        kn_text_append(text, "--%s%s", is_on ? "[no-]" : "", name);
    } else {
        kn_text_append(text, "--%s %s", name,
                       field->kind == KN_CONFIG_CHOICE ? field->allowed
                                                       : placeholders[field->kind]);
    }
}

/* Continues a line that is `column` wide with `words`, wrapped in the right-hand column. */
static void append_wrapped(kn_text *text, size_t column, const char *words) {
    bool starts_line = true;
    for (words += strspn(words, " "); *words; words += strspn(words, " ")) {
        const size_t length = strcspn(words, " ");
        if (starts_line ? column + 2 > HELP_INDENT : column + 1 + length > HELP_WIDTH) {
            kn_text_append(text, "\n");
            column = 0;
            starts_line = true;
        }
        const size_t gap = starts_line ? HELP_INDENT - column : 1;
        kn_text_append(text, "%*s%.*s", (int)gap, "", (int)length, words);
        column += gap + length;
        words += length;
        starts_line = false;
    }
    kn_text_append(text, "\n");
}

static void append_field_help(kn_text *text, const kn_config_field *field) {
    kn_text words = {0};
    kn_text_append(&words, "%s", field->help ? field->help : "");
    if (field->allowed && field->kind != KN_CONFIG_CHOICE) {
        kn_text_append(&words, " In %s.", field->allowed);
    }
    if (!field->initial) {
        kn_text_append(&words, " Required.");
    } else if (*field->initial && strcmp(field->initial, "false") != 0) {
        kn_text_append(&words, " Default: %s.", field->initial);
    }
    const size_t start = text->length;
    kn_text_append(text, "  ");
    append_flag(text, field);
    append_wrapped(text, text->length - start, kn_text_string(&words));
    text->failed |= words.failed;
    kn_text_free(&words);
}

static kn_status append_help(kn_text *text, const kn_config_schema *schema, const char *program) {
    KN_TRY(kn_config_check_schema(schema));
    kn_text_append(text, "Usage: %s", program ? program : "program");
    for (size_t i = 0; i < schema->count; i++) {
        if (schema->fields[i].initial) continue;
        kn_text_append(text, " ");
        append_flag(text, &schema->fields[i]);
    }
    kn_text_append(text, " [FLAGS]\n\n");
    if (schema->summary) kn_text_append(text, "%s\n\n", schema->summary);
    for (size_t i = 0; i < schema->count; i++) append_field_help(text, &schema->fields[i]);
    kn_text_append(text, "%-*sRead settings from JSON; flags override them.\n", HELP_INDENT,
                   "  --config FILE");
    kn_text_append(text, "%-*sShow this text.\n", HELP_INDENT, "  -h, --help");
    return text->failed ? KN_ERROR_MEMORY : KN_OK;
}

size_t kn_config_help(const kn_config_schema *schema, const char *program, char *text,
                      size_t capacity) {
    kn_text help = {0};
    help.failed = append_help(&help, schema, program) != KN_OK;
    return kn_text_deliver(&help, text, capacity);
}

static kn_status print_help(const kn_config_schema *schema, const char *program) {
    kn_text help = {0};
    kn_status status = append_help(&help, schema, program);
    if (status == KN_OK && (fputs(kn_text_string(&help), stdout) == EOF || fflush(stdout) == EOF)) {
        status = kn_fail(KN_ERROR_IO, "cannot write the help to stdout");
    }
    kn_text_free(&help);
    return status;
}

bool kn_config_from_main(const kn_config_schema *schema, void *config, int argc, char *const *argv,
                         int *exit_code) {
    const char *program = argc > 0 && argv && argv[0] ? argv[0] : "program";
    const char *slash = strrchr(program, '/');
    if (slash) program = slash + 1;

    bool wants_help = false;
    kn_status status = kn_config_parse(schema, config, argc, argv, &wants_help);
    if (status == KN_OK && wants_help) status = print_help(schema, program);
    const bool is_misused = status == KN_ERROR_ARGUMENT;
    if (status != KN_OK) {
        fprintf(stderr, "%s: %s%s\n", program, kn_error_message(),
                is_misused ? " (see --help)" : "");
    }
    if (exit_code) *exit_code = is_misused ? 2 : status != KN_OK;
    return status == KN_OK && !wants_help;
}
