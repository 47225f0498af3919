/* Reads HF_HOME, HF_HUB_CACHE, HF_TOKEN and their older spellings in huggingface_hub's order of
 * precedence, and expands ~ and $VARIABLES in paths. */
#include "hub/settings.h"

#include "base/error.h"
#include "hub/http.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\r\n"
#define MAX_TOKEN_BYTES 8192

bool kn_hub_flag(const char *name) {
    const char *value = kn_first_variable(name, NULL);
    return value && (strchr("1tTyY", *value) || strcasecmp(value, "on") == 0);
}

/* If `*text` starts with $NAME or ${NAME} of a variable that is set: its value, and `*text` moves
 * on. */
static const char *take_variable(const char **text) {
    if (**text != '$') return NULL;
    const bool has_braces = (*text)[1] == '{';
    const char *start = *text + 1 + has_braces, *end = start;
    while (isalnum((unsigned char)*end) || *end == '_') end++;
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    const char *value = has_braces && *end != '}' ? NULL : getenv(name);
    if (value) *text = end + has_braces;
    return value;
}

/* Expands ~ and variables, since no shell does that for a path from a Dockerfile or a .env file. */
static kn_status append_path(kn_text *path, const char *text, bool expands_variables) {
    if (text[0] == '~') {
        const char *home = kn_first_variable("HOME", NULL);
        if (!home || (text[1] && text[1] != '/'))
            return kn_fail(KN_ERROR_IO, "cannot tell where %s is; set HF_HOME to a full path",
                           text);
        kn_text_append(path, "%s", home);
        text++;
    }
    while (*text) {
        const char *value = expands_variables ? take_variable(&text) : NULL;
        if (value)
            kn_text_append(path, "%s", value);
        else
            kn_text_append(path, "%c", *text++);
    }
    return path->failed ? KN_ERROR_MEMORY : KN_OK;
}

/* `chosen` from the environment, else `name` in the client's home. */
static kn_status append_place(kn_text *path, const char *chosen, const char *name) {
    if (chosen) return append_path(path, chosen, true);
    const char *home = kn_first_variable("HF_HOME", NULL),
               *caches = kn_first_variable("XDG_CACHE_HOME", NULL);
    KN_TRY(append_path(path, home ? home : caches ? caches : "~/.cache", true));
    kn_text_append(path, "%s/%s", home ? "" : "/huggingface", name);
    return path->failed ? KN_ERROR_MEMORY : KN_OK;
}

kn_status kn_hub_cache(const char *given, kn_text *cache) {
    if (given && *given) return append_path(cache, given, false);
    return append_place(cache, kn_first_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub");
}

static kn_status append_token(kn_text *token, const char *text, const char *origin) {
    text += strspn(text, BLANKS);
    const size_t length = strspn(text, KN_URL_PLAIN_CHARACTERS "~+/=");
    if (text[length + strspn(text + length, BLANKS)])
        return kn_fail(KN_ERROR_ARGUMENT, "the token in %s has a character that no token has",
                       origin);
    if (length) kn_text_append(token, "%.*s", (int)length, text);
    return token->failed ? KN_ERROR_MEMORY : KN_OK;
}

/* Without a home or a file there is no token, which public models do not need. */
static kn_status append_stored_token(kn_text *token) {
    kn_text path = {0};
    kn_status status = append_place(&path, kn_first_variable("HF_TOKEN_PATH", NULL), "token");
    FILE *file = status == KN_OK ? fopen(path.data, "rbe") : NULL;
    if (file) {
        char text[MAX_TOKEN_BYTES];
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
        status = append_token(token, text, path.data);
    }
    kn_text_free(&path);
    return status == KN_ERROR_IO ? KN_OK : status;
}

kn_status kn_hub_token(const char *given, kn_text *token) {
    if (given && *given) return append_token(token, given, "the options");
    if (kn_hub_flag("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return KN_OK;
    const char *set = kn_first_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (set) KN_TRY(append_token(token, set, "HF_TOKEN"));
    return token->length ? KN_OK : append_stored_token(token);
}
