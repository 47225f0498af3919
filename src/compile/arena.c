/* The scratch allocator of a plan. Freed blocks become holes, which merge with their neighbours
 * and serve later blocks. */
#include "compile/arena.h"

#include <string.h>

static void remove_hole(kn_arena *arena, size_t index) {
    kn_arena_block *hole = &arena->holes.items[index];
    memmove(hole, hole + 1, (--arena->holes.count - index) * sizeof *hole);
}

bool kn_arena_take(kn_arena *arena, size_t bytes, kn_arena_block *block) {
    kn_arena_block *holes = arena->holes.items;
    const size_t count = arena->holes.count;
    size_t best = count;
    for (size_t i = 0; i < count; i++) {
        if (holes[i].bytes >= bytes && (best == count || holes[i].bytes < holes[best].bytes))
            best = i;
    }
    if (best < count) {
        *block = (kn_arena_block){holes[best].region, holes[best].offset, bytes};
        holes[best].offset += bytes;
        holes[best].bytes -= bytes;
        if (!holes[best].bytes) remove_hole(arena, best);
        return true;
    }
    /* Grow the last region, starting in the hole at its end if there is one. */
    const int last = (int)arena->region_bytes.count - 1;
    const size_t end = last < 0 ? 0 : arena->region_bytes.items[last];
    const bool ends_in_hole = count && holes[count - 1].region == last &&
                              holes[count - 1].offset + holes[count - 1].bytes == end;
    const size_t start = ends_in_hole ? holes[count - 1].offset : end;
    if (last < 0 || (uint64_t)start + bytes > arena->max_region_bytes) {
        *block = (kn_arena_block){last + 1, 0, bytes};
        return KN_PUSH(arena->region_bytes, bytes);
    }
    arena->holes.count -= ends_in_hole;
    arena->region_bytes.items[last] = start + bytes;
    *block = (kn_arena_block){last, start, bytes};
    return true;
}

static bool touches(const kn_arena_block *first, const kn_arena_block *second) {
    return first->region == second->region && first->offset + first->bytes == second->offset;
}

bool kn_arena_give(kn_arena *arena, kn_arena_block block) {
    if (!KN_PUSH(arena->holes, block)) return false;
    kn_arena_block *holes = arena->holes.items;
    size_t at = arena->holes.count - 1;
    for (; at > 0; at--) {
        const kn_arena_block *before = &holes[at - 1];
        if (before->region < block.region ||
            (before->region == block.region && before->offset < block.offset))
            break;
        holes[at] = *before;
    }
    holes[at] = block;
    if (at + 1 < arena->holes.count && touches(&holes[at], &holes[at + 1])) {
        holes[at].bytes += holes[at + 1].bytes;
        remove_hole(arena, at + 1);
    }
    if (at > 0 && touches(&holes[at - 1], &holes[at])) {
        holes[at - 1].bytes += holes[at].bytes;
        remove_hole(arena, at);
    }
    return true;
}

void kn_arena_free(kn_arena *arena) {
    kn_free(arena->region_bytes.items);
    kn_free(arena->holes.items);
}
