/* Settings of a program: one table of fields gives a struct its defaults, JSON in and out,
 * command-line flags and a help text.
 *
 *     typedef struct settings { int epochs; double learning_rate; char out[256]; } settings;
 *     static const kn_config_field fields[] = {
 *         KN_CONFIG_FIELD(settings, epochs, KN_CONFIG_INT, "10", "[1, inf)", "Passes to make."),
 *         KN_CONFIG_FIELD(settings, learning_rate, KN_CONFIG_REAL, "1e-4", "(0, 1]", "Step size."),
 *         KN_CONFIG_FLAG(settings, out, KN_CONFIG_TEXT, NULL, NULL, "The run folder."),
 *     };
 *     static const kn_config_schema schema = KN_CONFIG_SCHEMA(fields, "Trains a model.");
 *
 * Numbers are read and written the same way in every locale. A call that fails leaves the struct
 * as it was. A table that is itself wrong is KN_ERROR_STATE. */
#ifndef KILN_CONFIG_H
#define KILN_CONFIG_H

#include <kiln/base.h>

KN_BEGIN_DECLS

/** What a member of the struct is. */
typedef enum kn_config_kind {
    KN_CONFIG_BOOL = 1,  /**< bool. Flags: --name, --no-name, --name=false. */
    KN_CONFIG_INT = 2,   /**< A signed integer of any width. */
    KN_CONFIG_UINT = 3,  /**< An unsigned integer of any width. */
    KN_CONFIG_REAL = 4,  /**< float or double. Never NaN. */
    KN_CONFIG_TEXT = 5,  /**< An array of char, not a pointer. Longer text is refused. */
    KN_CONFIG_CHOICE = 6 /**< An int or enum: the position of a word in `allowed`, from 0. */
} kn_config_kind;

/** One member of the struct. Write it with KN_CONFIG_FIELD or KN_CONFIG_FLAG. */
typedef struct kn_config_field {
    const char *name; /**< The JSON key; with '-' for '_' and '.', the flag. */
    kn_config_kind kind;
    size_t offset;
    size_t size;
    const char *initial; /**< The default, as a user would type it. NULL: the flag is required. */
    const char *allowed; /**< NULL, an interval such as "(0, 1]", or choices such as "adam|sgd". */
    const char *help;
    bool flag_only; /**< Not written to JSON: a path, or a switch such as --resume. */
} kn_config_field;

/** A field that is stored in JSON and is a flag. */
#define KN_CONFIG_FIELD(type, member, kind, initial, allowed, help)                                \
    {                                                                                              \
#member, kind, offsetof(type, member), sizeof(((type *)0)->member), initial, allowed,      \
            help, false                                                                            \
    }

/** A field that is only a flag. */
#define KN_CONFIG_FLAG(type, member, kind, initial, allowed, help)                                 \
    {                                                                                              \
#member, kind, offsetof(type, member), sizeof(((type *)0)->member), initial, allowed,      \
            help, true                                                                             \
    }

/** The table of a struct. The names "help", "config" and "format_version" are taken. */
typedef struct kn_config_schema {
    const kn_config_field *fields;
    size_t count;
    const char *summary; /**< What the program does, for the help text. May be NULL. */
} kn_config_schema;

/** The kn_config_schema of an array of fields. */
#define KN_CONFIG_SCHEMA(fields, summary)                                                          \
    { fields, sizeof(fields) / sizeof((fields)[0]), summary }

/** Gives every field its default. A required one becomes zero or empty. */
KN_API kn_status kn_config_defaults(const kn_config_schema *schema, void *config);

/** Sets the defaults, then the keys of `--config FILE` if given, then the flags, written
 *  `--name VALUE` or `--name=VALUE`. `argv[0]` is the program. With `--help` or `-h` it only sets
 *  `*wants_help`. Wrong usage is KN_ERROR_ARGUMENT, and the message names the flag. */
KN_API kn_status kn_config_parse(const kn_config_schema *schema, void *config, int argc,
                                 char *const *argv, bool *wants_help);

/** kn_config_parse for main(). True: go on. False: it has printed the help to stdout or one line to
 *  stderr, and `*exit_code` is 0 after help, 2 after wrong usage and 1 after another failure. */
KN_API bool kn_config_from_main(const kn_config_schema *schema, void *config, int argc,
                                char *const *argv, int *exit_code);

/** Writes the help text. Like snprintf, it returns the length that the whole text needs; 0 on
 *  failure. */
KN_API size_t kn_config_help(const kn_config_schema *schema, const char *program, char *text,
                             size_t capacity);

/** Writes a JSON object: "format_version", then the stored fields in the table's order. Reading it
 *  gives back the same bits. Returns a length as kn_config_help does. */
KN_API size_t kn_config_to_json(const kn_config_schema *schema, const void *config, char *text,
                                size_t capacity);

/** Sets the fields that the JSON object names and leaves the others. Bad JSON, an unknown key, a
 *  bad value or a newer "format_version" is KN_ERROR_FORMAT, and the message names it. */
KN_API kn_status kn_config_from_json(const kn_config_schema *schema, void *config,
                                     const char *json);

/** kn_config_to_json into a file, which is replaced whole or not at all. */
KN_API kn_status kn_config_save(const kn_config_schema *schema, const void *config,
                                const char *path);

/** kn_config_from_json of a file. One that cannot be read is KN_ERROR_IO. */
KN_API kn_status kn_config_load(const kn_config_schema *schema, void *config, const char *path);

KN_END_DECLS

#endif
