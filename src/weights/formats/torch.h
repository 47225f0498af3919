/* What the pickle of a PyTorch checkpoint means. */
#ifndef KILN_WEIGHTS_FORMATS_TORCH_H
#define KILN_WEIGHTS_FORMATS_TORCH_H

#include "weights/formats/pickle.h"
#include "weights/formats/reader.h"

/* PyTorch's names for a type. The newer types have no storage class. */
typedef struct kn_torch_type {
    const char *name, *storage;
} kn_torch_type;

kn_torch_type kn_torch_type_of(kn_dtype dtype);

/* The tag of a global that a checkpoint may name. */
typedef enum kn_torch_tag {
    KN_TORCH_UNKNOWN,
    KN_TORCH_IGNORED,
    KN_TORCH_DICT,
    KN_TORCH_TENSOR,
    KN_TORCH_TYPED_TENSOR, /* its type is an argument, not its storage's */
    KN_TORCH_PARAMETER,
    KN_TORCH_SUBCLASS,
    KN_TORCH_FOREIGN_TENSOR,       /* sparse, quantized, nested or without data */
    KN_TORCH_STORAGE = 32,         /* plus a kn_dtype */
    KN_TORCH_DTYPE = 64,           /* likewise */
    KN_TORCH_FLOAT8 = 96,          /* plus a place in kn_float8_types */
    KN_TORCH_FOREIGN_STORAGE = 128 /* plus the bytes of an element */
} kn_torch_tag;

typedef struct kn_checkpoint {
    kn_reader *reader;
    kn_pickle pickle;
    kn_string_map storage_index; /* a storage's key to its place in `storages` */
    KN_VECTOR(kn_extent) storages;
    bool is_swapped;
} kn_checkpoint;

/* Tags the globals, and refuses unknown ones unless the options allow them. */
kn_status kn_checkpoint_resolve(kn_checkpoint *checkpoint);

typedef struct kn_storage_id {
    const kn_pickle_value *key;  /* a text */
    const kn_pickle_value *type; /* a global */
    size_t width;
    int64_t first; /* where a view of the storage starts, in elements */
} kn_storage_id;

kn_status kn_checkpoint_storage_id(const kn_checkpoint *checkpoint,
                                   const kn_pickle_value *persistent, kn_storage_id *id);

/* A storage's key names a file in the archive, so it ends at its first zero byte. */
size_t kn_storage_key_length(const kn_pickle_value *key);

/* The entry for a key that is a text of the pickle; -1 if there is none. */
int64_t kn_storage_lookup(const kn_string_map *map, const kn_pickle_value *key);

/* The tensor that a call of `function` rebuilds, a global with one of the three tags for that. */
kn_status kn_checkpoint_tensor(const kn_checkpoint *checkpoint, const kn_pickle_value *function,
                               const kn_pickle_value *arguments, kn_stored_tensor *source);

/* Adds the tensors under their dotted paths, and the numbers and texts of dicts as metadata. */
kn_status kn_checkpoint_flatten(kn_checkpoint *checkpoint);

#define KN_MAX_STORAGE_KEY 64

#endif
