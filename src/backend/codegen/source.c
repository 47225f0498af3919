/* Expands the $ patterns of dialects and templates, and collects a kernel's arguments. Running out
 * of memory is remembered and reported once, so that the writers need not check each call. */
#include "backend/codegen/source.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

uint32_t kn_word_of(uint64_t bits, kn_word_kind kind) {
    switch (kind) {
    case KN_WORD_HIGH: return (uint32_t)(bits >> 32);
    case KN_WORD_SATURATED_SIGNED:
        return (uint32_t)KN_MAX(KN_MIN((int64_t)bits, INT32_MAX), INT32_MIN);
    case KN_WORD_SATURATED_UNSIGNED: return (uint32_t)KN_MIN(bits, UINT32_MAX);
    default: return (uint32_t)bits;
    }
}

kn_term kn_term_of(const char *format, ...) {
    kn_term term;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(term.text, sizeof term.text, format, arguments);
    va_end(arguments);
    return term;
}

void kn_source_expand(kn_text *text, const char *pattern, const char *type, const char *first,
                      const char *second, const char *third) {
    const char *const operands[] = {first, second, third};
    for (const char *mark; (mark = strchr(pattern, '$')) != NULL; pattern = mark + 2) {
        const char *filling = mark[1] == 'T' ? type : operands[mark[1] - '0'];
        kn_text_append_bytes(text, pattern, (size_t)(mark - pattern));
        kn_text_append_bytes(text, filling, strlen(filling));
    }
    kn_text_append_bytes(text, pattern, strlen(pattern));
}

kn_dtype kn_source_dtype(const kn_source *source, kn_dtype dtype) {
    if (!source->has_int64 && dtype == KN_I64) return KN_I32;
    if (!source->has_int64 && dtype == KN_U64) return KN_U32;
    return kn_compute_dtype(dtype);
}

void kn_source_named(kn_source *source, const char *name, int64_t value) {
    kn_source_expand(&source->fields, source->dialect->field, "u32", name, NULL, NULL);
    if (!KN_PUSH(source->words, (uint32_t)value)) source->is_out_of_memory = true;
}

kn_term kn_source_word(kn_source *source, int64_t value) {
    const kn_term name = kn_term_of("w%zu", source->words.count);
    kn_source_named(source, name.text, value);
    return kn_term_of("args.%s", name.text);
}

kn_term kn_source_parameter(kn_source *source, int parameter, kn_word_kind kind) {
    if (!KN_PUSH(source->patches, (kn_run_argument){source->words.count, parameter, kind})) {
        source->is_out_of_memory = true;
    }
    return kn_source_word(source, 0);
}

kn_status kn_source_status(const kn_source *source) {
    if (source->is_out_of_memory || source->fields.failed || source->functions.failed ||
        source->body.failed) {
        return kn_fail(KN_ERROR_MEMORY, "out of host memory while writing a GPU kernel");
    }
    return KN_OK;
}

void kn_source_free(kn_source *source) {
    kn_text_free(&source->fields);
    kn_text_free(&source->functions);
    kn_text_free(&source->body);
    kn_free(source->words.items);
    kn_free(source->patches.items);
    kn_free(source->written_accesses);
}
