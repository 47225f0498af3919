/* A variable's identity is the address of its cell. */
#include "tensor/load/identity.h"

#include "base/hash.h"
#include "tensor/variable_use.h"

const void *kn_variable_identity(kn_tensor variable) {
    kn_cell *cell = kn_cell_of(variable);
    const void *identity = cell && cell->is_variable ? cell : NULL;
    kn_cell_release(cell);
    return identity;
}

kn_status kn_find_ties(const kn_tensor *variables, size_t count, size_t *first) {
    kn_pointer_map seen = {0};
    bool has_memory = true;
    for (size_t i = 0; i < count && has_memory; i++) {
        const void *identity = kn_variable_identity(variables[i]);
        const int earlier = identity ? kn_pointer_map_get(&seen, identity) : -1;
        first[i] = earlier < 0 ? i : (size_t)earlier;
        if (identity && earlier < 0) has_memory = kn_pointer_map_put(&seen, identity, (int)i);
    }
    kn_pointer_map_free(&seen);
    return has_memory ? KN_OK : KN_ERROR_MEMORY;
}

void kn_mark_optional(kn_tensor variable) {
    kn_cell *cell = kn_cell_of(variable);
    if (cell) cell->is_optional = true;
    kn_cell_release(cell);
}

bool kn_is_optional(kn_tensor variable) {
    kn_cell *cell = kn_cell_of(variable);
    const bool is_optional = cell && cell->is_optional;
    kn_cell_release(cell);
    return is_optional;
}
