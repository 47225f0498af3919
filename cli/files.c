/* Tells an ONNX model from a weight file, for the commands that take either. */
#include "commands.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

/* A model starts with the field that holds its version. */
#define ONNX_FIRST_BYTE 0x08

bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

bool is_onnx_file(const char *path) {
    struct stat facts;
    FILE *file = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "rb") : NULL;
    if (!file) return false;
    unsigned char start[9] = {0};
    const size_t size = fread(start, 1, sizeof start, file);
    fclose(file);
    /* Safetensors starts with a small 64-bit number, which may be 8 too. */
    const bool is_safetensors = size == sizeof start && memcmp(start + 4, "\0\0\0\0{", 5) == 0;
    if (is_safetensors || memcmp(start, "PK", 2) == 0 || start[0] == 0x80 || start[0] == 0x93)
        return false;
    return has_extension(path, ".onnx") ||
           (start[0] == ONNX_FIRST_BYTE && memcmp(start + 4, "\0\0\0\0", 4) != 0);
}
