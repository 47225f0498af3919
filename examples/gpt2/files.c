/* Reads whole files and JSON objects, from a model's folder or from the Hugging Face hub. */
#include "files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

kn_status out_of_memory(void) {
    return kn_fail(KN_ERROR_MEMORY, "out of memory");
}

char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    char *text = NULL;
    bool is_whole = false;
    *size = 0;
    for (size_t capacity = 1 << 16; file && !is_whole; capacity *= 2) {
        char *larger = realloc(text, capacity);
        if (!larger) break;
        text = larger;
        *size += fread(text + *size, 1, capacity - *size, file);
        if (ferror(file)) break;
        is_whole = *size < capacity;
    }
    if (is_whole) {
        text[*size] = 0;
    } else {
        kn_fail(KN_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
        free(text);
    }
    if (file) fclose(file);
    return is_whole ? text : NULL;
}

char *read_model_file(const char *model, const char *name, size_t *size) {
    char path[PATH_CAPACITY];
    return kn_hub_file(model, name, path, sizeof path, NULL) == KN_OK ? read_file(path, size)
                                                                      : NULL;
}

json_t *read_object(const char *model, const char *name) {
    size_t size;
    char *text = read_model_file(model, name, &size);
    if (!text) return NULL;
    json_t *object = json_loadb(text, size, 0, NULL);
    free(text);
    if (json_is_object(object)) return object;
    json_decref(object);
    kn_fail(KN_ERROR_FORMAT, "%s of %s is not a JSON object", name, model);
    return NULL;
}
