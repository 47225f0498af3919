/* Applies the rules that rename, drop, transpose and cast the tensors of a weight set. For a tensor
 * that is still in its file, only the description changes and nothing is read. */
#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "tensor/load/narrowing.h"
#include "weights/weights.h"

#include <kiln/elementwise.h>
#include <kiln/shape.h>
#include <string.h>

#define MAX_STARS 8

typedef struct capture {
    const char *start;
    size_t length;
} capture;

/* Each star takes as little as it can, so only the last one ever has to grow. */
static bool matches(const char *pattern, const char *name, capture captures[MAX_STARS]) {
    capture *last = NULL;
    const char *after_star = NULL;
    while (*pattern || *name) {
        if (*pattern == '*') {
            last = last ? last + 1 : captures;
            *last = (capture){name, 0};
            after_star = ++pattern;
        } else if (*pattern == *name) {
            pattern++;
            name++;
        } else if (last && last->start[last->length]) {
            name = last->start + ++last->length;
            pattern = after_star;
        } else {
            return false;
        }
    }
    return true;
}

static size_t count_stars(const char *text) {
    size_t count = 0;
    for (; text && *text; text++) count += *text == '*';
    return count;
}

static kn_status check_rule(const kn_weight_rule *rule, size_t index) {
    const size_t stars = count_stars(rule->match ? rule->match : "*");
    const char *fault = NULL;
    if (stars > MAX_STARS) fault = "its pattern has more than 8 stars";
    if (count_stars(rule->rename) > stars) fault = "its new name has more stars than its pattern";
    if (rule->dtype && !kn_dtype_is_float(rule->dtype))
        fault = "it casts to no floating-point type";
    if (rule->skip && rule->only) fault = "it has both `skip` and `only`";
    return fault ? kn_fail(KN_ERROR_ARGUMENT, "rule %zu is wrong: %s", index, fault) : KN_OK;
}

typedef struct outcome {
    kn_text name;
    bool is_dropped, is_transposed;
    kn_dtype dtype;
} outcome;

static void apply(const kn_weight_rule *rule, outcome *result) {
    capture captures[MAX_STARS] = {{0}};
    if (!matches(rule->match ? rule->match : "*", kn_text_string(&result->name), captures)) {
        result->is_dropped |= rule->only;
        return;
    }
    result->is_dropped |= rule->skip;
    result->is_transposed ^= rule->transpose;
    if (rule->dtype) result->dtype = rule->dtype;
    if (!rule->rename) return;
    kn_text renamed = {.failed = result->name.failed};
    const capture *next = captures;
    for (const char *c = rule->rename; *c; c++) {
        const capture part = *c == '*' ? *next++ : (capture){c, 1};
        kn_text_append(&renamed, "%.*s", (int)part.length, part.start);
    }
    kn_text_free(&result->name);
    result->name = renamed;
}

/* A quantized matrix is NAME.scales beside NAME.int8_v1 or NAME.int4_v1. */
static bool is_quantized_part(const kn_weights *weights, const char *name) {
    const char *dot = strrchr(name, '.');
    if (!dot) return false;
    if (strcmp(dot, ".int8_v1") == 0 || strcmp(dot, ".int4_v1") == 0) return true;
    bool has_words = false;
    for (int bits = 4; bits <= 8 && strcmp(dot, ".scales") == 0; bits += 4) {
        kn_text words = {0};
        kn_text_append(&words, "%.*s.int%d_v1", (int)(dot - name), name, bits);
        has_words |= words.failed || kn_weights_position(weights, words.data) >= 0;
        kn_text_free(&words);
    }
    return has_words;
}

static void swap_last_two(int64_t *values, int rank) {
    const int64_t last = values[rank - 1];
    values[rank - 1] = values[rank - 2];
    values[rank - 2] = last;
}

static kn_status add_changed(kn_weights *selected, const kn_weights *weights, size_t index,
                             const outcome *result) {
    const kn_weight_info info = kn_weights_info(weights, index);
    const char *name = kn_text_string(&result->name);
    const bool is_quantized = is_quantized_part(weights, info.name);
    const bool transposes = result->is_transposed && info.shape.rank >= 2;
    const bool casts = result->dtype && kn_dtype_is_float(info.dtype) && !is_quantized;
    if (transposes && is_quantized) {
        return kn_fail(KN_ERROR_ARGUMENT, "\"%s\" is quantized, so it cannot be transposed",
                       KN_PRINTABLE(info.name));
    }
    if (kn_weights_source(weights, index)) {
        kn_stored_tensor source = *kn_weights_source(weights, index);
        if (casts) source.dtype = result->dtype;
        if (transposes) swap_last_two(source.shape.dims, info.shape.rank);
        if (transposes) swap_last_two(source.strides, info.shape.rank);
        return kn_weights_add_source(selected, name, &source);
    }
    const kn_scope scope = kn_scope_open();
    kn_tensor tensor = kn_weights_at(weights, index).tensor;
    kn_status status =
        casts ? kn_about_tensor(info.name, kn_check_tensor_fits(tensor, result->dtype)) : KN_OK;
    if (casts) tensor = kn_cast(tensor, result->dtype);
    if (transposes) tensor = kn_transpose(tensor, -2, -1);
    if (status == KN_OK) status = kn_weights_add(selected, &(kn_named_tensor){name, tensor}, 1);
    kn_scope_close(scope);
    return status;
}

static kn_status select_into(kn_weights *selected, const kn_weights *weights,
                             const kn_weight_rule *rules, size_t count) {
    if (count && !rules) return kn_fail(KN_ERROR_ARGUMENT, "the list of rules is NULL");
    for (size_t i = 0; i < count; i++) KN_TRY(check_rule(&rules[i], i));
    if (json_object_update(selected->metadata, weights->metadata)) return kn_json_out_of_memory();
    for (size_t index = 0; index < kn_weights_count(weights); index++) {
        outcome result = {0};
        kn_text_append(&result.name, "%s", kn_weights_info(weights, index).name);
        for (size_t i = 0; i < count; i++) apply(&rules[i], &result);
        kn_status status = result.name.failed ? KN_ERROR_MEMORY : KN_OK;
        if (status == KN_OK && !result.is_dropped)
            status = add_changed(selected, weights, index, &result);
        kn_text_free(&result.name);
        KN_TRY(status);
    }
    return KN_OK;
}

kn_weights *kn_weights_select(const kn_weights *weights, const kn_weight_rule *rules,
                              size_t count) {
    kn_weights *selected = kn_weights_status(weights) == KN_OK ? kn_weights_new() : NULL;
    if (selected && select_into(selected, weights, rules, count) == KN_OK) return selected;
    kn_weights_free(selected);
    return NULL;
}
