/* The clock and the memory of a POSIX system. */
#include "base/system.h"

#include "base/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#if defined(__linux__)
#define DISCARD MADV_DONTNEED
#elif defined(MADV_FREE) && !defined(__EMSCRIPTEN__)
#define DISCARD MADV_FREE
#endif

double kn_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void *kn_system_allocate(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, KN_ALIGNMENT, bytes) != 0) return NULL;
#if defined(__linux__) && defined(MADV_HUGEPAGE)
    /* Huge pages make the first touch and every strided walk cheaper. This is only advice. */
    const size_t page = (size_t)2 << 20, skipped = -(uintptr_t)memory % page;
    if (bytes >= skipped + page)
        madvise((char *)memory + skipped, (bytes - skipped) / page * page, MADV_HUGEPAGE);
#endif
    return memory;
}

void kn_system_release(void *memory) {
    free(memory);
}

bool kn_can_discard_pages(void) {
#ifdef DISCARD
    return true;
#else
    return false;
#endif
}

void kn_discard_pages(void *memory, size_t bytes) {
#ifdef DISCARD
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)memory % page;
    if (bytes >= skipped + page)
        madvise((char *)memory + skipped, (bytes - skipped) / page * page, DISCARD);
#else
    (void)memory;
    (void)bytes;
#endif
}
