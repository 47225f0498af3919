/* For a system of which only the C standard is known. */
#include "base/system.h"

#include "base/memory.h"

#include <stdlib.h>
#include <time.h>

double kn_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

void *kn_system_allocate(size_t bytes) {
    return aligned_alloc(KN_ALIGNMENT, bytes);
}

void kn_system_release(void *memory) {
    free(memory);
}

bool kn_can_discard_pages(void) {
    return false;
}

void kn_discard_pages(void *memory, size_t bytes) {
    (void)memory;
    (void)bytes;
}
