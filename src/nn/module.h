/* The module struct and its private functions, for layers and optimizers. A module's members are
 * its own variables: parameters and buffers. */
#ifndef KILN_NN_MODULE_H
#define KILN_NN_MODULE_H

#include "base/error.h"
#include "base/hash.h"
#include "base/memory.h"
#include <kiln/module.h>

typedef struct kn_module_member {
    char *name;
    kn_tensor variable;
    bool is_parameter;
} kn_module_member;

struct kn_module {
    kn_module *parent;
    char *path;                 /* from the root's name on */
    const char *name;           /* the end of `path` */
    char *type;                 /* with the layer's settings, as printing shows it */
    KN_VECTOR(void *) children; /* each a kn_module */
    KN_VECTOR(kn_module_member) members;
    /* Name to index, for the first children and members; the rest are searched linearly. A layer
     * that can be quantized rearranges its members, so it hashes none of them. */
    kn_string_map child_places, member_places;
    uint64_t tree; /* a number that the modules under one root share */
    kn_forward_function forward;
    void *data;
    void *owned; /* freed with the module, by the function below */
    void (*release_owned)(void *owned);
    size_t quantized_offset; /* in `data`, of the kn_quantized that may replace member 0; or 0 */
    kn_mode mode;
    kn_error *error;
};

/* Makes the last error the failure of the module and of those above it. Returns its status. */
kn_status kn_module_fail(kn_module *module);

/* Ends a constructor: the module, or if it has failed, NULL, with the module freed. */
kn_module *kn_module_finish(kn_module *module);

/* After kn_module_define: the forward function can use a kn_quantized at this offset of its data
 * in place of the module's first variable. */
void kn_module_allow_quantizing(kn_module *module, size_t quantized_offset);

/* Ends a constructor that got a bad argument: fails the parent, unless it has failed already. */
KN_PRINTF(4, 5)
kn_module *kn_module_refuse(kn_module *parent, const char *name, const char *op, const char *format,
                            ...);

/* Adds a variable, whose name may hold dots. */
kn_tensor kn_module_add(kn_module *module, const char *name, kn_tensor initial, bool is_parameter);

/* Takes the member with this handle out, and releases it. */
void kn_module_remove(kn_module *module, kn_tensor variable);

/* A module's own child or member whose name is these `length` bytes, or NULL. */
kn_module *kn_find_child(const kn_module *module, const char *name, size_t length);
const kn_module_member *kn_find_member(const kn_module *module, const char *name, size_t length);

/* The distinct parameters, in the order of a visit. Free `items` and each name. */
typedef KN_VECTOR(kn_module_member) kn_member_list;
kn_status kn_module_distinct_parameters(const kn_module *module, kn_member_list *list);
void kn_member_list_free(kn_member_list *list);

#endif
