/* Modules: a named tree that owns variables.
 *
 * A constructor takes a parent, or KN_ROOT, and a name. On failure it returns NULL and fails the
 * parent, so one check at the end is enough; every function accepts NULL. Build a tree on one
 * thread. After that, any number of threads may call it. */
#ifndef KILN_MODULE_H
#define KILN_MODULE_H

#include <kiln/scope.h>
#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** A layer, or a group of them. */
typedef struct kn_module kn_module;

/** The function behind KN_ROOT. */
KN_API kn_module *kn_root(void);

/** The parent of a module that has none. */
#define KN_ROOT (kn_root())

/** An empty module of your own; `type` is the word that printing shows for it. A name has no dot
 *  and differs from its siblings'. NULL names a child by its position: "0", "1" and so on. */
KN_API kn_module *kn_module_new(kn_module *parent, const char *name, const char *type);

/** A module's forward function; `data` is the copy that kn_module_define made. */
typedef kn_tensor (*kn_forward_function)(const void *data, kn_tensor x);

/** Gives a module its forward function and a copy of `data`, usually a struct of its sub-layers.
 *  `forward` may be NULL: see kn_module_enter. Returns the module's status. */
KN_API kn_status kn_module_define(kn_module *module, kn_forward_function forward, const void *data,
                                  size_t size);

/** The copy that kn_module_define made; NULL if there is none. */
KN_API const void *kn_module_data(const kn_module *module);

/** Frees a module with its children and variables. A child is also taken out of its parent. */
KN_API void kn_module_free(kn_module *module);

/** KN_OK, or the first failure in building the module or anything below it. */
KN_API kn_status kn_module_status(const kn_module *module);

/** Calls the module's forward function in a scope of its own. */
KN_API kn_tensor kn_forward(const kn_module *module, kn_tensor x);

/** Opens the scope that kn_forward would: it has the module's mode, and errors in it name the
 *  module. For forward functions with other inputs and outputs; leave by kn_scope_return. */
KN_API kn_scope kn_module_enter(const kn_module *module);

/** Adds a trainable variable that starts as `initial`. The module owns the handle. A large initial
 *  value that reads no tensor, such as a random draw, is computed at its first use, and never if a
 *  load comes first. */
KN_API kn_tensor kn_module_add_parameter(kn_module *module, const char *name, kn_tensor initial);

/** Adds a variable that is saved but not trained, such as a running mean. */
KN_API kn_tensor kn_module_add_buffer(kn_module *module, const char *name, kn_tensor initial);

/** The module below this one at a dotted path such as "encoder.0"; NULL if there is none. */
KN_API kn_module *kn_module_child(const kn_module *module, const char *path);

/** The variable at a dotted path such as "conv1.weight"; a failed handle if there is none. */
KN_API kn_tensor kn_module_variable(const kn_module *module, const char *path);

/** One variable of a tree. */
typedef struct kn_module_entry {
    const char *name;   /**< Its dotted path, as in PyTorch; valid during the visit. */
    kn_tensor variable; /**< Owned by the module. */
    bool is_parameter;  /**< A parameter, frozen or not, rather than a buffer. */
} kn_module_entry;

/** Receives one variable. Anything but KN_OK ends the walk. */
typedef kn_status (*kn_module_visitor)(void *user, const kn_module_entry *entry);

/** Visits a module's own variables, then its children's, in the order they were made. Paths start
 *  below `module`. A tied variable is visited under each of its names. */
KN_API kn_status kn_module_visit(const kn_module *module, kn_module_visitor visitor, void *user);

/** The number of parameter elements, tied ones counted once; -1 for a failed module. */
KN_API int64_t kn_module_parameter_count(const kn_module *module);

/** Freezes or unfreezes every parameter in the tree. */
KN_API kn_status kn_module_set_trainable(kn_module *module, bool trainable);

/** Sets whether dropout and batch norm train in this module, and in those below it that inherit. */
KN_API kn_status kn_module_set_mode(kn_module *module, kn_mode mode);

/** Makes the variable at `path` the same one as `variable`, which must have its shape, type and
 *  device. Tie before making an optimizer. */
KN_API kn_status kn_module_tie(kn_module *module, const char *path, kn_tensor variable);

/** Writes the tree with its shapes and parameter count. Returns the length, like snprintf. */
KN_API size_t kn_module_format(const kn_module *module, char *text, size_t capacity);

/** Prints kn_module_format's text and a newline to stdout. */
KN_API kn_status kn_module_print(const kn_module *module);

KN_END_DECLS

#endif
