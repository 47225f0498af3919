/* The clock and aligned memory of Windows. */
#include "base/system.h"

#include "base/memory.h"

#include <malloc.h>
#include <windows.h>

double kn_seconds(void) {
    LARGE_INTEGER ticks, each_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&each_second);
    return (double)ticks.QuadPart / (double)each_second.QuadPart;
}

void *kn_system_allocate(size_t bytes) {
    return _aligned_malloc(bytes, KN_ALIGNMENT);
}

void kn_system_release(void *memory) {
    _aligned_free(memory);
}

bool kn_can_discard_pages(void) {
    return true;
}

void kn_discard_pages(void *memory, size_t bytes) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    const size_t page = system.dwPageSize, skipped = -(uintptr_t)memory % page;
    if (bytes >= skipped + page)
        VirtualAlloc((char *)memory + skipped, (bytes - skipped) / page * page, MEM_RESET,
                     PAGE_READWRITE);
}
