/* A table from a name in a numbered scope to a positive number. It does not copy the names. */
#ifndef KILN_ONNX_IMPORT_NAMES_H
#define KILN_ONNX_IMPORT_NAMES_H

#include "onnx/import/protobuf.h"

/* A zeroed one is empty. Free `entries` with kn_free. */
typedef struct kn_onnx_names {
    struct kn_onnx_name *entries;
    size_t count, capacity;
} kn_onnx_names;

/* 0 if it is not there. */
int kn_onnx_names_find(const kn_onnx_names *names, int scope, kn_octets name);
kn_status kn_onnx_names_set(kn_onnx_names *names, int scope, kn_octets name, int number);

#endif
