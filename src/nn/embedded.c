/* Loads a module's weights from a table that is compiled into the program, without copying them
 * where it can. It needs no file system. */
#include <kiln/embedded.h>

#include "base/shape.h"
#include "tensor/call.h"
#include "tensor/load/identity.h"
#include "tensor/load/narrowing.h"
#include "tensor/load/replace.h"

#include <kiln/create.h>
#include <kiln/variable.h>
#include <stdlib.h>
#include <string.h>

static const char op[] = "kn_module_load_embedded";

typedef struct embedded_row {
    const kn_embedded_tensor *tensor;
    bool is_used;
} embedded_row;

typedef struct loading {
    embedded_row *rows; /* by name */
    size_t row_count;
    KN_VECTOR(kn_replacement) replacements;
    kn_pointer_map replaced;
} loading;

static int by_name(const void *a, const void *b) {
    return strcmp(((const embedded_row *)a)->tensor->name, ((const embedded_row *)b)->tensor->name);
}

static bool is_replaced(const loading *work, kn_tensor variable) {
    return kn_pointer_map_get(&work->replaced, kn_variable_identity(variable)) >= 0;
}

static kn_status take_tensor(void *user, const kn_module_entry *entry) {
    loading *work = user;
    const embedded_row key = {.tensor = &(kn_embedded_tensor){.name = entry->name}};
    embedded_row *row = bsearch(&key, work->rows, work->row_count, sizeof key, by_name);
    if (!row) return KN_OK;
    row->is_used = true;
    const kn_embedded_tensor *tensor = row->tensor;
    const kn_shape needed = kn_tensor_shape(entry->variable);
    if (!kn_shape_equal(tensor->shape, needed)) {
        return kn_report(op, KN_ERROR_SHAPE, "\"%s\" is %s for a variable of %s", entry->name,
                         KN_SHAPE_TEXT(tensor->shape), KN_SHAPE_TEXT(needed));
    }
    if (is_replaced(work, entry->variable)) return KN_OK;
    const kn_tensor_options like = {.dtype = kn_tensor_dtype(entry->variable),
                                    .device = kn_tensor_device(entry->variable)};
    const kn_tensor value = kn_borrow_data(tensor->data, tensor->dtype, needed, NULL, NULL, &like);
    KN_TRY(kn_tensor_status(value));
    if (kn_check_elements_fit(tensor->data, tensor->dtype, (size_t)kn_shape_count(needed),
                              like.dtype) != KN_OK)
        return kn_report(op, KN_ERROR_TYPE, "\"%s\": %s", entry->name, kn_error_message());
    return kn_pointer_map_put(&work->replaced, kn_variable_identity(entry->variable), 0) &&
                   KN_PUSH(work->replacements,
                           (kn_replacement){.variable = entry->variable, .value = value})
               ? KN_OK
               : KN_ERROR_MEMORY;
}

static kn_status check_replaced(void *user, const kn_module_entry *entry) {
    if (is_replaced(user, entry->variable)) return KN_OK;
    return kn_report(op, KN_ERROR_FORMAT, "\"%s\" is missing from the weights", entry->name);
}

static kn_status load(loading *work, const kn_module *module, const kn_embedded_weights *weights) {
    for (size_t i = 0; i < weights->count; i++) {
        work->rows[i].tensor = &weights->tensors[i];
        if (weights->tensors[i].name && kn_shape_count(weights->tensors[i].shape) >= 0) continue;
        return kn_report(op, KN_ERROR_ARGUMENT, "tensor %zu has no name or no valid shape", i);
    }
    qsort(work->rows, work->row_count, sizeof *work->rows, by_name);
    KN_TRY(kn_module_visit(module, take_tensor, work));
    KN_TRY(kn_module_visit(module, check_replaced, work));
    for (size_t i = 0; i < weights->count; i++) {
        if (work->rows[i].is_used) continue;
        return kn_report(op, KN_ERROR_FORMAT, "no variable takes \"%s\"",
                         work->rows[i].tensor->name);
    }
    return kn_replace_values(work->replacements.items, work->replacements.count, NULL);
}

kn_status kn_module_load_embedded(kn_module *module, const kn_embedded_weights *weights) {
    KN_TRY(kn_module_status(module));
    if (!weights || (weights->count && !weights->tensors))
        return kn_report(op, KN_ERROR_ARGUMENT, "the weights are NULL");
    if (kn_current_context()->step_depth)
        return kn_fail(KN_ERROR_STATE, "weights cannot be loaded inside a step; end it first");
    loading work = {kn_alloc(weights->count, sizeof(embedded_row)), .row_count = weights->count};
    if (!work.rows) return KN_ERROR_MEMORY;
    const kn_scope scope = kn_scope_open();
    const kn_status status = load(&work, module, weights);
    kn_scope_close(scope);
    kn_free(work.replacements.items);
    kn_pointer_map_free(&work.replaced);
    kn_free(work.rows);
    return status;
}
