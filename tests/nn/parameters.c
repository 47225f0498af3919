/* Collects a module's variables by visiting it, and fills them with the test patterns. */
#include "nn/parameters.h"

#include "support/check.h"

#include <stdio.h>

static kn_status append(void *user, const kn_module_entry *entry) {
    parameter_list *list = user;
    if (list->count == CASE_MAX_TENSORS) return kn_fail(KN_ERROR_ARGUMENT, "too many parameters");
    snprintf(list->names[list->count], sizeof *list->names, "%s", entry->name);
    list->variables[list->count++] = entry->variable;
    return KN_OK;
}

parameter_list list_parameters(const kn_module *module) {
    parameter_list list = {0};
    assert_ok(kn_module_visit(module, append, &list));
    return list;
}

parameter_list set_patterns(const kn_module *module) {
    const parameter_list list = list_parameters(module);
    for (int i = 0; i < list.count; i++) {
        const kn_tensor values = pattern_tensor(KN_F32, kn_tensor_shape(list.variables[i]), i + 1);
        assert_ok(kn_assign(list.variables[i], kn_mul_scalar(values, 0.5)));
    }
    assert_ok(kn_sync());
    return list;
}
