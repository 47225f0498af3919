/* Finds a twin, and works out its precision and the size of each step. */
#include "twins.h"

#include <string.h>

const twin *find_twin(const twin *table, const char *name) {
    for (const twin *entry = table; entry->name; entry++) {
        if (strcmp(entry->name, name) == 0) return entry;
    }
    return NULL;
}

twin_setup twin_setup_of(const twin *entry, twin_scale scale, twin_precision precision) {
    const bool is_large = scale == SCALE_LARGE;
    if (precision == PRECISION_DEFAULT) {
        precision = is_large && entry->large_is_bf16 ? PRECISION_BF16 : PRECISION_TF32;
    }
    return (twin_setup){entry->family, is_large ? entry->large : entry->small, precision};
}

const char *precision_name(twin_precision precision) {
    static const char *const names[] = {"default", "f32", "tf32", "bf16"};
    return names[precision];
}

int64_t size_at(const twin_sizes *sizes, int64_t step) {
    if (sizes->cycle < 2) return (sizes->least + sizes->most) / 2;
    /* The ranks of distinct random keys are a shuffle. */
    const uint64_t key = random_bits((uint64_t)(step % sizes->cycle));
    int64_t rank = 0;
    for (int64_t i = 0; i < sizes->cycle; i++) rank += random_bits((uint64_t)i) < key;
    return sizes->least + rank * (sizes->most - sizes->least) / (sizes->cycle - 1);
}
