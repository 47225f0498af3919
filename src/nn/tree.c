/* Looking things up in a tree of modules, walking it and printing it. */
#include "base/hash.h"
#include "base/shape.h"
#include "base/text.h"
#include "nn/module.h"
#include "tensor/call.h"
#include "tensor/variable_use.h"

#include <kiln/variable.h>

/* The child that the path starts with; the path moves past its name and the dot. */
static kn_module *step_down(const kn_module *module, const char **path) {
    const size_t length = strcspn(*path, ".");
    kn_module *child = kn_find_child(module, *path, length);
    if (child) *path += length + ((*path)[length] == '.');
    return child;
}

kn_module *kn_module_child(const kn_module *module, const char *path) {
    if (kn_module_status(module) != KN_OK) return NULL;
    const char *rest = path;
    kn_module *child = rest ? step_down(module, &rest) : NULL;
    while (child && *rest) child = step_down(child, &rest);
    if (!child)
        kn_fail(KN_ERROR_ARGUMENT, "%s has no module at \"%s\"", module->path, path ? path : "");
    return child;
}

static const kn_module_member *find_member(const kn_module *module, const char *path) {
    if (kn_module_status(module) != KN_OK || !module) return NULL;
    const char *rest = path;
    for (const kn_module *owner = module; owner && rest; owner = step_down(owner, &rest)) {
        const kn_module_member *member = kn_find_member(owner, rest, strlen(rest));
        if (member) return member;
    }
    kn_fail(KN_ERROR_ARGUMENT, "%s has no variable at \"%s\"", module->path, path ? path : "");
    return NULL;
}

kn_tensor kn_module_variable(const kn_module *module, const char *path) {
    const kn_module_member *member = find_member(module, path);
    return member ? member->variable : kn_failed();
}

kn_status kn_module_tie(kn_module *module, const char *path, kn_tensor variable) {
    const kn_module_member *member = find_member(module, path);
    if (!member || kn_tensor_status(variable) != KN_OK) return kn_error_status();
    const kn_status status = kn_variable_redirect(member->variable, variable);
    return status == KN_OK ? KN_OK
                           : kn_fail(status, "kn_module_tie of %s: %s", path, kn_error_message());
}

static kn_status visit(const kn_module *module, size_t prefix, kn_module_visitor visitor,
                       void *user) {
    const char *below = strlen(module->path) > prefix ? module->path + prefix + 1 : "";
    for (size_t i = 0; i < module->members.count; i++) {
        const kn_module_member *member = &module->members.items[i];
        kn_text name = {0};
        kn_text_append(&name, "%s%s%s", below, *below ? "." : "", member->name);
        const kn_status status = name.failed
                                     ? KN_ERROR_MEMORY
                                     : visitor(user, &(kn_module_entry){name.data, member->variable,
                                                                        member->is_parameter});
        kn_text_free(&name);
        KN_TRY(status);
    }
    for (size_t i = 0; i < module->children.count; i++)
        KN_TRY(visit(module->children.items[i], prefix, visitor, user));
    return KN_OK;
}

kn_status kn_module_visit(const kn_module *module, kn_module_visitor visitor, void *user) {
    KN_TRY(kn_module_status(module));
    if (!visitor) return kn_fail(KN_ERROR_ARGUMENT, "kn_module_visit: the visitor is NULL");
    return visit(module, strlen(module->path), visitor, user);
}

typedef struct collector {
    kn_member_list *list;
    kn_pointer_map seen;
} collector;

static kn_status collect_parameter(void *user, const kn_module_entry *entry) {
    collector *state = user;
    kn_cell *cell = kn_cell_of(entry->variable);
    const bool is_new = entry->is_parameter && cell && kn_pointer_map_get(&state->seen, cell) < 0;
    const bool is_noted = is_new && kn_pointer_map_put(&state->seen, cell, 0);
    kn_cell_release(cell);
    if (!is_new) return KN_OK;
    char *name = is_noted ? kn_copy_string(entry->name) : NULL;
    if (name && KN_PUSH(*state->list, (kn_module_member){name, entry->variable, true}))
        return KN_OK;
    kn_free(name);
    return KN_ERROR_MEMORY;
}

kn_status kn_module_distinct_parameters(const kn_module *module, kn_member_list *list) {
    collector state = {.list = list};
    const kn_status status = kn_module_visit(module, collect_parameter, &state);
    kn_pointer_map_free(&state.seen);
    return status;
}

void kn_member_list_free(kn_member_list *list) {
    for (size_t i = 0; i < list->count; i++) kn_free(list->items[i].name);
    kn_free(list->items);
}

int64_t kn_module_parameter_count(const kn_module *module) {
    kn_member_list list = {0};
    int64_t count = kn_module_distinct_parameters(module, &list) == KN_OK ? 0 : -1;
    for (size_t i = 0; i < list.count && count >= 0; i++)
        count += kn_tensor_count(list.items[i].variable);
    kn_member_list_free(&list);
    return count;
}

static kn_status set_trainable(void *user, const kn_module_entry *entry) {
    return entry->is_parameter ? kn_set_trainable(entry->variable, *(const bool *)user) : KN_OK;
}

kn_status kn_module_set_trainable(kn_module *module, bool trainable) {
    return kn_module_visit(module, set_trainable, &trainable);
}

static void describe(const kn_module *module, int indent, kn_text *text) {
    kn_text_append(text, "%*s%s: %s\n", indent, "", module->name, module->type);
    for (size_t i = 0; i < module->members.count; i++) {
        const kn_module_member *member = &module->members.items[i];
        const kn_shape shape = kn_tensor_shape(member->variable);
        const char *note = !member->is_parameter               ? " (buffer)"
                           : kn_is_trainable(member->variable) ? ""
                                                               : " (frozen)";
        kn_text_append(text, "%*s%s: %s %s%s\n", indent + 2, "", member->name,
                       kn_dtype_name(kn_tensor_dtype(member->variable)), KN_SHAPE_TEXT(shape),
                       note);
    }
    for (size_t i = 0; i < module->children.count; i++)
        describe(module->children.items[i], indent + 2, text);
}

static kn_status describe_tree(const kn_module *module, kn_text *text) {
    const kn_status status = kn_module_status(module);
    if (status != KN_OK) {
        kn_text_append(text, "failed module: %s", kn_error_message());
        return status;
    }
    describe(module, 0, text);
    kn_text_append(text, "%lld parameters", (long long)kn_module_parameter_count(module));
    return KN_OK;
}

size_t kn_module_format(const kn_module *module, char *text, size_t capacity) {
    kn_text result = {0};
    describe_tree(module, &result);
    return kn_text_deliver(&result, text, capacity);
}

kn_status kn_module_print(const kn_module *module) {
    kn_text text = {0};
    const kn_status status = describe_tree(module, &text), printed = kn_text_print(&text);
    return status == KN_OK ? printed : status;
}
