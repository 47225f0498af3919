/* Packs scratch slots with known lifetimes into a few large regions. Freed blocks become holes,
 * which merge with their neighbours and serve later blocks. */
#include "compile/slot_packing.h"

typedef struct scratch_block {
    int region;
    size_t offset, bytes;
} scratch_block;

typedef struct scratch_arena {
    size_t max_region_bytes;
    KN_VECTOR(size_t) region_bytes;
    KN_VECTOR(scratch_block) holes; /* by region and offset; never adjacent */
} scratch_arena;

static void remove_hole(scratch_arena *arena, size_t index) {
    scratch_block *hole = &arena->holes.items[index];
    memmove(hole, hole + 1, (--arena->holes.count - index) * sizeof *hole);
}

/* Puts a block at the end of a region, starting in the hole there if there is one. */
static bool grow(scratch_arena *arena, int region, size_t bytes, scratch_block *block) {
    const scratch_block *holes = arena->holes.items;
    const size_t end = arena->region_bytes.items[region];
    size_t after = arena->holes.count;
    while (after > 0 && holes[after - 1].region > region) after--;
    const bool ends_in_hole = after > 0 && holes[after - 1].region == region &&
                              holes[after - 1].offset + holes[after - 1].bytes == end;
    const size_t start = ends_in_hole ? holes[after - 1].offset : end;
    if ((uint64_t)start + bytes > arena->max_region_bytes) return false;
    if (ends_in_hole) remove_hole(arena, after - 1);
    arena->region_bytes.items[region] = start + bytes;
    *block = (scratch_block){region, start, bytes};
    return true;
}

static bool take(scratch_arena *arena, size_t bytes, scratch_block *block) {
    scratch_block *holes = arena->holes.items;
    const size_t count = arena->holes.count;
    size_t best = count;
    for (size_t i = 0; i < count; i++) {
        if (holes[i].bytes >= bytes && (best == count || holes[i].bytes < holes[best].bytes))
            best = i;
    }
    if (best < count) {
        *block = (scratch_block){holes[best].region, holes[best].offset, bytes};
        holes[best].offset += bytes;
        holes[best].bytes -= bytes;
        if (!holes[best].bytes) remove_hole(arena, best);
        return true;
    }
    for (int region = 0; region < (int)arena->region_bytes.count; region++)
        if (grow(arena, region, bytes, block)) return true;
    *block = (scratch_block){(int)arena->region_bytes.count, 0, bytes};
    return KN_PUSH(arena->region_bytes, bytes);
}

static bool touches(const scratch_block *first, const scratch_block *second) {
    return first->region == second->region && first->offset + first->bytes == second->offset;
}

static bool give(scratch_arena *arena, scratch_block block) {
    if (!KN_PUSH(arena->holes, block)) return false;
    scratch_block *holes = arena->holes.items;
    size_t at = arena->holes.count - 1;
    for (; at > 0; at--) {
        const scratch_block *before = &holes[at - 1];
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

static bool pack(const kn_memory_needs *needs, size_t alignment, scratch_arena *arena,
                 kn_slot *slots) {
    for (size_t i = 0; i < needs->events.count; i++) {
        const kn_slot_event *event = &needs->events.items[i];
        kn_slot *slot = &slots[event->slot];
        scratch_block block = {slot->region - needs->own_regions, slot->offset,
                               kn_round_up(slot->bytes, alignment)};
        if (!(event->time % 2 ? give(arena, block) : take(arena, block.bytes, &block)))
            return false;
        slot->region = needs->own_regions + block.region;
        slot->offset = block.offset;
    }
    return true;
}

kn_status kn_pack_slots(const kn_memory_needs *needs, const int64_t *elements,
                        const kn_limits *limits, kn_plan *plan) {
    kn_slot *slots = plan->program.slots;
    plan->fresh_bytes.count = (size_t)(needs->own_regions - needs->input_regions);
    if (!KN_RESERVE(plan->fresh_bytes, plan->fresh_bytes.count)) return KN_ERROR_MEMORY;
    size_t largest = 0;
    plan->first_scratch_region = needs->own_regions;
    plan->largest_node = -1;
    for (size_t i = 0; i < needs->slots.count; i++) {
        const kn_slot_need *need = &needs->slots.items[i];
        slots[i].bytes = kn_clamp_to_size((uint64_t)elements[i] * need->element_bytes);
        const int fresh = slots[i].region - needs->input_regions;
        if (!need->is_scratch && fresh < 0) continue;
        if (!need->is_scratch) plan->fresh_bytes.items[fresh] = slots[i].bytes;
        if (slots[i].bytes > largest) plan->largest_node = need->node;
        largest = KN_MAX(largest, slots[i].bytes);
    }
    const uint64_t region_bytes =
        limits->scratch_region_bytes ? limits->scratch_region_bytes : limits->max_region_bytes;
    scratch_arena arena = {.max_region_bytes = kn_clamp_to_size(region_bytes)};
    bool fits = pack(needs, KN_MAX(limits->alignment, KN_ALIGNMENT), &arena, slots);
    for (size_t i = 0; fits && i < arena.region_bytes.count; i++)
        fits = KN_PUSH(plan->fresh_bytes, arena.region_bytes.items[i]);
    plan->program.region_count = needs->input_regions + (int)plan->fresh_bytes.count;
    kn_free(arena.region_bytes.items);
    kn_free(arena.holes.items);
    return fits ? KN_OK : KN_ERROR_MEMORY;
}

size_t kn_memory_needs_bytes(const kn_memory_needs *needs) {
    return needs->slots.capacity * sizeof(kn_slot_need) +
           needs->elements.capacity * sizeof(int64_t) +
           needs->events.capacity * sizeof(kn_slot_event);
}

void kn_memory_needs_free(kn_memory_needs *needs) {
    kn_free(needs->slots.items);
    kn_free(needs->elements.items);
    kn_free(needs->events.items);
}
