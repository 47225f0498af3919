/* The stages of importing an ONNX file: parse it, build the graphs, load the stored tensors, fold
 * constants, fuse known patterns and remove dead nodes. load.c runs them. */
#ifndef KILN_ONNX_IMPORT_IMPORT_H
#define KILN_ONNX_IMPORT_IMPORT_H

#include "base/error.h"
#include "onnx/import/names.h"
#include "onnx/run/run.h"
#include "weights/weights.h"

/* How a weight of integers lies in memory, if not as in its file. */
typedef struct kn_onnx_layout {
    bool has_dense_columns; /* its last two axes change places */
    int word_bits;          /* as in kn_onnx_value; with dense columns, each is a row of words */
} kn_onnx_layout;

/* A TensorProto whose sizes have been checked against its data. */
typedef struct kn_onnx_stored {
    kn_octets message;
    const char *name; /* NULL for an attribute */
    int slot, element;
    kn_shape shape;
    size_t bytes; /* as raw data */
    int file;     /* 1-based index of its external data file; 0 for none */
    uint64_t offset;
    kn_onnx_layout layout;
} kn_onnx_stored;

typedef struct kn_onnx_data_file {
    const char *path;
    struct stat opened; /* to detect changes: there may be too many to keep open */
    uint64_t claimed;
} kn_onnx_data_file;

/* Scopes of `names` that serve as the importer's own lookup tables, and belong to no graph. */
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
    kn_octets file; /* a sparse copy: holes stand for the tensors' data */
    kn_onnx_names names;
    KN_VECTOR(kn_onnx_stored) stored;
    KN_VECTOR(kn_onnx_data_file) data_files;
    KN_VECTOR(kn_onnx_usage) usage;
} kn_onnx_import;

/* external.c */
kn_status kn_onnx_find_external(kn_onnx_import *import, kn_onnx_stored *stored);
kn_status kn_onnx_read_external(const kn_onnx_import *import, const kn_onnx_stored *stored,
                                void *data);

/* outline.c. Opening sets `region` and `file`, and validates the protobuf. Close it also after a
 * failure. `part` is a range of `file`, perhaps in a hole, and is read from the disk. */
kn_status kn_onnx_open_file(kn_onnx_import *import);
void kn_onnx_close_file(const kn_onnx_import *import);
kn_status kn_onnx_read_part(const kn_onnx_import *import, kn_octets part, void *data);

/* types.c. Strings live in the model's arena, and are NULL when memory ran out. */
const char *kn_onnx_text(kn_onnx_import *import, kn_octets bytes);
kn_printable_text kn_onnx_printable(kn_octets bytes);
#define KN_PRINTABLE_BYTES(bytes) (kn_onnx_printable(bytes).text)
kn_status kn_onnx_describe_port(kn_onnx_import *import, kn_octets message, kn_onnx_port *port);
kn_status kn_onnx_describe_stored(kn_onnx_import *import, const kn_onnx_stored *stored,
                                  kn_onnx_port *port);

/* metadata.c: fills in what the model's `info` says of the file's origin. */
kn_status kn_onnx_read_metadata(kn_onnx_import *import);

/* stored.c. Reading widens 4-bit and 2-bit elements to a byte each, unless they will be words. */
kn_status kn_onnx_check_stored(kn_onnx_import *import, kn_onnx_stored *stored);
kn_status kn_onnx_read_stored(const kn_onnx_import *import, const kn_onnx_stored *stored,
                              void *data);

/* build.c: builds the graphs and counts the operators. An unsupported node has a NULL `row`. */
kn_status kn_onnx_build(kn_onnx_import *import);

/* layouts.c. The first sets each stored tensor's `layout`; the others bring it about. */
kn_status kn_onnx_choose_layouts(kn_onnx_import *import);
void kn_onnx_describe_words(const kn_onnx_stored *stored, kn_onnx_value *value);
kn_status kn_onnx_make_words(const kn_onnx_stored *stored, const kn_onnx_value *value,
                             uint32_t *words);
void kn_onnx_accept_widened(kn_tensor words);
kn_status kn_onnx_make_columns_dense(const kn_onnx_value *value, kn_buffer *buffer);

/* variables.c: loads each stored tensor that the graph uses, as a variable or a constant. */
kn_status kn_onnx_store(kn_onnx_import *import, kn_module *module);

/* simplify.c */
kn_status kn_onnx_fold(kn_onnx_model *model, size_t budget_bytes);
kn_status kn_onnx_prepare(kn_onnx_model *model);
kn_status kn_onnx_prune(kn_onnx_model *model);

/* For each slot, how often nodes read it or graphs give it; or NULL. Free it. */
int *kn_onnx_count_uses(const kn_onnx_model *model);

/* Calls `visit` for each node in order, and before that for the nodes of its subgraphs. */
kn_status kn_onnx_each_node(const kn_onnx_graph *graph,
                            kn_status (*visit)(void *user, kn_onnx_node *node), void *user);

#endif
