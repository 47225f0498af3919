/* The state of graph building, shared by build.c (graphs and functions) and build_attributes.c. */
#ifndef KILN_ONNX_IMPORT_BUILDER_H
#define KILN_ONNX_IMPORT_BUILDER_H

#include "onnx/import/import.h"

typedef struct kn_onnx_builder {
    kn_onnx_import *import;
    KN_VECTOR(kn_octets) functions;
    size_t read_bytes; /* counts a function again each time it is inlined */
    int scopes, depth;
} kn_onnx_builder;

/* The model itself, or one inlined call of a function. */
typedef struct kn_onnx_body {
    kn_octets message;
    int opsets;                         /* the scope of `names` with its opset imports */
    kn_octets call;                     /* the node that calls the function */
    const struct kn_onnx_scope *caller; /* where that node stands; NULL for the model */
} kn_onnx_body;

/* The namespace of one graph or function. A subgraph also sees the names of `outer`. */
typedef struct kn_onnx_scope {
    int number;
    const struct kn_onnx_scope *outer;
    const kn_onnx_body *body;
} kn_onnx_scope;

kn_status kn_onnx_build_graph(kn_onnx_builder *builder, kn_octets message,
                              const kn_onnx_scope *outer, kn_onnx_graph *graph);

/* Checks a TensorProto and gives it a slot. `name` is NULL for an attribute. */
kn_status kn_onnx_add_stored(kn_onnx_builder *builder, kn_octets message, const char *name,
                             int *slot);

/* Charges bytes against the budget for building, and fails once the model is far larger than its
 * file. */
kn_status kn_onnx_spend(kn_onnx_builder *builder, size_t bytes);

kn_status kn_onnx_build_attributes(kn_onnx_builder *builder, kn_octets call,
                                   const kn_onnx_scope *scope, kn_onnx_node *node);

#endif
