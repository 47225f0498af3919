/* The second half of fusion: fusion roots join into groups, and each group becomes a kernel.
 *
 * Each group has a place in the order of running, later than the groups that it reads. Two
 * groups merge only if one of them can move to the other's place, so there is never a cycle. */
#include "base/shape.h"
#include "compile/kernel_builder.h"
#include "compile/passes.h"

#include <stdlib.h>

#define MAX_MEMBERS 64
#define MAX_CANDIDATES 12
#define MOST_READS_IN_A_ROW 5 /* more would leave a row kernel few registers for its row */

typedef struct kn_group {
    kn_value_list members; /* in rising order; none once it has merged into another group */
    int64_t time;
    struct kn_group *merged_into;
} kn_group;

/* Finds what a root's expression reads from memory. */
static bool collect_reads(kn_value *root, kn_value *value, uint32_t stamp) {
    for (size_t i = 0; i < value->writes.count; i++) {
        kn_value *write = value->writes.items[i];
        if (!kn_value_list_push(&root->reads, write) || !kn_value_list_push(&write->readers, root))
            return false;
    }
    for (int i = 0; kn_value_operands(value)[i]; i++) {
        kn_value *base = kn_value_base(kn_value_operands(value)[i]);
        if (base->visit_stamp == stamp || base->is.kind == KN_VALUE_GENERATOR) continue;
        base->visit_stamp = stamp;
        const bool is_inlined = base->is.kind == KN_VALUE_MAP && !base->is_root;
        if (is_inlined ? !collect_reads(root, base, stamp)
                       : !kn_value_list_push(&root->reads, base) ||
                             !kn_value_list_push(&base->readers, root)) {
            return false;
        }
    }
    return true;
}

/* Assigns run last: then the old values have no other readers left, and index checks are known. */
static void mark_late(const kn_compiler *compiler) {
    for (size_t i = compiler->values.count; i-- > 0;) {
        kn_value *root = compiler->values.items[i];
        if (!root->is_root || root->is.kind != KN_VALUE_MAP) continue;
        root->is_late = root->is_commit ||
                        !(root->is_result || root->frees_memory || kn_narrows_a_product(root));
        for (size_t j = 0; j < root->readers.count; j++)
            root->is_late &= root->readers.items[j]->is_late;
    }
}

static bool is_recomputed(const kn_group *group) {
    for (size_t i = 0; i < group->members.count; i++) {
        if (group->members.items[i]->is_recomputed) return true;
    }
    return false;
}

static bool can_move_earlier(const kn_group *group, const kn_group *to) {
    /* Moved back into the forward pass, it would hold the memory that activation checkpointing
     * is meant to save. */
    if (is_recomputed(group) && !is_recomputed(to)) return false;
    for (size_t i = 0; i < group->members.count; i++) {
        const kn_value_list *reads = &group->members.items[i]->reads;
        for (size_t j = 0; j < reads->count; j++) {
            const kn_group *source = reads->items[j]->group;
            if (source && source != group && source->time > to->time) return false;
        }
    }
    return true;
}

static bool can_move_later(const kn_group *group, const kn_group *to) {
    for (size_t i = 0; i < group->members.count; i++) {
        const kn_value_list *readers = &group->members.items[i]->readers;
        if (readers->count > MAX_MEMBERS) return false;
        for (size_t j = 0; j < readers->count; j++) {
            const kn_group *reader = readers->items[j]->group;
            if (reader && reader != group && reader->time < to->time) return false;
        }
    }
    return true;
}

/* Whether a kernel runs between the two groups. It looks at the latest few. */
static bool are_apart(const kn_compiler *compiler, const kn_group *early, const kn_group *late) {
    for (int64_t time = late->time - 1; time > early->time; time--) {
        if (late->time - time > MAX_MEMBERS) return true;
        const kn_group *between = compiler->groups.items[time];
        while (between->merged_into) between = between->merged_into;
        if (between->time == time && !kn_value_is_passive(between->members.items[0])) return true;
    }
    return false;
}

static bool dies_before(const kn_value *value, const kn_group *group) {
    if (!value->group || value->is_result || value->is_commit || value->readers.count > MAX_MEMBERS)
        return false;
    for (size_t i = 0; i < value->readers.count; i++) {
        const kn_group *reader = value->readers.items[i]->group;
        if (!reader || reader->time >= group->time) return false;
    }
    return true;
}

/* Run later, a group that makes little of much, as a reduction does, keeps that alive meanwhile. */
static bool holds_much_if_later(const kn_compiler *compiler, const kn_group *group,
                                const kn_group *to) {
    if (group->members.items[0]->is_late || !are_apart(compiler, group, to)) return false;
    for (size_t i = 0; i < group->members.count; i++) {
        const kn_value *member = group->members.items[i];
        if (member->frees_memory) return true;
        for (size_t j = 0; j < member->reads.count; j++) {
            const kn_value *read = member->reads.items[j];
            if (read->group != group && dies_before(read, to) && kn_is_worth_freeing(read, 1) &&
                kn_is_much_larger(read, member))
                return true;
        }
    }
    return false;
}

/* Merges `other` into `group` if that is legal. False only when memory ran out. */
static bool try_merge(kn_compiler *compiler, kn_kernel_builder *builder, kn_group *group,
                      kn_group *other) {
    const kn_value_list *a = &group->members, *b = &other->members;
    const size_t count = a->count + b->count;
    if (other == group || !b->count || count > MAX_MEMBERS) return true;
    if (a->items[0]->is_late != b->items[0]->is_late || a->items[0]->loop != b->items[0]->loop)
        return true;
    const kn_group *early = group->time < other->time ? group : other;
    const kn_group *late = early == group ? other : group;
    const bool moves_earlier = can_move_earlier(late, early);
    if (!moves_earlier &&
        (!can_move_later(early, late) || holds_much_if_later(compiler, early, late)))
        return true;

    kn_value *members[MAX_MEMBERS];
    for (size_t i = 0, j = 0; i + j < count;) {
        const bool takes_a =
            j == b->count || (i < a->count && a->items[i]->number < b->items[j]->number);
        members[i + j] = takes_a ? a->items[i] : b->items[j];
        *(takes_a ? &i : &j) += 1;
    }
    if (!kn_build_kernel(builder, compiler, members, count)) return true;
    group->time = moves_earlier ? early->time : late->time;
    group->members.count = other->members.count = 0;
    other->merged_into = group;
    for (size_t i = 0; i < count; i++) {
        members[i]->group = group;
        if (!kn_value_list_push(&group->members, members[i])) return false;
    }
    return true;
}

static int earliest_first(const void *left, const void *right) {
    const int64_t a = (*(kn_group *const *)left)->time, b = (*(kn_group *const *)right)->time;
    return (a > b) - (a < b);
}

static kn_group *current(kn_group **group) {
    while (*group && (*group)->merged_into) *group = (*group)->merged_into;
    return *group;
}

/* A large 16-bit product runs fastest in a library, which would need another pass for an epilogue
 * in f32, such as a residual connection. If a norm follows, its kernel does that for nothing. */
static bool waits_for_a_row(const kn_compiler *compiler, const kn_value *root,
                            const kn_group *producer) {
    const uint32_t least = compiler->target->limits.least_large_count;
    const kn_definition *first = &producer->members.items[0]->is;
    if (!least || root->is.kind != KN_VALUE_MAP || root->is.dtype != KN_F32 ||
        first->kind != KN_VALUE_PRODUCT || first->op != KN_KERNEL_MATMUL || first->grouped ||
        first->operands[0]->is.dtype == KN_F32 || root->read_bound > MOST_READS_IN_A_ROW)
        return false;
    for (size_t i = 0; i < KN_MIN(root->readers.count, MAX_MEMBERS); i++) {
        const kn_definition *reader = &root->readers.items[i]->is;
        if (reader->kind == KN_VALUE_REDUCE && reader->reduction.inner == 1)
            return !kn_size_at_most(root->count, least);
    }
    return false;
}

/* Tries vertical fusion, with the groups that the root reads from, latest first; then horizontal
 * fusion, with those that read or write the same large buffer, which saves a pass over it. */
static bool join_neighbours(kn_compiler *compiler, kn_kernel_builder *builder, kn_value *root) {
    kn_group *group = root->group, *producers[MAX_CANDIDATES];
    size_t count = 0;
    for (size_t i = 0; i < root->reads.count && count < MAX_CANDIDATES; i++) {
        if (root->reads.items[i]->group) producers[count++] = root->reads.items[i]->group;
    }
    qsort(producers, count, sizeof(kn_group *), earliest_first);
    while (count--) {
        if (count && producers[count] == producers[count - 1]) continue;
        if (producers[count]->members.count && waits_for_a_row(compiler, root, producers[count]))
            continue;
        if (!try_merge(compiler, builder, group, producers[count])) return false;
    }
    for (size_t i = 0; i <= root->reads.count; i++) {
        kn_value *shared = i < root->reads.count ? root->reads.items[i] : root->whole;
        if (!shared || kn_size_less(shared->count, root->count)) continue;
        kn_group *sibling = current(&shared->latest_reader);
        if (sibling && !try_merge(compiler, builder, group, sibling)) return false;
        shared->latest_reader = group;
    }
    return true;
}

static bool place_root(kn_compiler *compiler, kn_kernel_builder *builder, kn_value *root) {
    const size_t count = compiler->groups.count;
    if (count == compiler->groups.capacity &&
        !kn_grow(&compiler->groups.items, &compiler->groups.capacity, count + 1,
                 sizeof(kn_group *))) {
        return false;
    }
    root->group = kn_alloc(1, sizeof(kn_group));
    if (!root->group) return false;
    compiler->groups.items[compiler->groups.count++] = root->group;
    root->group->time = (int64_t)count;
    if (!kn_value_list_push(&root->group->members, root)) return false;
    const bool joins = root->is.kind == KN_VALUE_MAP || root->is.kind == KN_VALUE_REDUCE ||
                       root->is.kind == KN_VALUE_WRITE;
    return !joins || !compiler->target->fuses || join_neighbours(compiler, builder, root);
}

static kn_status write_kernel(kn_compiler *compiler, kn_kernel_builder *builder,
                              const kn_group *group) {
    const kn_target *target = compiler->target;
    if (!kn_build_kernel(builder, compiler, group->members.items, group->members.count) ||
        !kn_size_at_most(builder->kernel.count, (uint64_t)target->limits.max_positions)) {
        return kn_fail(
            KN_ERROR_UNSUPPORTED,
            "an op with a result of shape %s exceeds the limits of %s: use a smaller batch",
            KN_SHAPE_TEXT(group->members.items[0]->is), target->name);
    }
    kn_placed_kernel *placed = &compiler->kernels.items[compiler->kernels.count++];
    *placed =
        (kn_placed_kernel){.loop = group->members.items[0]->loop, .origins = builder->origins};
    if (!kn_kernel_copy(&placed->kernel, &builder->kernel)) return KN_ERROR_MEMORY;
    for (int i = 0; i < placed->kernel.buffer_count; i++) {
        if (!kn_value_list_push(&placed->values, builder->buffer_values[i])) return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

static bool is_kernel(const kn_group *group) {
    return group->members.count && !kn_value_is_passive(group->members.items[0]);
}

static kn_status fuse(kn_compiler *compiler, kn_kernel_builder *builder) {
    const kn_value_list *values = &compiler->values;
    for (size_t i = 0; i < values->count; i++) {
        kn_value *root = values->items[i];
        if (root->is_root && !collect_reads(root, root, ++compiler->stamp)) return KN_ERROR_MEMORY;
    }
    mark_late(compiler);
    kn_value_list schedule = {0};
    bool fits = kn_schedule_roots(compiler, &schedule);
    for (size_t i = 0; fits && i < schedule.count; i++)
        fits = place_root(compiler, builder, schedule.items[i]);
    kn_free((void *)schedule.items);
    if (!fits) return KN_ERROR_MEMORY;
    kn_group **groups = compiler->groups.items;
    size_t kernels = 0;
    for (size_t i = 0; i < compiler->groups.count; i++) kernels += is_kernel(groups[i]);
    if (kernels) qsort(groups, compiler->groups.count, sizeof(kn_group *), earliest_first);
    if (!KN_RESERVE(compiler->kernels, kernels)) return KN_ERROR_MEMORY;
    for (size_t i = 0; i < compiler->groups.count; i++) {
        if (is_kernel(groups[i])) KN_TRY(write_kernel(compiler, builder, groups[i]));
    }
    return KN_OK;
}

kn_status kn_fuse(kn_compiler *compiler) {
    kn_kernel_builder *builder = kn_alloc(1, sizeof *builder);
    const kn_status status = builder ? fuse(compiler, builder) : KN_ERROR_MEMORY;
    kn_free(builder);
    return status;
}

void kn_free_groups(kn_compiler *compiler) {
    for (size_t i = 0; i < compiler->groups.count; i++) {
        kn_free(compiler->groups.items[i]->members.items);
        kn_free(compiler->groups.items[i]);
    }
    kn_free(compiler->groups.items);
}
