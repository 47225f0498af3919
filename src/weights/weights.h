/* The inside of a weight set, Kiln's state_dict: an ordered list of named tensors, and string
 * metadata. Shared by the code that loads, transforms and saves one. */
#ifndef KILN_WEIGHTS_WEIGHTS_H
#define KILN_WEIGHTS_WEIGHTS_H

#include "base/hash.h"
#include "base/memory.h"
#include "io/escape.h"
#include "weights/stored_tensor.h"

#include <jansson.h>
#include <kiln/weights.h>
#include <pthread.h>

#define KN_METADATA_NAME "__metadata__"
#define KN_CHECKSUM_KEY "kiln.checksum"

/* Owns its names. Whether it owns the handles is up to its holder. */
typedef KN_VECTOR(kn_named_tensor) kn_tensor_list;

/* A tensor of a file has a source, and gets a handle only when somebody asks for one. */
typedef struct kn_weight {
    char *name;
    kn_tensor tensor;
    kn_stored_tensor source; /* its region is NULL for any other tensor */
} kn_weight;

struct kn_weights {
    KN_VECTOR(kn_weight) entries;
    pthread_mutex_t reading; /* guards the bookmark, and the handles of entries with a source */
    kn_string_map positions; /* name to index in `entries` */
    json_t *metadata;        /* only grows */
    /* The metadata entry that was last asked for, so that a walk over all of them is linear. */
    void *bookmark;
    size_t bookmark_index;
};

/* Fails for NULL, keeping the message of the call that returned it. */
kn_status kn_weights_status(const kn_weights *weights);

/* The tensor's index, or -1. */
int64_t kn_weights_position(const kn_weights *weights, const char *name);

/* NULL unless the tensor lies in a file. */
const kn_stored_tensor *kn_weights_source(const kn_weights *weights, size_t index);

/* The same, but NULL too once the tensor has been read. */
const kn_stored_tensor *kn_weights_unread(const kn_weights *weights, size_t index);

/* Whether the tensor's values can be had now. */
kn_status kn_weights_check(const kn_weights *weights, size_t index);

/* Puts the tensor's name before the message of a failure, and passes the status on. */
kn_status kn_about_tensor(const char *name, kn_status status);

kn_status kn_weights_add_source(kn_weights *weights, const char *name,
                                const kn_stored_tensor *source);

/* Adds a tensor of another set without reading it. */
kn_status kn_weights_share(kn_weights *weights, const kn_weights *other, size_t index);

/* Appends the modules' variables under their full names. The modules still own the handles. */
kn_status kn_list_variables(const kn_named_module *modules, size_t count, kn_tensor_list *list);
void kn_tensor_list_free(kn_tensor_list *list);

/* Appends the item as "prefix.name". On failure the list is as it was. */
kn_status kn_tensor_list_add(kn_tensor_list *list, const char *prefix, kn_named_tensor item);

/* A read-write lock: saves and loads list the layers' variables, and a quantized load may replace
 * them. Unlock only if it is true: a thread may hold the lock already. */
bool kn_lock_layers(bool changes_them);
void kn_unlock_layers(void);

/* For a failure inside jansson, which sets no message. */
kn_status kn_json_out_of_memory(void);

#endif
