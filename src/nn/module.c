/* Builds, calls and frees a tree of modules, Kiln's counterpart of torch.nn.Module. */
#include "nn/module.h"

#include "tensor/call.h"
#include "tensor/initial_value.h"
#include "tensor/variable_use.h"

#include <kiln/variable.h>

#include <stdio.h>

/* Walks over the tree are recursive. */
#define MAX_DEPTH 256

/* Up to this many names, a linear search is faster than a hash table. */
#define FEW_NAMES 16

static kn_module root;
static atomic_uint_fast64_t trees;

kn_module *kn_root(void) {
    return &root;
}

kn_status kn_module_status(const kn_module *module) {
    if (module == &root) return kn_fail(KN_ERROR_ARGUMENT, "KN_ROOT is not a module");
    if (module) return module->error ? kn_error_raise(module->error) : KN_OK;
    /* NULL comes from a constructor that failed, whose message is still the last one. */
    return kn_error_status() != KN_OK ? kn_error_status()
                                      : kn_fail(KN_ERROR_ARGUMENT, "the module is NULL");
}

kn_status kn_module_fail(kn_module *module) {
    const kn_status status = kn_error_status();
    for (; module && module != &root; module = module->parent) {
        if (!module->error) module->error = kn_error_capture();
    }
    return status;
}

static bool is_named(const char *name, const char *text, size_t length) {
    return strncmp(name, text, length) == 0 && !name[length];
}

kn_module *kn_find_child(const kn_module *module, const char *name, size_t length) {
    const int64_t place = kn_string_map_get(&module->child_places, name, length);
    if (place >= 0) return module->children.items[place];
    for (size_t i = module->child_places.count; i < module->children.count; i++) {
        kn_module *child = module->children.items[i];
        if (is_named(child->name, name, length)) return child;
    }
    return NULL;
}

const kn_module_member *kn_find_member(const kn_module *module, const char *name, size_t length) {
    const int64_t place = kn_string_map_get(&module->member_places, name, length);
    if (place >= 0) return &module->members.items[place];
    for (size_t i = module->member_places.count; i < module->members.count; i++) {
        if (is_named(module->members.items[i].name, name, length)) return &module->members.items[i];
    }
    return NULL;
}

static bool add_place(kn_string_map *places, const char *name) {
    return kn_string_map_put(places, name, strlen(name), (int64_t)places->count);
}

static bool map_names(kn_module *module) {
    kn_string_map *children = &module->child_places, *members = &module->member_places;
    while (module->children.count > FEW_NAMES && children->count < module->children.count) {
        const kn_module *child = module->children.items[children->count];
        if (!add_place(children, child->name)) return false;
    }
    while (module->members.count > FEW_NAMES && !module->quantized_offset &&
           members->count < module->members.count) {
        if (!add_place(members, module->members.items[members->count].name)) return false;
    }
    return true;
}

static bool is_name_free(kn_module *module, const char *name) {
    if (!map_names(module)) return false;
    const size_t length = strlen(name);
    if (!kn_find_child(module, name, length) && !kn_find_member(module, name, length)) return true;
    kn_fail(KN_ERROR_ARGUMENT, "%s has a member named \"%s\" already", module->path, name);
    return false;
}

static bool is_plain_name(const char *name) {
    if (name && *name && !strchr(name, '.')) return true;
    kn_fail(KN_ERROR_ARGUMENT,
            "\"%s\" cannot name a module or a variable: it is empty or holds a dot",
            name ? name : "");
    return false;
}

static bool has_room_below(const kn_module *module) {
    int depth = 0;
    for (; module; module = module->parent) depth++;
    if (depth >= MAX_DEPTH)
        kn_fail(KN_ERROR_UNSUPPORTED, "modules nest at most %d deep", MAX_DEPTH);
    return depth < MAX_DEPTH;
}

static kn_module *attach(kn_module *parent, const char *name, const char *type) {
    if (!is_plain_name(name) ||
        (parent && (!is_name_free(parent, name) || !has_room_below(parent))))
        return NULL;
    const size_t prefix = parent ? strlen(parent->path) + 1 : 0, size = prefix + strlen(name) + 1;
    kn_module *module = kn_alloc(1, sizeof *module);
    if (!module) return NULL;
    module->path = kn_alloc(size, 1);
    module->type = kn_copy_string(type ? type : "Module");
    if (!module->path || !module->type || (parent && !KN_PUSH(parent->children, module))) {
        kn_module_free(module);
        return NULL;
    }
    snprintf(module->path, size, "%s%s%s", parent ? parent->path : "", parent ? "." : "", name);
    module->name = module->path + prefix;
    module->parent = parent;
    module->tree = parent ? parent->tree : atomic_fetch_add(&trees, 1) + 1;
    return module;
}

kn_module *kn_module_new(kn_module *parent, const char *name, const char *type) {
    if (parent != &root && kn_module_status(parent) != KN_OK) return NULL;
    char position[24];
    snprintf(position, sizeof position, "%zu", parent->children.count);
    kn_module *module = attach(parent == &root ? NULL : parent, name ? name : position, type);
    if (!module) kn_module_fail(parent);
    return module;
}

kn_module *kn_module_finish(kn_module *module) {
    if (kn_module_status(module) == KN_OK) return module;
    kn_module_free(module);
    return NULL;
}

kn_module *kn_module_refuse(kn_module *parent, const char *name, const char *op, const char *format,
                            ...) {
    kn_module *module = kn_module_new(parent, name, NULL);
    if (!module) return NULL;
    va_list arguments;
    va_start(arguments, format);
    kn_vfail(KN_ERROR_ARGUMENT, format, arguments);
    va_end(arguments);
    kn_fail(KN_ERROR_ARGUMENT, "%s for %s: %s", op, module->path, kn_error_message());
    kn_module_fail(module);
    return kn_module_finish(module);
}

kn_status kn_module_define(kn_module *module, kn_forward_function forward, const void *data,
                           size_t size) {
    KN_TRY(kn_module_status(module));
    void *copy = data ? kn_alloc_aligned(size) : NULL;
    if (data && !copy) return kn_module_fail(module);
    if (data) memcpy(copy, data, size);
    kn_free_aligned(module->data);
    module->data = copy;
    module->forward = forward;
    module->quantized_offset = 0;
    return KN_OK;
}

void kn_module_allow_quantizing(kn_module *module, size_t quantized_offset) {
    if (kn_module_status(module) == KN_OK) module->quantized_offset = quantized_offset;
}

const void *kn_module_data(const kn_module *module) {
    return module ? module->data : NULL;
}

static void detach_from_parent(const kn_module *module) {
    kn_module *parent = module->parent;
    size_t kept = 0;
    for (size_t i = 0; i < parent->children.count; i++) {
        if (parent->children.items[i] != module)
            parent->children.items[kept++] = parent->children.items[i];
    }
    parent->children.count = kept;
    kn_string_map_free(&parent->child_places);
}

void kn_module_free(kn_module *module) {
    if (!module || module == &root) return;
    if (module->parent) detach_from_parent(module);
    for (size_t i = 0; i < module->children.count; i++) {
        kn_module *child = module->children.items[i];
        child->parent = NULL;
        kn_module_free(child);
    }
    for (size_t i = 0; i < module->members.count; i++) {
        kn_free(module->members.items[i].name);
        kn_release(module->members.items[i].variable);
    }
    if (module->release_owned) module->release_owned(module->owned);
    kn_error_release(module->error);
    kn_string_map_free(&module->child_places);
    kn_string_map_free(&module->member_places);
    kn_free(module->children.items);
    kn_free(module->members.items);
    kn_free_aligned(module->data);
    kn_free(module->type);
    kn_free(module->path);
    kn_free(module);
}

/* A module that is called directly still inherits its train or eval mode from its ancestors. The
 * search stops at the running module, whose mode the scope has already. */
static kn_scope enter(const kn_module *module) {
    const kn_context *context = kn_current_context();
    const kn_frame *frame = kn_innermost_frame(context);
    const char *running = frame && frame->module_depth
                              ? context->frames.items[frame->module_depth - 1].module_path
                              : NULL;
    kn_mode mode = module->mode;
    for (const kn_module *above = module->parent; above && mode == KN_MODE_INHERIT;
         above = above->parent) {
        if (above == &root || (running && strcmp(above->path, running) == 0)) break;
        mode = above->mode;
    }
    return kn_enter_module(module->path, mode);
}

kn_scope kn_module_enter(const kn_module *module) {
    if (kn_module_status(module) == KN_OK) return enter(module);
    kn_fail_step(kn_current_context());
    return kn_scope_open();
}

kn_tensor kn_forward(const kn_module *module, kn_tensor x) {
    if (kn_module_status(module) != KN_OK || !kn_input(__func__, x)) return kn_failed();
    if (!module->forward)
        return KN_REFUSE(__func__, KN_ERROR_STATE,
                         "%s has no forward function; give it one with kn_module_define",
                         module->path);
    const kn_scope scope = enter(module);
    return kn_scope_return(scope, module->forward(module->data, x));
}

kn_tensor kn_module_add(kn_module *module, const char *name, kn_tensor initial, bool is_parameter) {
    if (kn_module_status(module) != KN_OK) return kn_failed();
    kn_module_member member = {.is_parameter = is_parameter};
    member.name = is_name_free(module, name) ? kn_copy_string(name) : NULL;
    if (member.name)
        member.variable =
            is_parameter ? kn_lazy_variable_new(initial, true) : kn_variable_new(initial, NULL);
    if (member.name && kn_tensor_status(member.variable) == KN_OK &&
        KN_PUSH(module->members, member)) {
        kn_cell *cell = kn_cell_of(member.variable);
        cell->tree = module->tree;
        kn_cell_release(cell);
        return member.variable;
    }
    kn_module_fail(module);
    kn_free(member.name);
    kn_release(member.variable);
    return kn_failed();
}

void kn_module_remove(kn_module *module, kn_tensor variable) {
    kn_module_member *members = module->members.items;
    for (size_t i = 0; i < module->members.count; i++) {
        if (members[i].variable.slot != variable.slot) continue;
        kn_string_map_free(&module->member_places);
        kn_release(variable);
        kn_free(members[i].name);
        memmove(members + i, members + i + 1, (--module->members.count - i) * sizeof *members);
        return;
    }
}

static kn_tensor add_named(kn_module *module, const char *name, kn_tensor initial,
                           bool is_parameter) {
    if (kn_module_status(module) == KN_OK && !is_plain_name(name)) kn_module_fail(module);
    return kn_module_add(module, name, initial, is_parameter);
}

kn_tensor kn_module_add_parameter(kn_module *module, const char *name, kn_tensor initial) {
    return add_named(module, name, initial, true);
}

kn_tensor kn_module_add_buffer(kn_module *module, const char *name, kn_tensor initial) {
    return add_named(module, name, initial, false);
}

kn_status kn_module_set_mode(kn_module *module, kn_mode mode) {
    KN_TRY(kn_module_status(module));
    if ((unsigned)mode > KN_MODE_EVAL)
        return kn_fail(KN_ERROR_ARGUMENT, "kn_module_set_mode: %d is not a kn_mode", (int)mode);
    module->mode = mode;
    return KN_OK;
}
