/* Counts values that are not finite, on the host: a device would compile a kernel for each shape.
 */
#include "train/learner/finite_weights.h"

#include "base/dtype.h"
#include "base/error.h"
#include "weights/weights.h"

#include <inttypes.h>
#include <string.h>

void *kn_read_elements(kn_tensor tensor, size_t *bytes) {
    if (kn_tensor_status(tensor) != KN_OK) return NULL;
    const size_t count = (size_t)kn_tensor_count(tensor);
    *bytes = count * kn_dtype_size(kn_tensor_dtype(tensor));
    void *elements = kn_alloc_aligned(KN_MAX(*bytes, 1));
    if (!elements || kn_read(tensor, kn_tensor_dtype(tensor), elements, count) == KN_OK)
        return elements;
    kn_free_aligned(elements);
    return NULL;
}

/* NaN and the infinities are the numbers whose exponent has every bit set. */
#define COUNT_FULL_EXPONENTS(type, exponent)                                                       \
    for (size_t i = 0; i < bytes / sizeof(type); i++)                                              \
    found += (((const type *)elements)[i] & (exponent)) == (exponent)

static kn_status count_in(const kn_weights *weights, size_t index, int64_t *count) {
    const kn_dtype dtype = kn_weights_info(weights, index).dtype;
    *count = 0;
    if (!kn_dtype_is_float(dtype)) return KN_OK;
    size_t bytes;
    void *elements = kn_read_elements(kn_weights_at(weights, index).tensor, &bytes);
    if (!elements) return kn_error_status();
    int64_t found = 0;
    if (dtype == KN_F16) COUNT_FULL_EXPONENTS(uint16_t, 0x7C00);
    if (dtype == KN_BF16) COUNT_FULL_EXPONENTS(uint16_t, 0x7F80);
    if (dtype == KN_F32) COUNT_FULL_EXPONENTS(uint32_t, 0x7F800000);
    if (dtype == KN_F64) COUNT_FULL_EXPONENTS(uint64_t, 0x7FF0000000000000);
    kn_free_aligned(elements);
    *count = found;
    return KN_OK;
}

void kn_not_finite_counts_free(kn_not_finite_counts *counts) {
    kn_string_map_free(&counts->by_name);
    kn_strings_free(&counts->names);
}

static kn_status note_count(kn_not_finite_counts *counts, const kn_weights *weights, size_t index) {
    int64_t count;
    KN_TRY(count_in(weights, index, &count));
    if (count == 0) return KN_OK;
    KN_TRY(kn_strings_add_copy(&counts->names, kn_weights_info(weights, index).name));
    const char *name = counts->names.items[counts->names.count - 1];
    return kn_string_map_put(&counts->by_name, name, strlen(name), count) ? KN_OK : KN_ERROR_MEMORY;
}

kn_status kn_count_not_finite(kn_not_finite_counts *counts, const kn_named_module *modules,
                              size_t module_count) {
    kn_not_finite_counts_free(counts);
    kn_weights *weights = kn_weights_new();
    kn_status status = kn_weights_add_modules(weights, modules, module_count);
    for (size_t i = 0; status == KN_OK && i < kn_weights_count(weights); i++)
        status = note_count(counts, weights, i);
    kn_weights_free(weights);
    return status;
}

kn_status kn_require_finite(const kn_weights *weights, const kn_not_finite_counts *allowed,
                            int64_t updates) {
    for (size_t i = 0; i < kn_weights_count(weights); i++) {
        const char *name = kn_weights_info(weights, i).name;
        int64_t count;
        KN_TRY(count_in(weights, i, &count));
        if (count > 0 && count > kn_string_map_get(&allowed->by_name, name, strlen(name)))
            return kn_fail(KN_ERROR_STATE,
                           "training diverged: %s is not finite after update %" PRId64,
                           KN_PRINTABLE(name), updates);
    }
    return KN_OK;
}
