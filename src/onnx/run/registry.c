/* Finds the implementation of an ONNX operator by name and opset, in the tables of all families. */
#include "onnx/run/run.h"

const kn_onnx_operator *const kn_onnx_families[] = {
#define KN_FAMILY(name) kn_onnx_##name##_operators,
#include "onnx/run/families.h"
#undef KN_FAMILY
    NULL};

const kn_onnx_operator *kn_onnx_find_operator(const char *name, int opset) {
    for (const kn_onnx_operator *const *family = kn_onnx_families; *family; family++) {
        for (const kn_onnx_operator *row = *family; row->name; row++) {
            if (*row->name == *name && strcmp(row->name, name) == 0 && opset >= row->since &&
                opset <= (row->until ? row->until : KN_ONNX_LAST_OPSET))
                return row;
        }
    }
    return NULL;
}
