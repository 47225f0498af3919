/* The steps from a file to a model: read, build, store, fold, recognise, prune. */
#ifndef KILN_ONNX_IMPORT_IMPORT_H
#define KILN_ONNX_IMPORT_IMPORT_H

#include "base/error.h"
#include "onnx/import/names.h"
#include "onnx/run/run.h"
#include "weights/weights.h"

/* A TensorProto whose sizes have been checked against its data. */
typedef struct kn_onnx_stored {
    kn_octets message;
    const char *name; /* NULL for an attribute */
    int slot, element;
    kn_shape shape;
    size_t bytes; /* as raw data */
    int file;     /* from 1, the data file that holds it from `offset` on; 0 for none */
    uint64_t offset;
} kn_onnx_stored;

typedef struct kn_onnx_data_file {
    const char *path;
    struct stat opened; /* a model may have more files than a process can keep open */
    uint64_t claimed;
} kn_onnx_data_file;

/* Scopes of `names` that no graph has. */
enum {
    KN_SCOPE_FILES,
    KN_SCOPE_FUNCTIONS,
    KN_SCOPE_USAGE,
    KN_SCOPE_VARIABLES,
    KN_SCOPE_REAL_FILES,
    KN_FIXED_SCOPE_COUNT /* the builder numbers its scopes from here */
};

typedef struct kn_onnx_import {
    kn_onnx_model *model;
    const char *path;
    kn_region *region;
    kn_octets file; /* a copy, with holes for the bulk of the tensors */
    kn_onnx_names names;
    KN_VECTOR(kn_onnx_stored) stored;
    KN_VECTOR(kn_onnx_data_file) data_files;
    KN_VECTOR(kn_onnx_usage) usage;
} kn_onnx_import;

/* external.c */
kn_status kn_onnx_find_external(kn_onnx_import *import, kn_onnx_stored *stored);
kn_status kn_onnx_read_external(const kn_onnx_import *import, const kn_onnx_stored *stored,
                                void *data);

/* outline.c. Opening sets `region` and `file`, and checks the messages. Close it also after a
 * failure. `part` lies in `file`, perhaps in a hole. */
kn_status kn_onnx_open_file(kn_onnx_import *import);
void kn_onnx_close_file(const kn_onnx_import *import);
kn_status kn_onnx_read_part(const kn_onnx_import *import, kn_octets part, void *data);

/* types.c. Texts live in the model's arena, and are NULL when memory ran out. */
const char *kn_onnx_text(kn_onnx_import *import, kn_octets bytes);
kn_printable_text kn_onnx_printable(kn_octets bytes);
#define KN_PRINTABLE_BYTES(bytes) (kn_onnx_printable(bytes).text)
kn_status kn_onnx_describe_port(kn_onnx_import *import, kn_octets message, kn_onnx_port *port);
kn_status kn_onnx_describe_stored(kn_onnx_import *import, const kn_onnx_stored *stored,
                                  kn_onnx_port *port);

/* stored.c. Reading gives elements of the widened type. */
kn_status kn_onnx_check_stored(kn_onnx_import *import, kn_onnx_stored *stored);
kn_status kn_onnx_read_stored(const kn_onnx_import *import, const kn_onnx_stored *stored,
                              void *data);

/* build.c: the graphs and the description. Nodes that Kiln lacks have no row. */
kn_status kn_onnx_build(kn_onnx_import *import);

/* variables.c: gives each stored tensor that is used its value. */
kn_status kn_onnx_store(kn_onnx_import *import, kn_module *module);

/* simplify.c */
kn_status kn_onnx_fold(kn_onnx_model *model, size_t budget_bytes);
kn_status kn_onnx_prune(kn_onnx_model *model);

/* Calls `visit` for each node in order, and before that for those of its inner graphs. */
kn_status kn_onnx_each_node(const kn_onnx_graph *graph,
                            kn_status (*visit)(void *user, kn_onnx_node *node), void *user);

/* patterns.c */
kn_status kn_onnx_recognise(kn_onnx_model *model);

#endif
