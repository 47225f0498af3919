/* Reads a file with one token for each distinct byte, and scores models that only count tokens. */
#include "text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BYTES_AT_A_TIME 65536

static kn_status read_bytes(kn_dataset *file, text *result) {
    result->length = kn_dataset_length(file);
    kn_loader *loader = file ? kn_loader_new(file, BYTES_AT_A_TIME, NULL) : NULL;
    if (!loader) return kn_error_status();
    result->tokens = malloc((size_t)result->length);
    kn_status status = result->tokens ? KN_OK : kn_fail(KN_ERROR_MEMORY, "no room for the text");
    for (int64_t at = 0; result->tokens && status == KN_OK && at < result->length;
         at += BYTES_AT_A_TIME) {
        kn_batch batch;
        status = kn_loader_next_host(loader, &batch);
        if (status == KN_OK) memcpy(result->tokens + at, batch.arrays[0], (size_t)batch.size);
    }
    kn_loader_free(loader);
    return status;
}

kn_status read_text(const char *path, text *result) {
    *result = (text){0};
    kn_dataset *file = kn_dataset_text(path);
    const kn_status status = read_bytes(file, result);
    kn_dataset_free(file);
    if (status != KN_OK || !result->tokens) return status;

    bool is_used[BYTE_VALUES] = {false};
    for (int64_t i = 0; i < result->length; i++) is_used[result->tokens[i]] = true;
    for (int byte = 0; byte < BYTE_VALUES; byte++) {
        result->token_of[byte] = is_used[byte] ? result->vocabulary : -1;
        if (is_used[byte]) result->byte_of[result->vocabulary++] = (uint8_t)byte;
    }
    for (int64_t i = 0; i < result->length; i++)
        result->tokens[i] = (uint8_t)result->token_of[result->tokens[i]];
    result->training_length = result->length - result->length / 10;
    return KN_OK;
}

double counting_model_bits(const text *data, int64_t count, bool sees_previous) {
    int64_t pairs[BYTE_VALUES][BYTE_VALUES] = {{0}}, totals[BYTE_VALUES] = {0};
    double bits = 0;
    for (int64_t i = 1; i < data->training_length + count; i++) {
        const int previous = sees_previous ? data->tokens[i - 1] : 0;
        int64_t *pair = &pairs[previous][data->tokens[i]];
        if (i < data->training_length) {
            ++*pair;
            totals[previous]++;
        } else {
            bits -= log2((double)(*pair + 1) / (double)(totals[previous] + data->vocabulary));
        }
    }
    return bits / (double)count;
}
