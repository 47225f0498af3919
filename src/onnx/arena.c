/* The arena as a linked list of blocks, with bump allocation in the newest. */
#include "onnx/arena.h"

#include "base/memory.h"

#include <string.h>

#define BLOCK_BYTES 4096

typedef struct kn_onnx_block {
    struct kn_onnx_block *older;
    size_t used, capacity;
    _Alignas(8) char bytes[];
} kn_onnx_block;

void *kn_onnx_take(kn_onnx_arena *arena, size_t count, size_t size) {
    if (size && count > SIZE_MAX / 4 / size) {
        kn_fail(KN_ERROR_MEMORY, "out of host memory: %zu items of %zu bytes", count, size);
        return NULL;
    }
    const size_t bytes = kn_round_up(count * size, 8);
    kn_onnx_block *block = arena->newest;
    if (!block || bytes > block->capacity - block->used) {
        const size_t capacity = KN_MAX(bytes, BLOCK_BYTES);
        block = kn_alloc(1, sizeof *block + capacity);
        if (!block) return NULL;
        block->older = arena->newest;
        block->capacity = capacity;
        arena->newest = block;
    }
    block->used += bytes;
    arena->taken += bytes;
    return block->bytes + block->used - bytes;
}

void *kn_onnx_take_copy(kn_onnx_arena *arena, const void *items, size_t count, size_t size) {
    void *copy = kn_onnx_take(arena, count, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

void kn_onnx_arena_free(kn_onnx_arena *arena) {
    while (arena->newest) {
        kn_onnx_block *block = arena->newest;
        arena->newest = block->older;
        kn_free(block);
    }
    arena->taken = 0;
}
