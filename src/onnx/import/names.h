/* The importer's symbol table: maps a name in a numbered scope to a positive number, such as a
 * slot. It does not copy the names. */
#ifndef KILN_ONNX_IMPORT_NAMES_H
#define KILN_ONNX_IMPORT_NAMES_H

#include "base/hash.h"
#include "base/memory.h"
#include "onnx/import/protobuf.h"

/* Scopes are numbered from 0. A zeroed one is empty. */
typedef KN_VECTOR(kn_string_map) kn_onnx_names;

/* 0 if it is not there. */
int kn_onnx_names_find(const kn_onnx_names *names, int scope, kn_octets name);
kn_status kn_onnx_names_set(kn_onnx_names *names, int scope, kn_octets name, int number);
void kn_onnx_names_free(kn_onnx_names *names);

#endif
