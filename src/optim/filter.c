/* Selects an optimizer's parameters from a module, by name patterns and rank. */
#include "base/pattern.h"
#include "optim/rule.h"
#include "tensor/variable_use.h"

static bool passes(const kn_parameter_filter *filter, const kn_module_member *parameter) {
    return kn_tensor_rank(parameter->variable) >= filter->min_rank &&
           (!filter->include || kn_matches_pattern(filter->include, parameter->name)) &&
           !(filter->exclude && kn_matches_pattern(filter->exclude, parameter->name));
}

kn_status kn_choose_parameters(const char *op, const kn_module *module,
                               const kn_parameter_filter *filter, kn_member_list *list) {
    kn_status status = kn_module_distinct_parameters(module, list);
    const size_t listed = list->count;
    list->count = 0;
    for (size_t i = 0; i < listed; i++) {
        kn_module_member parameter = list->items[i];
        if (status != KN_OK || !passes(filter, &parameter)) {
            kn_free(parameter.name);
            continue;
        }
        parameter.variable = kn_variable_share(parameter.variable);
        status = kn_tensor_status(parameter.variable);
        kn_cell *cell = kn_cell_of(parameter.variable);
        if (cell) cell->has_optimizer = true;
        kn_cell_release(cell);
        list->items[list->count++] = parameter;
    }
    if (status != KN_OK || list->count) return status;
    return kn_fail(KN_ERROR_ARGUMENT, "%s: %s has no parameters%s", op, module->path,
                   listed ? " that pass the filter" : "");
}

void kn_release_parameters(kn_member_list *list) {
    for (size_t i = 0; i < list->count; i++) kn_release(list->items[i].variable);
    kn_member_list_free(list);
    *list = (kn_member_list){0};
}
