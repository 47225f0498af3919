/* Packing blocks with known lifetimes into a few large regions. */
#ifndef KILN_COMPILE_ARENA_H
#define KILN_COMPILE_ARENA_H

#include "base/memory.h"

typedef struct kn_arena_block {
    int region;
    size_t offset, bytes;
} kn_arena_block;

typedef struct kn_arena {
    size_t max_region_bytes;
    KN_VECTOR(size_t) region_bytes;
    KN_VECTOR(kn_arena_block) holes; /* by region and offset; never adjacent */
} kn_arena;

/* Both are false when memory ran out. */
bool kn_arena_take(kn_arena *arena, size_t bytes, kn_arena_block *block);
bool kn_arena_give(kn_arena *arena, kn_arena_block block);
void kn_arena_free(kn_arena *arena);

#endif
