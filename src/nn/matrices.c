/* Swaps layers' weights between floating-point and quantized form in two phases: preparing, which
 * may fail, and exchanging, which cannot. A layer's matrix is its first member, and once it is
 * quantized the scales are its second. */
#include "nn/matrices.h"

#include "base/text.h"
#include "tensor/initial_value.h"
#include "tensor/load/identity.h"

#include <kiln/create.h>
#include <string.h>

const char *kn_words_suffix(kn_quantization format) {
    return format == KN_QUANTIZE_INT8 ? "int8_v1" : "int4_v1";
}

kn_quantized *kn_quantized_weight_of(const kn_module *layer) {
    return (kn_quantized *)((char *)layer->data + layer->quantized_offset);
}

static kn_tensor first_variable(const kn_module *layer) {
    return layer->members.items[0].variable;
}

kn_shape kn_matrix_shape(const kn_module *layer) {
    const kn_quantized *quantized = kn_quantized_weight_of(layer);
    kn_quantized_sizes sizes;
    if (kn_is_absent(quantized->words)) return kn_tensor_shape(first_variable(layer));
    const kn_scope scope = kn_scope_open();
    const bool is_valid = kn_measure_quantized(__func__, *quantized, &sizes);
    kn_scope_close(scope);
    return is_valid ? KN_SHAPE(sizes.rows, sizes.columns) : (kn_shape){0};
}

static void append_weight_name(kn_text *text, const kn_module *layer) {
    const char *name = layer->members.items[0].name;
    kn_text_append(text, "%.*s", (int)strcspn(name, "."), name);
}

static kn_status list_below(kn_module *module, const char *prefix, size_t skipped,
                            kn_matrix_list *list) {
    if (module->quantized_offset) {
        const char *below = strlen(module->path) > skipped ? module->path + skipped + 1 : "";
        kn_text name = {0};
        kn_text_append(&name, "%s%s%s%s", prefix, *prefix ? "." : "", below, *below ? "." : "");
        append_weight_name(&name, module);
        if (name.failed || !KN_PUSH(*list, (kn_layer_matrix){.layer = module, .name = name.data})) {
            kn_text_free(&name);
            return KN_ERROR_MEMORY;
        }
    }
    for (size_t i = 0; i < module->children.count; i++)
        KN_TRY(list_below(module->children.items[i], prefix, skipped, list));
    return KN_OK;
}

kn_status kn_list_matrices(kn_module *module, const char *prefix, kn_matrix_list *list) {
    KN_TRY(kn_module_status(module));
    return list_below(module, prefix ? prefix : "", strlen(module->path), list);
}

void kn_matrix_list_free(kn_matrix_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        kn_layer_matrix *matrix = &list->items[i];
        for (size_t j = 0; j < KN_COUNT_OF(matrix->spare); j++) {
            kn_free(matrix->spare[j].name);
            kn_release(matrix->spare[j].variable);
        }
        kn_free(matrix->name);
    }
    kn_free(list->items);
}

static void count_names(kn_matrix_list *list, const kn_pointer_map *firsts,
                        const kn_module *module) {
    for (size_t i = 0; i < module->members.count; i++) {
        const int first =
            kn_pointer_map_get(firsts, kn_variable_identity(module->members.items[i].variable));
        if (first >= 0) list->items[first].names++;
    }
    for (size_t i = 0; i < module->children.count; i++)
        count_names(list, firsts, module->children.items[i]);
}

/* `seen` maps each weight to its first matrix, and holds the trees that were counted. */
static kn_status link_matrices(kn_matrix_list *list, kn_pointer_map *seen) {
    for (size_t i = 0; i < list->count; i++) {
        kn_layer_matrix *matrix = &list->items[i];
        const void *identity = kn_variable_identity(first_variable(matrix->layer));
        const int known = kn_pointer_map_get(seen, identity);
        if (known < 0 && !kn_pointer_map_put(seen, identity, (int)i)) return KN_ERROR_MEMORY;
        matrix->first = known < 0 ? i : (size_t)known;
        kn_layer_matrix *first = &list->items[matrix->first];
        first->listed++;
        if (first == matrix) continue;
        matrix->next = first->next;
        first->next = i;
    }
    for (size_t i = 0; i < list->count; i++) {
        const kn_module *top = list->items[i].layer;
        while (top->parent) top = top->parent;
        if (kn_pointer_map_get(seen, top) >= 0) continue;
        if (!kn_pointer_map_put(seen, top, 0)) return KN_ERROR_MEMORY;
        count_names(list, seen, top);
    }
    return KN_OK;
}

kn_status kn_link_matrices(kn_matrix_list *list) {
    kn_pointer_map seen = {0};
    const kn_status status = link_matrices(list, &seen);
    kn_pointer_map_free(&seen);
    return status;
}

bool kn_lists_all_ties(const kn_matrix_list *list, size_t index) {
    const kn_layer_matrix *first = &list->items[list->items[index].first];
    return first->listed == first->names;
}

const kn_quantized *kn_next_weight_of(const kn_layer_matrix *matrix) {
    return matrix->spare[0].name ? &matrix->spare_quantized : kn_quantized_weight_of(matrix->layer);
}

static kn_status prepare_member(kn_module_member *member, const kn_module *layer,
                                const char *suffix, kn_tensor variable) {
    kn_text name = {0};
    append_weight_name(&name, layer);
    if (suffix) kn_text_append(&name, ".%s", suffix);
    *member = (kn_module_member){name.data, kn_variable_share(variable), !suffix};
    return name.failed ? KN_ERROR_MEMORY : kn_tensor_status(member->variable);
}

static kn_status prepare_layer(kn_layer_matrix *matrix, kn_quantized variables) {
    kn_module *layer = matrix->layer;
    if (!KN_RESERVE(layer->members, layer->members.count + 1)) return KN_ERROR_MEMORY;
    KN_TRY(prepare_member(&matrix->spare[0], layer, kn_words_suffix(variables.format),
                          variables.words));
    KN_TRY(prepare_member(&matrix->spare[1], layer, KN_SCALES_SUFFIX, variables.scales));
    matrix->spare_quantized =
        (kn_quantized){variables.format, matrix->spare[0].variable, matrix->spare[1].variable};
    return KN_OK;
}

kn_status kn_prepare_matrix(kn_matrix_list *list, size_t index, kn_quantized weight,
                            bool is_stand_in) {
    const kn_device device = kn_tensor_device(first_variable(list->items[index].layer));
    const kn_scope scope = kn_scope_open();
    kn_tensor parts[] = {weight.words, weight.scales};
    for (size_t i = 0; i < KN_COUNT_OF(parts); i++) {
        const kn_tensor_options options = {.dtype = kn_tensor_dtype(parts[i]), .device = device};
        parts[i] =
            is_stand_in ? kn_zeros(kn_tensor_shape(parts[i]), &options) : kn_to(parts[i], device);
    }
    kn_status status = is_stand_in ? KN_OK : kn_eval_many(parts, KN_COUNT_OF(parts));
    for (size_t i = 0; i < KN_COUNT_OF(parts); i++) {
        parts[i] = status == KN_OK ? kn_lazy_variable_new(parts[i], false) : KN_ABSENT;
        if (status == KN_OK) status = kn_tensor_status(parts[i]);
    }
    kn_scope_close(scope);
    for (size_t i = list->items[index].first; status == KN_OK; i = list->items[i].next) {
        status = prepare_layer(&list->items[i], (kn_quantized){weight.format, parts[0], parts[1]});
        if (!list->items[i].next) break;
    }
    for (size_t i = 0; i < KN_COUNT_OF(parts); i++) kn_release(parts[i]);
    return status;
}

kn_status kn_prepare_float_matrix(kn_layer_matrix *matrix, kn_tensor weight, bool is_trainable) {
    const kn_tensor variable =
        kn_variable_new(weight, &(kn_variable_options){.trainable = is_trainable});
    kn_status status = kn_tensor_status(variable);
    if (status == KN_OK) status = prepare_member(&matrix->spare[0], matrix->layer, NULL, variable);
    kn_release(variable);
    return status;
}

kn_status kn_describe_former_matrices(const kn_matrix_list *list, kn_former_layers **former) {
    for (size_t i = 0; i < list->count; i++) {
        const kn_module *layer = list->items[i].layer;
        if (!list->items[i].spare[0].name) continue;
        if (!*former) *former = kn_alloc(1, sizeof **former);
        const kn_quantized *quantized = kn_quantized_weight_of(layer);
        if (!*former ||
            !kn_pointer_map_put(&(*former)->places, quantized, (int)(*former)->layers.count) ||
            !KN_PUSH(
                (*former)->layers,
                (kn_former_layer){*quantized, .next_words = list->items[i].spare_quantized.words}))
            return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

static void exchange(kn_layer_matrix *matrix) {
    kn_module *layer = matrix->layer;
    kn_module_member *members = layer->members.items, old[2] = {0};
    kn_quantized *quantized = kn_quantized_weight_of(layer);
    const kn_quantized old_quantized = *quantized;
    const size_t leaving = kn_is_absent(quantized->words) ? 1 : 2,
                 coming = matrix->spare[1].name ? 2 : 1, others = layer->members.count - leaving;
    memcpy(old, members, leaving * sizeof *members);
    memmove(members + coming, members + leaving, others * sizeof *members);
    memcpy(members, matrix->spare, coming * sizeof *members);
    memcpy(matrix->spare, old, sizeof old);
    layer->members.count = coming + others;
    *quantized = matrix->spare_quantized;
    matrix->spare_quantized = old_quantized;
}

void kn_exchange_matrices(kn_matrix_list *list, kn_former_layers *former) {
    for (size_t i = 0, done = 0; i < list->count; i++) {
        kn_layer_matrix *matrix = &list->items[i];
        if (!matrix->spare[0].name) continue;
        exchange(matrix);
        if (!former) continue;
        kn_former_layer *old = &former->layers.items[done++];
        for (size_t j = 0; j < KN_COUNT_OF(matrix->spare); j++) {
            old->variables[j] = matrix->spare[j].variable;
            matrix->spare[j].variable = KN_ABSENT;
        }
    }
}

static bool is_chosen(const kn_matrix_list *list, size_t index,
                      const kn_quantize_options *options) {
    if (list->items[index].first != index || !kn_lists_all_ties(list, index)) return false;
    do {
        const kn_layer_matrix *matrix = &list->items[index];
        if (!kn_is_chosen_matrix(options, matrix->name, first_variable(matrix->layer)))
            return false;
        index = matrix->next;
    } while (index);
    return true;
}

static kn_status prepare_chosen(kn_matrix_list *list, kn_quantization format,
                                const kn_quantize_options *options, size_t *count) {
    for (size_t i = 0; i < list->count; i++) {
        if (!is_chosen(list, i, options)) continue;
        const kn_scope scope = kn_enter_module(list->items[i].layer->path, KN_MODE_INHERIT);
        const kn_status status = kn_prepare_matrix(
            list, i, kn_quantize(first_variable(list->items[i].layer), format, options), false);
        kn_scope_close(scope);
        KN_TRY(status);
        ++*count;
    }
    return KN_OK;
}

kn_status kn_module_quantize(kn_module *module, kn_quantization format,
                             const kn_quantize_options *options) {
    KN_TRY(kn_module_status(module));
    if (kn_current_context()->step_depth)
        return kn_report(__func__, KN_ERROR_STATE, "cannot change %s inside a step", module->path);
    kn_quantize_options chosen;
    if (!kn_resolve_quantize_options(__func__, format, options, &chosen)) return kn_error_status();
    kn_matrix_list list = {0};
    size_t count = 0;
    kn_status status = kn_list_matrices(module, NULL, &list);
    if (status == KN_OK) status = kn_link_matrices(&list);
    if (status == KN_OK) status = prepare_chosen(&list, format, &chosen, &count);
    if (status == KN_OK) kn_exchange_matrices(&list, NULL);
    kn_matrix_list_free(&list);
    if (status != KN_OK || count) return status;
    return kn_report(__func__, KN_ERROR_ARGUMENT,
                     "%s has no floating-point layer weight that passes the filter and has a "
                     "multiple of %lld columns",
                     module->path, (long long)chosen.block_size);
}
