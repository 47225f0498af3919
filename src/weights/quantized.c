/* Quantizes the matrices of a weight set, and converts between quantized and floating-point weights
 * during a load. A matrix NAME is stored as NAME.scales and as its integers, the "words".
 * docs/topics/weights.md#quantized-files has the layout. */
#include "weights/quantized.h"

#include "base/text.h"
#include "tensor/load/identity.h"

#include <kiln/create.h>
#include <string.h>

static const char op[] = "quantized weights";

/* Its position in the set, or -1. */
static kn_status locate_part(const kn_weights *weights, const char *name, const char *suffix,
                             int64_t *position) {
    kn_text full = {0};
    kn_text_append(&full, "%s.%s", name, suffix);
    *position = full.failed ? -1 : kn_weights_position(weights, full.data);
    const kn_status status = full.failed ? KN_ERROR_MEMORY : KN_OK;
    kn_text_free(&full);
    return status;
}

/* Gives a tensor of the set, or one like it. */
typedef kn_tensor (*part_source)(const kn_weights *weights, size_t position);

static kn_tensor read_part(const kn_weights *weights, size_t position) {
    return kn_weights_at(weights, position).tensor;
}

/* The set would keep what is read, beside the variable that the load fills. */
static kn_tensor stand_in(const kn_weights *weights, size_t position) {
    const kn_weight_info info = kn_weights_info(weights, position);
    return info.dtype ? kn_zeros(info.shape, &(kn_tensor_options){.dtype = info.dtype})
                      : read_part(weights, position);
}

static kn_status find_part(const kn_weights *weights, const char *name, const char *suffix,
                           part_source source, kn_tensor *part) {
    int64_t position;
    KN_TRY(locate_part(weights, name, suffix, &position));
    *part = position < 0 ? KN_ABSENT : source(weights, (size_t)position);
    return position < 0 ? KN_OK : kn_tensor_status(*part);
}

/* The words are absent if the set has no such matrix. */
static kn_status find_quantized(const kn_weights *weights, const char *name, part_source source,
                                kn_quantized *found, kn_quantized_sizes *sizes) {
    *found = (kn_quantized){0};
    KN_TRY(find_part(weights, name, KN_SCALES_SUFFIX, source, &found->scales));
    if (kn_is_absent(found->scales)) return KN_OK;
    for (int format = KN_QUANTIZE_INT8; format <= KN_QUANTIZE_INT4; format++) {
        found->format = (kn_quantization)format;
        KN_TRY(find_part(weights, name, kn_words_suffix(found->format), source, &found->words));
        if (kn_is_absent(found->words)) continue;
        if (kn_measure_quantized(op, *found, sizes)) return KN_OK;
        return kn_fail(KN_ERROR_FORMAT, "\"%s\": %s", KN_PRINTABLE(name), kn_error_message());
    }
    return KN_OK;
}

/* Whether the name ends like that of words in any version: ".int" and a number, "_v" and a number.
 */
static const char *words_suffix_of(const char *name) {
    const char *dot = strrchr(name, '.');
    if (!dot || strncmp(dot, ".int", strlen(".int")) != 0) return NULL;
    const char *bits = dot + strlen(".int"), *version = bits + strspn(bits, "0123456789");
    if (version == bits || strncmp(version, "_v", 2) != 0 || !version[2]) return NULL;
    return version[2 + strspn(version + 2, "0123456789")] ? NULL : dot + 1;
}

static kn_status check_versions(const kn_weights *weights, bool *has_words) {
    for (size_t i = 0; i < kn_weights_count(weights); i++) {
        const char *name = kn_weights_info(weights, i).name, *suffix = words_suffix_of(name);
        *has_words |= suffix != NULL;
        if (!suffix || strcmp(suffix, kn_words_suffix(KN_QUANTIZE_INT8)) == 0 ||
            strcmp(suffix, kn_words_suffix(KN_QUANTIZE_INT4)) == 0)
            continue;
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "\"%s\" is quantized in a layout that this version of Kiln does not know",
                       KN_PRINTABLE(name));
    }
    return KN_OK;
}

static kn_status add_words_and_scales(kn_weights *weights, const char *name,
                                      kn_quantized quantized) {
    kn_text words = {0}, scales = {0};
    kn_text_append(&words, "%s.%s", name, kn_words_suffix(quantized.format));
    kn_text_append(&scales, "%s." KN_SCALES_SUFFIX, name);
    const kn_named_tensor parts[] = {{words.data, quantized.words},
                                     {scales.data, quantized.scales}};
    const kn_status status =
        words.failed || scales.failed ? KN_ERROR_MEMORY : kn_weights_add(weights, parts, 2);
    kn_text_free(&words);
    kn_text_free(&scales);
    return status;
}

static kn_status add_quantized(kn_weights *weights, kn_named_tensor item, kn_quantization format,
                               int64_t block) {
    const kn_scope scope = kn_scope_open();
    const kn_quantized quantized =
        kn_quantize(item.tensor, format, &(kn_quantize_options){.block_size = block});
    kn_status status = add_words_and_scales(weights, item.name, quantized);
    bool is_finite = true;
    if (status == KN_OK)
        status = kn_read(kn_all_all(kn_isfinite(quantized.scales)), KN_BOOL, &is_finite, 1);
    if (status == KN_OK && !is_finite) {
        status = kn_fail(KN_ERROR_TYPE,
                         "\"%s\" holds NaN or an infinity, which would spoil its whole block; keep "
                         "it in floating point",
                         KN_PRINTABLE(item.name));
    }
    kn_scope_close(scope);
    return status;
}

/* A tensor of a file is read through a set of its own, so that it does not stay in memory. */
static kn_status add_chosen(kn_weights *result, const kn_weights *weights, size_t index,
                            kn_quantization format, const kn_quantize_options *options) {
    const kn_weight_info info = kn_weights_info(weights, index);
    const char *dot = strrchr(info.name, '.');
    if (info.shape.rank != 2 || (dot && strcmp(dot + 1, KN_SCALES_SUFFIX) == 0))
        return kn_weights_share(result, weights, index);
    kn_weights *single = kn_weights_new();
    kn_status status = single ? kn_weights_share(single, weights, index) : KN_ERROR_MEMORY;
    const kn_named_tensor item = kn_weights_at(single, 0);
    if (status == KN_OK) status = kn_tensor_status(item.tensor);
    if (status == KN_OK) {
        status = kn_is_chosen_matrix(options, item.name, item.tensor)
                     ? add_quantized(result, item, format, options->block_size)
                     : kn_weights_share(result, weights, index);
    }
    kn_weights_free(single);
    return status;
}

kn_weights *kn_weights_quantize(const kn_weights *weights, kn_quantization format,
                                const kn_quantize_options *options) {
    kn_quantize_options chosen;
    if (kn_weights_status(weights) != KN_OK ||
        !kn_resolve_quantize_options(__func__, format, options, &chosen))
        return NULL;
    kn_weights *result = kn_weights_new();
    if (!result) return NULL;
    kn_status status = KN_OK;
    if (json_object_update(result->metadata, weights->metadata)) status = kn_json_out_of_memory();
    for (size_t i = 0; i < kn_weights_count(weights) && status == KN_OK; i++)
        status = add_chosen(result, weights, i, format, &chosen);
    if (status == KN_OK) return result;
    kn_weights_free(result);
    return NULL;
}

/* A layer that already has the format and block size of the set's matrix keeps its variables. */
static kn_status prepare_layers(kn_matrix_list *matrices, const kn_weights *weights) {
    for (size_t i = 0; i < matrices->count; i++) {
        const kn_layer_matrix *matrix = &matrices->items[i];
        const kn_quantized *held = kn_quantized_weight_of(matrix->layer);
        kn_quantized found;
        kn_quantized_sizes sizes = {0};
        KN_TRY(find_quantized(weights, matrix->name, stand_in, &found, &sizes));
        if (kn_is_absent(found.words) || matrix->spare[0].name ||
            !kn_shape_equal(kn_matrix_shape(matrix->layer), KN_SHAPE(sizes.rows, sizes.columns)))
            continue;
        const bool has_form = held->format == found.format &&
                              kn_tensor_size(held->scales, 1) == kn_tensor_size(found.scales, 1);
        if (!has_form && kn_lists_all_ties(matrices, i))
            KN_TRY(kn_prepare_matrix(matrices, i, found, true));
    }
    return KN_OK;
}

/* Of the quantized matrices, adds those that a floating-point variable takes, and marks their parts
 * in `is_converted`. */
static kn_status add_dequantized(kn_weights *result, const kn_weights *weights,
                                 const kn_tensor_list *variables, bool *is_converted) {
    for (size_t i = 0; i < variables->count; i++) {
        const char *name = variables->items[i].name;
        kn_quantized found;
        kn_quantized_sizes sizes;
        KN_TRY(find_quantized(weights, name, read_part, &found, &sizes));
        if (kn_is_absent(found.words) || kn_weights_position(weights, name) >= 0) continue;
        const kn_scope scope = kn_scope_open();
        const kn_status status =
            kn_weights_add(result, &(kn_named_tensor){name, kn_dequantize(found)}, 1);
        kn_scope_close(scope);
        KN_TRY(status);
        int64_t words, scales;
        KN_TRY(locate_part(weights, name, kn_words_suffix(found.format), &words));
        KN_TRY(locate_part(weights, name, KN_SCALES_SUFFIX, &scales));
        is_converted[words] = is_converted[scales] = true;
    }
    return KN_OK;
}

/* Of the floating-point matrices, adds those that a quantized layer takes, and marks them in
 * `is_converted`. */
static kn_status add_for_layers(kn_weights *result, const kn_weights *weights,
                                const kn_matrix_list *matrices, bool *is_converted) {
    for (size_t i = 0; i < matrices->count; i++) {
        const kn_layer_matrix *matrix = &matrices->items[i];
        const kn_quantized *held = kn_next_weight_of(matrix);
        const int64_t position = kn_weights_position(weights, matrix->name);
        if (kn_is_absent(held->words) || position < 0) continue;
        const kn_named_tensor item = kn_weights_at(weights, (size_t)position);
        KN_TRY(kn_tensor_status(item.tensor));
        const kn_shape given = kn_tensor_shape(item.tensor),
                       needed = kn_matrix_shape(matrix->layer);
        if (!kn_shape_equal(given, needed)) {
            return kn_fail(KN_ERROR_SHAPE, "\"%s\" is %s for a quantized weight of %s",
                           KN_PRINTABLE(item.name), KN_SHAPE_TEXT(given), KN_SHAPE_TEXT(needed));
        }
        KN_TRY(add_quantized(result, item, held->format,
                             needed.dims[1] / kn_tensor_size(held->scales, 1)));
        is_converted[position] = true;
    }
    return KN_OK;
}

static kn_status convert(kn_quantized_load *load) {
    const kn_weights *weights = load->weights;
    kn_weights *result = load->converted = kn_weights_new();
    bool *is_converted = result ? kn_alloc(kn_weights_count(weights), sizeof *is_converted) : NULL;
    if (!is_converted) return KN_ERROR_MEMORY;
    kn_status status = add_dequantized(result, weights, &load->variables, is_converted);
    if (status == KN_OK) status = add_for_layers(result, weights, &load->matrices, is_converted);
    for (size_t i = 0; i < kn_weights_count(weights) && status == KN_OK; i++) {
        if (!is_converted[i]) status = kn_weights_share(result, weights, i);
    }
    kn_free(is_converted);
    load->weights = result;
    return status;
}

/* `leaving` gets the variables that the prepared layers give up. */
static kn_status list_coming(kn_quantized_load *load, kn_pointer_map *leaving) {
    for (size_t i = 0; i < load->matrices.count; i++) {
        const kn_layer_matrix *matrix = &load->matrices.items[i];
        if (!matrix->spare[0].name) continue;
        const kn_quantized next = matrix->spare_quantized;
        const size_t held = kn_is_absent(kn_quantized_weight_of(matrix->layer)->words) ? 1 : 2;
        for (size_t j = 0; j < held; j++) {
            const kn_tensor variable = matrix->layer->members.items[j].variable;
            if (!kn_pointer_map_put(leaving, kn_variable_identity(variable), 0))
                return KN_ERROR_MEMORY;
        }
        KN_TRY(kn_tensor_list_add(&load->variables, matrix->name,
                                  (kn_named_tensor){kn_words_suffix(next.format), next.words}));
        KN_TRY(kn_tensor_list_add(&load->variables, matrix->name,
                                  (kn_named_tensor){KN_SCALES_SUFFIX, next.scales}));
    }
    return KN_OK;
}

static kn_status exchange_in_list(kn_quantized_load *load) {
    kn_pointer_map leaving = {0};
    const kn_status status = list_coming(load, &leaving);
    size_t kept = 0;
    for (size_t i = 0; i < load->variables.count; i++) {
        const kn_named_tensor item = load->variables.items[i];
        if (kn_pointer_map_get(&leaving, kn_variable_identity(item.tensor)) < 0)
            load->variables.items[kept++] = item;
        else
            kn_free((void *)item.name);
    }
    load->variables.count = kept;
    kn_pointer_map_free(&leaving);
    return status;
}

kn_status kn_quantized_load_begin(kn_quantized_load *load, const kn_weights *weights,
                                  const kn_named_module *modules, size_t count) {
    *load = (kn_quantized_load){.weights = weights};
    bool has_words = false;
    KN_TRY(check_versions(weights, &has_words));
    load->is_locked = kn_lock_layers(has_words);
    KN_TRY(kn_list_variables(modules, count, &load->variables));
    /* Callers name modules as const, since a load changes no structure but this. */
    for (size_t i = 0; i < count; i++)
        KN_TRY(kn_list_matrices((kn_module *)modules[i].module, modules[i].name, &load->matrices));
    for (size_t i = 0; i < load->matrices.count; i++)
        has_words |= !kn_is_absent(kn_quantized_weight_of(load->matrices.items[i].layer)->words);
    if (!has_words) return KN_OK;
    const kn_scope scope = kn_scope_open();
    kn_status status = kn_link_matrices(&load->matrices);
    if (status == KN_OK) status = prepare_layers(&load->matrices, weights);
    if (status == KN_OK) status = exchange_in_list(load);
    if (status == KN_OK) status = convert(load);
    kn_scope_close(scope);
    return status;
}

void kn_quantized_load_end(kn_quantized_load *load) {
    if (load->is_locked) kn_unlock_layers();
    kn_tensor_list_free(&load->variables);
    kn_matrix_list_free(&load->matrices);
    kn_weights_free(load->converted);
}
