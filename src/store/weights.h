/* The inside of a weight set, and what the files of this folder share about it. */
#ifndef KILN_STORE_WEIGHTS_H
#define KILN_STORE_WEIGHTS_H

#include "base/memory.h"

#include <jansson.h>
#include <kiln/weights.h>

#define KN_METADATA_NAME "__metadata__"
#define KN_CHECKSUM_KEY "kiln.checksum"

/* Owns its names. Whether it owns the handles is up to its holder. */
typedef KN_VECTOR(kn_named_tensor) kn_tensor_list;

struct kn_weights {
    kn_tensor_list tensors;
    json_t *positions; /* name to index in `tensors` */
    json_t *metadata;
};

/* Fails for NULL, keeping the message of the call that returned it. */
kn_status kn_weights_status(const kn_weights *weights);

/* The tensor's index, or -1. */
int64_t kn_weights_position(const kn_weights *weights, const char *name);

/* Appends the modules' variables under their full names. The modules still own the handles. */
kn_status kn_list_variables(const kn_named_module *modules, size_t count, kn_tensor_list *list);
void kn_tensor_list_free(kn_tensor_list *list);

/* The tensor's bytes in row-major order, to be freed with kn_free_aligned; NULL on failure. */
void *kn_tensor_bytes(kn_tensor tensor, size_t *size);

/* For a failure inside jansson, which sets no message. */
kn_status kn_json_out_of_memory(void);

typedef struct kn_printable_text {
    char text[164];
} kn_printable_text;

kn_printable_text kn_printable(const char *text);

/* Text from a file, cut short and without control characters, so that a message stays one line.
 * Valid to the end of the statement. */
#define KN_PRINTABLE(string) (kn_printable(string).text)

#endif
