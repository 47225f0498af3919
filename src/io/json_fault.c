/* Recognises common mistakes, such as comments and trailing commas, by the token at which jansson
 * stopped. */
#include "io/json_fault.h"

#include "base/memory.h"

#include <string.h>

const char *kn_json_fault(const json_error_t *error) {
    static const char *const mistakes[][2] = {
        {"near '/'", "JSON has no comments; remove this one"},
        {"near '#'", "JSON has no comments; remove this one"},
        {"near '`'", "this is the fence of a Markdown code block; remove it"},
        {"near '''", "JSON's strings take double quotes"},
        {"string or '}' expected near '}'", "JSON allows no comma before a closing brace"},
        {"unexpected token near ']'", "JSON allows no comma before a closing bracket"},
        {"'[' or '{' expected near end of file", "it is empty"},
        {"JSON_ALLOW_NUL", "a string holds the character \\u0000"},
    };
    if (json_error_code(error) == json_error_invalid_utf8)
        return "it is not UTF-8; save it in that encoding";
    for (size_t i = 0; i < KN_COUNT_OF(mistakes); i++) {
        if (strstr(error->text, mistakes[i][0])) return mistakes[i][1];
    }
    return error->text;
}
